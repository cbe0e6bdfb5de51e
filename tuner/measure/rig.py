"""The GPU worker's side of a trial: load, check, time."""

import secrets
from dataclasses import replace
from functools import lru_cache, partial

import torch

from cute_gemm.errors import SetupError
from cute_gemm.gemm import Gemm
from cute_gemm.ops.tensors import multiply
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.driver import read_gpu
from tuner.builder import Built
from tuner.limits import least_possible_us
from tuner.measure.check import Product, check
from tuner.measure.timing import Stopwatch
from tuner.trial import Status, Trial


def product_of(built: Built, form: Form, device: int) -> Product:
    assert built.binary is not None
    return partial(multiply, Gemm(built.config, form, built.binary, device))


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
        trials = [self._checked(built, product) for built, product in zip(builds, products, strict=True)]
        if passed := [index for index, trial in enumerate(trials) if trial.ok]:
            timings, cublas, compiled = self.stopwatch.time([products[index] for index in passed], rounds)
            for index, timing in zip(passed, timings, strict=True):
                trials[index] = self._plausible(
                    replace(trials[index], latency=timing, cublas=cublas, compiled=compiled)
                )
        return trials

    def _checked(self, built: Built, product: Product) -> Trial:
        verdict = check(product, self._problem, self._generator, built.config.accumulator)
        if verdict.fault:
            return replace(built.trial, status=Status.WRONG, reason=verdict.fault)
        return replace(
            built.trial,
            status=Status.OK,
            error=verdict.error,
            cublas_error=verdict.cublas_error,
            bound_used=verdict.bound_used,
        )

    def _plausible(self, trial: Trial) -> Trial:
        least = least_possible_us(self._problem, self._gpu)
        if trial.timing.median >= least:
            return trial
        reason = f"timed at {trial.timing.median:.3g} us, but the hardware needs {least:.3g} us"
        return replace(trial, status=Status.IMPLAUSIBLE, reason=reason, latency=None)


rig = lru_cache(maxsize=1)(Rig)
