"""How kernels see torch tensors."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from cute_gemm.errors import SetupError
from cute_gemm.gemm import Prepared
from cute_gemm.plan import Extra

TORCH_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
OVERLAP_WORK = 10_000  # the exact test is NP-complete


def require_cuda_torch() -> None:
    if not (torch.version.cuda and torch.cuda.is_available()):
        raise SetupError(f"there is a GPU, but torch {torch.__version__} cannot use it; install a CUDA 13 build")


def starts_aligned(tensor: Tensor) -> bool:
    return tensor.data_ptr() % 16 == 0


def current_stream(device: int) -> int:
    """The call that Triton and Inductor use; torch.cuda.current_stream builds an object each time."""
    return torch._C._cuda_getCurrentRawStream(device)


def launch(
    prepared: Prepared,
    a: int,
    b: int,
    c: Tensor,
    addend: int,
    device: int,
    alpha: float,
    beta: float,
    extra: Extra | None = None,
) -> None:
    """On torch's current stream."""
    address = 0
    if prepared.workspace_bytes:
        # torch's allocator ties the workspace to this stream, or to the graph that is being captured.
        workspace = c.new_empty(prepared.workspace_bytes, dtype=torch.uint8)
        address = workspace.data_ptr()
    prepared(a, b, c.data_ptr(), addend, address, current_stream(device), alpha, beta, extra)


def same_elements(first: Tensor, second: Tensor) -> bool:
    return (first.data_ptr(), first.shape, first.stride()) == (second.data_ptr(), second.shape, second.stride())


def span_bytes(tensor: Tensor) -> int:
    """From its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether they share an element. numpy works that out from the addresses alone, and reads nothing."""
    try:
        return bool(np.shares_memory(_addresses(first), _addresses(second), max_work=OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _addresses(tensor: Tensor) -> np.ndarray:
    strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
    interface = {"data": (tensor.data_ptr(), True), "shape": tuple(tensor.shape), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"typestr": f"|V{tensor.element_size()}"}))
