"""Whether a call must go through torch's dispatcher, which costs the host more than a launch."""

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

PLAIN = (Tensor, torch.nn.Parameter)


def watched(*tensors: Tensor | None) -> bool:
    """Whether something traces the call, or a tensor's memory, if it has any, is not simply its values."""
    if is_compiling() or _len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing():
        return True
    for tensor in tensors:
        # `is_grads_batched` makes tensors without memory that look plain.
        if tensor is not None and (
            type(tensor) not in PLAIN or tensor.is_neg() or tensor._is_zerotensor() or not _has_storage(tensor)
        ):
            return True
    return forward_ad._current_level >= 0


def needs_gradient(*tensors: Tensor | None) -> bool:
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False
