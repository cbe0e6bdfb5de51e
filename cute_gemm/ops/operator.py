"""A function as a torch operator, for autograd, torch.compile and whatever else must see each call."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from cute_gemm.errors import UsageError
from cute_gemm.ops.checks import check_out

Backward = Callable[..., tuple[Tensor | None, ...]]
Remember = Callable[[Any, tuple[Any, ...], Any], None]

_library = torch.library.Library("cute_gemm", "DEF")


class Operator:
    """`run` and `new_result` take the arguments of `schema`. The second makes the result without filling it.

    `backward` and `remember` are `register_autograd`'s two functions. Without the first, gradients are refused.
    """

    def __init__(
        self,
        schema: str,
        run: Callable[..., Any],
        new_result: Callable[..., Any],
        backward: Backward | None = None,
        remember: Remember = lambda ctx, inputs, output: None,
        tags: Sequence[torch.Tag] = (),
    ) -> None:
        self._name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
        self._differentiable = backward is not None
        self.dispatched = getattr(torch.ops.cute_gemm, self._name).default
        _library.impl(self._name, run, "CompositeExplicitAutograd")
        _library.impl(self._name, new_result, "Meta")
        # Under vmap and in exported graphs, no call shows that a gradient is needed. The refusal then comes late.
        backward = backward or self._refuse_gradient
        torch.library.register_autograd(self.dispatched, backward, setup_context=remember, lib=_library)

        def forward(ctx: Any, *inputs: Any) -> Any:
            result = run(*inputs)
            remember(ctx, inputs, result)
            return result

        # The same autograd without the dispatcher, under which a training step waits for the host.
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._eager: Any = type(self._name, (torch.autograd.Function,), methods)

    def __call__(self, arguments: Sequence[Any], out: Tensor | None, gradient: bool, watched: bool) -> Any:
        """For a call that needs a gradient, or is watched, or both."""
        if gradient and out is not None:
            raise UsageError("out= has no backward pass, as in torch; leave it out, or call under torch.no_grad()")
        if gradient and not self._differentiable:
            self._refuse_gradient()
        if not watched:
            return self._eager.apply(*arguments)
        if forward_ad._current_level >= 0:
            raise UsageError("there is no forward-mode derivative")
        result = self.dispatched(*arguments)
        if out is None:
            return result
        check_out(out, result.shape, result)
        return out.copy_(result)

    def _refuse_gradient(self, *_: object) -> NoReturn:
        raise UsageError(f"{self._name} has no backward pass; detach its operands, or call under torch.no_grad()")
