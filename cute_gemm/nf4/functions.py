"""`dequantize` and `linear`. The dispatcher costs more than a launch, so it is skipped where nothing needs it."""

import torch
from torch import Tensor

from cute_gemm.families import Config
from cute_gemm.nf4 import eager, operators
from cute_gemm.nf4.weight import Weight, as_weight
from cute_gemm.ops.checks import check_tensors
from cute_gemm.ops.products import autocast, config_name
from cute_gemm.ops.watchers import needs_gradient, watched


def dequantize(weight: Weight, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The dense matrix in fp16 or bf16, equal to bitsandbytes'."""
    return operators.dense(as_weight(weight).packed, dtype)


def linear(input: Tensor, weight: Weight, bias: Tensor | None = None, *, config: str | Config | None = None) -> Tensor:
    """`F.linear(input, dequantize(weight, input.dtype), bias)`, with the weights decoded inside the product.

    `config` is a name from a report. Without one, the tuned winner runs, or else the cost model's choice.
    """
    packed = as_weight(weight).packed
    check_tensors(input=input, bias=bias)
    if torch.is_autocast_enabled():
        input, bias = autocast(input, bias)
    gradient, seen = needs_gradient(input, bias), watched(input, bias)
    if not (gradient or seen):
        return eager.linear(input, packed, bias, config_name(config))
    result: Tensor = operators.linear((input, bias, config_name(config), *packed), None, gradient, seen)
    return result
