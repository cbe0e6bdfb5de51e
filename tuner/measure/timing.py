"""Timing by CUDA graphs, over more data than the L2 holds, with contenders interleaved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil

import numpy as np
import torch
from torch import Tensor

from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.limits import input_sets
from tuner.measure.check import Product, Reference, new_output, random_operands
from tuner.measure.compiled import CompiledProduct
from tuner.trial import Rival, Timing

SAMPLE_US = 1000  # long enough that the cost of starting a graph does not show
MAX_LAUNCHES = 512
FAR_SLOWER = 2


@dataclass(frozen=True)
class Contender:
    graph: torch.cuda.CUDAGraph
    launches: int


@cache
def capture_stream() -> torch.cuda.Stream:
    """One for the process. Once it has used more, each of cuBLAS's kernels takes 0.3 to 0.5 us longer."""
    return torch.cuda.Stream()


class Stopwatch:
    """Every contender runs on the same random inputs and preallocated outputs."""

    def __init__(self, problem: Problem, gpu: Gpu, generator: torch.Generator) -> None:
        sets = input_sets(problem, gpu)
        # Each has its own allocation: slices of one would start unaligned where sizes are odd, unlike a user's.
        operands = (random_operands(problem, generator) for _ in range(sets))
        self._sets = [(a, b, new_output(a, b)) for a, b in operands]
        self._compiled: list[Contender] = []
        self._stream = capture_stream()
        self._launches, self._rest_clocks = sets, 0  # until cuBLAS has shown how long a launch takes
        first_look = min(timing.median for timing in self.race(self._capture_cublas(), rounds=3))
        self._launches = self._launches_for(first_look)
        self._rest_clocks = round(self._launches * first_look * 1e3 * gpu.clock_ghz)
        self._cublas = self._capture_cublas()

    def enlist_compiler(self) -> Rival:
        """torch.compile joins every later race."""
        product = self._compiled_product = CompiledProduct()  # kept, since the graph launches its kernels
        self._compiled = [self._capture(product, self._launches)]  # it compiles in the call before the capture
        self._compiled[0].graph.replay()
        a, b, c = self._sets[0]
        result = product.result(c)
        return Rival(result.is_contiguous(), Reference(a, b).judge(result).error)

    def time(
        self, products: Sequence[Product], rounds: int, expected_us: Sequence[float]
    ) -> tuple[list[Timing], Timing, Timing | None]:
        """The products' times and, from the same rounds, the faster cuBLAS back end's and torch.compile's."""
        # All make as many launches as cuBLAS, but for those so slow that a sample would take far longer.
        counts = [min(self._launches, self._launches_for(time / FAR_SLOWER)) for time in expected_us]
        timings = self.race([*map(self._capture, products, counts), *self._cublas, *self._compiled], rounds)
        compiled = timings.pop() if self._compiled else None
        return timings[: len(products)], min(timings[len(products) :], key=lambda timing: timing.median), compiled

    def race(self, contenders: Sequence[Contender], rounds: int) -> list[Timing]:
        # Nothing waits until the end, so the host stays ahead and its delays fall outside the samples.
        for contender in contenders:
            contender.graph.replay()
        samples: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in contenders]
        for index in shuffled_turns(len(contenders), rounds):
            # Without rests an H100 meets its power limit within 0.1 s, and times swing by a fifth.
            torch.cuda._sleep(self._rest_clocks)
            start = _mark()
            contenders[index].graph.replay()
            samples[index].append((start, _mark()))
        torch.cuda.synchronize()
        return [
            summary([1e3 * begin.elapsed_time(end) / contender.launches for begin, end in events])
            for contender, events in zip(contenders, samples, strict=True)
        ]

    def _launches_for(self, launch_us: float) -> int:
        sets = len(self._sets)
        return sets * ceil(min(MAX_LAUNCHES, SAMPLE_US / launch_us) / sets)

    def _capture(self, product: Product, launches: int) -> Contender:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            product(*self._sets[0])  # cuBLAS makes its handle and workspace on a first call
            # Not torch.cuda.graph(), which would collect garbage and empty the allocator's cache each time.
            graph.capture_begin()
            for launch in range(launches):
                product(*self._sets[launch % len(self._sets)])
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return Contender(graph, launches)

    def _capture_cublas(self) -> list[Contender]:
        def product(a: Tensor, b: Tensor, c: Tensor) -> None:
            torch.matmul(a, b.mT, out=c)

        before = torch.backends.cuda.preferred_blas_library()
        contenders = []
        for library in ("cublas", "cublaslt"):
            torch.backends.cuda.preferred_blas_library(library)
            contenders.append(self._capture(product, self._launches))
        torch.backends.cuda.preferred_blas_library(before)
        return contenders


def shuffled_turns(contenders: int, rounds: int) -> Iterator[int]:
    shuffler = np.random.default_rng(0)
    for _ in range(rounds):
        yield from shuffler.permutation(contenders).tolist()


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def summary(samples: list[float]) -> Timing:
    low, median, high = np.percentile(samples, (10, 50, 90))
    return Timing(float(median), float(high - low))
