"""The Hopper kernel for e4m3 operands with row-wise scales: templates/fp8.cuh, for sm_90."""

from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar

from cute_gemm.families.hopper import on_hopper
from cute_gemm.families.hopper.config import ARRANGEMENTS, HopperConfig
from cute_gemm.families.hopper.estimate import Numbers, Pace, Traits, estimates_us
from cute_gemm.families.hopper.field import Variant
from cute_gemm.families.hopper.source import source as dense_source
from cute_gemm.families.hopper.stock import stock_configs
from cute_gemm.layout.algebra import WARP
from cute_gemm.problem import FP8, Form, Problem, extents_text
from cute_gemm.runtime.gpu import Gpu

RUN = 128  # of K, between two promotions to fp32
RUN_REGISTERS = 64  # a thread's, for as many runs as fit
ADDRESS_REGISTERS = 32
# What untuned calls choose from.
WHOLE_K = """
128x128x128_cooperative_s6 128x160x128_cooperative_s5 128x192x128_cooperative_s5 192x128x128_cooperative_s5
256x128x128_cooperative_s4 64x32x256_single_s4 64x32x512_single_s4 64x64x128_single_s6 64x64x256_single_s6
64x96x128_single_s4 64x96x256_single_s5 64x128x128_single_s4 96x128x128_cooperative_swapped_s7
8x64x256_single_swapped_s6 16x64x512_single_swapped_s5 32x64x256_single_swapped_s4
"""
SPLIT_K = """
16x64x256_single_swapped_s5
"""
PACE = Pace(111, 10.3, 1.15, 1.03)


@dataclass(frozen=True)
class Fp8Config(HopperConfig):
    family: ClassVar[str] = "fp8"
    example: ClassVar[str] = "fp8_256x128x128_cooperative_s4_B3M3S3_c1x2x1_k1_b8_pdl0"
    fusion: ClassVar[str] = FP8
    template: ClassVar[str] = "fp8.cuh"
    may_defer: ClassVar[bool] = False

    @property
    def feed(self) -> str:
        return "PromotingFeed"

    def packing(self, operand: str) -> int:
        return 2

    @property
    def batch(self) -> int:
        """The runs that a warpgroup has in flight."""
        runs, most = self.atoms * self.tile[2] // RUN, RUN_REGISTERS // max(1, self.share[1] // 2)
        return next((count for count in range(most, 1, -1) if runs % count == 0), 1)

    @property
    def other_registers(self) -> int:
        """The runs' sums, and the scales."""
        return ADDRESS_REGISTERS + self.batch * self.share[1] // 2 + 2 * self.atoms + ceil(self.share[1] / WARP)

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if self.tile[2] % RUN:
            return f"the tile's K must be a multiple of {RUN}, not that of {extents_text(self.tile)}"
        return super().rejection(form, gpu)


def source(config: Fp8Config, form: Form, gpu: Gpu) -> str:
    return dense_source(config, form, gpu, [f"static constexpr int Batch = {config.batch};"])


def _estimates_us(
    kernel: Traits, cluster: Numbers, split: Numbers, warms: Numbers, m: Numbers, problem: Problem, gpu: Gpu
) -> Numbers:
    """As for 16-bit operands of half the depth."""
    halved = PACE.of(kernel._replace(k=kernel.k // 2))
    return estimates_us(halved, cluster, split, warms, m, replace(problem.dense, k=problem.k // 2), gpu)


PROMOTING = Variant(Fp8Config, tuple(ARRANGEMENTS), _estimates_us, depths=(128, 256, 512))
FP8_FAMILY = on_hopper(PROMOTING, stock_configs(PROMOTING, WHOLE_K, SPLIT_K), op=FP8, source=source)
