"""Which tiny configs are worth trying, and a rough time to rank them by, with constants fitted on an H100."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, product
from math import ceil

from cute_gemm.families.rules import memory_us, overlapped
from cute_gemm.families.space import Space, one_factor_rows
from cute_gemm.families.stock import Stock
from cute_gemm.families.tiny.config import LOAD_K, TinyConfig
from cute_gemm.problem import ELEMENT_BYTES, Problem
from cute_gemm.runtime.gpu import Gpu

SIDES = (1, 2, 4, 8, 16, 32)
WARPS = (1, 2, 4, 8, 12, 16, 24)
LOADS = (1, 2, 4, 8)
SENSIBLE = 64  # configs that the cost model lets into an exhaustive search
STOCK = (((4, 8, 3072), 12), ((8, 16, 2048), 16), ((16, 16, 128), 4), ((16, 32, 256), 4))  # tiles and warps
LAUNCH_US = 0.478
WARP_US = 0.0304
L2_BYTES_PER_CLOCK = 28.7  # an SM, in half lines
ROUND_TRIP_US = 0.699
MEMORY_SLOWDOWN = 1.19  # loads of half lines, and no ring to keep them coming


def estimate_us(config: TinyConfig, problem: Problem, gpu: Gpu) -> float:
    m, n, k = config.tile
    blocks = ceil(config.tile_count(problem) / gpu.sms)  # on the busiest SM
    resident = max(1, gpu.resident_blocks(config.threads, config.registers, config.shared_bytes))
    loaded = blocks * (min(m, problem.m) + min(n, problem.n)) * problem.k * ELEMENT_BYTES
    return (
        LAUNCH_US
        + WARP_US * config.warps * blocks
        + overlapped(
            ceil(blocks / resident) * ceil(problem.k / k) * ROUND_TRIP_US,
            loaded / (L2_BYTES_PER_CLOCK * 1e3 * gpu.clock_ghz),
            MEMORY_SLOWDOWN * memory_us(problem, gpu),
        )
    )


def candidates(problem: Problem, gpu: Gpu, space: Space) -> Iterator[TinyConfig]:
    offered = _offered(space, gpu.capability >= 90)
    runs = [config for config in offered if not config.rejection(problem.form, gpu)]
    # Rows of a tile that lie beyond the matrix would only idle.
    snug = [config for config in runs if config.tile[0] < 2 * problem.m and config.tile[1] < 2 * problem.n]
    yield from sorted(runs if space.tiles else snug, key=lambda config: estimate_us(config, problem, gpu))
    yield from (config for config in offered if space.pinned and config not in runs)


def sensible(problem: Problem, gpu: Gpu, space: Space) -> Iterator[TinyConfig]:
    return islice(candidates(problem, gpu, space), SENSIBLE)


def stock(problem: Problem, gpu: Gpu, ms: Sequence[int]) -> Stock | None:
    configs = [TinyConfig(tile, warps, gpu.capability >= 90) for tile, warps in STOCK]
    return Stock.of(configs, estimate_us, problem, gpu, ms)


def variations(config: TinyConfig, problem: Problem, gpu: Gpu, space: Space) -> dict[str, list[TinyConfig]]:
    def with_warps(warps: int) -> TinyConfig:
        k = config.tile[2] if space.tiles else LOAD_K * config.loads * warps
        return replace(config, tile=(*config.tile[:2], k), warps=warps)

    factors = {
        "split": [with_warps(warps) for warps in space.splits or WARPS],
        "dependent_launch": [replace(config, dependent=dependent) for dependent in (False, True)],
    }
    runs = {name: [each for each in row if not each.rejection(problem.form, gpu)] for name, row in factors.items()}
    return one_factor_rows(config, runs)


@cache
def _offered(space: Space, dependent: bool) -> list[TinyConfig]:
    return [
        TinyConfig((m, n, k), warps, dependent)
        for warps in space.splits or WARPS
        for m, n, k in space.tiles or product(SIDES, SIDES, (LOAD_K * warps * loads for loads in LOADS))
    ]
