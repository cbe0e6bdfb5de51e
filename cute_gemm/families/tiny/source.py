"""A config's layouts, and the C++ that carries them."""

from pycute import Layout

from cute_gemm.families.cpp import cpp_bool, cpp_type, mma_sync_atom, partition_alias, struct
from cute_gemm.families.quads import swapped_mma_members
from cute_gemm.families.tiny.config import LOAD_K, TinyConfig
from cute_gemm.layout.algebra import Partition
from cute_gemm.problem import VECTOR, Form
from cute_gemm.runtime.gpu import Gpu


def source(config: TinyConfig, form: Form, gpu: Gpu) -> str:
    m, n, k = config.tile
    return f"""\
#include "tiny.cuh"

namespace cute_gemm {{

struct Config {{
  using Element = {cpp_type(form.dtype)};
  using Mma = {mma_sync_atom(form.dtype, config.accumulator)};
  static constexpr int TileM = {m}, TileN = {n}, TileK = {k}, Threads = {config.threads};

{struct("A", _operand(config, config.groups[0]))}

{struct("B", _operand(config, config.groups[1]))}

{struct("C", swapped_mma_members(form, *(8 * groups for groups in config.groups)))}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads, 1)
gemm(Operands<Config::Element> const args) {{
  tiny_gemm<Config>(args);
}}

}}  // namespace cute_gemm
"""


def launcher(config: TinyConfig, form: Form) -> str:
    return (
        f"constexpr int SharedBytes = {config.shared_bytes};\n"
        f"constexpr bool Dependent = {cpp_bool(config.dependent)};\n\n"
        '#include "tiny_launcher.cu"\n'
    )


def declarations(config: TinyConfig, form: Form) -> str:
    rows, cols = (8 * groups for groups in config.groups)
    return f"""\
// {config.name}
// Needs <cute/tensor.hpp>. The operands are swapped: below, A is your B, and the result is the transpose of C.
using namespace cute;
using Element = {cpp_type(form.dtype)};
using TileShape = Shape<Int<{cols}>, Int<{rows}>, Int<{config.tile[2]}>>;
using TiledMma = decltype(make_tiled_mma(
    {mma_sync_atom(form.dtype, config.accumulator)}{{}},
    Layout<Shape<Int<1>, Int<1>, Int<{config.warps}>>>{{}}));
"""


def _operand(config: TinyConfig, groups: int) -> list[str]:
    k = config.tile[2]
    threads = Layout((4, 8, config.warps), (VECTOR, k, LOAD_K * config.loads))
    values = Layout((groups, config.loads), (8 * k, LOAD_K))
    return [
        "static constexpr bool Transposed = false;",
        f"static constexpr int Groups = {groups};",
        partition_alias("FromGlobal", Partition(threads, values, VECTOR)),
    ]
