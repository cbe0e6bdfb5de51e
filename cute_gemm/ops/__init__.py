"""The torch-facing functions."""

from cute_gemm.ops import reference
from cute_gemm.ops.products import matmul

__all__ = ["matmul", "reference"]
