"""Builds configs in parallel, and notes all that can be known of them without a GPU."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from queue import SimpleQueue

from cute_gemm.errors import CompileError
from cute_gemm.families import FAMILIES, Config, default_config, kernel_source
from cute_gemm.gemm import build
from cute_gemm.layout.banks import Conflicts
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.cache import cached, compile_cached
from cute_gemm.runtime.compiler import Binary
from cute_gemm.runtime.gpu import Gpu
from tuner.crew import Crew
from tuner.trial import Status, Trial
from tuner.worker import Worker, WorkerDiedError

TIMEOUT_SECONDS = 300
KERNELS_FOR_HEADERS = 4  # a compiler, from which precompiled headers pay
FAILURES = (CompileError, WorkerDiedError, TimeoutError)


@dataclass(frozen=True)
class Built:
    config: Config
    trial: Trial
    binary: Binary | None = None


def _inspect(config: Config, problem: Problem, gpu: Gpu, binary: Binary) -> Built:
    conflicts = Conflicts.of(FAMILIES[config.family].shared_accesses(config, problem))
    blocks = gpu.resident_blocks(config.threads, binary.registers, config.shared_bytes)
    trial = Trial(
        config.name,
        Status.COMPILED,
        conflict_ways=conflicts.ways,
        excess_wavefronts=conflicts.excess_wavefronts,
        ideal_wavefronts=conflicts.ideal_wavefronts,
        shared_bytes=config.shared_bytes,
        registers=binary.registers,
        spill_bytes=binary.spill_bytes,
        blocks_per_sm=blocks,
        occupancy=blocks * config.threads / gpu.threads_per_sm,
        compile_s=binary.compile_seconds,
    )
    return Built(config, trial, binary)


def build_here(config: Config, problem: Problem, gpu: Gpu) -> Built:
    """In this process, for a config or two."""
    return _inspect(config, problem, gpu, build(config, problem.form, gpu))


class Builder:
    """Each kernel is compiled once, however many configs and problems share it.

    The compilers are processes: threads would take turns in NVRTC's front end.
    """

    def __init__(self, gpu: Gpu, compilers: Sequence[Worker]) -> None:
        self.gpu, self.size = gpu, len(compilers)
        self._expected = 0
        self._threads = ThreadPoolExecutor(self.size)
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in compilers:
            self._idle.put(worker)
        self._compiling: dict[str, Future[Binary]] = {}  # and those that failed
        self._seconds: dict[str, float | None] = {}  # for the first config of each kernel to report

    def expect(self, kernels: int) -> None:
        """About so many more will be wanted."""
        self._expected += kernels

    def submit(self, config: Config, problem: Problem) -> Future[Built]:
        built: Future[Built] = Future()
        if reason := config.rejection(problem.form, self.gpu):
            refusal = Trial(config.name, Status.REFUSED, reason, shared_bytes=config.shared_bytes)
            built.set_result(Built(config, refusal))
            return built

        def settle(compiled: Future[Binary]) -> None:
            try:
                binary = replace(compiled.result(), compile_seconds=self._seconds.pop(source, None))
                built.set_result(_inspect(config, problem, self.gpu, binary))
            except FAILURES as error:
                built.set_result(Built(config, Trial(config.name, Status.BUILD_FAILED, str(error).partition("\n")[0])))
            except Exception as error:  # such as a full disk, which is no fault of the config's
                built.set_exception(error)

        source = kernel_source(config, problem.form, self.gpu)
        self._binary(source).add_done_callback(settle)
        return built

    def prefetch(self, configs: Iterable[Config], form: Form) -> list[Future[Binary]]:
        """Starts on kernels that will be wanted soon."""
        valid = (config for config in configs if not config.rejection(form, self.gpu))
        return [self._binary(kernel_source(config, form, self.gpu)) for config in valid]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _binary(self, source: str) -> Future[Binary]:
        if compiling := self._compiling.get(source):
            return compiling
        if binary := cached(source, self.gpu.target):
            ready: Future[Binary] = Future()
            ready.set_result(binary)
            return ready
        future = self._compiling[source] = self._threads.submit(self._compile, source)

        def forget(done: Future[Binary]) -> None:
            if not (done.cancelled() or done.exception()):  # the cache has it now
                del self._compiling[source]

        future.add_done_callback(forget)
        return future

    def _compile(self, source: str) -> Binary:
        worker = self._idle.get()
        try:
            binary = None
            if self._expected > KERNELS_FOR_HEADERS * self.size:
                # The headers may not fit on the disk or in memory, so only a plain build's failure counts.
                with suppress(CompileError, WorkerDiedError):
                    precompiling = partial(compile_cached, precompile_headers=True)
                    binary = worker.call(precompiling, source, self.gpu.target, timeout=TIMEOUT_SECONDS)
            binary = binary or worker.call(compile_cached, source, self.gpu.target, timeout=TIMEOUT_SECONDS)
            self._seconds[source] = binary.compile_seconds
            return binary
        finally:
            self._idle.put(worker)


def build_defaults(products: Iterable[tuple[Problem, Form]], gpu: Gpu) -> None:
    """Fills the cache on every core with the kernels that untuned calls would compile one after another."""
    with closing(Crew()) as crew, closing(Builder(gpu, crew.compilers)) as builder:
        builds = [builder.prefetch([default_config(problem, gpu)], form) for problem, form in products]
        for future in chain(*builds):
            future.result()
