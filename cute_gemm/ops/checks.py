"""What the torch functions refuse, and the shapes of their results. Sizes may be symbolic."""

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.ops.tensors import DTYPE_NAMES

DEVICE_TYPES = ("cuda", "meta")
OPTIONAL = ("bias", "out")


def result_shape(input: Tensor, other: Tensor, addend: Tensor | None) -> tuple[int, ...]:
    tensors = [input, other] if addend is None else [input, other, addend]
    _check_types(*tensors)
    if not input.ndim or not other.ndim or input.shape[-1] != other.shape[-min(2, other.ndim)]:
        raise _mismatch(input, other, "expected (..., M, K) or (K,) times (..., K, N) or (K,)")
    if (batch := _broadcast(input.shape[:-2], other.shape[:-2])) is None:
        raise _mismatch(input, other, "their batch dimensions do not broadcast")
    shape = (*batch, *input.shape[-2:-1], *other.shape[-1:] * (other.ndim > 1))
    if addend is not None and _broadcast(shape, addend.shape) != shape:
        raise UsageError(f"{tuple(addend.shape)} cannot be added to a product of shape {shape}")
    check_device(*tensors)
    return shape


def check_weight(weight: Tensor) -> None:
    if weight.ndim > 2:
        raise UsageError(f"weight must be (N, K) or (K,), not {tuple(weight.shape)}")


def check_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor) and not (value is None and name in OPTIONAL):
            raise UsageError(f"{name} must be a tensor, not {type(value).__name__}") from None


def check_dtype(name: str, dtype: object) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in DTYPE_NAMES:
        raise UsageError(f"{name} must be torch.float16 or torch.bfloat16, not {dtype!r}")


def check_alike(*tensors: Tensor) -> None:
    _check_types(*tensors)
    check_device(*tensors)


def _check_types(*tensors: Tensor) -> None:
    if tensors[0].dtype not in DTYPE_NAMES or any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        dtypes = ", ".join(str(tensor.dtype) for tensor in tensors)
        raise UsageError(f"operands must be all float16 or all bfloat16, not {dtypes}")


def check_device(*tensors: Tensor) -> None:
    if tensors[0].device.type not in DEVICE_TYPES or any(tensor.device != tensors[0].device for tensor in tensors):
        devices = ", ".join(str(tensor.device) for tensor in tensors)
        raise UsageError(f"operands must be on one CUDA device, not {devices}; cute_gemm.reference runs anywhere")


def check_out(out: Tensor, shape: Sequence[int], like: Tensor) -> None:
    """An `out` of no elements is resized, as in torch."""
    if (out.dtype, out.device) != (like.dtype, like.device) or (out.numel() and out.shape != shape):
        raise UsageError(
            f"out must be {tuple(shape)} {like.dtype} on {like.device}, "
            f"not {tuple(out.shape)} {out.dtype} on {out.device}"
        )
    if out.shape != shape:
        out.resize_(shape)
    if out.numel() and any(stride == 0 and size > 1 for size, stride in zip(shape, out.stride(), strict=True)):
        raise UsageError("out is an expanded view, whose elements share memory")


def _mismatch(input: Tensor, other: Tensor, cause: str) -> UsageError:
    return UsageError(f"cannot multiply shapes {tuple(input.shape)} and {tuple(other.shape)}: {cause}")


def _broadcast(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """torch.broadcast_shapes would import sympy, which takes longer than all the rest of a first call."""
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    # `second` is asked first: a bias has known sizes where the rows of a compiled product may not.
    if any(two != 1 and one != two and one != 1 for one, two in pairs):
        return None
    return tuple(one if two == 1 else two for one, two in reversed(pairs))
