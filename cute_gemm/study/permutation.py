"""What is the MMA permutation? Who holds which element, and what follows from that."""

from pathlib import Path
from textwrap import fill, indent
from typing import Any

import numpy as np
from tabulate import tabulate

from cute_gemm.errors import UsageError
from cute_gemm.layout.algebra import WARP, Offsets, row_major
from cute_gemm.layout.copies import ldmatrix
from cute_gemm.layout.mma import AXES, Operand, TiledMma
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, extents_text
from cute_gemm.study.answer import Answer, prose

SHOWN = 32  # rows and columns in a terminal
LABELLED = 64  # rows and columns up to which a picture names each thread


def owners(mma: TiledMma, operand: Operand) -> tuple[Offsets, Offsets]:
    """For each element of one permutation tile, the lowest thread that holds it, and as which value."""
    shape = tuple(mma.tile[axis] for axis in AXES[operand])
    held = mma.partition(operand, row_major(*shape)).offsets().T
    _, first = np.unique(held, return_index=True)
    threads, values = np.divmod(first.reshape(shape), held.shape[1])
    return threads, values


def explain_permutation(mma: TiledMma) -> Answer:
    if mma.rejection:
        raise UsageError(mma.rejection)
    m, n, k = mma.tile
    held = {operand: owners(mma, operand) for operand in AXES}
    adjacent = mma.partition("C", row_major(m, n)).vectorized(VECTOR)[0].width
    b_rows = (ldmatrix(mma, "B", row_major(n, k)).offsets()[0, :8] // k).tolist()
    staging = (
        "where this order needs a swizzle of its own, and may have conflicts that none mends"
        if mma.reorders
        else f"where rows of {n} want {Swizzle.for_rows(n, ELEMENT_BYTES)}"
    )
    widths = {operand: mma.ldmatrix_width(operand) for operand in AXES if operand != "C"}
    data: dict[str, Any] = {
        "warps": mma.warps,
        "permutation": mma.permutation,
        "tile": mma.tile,
        "natural_tile": mma.natural_tile,
        "repeats": mma.repeats,
        "ldmatrix": widths,
        "ldmatrix_rows_of_b": b_rows,
        "adjacent_columns": adjacent,
        "epilogue_tile": (m, n),
        "epilogue_bytes": m * n * ELEMENT_BYTES,
        "cpp": f"auto tiled_mma = {mma.cpp('SM80_16x8x16_F32F16F16F32_TN')};",
        "threads": {operand: threads.tolist() for operand, (threads, _) in held.items()},
        "values": {operand: values.tolist() for operand, (_, values) in held.items()},
    }
    blocks = [
        prose(
            f"{extents_text(mma.warps)} warps of the 16x8x16 atom cover {extents_text(mma.natural_tile)}.",
            f"The permutation {mma.permutation} is a tile in elements: that cover, repeated",
            f"{extents_text(mma.repeats)}. Repeats give each thread more values, and add no threads.",
        ),
        indent(data["cpp"], "  "),
        prose(
            f"ldmatrix cannot reach past one such tile, so it is x{widths['A']} for A and x{widths['B']} for B.",
            f"One matrix of B is rows {', '.join(map(str, b_rows))}.",
            "Those are not adjacent, so B needs another swizzle than A, or its rows reordered as they are copied in."
            if sorted(b_rows) != list(range(8))
            else "",
        ),
        prose(
            f"A thread holds {adjacent} adjacent columns of C, which allows {adjacent * ELEMENT_BYTES}-byte stores",
            "straight from registers.",
            "That is the widest store, so the epilogue needs no shared memory."
            if adjacent == VECTOR
            else f"For wider ones the epilogue passes {m}x{n} tiles ({data['epilogue_bytes']:,} bytes) through shared "
            f"memory, {staging}.",
        ),
        "Each cell is two adjacent elements, as thread:value of the first.",
        *(_grid(mma, operand, *held[operand]) for operand in AXES),
    ]

    def plot(path: Path) -> None:
        _plot(mma, {operand: threads for operand, (threads, _) in held.items()}, path)

    return Answer(data, blocks, plot)


def _title(mma: TiledMma, operand: Operand) -> str:
    rows, cols = AXES[operand]
    sharers = {"A": mma.warps[1], "B": mma.warps[0], "C": 1}[operand]
    shared = f", the first of {sharers} warps that hold each" if sharers > 1 else ""
    return f"{operand} ({'MNK'[rows]}={mma.tile[rows]} by {'MNK'[cols]}={mma.tile[cols]}){shared}"


def _grid(mma: TiledMma, operand: Operand, threads: Offsets, values: Offsets) -> str:
    rows, cols = (min(SHOWN, extent) for extent in threads.shape)
    pairs = range(0, cols, 2)
    cells = [[row, *(f"{threads[row, col]}:{values[row, col]}" for col in pairs)] for row in range(rows)]
    grid = tabulate([["", *pairs], *cells], tablefmt="plain", disable_numparse=True, stralign="right")
    cut = f"; its first {rows}x{cols} (--json has all)" if (rows, cols) != threads.shape else ""
    return f"{_title(mma, operand)}{cut}\n{indent(grid, '  ')}"


def _plot(mma: TiledMma, threads: dict[Operand, Offsets], path: Path) -> None:
    from cute_gemm.plotting import label_points, new_axes, save

    widths = [grid.shape[1] for grid in threads.values()]
    height = max(len(grid) for grid in threads.values())
    panels = new_axes(13, 1.2 + 0.16 * min(height, LABELLED), cols=3, width_ratios=widths)
    for axes, (operand, grid) in zip(panels, threads.items(), strict=True):
        axes.imshow(grid // WARP % 8, cmap="Pastel2", vmin=0, vmax=8, aspect="auto", interpolation="nearest")
        axes.imshow(np.ma.masked_not_equal(grid, 0), cmap="autumn_r", aspect="auto", interpolation="nearest")
        if max(height, *widths) <= LABELLED:
            rows, pairs = np.indices(grid[:, ::2].shape)
            label_points(axes, 2 * pairs + 0.5, rows, grid[:, ::2], points=7)
        axes.set_title(fill(_title(mma, operand), max(12, 130 * grid.shape[1] // sum(widths))), fontsize=9)
    colours = "a colour a warp" + " (8 in turn)" * (mma.warps[0] * mma.warps[1] > 8)
    title = f"{extents_text(mma.warps)} warps, permutation {mma.permutation}: {colours}, thread 0 in yellow"
    panels[0].figure.suptitle(title)
    save(panels[0], path)
