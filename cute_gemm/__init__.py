"""CuTe GEMM kernels as PyTorch functions, and the layout algebra behind them."""

from importlib import import_module
from typing import TYPE_CHECKING

from cute_gemm.problem import Problem

if TYPE_CHECKING:
    from cute_gemm import nf4
    from cute_gemm.ops import addmm, linear, matmul, reference

__all__ = ["Problem", "addmm", "linear", "matmul", "nf4", "reference"]


def __getattr__(name: str) -> object:
    """Imports torch on first use: it takes seconds, and the study commands need none of it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "nf4":
        return import_module("cute_gemm.nf4")
    ops = import_module("cute_gemm.ops")
    globals()[name] = getattr(ops, name)
    return globals()[name]
