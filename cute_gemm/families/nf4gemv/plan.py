"""A config's layouts, and the C++ that carries them."""

from math import ceil

from pycute import Layout

from cute_gemm.families.cpp import cpp_type, mma_sync_atom, partition_alias, struct
from cute_gemm.families.decoding import table_accesses
from cute_gemm.families.nf4gemv.config import STRIP_K, STRIP_ROWS, GemvConfig
from cute_gemm.families.quads import quad_accesses, swapped_mma_members
from cute_gemm.layout.algebra import WARP, Partition, joined, row_major
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.copies import row_copy
from cute_gemm.problem import CODES, ELEMENT_BYTES, VECTOR, Form, Problem
from cute_gemm.runtime.gpu import Gpu


def buffer_partitions(config: GemvConfig, operand: str) -> tuple[Partition, Partition]:
    """Into a warp's buffer and out of it. Where A has fewer rows than an MMA, lanes repeat them."""
    rows, cols = (config.tile[0], STRIP_K) if operand == "A" else (STRIP_ROWS, STRIP_K // CODES)
    distinct = min(rows, 8)
    lanes = Layout((4, distinct, 8 // distinct), (cols // 4, cols, 0))
    values = Layout((rows // distinct, cols // 4 // VECTOR), (8 * cols, VECTOR))
    return row_copy(row_major(rows, cols), WARP, VECTOR), Partition(lanes, values, VECTOR)


def source(config: GemvConfig, form: Form, gpu: Gpu) -> str:
    return f"""\
#include "nf4_gemv.cuh"

namespace cute_gemm {{

struct Config {{
  using Element = {cpp_type(form.dtype)};
  using Mma = {mma_sync_atom(form.dtype, config.accumulator)};
  using Swizzle = cute::{config.swizzle.cpp};
  static constexpr int TileM = {config.tile[0]}, Threads = {config.threads}, Stages = {config.stages}, Run = {form.run};

{struct("A", _operand(config, "A"))}

{struct("B", _operand(config, "B"))}

{struct("C", swapped_mma_members(form, 8 * config.groups, STRIP_ROWS))}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads, {config.expected_blocks})
gemm(__grid_constant__ GemvArguments<Config::Element> const args) {{
  nf4_gemv<Config>(args);
}}

}}  // namespace cute_gemm
"""


def _operand(config: GemvConfig, operand: str) -> list[str]:
    every_warp = (
        Partition(joined(each.threads, Layout(config.warps, 0)), each.values, VECTOR)
        for each in buffer_partitions(config, operand)
    )
    return list(map(partition_alias, ("ToShared", "FromShared"), every_warp))


def shared_accesses(config: GemvConfig, problem: Problem) -> list[SharedAccess]:
    blocks, pieces = config.tile_count(problem), ceil(problem.k / STRIP_K)
    strips = ceil(problem.m / config.tile[0]) * ceil(problem.n / STRIP_ROWS)
    accesses = [
        SharedAccess(f"{name} {way}", instruction, partition, config.swizzle, ELEMENT_BYTES, passes * pieces)
        for name, operand, passes in (("A", "A", blocks), ("Codes", "B", strips))
        for way, instruction, partition in zip(
            ("in", "out"), ("cp.async", "ld.shared.b128"), buffer_partitions(config, operand), strict=True
        )
    ]
    # Three weights in four are looked up. A warp's sums pass once for each piece of K, and once more at the ends.
    accesses += table_accesses(blocks, strips * pieces * STRIP_ROWS * STRIP_K * 3 // 4)
    return accesses + quad_accesses(WARP * config.groups, strips * (pieces + config.warps), remote=False)
