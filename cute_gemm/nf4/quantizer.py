"""From a float matrix to NF4, in plain torch on the matrix's own device."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cute_gemm.errors import UsageError
from cute_gemm.nf4.weight import VALUES, QuantizedScales, Weight, block_count, pieces
from cute_gemm.ops.checks import check_tensors
from cute_gemm.problem import GROUP

DECADES = 7


def quantize(weight: Tensor, blocksize: int = 64) -> Weight:
    """With double quantisation and fp16 statistics, which is what a file holds."""
    check_tensors(weight=weight)
    block_count(tuple(weight.shape), blocksize)
    if not weight.is_floating_point():
        raise UsageError(f"only floats can be quantised, not {weight.dtype}")
    if weight.is_meta:
        raise UsageError("a weight on the meta device has no values to quantise")
    blocks = _in_rows_of(blocksize, weight.detach().flatten().float())
    scales = _quantized(blocks.abs().amax(dim=1))
    # Codes are chosen for the scales as they will be decoded, which takes back part of those scales' error.
    codes = _nearest(blocks, scales.decoded(), blocks.new_tensor(VALUES)).flatten()
    packed = (codes[0::2] << 4 | codes[1::2])[: pieces(weight.numel(), 2)]
    return Weight((weight.shape[0], weight.shape[1]), blocksize, packed, scales)


def _quantized(scales: Tensor) -> QuantizedScales:
    offset = float(scales.mean())
    groups = _in_rows_of(GROUP, scales - offset)
    spans = groups.abs().amax(dim=1)
    rounded = spans.half()
    # Rounded up, or a small group's would be 0 and its largest scale out of reach.
    rounded = torch.where(rounded < spans, rounded.nextafter(rounded.new_tensor(torch.inf)), rounded)
    if not rounded.isfinite().all():
        raise UsageError("the weight holds a NaN, an infinity, or values beyond the 65,504 of NF4's fp16 statistics")
    table = scales.new_tensor(_scale_table(), dtype=torch.float16)
    codes = _nearest(groups, rounded.float(), table.float()).flatten()[: len(scales)]
    return QuantizedScales(codes, rounded, table, offset)


def _scale_table() -> list[float]:
    """bitsandbytes' dynamic 8-bit type. Each decade below 1 has half the steps of the one above it."""
    magnitudes = [
        (0.1 + 0.9 * (step + 0.5) / 2**decade) * 10.0 ** (decade + 1 - DECADES)
        for decade in range(DECADES)
        for step in range(2**decade)
    ]
    return sorted([0, 1, *magnitudes, *(-each for each in magnitudes)])


def _in_rows_of(size: int, values: Tensor) -> Tensor:
    return pad(values, (0, -len(values) % size)).view(-1, size)


def _nearest(rows: Tensor, scales: Tensor, table: Tensor) -> Tensor:
    """For each element, the entry of a sorted table that comes closest under its row's scale."""
    shares = (rows / scales[:, None]).nan_to_num_(nan=0)
    return torch.bucketize(shares, (table[:-1] + table[1:]) / 2, out_int32=True).to(torch.uint8)
