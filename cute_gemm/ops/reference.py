"""The same functions in plain torch, for any device: sums in fp32, rounded once. Kernels are judged against these."""

import torch
from torch import Tensor

from cute_gemm.nf4.weight import VALUES, Weight, spread


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _rounded(torch.matmul(input.float(), other.float()), input, out)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    return _rounded(torch.addmm(input.float(), mat1.float(), mat2.float(), beta=beta, alpha=alpha), mat1, out)


def linear(input: Tensor, weight: Tensor | Weight, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    weight = dequantize(weight, input.dtype) if isinstance(weight, Weight) else weight
    product = torch.matmul(input.float(), weight.float().t())
    return _rounded(product if bias is None else product + bias, input, out)


def dequantize(weight: Weight, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    rows, cols = weight.shape
    codes = torch.stack([weight.codes >> 4, weight.codes & 15], dim=1).flatten()[: rows * cols]
    scales = spread(weight.block_scales(), weight.blocksize, rows * cols)
    return (scales.new_tensor(VALUES)[codes.int()] * scales).to(dtype).view(rows, cols)


def _rounded(sums: Tensor, like: Tensor, out: Tensor | None) -> Tensor:
    return sums.to(like.dtype) if out is None else out.copy_(sums)
