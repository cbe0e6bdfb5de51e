"""QLoRA's 4-bit weights: making, converting and storing them."""

from cute_gemm.nf4.convert import from_bitsandbytes
from cute_gemm.nf4.file import load, save
from cute_gemm.nf4.quantizer import quantize
from cute_gemm.nf4.weight import Weight

__all__ = ["Weight", "from_bitsandbytes", "load", "quantize", "save"]
