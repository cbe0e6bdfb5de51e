"""torch's shapes and strides as a `Call`: vectors, broadcasting, and batches folded as far as they go."""

from typing import NamedTuple

from torch import Tensor

from cute_gemm.call import Call, View
from cute_gemm.ops.tensors import DTYPE_NAMES, starts_aligned


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in each tensor


def call_of(input: Tensor, other: Tensor, result: Tensor, addend: Tensor | None, *, scaled: bool) -> Call | None:
    """None if no kernel can walk these strides. The tensors' shapes agree, and none is empty."""
    outputs = [result] if addend is None else [result, addend.expand(result.shape)]
    if other.ndim == 1:
        other, outputs = other[:, None], [each.unsqueeze(-1) for each in outputs]
    if input.ndim == 1:
        input, outputs = input[None], [each.unsqueeze(-2) for each in outputs]
    (*batch, m, n), k = outputs[0].shape, input.shape[-1]
    tensors = [input.expand(*batch, m, k), other.mT.expand(*batch, n, k), *outputs]

    # Rows are one more axis along which B does not move, so a batch that shares B may join them.
    strides = [list(tensor.stride()[:-1]) for tensor in tensors]
    strides[1][-1] = 0
    axes = _merged([Axis(size, tuple(steps)) for size, *steps in zip((*batch, m), *strides, strict=True)])
    single = Axis(1, (0,) * len(tensors))
    rows = axes.pop(0) if axes and axes[0].strides[1] == 0 else single
    if len(axes) > 2 or (n > 1 and outputs[0].stride(-1) != 1):
        return None
    inner, outer, *_ = *axes, single, single

    def view(index: int, tensor: Tensor) -> View:
        count, stride = (n, tensor.stride(-2)) if index == 1 else (rows.size, rows.strides[index])
        steps = (inner.strides[index], outer.strides[index])
        return View(count, tensor.shape[-1], stride, tensor.stride(-1), steps, starts_aligned(tensor))

    a, b, c, *added = map(view, range(len(tensors)), tensors)
    return Call(DTYPE_NAMES[input.dtype], a, b, c, (inner.size, outer.size), next(iter(added), None), scaled)


class Rows(NamedTuple):
    views: list[View]
    batch: tuple[int, int]


def rows_of(*tensors: Tensor) -> Rows | None:
    """Tensors of one shape, row by row. None unless their columns are adjacent and three strides lead to each row."""
    *leading, cols = tensors[0].shape
    axes = _merged([Axis(size, tuple(tensor.stride(axis) for tensor in tensors)) for axis, size in enumerate(leading)])
    if len(axes) > 3 or (cols > 1 and any(tensor.stride(-1) != 1 for tensor in tensors)):
        return None
    rows, inner, outer, *_ = axes + [Axis(1, (0,) * len(tensors))] * 3
    views = [
        View(rows.size, cols, rows.strides[i], 1, (inner.strides[i], outer.strides[i]), starts_aligned(tensor))
        for i, tensor in enumerate(tensors)
    ]
    return Rows(views, (inner.size, outer.size))


def _merged(axes: list[Axis]) -> list[Axis]:
    """The innermost first, with neighbours joined where every tensor steps evenly through both."""
    merged: list[Axis] = []
    for axis in reversed([axis for axis in axes if axis.size > 1]):
        if merged and axis.strides == tuple(stride * merged[-1].size for stride in merged[-1].strides):
            merged[-1] = Axis(merged[-1].size * axis.size, merged[-1].strides)
        else:
            merged.append(axis)
    return merged
