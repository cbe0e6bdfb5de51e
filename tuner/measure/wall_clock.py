"""Timing on the host's clock, for eager work, whose cost a CUDA graph would hide."""

from collections.abc import Callable
from time import perf_counter

import torch

from tuner.bench.figures import Race
from tuner.measure.timing import shuffled_turns, summary

Call = Callable[[], object]


def race(name: str, ours: Call, theirs: Call, *, rounds: int, repeats: int, until_done: bool) -> Race:
    """A sample is `repeats` calls on an idle GPU. It ends when the last returns or, `until_done`, when the GPU does."""
    calls = (ours, theirs)
    for call in calls:
        _sample(call, repeats, until_done)  # the allocator grows to its working size
    samples: tuple[list[float], ...] = ([], [])
    for index in shuffled_turns(len(calls), rounds):
        samples[index].append(_sample(calls[index], repeats, until_done))
    return Race(name, summary(samples[0]), summary(samples[1]))


def _sample(call: Call, repeats: int, until_done: bool) -> float:
    _drain()
    start = perf_counter()
    for _ in range(repeats):
        call()
    if until_done:
        _drain()
    return 1e6 * (perf_counter() - start) / repeats


def _drain() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
