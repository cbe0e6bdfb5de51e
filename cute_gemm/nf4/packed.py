"""An NF4 weight as plain tensors and numbers, which is how operators and kernels take it."""

from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from cute_gemm.layout.algebra import log2
from cute_gemm.problem import CHUNK
from cute_gemm.runtime.arguments import Divisor, Scales, dividend


class Packed(NamedTuple):
    codes: Tensor
    scale_codes: Tensor  # under single quantisation, any byte
    factors: Tensor  # one for each group, or for each block
    table: Tensor  # of scales, then their offset: as a float, that would have torch.compile start anew for each layer
    rows: int
    cols: int
    blocksize: int
    group: int  # 0 for single quantisation

    def scales(self) -> Scales:
        return _scales(self.scale_codes.data_ptr(), self.factors.data_ptr(), self.table.data_ptr(), *self[4:])


@lru_cache(maxsize=4096)
def _scales(codes: int, factors: int, table: int, rows: int, cols: int, blocksize: int, group: int) -> Scales:
    chunks, per_block = dividend(-(-rows * cols // CHUNK), f"runs of {CHUNK} weights"), blocksize // CHUNK
    shift = log2(per_block) if group else 31  # no chunk's index has that many bits
    by_group = Divisor.of(min(chunks, max(1, group) * per_block))
    return Scales(codes, factors, table, shift, by_group.multiplier, by_group.shift - 31)
