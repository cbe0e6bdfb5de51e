"""The GPU worker's side of a trial: load, check, time."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from cute_gemm.errors import SetupError
from cute_gemm.families import estimate_us
from cute_gemm.gemm import Gemm, Prepared
from cute_gemm.ops.tensors import launch, plain_call
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.driver import read_gpu
from tuner.builder import Built
from tuner.limits import least_possible_us
from tuner.measure.check import Check, Product, Verdict
from tuner.measure.timing import Stopwatch
from tuner.trial import Status, Trial


def product_of(built: Built, form: Form, device: int) -> Product:
    """Worked out once for the check's output and once for a contiguous one: a graph captures hundreds of calls."""
    assert built.binary is not None
    gemm, by_strides = Gemm(built.config, form, built.binary, device), {}

    def product(a: Tensor, b: Tensor, c: Tensor) -> None:
        if (strides := c.stride()) not in by_strides:
            by_strides[strides] = Prepared(gemm, plain_call(a, b, c))
        launch(by_strides[strides], a.data_ptr(), b.data_ptr(), c, 0, device, 1, 1)

    return product


def use_device(device: int) -> None:
    if not (torch.version.cuda and torch.cuda.is_available()):
        raise SetupError(f"there is a GPU, but torch {torch.__version__} cannot use it; install a CUDA 13 build")
    torch.cuda.set_device(device)


class Rig:
    def __init__(self, problem: Problem, device: int) -> None:
        use_device(device)
        self._problem, self._device, self._gpu = problem, device, read_gpu(device)
        self._generator = torch.Generator("cuda").manual_seed(secrets.randbits(63))
        self.stopwatch = Stopwatch(problem, self._gpu, self._generator)

    def measure(self, builds: list[Built], rounds: int) -> list[Trial]:
        """Checks each build, and times those that pass against each other and cuBLAS."""
        products = [product_of(built, self._problem.form, self._device) for built in builds]
        trials = list(map(_judged, builds, self._verdicts(builds, products)))
        if passed := [index for index, trial in enumerate(trials) if trial.ok]:
            expected = [self._expected_us(builds[index]) for index in passed]
            timings, cublas, compiled = self.stopwatch.time([products[index] for index in passed], rounds, expected)
            for index, timing in zip(passed, timings, strict=True):
                trials[index] = self._plausible(
                    replace(trials[index], latency=timing, cublas=cublas, compiled=compiled)
                )
        return trials

    def _verdicts(self, builds: list[Built], products: list[Product]) -> Iterator[Verdict]:
        """The builds share their operands and references, which cost more than the comparison."""
        check, accumulator = None, None
        for built, product in zip(builds, products, strict=True):
            # A workspace may still hold the last config's right answers.
            if not check or built.config.accumulator != accumulator or built.config.workspace_bytes(self._problem):
                check, accumulator = None, built.config.accumulator  # its memory is free for the next
                check = Check(self._problem, self._generator, accumulator)
            yield (verdict := check(product))
            check = None if verdict.fault else check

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
