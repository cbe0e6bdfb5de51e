"""What kernels are given, as the templates declare it, and the launches that a product consists of."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from cute_gemm.errors import UsageError
from cute_gemm.problem import Problem

Grid = tuple[int, int]
ENTRY = "gemm"
TensorMap = ctypes.c_uint64 * 16
MAP_ALIGNMENT = 128


class Divisor(ctypes.Structure):
    """`Divisor` of divisor.cuh."""

    _fields_ = tuple((name, ctypes.c_uint) for name in ("value", "multiplier", "shift"))

    @classmethod
    def of(cls, value: int) -> "Divisor":
        shift = 31 + (value - 1).bit_length()
        return cls(value, -(-(1 << shift) // value), shift)


def dividend(count: int, what: str) -> int:
    if count >= 2**31:
        raise UsageError(f"{count:,} {what} are more than a kernel can count")
    return count


class TileOrder(ctypes.Structure):
    """`TileOrder` of tile_order.cuh."""

    _fields_ = (
        *((name, ctypes.c_uint) for name in ("count", "rows", "cols", "whole_bands")),
        *((name, Divisor) for name in ("per_item", "inner", "per_band", "height", "last_height")),
    )

    def divide(self, problem: Problem, rows: int, cols: int, band: int = 8) -> None:
        """Sets all but `inner`, for tiles of this size."""
        down, across = ceil(problem.m / rows), ceil(problem.cols / cols)
        band = min(band, down)
        self.count = dividend(problem.batch * down * across, "tiles")
        self.rows, self.cols, self.whole_bands = rows, cols, down // band
        divisors = (down * across, band * across, band, (down - 1) % band + 1)
        self.per_item, self.per_band, self.height, self.last_height = map(Divisor.of, divisors)


class Matrix(ctypes.Structure):
    """`Matrix` of operands.cuh."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("stride", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("rows", "cols")),
        *((name, ctypes.c_int64) for name in ("inner_step", "outer_step")),
    )


class Scales(ctypes.Structure):
    """`Scales` of operands.cuh."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("codes", "factors", "table")),
        *((name, ctypes.c_uint) for name in ("shift", "group_multiplier", "group_shift")),
    )


class RowScales(ctypes.Structure):
    """`RowScales` of operands.cuh."""

    _fields_ = (("data", ctypes.c_void_p), ("step", ctypes.c_int64))


class Operands(ctypes.Structure):
    """`Operands` of operands.cuh."""

    _fields_ = (
        *((name, Matrix) for name in ("a", "b", "c", "addend")),
        ("workspace", ctypes.c_void_p),
        ("order", TileOrder),
        *((name, ctypes.c_float) for name in ("alpha", "beta")),
        ("k", ctypes.c_int),
        ("eps", ctypes.c_float),
        ("norm_weights", Matrix),
        *((name, RowScales) for name in ("a_scales", "b_scales")),
        ("scales", Scales),
    )


class Dequantizing(ctypes.Structure):
    """`Dequantizing` of nf4_dequantize.cuh."""

    _fields_ = (("codes", Matrix), ("out", Matrix), ("scales", Scales))


class Padding(ctypes.Structure):
    """`Padding` of pad.cuh."""

    _fields_ = (
        *((name, Matrix) for name in ("source", "target")),
        ("col_stride", ctypes.c_int64),
        *((name, Divisor) for name in ("lanes", "across", "down", "inner")),
        *((name, ctypes.c_uint) for name in ("pieces", "first_block")),
    )


class Paddings(ctypes.Structure):
    _fields_ = (("each", Padding * 3),)


def aligned_new[S: ctypes.Structure](kind: type[S]) -> S:
    """The driver writes tensor maps only at aligned addresses, and a kernel's struct is padded to one."""
    buffer = ctypes.create_string_buffer(ctypes.sizeof(kind) + 2 * MAP_ALIGNMENT)
    return kind.from_buffer(buffer, -ctypes.addressof(buffer) % MAP_ALIGNMENT)


@dataclass(frozen=True)
class Entry:
    """A kernel of a cubin, with what all its launches have in common."""

    threads: int
    shared_bytes: int
    cluster: int = 1
    dependent: bool = False  # may start before the stream's previous kernel ends
    name: str = ENTRY


@dataclass(frozen=True)
class Step:
    """A launch of a kernel that belongs to no family, and has no config."""

    source: str
    entry: Entry
    grid: Grid
    arguments: Any  # a structure

    @cached_property
    def _matrices(self) -> list[Matrix]:
        return [getattr(self.arguments, name) for name, kind in self.arguments._fields_ if kind is Matrix]

    def bind(self, addresses: Sequence[int], fields: dict[str, object]) -> None:
        for matrix, address in zip(self._matrices, addresses, strict=True):
            matrix.data = address
        for name, value in fields.items():
            setattr(self.arguments, name, value)


@dataclass(frozen=True)
class Mapping:
    """A tensor map among a kernel's arguments, and the matrix there that it must describe."""

    map: ctypes.Array[ctypes.c_uint64]
    matrix: Matrix
    order: TileOrder
    box: tuple[int, int]  # rows and columns
    span: int  # of the swizzle. A narrower box leaves the rest of each row in shared memory as it is.
    planes: int = 1  # inner items that one product reads

    @property
    def dimensions(self) -> list[tuple[int, int]]:
        """(extent, stride) of the rows and of the batch's two dimensions. A broadcast is one item long."""
        matrix, inner, items = self.matrix, self.order.inner.value, self.order.count // self.order.per_item.value
        steps = ((inner * self.planes, matrix.inner_step), (items // inner, matrix.outer_step))
        return [(matrix.rows, matrix.stride), *((count, step) if step else (1, 8) for count, step in steps)]


@dataclass(frozen=True)
class Launch:
    """A config's entries run one after another, each on its own grid, with the same argument."""

    grids: tuple[Grid, ...]
    arguments: ctypes.Structure
    operands: Operands  # within `arguments`
    mappings: tuple[Mapping, ...] = ()
