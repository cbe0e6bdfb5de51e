"""The Hopper kernel with RMSNorm of A in its main loop: templates/norm.cuh, for sm_90."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar

import numpy as np
from pycute import Layout, composition

from cute_gemm.families.cpp import partition_alias
from cute_gemm.families.hopper import on_hopper
from cute_gemm.families.hopper import plan as dense_plan
from cute_gemm.families.hopper.config import SCHEDULES, WARPGROUP, HopperConfig
from cute_gemm.families.hopper.estimate import Numbers, Pace, Traits, estimates_us
from cute_gemm.families.hopper.field import Variant
from cute_gemm.families.hopper.rules import WGMMA_K, WGMMA_ROWS
from cute_gemm.families.hopper.source import source as dense_source
from cute_gemm.families.hopper.stock import stock_configs
from cute_gemm.layout.algebra import WARP, Partition, joined, split
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.swizzle import NO_SWIZZLE
from cute_gemm.problem import ELEMENT_BYTES, NORM, VECTOR, Form, Problem, extents_text
from cute_gemm.runtime.gpu import Gpu

DEPTHS = (64, 128, 256)
# What untuned calls choose from.
STOCK = """
128x128x64_cooperative_s6 128x160x64_cooperative_s5 128x192x64_cooperative_s5 128x208x64_cooperative_s4
128x224x64_cooperative_s4 128x256x64_cooperative_s4 64x192x64_pingpong_s6 64x32x128_single_s4 64x32x256_single_s4
64x48x128_single_s7 64x112x128_single_s4 64x128x64_single_s3 64x128x128_single_s4
"""
PACES = (Pace(152, 56.4, 0.0306, 1.11), Pace(250, 10, 1, 1))  # of the two feeds; the second is not fitted
ROW_LANES, ROWS_AT_ONCE = 8, 16  # of `RewritingFeed`


@dataclass(frozen=True)
class NormConfig(HopperConfig):
    family: ClassVar[str] = "norm"
    example: ClassVar[str] = "norm_128x256x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl0"
    fusion: ClassVar[str] = NORM
    template: ClassVar[str] = "norm.cuh"
    may_defer: ClassVar[bool] = False

    @property
    def feed(self) -> str:
        return "RewritingFeed" if self.swapped else "NormingFeed"

    @property
    def in_registers(self) -> str:
        return "" if self.swapped else "A"

    @property
    def table_bytes(self) -> int:
        """Each slot's weights, and the factors of rows that several warps share."""
        return 1024 * ceil((self.stages * self.tile[2] * ELEMENT_BYTES + 4 * self.tile[0] * self.swapped) / 1024)

    @property
    def other_registers(self) -> int:
        """A K tile of A, and the squares."""
        m, _, k = self.tile
        own = (m // ROWS_AT_ONCE + 1) * (k // 16 + 4) if self.swapped else self.atoms * (k // 4 + 4)
        return super().other_registers + own

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if form.transposed("A"):
            return "it needs K contiguous in A"
        if self.split > 1:
            return "a block needs whole rows of A, so it does not split K; a dense config does, after `rms_norm`"
        if self.tile[2] not in DEPTHS:
            return f"the tile's K must be 64, 128 or 256, not that of {extents_text(self.tile)}"
        if self.swapped and (self.consumers > 1 or self.tile[0] % ROWS_AT_ONCE):
            return f"with swapped operands it takes a single warpgroup, and an M that is a multiple of {ROWS_AT_ONCE}"
        return super().rejection(form, gpu)


def reads(config: NormConfig, form: Form) -> Partition:
    """Of a K tile of A."""
    rows, cols = (dense_plan.shared_layout(config, form, "A")[mode] for mode in range(2))
    vectors = split(cols, VECTOR)[1]
    if config.swapped:
        (along, steps), (down, passes) = split(vectors, ROW_LANES), split(rows, ROWS_AT_ONCE)
        return Partition(joined(along, down), joined(passes, steps), VECTOR)
    # For ldmatrix, a warp's lanes name its 16 rows twice, the second time 8 columns on.
    halves, steps = split(vectors, WGMMA_K // VECTOR)
    warps = Layout((4, config.consumers), (16, dense_plan.warpgroup_steps(config)[0]))
    return Partition(
        joined(composition(rows, Layout(16)), halves, composition(rows, warps)),
        joined(composition(rows, Layout(config.atoms, WGMMA_ROWS)), steps),
        VECTOR,
    )


def source(config: NormConfig, form: Form, gpu: Gpu) -> str:
    members = [
        f"using Swizzle = cute::{config.load_swizzle(form, 'A').cpp};",
        partition_alias("FromShared", reads(config, form)),
    ]
    return dense_source(config, form, gpu, members)


def shared_accesses(config: NormConfig, problem: Problem) -> list[SharedAccess]:
    form, (m, _, k), tiles = problem.form, config.tile, config.tile_count(problem)
    k_tiles, threads, swizzle = (
        tiles * config.k_tiles(problem.k),
        WARPGROUP * config.sharers,
        config.load_swizzle(form, "A"),
    )
    both = reads(config, form)
    of_a = Partition(split(both.threads, threads)[0], both.values, VECTOR)
    if config.swapped:
        weights = Partition(Layout((ROW_LANES, ROWS_AT_ONCE), (VECTOR, 0)), Layout(k // 64, 64), VECTOR)
        written = Partition(Layout((ROW_LANES, ROWS_AT_ONCE), (0, 1)), Layout(m // ROWS_AT_ONCE, ROWS_AT_ONCE))
        factors = Partition(Layout((4, WARP), (2, 0)), Layout(m // 8, 8), 2)
        load, own = (
            "ld.shared.b128",
            [
                SharedAccess("A back", "st.shared.b128", of_a, swizzle, ELEMENT_BYTES, k_tiles),
                SharedAccess("Factors in", "st.shared.b32", written, NO_SWIZZLE, 4, tiles),
                SharedAccess("Factors out", "ld.shared.b64", factors, NO_SWIZZLE, 4, tiles),
            ],
        )
    else:
        weights = Partition(Layout((8, 4, threads // WARP), (0, VECTOR, 0)), Layout(k // 32, 32), VECTOR)
        load, own = "ldmatrix.x4", []
    return [
        SharedAccess("A to registers", load, of_a, swizzle, ELEMENT_BYTES, k_tiles),
        SharedAccess("Weights out", load, weights, NO_SWIZZLE, ELEMENT_BYTES, k_tiles),
        *own,
        *dense_plan.shared_accesses(config, problem),
    ]


def _estimates_us(kernel: Traits, *launch: Numbers) -> Numbers:
    pace = Pace(*(np.where(kernel.swapped, rewriting, norming) for norming, rewriting in zip(*PACES, strict=True)))
    return estimates_us(pace.of(kernel), *launch)


NORMING = Variant(NormConfig, (*SCHEDULES, "single_swapped"), _estimates_us, DEPTHS)
NORM_FAMILY = on_hopper(NORMING, stock_configs(NORMING, STOCK), op=NORM, source=source, shared_accesses=shared_accesses)
