"""Is a kernel's result right? Every element is judged, against fp32 and against cuBLAS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cute_gemm.ops.tensors import TORCH_DTYPES
from cute_gemm.problem import Problem
from tuner.limits import GUARD_ROWS, frame_extents
from tuner.measure.bounds import error_bound, fused_with_bound
from tuner.measure.fused import FusedWeight
from tuner.measure.weights import Quantized, Right, dense, memory

# Reads A (M, K) and B (N, K), and writes C (M, N). A batch is a leading dimension of all three.
Product = Callable[[Tensor, Right, Tensor], object]


@dataclass(frozen=True)
class Verdict:
    fault: str | None
    error: float  # |out - fp32| / |fp32|, in Frobenius norms
    cublas_error: float
    bound_used: float  # by the worst element; 1 is the limit


@contextmanager
def full_precision() -> Iterator[None]:
    """Keeps TF32 and 16-bit split-K sums out of the references, or they could be the wrong side."""
    backend = torch.backends.cuda.matmul
    flags = ("allow_tf32", "allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
    before = {flag: getattr(backend, flag) for flag in flags}
    try:
        for flag in flags:
            setattr(backend, flag, False)
        yield
    finally:
        for flag, value in before.items():
            setattr(backend, flag, value)


def relative_error(found: Tensor, exact: Tensor) -> float:
    return float((found - exact).norm() / exact.norm())


class Reference:
    """The product of a and the transpose of b, in fp32 and by cuBLAS. For a fused op, eager torch stands for that."""

    def __init__(self, a: Tensor, b: Right, accumulator: str = "fp32") -> None:
        with full_precision():
            if isinstance(b, FusedWeight):
                (self._exact, self._bound), self._cublas = fused_with_bound(a, b, accumulator), b.in_torch(a).float()
            else:
                b = dense(b)
                self._exact, self._cublas = torch.matmul(a.float(), b.float().mT), torch.matmul(a, b.mT).float()
                self._bound = error_bound(a, b, self._exact, accumulator)
        self._norm, self._cublas_error = float(self._exact.norm()), relative_error(self._cublas, self._exact)

    def judge(self, out: Tensor) -> Verdict:
        out = out.float()
        difference = out - self._exact
        error = float(difference.norm()) / self._norm
        used = difference.abs_().div_(self._bound)
        fault = _worst(used, out, self._exact, "fp32")
        # cuBLAS may itself be one bound from the truth.
        fault = fault or _worst((out - self._cublas).abs_().div_(self._bound).div_(2), out, self._cublas, "cuBLAS")
        return Verdict(fault, error, self._cublas_error, float(used.max()))


def _worst(used: Tensor, out: Tensor, expected: Tensor, reference: str) -> str | None:
    if float(used.max()) <= 1:  # false for NaN, the mark of an element never written
        return None
    index = tuple(map(int, torch.unravel_index(used.nan_to_num(nan=torch.inf).argmax().cpu(), out.shape)))
    return (
        f"{int((~(used <= 1)).sum()):,} of {used.numel():,} elements are outside the bound; "
        f"C{list(index)} is {float(out[index]):.6g} where {reference} gives {float(expected[index]):.6g}"
    )


def random_operands(problem: Problem, generator: torch.Generator) -> tuple[Tensor, Right]:
    """A as (M, K) and B as (N, K), stored in the problem's layout. A batch of over 1 comes in front."""
    leading = [problem.batch] * (problem.batch > 1)

    def operand(rows: int, transposed: bool) -> Tensor:
        shape = (*leading, problem.k, rows) if transposed else (*leading, rows, problem.k)
        stored = torch.randn(shape, dtype=TORCH_DTYPES[problem.dtype], device=generator.device, generator=generator)
        return stored.mT if transposed else stored

    a, b = operand(problem.m, problem.form.transposed("A")), operand(problem.n, problem.form.transposed("B"))
    if problem.form.fusion:
        return FusedWeight.with_input(problem.op, a, b, generator)
    return a, Quantized.of(b) if problem.op == "nf4" else b


def new_output(a: Tensor, b: Right) -> Tensor:
    """A contiguous C."""
    if isinstance(b, FusedWeight):
        return a.new_empty(*a.shape[:-1], b.cols, dtype=b.dtype)
    return a.new_empty(*a.shape[:-1], dense(b).shape[-2])


class Check:
    """Runs products on one draw of random operands, into an output that is poisoned inside and all around."""

    def __init__(self, problem: Problem, generator: torch.Generator, accumulator: str = "fp32") -> None:
        self._operands = a, b = random_operands(problem, generator)
        self._copies = [(tensor, tensor.clone()) for tensor in (a, *memory(b))]
        self._reference = Reference(a, b, accumulator)
        self._frame = a.new_empty((*a.shape[:-2], *frame_extents(problem)), dtype=TORCH_DTYPES[problem.dtype])
        self._out = self._frame[..., GUARD_ROWS:-GUARD_ROWS, : problem.cols]

    def __call__(self, product: Product) -> Verdict:
        """After a fault, the operands may be spoilt."""
        self._frame.fill_(torch.nan)
        product(*self._operands, self._out)
        verdict = self._reference.judge(self._out)
        self._out.fill_(torch.nan)
        if self._frame.isnan().all() and all(torch.equal(*pair) for pair in self._copies):
            return verdict
        return replace(verdict, fault="it wrote outside the output")
