"""The NF4 kernels as torch operators."""

from typing import Any

import torch
from torch import Tensor

from cute_gemm.nf4 import eager
from cute_gemm.nf4.packed import Packed
from cute_gemm.ops.operator import Operator
from cute_gemm.ops.products import matmul
from cute_gemm.ops.watchers import watched

PACKED = (
    "Tensor codes, Tensor scale_codes, Tensor factors, Tensor table, SymInt n, SymInt k, SymInt block, SymInt group"
)


def dense(weight: Packed, dtype: torch.dtype) -> Tensor:
    run = dequantize.dispatched if watched(weight.codes) else _dequantize
    result: Tensor = run(dtype, *weight)
    return result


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
    grad_input = matmul(grad, dense(Packed(*ctx.saved_tensors, *ctx.sizes), grad.dtype)) if for_input else None
    return grad_input, grad.sum_to_size(grad.shape[-1]) if for_bias else None, *(None for _ in rest)


dequantize = Operator(
    f"nf4_dequantize(ScalarType dtype, {PACKED}) -> Tensor",
    _dequantize,
    lambda dtype, *fields: eager.new_dense(Packed(*fields), dtype),
)
linear = Operator(
    f"nf4_linear(Tensor input, Tensor? bias, str? config, {PACKED}) -> Tensor",
    _linear,
    lambda input, bias, _, *fields: eager.new_result(input, Packed(*fields), bias),
    _backward,
    _remember,
)
