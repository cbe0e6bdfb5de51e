"""How kernels see torch tensors."""

import torch
from torch import Tensor

from cute_gemm.gemm import Gemm
from cute_gemm.problem import VECTOR
from cute_gemm.runtime.launch import Matrix, Operands

TORCH_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
DTYPE_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}


def has_aligned_rows(matrix: Tensor) -> bool:
    """Whether 16-byte accesses can walk its rows where they lie. TMA also wants them not to overlap."""
    (rows, cols), (row_stride, col_stride) = matrix.shape, matrix.stride()
    apart = row_stride >= cols or rows == 1
    return col_stride == 1 and row_stride % VECTOR == 0 and apart and matrix.data_ptr() % 16 == 0


def with_aligned_rows(matrix: Tensor) -> Tensor:
    return matrix if has_aligned_rows(matrix) else matrix.clone(memory_format=torch.contiguous_format)


def as_matrix(matrix: Tensor) -> Matrix:
    return Matrix(matrix.data_ptr(), matrix.stride(0), *matrix.shape)


def multiply(gemm: Gemm, a: Tensor, b: Tensor, c: Tensor) -> None:
    """c = a times the transpose of b, on torch's current stream. All three have aligned rows."""
    # torch's allocator ties the workspace to this stream, or to the graph that is being captured.
    size = gemm.config.workspace_bytes(*c.shape)
    workspace = c.new_empty(size, dtype=torch.uint8) if size else None
    address = 0 if workspace is None else workspace.data_ptr()
    gemm(Operands(as_matrix(a), as_matrix(b), as_matrix(c)), address, current_stream(c.get_device()))


def current_stream(device: int) -> int:
    """The call that Triton and Inductor use; torch.cuda.current_stream builds an object each time."""
    return torch._C._cuda_getCurrentRawStream(device)


def may_overlap(first: Tensor, second: Tensor) -> bool:
    """Whether the spans from first to last element meet."""
    return first.data_ptr() < _end(second) and second.data_ptr() < _end(first)


def _end(tensor: Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size()
