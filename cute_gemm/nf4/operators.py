"""The NF4 kernels as torch operators, for autograd, torch.compile and whatever else must see each call."""

from typing import Any

import torch
from torch import Tensor

from cute_gemm.nf4 import eager
from cute_gemm.nf4.packed import Packed
from cute_gemm.ops.products import matmul

PACKED = (
    "Tensor codes, Tensor scale_codes, Tensor factors, Tensor table, SymInt n, SymInt k, SymInt block, SymInt group"
)

_library = torch.library.Library("cute_gemm", "FRAGMENT")
_library.define(f"nf4_dequantize(ScalarType dtype, {PACKED}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
_library.define(
    f"nf4_linear(Tensor input, Tensor? bias, str? config, {PACKED}) -> Tensor", tags=torch.Tag.pt2_compliant_tag
)
dequantize = torch.ops.cute_gemm.nf4_dequantize.default
linear = torch.ops.cute_gemm.nf4_linear.default


def _dequantize(dtype: torch.dtype, *fields: Any) -> Tensor:
    weight = Packed(*fields)
    return eager.dequantize(weight, eager.new_dense(weight, dtype))


def _linear(input: Tensor, bias: Tensor | None, config: str | None, *fields: Any) -> Tensor:
    return eager.linear(input, Packed(*fields), bias, config)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight = Packed(*inputs[3:])
    ctx.save_for_backward(*weight[:4])
    ctx.sizes = weight[4:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The dense weight lives only for this product."""
    for_input, for_bias, *rest = ctx.needs_input_grad
    grad_input = matmul(grad, dequantize(grad.dtype, *ctx.saved_tensors, *ctx.sizes)) if for_input else None
    return grad_input, grad.sum_to_size(grad.shape[-1]) if for_bias else None, *(None for _ in rest)


_library.impl("nf4_dequantize", _dequantize, "CompositeExplicitAutograd")
_library.impl("nf4_linear", _linear, "CompositeExplicitAutograd")
torch.library.register_fake(dequantize, lambda dtype, *fields: eager.new_dense(Packed(*fields), dtype), lib=_library)
torch.library.register_fake(
    linear, lambda input, bias, _, *fields: eager.new_result(input, Packed(*fields), bias), lib=_library
)
torch.library.register_autograd(linear, _backward, setup_context=_remember, lib=_library)
