"""A config as C++: one include, one struct of types and numbers, and the entry points."""

from math import prod

from pycute import Layout

from cute_gemm.families.cpp import atom_types, cpp_bool, cpp_type, epilogue_members, partition_alias, struct
from cute_gemm.families.hopper.config import SWIZZLE_SPANS, HopperConfig
from cute_gemm.families.hopper.plan import shared_layout, store_plan, sums_partition
from cute_gemm.families.quads import quad_members
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.problem import ELEMENT_BYTES
from cute_gemm.runtime.gpu import Gpu

USUAL_WIDTHS = (8, 16, 32, 64, 96, 128, 192, 256)  # CuTe keeps the others in a header of 2.8 MB


def extended_shapes(config: HopperConfig) -> bool:
    return config.sides[1] not in USUAL_WIDTHS


def wgmma_atom(config: HopperConfig, dtype: str) -> str:
    major = "SM90::GMMA::Major::K"
    return f"SM90::GMMA::MMA_64x{config.sides[1]}x16_{atom_types(dtype, config.accumulator)}_SS<{major}, {major}>"


def source(config: HopperConfig, dtype: str, gpu: Gpu) -> str:
    """Nothing here depends on a launch's arguments, so configs that differ only in those are compiled once."""
    (m, n, k), (down, across, deep) = config.tile, config.cluster
    span = SWIZZLE_SPANS[config.swizzle]
    extended = "#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n" * extended_shapes(config)
    mode = f"B{span * ELEMENT_BYTES}" if config.swizzle.bits else "INTERLEAVE"
    return f"""\
{extended}#include "hopper.cuh"

namespace cute_gemm {{

struct Config {{
  using Element = {cpp_type(dtype)};
  using Mma = {wgmma_atom(config, dtype)};
  static constexpr int TileM = {m}, TileN = {n}, TileK = {k}, BoxK = {span};
  static constexpr int ClusterM = {down}, ClusterN = {across}, ClusterK = {deep};
  static constexpr int Threads = {config.threads}, Consumers = {config.consumers}, Atoms = {config.atoms};
  static constexpr int Stages = {config.stages}, SharedBytes = {config.shared_bytes};
  static constexpr bool PingPong = {cpp_bool(config.schedule == "pingpong")}, Swapped = {cpp_bool(config.swapped)};
  static constexpr bool Split = {cpp_bool(config.split > 1)};
  // {config.swizzle.cpp} on element offsets.
  static constexpr auto SwizzleMode = SM90::GMMA::LayoutType::{mode};

{struct("A", _operand(shared_layout(config, m), start=0))}

{struct("B", _operand(shared_layout(config, n), start=m * k))}

{struct("C", _epilogue(config))}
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


def launcher(config: HopperConfig) -> str:
    rows, cols = config.store_box
    return (
        f"constexpr int Slices = {config.slices}, Band = {config.band}, Prefetch = {config.prefetch or 0};\n"
        f"constexpr int StoreRows = {rows}, StoreCols = {cols};\n"
        f"constexpr bool Dependent = {cpp_bool(config.prefetch is not None)}, StreamB = {cpp_bool(config.streams_b)};\n"
        '\n#include "hopper_launcher.cu"\n'
    )


def _operand(shared: Layout, start: int) -> list[str]:
    return [f"static constexpr int Start = {start};", f"using Shared = {layout_cpp(shared)};"]


def _epilogue(config: HopperConfig) -> list[str]:
    staging = f"static constexpr int StagingSize = {config.staging_size};"
    if config.split > 1:
        return [staging, *quad_members(sums_partition(config), config.tile[1])]
    plan = store_plan(config)
    stmatrix = f"U16x{2 * plan.matrices}_STSM_T" if config.swapped else f"U32x{plan.matrices}_STSM_N"
    return [
        staging,
        f"static constexpr int Buffers = {config.store_buffers}, BoxSize = {prod(config.store_box)};",
        f"static constexpr bool Deferred = {cpp_bool(config.defers)};",
        f"using Swizzle = cute::{plan.swizzle.cpp};",
        f"using Stmatrix = SM90_{stmatrix};",
        *epilogue_members(config.tile[1], Layout(config.sums), plan.from_registers),
        partition_alias("Boxes", plan.boxes),
    ]
