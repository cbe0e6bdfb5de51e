"""A tile of shared memory as a user describes it, and the addresses that a warp's accesses give."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import gcd

import numpy as np
from pycute import Layout, coalesce, complement, make_layout

from cute_gemm.errors import UsageError
from cute_gemm.layout.algebra import WARP, Offsets, log2, modes, offsets
from cute_gemm.layout.banks import Cost, cost, phase_lanes
from cute_gemm.layout.notation import Reader, layout_text
from cute_gemm.layout.swizzle import Swizzle

DTYPE_BYTES = {"fp8": 1, "int8": 1, "fp16": 2, "bf16": 2, "tf32": 4, "fp32": 4}
MATRIX_ACCESSES = ("ldmatrix", "ldmatrix.trans", "stmatrix")
ACCESS_BYTES = dict.fromkeys(MATRIX_ACCESSES, 16) | {"4B": 4, "8B": 8, "16B": 16}
MAX_BYTES = 256 << 10  # more than any GPU gives a block
POINTER = r"(?:[sg]mem_)?ptr\[([0-9]+)b\]\([^)]*\)"


@dataclass(frozen=True)
class SharedTile:
    layout: Layout  # (row, column) -> element offset, before any swizzle
    dtype: str
    start: int = 0
    stages: int = 1  # copies of `layout` that the user's own had behind it

    def __post_init__(self) -> None:
        size = max(self.layout.size(), self.start + self.layout.cosize()) * self.element_bytes
        if size > MAX_BYTES:
            raise UsageError(f"this tile spans {size:,} bytes; no GPU's shared memory reaches {MAX_BYTES:,}")

    @classmethod
    def of_rows(cls, cols: int, rows: int | None, pad: int, dtype: str) -> "SharedTile":
        if pad < 0:
            raise UsageError(f"--pad cannot be negative, as {pad} is")
        fitting = (count for count in (64, 32, 16) if count * (cols + pad) * DTYPE_BYTES[dtype] <= MAX_BYTES // 4)
        return cls(Layout((rows or next(fitting, 8), cols), (cols + pad, 1)), dtype)

    @classmethod
    def parse(cls, text: str, dtype: str) -> tuple["SharedTile", Swizzle | None]:
        """Reads a layout or tensor as CuTe prints it. The swizzle comes back on element offsets."""
        reader = Reader(text)
        pointer = reader.accept(f"{POINTER} *o")
        swizzle, start = None, 0
        if reader.accept(r"(?:Sw|Swizzle|S) *<"):
            numbers = []
            for closer in ",,>":
                numbers.append(reader.integer())
                reader.expect(closer, f"'{closer}'")
            swizzle = Swizzle(*numbers)
            reader.expect("[o_]", "'o'")
            if swizzled_pointer := reader.accept(POINTER):  # it moves bytes
                pointer, swizzle = swizzled_pointer, swizzle.from_bytes(DTYPE_BYTES[dtype])
            else:
                start = reader.at_least(0, "an offset")
            reader.expect("o", "'o'")
        layout = reader.layout()
        reader.accept(":")  # print_tensor's header ends in one
        reader.end()
        if pointer and int(pointer[1]) != 8 * DTYPE_BYTES[dtype]:
            raise UsageError(f"the pointer has {pointer[1]}-bit elements, but --dtype is {dtype}")
        tile = make_layout(layout[0], layout[1] if len(layout) > 1 else Layout(1))
        further = [mode for i in range(2, len(layout)) for mode in modes(layout[i])]
        if any(size > 1 and stride < tile.cosize() for size, stride in further):
            raise UsageError(
                f"modes after the second are taken as stages, but those of {layout_text(layout)} lie inside "
                "the first two; group the layout as (rows, columns)"
            )
        return cls(tile, dtype, start, layout.size() // tile.size()), swizzle

    @property
    def element_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @property
    def span(self) -> int:
        """Elements up to the end of the last row, its padding included."""
        ends = (size * stride for size, stride in self._flat_modes() or ())
        return int(self.start + max([self.layout.cosize(), *ends]))

    def table(self) -> Offsets:
        return self.start + offsets(self.layout[0])[:, None] + offsets(self.layout[1])

    def padded(self, elements: int) -> "SharedTile | None":
        """With longer rows. None unless the layout is plain rows or columns, and still fits."""
        flat = self._flat_modes()
        if not flat or sum(stride == 1 for _, stride in flat) != 1:
            return None
        layout = make_layout(Layout(size, stride if stride == 1 else stride + elements) for size, stride in flat)
        fits = (self.start + layout.cosize()) * self.element_bytes <= MAX_BYTES
        return replace(self, layout=layout) if fits else None

    def _flat_modes(self) -> list[tuple[int, int]] | None:
        flat = [mode for i in range(2) for mode in modes(coalesce(self.layout[i]))]
        return flat if len(flat) == 2 else None


@dataclass(frozen=True)
class Access:
    """Which elements each lane asks for. It holds indices into `SharedTile.table`, so it outlives padding."""

    description: str
    indices: Offsets  # (instruction, lane, element)

    @property
    def vector(self) -> int:
        return int(self.indices.shape[2])

    def starts(self, tile: SharedTile) -> Offsets:
        """The element offset that each lane gives, indexed by (instruction, lane)."""
        elements: Offsets = tile.table().ravel()[self.indices]
        if not _whole_vectors(elements):
            raise UsageError(
                f"{self.description} needs {self.vector} adjacent, aligned elements a lane, "
                f"which {layout_text(tile.layout)} in {tile.dtype} does not give"
            )
        return elements[..., 0]

    def cost(self, starts: Offsets, swizzle: Swizzle, element_bytes: int) -> Cost:
        return cost(swizzle(starts) * element_bytes, self.vector * element_bytes)


def usual_access(tile: SharedTile, name: str, across: int | None) -> Access:
    """The pattern that a GEMM has for this instruction. `across` is the lanes that share a row."""
    table = tile.table()
    index: Offsets = np.arange(table.size).reshape(table.shape)
    if table.shape[1] == 1 or (len(table) > 1 and table[1, 0] - table[0, 0] == 1 != table[0, 1] - table[0, 0]):
        index = index.T  # "rows" run along whichever mode is contiguous
    rows, cols = index.shape
    vector = ACCESS_BYTES[name] // tile.element_bytes
    if cols % vector:
        raise UsageError(f"{name} moves {vector} {tile.dtype} elements a lane, which do not divide rows of {cols}")
    if name == "16B" and across is None:
        return _access("16B along rows", index.reshape(1, -1, vector), tile)

    lanes = 8 if name in MATRIX_ACCESSES else WARP
    across = 1 if name in MATRIX_ACCESSES else across or gcd(4, cols // vector)  # 4: a quad of the accumulator
    if WARP % across or cols // vector % across:
        raise UsageError(f"--across must divide both 32 and a row's {cols // vector} vectors, not {across}")
    down = lanes // across
    if rows % down:
        raise UsageError(f"{name} covers {down} rows at a time, which do not divide the tile's {rows}")
    blocks = index.reshape(rows // down, down, -1, across, vector).transpose(0, 2, 1, 3, 4)
    description = name if name in MATRIX_ACCESSES else f"{name} with lanes {down} down by {across} across"
    return _access(description, blocks.reshape(1, -1, vector), tile)


def own_access(tile: SharedTile, name: str | None, tv: Layout, tiler: tuple[Layout, Layout] | None) -> Access:
    """A thread-value layout, which maps to column-major indices of `tiler`. No `name` takes the widest vector."""
    rows, cols = tile.table().shape
    if len(tv) != 2:
        raise UsageError(f"a thread-value layout has two modes, threads and values; {layout_text(tv)} has {len(tv)}")
    if tiler is None and tv.cosize() > rows * cols:
        raise UsageError(f"the thread-value layout reaches element {tv.cosize() - 1:,} of a {rows}x{cols} tile")
    if tiler is None and tv.cosize() < rows * cols and min(rows, cols) > 1:
        raise UsageError(
            f"the thread-value layout covers part of the {rows}x{cols} tile, and does not say which; "
            "give its Tiler_MN with --tiler MxN"
        )
    down, across = map(_repeated, tiler or (Layout(rows), Layout(cols)), (rows, cols))
    height, width = down.shape[1], across.shape[1]
    if tv.cosize() > height * width:
        raise UsageError(f"the thread-value layout reaches element {tv.cosize() - 1:,} of a {height}x{width} --tiler")
    if tv.size() * len(down) * len(across) > MAX_BYTES:
        raise UsageError(f"the threads make more than {MAX_BYTES:,} accesses to this tile")
    within = offsets(tv[0])[:, None] + offsets(tv[1])
    held = down[:, None, within % height] * cols + across[:, within // height]
    held = held.reshape(-1, *within.shape)  # (repeat, thread, value)

    def vectors(elements: int) -> Offsets | None:
        if held.shape[2] % elements:
            return None
        grouped = held.reshape(*held.shape[:2], -1, elements).transpose(0, 2, 1, 3).reshape(-1, held.shape[1], elements)
        return grouped if _whole_vectors(tile.table().ravel()[grouped]) else None

    widest = 16 // tile.element_bytes
    widths = [ACCESS_BYTES[name] // tile.element_bytes] if name else [widest >> i for i in range(log2(widest) + 1)]
    for elements in widths:
        if (grouped := vectors(elements)) is not None:
            return _access(f"{name or f'{elements * tile.element_bytes}B'} by the given threads", grouped, tile)
    if name in MATRIX_ACCESSES:
        return _access(f"{name} of the given fragments", _matrix_rows(held, name, tile.element_bytes), tile)
    raise UsageError(f"{name} needs {widths[0]} adjacent, aligned values a thread, which these layouts do not give")


def _repeated(tiler: Layout, extent: int) -> Offsets:
    """One mode of a tiler, laid over the tile's: (repeat, place in the tiler) -> row or column."""
    with suppress(AssertionError):  # pycute's answer to modes that interleave
        starts, own = complement(tiler, extent), offsets(tiler)
        if starts.size() * len(own) == extent:
            places: Offsets = offsets(starts)[:, None] + own
            if np.array_equal(np.sort(places, axis=None), np.arange(extent)):
                return places
    raise UsageError(f"--tiler must divide the tile, and {layout_text(tiler)} does not divide {extent}")


def _matrix_rows(held: Offsets, name: str, element_bytes: int) -> Offsets:
    """From an MMA's fragments back to the 16-byte rows that fill them, one register a matrix."""
    per_register = 4 // element_bytes
    repeats, threads, values = held.shape
    if threads % WARP or values % per_register:
        raise UsageError(f"{name} needs whole warps and whole registers, not {threads} threads of {values} values")
    # (repeat and warp, quad, lane of the quad, register, element of the register)
    fragments = held.reshape(repeats * threads // WARP, 8, 4, -1, per_register)
    order = (0, 3, 2, 4, 1) if name == "ldmatrix.trans" else (0, 3, 1, 2, 4)
    if name == "ldmatrix.trans" and element_bytes != 2:
        raise UsageError("ldmatrix.trans transposes 16-bit elements only")
    return fragments.transpose(order).reshape(1, -1, 4 * per_register)


def _access(description: str, vectors: Offsets, tile: SharedTile) -> Access:
    """Cuts (pass, thread, element) into warps. Missing lanes repeat the last one, which costs nothing."""
    _, threads, vector = vectors.shape
    phase = phase_lanes(vector * tile.element_bytes)
    vectors = np.pad(vectors, ((0, 0), (0, -threads % phase), (0, 0)), mode="edge")
    return Access(description, vectors.reshape(-1, gcd(WARP, vectors.shape[1]), vector))


def _whole_vectors(elements: Offsets) -> bool:
    return bool((np.diff(elements) == 1).all() and not (elements[..., 0] % elements.shape[-1]).any())
