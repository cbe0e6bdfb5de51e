"""The tuner's handle on the GPU. One illegal access poisons a CUDA context, so it lives in a worker."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cute_gemm.errors import CudaError, SetupError
from cute_gemm.problem import Problem
from cute_gemm.runtime.driver import device_uuid, read_gpu
from tuner.builder import Built
from tuner.counters import ncu
from tuner.crew import DEVICE, timer
from tuner.limits import least_possible_us
from tuner.trial import Rival, Status, Trial
from tuner.worker import Worker, WorkerDiedError

START_SECONDS = 300
COMPILE_SECONDS = 300  # torch.compile builds and times dozens of Triton kernels
BASE_SECONDS = 30
MAX_LOADS = 700  # configs in one process, since no kernel is ever unloaded
FAILURES = (CudaError, WorkerDiedError, TimeoutError)
SLOWEST = 200  # times the hardware's limit; slower than that counts as a hang


def _prepare(problem: Problem) -> None:
    from tuner.measure.rig import rig  # here, so that only the worker pays for torch

    rig.cache_clear()  # the last problem's operands go first
    try:
        rig(problem, DEVICE)
    except RuntimeError as error:
        raise SetupError(f"cannot time {problem}: {_first_line(error)}") from None


def _measure(problem: Problem, builds: list[Built], rounds: int) -> list[Trial]:
    from tuner.measure.rig import rig

    try:
        return rig(problem, DEVICE).measure(builds, rounds)
    except RuntimeError as error:  # torch's own classes would import torch in the parent
        if re.search("out of memory|ALLOC_FAILED", str(error)):  # no fault of the config's, and not to be recorded
            raise SetupError("the GPU is out of memory; free it, and the same command resumes") from None
        raise CudaError(_first_line(error)) from None


def _enlist_rival(problem: Problem, environment: Mapping[str, str]) -> Rival:
    os.environ.update(environment)
    from tuner.measure.rig import rig

    try:
        return rig(problem, DEVICE).stopwatch.enlist_rival()
    except SetupError as error:  # it is not installed, which is no reason to replace the worker
        return Rival(failure=str(error))


def _plainly[T](function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except Exception as error:  # of any class, and torch's own would import torch in the parent
        raise CudaError(f"{type(error).__name__}: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


class GpuWorker:
    def __init__(self, device: int, worker: Worker | None = None) -> None:
        self.device = device
        self._prepared: Problem | None = None
        self._loads = 0
        self._worker = worker or timer(device)
        # Two jobs that time at once both pick wrong winners.
        self._turn = FileLock(Path(tempfile.gettempdir()) / f"cute-gemm-{os.getuid()}-{device_uuid(device)}.lock")

    def prepare(self, problem: Problem) -> None:
        if self._loads > MAX_LOADS:
            self.clear()
        if not self._worker.running or problem != self._prepared:
            self._prepared = None
            try:
                self._call(_prepare, problem, timeout=START_SECONDS)
            except FAILURES as error:
                raise SetupError(f"cannot time {problem}: {error}") from None
            self._prepared = problem

    def measure(self, problem: Problem, builds: list[Built], rounds: int) -> list[Trial]:
        """Side by side, but for those that fault or hang."""
        self.prepare(problem)
        self._loads += len(builds)
        launch_seconds = SLOWEST * least_possible_us(problem, read_gpu(self.device)) / 1e6
        timeout = BASE_SECONDS + len(builds) * (1 + rounds * launch_seconds)
        try:
            return self._call(_measure, problem, builds, rounds, timeout=timeout)
        except FAILURES as error:
            status, reason = Status.TIMEOUT if isinstance(error, TimeoutError) else Status.FAULT, str(error)
        if len(builds) == 1:
            return [replace(builds[0].trial, status=status, reason=reason)]

        alone = [trial for built in builds for trial in self.measure(problem, [built], rounds)]
        survivors = [built for built, trial in zip(builds, alone, strict=True) if trial.ok]
        if len(survivors) == len(builds):  # the culprit fails only now and then, and must never win
            reason = f"one of {len(builds)} that ran together failed, and none did alone: {reason}"
            return [replace(built.trial, status=status, reason=reason) for built in builds]
        together = iter(self.measure(problem, survivors, rounds) if survivors else [])
        return [next(together) if trial.ok else trial for trial in alone]

    def enlist_rival(self, problem: Problem, environment: Mapping[str, str] = {}) -> Rival:
        """torch.compile or bitsandbytes joins this problem's races, until another problem or a fault ends that."""
        self.prepare(problem)
        try:
            return self.run(_enlist_rival, problem, environment, timeout=COMPILE_SECONDS)
        except CudaError as error:
            return Rival(failure=str(error))

    def run[T](self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        """Any work on the GPU. However it fails, that is a CudaError of one line, and the worker is replaced."""
        try:
            result: T = self._call(_plainly, function, *arguments, timeout=timeout)
        except FAILURES as error:
            raise CudaError(str(error)) from None
        return result

    def profile(self, problem: Problem, names: list[str]) -> list[ncu.Profile]:
        self.clear()  # for the profiled process
        return self._call(ncu.profile, problem, DEVICE, names, timeout=4 * ncu.timeout_seconds(names))

    def clear(self) -> None:
        """Frees the card. The next call starts a fresh process."""
        self._loads = 0
        self._worker.stop()

    def close(self) -> None:
        self._worker.close()

    def _call[T](self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        while not self._turn.is_locked:
            if self._worker.closed:  # as after Ctrl-C, which must not wait for another job
                raise CancelledError
            with suppress(Timeout):
                self._turn.acquire(timeout=0.2, poll_interval=0.01)
        try:
            return self._worker.call(function, *arguments, timeout=timeout)
        except FAILURES:
            self._worker.stop()
            raise
        finally:
            self._turn.release()
