"""The GPU worker's side of a trial: load, check, time."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from cute_gemm.call import Call, View
from cute_gemm.families import FAMILIES, estimate_us
from cute_gemm.gemm import Gemm, Prepared
from cute_gemm.ops.tensors import DTYPE_NAMES, launch, require_cuda_torch, starts_aligned
from cute_gemm.problem import NORM, Problem
from cute_gemm.runtime.driver import read_gpu
from tuner.builder import Built
from tuner.limits import least_possible_us
from tuner.measure.check import Check, Product, Verdict
from tuner.measure.fused import FusedWeight
from tuner.measure.timing import Stopwatch, fastest
from tuner.measure.weights import Right, dense, extra, memory
from tuner.trial import Status, Trial


def product_of(gemm: Gemm) -> Product:
    """By exactly this kernel, and worked out once for each kind of output: a graph captures hundreds of calls."""
    by_strides: dict[tuple[int, ...], Prepared] = {}

    def product(a: Tensor, b: Right, c: Tensor) -> None:
        if (strides := c.stride()) not in by_strides:
            by_strides[strides] = Prepared(gemm, plain_call(a, b, c))
        launch(by_strides[strides], a.data_ptr(), memory(b)[0].data_ptr(), c, 0, gemm.device, 1, 1, extra(b))

    return product


def plain_call(a: Tensor, b: Right, c: Tensor) -> Call:
    items = len(c) if c.ndim == 3 else 1

    def view(tensor: Tensor) -> View:
        (*_, rows, cols), strides = tensor.shape, tensor.stride()
        return View(rows, cols, strides[-2], strides[-1], (strides[0] * (items > 1), 0), starts_aligned(tensor))

    call = Call(DTYPE_NAMES[c.dtype], view(a), view(dense(b)), view(c), (items, 1))
    if isinstance(b, FusedWeight):
        return replace(call, fusion=b.op, norm_weights=View.for_all_rows(a.shape[-1]) if b.op == NORM else None)
    return call if isinstance(b, Tensor) else replace(call, blocksize=b.weight.blocksize)


def use_device(device: int) -> None:
    require_cuda_torch()
    torch.cuda.set_device(device)


class Rig:
    def __init__(self, problem: Problem, device: int) -> None:
        use_device(device)
        self._problem, self._device, self._gpu = problem, device, read_gpu(device)
        self._generator = torch.Generator("cuda").manual_seed(secrets.randbits(63))
        self.stopwatch = Stopwatch(problem, self._gpu, self._generator)

    def measure(self, builds: list[Built], rounds: int) -> list[Trial]:
        """Checks each build, and times those that pass against each other and cuBLAS."""
        products = list(map(self._product, builds))
        trials = list(map(_judged, builds, self._verdicts(builds, products)))
        if passed := [index for index, trial in enumerate(trials) if trial.ok]:
            expected = [self._expected_us(builds[index]) for index in passed]
            timings, cublas, rivals = self.stopwatch.time([products[index] for index in passed], rounds, expected)
            for index, timing in zip(passed, timings, strict=True):
                trial = replace(trials[index], latency=timing, cublas=cublas)
                trials[index] = self._plausible(
                    replace(trial, compiled=fastest(rivals), rival_as_given=rivals[0]) if rivals else trial
                )
        return trials

    def _product(self, built: Built) -> Product:
        assert built.binary is not None
        return product_of(Gemm(built.config, self._problem.form, built.binary, self._device))

    def _verdicts(self, builds: list[Built], products: list[Product]) -> Iterator[Verdict]:
        """The builds share their operands and references, which cost more than the comparison."""
        check, accumulator = None, None
        for built, product in zip(builds, products, strict=True):
            # A workspace may still hold the last config's right answers.
            if not check or built.config.accumulator != accumulator or self._has_workspace(built):
                check, accumulator = None, built.config.accumulator  # its memory is free for the next
                check = Check(self._problem, self._generator, accumulator)
            yield (verdict := check(product))
            check = None if verdict.fault else check

    def _has_workspace(self, built: Built) -> bool:
        return (
            FAMILIES[built.config.family].needs_copy(self._problem.op)
            or built.config.workspace_bytes(self._problem) > 0
        )

    def _expected_us(self, built: Built) -> float:
        known = built.trial.latency
        return known.median if known else estimate_us(built.config, self._problem, self._gpu)

    def _plausible(self, trial: Trial) -> Trial:
        least = least_possible_us(self._problem, self._gpu)
        if trial.timing.median >= least:
            return trial
        reason = f"timed at {trial.timing.median:.3g} us, but the hardware needs {least:.3g} us"
        return replace(trial, status=Status.IMPLAUSIBLE, reason=reason, latency=None)


def _judged(built: Built, verdict: Verdict) -> Trial:
    if verdict.fault:
        return replace(built.trial, status=Status.WRONG, reason=verdict.fault)
    passed = replace(built.trial, status=Status.OK)
    return replace(passed, error=verdict.error, cublas_error=verdict.cublas_error, bound_used=verdict.bound_used)


rig = lru_cache(maxsize=1)(Rig)
