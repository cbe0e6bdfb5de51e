"""The plain product as a torch operator, with its backward pass."""

from typing import Any

import torch
from torch import Tensor

from cute_gemm.ops import eager
from cute_gemm.ops.checks import result_shape
from cute_gemm.ops.operator import Operator
from cute_gemm.ops.watchers import needs_gradient, watched


def _run(
    input: Tensor,
    other: Tensor,
    addend: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    config: str | None = None,
) -> Tensor:
    return eager.product(input, other, addend, alpha, beta, config, None, False)


def _shape_only(input: Tensor, other: Tensor, addend: Tensor | None = None, *_: object) -> Tensor:
    return input.new_empty(result_shape(input, other, addend))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, other, addend, ctx.alpha, ctx.beta, _ = inputs
    ctx.shapes = (input.shape, other.shape, None if addend is None else addend.shape)
    ctx.transposed = [t.ndim > 1 and t.stride(-1) != 1 and t.stride(-2) == 1 for t in (input, other)]
    # Each is needed only for the other's gradient.
    ctx.save_for_backward(input if other.requires_grad else None, other if input.requires_grad else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (input, other), (input_shape, other_shape, addend_shape) = ctx.saved_tensors, ctx.shapes
    grad_input = grad_other = grad_addend = None
    if addend_shape is not None and ctx.needs_input_grad[2]:
        grad_addend = grad.sum_to_size(addend_shape)
        grad_addend = grad_addend if ctx.beta == 1 else grad_addend * ctx.beta

    # A vector counts as one row on the left, and as one column on the right.
    left, right = input_shape, other_shape
    if len(right) == 1:
        right, grad = (*right, 1), grad.unsqueeze(-1)
    if len(left) == 1:
        left, grad = (1, *left), grad.unsqueeze(-2)
    if other is not None:
        grad_input = _shaped(_gradient(grad, _shaped(other, right).mT, left, ctx.alpha, ctx.transposed[0]), input_shape)
    if input is not None:
        grad_other = _shaped(_gradient(_shaped(input, left).mT, grad, right, ctx.alpha, ctx.transposed[1]), other_shape)
    return grad_input, grad_other, grad_addend, None, None, None


def _gradient(left: Tensor, right: Tensor, shape: tuple[int, ...], alpha: float, transposed: bool) -> Tensor:
    """left @ right, summed to `shape`, and stored as its operand is so that autograd need not copy it."""
    if transposed:
        return _gradient(right.mT, left.mT, (*shape[:-2], shape[-1], shape[-2]), alpha, False).mT
    if len(shape) == 2 and left.ndim > 2:  # the sum over the batch is more of K
        left, right = left.mT.flatten(0, -2).mT, right.flatten(0, -2)
    arguments, differentiated, seen = (
        (left, right, None, alpha, 1, None),
        needs_gradient(left, right),
        watched(left, right),
    )
    gradient: Tensor = product(arguments, None, differentiated, seen) if differentiated or seen else _run(*arguments)
    return gradient if gradient.shape == shape else gradient.sum_to_size(shape)


def _shaped(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """With a vector's dimension of 1 added or dropped."""
    return tensor if tensor.ndim == len(shape) else tensor.reshape(shape)


product: Operator = Operator(
    "product(Tensor input, Tensor other, Tensor? addend=None, float alpha=1, float beta=1, str? config=None) -> Tensor",
    _run,
    _shape_only,
    _backward,
    _remember,
    tags=[torch.Tag.flexible_layout],
)
