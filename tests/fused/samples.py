"""Fused kernels that between them take every path, and cases on which their sums are exact."""

import torch
from torch.nn import functional

import cute_gemm
from cute_gemm.families import parse_config
from tests.operands import whole_numbers
from tests.samples import CLASSIC, SPLIT, TINY

HALF, BRAIN, E4M3 = torch.float16, torch.bfloat16, torch.float8_e4m3fn
SWIGLU = "swiglu_128x128x64_cooperative_s4_B3M3S3_c2x1x1_k1_b8_pdl2"
NORM = "norm_128x64x64_pingpong_s3_B3M3S3_c1x2x1_k1_b8_pdl0"
FEW_ROWS = "norm_32x128x128_single_swapped_s3_B3M3S3_c1x2x1_k1_b8_pdl4"
FP8 = "fp8_256x128x128_cooperative_s3_B3M3S3_c2x1x1_k1_b8_pdl0"
# The op, a config, the type, whether C's rows are aligned, and whether the weight is stored transposed.
KERNELS = [
    ("relu", CLASSIC, BRAIN, False, False),
    ("gelu", "hopper_64x128x64_pingpong_s3_B3M3S3_c1x1x1_k1_b2_pdl8", HALF, True, False),
    ("silu", SPLIT, BRAIN, True, True),
    ("swiglu", SWIGLU, BRAIN, True, False),
    ("swiglu", "swiglu_64x96x64_pingpong_s3_B3M3S3_c1x2x1_k1_b8_pdl0_warm", HALF, False, True),
    ("swiglu", "swiglu_16x64x128_single_swapped_s3_B3M3S3_c1x1x1_k1_b8_pdl4", HALF, False, False),
    ("swiglu", "swiglu_128x48x128_pingpong_s2_B3M3S3_c2x1x1_k1_b8_pdl0", BRAIN, True, False),
    ("swiglu", "swiglu_64x64x32_cooperative_s3_B1M3S3_c1x1x1_k1_b8", BRAIN, True, True),
    ("swiglu", TINY, HALF, False, False),
    ("rms_norm_linear", NORM, HALF, True, False),
    ("rms_norm_linear", "norm_192x96x128_cooperative_s2_B2M3S3_c2x1x1_k1_b8_pdl2", BRAIN, False, True),
    ("rms_norm_linear", "norm_128x256x64_cooperative_s4_B3M3S3_c1x1x1_k1_b8_pdl0", BRAIN, True, False),
    ("rms_norm_linear", FEW_ROWS, HALF, True, False),
    ("rms_norm_linear", "norm_16x64x256_single_swapped_s2_B2M3S3_c1x1x1_k1_b8_pdl0", BRAIN, False, True),
    ("fp8", FP8, BRAIN, True, False),
    ("fp8", "fp8_16x64x512_single_swapped_s3_B3M3S3_c1x1x2_k4_b8_pdl4", HALF, False, False),
    ("fp8", "fp8_64x96x256_cooperative_s2_B2M3S3_c1x2x1_k1_b8_pdl0_warm", HALF, False, False),
]


def exactly(op, input, weight, *rest):
    """In float64, by torch's own functions."""
    input, weight, *rest = (tensor.cpu().double() for tensor in (input, weight, *rest))
    if op == "fp8":
        return (input * rest[0].reshape(-1, 1)) @ (weight * rest[1].reshape(1, -1))
    if op == "rms_norm_linear":
        return functional.linear(functional.rms_norm(input, weight.shape, weight, 1e-6), rest[0])
    sums = functional.linear(input, weight, *rest)
    if op != "swiglu":
        return getattr(functional, op)(sums)
    return functional.silu(sums[..., : len(weight) // 2]) * sums[..., len(weight) // 2 :]


def ours(op, *operands, dtype=None, **options):
    if op == "fp8":
        return cute_gemm.scaled_matmul(*operands, out_dtype=dtype, **options)
    if op == "rms_norm_linear":
        return cute_gemm.rms_norm_linear(*operands, **options)
    return cute_gemm.linear(*operands, activation=op, **options)


def operands_of(op, m, n, k, dtype, transposed=False):
    """On the CPU. C has `n` columns."""

    def whole(*shape):
        return whole_numbers(*shape, dtype=dtype, device="cpu")

    rows = 2 * n if op == "swiglu" else n
    input, weight = whole(m, k), whole(k, rows).T if transposed else whole(rows, k)
    if op == "fp8":
        return input.to(E4M3), weight.to(E4M3).T, *(torch.randint(8, 32, shape) / 16 for shape in ((m, 1), (1, n)))
    if op == "rms_norm_linear":
        return input * 2.0 ** whole(m, 1), whole(k), weight
    return input / 16, weight, whole(rows)  # so that the sums lie where an activation bends


def cases(op, name, dtype, aligned, transposed):
    """Ragged along every axis: read in place, then padded, then smaller than any tile."""
    (rows, cols, depth), odd = parse_config(name).tile, 0 if aligned else 3
    for m, n, k in (
        (2 * rows + 8, cols + 24, 2 * depth + 16),
        (rows + 5, 2 * cols + 8 + odd, 107),
        (2, 8 - 2 * odd, 3),
    ):
        yield operands_of(op, m, n if aligned or n % 8 else n + odd, k, dtype, transposed)


def assert_rounded_once(found, exact):
    """The slack beside the rounding is for fp32's own arithmetic, and for GELU's tail beyond 1e-9."""
    output = torch.finfo(found.dtype)
    rounding = output.eps / 2
    assert found.shape == exact.shape
    torch.testing.assert_close(
        found.cpu().double(), exact, rtol=rounding + 1e-5, atol=max(1e-8, rounding * output.smallest_normal * 1.01)
    )
