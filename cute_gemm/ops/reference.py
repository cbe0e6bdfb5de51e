"""The same functions in plain torch, for any device. The kernels are judged against these."""

import torch
from torch import Tensor


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.matmul` summed in fp32, and rounded once to the operands' type."""
    product = torch.matmul(input.float(), other.float())
    return product.to(input.dtype) if out is None else out.copy_(product)
