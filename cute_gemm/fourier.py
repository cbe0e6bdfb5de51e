"""The layouts of fft.cuh, from the MMA atom's own. docs/fft.md walks through them.

A pass reads the index of a block's point as the digits (low, second, first, item). It transforms `first` and then
`second`, which have three bits each.
"""

import ctypes
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import ceil

from pycute import Layout, coalesce, composition, make_layout

from cute_gemm.families.cpp import partition_alias, struct
from cute_gemm.layout.algebra import Partition, joined, split
from cute_gemm.layout.banks import Conflicts, SharedAccess
from cute_gemm.layout.mma import ATOM_LAYOUTS
from cute_gemm.layout.notation import layout_cpp
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from cute_gemm.runtime.arguments import Entry, Matrix, Step, dividend

LENGTHS = tuple(64 << bits for bits in range(7))
POINT_BYTES, VECTOR = 4, 4  # a complex32, and how many make the widest access
POINTS = 16  # a thread's
LEAST_TILE = 1024  # a block's points
SWIZZLES = (NO_SWIZZLE, *(Swizzle(b, m, s) for b, m, s in product((1, 2, 3), (2, 3, 4), range(1, 7)) if s >= b))
# An MMA's column n holds this value of the second digit. Its sums are then the next one's operand in natural order.
COLUMNS = Layout((2, 4), (4, 1))


class FftArguments(ctypes.Structure):
    """`FftArguments` of fft.cuh."""

    _fields_ = (("input", Matrix), ("out", Matrix))


@dataclass(frozen=True)
class Stage:
    """One matrix product, and the twiddle factors after it. The layouts take a point's index."""

    radix: int
    held: Partition  # which points its sums are
    length: int = 1
    time: Layout | None = None
    frequency: Layout | None = None


@dataclass(frozen=True)
class Pass:
    reads: Partition
    stages: tuple[Stage, Stage]
    writes: Partition


@dataclass(frozen=True)
class Fft:
    """With n = low + lows * high and k = k1 + 64 * k2, the first pass takes `high` to k1 and the second `low` to k2."""

    length: int

    @property
    def tile(self) -> int:
        return max(self.length, LEAST_TILE)

    @property
    def lows(self) -> int:
        return self.length // 64

    @property
    def rows(self) -> Partition:
        threads = self.tile // POINTS
        return Partition(Layout(threads, VECTOR), Layout(POINTS // VECTOR, VECTOR * threads), VECTOR)

    @cached_property
    def passes(self) -> dict[str, Pass]:
        return {"High": self._high_pass(), "Low": self._low_pass()} if self.lows > 1 else {"High": self._high_pass()}

    def _high_pass(self) -> Pass:
        """It leaves point (k1, low) at k1 + 64 * low, so that the next pass finds its digits at the top too."""
        reads, after_first, after_second = self._fragments()
        first = Stage(8, after_first, 64, time=self._weights(second=1), frequency=self._weights(first=1))
        length = self.length if self.lows > 1 else 1
        second = Stage(8, after_second, length, self._weights(low=1), self._weights(second=8, first=1))
        places = self._weights(low=64, second=8, first=1, item=self.length)
        return Pass(reads, (first, second), _through(places, after_second))

    def _low_pass(self) -> Pass:
        """Under 4,096 points, k1 reaches into the two digits. Those bits only tell transforms apart."""
        reads, after_first, after_second = self._fragments()
        if self.lows <= 8:
            return Pass(reads, (Stage(self.lows, after_first), Stage(1, after_first)), after_first)
        radix, items = self.lows // 8, self.tile // self.length
        digits = (8 * 8, radix, 8, items)  # k1, then what is left of the second digit
        first = Stage(8, after_first, self.lows, Layout(digits, (0, 1, 0, 0)), Layout(digits, (0, 0, 1, 0)))
        places = Layout(digits, (1, 64 * 8, 64, self.length))
        return Pass(reads, (first, Stage(radix, after_second)), _through(places, after_second))

    def _weights(self, low: int = 0, second: int = 0, first: int = 0, item: int = 0) -> Layout:
        return Layout((self.lows, 8, 8, self.tile // self.length), (low, second, first, item))

    def _fragments(self) -> list[Partition]:
        """Which points a thread holds: as the first MMA's right operand, as its sums, and as the second's sums."""
        first, second = Layout(8, 8 * self.lows), Layout(8, self.lows)
        columns, both_parts = composition(second, COLUMNS), Layout(2, 0)
        # The atom's B is (n, k) and its C (m, n). A point's real and imaginary parts are adjacent in k, 8 apart in m.
        atoms = (
            composition(make_layout(columns, make_layout(both_parts, first)), ATOM_LAYOUTS["B"]),
            composition(make_layout(make_layout(first, both_parts), columns), ATOM_LAYOUTS["C"]),
            composition(make_layout(make_layout(second, both_parts), first), ATOM_LAYOUTS["C"]),
        )
        mmas, warps = split(Layout((self.lows, self.tile // self.length), (1, self.length)), POINTS // 2)
        return [
            Partition(joined(atom[0], warps), joined(atom[1][register], mmas))
            for atom, register in zip(atoms, (1, 0, 0), strict=True)
        ]

    @cached_property
    def buffers(self) -> list[list[SharedAccess]]:
        """Each buffer's writer and reader, under the swizzle that the bank model likes best."""
        steps = [part.vectorized(VECTOR)[0] for each in self.passes.values() for part in (each.reads, each.writes)]
        steps = [self.rows, *steps, self.rows]
        return [
            min((_accesses(writer, reader, swizzle) for swizzle in SWIZZLES), key=_excess)
            for writer, reader in zip(steps[::2], steps[1::2], strict=True)
        ]


def _through(layout: Layout, part: Partition) -> Partition:
    return Partition(composition(layout, part.threads), composition(layout, part.values))


def _accesses(writer: Partition, reader: Partition, swizzle: Swizzle) -> list[SharedAccess]:
    return [
        SharedAccess(name, f"{verb}.shared.b{8 * POINT_BYTES * part.width}", part, swizzle, POINT_BYTES, 1)
        for name, verb, part in (("in", "st", writer), ("out", "ld", reader))
    ]


def _excess(accesses: list[SharedAccess]) -> int:
    return Conflicts.of(accesses).excess_wavefronts


def fft_step(length: int, items: int, stride: int) -> Step:
    """For items that start on 16 bytes, `stride` points apart, and a contiguous result."""
    tile = Fft(length).tile
    arguments = FftArguments(Matrix(None, stride, dividend(items, "transforms"), length))
    arguments.out = Matrix(None, length, items, length)
    entry = Entry(tile // POINTS, 2 * tile * POINT_BYTES, name="fft")
    return Step(source(length), entry, (ceil(items * length / tile), 1), arguments)


@cache
def source(length: int) -> str:
    fft = Fft(length)
    swizzles = [f"cute::{writer.swizzle.cpp}" for writer, _ in fft.buffers]
    passes = "\n\n".join(
        struct(name, _pass_members(each, *swizzles[index : index + 2]))
        for index, (name, each) in enumerate(fft.passes.items())
    )
    return f"""\
#include "fft.cuh"

namespace cute_gemm {{

struct Config {{
  static constexpr int Length = {length}, Threads = {fft.tile // POINTS};
  using ResultSwizzle = {swizzles[-1]};
  {partition_alias("Rows", fft.rows)}

{passes}
}};

extern "C" __global__ void __launch_bounds__(Config::Threads)
fft(__grid_constant__ FftArguments const args) {{
  batched_fft<Config>(args);
}}

}}  // namespace cute_gemm
"""


def _pass_members(each: Pass, read_swizzle: str, write_swizzle: str) -> list[str]:
    (reads, to_registers), (writes, from_registers) = each.reads.vectorized(VECTOR), each.writes.vectorized(VECTOR)
    return [
        f"using ReadSwizzle = {read_swizzle};",
        f"using WriteSwizzle = {write_swizzle};",
        partition_alias("Reads", reads),
        partition_alias("Writes", writes),
        f"using ToRegisters = {layout_cpp(coalesce(to_registers))};",
        f"using FromRegisters = {layout_cpp(coalesce(from_registers))};",
        *(struct(name, _stage_members(stage)) for name, stage in zip(("First", "Second"), each.stages, strict=True)),
    ]


def _stage_members(stage: Stage) -> list[str]:
    twiddles = {"Time": stage.time, "Frequency": stage.frequency} if stage.length > 1 else {}
    return [
        f"static constexpr int Radix = {stage.radix}, Length = {stage.length};",
        *(partition_alias(name, _through(layout, stage.held)) for name, layout in twiddles.items()),
    ]
