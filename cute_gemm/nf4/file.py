"""The NF4 file. docs/nf4.md has its layout."""

import os
import struct
from math import isfinite
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.nf4.weight import TABLE_SIZE, QuantizedScales, Weight, as_weight, block_count, pieces
from cute_gemm.problem import GROUP
from cute_gemm.runtime.cache import replaced

HEADER = struct.Struct("<qqi")  # rows, columns, block size
OFFSET = struct.Struct("<f")
HALF = np.dtype("<f2")


def load(path: str | Path, *, group: int = GROUP) -> Weight:
    """On the CPU. The file does not say how many blocks make a `group`, and its length cannot tell."""
    if not isinstance(group, int) or group < 1:
        raise UsageError(f"a group must have at least one block, not {group!r}")
    with Path(path).open("rb") as file:
        try:
            return _read(file, group)
        except UsageError as error:
            raise UsageError(f"{path} is no whole NF4 file: {error}") from None


def save(weight: Weight, path: str | Path, *, group: int = GROUP) -> None:
    """Refuses a weight that `load`, given the same `group`, would not give back exactly."""
    scales = as_weight(weight).scales
    if isinstance(scales, Tensor):
        raise UsageError("an NF4 file holds double quantisation only, and this weight has single")
    if scales.group != group:
        raise UsageError(f"this weight has groups of {scales.group} blocks; pass group={scales.group} to save and load")
    halves = [tensor.half() for tensor in (scales.group_scales, scales.table)]
    if not all(map(torch.equal, (scales.group_scales, scales.table), map(Tensor.float, halves))):
        raise UsageError("an NF4 file holds fp16 statistics, and would round this weight's fp32 ones")
    with replaced(Path(path)) as draft, draft.open("wb") as file:
        file.write(HEADER.pack(*weight.shape, weight.blocksize))
        file.writelines(codes.cpu().numpy().data for codes in (weight.codes, scales.codes))
        file.writelines(half.cpu().numpy().astype(HALF).data for half in halves)
        file.write(OFFSET.pack(scales.offset))


def _read(file: BinaryIO, group: int) -> Weight:
    if (length := os.fstat(file.fileno()).st_size) < HEADER.size:
        raise UsageError(f"its {length} bytes are fewer than a header's {HEADER.size}")
    rows, cols, blocksize = HEADER.unpack(file.read(HEADER.size))
    blocks = block_count((rows, cols), blocksize)
    byte = np.dtype(np.uint8)
    fields = ((byte, pieces(rows * cols, 2)), (byte, blocks), (HALF, pieces(blocks, group)), (HALF, TABLE_SIZE))
    expected = HEADER.size + sum(dtype.itemsize * count for dtype, count in fields) + OFFSET.size
    if length != expected:
        raise UsageError(
            f"{rows}x{cols} in blocks of {blocksize} and groups of {group} blocks takes {expected:,} bytes, "
            f"and it has {length:,}"
        )
    codes, scale_codes, group_scales, table = (torch.from_numpy(np.fromfile(file, *field)) for field in fields)
    (offset,) = OFFSET.unpack(file.read())
    if not (isfinite(offset) and group_scales.isfinite().all() and table.isfinite().all()):
        raise UsageError("its statistics hold an infinity or a NaN")
    return Weight((rows, cols), blocksize, codes, QuantizedScales(scale_codes, group_scales, table, offset, group))
