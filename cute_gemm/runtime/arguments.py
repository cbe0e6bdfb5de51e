"""What kernels are given, as the templates declare it, and the launches that a product consists of."""

import ctypes
from dataclasses import dataclass
from typing import TypeVar

S = TypeVar("S", bound=ctypes.Structure)
Grid = tuple[int, int]
ENTRY = "gemm"
TensorMap = ctypes.c_uint64 * 16
MAP_ALIGNMENT = 128


class Batch(ctypes.Structure):
    """`Batch` of operands.cuh."""

    _fields_ = (("inner", ctypes.c_uint), ("items", ctypes.c_uint))


class Matrix(ctypes.Structure):
    """`Matrix` of operands.cuh."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("stride", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("rows", "cols")),
        *((name, ctypes.c_int64) for name in ("inner_step", "outer_step")),
    )


class Operands(ctypes.Structure):
    """`Operands` of operands.cuh."""

    _fields_ = (
        *((name, Matrix) for name in ("a", "b", "c", "addend")),
        ("workspace", ctypes.c_void_p),
        ("batch", Batch),
        *((name, ctypes.c_float) for name in ("alpha", "beta")),
        ("k", ctypes.c_int),
    )


class Padding(ctypes.Structure):
    """`Padding` of pad.cuh."""

    _fields_ = (
        *((name, Matrix) for name in ("source", "target")),
        ("col_stride", ctypes.c_int64),
        ("batch", Batch),
        *((name, ctypes.c_uint64) for name in ("begin", "end")),
    )


class Paddings(ctypes.Structure):
    _fields_ = (("each", Padding * 3),)


def aligned_new(kind: type[S]) -> S:
    """The driver writes tensor maps only at aligned addresses."""
    buffer = ctypes.create_string_buffer(ctypes.sizeof(kind) + MAP_ALIGNMENT)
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
class Mapping:
    """A tensor map among a kernel's arguments, and the matrix there that it must describe."""

    map: ctypes.Array[ctypes.c_uint64]
    matrix: Matrix
    batch: Batch
    box: tuple[int, int]  # rows and columns
    span: int  # of the swizzle. A narrower box leaves the rest of each row in shared memory as it is.

    @property
    def dimensions(self) -> list[tuple[int, int]]:
        """(extent, stride) of the rows and of the batch's two dimensions. A broadcast is one item long."""
        matrix, inner = self.matrix, self.batch.inner
        steps = ((inner, matrix.inner_step), (self.batch.items // inner, matrix.outer_step))
        return [(matrix.rows, matrix.stride), *((count, step) if step else (1, 8) for count, step in steps)]


@dataclass(frozen=True)
class Launch:
    """A config's entries run one after another, each on its own grid, with the same argument."""

    grids: tuple[Grid, ...]
    arguments: ctypes.Structure
    operands: Operands  # within `arguments`
    mappings: tuple[Mapping, ...] = ()
