"""A product in fp32, and how far from it each element of a right result may lie."""

from math import ceil, sqrt

import torch
from torch import Tensor

from cute_gemm import reference
from cute_gemm.layout.mma import ATOM
from cute_gemm.problem import ACTIVATIONS, FP8, NORM, SWIGLU
from tuner.measure.fused import FusedWeight

STEEPEST = 1.13  # slope of any activation
APPROXIMATION = 1e-5  # relative, of an activation's own arithmetic
FP8_PRECISION, FP8_RUN = 2**-13, 128  # of FP8 wgmma's running sums, and the terms in one
DEVIATIONS = 4  # times the root of the terms' squared worst cases, which is some nine standard deviations


def error_bound(a: Tensor, b: Tensor, exact: Tensor, accumulator: str, dtype: torch.dtype | None = None) -> Tensor:
    """For operands of independent values around zero. The result has `dtype`, or else a's."""
    k = a.shape[-1]
    additions = ceil(k / ATOM[2])
    if accumulator == "fp32":
        # Tensor cores truncate, so their errors add up. The 16 covers those inside one instruction.
        drift = (additions + 16) * torch.finfo(torch.float32).eps
    else:
        # fp16 sums are rounded to nearest, so their errors make a random walk.
        drift = sqrt(additions) * torch.finfo(torch.float16).eps
    # A running sum strays from the straight line to its end by about the root of its terms' squares.
    a_norms, b_norms = (operand.norm(dim=-1, keepdim=True, dtype=torch.float32) for operand in (a, b))
    stray: Tensor = a_norms * (b_norms.mT / sqrt(k))
    return drift * (exact.abs() + 2 * stray) + _rounding(exact, dtype or a.dtype)


def fused_with_bound(a: Tensor, weight: FusedWeight, accumulator: str) -> tuple[Tensor, Tensor]:
    """Torch and the dense configs round between their two kernels, and the bound allows for that."""
    a, b = weight.wide_operands(a)
    sums = torch.matmul(a, b.mT)
    bound = error_bound(a, b, sums, accumulator, weight.dtype)
    if weight.op not in ACTIVATIONS:  # each term has an error of its own
        worst = {NORM: torch.finfo(weight.dtype).eps / 2, FP8: FP8_PRECISION * sqrt(FP8_RUN)}[weight.op]
        return sums, bound + DEVIATIONS * worst * torch.matmul(a.square(), b.square().mT).sqrt()

    exact = reference.activate(sums, weight.op)
    if weight.op == SWIGLU:
        (gate, up), (gate_bound, up_bound) = sums.chunk(2, -1), bound.chunk(2, -1)
        gate = reference.activate(gate, "silu")
        gate_bound = STEEPEST * gate_bound + _rounding(gate, weight.dtype)
        bound = gate_bound * (up.abs() + up_bound) + gate.abs() * up_bound
    else:
        bound = STEEPEST * bound
    return exact, bound + APPROXIMATION * exact.abs() + _rounding(exact.abs() + bound, weight.dtype)


def _rounding(values: Tensor, dtype: torch.dtype) -> Tensor:
    output = torch.finfo(dtype)
    return output.eps / 2 * (values.abs() + output.smallest_normal)
