"""A product of real tensors. All that follows from shapes and strides is worked out once, and kept."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from cute_gemm import winners
from cute_gemm.call import Call
from cute_gemm.errors import CompileError, CudaError, UsageError
from cute_gemm.families import FAMILIES, Config, default_config, parse_config
from cute_gemm.gemm import Gemm, Prepared, load_gemm
from cute_gemm.ops.checks import check_out, result_shape
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import launch, overlap, same_elements, span_bytes
from cute_gemm.runtime.driver import read_gpu

MAX_ROUTINES = 4096
_empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
# Takes the addresses of input, other and addend, then out or None, alpha and beta.
Routine = Callable[[int, int, int, Tensor | None, float, float], Tensor | None]

OVERLAP = "out overlaps an operand, which the kernel reads while it writes"

routines: dict[Any, Any] = {}  # of every function, by its arguments' shapes and strides


def product(
    input: Tensor,
    other: Tensor,
    addend: Tensor | None,
    alpha: float,
    beta: float,
    config: str | Config | None,
    out: Tensor | None,
    transposed: bool,
) -> Tensor:
    """alpha * input @ other + beta * addend. If `transposed`, `other` is given as F.linear takes it.

    These lines are most of what a call costs the host, so they call as little as they can.
    """
    a, b, d = input.data_ptr(), other.data_ptr(), 0
    key: Any = (
        input.shape, input.stride(), input.dtype, input.device, a & 15,
        other.shape, other.stride(), other.dtype, other.device, b & 15,
        transposed, config, alpha == 1, not alpha,
    )  # fmt: skip
    if addend is not None:
        d = addend.data_ptr()
        key += (addend.shape, addend.stride(), addend.dtype, addend.device, d & 15, not beta)
    if out is not None:
        key += (out.shape, out.stride(), out.dtype, out.device, out.data_ptr() & 15)
        torch.autograd.graph.increment_version(out)
    routine: Routine | None = routines.get(key)
    if routine is None or (result := routine(a, b, d, out, alpha, beta)) is None:
        return _unhurried(key, input, other.t() if transposed else other, addend, alpha, beta, config, out)
    return result


def _unhurried(
    key: Any,
    input: Tensor,
    other: Tensor,
    addend: Tensor | None,
    alpha: float,
    beta: float,
    config: str | Config | None,
    out: Tensor | None,
) -> Tensor:
    """A first call, or one that no routine can serve."""
    shape = result_shape(input, other, addend)
    addend = addend if beta else None  # its NaNs must stay out
    resized = out is not None and out.shape != shape
    if out is not None:
        check_out(out, shape, input)
    result = input.new_empty(shape) if out is None else out
    if result.numel() == 0 or result.is_meta:
        return result
    if out is not None:
        _check_overlap(out, input, other, addend)
    if input.shape[-1] == 0 or alpha == 0:  # there is no product to make
        return result.zero_() if addend is None else torch.mul(addend.expand(shape), beta, out=result)

    call = call_of(input, other, result, addend, scaled=alpha != 1)
    if call is None and not result.is_contiguous():
        return result.copy_(product(input, other, addend, alpha, beta, config, None, False))
    if call is None:  # more batch dimensions than the kernels have
        batch = shape[: max(input.ndim, other.ndim) - 2]
        input, other = (t.expand(*batch, -1, -1).contiguous() if t.ndim > 2 else t for t in (input, other))
        addend = None if addend is None else addend.expand(shape).contiguous()
        return product(input, other, addend, alpha, beta, config, out, False)

    device = input.get_device()
    prepared = prepare(call, config, device)
    if not resized:
        remember(key, _routine(prepared, result, [input, other, addend]))
    a, b, d = (0 if tensor is None else tensor.data_ptr() for tensor in (input, other, addend))
    launch(prepared, a, b, result, d, device, alpha, beta)
    return result


def remember[T](key: Any, routine: T) -> T:
    if len(routines) >= MAX_ROUTINES:
        routines.clear()
    routines[key] = routine
    return routine


def _routine(prepared: Prepared, result: Tensor, inputs: list[Tensor | None]) -> Routine:
    """It gives None for an `out` that lies among its inputs, which takes a closer look."""
    allocate, device = allocator(result), result.get_device()
    span_a, span_b, span_d, span_c = (0 if tensor is None else span_bytes(tensor) for tensor in (*inputs, result))
    may_accumulate = inputs[2] is not None and (inputs[2].shape, inputs[2].stride()) == (result.shape, result.stride())

    def run(a: int, b: int, d: int, out: Tensor | None, alpha: float, beta: float) -> Tensor | None:
        if out is None:
            out = allocate()
        else:
            c = out.data_ptr()
            on_addend = span_d and -span_d < d - c < span_c and not (d == c and may_accumulate)
            if -span_a < a - c < span_c or -span_b < b - c < span_c or on_addend:
                return None
        launch(prepared, a, b, out, d, device, alpha, beta)
        return out

    return run


def allocator(like: Tensor) -> Callable[[], Tensor]:
    shape, strides, dtype, where, device = tuple(like.shape), like.stride(), like.dtype, like.device, like.get_device()

    def allocate() -> Tensor:
        # What Inductor's code allocates with, in a third of torch.empty's time. It knows only the current device.
        here = device == torch._C._cuda_getDevice()
        return _empty_strided_cuda(shape, strides, dtype) if here else torch.empty(shape, dtype=dtype, device=where)

    return allocate


def prepare(call: Call, config: str | Config | None, device: int) -> Prepared:
    return Prepared(chosen_gemm(call, config, device), call)


@lru_cache(maxsize=MAX_ROUTINES)
def chosen_gemm(call: Call, config: str | Config | None, device: int) -> Gemm:
    gpu, form = read_gpu(device), call.form
    if config is None:
        if winner := winners.stored(call.problem, gpu):
            with suppress(CompileError, CudaError):  # it no longer builds or loads
                return load_gemm(winner, form, device)
        config = default_config(call.problem, gpu)
    elif isinstance(config, str):
        config = parse_config(config)
    if not FAMILIES[config.family].serves(call.problem.op):
        raise UsageError(f"{config.name} cannot run: it does not serve {call.problem.op}")
    if config.rejection(form, gpu):  # every config reads TN, into which the operands can be copied
        form = replace(form, layout="TN")
    return load_gemm(config, form, device)


winners.listeners += [routines.clear, chosen_gemm.cache_clear]


def _check_overlap(out: Tensor, input: Tensor, other: Tensor, addend: Tensor | None) -> None:
    # Each element of the addend is read by the block that then writes it, so it may be `out` itself.
    accumulates = addend is not None and same_elements(addend, out)
    operands = [input, other] if addend is None or accumulates else [input, other, addend]
    if any(operand.numel() and overlap(out, operand) for operand in operands):
        raise UsageError(OVERLAP)
