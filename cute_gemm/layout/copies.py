"""`make_tiled_copy`: the address each thread gives to each copy instruction."""

from pycute import Layout

from cute_gemm.layout.algebra import WARP, Partition, joined, split
from cute_gemm.layout.mma import Operand, TiledMma


def row_threads(threads: int, cols: int, width: int) -> tuple[int, int]:
    """The threads down and across a tile in one pass of `row_copy`."""
    across = min(threads, cols // width)
    return threads // across, across


def row_copy(tile: Layout, threads: int, width: int) -> Partition:
    """Consecutive threads take consecutive vectors of a row, which coalesces in global memory."""
    rows, across = row_threads(threads, tile[1].size(), width)
    down, passes_down = split(tile[0], rows)
    along, passes_along = split(split(tile[1], width)[1], across)
    return Partition(joined(along, down), joined(passes_down, passes_along), width)


def ldmatrix(mma: TiledMma, operand: Operand, tile: Layout, *, transposed: bool = False) -> Partition:
    """The 16-byte rows that lanes point at, to fill the fragments of `mma` in the order of `by_tile`.

    Lanes 8i to 8i+7 name the rows of matrix i. Row r lands in one register of lanes 4r to 4r+3.
    If `transposed`, the rows run along M or N, and lane r names the one at the r-th K.
    """
    fragments = mma.partition(operand, tile)
    lanes, warps = split(fragments.threads, WARP)
    width = mma.ldmatrix_width(operand)
    pair, registers = split(mma.by_tile(operand, fragments.values), 2)
    along_k, down = split(lanes, 4)
    rows = joined(pair, along_k) if transposed else down
    matrices, instructions = split(registers, width)
    ignored_lanes = Layout(4 // width, 0)
    return Partition(joined(rows, matrices, ignored_lanes, warps), instructions, 8)
