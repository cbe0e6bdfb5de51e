"""The kernels of rowwise.cuh: how threads share a row, the C++ that says so, and a launch's arguments."""

import ctypes
from dataclasses import dataclass
from math import ceil, gcd, prod
from typing import Literal

from pycute import Layout

from cute_gemm.call import View
from cute_gemm.errors import UsageError
from cute_gemm.families.cpp import cpp_bool, cpp_type, partition_alias
from cute_gemm.layout.algebra import WARP, Partition
from cute_gemm.problem import MAX_EXTENT, VECTOR
from cute_gemm.runtime.arguments import Divisor, Entry, Matrix, Step, dividend

Function = Literal["Normalize", "KeepFactors", "Quantize", "Gate"]
LEAST_THREADS, MOST_THREADS = 128, 1024
LINE_LANES = 8  # they cover a line of 128 bytes
IN_FLIGHT = 32  # a thread's elements: enough loads to keep DRAM busy


class RowArguments(ctypes.Structure):
    """`RowArguments` of rowwise.cuh."""

    _fields_ = (
        *((name, Matrix) for name in ("input", "other", "out")),
        ("scales", ctypes.c_void_p),
        *((name, Divisor) for name in ("down", "inner")),
        ("rows", ctypes.c_uint),
        ("eps", ctypes.c_float),
    )


@dataclass(frozen=True)
class Sharing:
    """`lanes` adjacent threads take `count` vectors of a row each, in turn."""

    lanes: int
    count: int
    width: int

    @classmethod
    def of(cls, cols: int, width: int) -> "Sharing":
        vectors, most = cols // width, min(16, IN_FLIGHT // width)
        wanted = max(ceil(vectors / most), min(vectors, LINE_LANES * VECTOR // width, WARP))
        lanes = min(MOST_THREADS, 1 << (wanted - 1).bit_length())
        return cls(lanes, min(most, ceil(vectors / lanes)), width)

    @property
    def threads(self) -> int:
        return max(LEAST_THREADS, self.lanes)

    @property
    def span(self) -> int:
        return self.lanes * self.count * self.width

    @property
    def partition(self) -> Partition:
        threads = Layout((self.lanes, self.threads // self.lanes), (self.width, 0))
        return Partition(threads, Layout(self.count, self.lanes * self.width), self.width)


def rowwise(
    function: Function, dtype: str, input: View, other: View | None, out: View, batch: tuple[int, int] = (1, 1)
) -> Step:
    """The views have adjacent columns, and lack only their addresses."""
    if input.cols > MAX_EXTENT:
        raise UsageError(f"a row may have {MAX_EXTENT:,} elements, not {input.cols:,}")
    views = {"input": input, "out": out} | ({"other": other} if other else {})
    sharing = Sharing.of(input.cols, gcd(*map(_widest_access, views.values())))
    rows = dividend(input.rows * prod(batch), "rows")
    arguments = RowArguments(
        **{name: Matrix(None, view.stride, view.rows, view.cols, *view.steps) for name, view in views.items()},
        down=Divisor.of(input.rows),
        inner=Divisor.of(batch[0]),
        rows=rows,
    )
    entry = Entry(sharing.threads, shared_bytes=4 * WARP, name="by_rows")
    grid = (ceil(rows * sharing.lanes / sharing.threads), 1)
    return Step(_source(function, dtype, sharing, long=input.cols > sharing.span), entry, grid, arguments)


def _widest_access(view: View) -> int:
    return gcd(VECTOR, view.cols, view.stride * (view.rows > 1), *view.steps) if view.starts_aligned else 1


def _source(function: Function, dtype: str, sharing: Sharing, long: bool) -> str:
    output = "cutlass::float_e4m3_t" if function == "Quantize" else cpp_type(dtype)
    return f"""\
#include "rowwise.cuh"

namespace cute_gemm {{

struct Config {{
  using Function = {function};
  static constexpr int Threads = {sharing.threads}, Lanes = {sharing.lanes}, Span = {sharing.span};
  static constexpr bool Long = {cpp_bool(long)};
  {partition_alias("Part", sharing.partition)}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads)
by_rows(__grid_constant__ RowArguments<{cpp_type(dtype)}, {output}> const args) {{
  rowwise<Config>(args);
}}

}}  // namespace cute_gemm
"""
