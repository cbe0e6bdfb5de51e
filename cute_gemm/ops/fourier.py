"""`fft`."""

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.fourier import LENGTHS, VECTOR, fft_step
from cute_gemm.gemm import Single
from cute_gemm.ops.checks import check_device, check_tensors
from cute_gemm.ops.fused import Fused, Launch
from cute_gemm.ops.geometry import rows_of
from cute_gemm.ops.tensors import current_stream


def fft(input: Tensor) -> Tensor:
    """`torch.fft.fft` of complex32 along the last dimension, whose length is a power of two from 64 to 4,096."""
    check_tensors(input=input)
    result: Tensor = transformed(input.resolve_conj())
    return result


def _new_result(input: Tensor) -> Tensor:
    if input.dtype != torch.complex32:
        raise UsageError(f"fft takes torch.complex32, not {input.dtype}")
    if not input.ndim or input.shape[-1] not in LENGTHS:
        raise UsageError(
            f"the last dimension must be a power of two from {LENGTHS[0]} to {LENGTHS[-1]}; "
            f"input is {tuple(input.shape)}"
        )
    check_device(input)
    return input.new_empty(input.shape)


def _plan(out: Tensor, input: Tensor) -> Launch | None:
    if (rows := rows_of(input)) is None or rows.batch != (1, 1):
        return None
    (items,), device = rows.views, input.get_device()
    if not items.starts_aligned or items.stride % VECTOR:
        return None
    kernel = Single(fft_step(items.cols, items.rows, items.stride), device)
    return lambda out, input: kernel(current_stream(device), input.data_ptr(), out.data_ptr())


def _backward(_: object, grad: Tensor) -> tuple[Tensor]:
    """The transform's matrix is symmetric, so its adjoint is its conjugate."""
    return (fft(grad.conj()).conj().resolve_conj(),)


transformed = Fused("fft(Tensor input) -> Tensor", _new_result, _plan, _backward)
