"""The torch-facing functions."""

from cute_gemm.ops import reference
from cute_gemm.ops.products import addmm, linear, matmul

__all__ = ["addmm", "linear", "matmul", "reference"]
