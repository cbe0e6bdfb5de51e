"""What the fused functions have in common: a torch operator, and a quick way past it for eager calls."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.ops import eager
from cute_gemm.ops.checks import check_out
from cute_gemm.ops.operator import Operator
from cute_gemm.ops.tensors import overlap, same_elements, span_bytes, starts_aligned
from cute_gemm.ops.watchers import needs_gradient, watched

# Takes the result, and then the arguments.
Launch = Callable[..., object]


class Fused:
    """Both callbacks take the arguments of `schema`, whose tensors come first, the input at their head.

    `new_result` refuses bad ones, whose sizes may be symbolic, and makes the empty result: a tensor, or several.
    `plan` takes that result first. It gives a launch for all tensors of such shapes and strides, or None to have
    them made contiguous. `autograd` is the rest of `Operator`'s arguments.
    """

    def __init__(
        self,
        schema: str,
        new_result: Callable[..., Any],
        plan: Callable[..., Launch | None],
        *autograd: Any,
        in_place: bool = False,
    ) -> None:
        self._new_result, self._plan, self._in_place = new_result, plan, in_place
        self._tensor_count = schema.partition("->")[0].count("Tensor")
        self.operator = Operator(schema, lambda *arguments: self._run(arguments, None), new_result, *autograd)

    def __call__(self, *arguments: Any, out: Tensor | None = None) -> Any:
        tensors = (*arguments[: self._tensor_count], out)
        gradient, seen = needs_gradient(*tensors), watched(*tensors)
        return self.operator(arguments, out, gradient, seen) if gradient or seen else self._run(arguments, out)

    def _run(self, arguments: Sequence[Any], out: Tensor | None) -> Any:
        key = (self, *arguments[self._tensor_count :])
        for t in (*arguments[: self._tensor_count], out):
            key += (None,) if t is None else (t.shape, t.stride(), t.dtype, t.device, t.data_ptr() & 15)
        if routine := eager.routines.get(key):
            return routine(arguments, out)

        result = self._new_result(*arguments)
        first = result if isinstance(result, Tensor) else result[0]
        if out is not None:
            resized = out.shape != first.shape
            check_out(out, first.shape, first)
            if resized:
                return self._run(arguments, out)
            result = out
        if first.numel() == 0 or first.is_meta:
            return result
        if (launch := self._plan(result, *arguments)) is None:
            tidy = self._run([_contiguous(each) if isinstance(each, Tensor) else each for each in arguments], None)
            return tidy if out is None else out.copy_(tidy)
        routine = _allocating(launch, result) if out is None else self._writing(launch, out, arguments)
        return eager.remember(key, routine)(arguments, out)

    def _writing(self, launch: Launch, like: Tensor, given: Sequence[Any]) -> Callable[..., Tensor]:
        spans = [(index, span_bytes(t)) for index, t in enumerate(given) if isinstance(t, Tensor) and t.numel()]
        own_span = span_bytes(like)

        def run(arguments: Sequence[Any], out: Tensor) -> Tensor:
            for index, span in spans:
                operand = arguments[index]
                if not -span < operand.data_ptr() - out.data_ptr() < own_span:
                    continue
                if not (self._in_place and index == 0 and same_elements(operand, out)) and overlap(operand, out):
                    raise UsageError(eager.OVERLAP)
            torch.autograd.graph.increment_version(out)
            launch(out, *arguments)
            return out

        return run


def _allocating(launch: Launch, like: Any) -> Callable[..., Any]:
    several = not isinstance(like, Tensor)
    allocate, *others = map(eager.allocator, like if several else [like])

    def run(arguments: Sequence[Any], _: None) -> Any:
        result = (allocate(), *(other() for other in others)) if several else allocate()
        launch(result, *arguments)
        return result

    return run


def _contiguous(tensor: Tensor) -> Tensor:
    """And starting on 16 bytes."""
    return tensor.contiguous() if starts_aligned(tensor) else tensor.clone(memory_format=torch.contiguous_format)
