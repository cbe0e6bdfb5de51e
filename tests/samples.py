"""Configs that between them turn every knob, and shapes that meet every edge."""

import pytest

from cute_gemm.families import FAMILIES, parse_config
from cute_gemm.problem import Form
from cute_gemm.runtime.driver import read_gpu

CLASSIC = "multistage_128x128x32_w2x2_s3_p32x32x16_aB3M3S3_bB3M3S3_cB2M3S3"

MULTISTAGE_NAMES = [
    CLASSIC,
    *(
        f"multistage_{rest}"
        for rest in (
            # Swizzles: none, too few bits, different for each operand, a high M, a negative S.
            "64x64x32_w2x2_s3_p32x32x16_anone_bnone_cnone",
            "64x64x64_w2x2_s3_p32x32x16_aB1M3S3_bB2M3S3_cB1M3S3",
            "64x64x64_w2x2_s3_p32x64x16_aB3M4S3_bB3M3S4_cB3M3S3",
            "64x64x64_w2x2_s2_p32x32x16_aB2M3S-3_bB1M5S2_cB1M3S-2",
            "64x64x128_w2x2_s2_p32x32x16_aB3M3S4_bB3M3S4_cB2M3S3",
            # Stages.
            "64x64x32_w2x2_s2_p32x32x16_aB2M3S3_bB2M3S3_cB2M3S3",
            "128x128x32_w2x2_s5_p32x32x16_aB2M3S3_bB2M3S3_cB2M3S3",
            "32x64x32_w1x2_s8_p16x32x16_aB2M3S3_bB2M3S3_cB2M3S3",
            # Plain permutations: ldmatrix x2, a large epilogue tile, x4 along K, 4-byte direct stores.
            "64x64x32_w2x2_s4_p32x16x16_aB2M3S3_bB2M3S3_cB1M3S3",
            "128x128x32_w2x2_s4_p64x64x16_aB2M3S3_bB2M3S3_cB3M3S3",
            "64x64x64_w2x2_s3_p32x16x32_aB3M3S3_bB3M3S3_cB1M3S3",
            "64x64x128_w2x2_s2_p64x32x32_aB3M3S4_bB3M3S4_cB2M3S3",
            "64x64x64_w2x2_s3_p32x32x16_aB3M3S3_bB3M3S3_cdirect",
            # Reorderings: for one, two and four warps along N, staged, and for 4 adjacent columns.
            "128x64x32_w4x1_s3_p64x2.4.4:1.8.2x16_aB2M3S3_bB2M3S3_cdirect",
            "128x128x64_w2x2_s3_p32x2.4.2.4:1.8.32.2x16_aB3M3S3_bB3M3S3_cdirect",
            "128x256x32_w2x4_s4_p32x2.4.4.4:1.8.32.2x16_aB2M3S3_bB2M3S3_cdirect",
            "64x128x32_w2x2_s3_p32x2.4.2.4:1.8.32.2x16_aB2M3S3_bnone_cB1M5S1",
            "64x64x32_w2x2_s5_p32x2.4.2.2:1.4.16.2x16_aB2M3S3_bB2M3S3_cdirect",
            # Tiles that are no power of two, and a single warp.
            "96x192x32_w2x2_s3_p32x2.4.2.4:1.8.32.2x16_aB2M3S3_bB2M3S3_cdirect",
            "192x96x32_w2x2_s3_p64x32x16_aB2M3S3_bB2M3S3_cB2M3S3",
            "16x32x64_w1x1_s4_p16x8x16_aB3M3S3_bB3M3S3_cnone",
        )
    ),
]
LARGE = "hopper_128x256x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl4"
PING_PONG = "hopper_64x128x64_pingpong_s3_B3M3S3_c1x1x1_k1_b2_pdl8"
SPLIT = "hopper_64x64x64_single_s3_B3M3S3_c1x1x2_k4_b8_pdl4"
TINY = "tiny_8x16x256_w4_pdl"
HOPPER_NAMES = [
    LARGE,
    PING_PONG,
    SPLIT,
    *(
        f"hopper_{rest}"
        for rest in (
            # Swizzles, stages, and K tiles of one box and of several.
            "64x64x32_single_s8_none_c1x1x1_k1_b1",
            "128x32x16_cooperative_s5_B1M3S3_c1x1x1_k1_b3_pdl0",
            "128x96x64_single_s2_B2M3S3_c1x1x1_k1_b8_pdl64",
            # Multicast along N and along both, under ping-pong too. Widths that take narrow store boxes.
            "128x128x64_pingpong_s4_B3M3S3_c1x2x1_k1_b8_pdl4",
            "128x144x128_cooperative_s2_B3M3S3_c2x2x1_k1_b8_pdl4",
            "64x24x64_single_s3_B3M3S3_c1x4x1_k1_b8",
            "256x128x64_cooperative_s4_B3M3S3_c1x2x1_k1_b8_pdl2",
            "256x192x64_cooperative_s3_B3M3S3_c1x1x1_k1_b8_pdl4",
            # Warpgroups side by side, and a ring that leaves room for one store buffer only.
            "192x96x64_cooperative_s3_B3M3S3_c4x2x1_k1_b8_pdl0_warm",
            "128x192x64_cooperative_s5_B3M3S3_c1x1x1_k1_b8_pdl0",
            # Swapped operands.
            "8x64x256_single_swapped_s4_B3M3S3_c1x1x1_k1_b8_pdl4_streamb",
            "48x128x64_pingpong_swapped_s6_B2M3S3_c2x1x1_k1_b8_pdl4",
            "128x256x64_cooperative_swapped_s3_B3M3S3_c1x2x1_k1_b8_pdl4",
            # K split inside a cluster, between clusters, and between clusters that multicast.
            "16x128x64_cooperative_swapped_s4_B3M3S3_c1x1x3_k3_b8_pdl4",
            "64x32x64_single_s2_B3M3S3_c1x1x16_k16_b8",
            "32x128x128_single_swapped_s2_B3M3S3_c1x1x1_k13_b8",
            "128x128x64_cooperative_s3_B3M3S3_c2x1x1_k2_b8_pdl4",
        )
    ),
]
TINY_NAMES = [TINY, "tiny_2x4x1536_w12_pdl", "tiny_16x8x32_w1", "tiny_32x32x384_w6"]
NAMES = MULTISTAGE_NAMES + HOPPER_NAMES + TINY_NAMES
HALF_SUMS = [
    f"{CLASSIC}_fp16sums",
    "multistage_128x128x64_w2x2_s2_p32x2.4.2.4:1.8.32.2x16_aB3M3S3_bB3M3S3_cdirect_fp16sums",
]
CONFIGS = [parse_config(name) for name in NAMES + HALF_SUMS]
PLAIN_FAMILIES = [name for name, family in FAMILIES.items() if family.op == "matmul"]
BY_FAMILY = {family: [config for config in CONFIGS if config.family == family] for family in PLAIN_FAMILIES}

# Every layout, epilogue and alignment, on each path that it changes.
FORMED = [
    (CLASSIC, Form("fp16", "NT", False, "row")),
    ("multistage_96x64x64_w2x2_s3_p32x16x16_aB3M3S3_bB3M3S3_cdirect", Form("bf16", "NT", True, "matrix")),
    (LARGE, Form("bf16", "NT", True, "row")),
    (LARGE, Form("fp16", "TN", False, "matrix")),
    ("hopper_128x96x64_pingpong_s3_B3M3S3_c1x2x1_k1_b2_pdl2", Form("fp16", "TT", False, "none")),
    ("hopper_128x24x32_single_s3_B1M3S3_c1x1x1_k1_b8", Form("bf16", "NT", False, "row")),
    ("hopper_8x128x128_cooperative_swapped_s3_B3M3S3_c1x1x1_k1_b8_pdl0", Form("fp16", "NN", False, "row")),
    ("hopper_192x192x64_cooperative_s3_B3M3S3_c2x2x1_k1_b8_pdl0", Form("bf16", "NT", False, "row")),
    (SPLIT, Form("bf16", "TT", False, "row")),
    ("hopper_16x64x64_single_swapped_s4_B3M3S3_c1x1x2_k2_b8_pdl0_warm", Form("fp16", "TT", True, "matrix")),
    (TINY, Form("bf16", "TN", False, "matrix")),
]

SHAPES = [
    (256, 256, 256),
    (10, 128, 64),  # fewer rows than a tile
    (128, 128, 32),  # K shorter than the pipeline
    (1, 8, 8),
    (333, 264, 200),  # ragged along every axis
]


def for_slow_tools(config, shape):
    """Where K is split, a block has one tile. A few ragged tiles show as much as many, in far less time."""
    m, n, k = shape
    if config.knobs.get("split", 1) == 1 and config.family != "tiny":
        return shape
    return min(m, 2 * config.tile[0] + 3), min(n, max(40, config.tile[1] + 8)), k


def runnable(name, form=None):
    """The config, if this machine's GPU has what it needs."""
    config = parse_config(name)
    if reason := config.rejection(form or Form(), read_gpu(0)):
        pytest.skip(reason)
    return config
