"""The NF4 kernels on real tensors. All that follows from shapes and strides is worked out once, and kept."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from cute_gemm.call import View
from cute_gemm.copies import dequantizing
from cute_gemm.errors import UsageError
from cute_gemm.gemm import Single
from cute_gemm.nf4.packed import Packed
from cute_gemm.ops.checks import check_dtype, result_shape
from cute_gemm.ops.eager import MAX_ROUTINES, allocator, prepare, remember, routines
from cute_gemm.ops.geometry import call_of
from cute_gemm.ops.tensors import DTYPE_NAMES, current_stream, launch


def new_dense(weight: Packed, dtype: torch.dtype) -> Tensor:
    check_dtype("dtype", dtype)
    _require_gpu(weight)
    return weight.codes.new_empty((weight.rows, weight.cols), dtype=dtype)


def dequantize(weight: Packed, out: Tensor) -> Tensor:
    """`out` is one of `new_dense`."""
    if out.is_meta:
        return out
    device = out.get_device()
    kernel = _dequantizer(weight.rows, weight.cols, out.dtype, device)
    kernel(current_stream(device), weight.codes.data_ptr(), out.data_ptr(), scales=weight.scales())
    return out


@lru_cache(maxsize=MAX_ROUTINES)
def _dequantizer(rows: int, cols: int, dtype: torch.dtype, device: int) -> Single:
    return Single(dequantizing(rows, cols, DTYPE_NAMES[dtype]), device)


def new_result(input: Tensor, weight: Packed, bias: Tensor | None) -> Tensor:
    """Refuses what `linear` cannot take. Sizes may be symbolic."""
    if input.shape[-1:] != (weight.cols,):
        raise UsageError(
            f"a {weight.rows}x{weight.cols} weight takes input (..., {weight.cols}), not {tuple(input.shape)}"
        )
    if bias is not None and bias.shape != (weight.rows,):
        raise UsageError(f"bias must be ({weight.rows},), not {tuple(bias.shape)}")
    _require_gpu(weight)
    return input.new_empty(result_shape(input, _stand_in(weight, input), bias))


def linear(input: Tensor, weight: Packed, bias: Tensor | None, config: str | None) -> Tensor:
    """These lines are most of what a call costs the host, so they call as little as they can."""
    a, d, codes = input.data_ptr(), 0, weight.codes
    key: Any = (input.shape, input.stride(), input.dtype, input.device, a & 15, weight[4:], codes.device, config)
    if bias is not None:
        d = bias.data_ptr()
        key += (bias.shape, bias.stride(), bias.dtype, bias.device, d & 15)
    if routine := routines.get(key):
        prepared, allocate, device = routine
        result: Tensor = allocate()
        launch(prepared, a, codes.data_ptr(), result, d, device, 1, 1, weight.scales())
        return result

    result = new_result(input, weight, bias)
    if result.numel() == 0 or result.is_meta:
        return result
    call = call_of(input, _stand_in(weight, input), result, bias, scaled=False)
    if call is None or call.batch != (1, 1):  # the rows do not lie evenly
        return linear(input.contiguous(), weight, bias, config)
    call = replace(call, b=View.contiguous(weight.rows, weight.cols), blocksize=weight.blocksize)
    device = input.get_device()
    remember(key, (prepare(call, config, device), allocator(result), device))
    return linear(input, weight, bias, config)


def _stand_in(weight: Packed, like: Tensor) -> Tensor:
    """The shape and device of the weight's transpose, in one element."""
    return weight.codes.new_empty((), dtype=like.dtype).expand(weight.cols, weight.rows)


def _require_gpu(weight: Packed) -> None:
    if not (weight.codes.is_cuda or weight.codes.is_meta):
        raise UsageError(
            f"this NF4 weight is on {weight.codes.device}; move it with weight.to('cuda'), "
            "or use cute_gemm.reference, which runs anywhere"
        )
