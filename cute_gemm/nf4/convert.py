"""bitsandbytes' weights as ours, bit for bit. It reads their attributes, and does not import the library."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.nf4.weight import QuantizedScales, Weight, pieces


@torch.inference_mode(False)  # the views must be fit to save for a backward pass
def from_bitsandbytes(packed: Tensor, quant_state: Any) -> Weight:
    """Takes what `quantize_4bit` returns, or a `Params4bit` and its `quant_state`. The tensors are shared."""
    if (kind := getattr(quant_state, "quant_type", None)) != "nf4":
        raise UsageError(f"quant_state must be bitsandbytes' with quant_type='nf4', not {kind!r}")
    if getattr(quant_state, "packing_format_for_cpu", False):
        raise UsageError("bitsandbytes has reordered this weight for the CPU; convert it before its first forward pass")
    scales = quant_state.absmax
    if quant_state.nested:
        inner = quant_state.state2
        scales = QuantizedScales(scales, inner.absmax, inner.code, float(quant_state.offset), inner.blocksize)
    codes = packed.detach().as_subclass(Tensor).flatten().view(torch.uint8)
    if len(codes) - (needed := pieces(prod(quant_state.shape), 2)) < packed.element_size():
        codes = codes[:needed]  # a quant_storage wider than a byte is filled up
    return Weight(tuple(quant_state.shape), quant_state.blocksize, codes, scales.to(codes.device))
