"""NF4 configs that between them turn every knob, and weights and inputs that meet every edge."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cute_gemm import nf4, reference
from cute_gemm.ops.tensors import TORCH_DTYPES
from cute_gemm.problem import Form

FILES = sorted((Path(__file__).parents[1] / "data" / "nf4").glob("*.nf4"))
GEMV = "nf4gemv_4x32x512_s3_B3M3S3_pdl1"
WGMMA = "nf4_16x64x256_single_swapped_s2_B3M3S3_c1x1x2_k2_b8_pdl2"
KERNELS = [
    (GEMV, Form("bf16", run=64)),
    ("nf4gemv_1x16x768_s5_none_pdl0", Form("fp16", "TN", False, "row", run=32)),
    ("nf4gemv_16x48x1024_s2_B1M3S3", Form("fp16", "TN", True, "row", run=64)),
    (WGMMA, Form("fp16", run=64)),
    ("nf4_32x256x64_cooperative_swapped_s3_B2M3S3_c1x1x1_k1_b8_pdl0", Form("bf16", "TN", True, "row", run=32)),
    ("nf4_24x128x128_cooperative_swapped_s2_B1M3S3_c1x1x1_k3_b8", Form("bf16", "TN", False, "row", run=32)),
    ("nf4_64x128x128_cooperative_swapped_s3_B3M3S3_c1x1x2_k4_b8_pdl0", Form("fp16", "TN", True, "row", run=64)),
    ("nf4_256x128x64_cooperative_swapped_s4_B3M3S3_c1x1x1_k1_b8_pdl2_warm", Form("bf16", run=64)),
]
COPYING = ("multistage_64x64x32_w2x2_s2_p32x32x16_aB2M3S3_bB2M3S3_cB2M3S3", Form("fp16", aligned=False))


def recorded(path):
    """bitsandbytes' own output."""
    return torch.from_numpy(np.fromfile(path.with_suffix(".fp16"), "<f2"))


def random_weight(rows, cols, blocksize=64, group=256):
    """Every block has a scale of its own size. A `group` of None is single quantisation."""
    weight = nf4.quantize(
        torch.randn(rows, cols) * (0.5 + torch.rand(rows, cols // 32 + 1)).repeat_interleave(32, 1)[:, :cols], blocksize
    )
    if group is None:
        return replace(weight, scales=weight.block_scales())
    count = -(-len(weight.scales.codes) // group)
    return replace(weight, scales=replace(weight.scales, group=group, group_scales=0.5 + torch.rand(count)))


def picking_cases(form):
    """(a, weight, bias, expected). Each row of `a` picks one column, which must come out bit for bit."""
    dtype, odd = TORCH_DTYPES[form.dtype], 0 if form.aligned else 3
    depths = {64: (64, 1344, 448), 32: (96, 1056, 320), 0: (35, 64, 100)}[form.run]
    blocksizes = (64, 256, 32 if form.run == 32 else 4096)
    for m, n, k, blocksize, group in zip((1, 19, 35), (8, 136, 264), depths, blocksizes, (None, 256, 7), strict=True):
        weight, picks = random_weight(n + odd, k, blocksize, group), torch.randint(k, (m,))
        picks[-1] = k - 1
        bias = torch.randn(n + odd).to(dtype) if form.addend == "row" else None
        picked = reference.dequantize(weight, dtype)[:, picks].T
        yield torch.eye(k, dtype=dtype)[picks], weight, bias, picked if bias is None else picked + bias
