"""`matmul`, `addmm` and `linear`, with torch's meaning."""

from typing import Any

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.families import Config
from cute_gemm.ops import eager
from cute_gemm.ops.activations import activated_linear, check_activation
from cute_gemm.ops.checks import check_tensors, check_weight
from cute_gemm.ops.product_operator import product
from cute_gemm.ops.watchers import needs_gradient, watched
from cute_gemm.reference import activate


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None, config: str | Config | None = None) -> Tensor:
    """`torch.matmul` for fp16 and bf16.

    `config` is a name from a report. Without one, the tuned winner runs, or else the cost model's choice.
    """
    try:
        return _product(input, other, None, 1, 1, config, out, False)
    except (AttributeError, TypeError):
        _check_kinds(config, input=input, other=other, out=out)
        raise


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1, out: Tensor | None = None
) -> Tensor:
    """`torch.addmm`: beta * input + alpha * mat1 @ mat2, rounded once. `out` may be `input` itself."""
    try:
        if input is None or mat1.ndim != 2 or mat2.ndim != 2:
            check_tensors(input=input)
            raise UsageError(f"mat1 and mat2 must be matrices, not {tuple(mat1.shape)} and {tuple(mat2.shape)}")
        return _product(mat1, mat2, input, _number("alpha", alpha), _number("beta", beta), None, out, False)
    except (AttributeError, TypeError):
        _check_kinds(None, input=input, mat1=mat1, mat2=mat2, out=out)
        raise


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    out: Tensor | None = None,
    config: str | Config | None = None,
) -> Tensor:
    """`torch.nn.functional.linear`: activation(input @ weight.T + bias), with sums in fp32.

    `activation` is "relu", "gelu", "silu" or "swiglu". The last takes the first half of the weight's rows as the gate.
    """
    try:
        check_weight(weight)
        if activation is None:
            return _product(input, weight, bias, 1, 1, config, out, True)
        return _activated(input, weight, bias, activation, config, out)
    except (AttributeError, TypeError):
        _check_kinds(config, input=input, weight=weight, bias=bias, out=out)
        raise


def _check_kinds(config: str | Config | None, **tensors: object) -> None:
    """For a call that has failed. Asking beforehand would cost every call that does not."""
    check_tensors(**tensors)
    config_name(config)


def _number(name: str, value: float) -> float:
    if getattr(value, "requires_grad", False):
        raise UsageError(f"{name} gets no gradient, so it must not require one")
    try:
        return float(value)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be a number, not {value!r}") from None


def _activated(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    config: str | Config | None,
    out: Tensor | None,
) -> Tensor:
    check_activation(activation, weight, bias)
    if out is None and needs_gradient(input, weight, bias):  # the backward pass needs what the activation is given
        return activate(linear(input, weight, bias), activation)
    if out is None and torch.is_autocast_enabled():
        input, weight, bias = autocast(input, weight, bias)
    result: Tensor = activated_linear(input, weight, bias, activation, config_name(config), out=out)
    return result


def _product(
    input: Tensor,
    other: Tensor,
    addend: Tensor | None,
    alpha: float,
    beta: float,
    config: str | Config | None,
    out: Tensor | None,
    transposed: bool,
) -> Tensor:
    """The dispatcher costs more than a launch, so it is skipped where nothing needs to see the call."""
    if out is None and torch.is_autocast_enabled():
        input, other, addend = autocast(input, other, addend)
    gradient, seen = needs_gradient(input, other, addend, out), watched(input, other, addend, out)
    if not (gradient or seen):
        return eager.product(input, other, addend, alpha, beta, config, out, transposed)
    arguments = (input, other.t() if transposed else other, addend, alpha, beta, config_name(config))
    result: Tensor = product(arguments, out, gradient, seen)
    return result


def config_name(config: str | Config | None) -> str | None:
    if config is None or isinstance(config, str):
        return config
    if not hasattr(config, "family"):
        raise UsageError(f"config must be a config or its name, not {type(config).__name__}") from None
    return config.name


def autocast(*tensors: Tensor | None) -> list[Any]:
    def eligible(tensor: Tensor) -> bool:
        return tensor.is_cuda and tensor.is_floating_point() and tensor.dtype != torch.float64

    dtype = torch.get_autocast_dtype("cuda")
    return [tensor.to(dtype) if tensor is not None and eligible(tensor) else tensor for tensor in tensors]
