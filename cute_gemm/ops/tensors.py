"""How kernels see torch tensors."""

from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from cute_gemm.call import Call, View
from cute_gemm.gemm import Gemm, Prepared

TORCH_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
OVERLAP_WORK = 10_000  # the exact test is NP-complete

_prepared = lru_cache(maxsize=64)(Prepared)


def starts_aligned(tensor: Tensor) -> bool:
    return tensor.data_ptr() % 16 == 0


def plain_call(a: Tensor, b: Tensor, c: Tensor) -> Call:
    """For a (M, K), b (N, K) and c (M, N), or each with one batch dimension in front."""
    items = len(c) if c.ndim == 3 else 1

    def view(tensor: Tensor) -> View:
        (*_, rows, cols), strides = tensor.shape, tensor.stride()
        return View(rows, cols, strides[-2], strides[-1], (strides[0] * (items > 1), 0), starts_aligned(tensor))

    return Call(DTYPE_NAMES[c.dtype], view(a), view(b), view(c), (items, 1))


def multiply(gemm: Gemm, a: Tensor, b: Tensor, c: Tensor) -> None:
    """c = a times the transpose of b, by exactly this kernel."""
    launch(_prepared(gemm, plain_call(a, b, c)), a.data_ptr(), b.data_ptr(), c, 0, gemm.device, 1, 1)


def launch(prepared: Prepared, a: int, b: int, c: Tensor, addend: int, device: int, alpha: float, beta: float) -> None:
    """On torch's current stream."""
    address = 0
    if prepared.workspace_bytes:
        # torch's allocator ties the workspace to this stream, or to the graph that is being captured.
        workspace = c.new_empty(prepared.workspace_bytes, dtype=torch.uint8)
        address = workspace.data_ptr()
    # The call that Triton and Inductor use; torch.cuda.current_stream builds an object each time.
    prepared(a, b, c.data_ptr(), addend, address, torch._C._cuda_getCurrentRawStream(device), alpha, beta)


def span_bytes(tensor: Tensor) -> int:
    """From its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether they share an element. numpy works that out from the addresses alone, and reads nothing."""
    try:
        return bool(np.shares_memory(_addresses(first), _addresses(second), max_work=OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _addresses(tensor: Tensor) -> np.ndarray:
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    interface = {"data": (tensor.data_ptr(), True), "shape": tuple(tensor.shape), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"|V{tensor.element_size()}"}))
