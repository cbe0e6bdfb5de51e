"""The arguments of a call's launches, worked out once. Only addresses and factors change from call to call."""

from dataclasses import replace
from math import ceil, prod
from typing import Any, NamedTuple

from cute_gemm.call import Call, View
from cute_gemm.copies import PAD_ENTRY, PAD_SOURCE, PAD_VECTORS, dequantizing
from cute_gemm.families import FAMILIES, Config
from cute_gemm.layout.algebra import WARP
from cute_gemm.layout.banks import LINE_BYTES
from cute_gemm.problem import CODES, ELEMENT_BYTES, FP8, NORM, SWIGLU, VECTOR, Form
from cute_gemm.rowwise import rowwise
from cute_gemm.runtime.arguments import Divisor, Matrix, Operands, Padding, Paddings, Scales, Step, TileOrder, dividend

LINE = LINE_BYTES // ELEMENT_BYTES


class Norm(NamedTuple):
    weights: int  # an address
    eps: float


class Fp8Scales(NamedTuple):
    a: int  # addresses
    b: int


Extra = Scales | Norm | Fp8Scales  # what an op needs beside its matrices


class Plan:
    """An operand that the kernel cannot read where it lies is first copied into the workspace.

    Unaligned rows are padded there. For a dense kernel, NF4 weights are dequantised there, A is normalised there,
    and a product waits there for SwiGLU's gate.
    """

    def __init__(self, config: Config, form: Form, call: Call, capacity: int) -> None:
        assert form.aligned <= call.c.aligned
        assert (form.addend, form.fusion) == (call.form.addend, call.fusion)
        family = FAMILIES[config.family]
        problem, helped = family.own_part(call.problem), family.needs_copy(call.problem.op)
        self.workspace_bytes = config.workspace_bytes(problem)
        self.before: list[Step] = []
        self.after: list[Step] = []
        self._batch = (2, 1) if problem.op == SWIGLU else call.batch
        self._in_workspace: list[tuple[Matrix, int]] = []

        views = _as_read(call, form, helped)
        padded = {name: self._padded(view) for name, view in views.items() if name != "c" and not view.aligned}
        operands = Operands(
            **{name: _matrix(view) for name, view in (views | padded).items()},
            order=TileOrder(inner=Divisor.of(call.batch[0])),
            k=call.a.cols,
        )
        operands.a_scales.step, operands.b_scales.step = call.scale_steps
        self.launch = family.launch(config, problem, form, operands, capacity)

        # Where each of the caller's values goes: into the kernel's arguments, or into those of another step.
        self._operands = self.launch.operands
        self._extra: Any = self._operands
        self._homes = {name: getattr(self._operands, name) for name in ("a", "b", "c", "addend", "norm_weights")}
        if padded:
            self._pad(views, padded)
        if helped:
            self._help(call, views)
        self._a, self._b, self._c, self._addend, self._norm_weights = self._homes.values()
        self._adds = form.addend != "none"

    def bind(
        self, a: int, b: int, c: int, addend: int, workspace: int, alpha: float, beta: float, extra: Extra | None
    ) -> None:
        self._a.data, self._b.data, self._c.data = a, b, c
        if self._adds:
            self._addend.data, self._operands.alpha, self._operands.beta = addend, alpha, beta
        if extra is not None:
            self._bind_extra(extra)
        if workspace:
            self._operands.workspace = workspace
            for matrix, offset in self._in_workspace:
                matrix.data = workspace + offset

    def _bind_extra(self, extra: Extra) -> None:
        if isinstance(extra, Norm):
            self._norm_weights.data, self._extra.eps = extra
        elif isinstance(extra, Fp8Scales):
            self._extra.a_scales.data, self._extra.b_scales.data = extra
        else:
            self._extra.scales = extra

    def _pad(self, views: dict[str, View], padded: dict[str, View]) -> None:
        paddings, blocks = Paddings(), 0
        for padding, (name, copy) in zip(paddings.each, padded.items(), strict=False):
            padding.first_block = blocks
            blocks += self._describe(padding, views[name], copy)
            self._divert(name, copy, padding.target, padding.source)
        for unused in paddings.each[len(padded) :]:
            unused.first_block = blocks
        self.before.append(Step(PAD_SOURCE, PAD_ENTRY, (blocks, 1), paddings))

    def _help(self, call: Call, views: dict[str, View]) -> None:
        """Adds the kernel that does what a dense one leaves undone."""
        if call.fusion == SWIGLU:
            half = replace(views["c"], cols=call.c.cols)
            step = rowwise("Gate", call.dtype, half, half, call.c)
            self._in_workspace.append((step.arguments.other, self.workspace_bytes + half.cols * ELEMENT_BYTES))
            self._divert("c", views["c"], step.arguments.input, step.arguments.out)
            self.after.append(step)
            return
        if call.fusion == NORM:
            step = rowwise("Normalize", call.dtype, call.a, call.norm_weights, views["a"])
            self._divert("a", views["a"], step.arguments.out, step.arguments.input)
            self._homes["norm_weights"] = step.arguments.other
        else:
            step = dequantizing(call.b.rows, call.b.cols, call.dtype)
            self._divert("b", call.b, step.arguments.out, step.arguments.codes)
        self._extra = step.arguments
        self.before.insert(0, step)

    def _divert(self, name: str, copy: View, near_end: Matrix, far_end: Matrix) -> None:
        """Puts a step between the caller's matrix and its present home. The two then meet in the workspace."""
        self._in_workspace += [(matrix, self.workspace_bytes) for matrix in (near_end, self._homes[name])]
        self.workspace_bytes += _rounded(prod(self._distinct(copy)) * copy.rows * copy.stride, LINE) * ELEMENT_BYTES
        self._homes[name] = far_end

    def _describe(self, padding: Padding, source: View, copy: View) -> int:
        """Returns the blocks that it takes."""
        (inner, outer), vectors = self._distinct(copy), copy.cols // VECTOR
        lanes = min(WARP, 1 << (ceil(vectors / PAD_VECTORS) - 1).bit_length())
        across = ceil(vectors / (lanes * PAD_VECTORS))
        padding.source, padding.target, padding.col_stride = _matrix(source), _matrix(copy), source.col_stride
        padding.lanes, padding.across, padding.down, padding.inner = map(Divisor.of, (lanes, across, copy.rows, inner))
        padding.pieces = pieces = dividend(inner * outer * copy.rows * across, "pieces of rows to pad")
        return ceil(pieces * lanes / PAD_ENTRY.threads)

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


def _as_read(call: Call, form: Form, helped: bool) -> dict[str, View]:
    """The matrices of `Operands`, in 16-bit elements and as they are stored, before any padding."""
    a, b, c, op = call.a, call.b, call.c, call.problem.op
    addend = replace(call.addend, rows=1) if call.addend and form.addend == "row" else call.addend
    if op == "nf4" and not helped:
        b = View.contiguous(b.rows, b.cols).packed(CODES)
    elif op == FP8:
        a, b = a.packed(2), b.packed(2)
    elif op == NORM and helped:
        a = View.contiguous(a.rows, a.cols)
    elif op == SWIGLU and helped:
        c = View.contiguous(c.rows, b.rows)
    elif op == SWIGLU:
        b, addend = b.halves(), addend and addend.T.halves().T
    views = {"a": a.T if form.transposed("A") else a, "b": b.T if form.transposed("B") else b, "c": c}
    others = {"addend": addend, "norm_weights": None if helped else call.norm_weights}
    return views | {name: view for name, view in others.items() if view}


def _rounded(count: int, unit: int) -> int:
    return count + -count % unit


def _matrix(view: View) -> Matrix:
    stride = view.stride if view.rows > 1 else _rounded(view.cols, VECTOR)  # a single row may have any
    return Matrix(None, stride, view.rows, view.cols, *view.steps)
