"""The layouts by which a K tile's codes and scales reach the registers, and the C++ that carries them."""

from math import ceil

from pycute import Layout, composition

from cute_gemm.families.cpp import partition_alias
from cute_gemm.families.decoding import table_accesses
from cute_gemm.families.hopper import plan as dense_plan
from cute_gemm.families.hopper.rules import WGMMA_ROWS
from cute_gemm.families.hopper.source import source as dense_source
from cute_gemm.families.nf4.config import Nf4Config
from cute_gemm.layout.algebra import WARP, Partition, joined, row_major, split
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.swizzle import NO_SWIZZLE
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, Problem
from cute_gemm.runtime.gpu import Gpu


def _by_rows(config: Nf4Config, tile: Layout, width: int) -> Partition:
    """Each thread takes the whole of its rows of wgmma's left operand, so four lanes read the same."""
    threads = Layout((4, 8, 4, config.consumers), (0, 1, 16, config.share[0]))
    rows = Layout((2, config.atoms), (8, WGMMA_ROWS))
    vectors = split(tile[1], width)[1]
    return Partition(composition(tile[0], threads), joined(composition(tile[0], rows), vectors), width)


def codes_partition(config: Nf4Config, form: Form) -> Partition:
    return _by_rows(config, dense_plan.shared_layout(config, form, "B"), VECTOR)


def factors_partition(config: Nf4Config, form: Form) -> Partition:
    """In floats."""
    runs = config.tile[2] // form.run
    return _by_rows(config, row_major(config.tile[1], runs), min(runs, 4))


def source(config: Nf4Config, form: Form, gpu: Gpu) -> str:
    members = [
        f"static constexpr int Run = {form.run}, Step = {config.step}, FactorStart = {config.factor_start};",
        f"using Swizzle = cute::{config.load_swizzle(form, 'B').cpp};",
        partition_alias("Codes", codes_partition(config, form)),
        partition_alias("Factors", factors_partition(config, form)),
    ]
    return dense_source(config, form, gpu, b_members=members)


def _looked_up(config: Nf4Config, form: Form) -> int:
    """A K tile's weights that pass through the table. Under `Mixes` of nf4.cuh, even runs of even rows do not."""
    m, n, k = config.tile
    mixes = (config.consumers == 2 or m >= 128) and form.run == 64
    return n * k - mixes * (n // 2) * ceil(k / (2 * form.run)) * form.run


def shared_accesses(config: Nf4Config, problem: Problem) -> list[SharedAccess]:
    form, (_, n, k), blocks = problem.form, config.tile, config.tile_count(problem) * config.split
    k_tiles, factors = blocks * config.k_tiles(problem.k), factors_partition(config, form)
    adjacent = Partition(Layout(WARP), Layout(n * k // form.run // WARP, WARP))
    codes, swizzle = codes_partition(config, form), config.load_swizzle(form, "B")
    return [
        SharedAccess("Codes out", "ld.shared.b128", codes, swizzle, ELEMENT_BYTES, k_tiles),
        SharedAccess("Scales in", "st.shared.b32", adjacent, NO_SWIZZLE, 4, k_tiles),
        SharedAccess("Scales out", f"ld.shared.b{32 * factors.width}", factors, NO_SWIZZLE, 4, k_tiles),
        *table_accesses(blocks, k_tiles * _looked_up(config, form)),
        *dense_plan.shared_accesses(config, problem),
    ]
