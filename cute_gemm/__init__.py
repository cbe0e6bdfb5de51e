"""CuTe GEMM kernels as PyTorch functions, and the layout algebra behind them."""

from importlib import import_module
from typing import TYPE_CHECKING

from cute_gemm.problem import Problem

if TYPE_CHECKING:
    from cute_gemm import nf4, reference
    from cute_gemm.ops.fourier import fft
    from cute_gemm.ops.fp8 import quantize_rowwise, scaled_matmul
    from cute_gemm.ops.norm import rms_norm, rms_norm_linear
    from cute_gemm.ops.products import addmm, linear, matmul

__all__ = [
    "Problem",
    "addmm",
    "fft",
    "linear",
    "matmul",
    "nf4",
    "quantize_rowwise",
    "reference",
    "rms_norm",
    "rms_norm_linear",
    "scaled_matmul",
]
_MODULES = ("nf4", "reference")
_FUNCTIONS = {
    **dict.fromkeys(("addmm", "linear", "matmul"), "ops.products"),
    **dict.fromkeys(("rms_norm", "rms_norm_linear"), "ops.norm"),
    **dict.fromkeys(("quantize_rowwise", "scaled_matmul"), "ops.fp8"),
    "fft": "ops.fourier",
}


def __getattr__(name: str) -> object:
    """Imports torch on first use: it takes seconds, and the study commands need none of it."""
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
    return globals()[name]
