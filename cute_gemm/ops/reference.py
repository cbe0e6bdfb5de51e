"""The same functions in plain torch, for any device: sums in fp32, rounded once. Kernels are judged against these."""

import torch
from torch import Tensor


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _rounded(torch.matmul(input.float(), other.float()), input, out)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    return _rounded(torch.addmm(input.float(), mat1.float(), mat2.float(), beta=beta, alpha=alpha), mat1, out)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    product = torch.matmul(input.float(), weight.float().t())
    return _rounded(product if bias is None else product + bias, input, out)


def _rounded(sums: Tensor, like: Tensor, out: Tensor | None) -> Tensor:
    return sums.to(like.dtype) if out is None else out.copy_(sums)
