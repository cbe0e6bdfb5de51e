"""The Hopper kernels that untuned calls choose from. They should spill in no form: see docs/testing.md."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import ceil

from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.field import DENSE, Field, Kernels, Variant
from cute_gemm.families.stock import Stock, stock_form
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu

WHOLE_K = """
128x64x64_cooperative_s8 128x80x64_cooperative_s7 128x96x64_cooperative_s6 128x128x64_cooperative_s6
128x160x64_cooperative_s5 128x176x64_cooperative_s5 128x192x64_cooperative_s4 128x192x64_cooperative_s5
128x208x64_cooperative_s4 128x224x64_cooperative_s4 128x256x64_cooperative_s4 192x192x64_cooperative_s4
192x208x64_cooperative_s4 256x160x64_cooperative_s4 256x192x64_cooperative_s3 64x192x64_pingpong_s6
128x32x64_pingpong_s8 128x128x64_pingpong_s6 192x64x64_pingpong_s6 192x96x64_pingpong_s5 192x128x64_pingpong_s5
64x8x256_single_s6 64x64x64_single_s6 64x64x64_single_s8 64x64x128_single_s6 64x96x128_single_s5 64x128x128_single_s4
128x64x64_single_s4 96x128x64_cooperative_swapped_s7 160x128x64_cooperative_swapped_s5 8x64x256_single_swapped_s6
16x64x128_single_swapped_s5 16x64x256_single_swapped_s5 32x64x128_single_swapped_s4 96x64x128_single_swapped_s5
"""
SPLIT_K = """
128x128x64_cooperative_s7 64x16x256_single_s5 64x32x128_single_s4 64x32x128_single_s8 64x64x128_single_s7
64x96x128_single_s5 16x64x128_single_swapped_s8 32x64x128_single_swapped_s8 96x64x128_single_swapped_s5
"""
# So few rows wait for B to come from DRAM. Of a larger B they prefetch this much, under the previous kernel.
FEW_ROWS, PREFETCHED_BYTES, PREFETCHED_TILES = 128, 21e6, 8


def stock_configs(variant: Variant, whole_k: str, split_k: str = "") -> tuple[HopperConfig, ...]:
    return tuple(
        variant.config.parse(f"{variant.config.family}_{kernel}_B3M3S3_c1x1x1_k{split}_b8_pdl0")
        for split, kernels in ((1, whole_k), (2, split_k))
        for kernel in kernels.split()
    )


CONFIGS = stock_configs(DENSE, WHOLE_K, SPLIT_K)
_kernels = cache(Kernels)


def stock(
    variant: Variant, configs: Sequence[HopperConfig], problem: Problem, gpu: Gpu, ms: Sequence[int]
) -> Stock | None:
    kernels = _kernels(configs, stock_form(problem), gpu, variant)
    if not kernels.configs:
        return None
    field = Field(kernels, problem, gpu, ms)

    def config(row: int, kernel: int) -> HopperConfig:
        chosen = field.config(row, kernel, field.times[row, kernel].argmin())
        return _prefetching_b(chosen, problem) if ms[row] <= FEW_ROWS else chosen

    return Stock(field.times.min(axis=2), config)


def _prefetching_b(config: HopperConfig, problem: Problem) -> HopperConfig:
    """A search finds this by itself. NF4 waits on its decoding, and gains nothing."""
    share = PREFETCHED_BYTES / problem.b_bytes
    if share >= 1 or not config.streams_b or problem.op == "nf4":
        return config
    return replace(config, prefetch=min(PREFETCHED_TILES, ceil(share * config.k_tiles(problem.k))))
