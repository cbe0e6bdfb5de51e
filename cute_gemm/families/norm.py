"""The Hopper kernel with RMSNorm of A in its main loop: templates/norm.cuh, for sm_90."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar

from pycute import Layout, composition

from cute_gemm.families.cpp import partition_alias
from cute_gemm.families.hopper import on_hopper
from cute_gemm.families.hopper import plan as dense_plan
from cute_gemm.families.hopper.config import SCHEDULES, WGMMA_K, WGMMA_ROWS, HopperConfig
from cute_gemm.families.hopper.estimate import Numbers, Traits, estimates_us, paced
from cute_gemm.families.hopper.field import Variant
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
128x256x64_cooperative_s4 128x128x64_pingpong_s6 64x32x128_single_s8
"""
# A warpgroup's clocks in a K tile.
K_TILE_CLOCKS = 150.0
FRAGMENT_CLOCKS = 30.0  # to prepare 64x16 of A
MMA_SHARE = 0.8  # of its own MMAs' time


@dataclass(frozen=True)
class NormConfig(HopperConfig):
    family: ClassVar[str] = "norm"
    example: ClassVar[str] = "norm_128x256x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl0"
    fusion: ClassVar[str] = NORM
    template: ClassVar[str] = "norm.cuh"
    feed: ClassVar[str] = "NormingFeed"
    in_registers: ClassVar[str] = "A"

    @property
    def table_bytes(self) -> int:
        """Each slot's weights."""
        return 1024 * ceil(self.stages * self.tile[2] * ELEMENT_BYTES / 1024)

    @property
    def other_registers(self) -> int:
        """A K tile's fragments, and the squares."""
        return super().other_registers + self.atoms * (self.tile[2] // 4 + 4)

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if self.swapped or form.transposed("A"):
            return "A passes through registers, so it must be wgmma's left operand and have K contiguous"
        if self.split > 1:
            return "a block needs whole rows of A, so it does not split K; a dense config does, after `rms_norm`"
        if self.tile[2] not in DEPTHS:
            return f"the tile's K must be 64, 128 or 256, not that of {extents_text(self.tile)}"
        return super().rejection(form, gpu)


def fragments_partition(config: NormConfig, form: Form) -> Partition:
    """A warp's lanes name its 16 rows twice, the second time 8 columns on."""
    rows, cols = (dense_plan.shared_layout(config, form, "A")[mode] for mode in range(2))
    halves, steps = split(split(cols, VECTOR)[1], WGMMA_K // VECTOR)
    warps = Layout((4, config.consumers), (16, dense_plan.warpgroup_steps(config)[0]))
    return Partition(
        joined(composition(rows, Layout(16)), halves, composition(rows, warps)),
        joined(composition(rows, Layout(config.atoms, WGMMA_ROWS)), steps),
        VECTOR,
    )


def source(config: NormConfig, form: Form, gpu: Gpu) -> str:
    members = [
        f"using Swizzle = cute::{config.load_swizzle(form, 'A').cpp};",
        partition_alias("FromShared", fragments_partition(config, form)),
    ]
    return dense_source(config, form, gpu, members)


def shared_accesses(config: NormConfig, problem: Problem) -> list[SharedAccess]:
    form, k_tiles = problem.form, config.tile_count(problem) * config.k_tiles(problem.k)
    both = fragments_partition(config, form)
    fragments = Partition(split(both.threads, 4 * WARP * config.sharers)[0], both.values, VECTOR)
    weights = Partition(Layout((8, 4, 4 * config.sharers), (0, VECTOR, 0)), Layout(config.tile[2] // 32, 32), VECTOR)
    return [
        SharedAccess("A out", "ldmatrix.x4", fragments, config.load_swizzle(form, "A"), ELEMENT_BYTES, k_tiles),
        SharedAccess("Weights out", "ldmatrix.x4", weights, NO_SWIZZLE, ELEMENT_BYTES, k_tiles),
        *dense_plan.shared_accesses(config, problem),
    ]


def _estimates_us(kernel: Traits, *launch: Numbers) -> Numbers:
    own = K_TILE_CLOCKS + FRAGMENT_CLOCKS * kernel.mmas / kernel.sharers
    return estimates_us(paced(kernel, own, MMA_SHARE), *launch)


NORMING = Variant(NormConfig, tuple(SCHEDULES), _estimates_us, DEPTHS)
NORM_FAMILY = on_hopper(NORMING, stock_configs(NORMING, STOCK), op=NORM, source=source, shared_accesses=shared_accesses)
