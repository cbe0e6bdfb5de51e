"""What the fused functions have in common: a torch operator, and a quick way past it for eager calls."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from cute_gemm.errors import UsageError
from cute_gemm.ops import eager
from cute_gemm.ops.checks import check_out
from cute_gemm.ops.operator import library
from cute_gemm.ops.tensors import overlap, same_elements, span_bytes, starts_aligned
from cute_gemm.ops.watchers import needs_gradient, through_dispatcher, watched

# Takes the result, and then the arguments.
Launch = Callable[..., object]


class Fused:
    """Each callback takes the arguments of `schema`, of which the first is the input.

    `new_result` refuses bad ones, whose sizes may be symbolic, and makes the empty result: a tensor, or several.
    `plan` takes that result first. It gives a launch for all tensors of such shapes and strides, or None to have
    them made contiguous. Without a `backward`, which takes the result's gradient first, gradients are refused.
    """

    def __init__(
        self,
        schema: str,
        new_result: Callable[..., Any],
        plan: Callable[..., Launch | None],
        backward: Callable[..., Sequence[Tensor | None]] | None = None,
        *,
        in_place: bool = False,
    ) -> None:
        self._new_result, self._plan, self._in_place = new_result, plan, in_place
        self._name, self._differentiable = library.define(schema, tags=torch.Tag.pt2_compliant_tag), bool(backward)
        self.operator = getattr(torch.ops.cute_gemm, self._name).default
        library.impl(self._name, lambda *arguments: self._run(arguments, None), "CompositeExplicitAutograd")
        library.impl(self._name, new_result, "Meta")
        if backward:
            _register_backward(self.operator, backward)
        else:  # for vmap and for exported graphs, where no call shows that a gradient is needed
            torch.library.register_autograd(self.operator, self._refuse_gradient, lib=library)

    def __call__(self, *arguments: Any, out: Tensor | None = None) -> Any:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        gradient = needs_gradient(*tensors, out)
        if not (gradient or watched(*tensors, out)):
            return self._run(arguments, out)
        if gradient and not self._differentiable and out is None:
            self._refuse_gradient()
        return through_dispatcher(self.operator, arguments, out, gradient)

    def _refuse_gradient(self, *_: object) -> NoReturn:
        raise UsageError(f"{self._name} has no backward pass; detach its operands, or call under torch.no_grad()")

    def _run(self, arguments: Sequence[Any], out: Tensor | None) -> Any:
        key: Any = (self, out is None, *[
            (t.shape, t.stride(), t.dtype, t.device, t.data_ptr() & 15) if isinstance(t, Tensor) else t
            for t in (*arguments, out)
        ])  # fmt: skip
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


def _register_backward(operator: Any, backward: Callable[..., Sequence[Tensor | None]]) -> None:
    """For a schema whose tensors come first."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*(each for each in inputs if isinstance(each, Tensor)))
        ctx.others = [each for each in inputs if not isinstance(each, Tensor)]

    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *backward(grad, *ctx.saved_tensors, *ctx.others), *(None for _ in ctx.others)

    torch.library.register_autograd(operator, gradients, setup_context=remember, lib=library)
