"""`make_tiled_mma` for the 16x8x16 `mma.sync` atom: which thread holds which element."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

from pycute import Layout, coalesce, composition, logical_divide, make_layout, zipped_divide

from cute_gemm.layout.algebra import WARP, Partition, is_power_of_two, joined, modes, offsets, split
from cute_gemm.layout.notation import Reader, layout_cpp, layout_text
from cute_gemm.problem import extents_text

Operand = Literal["A", "B", "C"]

ATOM = (16, 8, 16)
AXES: dict[Operand, tuple[int, int]] = {"A": (0, 2), "B": (1, 2), "C": (0, 1)}  # of M, N, K
# (lane, value) -> column-major index into the atom's own tile, as the PTX manual draws it.
ATOM_LAYOUTS: dict[Operand, Layout] = {
    "A": Layout(((4, 8), (2, 2, 2)), ((32, 1), (16, 8, 128))),
    "B": Layout(((4, 8), (2, 2)), ((16, 1), (8, 64))),
    "C": Layout(((4, 8), (2, 2)), ((32, 1), (16, 8))),
}
MAX_PERMUTATION = 512


@dataclass(frozen=True)
class TiledMma:
    """Warps along M and N, and the permutation: a tile in elements, whose N may be reordered."""

    warps: tuple[int, int]
    m: int
    n_modes: tuple[tuple[int, int], ...]  # (extent, stride); pycute's layouts cannot be hashed
    k: int

    @classmethod
    def of(cls, warps: tuple[int, int], m: int, n: Layout, k: int) -> "TiledMma":
        n = coalesce(n)
        roles = (2, 4, warps[1], n.size() // (ATOM[1] * warps[1]))  # pair, lane of a quad, warp, repeat
        if len(n) > 1 and is_power_of_two(n.size()) and prod(roles) == n.size():
            n = composition(n, Layout(roles))  # one spelling for one order
        return cls(warps, m, tuple(mode for mode in modes(n) if mode[0] > 1) or ((1, 1),), k)

    @classmethod
    def parse(cls, warps: tuple[int, int], permutation: str) -> "TiledMma":
        """Reads `32x32x16`, `Tile<32,32,16>` or `(_32,_32,_16)`. N may be a layout, and may then stand alone."""
        reader = Reader(permutation)
        before_colon, colon, _ = permutation.partition(":")
        if colon and before_colon.lstrip().startswith("(") and before_colon.count("(") == before_colon.count(")"):
            m, n, k = ATOM[0] * warps[0], reader.layout(), ATOM[2]
        else:
            bracketed = reader.accept(r"\(|Tile *<")
            m = reader.integer()
            reader.expect("[x,]", "'x' and N, as in 32x32x16")
            n = reader.layout()
            reader.expect("[x,]", "'x' and K, as in 32x32x16")
            k = reader.integer()
            if bracketed:
                reader.expect("[)>]", "a closing bracket")
        reader.end()
        return cls.of(warps, m, n, k)

    @classmethod
    def repeating(cls, warps: tuple[int, int], repeats: tuple[int, ...]) -> "TiledMma":
        m, n, k = (atom * count * repeat for atom, count, repeat in zip(ATOM, (*warps, 1), repeats, strict=True))
        return cls.of(warps, m, Layout(n), k)

    @classmethod
    def with_adjacent_columns(cls, warps: tuple[int, int]) -> "TiledMma":
        """The reordering of N that hands each thread 8 adjacent columns of C."""
        return cls.of(warps, ATOM[0] * warps[0], Layout((2, 4, warps[1], 4), (1, 8, 32, 2)), ATOM[2])

    @cached_property
    def n_order(self) -> Layout:
        """The MMA's own column index -> the column of the tile."""
        return Layout(*self.n_modes[0]) if len(self.n_modes) == 1 else Layout(*zip(*self.n_modes, strict=True))

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.m, prod(extent for extent, _ in self.n_modes), self.k

    @property
    def natural_tile(self) -> tuple[int, int, int]:
        """What the warps cover with one instruction each."""
        return ATOM[0] * self.warps[0], ATOM[1] * self.warps[1], ATOM[2]

    @property
    def repeats(self) -> tuple[int, ...]:
        """The permutation as repeats of the natural tile: the value layout of older CuTe versions."""
        return tuple(size // natural for size, natural in zip(self.tile, self.natural_tile, strict=True))

    @property
    def reorders(self) -> bool:
        return len(self.n_modes) > 1

    @property
    def threads(self) -> int:
        return WARP * prod(self.warps)

    @property
    def permutation(self) -> str:
        return f"{self.m}x{layout_text(self.n_order).removesuffix(':1')}x{self.k}"

    def cpp(self, atom: str) -> str:
        n = layout_cpp(self.n_order) if self.reorders else f"Int<{self.tile[1]}>"
        return (
            f"make_tiled_mma(\n    {atom}{{}},\n"
            f"    Layout<Shape<Int<{self.warps[0]}>, Int<{self.warps[1]}>, Int<1>>>{{}},\n"
            f"    Tile<Int<{self.m}>, {n}, Int<{self.k}>>{{}})"
        )

    @cached_property
    def rejection(self) -> str | None:
        """Why these warps cannot take this permutation, or None."""
        if not all(map(is_power_of_two, self.warps)) or self.threads > 1024:
            return f"warps must be powers of two and 32 at most in all, not {self.warps[0]}x{self.warps[1]}"
        if self.k < ATOM[2] and min(self.tile) > 0:
            meant = extents_text(
                tuple(size * natural for size, natural in zip(self.tile, self.natural_tile, strict=True))
            )
            return f"the permutation is in elements, with K at least 16; as repeats, {self.permutation} is {meant}"
        for axis, size, natural in zip("MNK", self.tile, self.natural_tile, strict=True):
            if not (is_power_of_two(size) and natural <= size <= MAX_PERMUTATION):
                return (
                    f"with {self.warps[0]}x{self.warps[1]} warps the permutation's {axis} must be a power of two "
                    f"from {natural} to {MAX_PERMUTATION} elements, not {size}"
                )
        columns = offsets(self.n_order).tolist()
        if sorted(columns) != list(range(len(columns))):
            return f"{layout_text(self.n_order)} does not visit each of its {len(columns)} columns once"
        if columns[1] != 1:
            return f"{layout_text(self.n_order)} parts the two columns of a register; it must start with 2:1"
        return None

    def partition(self, operand: Operand, tile: Layout) -> Partition:
        """CuTe's `partition_A`, `_B` or `_C` for all threads. Values are (MMA, MMA_ROWS, MMA_COLS)."""
        axes = AXES[operand]
        orders = (Layout(self.m), self.n_order, Layout(self.k))
        permuted = logical_divide(tile, tuple(orders[axis] for axis in axes))
        atoms = zipped_divide(permuted, tuple(ATOM[axis] for axis in axes))
        first_atom = composition(atoms[0], ATOM_LAYOUTS[operand])  # (lane, value)
        warps = [Layout(count, 0) for count in (*self.warps, 1)]  # an axis the operand lacks is shared
        repeats = []
        for i, axis in enumerate(axes):
            warps[axis], repeat = split(atoms[1][i], warps[axis].size())
            repeats.append(repeat)
        return Partition(joined(first_atom[0], *warps), make_layout(first_atom[1], *repeats))

    def by_tile(self, operand: Operand, values: Layout) -> Layout:
        """(MMA, MMA_ROWS, MMA_COLS) regrouped as (within one permutation tile, tile row, tile column)."""
        rows, cols = (split(values[1 + i], self.repeats[axis]) for i, axis in enumerate(AXES[operand]))
        return make_layout(make_layout(values[0], rows[0], cols[0]), rows[1], cols[1])

    def ldmatrix_width(self, operand: Operand) -> int:
        """The 8x8 matrices one `ldmatrix` loads. It cannot reach past a permutation tile."""
        registers = ATOM_LAYOUTS[operand][1].size() // 2
        return int(min(4, registers * prod(self.repeats[axis] for axis in AXES[operand])))
