"""A config as C++: one include, one struct of types and numbers, and the entry points."""

from collections.abc import Sequence

from pycute import Layout

from cute_gemm.families.cpp import (
    atom_types,
    cpp_bool,
    cpp_type,
    epilogue_members,
    partition_alias,
    struct,
    transposed_member,
)
from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.plan import shared_layout, store_plan, sums_partition, warpgroup_steps
from cute_gemm.families.quads import quad_members
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.problem import ELEMENT_BYTES, FP8, Form
from cute_gemm.runtime.atoms import EXTENDED_SHAPES
from cute_gemm.runtime.gpu import Gpu

USUAL_WIDTHS = (8, 16, 32, 64, 96, 128, 192, 256)  # CuTe keeps the others in a header of 2.8 MB


def extended_shapes(config: HopperConfig) -> bool:
    return config.mma_width not in USUAL_WIDTHS


def major(form: Form, operand: str) -> str:
    return "MN" if form.transposed(operand) else "K"


def wgmma_atom(config: HopperConfig, form: Form) -> str:
    shape = f"SM90::GMMA::MMA_64x{config.mma_width}"
    if form.fusion == FP8:
        return f"{shape}x32_F32E4M3E4M3_SS_TN<>"
    majors = ", ".join(f"SM90::GMMA::Major::{major(form, operand)}" for operand in config.left_and_right)
    return f"{shape}x16_{atom_types(form.dtype, config.accumulator)}_{'RS' if config.in_registers else 'SS'}<{majors}>"


def source(
    config: HopperConfig, form: Form, gpu: Gpu, a_members: Sequence[str] = (), b_members: Sequence[str] = ()
) -> str:
    """Nothing here depends on a launch's arguments, so configs that differ only in those are compiled once."""
    (m, n, k), (left_step, right_step) = config.tile, warpgroup_steps(config)
    slot, table = config.slot_bytes // ELEMENT_BYTES, config.table_bytes // ELEMENT_BYTES
    extended = EXTENDED_SHAPES * extended_shapes(config)
    return f"""\
{extended}#include "{config.template}"

namespace cute_gemm {{

struct Config {{
  using Element = {cpp_type(form.dtype)};
  using Mma = {wgmma_atom(config, form)};
  using Feed = {config.feed}<Config>;
  static constexpr int TileM = {m}, TileN = {n}, TileK = {k};
  static constexpr int LeftStep = {left_step}, RightStep = {right_step};
  static constexpr int Atoms = {config.atoms}, Joined = {config.joined};
  static constexpr int Threads = {config.threads}, Consumers = {config.consumers}, Helpers = {config.helpers};
  static constexpr int Stages = {config.stages}, SharedBytes = {config.shared_bytes};
  static constexpr int SlotSize = {slot}, TableSize = {table};
  static constexpr bool PingPong = {cpp_bool(config.schedule == "pingpong")}, Swapped = {cpp_bool(config.swapped)};
  static constexpr bool Split = {cpp_bool(config.split > 1)}, Lends = {cpp_bool(config.lends)};

{struct("A", [*_operand(config, form, "A", start=0, planes=1), *a_members])}

{struct("B", [*_operand(config, form, "B", start=m * k // config.packing("A"), planes=config.planes), *b_members])}

{struct("C", _epilogue(config, form))}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads, {config.expected_blocks(gpu)})
gemm(__grid_constant__ Arguments<Config::Element> const args) {{
  hopper_gemm<Config>(args);
}}

extern "C" __global__ void __launch_bounds__(SliceThreads, 1)
finish(__grid_constant__ Arguments<Config::Element> const args) {{
  add_slices<Config>(args);
}}

}}  // namespace cute_gemm
"""


def launcher(config: HopperConfig, form: Form) -> str:
    a, b, c = (f"{{{rows}, {cols}}}" for rows, cols in config.boxes(form))
    return (
        f"constexpr struct Box {{ unsigned rows, cols; }} BoxA{a}, BoxB{b}, BoxC{c};\n"
        f"constexpr struct {{ unsigned m, n, k; }} Blocks{{{', '.join(map(str, config.cluster))}}};\n"
        f"constexpr int Slices = {config.slices}, Band = {config.band}, Prefetch = {config.prefetch or 0};\n"
        f"constexpr bool Dependent = {cpp_bool(config.prefetch is not None)};\n"
        f"constexpr bool StreamB = {cpp_bool(config.streams_b)}, Warm = {cpp_bool(config.warms)};\n"
        '\n#include "hopper_launcher.cu"\n'
    )


def _operand(config: HopperConfig, form: Form, operand: str, start: int, planes: int) -> list[str]:
    span = config.load_box(form, operand)[1]
    swizzle = config.load_swizzle(form, operand)
    mode = f"B{span * ELEMENT_BYTES}" if swizzle.bits else "INTERLEAVE"
    return [
        transposed_member(form, operand),
        f"static constexpr int Start = {start}, Span = {span}, Planes = {planes}, Packing = {config.packing(operand)};",
        f"static constexpr auto Mode = SM90::GMMA::LayoutType::{mode};  // {swizzle.cpp} on element offsets",
        f"using Shared = {layout_cpp(shared_layout(config, form, operand))};",
    ]


def _epilogue(config: HopperConfig, form: Form) -> list[str]:
    sums, (rows, cols) = sums_partition(config), config.store_box
    staging = f"static constexpr int StagingSize = {config.staging_size};"
    if config.split > 1:
        return [staging, *quad_members(form, sums, config.tile[1])]
    store = f"using Store = {config.store(form)}<C, Element>;"
    if (plan := store_plan(config, form)) is None:
        vectors, registers = sums.vectorized(2)
        return [staging, store, *epilogue_members(form, config.tile[1], sums, registers, vectors)]
    stmatrix = f"U16x{2 * plan.matrices}_STSM_T" if config.swapped else f"U32x{plan.matrices}_STSM_N"
    boxes = [
        f"static constexpr int Buffers = {config.store_buffers}, BoxRows = {rows}, BoxCols = {cols};",
        f"static constexpr int Across = {config.boxes_across}, Overlap = {plan.overlap};",
        f"static constexpr int WarpStaging = {config.warp_staging};",
        f"using Swizzle = cute::{plan.swizzle.cpp};",
        f"using Stmatrix = SM90_{stmatrix};",
    ]
    return [
        staging,
        store,
        f"static constexpr bool Deferred = {cpp_bool(config.defers)};",
        *(boxes if form.aligned else [f"static constexpr int Width = {config.share[1]}, Pitch = {config.row_pitch};"]),
        *epilogue_members(form, config.tile[1], sums, Layout(config.outputs), plan.from_registers),
        partition_alias("Boxes", plan.boxes),
    ]
