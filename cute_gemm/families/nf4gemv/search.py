"""Which few-row NF4 configs are worth trying, and a rough time to rank them by. docs/nf4_kernels.md has the fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from math import ceil

import numpy as np

from cute_gemm.families.decoding import weights_us
from cute_gemm.families.hopper.estimate import Numbers
from cute_gemm.families.nf4gemv.config import HEIGHTS, STRIP_K, STRIP_ROWS, GemvConfig
from cute_gemm.families.rules import overlapped
from cute_gemm.families.space import STAGES, Space, one_factor_rows
from cute_gemm.families.stock import Stock
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu

SWIZZLES = (*(Swizzle(bits, 3, 3) for bits in (3, 2, 1)), NO_SWIZZLE)
WARPS = (2, 4, 6, 8, 12, 16)
SHALLOW = (2, 3)  # more stages only take the next block's room
PREFETCHES = (None, 0, 1, 2)
PREFETCHED_BYTES = 12e6  # of weights, and only under 16 rows of A; otherwise a prefetch holds up the kernel's own loads
SENSIBLE = 48  # configs that the cost model lets into an exhaustive search
STOCK = (*product((1, 8, 16), (6, 8, 12), (2,)), (1, 16, 2), (4, 8, 2))  # rows, warps and stages

POWER = 1.57  # of the overlap with DRAM
# Clocks in which so many warps of an SM decode a strip each. From 8 on, they keep its shared memory busy.
PACE_4 = 1190.0
PACE_6 = 1580.0
PACE_8 = 1700.0
PACE_12 = 2130.0
PACE_16 = 2980.0
GROUP_SHARE = 0.235  # more for a second eight of rows
ROW_STRIPS = 0.0338  # what fetching a row of A costs a warp, in strips
WAVE_US = 1.46
WAVE_ROW_US = 0.00382
WARP_US = 0.0087
SUM_US = 0.0107  # a warp's, for each strip of the tile
# Where a block cannot start under the previous kernel, it waits this long for DRAM, or this share of all its time.
FIRST_US = 0.234
FIRST_SHARE = 0.178


def estimate_us(config: GemvConfig, problem: Problem, gpu: Gpu) -> float:
    return float(_estimates_us(config, problem.m, problem, gpu))


def _estimates_us(config: GemvConfig, m: Numbers, problem: Problem, gpu: Gpu) -> Numbers:
    """`m` stands in for the problem's."""
    height, width, _ = config.tile
    blocks = np.ceil(np.ceil(m / height) * ceil(problem.n / width) / gpu.sms)  # on the busiest SM
    room = max(1, gpu.resident_blocks(config.threads, config.registers, config.shared_bytes))
    strips = ceil(min(width, problem.n) / STRIP_ROWS)
    turns, left_over = divmod(ceil(problem.k / STRIP_K), config.warps)

    def wave_clocks(together: Numbers) -> Numbers:
        a_strip = turns * _pace(together * config.warps) + _pace(together * left_over)
        return a_strip * (strips * (1 + GROUP_SHARE * (config.groups - 1)) + height * ROW_STRIPS)

    clocks = blocks // room * wave_clocks(room) + wave_clocks(blocks % room)
    return (
        overlapped(clocks / (1e3 * gpu.clock_ghz), weights_us(problem, gpu), power=POWER)
        + np.ceil(blocks / room) * (WAVE_US + WAVE_ROW_US * height)
        + blocks * config.warps * (WARP_US + SUM_US * strips)
        + (blocks >= room) * min(FIRST_US, FIRST_SHARE * weights_us(problem, gpu))
    )


def _pace(warps: Numbers) -> Numbers:
    return np.interp(warps, (0, 1, 4, 6, 8, 12, 16), (0, PACE_4, PACE_4, PACE_6, PACE_8, PACE_12, PACE_16))


def _launches(height: int, warps: int, stages: int, problem: Problem, gpu: Gpu) -> list[GemvConfig]:
    """With tiles as wide as fill every SM with one block, with two, and so on, as far as their sums fit."""
    strips = ceil(problem.n / STRIP_ROWS)
    widths = {STRIP_ROWS * min(ceil(strips / (gpu.sms * blocks)), most) for blocks in (1, 2) for most in (16, 8, 4, 2)}
    prefetch = int(problem.b_bytes < PREFETCHED_BYTES and height < 16) if gpu.capability >= 90 else None
    return [GemvConfig((height, width, warps * STRIP_K), stages, SWIZZLES[0], prefetch) for width in sorted(widths)]


def _ranked(problem: Problem, gpu: Gpu, space: Space) -> tuple[list[GemvConfig], list[GemvConfig]]:
    """Those that run, the most promising first, and the user's choices that cannot."""
    snug = [height for height in HEIGHTS if min(problem.m, 8) <= height < 2 * problem.m]
    kernels = product(snug, WARPS, space.stages or SHALLOW)
    offered = [config for kernel in kernels for config in _launches(*kernel, problem, gpu)]
    if space.tiles:
        offered = [replace(config, tile=(m, n, k)) for m, n, k in space.tiles for config in offered]
    offered = list(dict.fromkeys(replace(c, swizzle=s) for c in offered for s in space.swizzles or SWIZZLES[:1]))
    runs = [config for config in offered if not config.rejection(problem.form, gpu)]
    refused = [config for config in offered if config not in runs and (space.pinned or not runs)]
    return sorted(runs, key=lambda config: estimate_us(config, problem, gpu)), refused


def candidates(problem: Problem, gpu: Gpu, space: Space) -> Iterator[GemvConfig]:
    runs, refused = _ranked(problem, gpu, space)
    yield from runs
    yield from (replace(c, swizzle=s) for c in runs[:SENSIBLE] for s in SWIZZLES[1:] if not space.swizzles)
    yield from refused


def sensible(problem: Problem, gpu: Gpu, space: Space) -> Iterator[GemvConfig]:
    runs, refused = _ranked(problem, gpu, space)
    yield from islice(runs, SENSIBLE)
    yield from refused


def stock(problem: Problem, gpu: Gpu, ms: Sequence[int]) -> Stock | None:
    kernels = ([c for c in _launches(*kernel, problem, gpu) if not c.rejection(problem.form, gpu)] for kernel in STOCK)
    if not (usable := [launches for launches in kernels if launches]):
        return None
    times = [np.array([_estimates_us(config, np.array(ms), problem, gpu) for config in each]) for each in usable]
    return Stock(
        np.column_stack([each.min(axis=0) for each in times]),
        lambda row, kernel: usable[kernel][times[kernel][:, row].argmin()],
    )


def variations(config: GemvConfig, problem: Problem, gpu: Gpu, space: Space) -> dict[str, list[GemvConfig]]:
    others = [] if space.tiles else _launches(config.tile[0], config.warps, config.stages, problem, gpu)
    factors = {
        "swizzle": [replace(config, swizzle=swizzle) for swizzle in space.swizzles or SWIZZLES],
        "stages": [replace(config, stages=stages) for stages in space.stages or STAGES[:4]],
        "tile": [replace(config, tile=other.tile) for other in others if not other.rejection(problem.form, gpu)],
        "dependent_launch": [replace(config, prefetch=prefetch) for prefetch in PREFETCHES if gpu.capability >= 90],
    }
    return one_factor_rows(config, factors)
