"""The layouts of partial_sums.cuh: a split K's parts travel four accumulators at a time."""

from pycute import Layout

from cute_gemm.families.cpp import epilogue_members
from cute_gemm.layout.algebra import WARP, Partition, joined, split
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.layout.swizzle import NO_SWIZZLE
from cute_gemm.problem import VECTOR, Form


def quad_members(form: Form, sums: Partition, cols: int) -> list[str]:
    """The epilogue's config for the MMA's partition `sums`. Quad i of thread t has the index t + i * threads."""
    within, quads = split(sums.values, 4)
    by_quad = Partition(joined(sums.threads, quads), within)
    vectors, registers = by_quad.vectorized(VECTOR)
    return epilogue_members(form, cols, by_quad, registers, vectors)


def swapped_mma_members(form: Form, rows: int, cols: int) -> list[str]:
    """The same for a piece of C that is one warp's mma.sync results, transposed: their 16 rows are columns of C."""
    lanes = Layout((4, 8), (2 * cols, 1))
    return quad_members(form, Partition(lanes, Layout((2, 2, rows // 8, cols // 16), (cols, 8, 8 * cols, 16))), cols)


def quad_accesses(quads: int, parts: int, *, remote: bool) -> list[SharedAccess]:
    """Each part is written to shared memory once and read once, by adjacent threads at adjacent quads."""
    adjacent = Partition(Layout(WARP, 4), Layout(quads // WARP, 4 * WARP), 4)
    return [
        SharedAccess(name, instruction, adjacent, NO_SWIZZLE, 4, parts)
        for name, instruction in (
            ("Sums in", "st.shared.b128"),
            ("Sums out", "ld.shared::cluster" if remote else "ld.shared.b128"),
        )
    ]
