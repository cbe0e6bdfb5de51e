"""Rules that more than one family keeps, for validity and for cost."""

import re
from math import ceil
from typing import Any, cast

import numpy as np

from cute_gemm.errors import UsageError
from cute_gemm.families.space import STAGES
from cute_gemm.problem import ELEMENT_BYTES, NORM, Problem, extents_text
from cute_gemm.runtime.gpu import Gpu

MAX_PREFETCH = 64
ROWWISE_US = 2.5  # the least that a kernel of rowwise.cuh adds


def name_parts(name: str, pattern: re.Pattern[str], example: str) -> re.Match[str]:
    if not (match := pattern.fullmatch(name)):
        raise UsageError(f"{name!r} is not a config name; one looks like {example}")
    return match


def prefetch_suffix(prefetch: int | None) -> str:
    return "" if prefetch is None else f"_pdl{prefetch}"


def prefetch_knob(prefetch: int | None) -> str:
    return "off" if prefetch is None else f"prefetch {prefetch}"


def covering_tiles(problem: Problem, rows: int, cols: int) -> int:
    """How many of this size cover C, in every item of the batch."""
    return problem.batch * ceil(problem.m / rows) * ceil(problem.cols / cols)


def mma_sync_rejection(dependent: bool, gpu: Gpu) -> str | None:
    if gpu.capability < (least := 90 if dependent else 80):
        return f"{'dependent launch' if dependent else 'this mma.sync'} needs sm_{least} or later, not {gpu.arch}"
    return None


def ring_rejection(stages: int, tile: tuple[int, ...], shared_bytes: int, gpu: Gpu) -> str | None:
    if stages not in STAGES:
        return f"stages must be from {STAGES[0]} to {STAGES[-1]}, not {stages}"
    if shared_bytes > gpu.shared_bytes_per_block:
        return (
            f"{stages} stages of {extents_text(tile)} need {shared_bytes:,} bytes of shared "
            f"memory; {gpu.name} allows {gpu.shared_bytes_per_block:,}"
        )
    return None


def memory_us(problem: Problem, gpu: Gpu) -> float:
    """What the least traffic takes. DRAM delivers about nine tenths of its nominal rate."""
    return problem.bytes / (0.9e3 * gpu.bandwidth_gbs)


def dequantize_us(problem: Problem, gpu: Gpu) -> float:
    """What writing an NF4 B out in full adds to a product."""
    return 1 + (problem.b_bytes + problem.dense.b_bytes) / (0.85e3 * gpu.bandwidth_gbs)


def copy_us(problem: Problem, gpu: Gpu, m: Any) -> Any:
    """What the kernel beside a dense product adds to it. `m`, or an array of them, stands in for the problem's."""
    if problem.op == "nf4":
        return dequantize_us(problem, gpu)
    moved = 2 * problem.k if problem.op == NORM else problem.n + problem.cols
    return ROWWISE_US + ELEMENT_BYTES * m * moved / (0.9e3 * gpu.bandwidth_gbs)


def overlapped[T: float | np.ndarray](*times: T, power: float = 3) -> T:
    """Work on separate units overlaps, but never perfectly. A higher power is closer to the longest alone."""
    return cast(T, sum(time**power for time in times) ** (1 / power))
