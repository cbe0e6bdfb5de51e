"""The Hopper kernel with SwiGLU in its epilogue. A tile takes the same rows of the gate and of the up projection."""

from dataclasses import dataclass
from typing import ClassVar

from cute_gemm.families.hopper import on_hopper
from cute_gemm.families.hopper.config import ARRANGEMENTS, HopperConfig
from cute_gemm.families.hopper.estimate import estimates_us
from cute_gemm.families.hopper.field import Variant
from cute_gemm.families.hopper.stock import stock_configs
from cute_gemm.problem import SWIGLU, Form
from cute_gemm.runtime.gpu import Gpu

# What untuned calls choose from.
STOCK = """
128x80x64_cooperative_s5 128x112x64_cooperative_s4 256x64x64_cooperative_s4 256x96x64_cooperative_s3
128x48x64_pingpong_s7 128x64x64_pingpong_s6 128x96x64_pingpong_s5 192x32x64_pingpong_s6 64x8x256_single_s5
64x16x128_single_s8 64x16x128_single_s4 64x32x128_single_s6 64x48x128_single_s5 64x64x64_single_s4
16x64x64_single_swapped_s6
"""


@dataclass(frozen=True)
class SwigluConfig(HopperConfig):
    """The tile's N counts columns of C."""

    family: ClassVar[str] = "swiglu"
    example: ClassVar[str] = "swiglu_128x128x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl0"
    fusion: ClassVar[str] = SWIGLU
    planes: ClassVar[int] = 2

    def rejection(self, form: Form, gpu: Gpu) -> str | None:
        if self.split > 1:
            return "it does not split K; a dense config does, and a second kernel then gates its product"
        return super().rejection(form, gpu)


GATED = Variant(SwigluConfig, tuple(ARRANGEMENTS), estimates_us)
SWIGLU_FAMILY = on_hopper(GATED, stock_configs(GATED, STOCK), op=SWIGLU)
