"""The kernels that rewrite an operand before a product: pad.cuh and nf4_dequantize.cuh."""

from math import ceil

from cute_gemm.families.cpp import cpp_type
from cute_gemm.runtime.arguments import Dequantizing, Entry, Matrix, Step

PAD_SOURCE = '#include "pad.cuh"\n'
PAD_ENTRY = Entry(threads=256, shared_bytes=0, name="pad")
PAD_VECTORS = 4  # a thread
DEQUANTIZE_ENTRY = Entry(threads=256, shared_bytes=0, name="dequantize")
DEQUANTIZE_WEIGHTS = 32  # a thread


def dequantize_source(dtype: str) -> str:
    return f"""\
#include "nf4_dequantize.cuh"

namespace cute_gemm {{

extern "C" __global__ void __launch_bounds__(DequantizeThreads)
dequantize(__grid_constant__ Dequantizing<{cpp_type(dtype)}> const args) {{
  dequantize_nf4(args);
}}

}}  // namespace cute_gemm
"""


def dequantizing(rows: int, cols: int, dtype: str) -> Step:
    blocks = ceil(rows * cols / (DEQUANTIZE_ENTRY.threads * DEQUANTIZE_WEIGHTS))
    return Step(
        dequantize_source(dtype), DEQUANTIZE_ENTRY, (blocks, 1), Dequantizing(out=Matrix(None, cols, rows, cols))
    )
