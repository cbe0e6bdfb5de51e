"""The same functions in plain torch, for any device: sums in fp32, rounded once. Kernels are judged against these."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from cute_gemm.problem import ELEMENTWISE, SWIGLU

if TYPE_CHECKING:
    from cute_gemm.nf4.weight import Weight

E4M3_MAX = 448
_ELEMENTWISE: dict[str, Callable[[Tensor], Tensor]] = {name: getattr(functional, name) for name in ELEMENTWISE}


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _rounded(_sums(input, other), input, out)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    with _no_autocast(mat1):
        return _rounded(torch.addmm(input.float(), mat1.float(), mat2.float(), beta=beta, alpha=alpha), mat1, out)


def linear(
    input: Tensor,
    weight: Tensor | Weight,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    weight = weight if isinstance(weight, Tensor) else dequantize(weight, input.dtype)
    sums = _sums(input, weight.t())
    sums = sums if bias is None else sums + bias
    return _rounded(sums if activation is None else activate(sums, activation), input, out)


def activate(product: Tensor, activation: str) -> Tensor:
    """In the product's own type."""
    if activation == SWIGLU:
        gate, up = product.unflatten(-1, (2, product.shape[-1] // 2)).unbind(-2)
        return torch.mul(functional.silu(gate), up)
    return _ELEMENTWISE[activation](product)


def rms_norm(input: Tensor, weight: Tensor, eps: float = 1e-6, *, out: Tensor | None = None) -> Tensor:
    wide = input.float()
    return _rounded(wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight.float(), input, out)


def rms_norm_linear(
    input: Tensor, norm_weight: Tensor, weight: Tensor, eps: float = 1e-6, *, out: Tensor | None = None
) -> Tensor:
    return _rounded(linear(rms_norm(input.float(), norm_weight, eps), weight), input, out)


def quantize_rowwise(input: Tensor) -> tuple[Tensor, Tensor]:
    """A row of zeros gets the least scale that has an inverse."""
    wide = input.float()
    scales = (wide.abs().amax(-1) * (1 / E4M3_MAX)).clamp(min=torch.finfo(torch.float32).tiny)
    return (wide * scales.reciprocal()[..., None]).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn), scales


def scaled_matmul(
    input: Tensor, other: Tensor, scale_a: Tensor, scale_b: Tensor, *, out_dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    return (_sums(input, other) * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)).to(out_dtype)


def fft(input: Tensor) -> Tensor:
    wide = input.to(torch.complex64)
    return (torch.fft.fft(wide) if wide.numel() else wide).to(input.dtype.to_complex())


def dequantize(weight: Weight, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    from cute_gemm.nf4.weight import VALUES, spread  # here, since that package imports this one

    rows, cols = weight.shape
    codes = torch.stack([weight.codes >> 4, weight.codes & 15], dim=1).flatten()[: rows * cols]
    scales = spread(weight.block_scales(), weight.blocksize, rows * cols)
    return (scales.new_tensor(VALUES)[codes.int()] * scales).to(dtype).view(rows, cols)


def _sums(input: Tensor, other: Tensor) -> Tensor:
    with _no_autocast(input):
        return torch.matmul(input.float(), other.float())


def _no_autocast(operand: Tensor) -> torch.autocast:
    """Which would round widened operands again."""
    return torch.autocast("cpu" if operand.is_meta else operand.device.type, enabled=False)


def _rounded(sums: Tensor, like: Tensor, out: Tensor | None) -> Tensor:
    return sums.to(like.dtype) if out is None else out.copy_(sums)
