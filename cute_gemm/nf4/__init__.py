"""QLoRA's 4-bit weights: making, converting, storing and multiplying by them."""

from cute_gemm.nf4.convert import from_bitsandbytes
from cute_gemm.nf4.file import load, save
from cute_gemm.nf4.functions import dequantize, linear
from cute_gemm.nf4.quantizer import quantize
from cute_gemm.nf4.weight import Weight

__all__ = ["Weight", "dequantize", "from_bitsandbytes", "linear", "load", "quantize", "save"]
