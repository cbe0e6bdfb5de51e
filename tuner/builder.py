"""Builds configs in parallel, and notes all that can be known of them without a GPU."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from cute_gemm.errors import CompileError
from cute_gemm.families import FAMILIES, Config, default_config
from cute_gemm.gemm import build
from cute_gemm.layout.banks import Conflicts
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.compiler import Binary
from cute_gemm.runtime.gpu import Gpu
from tuner.trial import Status, Trial
from tuner.worker import Worker, WorkerDiedError

TIMEOUT_SECONDS = 300
MAX_WORKERS = 32  # each holds its own precompiled headers


@dataclass(frozen=True)
class Built:
    config: Config
    trial: Trial
    binary: Binary | None = None


def build_and_inspect(config: Config, problem: Problem, gpu: Gpu) -> Built:
    conflicts = Conflicts.of(FAMILIES[config.family].shared_accesses(config, problem))
    trial = Trial(
        config.name,
        Status.COMPILED,
        conflict_ways=conflicts.ways,
        excess_wavefronts=conflicts.excess_wavefronts,
        ideal_wavefronts=conflicts.ideal_wavefronts,
        shared_bytes=config.shared_bytes,
    )
    binary = build(config, problem.form, gpu, precompile_headers=True)
    blocks = gpu.resident_blocks(config.threads, binary.registers, config.shared_bytes)
    trial = replace(
        trial,
        registers=binary.registers,
        spill_bytes=binary.spill_bytes,
        blocks_per_sm=blocks,
        occupancy=blocks * config.threads / gpu.threads_per_sm,
        compile_s=binary.compile_seconds,
    )
    return Built(config, trial, binary)


def _cores() -> int:
    return min(MAX_WORKERS, len(os.sched_getaffinity(0)))


def build_defaults(products: Iterable[tuple[Problem, Form]], gpu: Gpu) -> None:
    """Fills the cache on every core with the kernels that untuned calls would compile one after another."""

    def build_one(kernel: tuple[Config, Form]) -> None:
        worker = Worker()  # threads would take turns in NVRTC's front end
        try:
            worker.call(build, *kernel, gpu, timeout=TIMEOUT_SECONDS)
        finally:
            worker.stop()

    with ThreadPoolExecutor(_cores()) as threads:
        list(threads.map(build_one, {(default_config(problem, gpu), form) for problem, form in products}))


class Builder:
    """Long-lived compiler processes, since precompiled headers die with the process that made them."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.size = _cores()
        self._threads = ThreadPoolExecutor(self.size)
        self._workers: dict[int, Worker] = {}

    def submit(self, config: Config, problem: Problem) -> Future[Built]:
        return self._threads.submit(self._build, config, problem)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(self.size) as threads:
            list(threads.map(Worker.stop, self._workers.values()))

    def _build(self, config: Config, problem: Problem) -> Built:
        if reason := config.rejection(problem.form, self.gpu):
            return Built(config, Trial(config.name, Status.REFUSED, reason, shared_bytes=config.shared_bytes))
        worker = self._workers.setdefault(threading.get_ident(), Worker())
        try:
            return worker.call(build_and_inspect, config, problem, self.gpu, timeout=TIMEOUT_SECONDS)
        except (CompileError, WorkerDiedError, TimeoutError) as error:
            return Built(config, Trial(config.name, Status.BUILD_FAILED, str(error).partition("\n")[0]))
