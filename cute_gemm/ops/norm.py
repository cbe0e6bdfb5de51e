"""`rms_norm`, alone and inside a product."""

from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from cute_gemm.call import View
from cute_gemm.errors import UsageError
from cute_gemm.families import Config
from cute_gemm.gemm import Single
from cute_gemm.ops.checks import check_alike, check_tensors, check_weight, result_shape
from cute_gemm.ops.eager import prepare
from cute_gemm.ops.fused import Fused, Launch
from cute_gemm.ops.geometry import call_of, rows_of
from cute_gemm.ops.products import autocast, config_name, linear
from cute_gemm.ops.tensors import DTYPE_NAMES, current_stream, launch, starts_aligned
from cute_gemm.ops.watchers import needs_gradient
from cute_gemm.plan import Norm
from cute_gemm.problem import NORM
from cute_gemm.rowwise import rowwise

WIDER_THAN_HALF = (torch.float32, torch.bfloat16)  # in range


def rms_norm(input: Tensor, weight: Tensor, eps: float = 1e-6, *, out: Tensor | None = None) -> Tensor:
    """`F.rms_norm` over the last dimension, in fp32 and rounded once. `out` may be `input` itself."""
    check_tensors(input=input, weight=weight, out=out)
    if out is None and torch.is_autocast_enabled():
        input, weight = _autocast(input, weight)
    eps, gradient = _checked(eps), out is None and needs_gradient(input, weight)
    result: Tensor = (
        normalized_with_factors(input, weight, eps)[0] if gradient else normalized(input, weight, eps, out=out)
    )
    return result


def rms_norm_linear(
    input: Tensor,
    norm_weight: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    out: Tensor | None = None,
    config: str | Config | None = None,
) -> Tensor:
    """`linear(rms_norm(input, norm_weight, eps), weight)`, with the norm inside the product."""
    check_tensors(input=input, norm_weight=norm_weight, weight=weight, out=out)
    if out is None and needs_gradient(input, norm_weight, weight):  # the backward pass needs the normalised input
        return linear(rms_norm(input, norm_weight, eps), weight)
    if out is None and torch.is_autocast_enabled():
        input, norm_weight, weight = _autocast(input, norm_weight, weight)
    result: Tensor = normalized_linear(input, norm_weight, weight, _checked(eps), config_name(config), out=out)
    return result


def _autocast(input: Tensor, *weights: Tensor) -> list[Any]:
    """A row that fp16 cannot hold is scaled down first, which its norm does not see."""
    if torch.get_autocast_dtype("cuda") == torch.float16 and input.dtype in WIDER_THAN_HALF and input.numel():
        largest = torch.linalg.vector_norm(input.detach(), torch.inf, -1, keepdim=True, dtype=torch.float32)
        input = input / (largest * 2**-15).clamp(min=1)
    return autocast(input, *weights)


def _checked(eps: float) -> float:
    if not isinstance(eps, (float, Real)) or not eps >= 0:
        raise UsageError(f"eps must be a number from 0 up, not {eps!r}")
    return float(eps)


def _check_norm(input: Tensor, weight: Tensor) -> None:
    if not input.ndim or weight.shape != input.shape[-1:]:
        raise UsageError(
            f"the norm takes input (..., K) and a weight of (K,), not {tuple(input.shape)} and {tuple(weight.shape)}"
        )
    check_alike(input, weight)


def _new_normalized(input: Tensor, weight: Tensor, eps: float) -> Tensor:
    _check_norm(input, weight)
    return input.new_empty(input.shape)


def _new_with_factors(input: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return _new_normalized(input, weight, eps), input.new_empty((*input.shape[:-1], 1), dtype=torch.float32)


def _plan_norm(result: Any, input: Tensor, weight: Tensor, eps: float) -> Launch | None:
    """`result` is the normalised input, alone or with its rows' factors."""
    keeps = isinstance(result, tuple)
    if (rows := rows_of(input, weight.expand(input.shape), result[0] if keeps else result)) is None:
        return None
    device, dtype, (source, weights, target) = input.get_device(), DTYPE_NAMES[input.dtype], rows.views
    kernel = Single(
        rowwise("KeepFactors" if keeps else "Normalize", dtype, source, weights, target, rows.batch), device
    )

    def run(result: Any, input: Tensor, weight: Tensor, eps: float) -> None:
        out, factors = (result[0], result[1].data_ptr()) if keeps else (result, None)
        kernel(current_stream(device), input.data_ptr(), weight.data_ptr(), out.data_ptr(), eps=eps, scales=factors)

    return run


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, Tensor]) -> None:
    input, weight, ctx.eps = inputs
    factors = output[1:] if isinstance(output, tuple) else ()
    ctx.mark_non_differentiable(*factors)
    ctx.set_materialize_grads(False)  # it would fill one with zeros for the factors
    ctx.save_for_backward(input, weight, *factors)


def _backward(ctx: Any, grad: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    """torch's kernel needs the rows' factors, and has no derivative. Failing that, the formula is spelled out."""
    input, weight, *factors = ctx.saved_tensors
    if grad is None:
        return None, None, None
    if factors and not torch.is_grad_enabled():
        kernel = torch.ops.aten._fused_rms_norm_backward.default
        return *kernel(grad.contiguous(), input, weight.shape, *factors, weight, ctx.needs_input_grad[:2]), None
    wide, grad = input.float(), grad.float()
    factor = torch.rsqrt(wide.square().mean(-1, keepdim=True) + ctx.eps)
    unit, weighted = wide * factor, grad * weight
    grad_input = factor * (weighted - unit * (weighted * unit).mean(-1, keepdim=True))
    return grad_input.to(input.dtype), (grad * unit).sum_to_size(weight.shape).to(weight.dtype), None


def _new_product(input: Tensor, norm_weight: Tensor, weight: Tensor, eps: float, config: str | None) -> Tensor:
    _check_norm(input, norm_weight)
    check_weight(weight)
    return input.new_empty(result_shape(input, weight.t(), None))


def _plan_product(
    out: Tensor, input: Tensor, norm_weight: Tensor, weight: Tensor, eps: float, config: str | None
) -> Launch | None:
    if (k := len(norm_weight)) == 0:  # there is no product to make
        return lambda out, *_: out.zero_()
    call = call_of(input, weight.t(), out, None, scaled=False)
    if call is None or call.batch != (1, 1) or (k > 1 and (input.stride(-1), norm_weight.stride(0)) != (1, 1)):
        return None
    weights = View.for_all_rows(k, starts_aligned(norm_weight))
    device = input.get_device()
    gemm = prepare(replace(call, fusion=NORM, norm_weights=weights), config, device)

    def run(out: Tensor, input: Tensor, norm_weight: Tensor, weight: Tensor, eps: float, _: object) -> None:
        launch(gemm, input.data_ptr(), weight.data_ptr(), out, 0, device, 1, 1, Norm(norm_weight.data_ptr(), eps))

    return run


NORM_ARGUMENTS = "Tensor input, Tensor weight, float eps"
normalized = Fused(
    f"rms_norm({NORM_ARGUMENTS}) -> Tensor", _new_normalized, _plan_norm, _backward, _remember, in_place=True
)
normalized_with_factors = Fused(
    f"rms_norm_with_factors({NORM_ARGUMENTS}) -> (Tensor, Tensor)", _new_with_factors, _plan_norm, _backward, _remember
)
normalized_linear = Fused(
    "rms_norm_linear(Tensor input, Tensor norm_weight, Tensor weight, float eps, str? config) -> Tensor",
    _new_product,
    _plan_product,
)
