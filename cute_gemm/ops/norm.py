"""`rms_norm`, alone and inside a product."""

from dataclasses import replace
from numbers import Real

import torch
from torch import Tensor
from torch.nn import functional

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


def rms_norm(input: Tensor, weight: Tensor, eps: float = 1e-6, *, out: Tensor | None = None) -> Tensor:
    """`F.rms_norm` over the last dimension, in fp32 and rounded once. `out` may be `input` itself."""
    check_tensors(input=input, weight=weight, out=out)
    if out is None and torch.is_autocast_enabled():
        input, weight = autocast(input, weight)
    result: Tensor = normalized(input, weight, _checked(eps), out=out)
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
        input, norm_weight, weight = autocast(input, norm_weight, weight)
    result: Tensor = normalized_linear(input, norm_weight, weight, _checked(eps), config_name(config), out=out)
    return result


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


def _plan_norm(out: Tensor, input: Tensor, weight: Tensor, eps: float) -> Launch | None:
    if (rows := rows_of(input, weight.expand(input.shape), out)) is None:
        return None
    device, (source, weights, target) = input.get_device(), rows.views
    kernel = Single(rowwise("Normalize", DTYPE_NAMES[input.dtype], source, weights, target, rows.batch), device)

    def run(out: Tensor, input: Tensor, weight: Tensor, eps: float) -> None:
        kernel(current_stream(device), input.data_ptr(), weight.data_ptr(), out.data_ptr(), eps=eps)

    return run


def _backward(grad: Tensor, input: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, ...]:
    """torch's own, which needs its own forward pass first."""
    differentiated = torch.func.vjp(lambda x, w: functional.rms_norm(x, w.shape, w, eps), input, weight)
    return tuple(differentiated[1](grad))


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


normalized = Fused(
    "rms_norm(Tensor input, Tensor weight, float eps) -> Tensor", _new_normalized, _plan_norm, _backward, in_place=True
)
normalized_linear = Fused(
    "rms_norm_linear(Tensor input, Tensor norm_weight, Tensor weight, float eps, str? config) -> Tensor",
    _new_product,
    _plan_product,
)
