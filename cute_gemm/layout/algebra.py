"""Small additions to pycute: whole-layout evaluation, and a tile shared out among threads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pycute import Layout, coalesce, flatten, logical_divide, make_layout, right_inverse

Offsets = NDArray[np.int64]
WARP = 32


def is_power_of_two(number: int) -> bool:
    return number > 0 and number & (number - 1) == 0


def log2(number: int) -> int:
    return number.bit_length() - 1


def row_major(rows: int, cols: int) -> Layout:
    return Layout((rows, cols), (cols, 1))


def modes(layout: Layout) -> list[tuple[int, int]]:
    """The (extent, stride) pairs of a layout, nesting removed."""
    return list(zip(flatten(layout.shape), flatten(layout.stride), strict=True))


def joined(*layouts: Layout) -> Layout:
    """One mode that counts through `layouts`, the first fastest."""
    return coalesce(make_layout(*layouts))


def split(layout: Layout, tiler: Layout | int) -> tuple[Layout, Layout]:
    """`logical_divide`: the positions within the first tile, and the start of each tile."""
    divided = logical_divide(layout, tiler)
    return divided[0], divided[1]


def offsets(layout: Layout) -> Offsets:
    """`layout(i)` for every i."""
    result = np.zeros(1, np.int64)
    for extent, stride in modes(layout):
        result = (np.arange(extent)[:, None] * stride + result).ravel()
    return result


@dataclass(frozen=True)
class Partition:
    """Thread t's value v lies at `threads(t) + values(v)`, and is `width` adjacent elements."""

    threads: Layout
    values: Layout
    width: int = 1

    def offsets(self) -> Offsets:
        """Indexed by (value, thread)."""
        return offsets(self.values)[:, None] + offsets(self.threads)

    def vectorized(self, limit: int) -> tuple["Partition", Layout]:
        """The same elements in the widest vectors of up to `limit`, and where those come from.

        The second result maps (element of a vector, vector) to a value of this partition.
        """
        adjacent = right_inverse(self.values)
        run = split(adjacent, min(limit, adjacent.size()))[0]
        order = logical_divide(Layout(self.values.size()), run)
        return Partition(self.threads, split(self.values, run)[1], run.size()), order
