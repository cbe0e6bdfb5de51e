"""What the families that decode NF4 share: the table of nf4_lookup.cuh, and the forms that they read."""

from pycute import Layout

from cute_gemm.families.rules import memory_us
from cute_gemm.layout.algebra import WARP, Partition
from cute_gemm.layout.banks import LINE_BYTES, SharedAccess
from cute_gemm.layout.swizzle import NO_SWIZZLE
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.gpu import Gpu

TABLE_BYTES = 256 * LINE_BYTES
COPIES = 16


def codes_rejection(form: Form) -> str | None:
    if not form.run:
        return "it reads only NF4 weights, whose K is a multiple of 32"
    if form.layout != "TN":
        return f"it reads only TN, not {form.layout}"
    return None


def weights_us(problem: Problem, gpu: Gpu) -> float:
    """What reading them from DRAM takes."""
    return memory_us(problem, gpu) * problem.b_bytes / problem.bytes


def table_accesses(blocks: int, weights: int) -> list[SharedAccess]:
    """Offsets are in floats. The lookups are those of the worst codes: every lane's names another row."""
    row = LINE_BYTES // 4
    fill = Partition(Layout(WARP, 4), Layout(TABLE_BYTES // 16 // WARP, 4 * WARP), 4)
    lookup = Partition(Layout((COPIES, WARP // COPIES), (row + 2, COPIES * row)), Layout(1), 2)
    return [
        SharedAccess("Table in", "st.shared.b128", fill, NO_SWIZZLE, 4, blocks),
        SharedAccess("Table out", "ld.shared.b64", lookup, NO_SWIZZLE, 4, weights // (2 * WARP)),
    ]
