"""The Hopper kernel with NF4 weights decoded in its main loop: templates/nf4.cuh, for sm_90."""

from cute_gemm.families.hopper import on_hopper
from cute_gemm.families.hopper.field import Variant
from cute_gemm.families.hopper.stock import stock_configs
from cute_gemm.families.nf4.config import ARRANGEMENTS, Nf4Config
from cute_gemm.families.nf4.estimate import estimates_us
from cute_gemm.families.nf4.plan import shared_accesses, source

DECODING = Variant(Nf4Config, ARRANGEMENTS, estimates_us, crowds=True)
# What untuned calls choose from.
WHOLE_K = """
32x64x128_single_swapped_s5 64x64x128_single_swapped_s3 128x64x128_single_swapped_s5 96x128x128_cooperative_swapped_s5
128x128x128_cooperative_swapped_s4 192x128x64_cooperative_swapped_s6 256x128x64_cooperative_swapped_s4
"""
SPLIT_K = """
32x64x256_single_swapped_s3 64x64x128_single_swapped_s3 96x128x64_cooperative_swapped_s6
128x128x128_cooperative_swapped_s4 192x128x64_cooperative_swapped_s6 256x128x64_cooperative_swapped_s5
"""
STOCK = stock_configs(DECODING, WHOLE_K, SPLIT_K)

NF4 = on_hopper(DECODING, STOCK, op="nf4", shared_accesses=shared_accesses, source=source)
