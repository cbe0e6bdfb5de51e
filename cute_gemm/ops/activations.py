"""`linear` with an activation in the product's epilogue."""

from dataclasses import replace

from torch import Tensor

from cute_gemm import reference
from cute_gemm.errors import UsageError
from cute_gemm.ops.checks import result_shape
from cute_gemm.ops.eager import prepare
from cute_gemm.ops.fused import Fused, Launch
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import launch
from cute_gemm.problem import ACTIVATIONS, SWIGLU


def check_activation(activation: object, weight: Tensor, bias: Tensor | None) -> None:
    if activation not in ACTIVATIONS:
        raise UsageError(f"activation must be None or one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    if activation == SWIGLU and (weight.ndim != 2 or weight.shape[0] % 2):
        raise UsageError(f"swiglu takes a weight of (2 * N, K), the gate's rows first, not {tuple(weight.shape)}")
    if activation == SWIGLU and bias is not None and bias.shape != weight.shape[:1]:
        raise UsageError(f"under swiglu, bias must be {tuple(weight.shape[:1])}, not {tuple(bias.shape)}")


def _new_result(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str, config: str | None) -> Tensor:
    shape = result_shape(input, weight.t(), bias)
    return input.new_empty((*shape[:-1], shape[-1] // 2) if activation == SWIGLU else shape)


def _plan(
    out: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None, activation: str, config: str | None
) -> Launch | None:
    if input.shape[-1] == 0:  # there is no product to make
        return lambda out, *arguments: reference.linear(*arguments[:3], activation=activation, out=out)
    if activation == SWIGLU:  # the gate's geometry, which the up projection's continues
        n = len(weight)
        call = call_of(input, weight[: n // 2].t(), out, None if bias is None else bias[: n // 2], scaled=False)
        if call is None or call.batch != (1, 1) or weight.stride(0) == 0:
            return None
        call = replace(call, b=replace(call.b, rows=n), addend=call.addend and replace(call.addend, cols=n))
    elif (call := call_of(input, weight.t(), out, bias, scaled=False)) is None:
        if bias is None or bias.ndim < 2 or bias.shape == out.shape:
            return None
        # No copy of the bias as it is would leave fewer batch dimensions.
        return lambda out, input, weight, bias, *rest: activated_linear(
            input, weight, bias.expand(out.shape), *rest, out=out
        )
    device = input.get_device()
    gemm = prepare(replace(call, fusion=activation), config, device)

    def run(out: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None, *_: object) -> None:
        launch(gemm, input.data_ptr(), weight.data_ptr(), out, 0 if bias is None else bias.data_ptr(), device, 1, 1)

    return run


activated_linear = Fused(
    "activated_linear(Tensor input, Tensor weight, Tensor? bias, str activation, str? config) -> Tensor",
    _new_result,
    _plan,
)
