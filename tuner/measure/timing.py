"""Timing by CUDA graphs, over more data than the L2 holds, with contenders interleaved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.limits import input_sets
from tuner.measure.check import Product, Reference, new_output, random_operands
from tuner.measure.compiled import TorchProduct, compiled, in_torch
from tuner.measure.weights import Bitsandbytes, Quantized, Right, dense
from tuner.trial import Rival, Timing

SAMPLE_US = 1000  # long enough that the cost of starting a graph does not show
MAX_LAUNCHES = 512
FAR_SLOWER = 2
WRONG_RIVAL = 0.05  # a relative error. Rivals round in other places than we do, so our bound is not theirs.


@dataclass(frozen=True)
class Contender:
    graph: torch.cuda.CUDAGraph
    launches: int


@cache
def capture_stream() -> torch.cuda.Stream:
    """One for the process. Once it has used more, each of cuBLAS's kernels takes 0.3 to 0.5 us longer."""
    return torch.cuda.Stream()


class Racer:
    """Contenders are functions of a set, and take the sets in turn."""

    def __init__(self, sets: Sequence[tuple[Any, ...]], gpu: Gpu) -> None:
        self.sets, self._gpu, self._stream = sets, gpu, capture_stream()
        self._launches, self._rest_clocks = len(sets), 0

    def pace(self, capture: Callable[[], list[Contender]]) -> None:
        """Sets the length of a sample, and of the rest after it, by a first look at some contenders."""
        first_look = fastest(self.race(capture(), rounds=3)).median
        self._launches = self._launches_for(first_look)
        self._rest_clocks = round(self._launches * first_look * 1e3 * self._gpu.clock_ghz)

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
        sets = len(self.sets)
        return sets * ceil(min(MAX_LAUNCHES, SAMPLE_US / launch_us) / sets)

    def capture(self, product: Callable[..., object], launches: int = 0) -> Contender:
        graph, launches = torch.cuda.CUDAGraph(), launches or self._launches
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            product(*self.sets[0])  # cuBLAS makes its handle and workspace on a first call
            # Not torch.cuda.graph(), which would collect garbage and empty the allocator's cache each time.
            graph.capture_begin()
            for launch in range(launches):
                product(*self.sets[launch % len(self.sets)])
            graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return Contender(graph, launches)


class Stopwatch(Racer):
    """Every product runs on the same random inputs and preallocated outputs."""

    def __init__(self, problem: Problem, gpu: Gpu, generator: torch.Generator) -> None:
        # Each has its own allocation: slices of one would start unaligned where sizes are odd, unlike a user's.
        operands = (random_operands(problem, generator) for _ in range(input_sets(problem, gpu)))
        super().__init__([(a, b, new_output(a, b)) for a, b in operands], gpu)
        self._fused = bool(problem.form.fusion)
        self._compiled: list[Contender] = []
        self.pace(self._capture_cublas)
        self._cublas = self._capture_cublas()

    def enlist_rival(self) -> Rival:
        """torch.compile joins every later race, or for NF4 weights bitsandbytes."""
        a, b, c = self.sets[0]
        weights = [b for _, b, _ in self.sets]
        rivals: list[TorchProduct | Bitsandbytes] = (
            [*Bitsandbytes.both(weights)] if isinstance(b, Quantized) else [TorchProduct(compiled(in_torch))]
        )
        self._rivals = rivals  # kept, since the graphs launch their kernels on their memory
        self._compiled = [self.capture(rival) for rival in rivals]  # a first call compiles
        errors = []
        for rival, contender in zip(rivals, self._compiled, strict=True):
            contender.graph.replay()
            errors.append(Reference(a, b).judge(rival.result(c)).error)
        if not all(error < WRONG_RIVAL for error in errors):
            self._compiled = []
            return Rival(failure=f"its result is wrong, with an error of {np.max(errors):.2g}")
        return Rival(rivals[0].result(c).is_contiguous(), max(errors))

    def time(
        self, products: Sequence[Product], rounds: int, expected_us: Sequence[float]
    ) -> tuple[list[Timing], Timing, list[Timing]]:
        """The products' times and, from the same rounds, the faster cuBLAS back end's and each rival's."""
        # All make as many launches as cuBLAS, but for those so slow that a sample would take far longer.
        counts = [min(self._launches, self._launches_for(time / FAR_SLOWER)) for time in expected_us]
        timings = self.race([*map(self.capture, products, counts), *self._cublas, *self._compiled], rounds)
        ours, peers = len(products), len(products) + len(self._cublas)
        return timings[:ours], fastest(timings[ours:peers]), timings[peers:]

    def _capture_cublas(self) -> list[Contender]:
        def product(a: Tensor, b: Right, c: Tensor) -> None:
            torch.matmul(a, dense(b).mT, out=c)

        before = torch.backends.cuda.preferred_blas_library()
        contenders = []
        for library in ("cublas", "cublaslt"):
            torch.backends.cuda.preferred_blas_library(library)
            contenders.append(self.capture(TorchProduct(in_torch) if self._fused else product))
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


def fastest(timings: Sequence[Timing]) -> Timing:
    return min(timings, key=lambda timing: timing.median)


def summary(samples: list[float]) -> Timing:
    low, median, high = np.percentile(samples, (10, 50, 90))
    return Timing(float(median), float(high - low))
