"""The arguments of a call's launches, worked out once. Only addresses and factors change from call to call."""

import ctypes
from dataclasses import replace
from math import ceil, prod
from typing import NamedTuple

from cute_gemm.call import Call, View
from cute_gemm.copies import DEQUANTIZE_ENTRY, PAD_ENTRY, PAD_SOURCE, PAD_VECTORS, dequantize_source, dequantizing
from cute_gemm.families import FAMILIES, Config
from cute_gemm.layout.algebra import WARP
from cute_gemm.layout.banks import LINE_BYTES
from cute_gemm.problem import CODES, ELEMENT_BYTES, VECTOR, Form
from cute_gemm.runtime.arguments import (
    Dequantizing,
    Divisor,
    Entry,
    Grid,
    Matrix,
    Operands,
    Padding,
    Paddings,
    Scales,
    TileOrder,
    dividend,
)

LINE = LINE_BYTES // ELEMENT_BYTES


class Copy(NamedTuple):
    """A launch that comes before the config's own."""

    source: str
    entry: Entry
    grid: Grid
    arguments: ctypes.Structure


class Plan:
    """An operand that the kernel cannot read where it lies is first copied into the workspace.

    NF4 weights are dequantised there for a kernel that does not decode them, and unaligned rows are padded.
    """

    def __init__(self, config: Config, form: Form, call: Call, capacity: int) -> None:
        assert form.aligned <= call.c.aligned
        assert form.addend == call.form.addend
        family = FAMILIES[config.family]
        self.workspace_bytes = config.workspace_bytes(call.problem)
        self.copies: list[Copy] = []
        self._batch, self._pad_blocks = call.batch, 0
        self._in_workspace: list[tuple[Matrix, int]] = []

        inputs = {"a": call.a.T if form.transposed("A") else call.a, "b": call.b.T if form.transposed("B") else call.b}
        if family.op == "nf4":
            inputs["b"] = View(call.b.rows, call.b.cols // CODES, call.b.cols // CODES, 1)
        if call.addend:
            inputs["addend"] = call.addend if form.addend == "matrix" else replace(call.addend, rows=1)
        padded = {name: self._padded(view) for name, view in inputs.items() if not view.aligned}
        operands = Operands(
            **{name: _matrix(view) for name, view in (inputs | padded | {"c": call.c}).items()},
            order=TileOrder(inner=Divisor.of(call.batch[0])),
            k=call.a.cols,
        )
        self.launch = family.launch(config, call.problem, form, operands, capacity)

        # Where each address goes: into the kernel's arguments, or into those of a copy before it.
        self._operands = self.launch.operands
        self._decoder: Operands | Dequantizing = self._operands
        homes = {name: getattr(self._operands, name) for name in ("a", "b", "c", "addend")}
        paddings = Paddings()
        for padding, (name, copy) in zip(paddings.each, padded.items(), strict=False):
            self._describe(padding, inputs[name], copy)
            self._reserve(copy, padding.target, homes[name])
            homes[name] = padding.source
        for unused in paddings.each[len(padded) :]:
            unused.first_block = self._pad_blocks
        if family.needs_copy(call.problem):
            grid, self._decoder = dequantizing(call.b.rows, call.b.cols)
            self.copies.append(Copy(dequantize_source(call.dtype), DEQUANTIZE_ENTRY, grid, self._decoder))
            self._reserve(call.b, self._decoder.out, homes["b"])
            homes["b"] = self._decoder.codes
        if padded:
            self.copies.append(Copy(PAD_SOURCE, PAD_ENTRY, (self._pad_blocks, 1), paddings))
        self._a, self._b, self._c, self._addend = homes.values()
        self._adds = form.addend != "none"

    def bind(
        self, a: int, b: int, c: int, addend: int, workspace: int, alpha: float, beta: float, scales: Scales | None
    ) -> None:
        self._a.data, self._b.data, self._c.data = a, b, c
        if self._adds:
            self._addend.data, self._operands.alpha, self._operands.beta = addend, alpha, beta
        if scales is not None:
            self._decoder.scales = scales
        if workspace:
            self._operands.workspace = workspace
            for matrix, offset in self._in_workspace:
                matrix.data = workspace + offset

    def _reserve(self, copy: View, *matrices: Matrix) -> None:
        self._in_workspace += [(matrix, self.workspace_bytes) for matrix in matrices]
        self.workspace_bytes += _rounded(prod(self._distinct(copy)) * copy.rows * copy.stride, LINE) * ELEMENT_BYTES

    def _describe(self, padding: Padding, source: View, copy: View) -> None:
        (inner, outer), vectors = self._distinct(copy), copy.cols // VECTOR
        lanes = min(WARP, 1 << (ceil(vectors / PAD_VECTORS) - 1).bit_length())
        across = ceil(vectors / (lanes * PAD_VECTORS))
        padding.source, padding.target, padding.col_stride = _matrix(source), _matrix(copy), source.col_stride
        padding.lanes, padding.across, padding.down, padding.inner = map(Divisor.of, (lanes, across, copy.rows, inner))
        padding.pieces = dividend(inner * outer * copy.rows * across, "pieces of rows to pad")
        padding.first_block = self._pad_blocks
        self._pad_blocks += ceil(padding.pieces * lanes / PAD_ENTRY.threads)

    def _distinct(self, view: View) -> tuple[int, int]:
        """Inner and outer items, a broadcast counted once."""
        inner, outer = (count if step else 1 for count, step in zip(self._batch, view.steps, strict=True))
        return inner, outer

    def _padded(self, view: View) -> View:
        """Long rows get whole lines, which TMA reads faster."""
        cols = _rounded(view.cols, VECTOR)
        stride = _rounded(cols, LINE if cols > LINE else VECTOR)
        inner_step = view.rows * stride
        outer_step = inner_step * self._distinct(view)[0]
        return View(view.rows, cols, stride, 1, (inner_step * bool(view.steps[0]), outer_step * bool(view.steps[1])))


def _rounded(count: int, unit: int) -> int:
    return count + -count % unit


def _matrix(view: View) -> Matrix:
    stride = view.stride if view.rows > 1 else _rounded(view.cols, VECTOR)  # a single row may have any
    return Matrix(None, stride, view.rows, view.cols, *view.steps)
