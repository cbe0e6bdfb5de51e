"""A fused op's B, with all else that the op needs, and torch's own way to the same result."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cute_gemm import reference
from cute_gemm.plan import Extra, Fp8Scales, Norm
from cute_gemm.problem import FP8, FP8_VECTOR, NORM, SWIGLU

EPS = 1e-6


@dataclass(frozen=True, eq=False)
class FusedWeight:
    op: str
    dense: Tensor
    vectors: tuple[Tensor, ...]  # the norm's weights, or the scales of A and B as (M, 1) and (1, N)
    dtype: torch.dtype  # of C
    padded: tuple[Tensor, ...] = ()  # an FP8 B and its scales, with the N that torch needs: a multiple of 16

    @classmethod
    def with_input(cls, op: str, a: Tensor, b: Tensor, generator: torch.Generator) -> tuple[Tensor, "FusedWeight"]:
        """From operands of unit variance. Rows get sizes of their own, so that one row's factor fits no other."""
        dtype, k = a.dtype, a.shape[-1]

        def sizes(*shape: int) -> Tensor:
            return a.new_empty(shape, dtype=dtype).uniform_(0.5, 2, generator=generator)

        b.mul_(k**-0.5)  # the sums then lie where an activation bends
        if op == NORM:
            return a.mul_(sizes(len(a), 1)), cls(op, b, (sizes(k),), dtype)
        if op != FP8:
            return a, cls(op, b, (), dtype)
        n = len(b)
        a, scale_a = reference.quantize_rowwise(a * sizes(len(a), 1))
        b, scale_b = reference.quantize_rowwise(functional.pad(b * sizes(n, 1), (0, 0, 0, -n % FP8_VECTOR)))
        return a, cls(op, b[:n], (scale_a[:, None], scale_b[None, :n]), dtype, (b.t(), scale_b[None]))

    @property
    def cols(self) -> int:
        return self.dense.shape[-2] // (2 if self.op == SWIGLU else 1)

    def extra(self) -> Extra | None:
        addresses = [vector.data_ptr() for vector in self.vectors]
        return Norm(addresses[0], EPS) if self.op == NORM else Fp8Scales(*addresses) if self.op == FP8 else None

    def in_torch(self, a: Tensor) -> Tensor:
        """As a user of torch would write it."""
        if self.op == FP8:
            b, scale_b = self.padded
            return torch._scaled_mm(a, b, self.vectors[0], scale_b, out_dtype=self.dtype)[:, : len(self.dense)]
        if self.op == NORM:
            return functional.linear(functional.rms_norm(a, a.shape[-1:], self.vectors[0], EPS), self.dense)
        return reference.activate(torch.matmul(a, self.dense.mT), self.op)

    def wide_operands(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """In fp32, such that their product is the result but for any activation."""
        a, b = a.float(), self.dense.float()
        if self.op == FP8:
            return a * self.vectors[0], b * self.vectors[1].t()
        return reference.rms_norm(a, self.vectors[0], EPS) if self.op == NORM else a, b
