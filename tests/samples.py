"""Configs that between them turn every knob, and shapes that meet every edge."""

from cute_gemm.families import FAMILIES, parse_config

CLASSIC = "multistage_128x128x32_w2x2_s3_p32x32x16_aB3M3S3_bB3M3S3_cB2M3S3"

NAMES = [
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
HALF_SUMS = [
    f"{CLASSIC}_fp16sums",
    "multistage_128x128x64_w2x2_s2_p32x2.4.2.4:1.8.32.2x16_aB3M3S3_bB3M3S3_cdirect_fp16sums",
]
CONFIGS = [parse_config(name) for name in NAMES + HALF_SUMS]
BY_FAMILY = {family: [config for config in CONFIGS if config.family == family] for family in FAMILIES}

SHAPES = [
    (256, 256, 256),
    (10, 128, 64),  # fewer rows than a tile
    (128, 128, 32),  # K shorter than the pipeline
    (1, 8, 8),
    (333, 264, 200),  # ragged along every axis
]
