"""`matmul`, with `torch.matmul`'s meaning."""

from functools import lru_cache

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.families import Config, default_config, parse_config
from cute_gemm.gemm import Gemm, load_gemm
from cute_gemm.ops.tensors import DTYPE_NAMES, has_aligned_rows, may_overlap, multiply, with_aligned_rows
from cute_gemm.problem import Problem
from cute_gemm.runtime.driver import read_gpu


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None, config: str | Config | None = None) -> Tensor:
    """`input` (..., K) times `other` (K, N), in fp16 or bf16, on torch's current stream.

    N and K must be multiples of 8. Operands with K contiguous, as in `matmul(a, w.T)`, are read where
    they lie; others are copied first. `config` is a name from a report; without one the cost model picks.
    """
    _check_operands(input, other)
    k, n = other.shape
    shape = (*input.shape[:-1], n)
    if out is not None:
        _check_out(out, shape, input, other)
        torch.autograd.graph.increment_version(out)
    result = input.new_empty(shape) if out is None else out
    if k == 0 or result.numel() == 0:
        return result.zero_()

    a, b = with_aligned_rows(_rows(input)), with_aligned_rows(other.T)
    gemm = _gemm(config, a.shape[0], n, k, input.dtype, input.get_device())
    c = _rows(result)
    in_place = c.data_ptr() == result.data_ptr() and has_aligned_rows(c)
    if not in_place:
        c = a.new_empty(c.shape)
    multiply(gemm, a, b, c)
    return result if in_place else result.copy_(c.view(shape))


def _rows(tensor: Tensor) -> Tensor:
    """Leading dimensions as one: a view where strides allow it, or else a copy."""
    return tensor if tensor.ndim == 2 else tensor.reshape(-1, tensor.shape[-1])


@lru_cache(maxsize=4096)
def _gemm(config: str | Config | None, m: int, n: int, k: int, dtype: torch.dtype, device: int) -> Gemm:
    problem = Problem(m, n, k, DTYPE_NAMES[dtype])
    if config is None:
        config = default_config(problem, read_gpu(device))
    return load_gemm(parse_config(config) if isinstance(config, str) else config, problem.dtype, device)


def _check_operands(input: Tensor, other: Tensor) -> None:
    if input.dtype != other.dtype or input.dtype not in DTYPE_NAMES:
        raise UsageError(f"operands must be both float16 or both bfloat16, not {input.dtype} and {other.dtype}")
    if input.ndim < 1 or other.ndim != 2 or input.shape[-1] != other.shape[0]:
        raise UsageError(f"expected shapes (..., K) and (K, N), not {tuple(input.shape)} and {tuple(other.shape)}")
    if torch.is_grad_enabled() and (input.requires_grad or other.requires_grad):
        raise UsageError("matmul has no backward pass; call it under torch.no_grad() or detach the operands")
    if not input.is_cuda or input.device != other.device:
        raise UsageError(
            f"operands must be on one CUDA device, not {input.device} and {other.device}; "
            "cute_gemm.reference.matmul runs anywhere"
        )


def _check_out(out: Tensor, shape: tuple[int, ...], input: Tensor, other: Tensor) -> None:
    if (out.shape, out.dtype, out.device) != (shape, input.dtype, input.device):
        raise UsageError(
            f"out must be {shape} {input.dtype} on {input.device}, not {tuple(out.shape)} {out.dtype} on {out.device}"
        )
    if out.requires_grad and torch.is_grad_enabled():
        raise UsageError("out cannot require a gradient")
    if out.numel() == 0:
        return
    if any(stride == 0 and size > 1 for size, stride in zip(shape, out.stride(), strict=True)):
        raise UsageError("out is an expanded view, whose elements share memory")
    if any(operand.numel() and may_overlap(out, operand) for operand in (input, other)):
        raise UsageError("out overlaps an operand, which the kernel reads while it writes")
