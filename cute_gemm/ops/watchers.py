"""Whether a call must go through torch's dispatcher, which costs the host more than a launch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from cute_gemm.errors import UsageError
from cute_gemm.ops.checks import check_out

PLAIN = (Tensor, torch.nn.Parameter)


def watched(*tensors: Tensor | None) -> bool:
    """Whether something traces the call, or a tensor's memory, if it has any, is not simply its values."""
    if is_compiling() or _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing():
        return True
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in PLAIN or tensor.is_neg() or tensor._is_zerotensor()):
            return True
    return forward_ad._current_level >= 0


def needs_gradient(*tensors: Tensor | None) -> bool:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def through_dispatcher(
    operator: Callable[..., Any], arguments: Sequence[Any], out: Tensor | None, gradient: bool
) -> Any:
    if gradient and out is not None:
        raise UsageError("out= has no backward pass, as in torch; leave it out, or call under torch.no_grad()")
    refuse_forward_mode()
    result = operator(*arguments)
    if out is None:
        return result
    check_out(out, result.shape, result)
    return out.copy_(result)


def refuse_forward_mode() -> None:
    if forward_ad._current_level >= 0:
        raise UsageError("there is no forward-mode derivative")
