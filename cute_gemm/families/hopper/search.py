"""Which Hopper configs are worth trying, and which are worth learning from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from math import ceil, gcd
from typing import Any

from cute_gemm.families.hopper.config import ARRANGEMENTS, MAX_SPLIT, SWIZZLE_SPANS, HopperConfig
from cute_gemm.families.hopper.estimate import estimate_us, usable_sms
from cute_gemm.families.space import STAGES, Space
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, Form, Problem
from cute_gemm.runtime.gpu import Gpu

LEFT_ROWS = (64, 128, 192, 256)
RIGHT_ROWS = (8, *range(16, 257, 16))  # steps of 16 let some width fill the last wave
DEPTHS = (128, 256)  # beyond the usual 64
MULTICASTS = ((1, 1, 1), (2, 1, 1), (1, 2, 1), (2, 2, 1))
CLUSTER_SPLITS = (2, 3, 4, 6, 8, 16)
BANDS = (1, 2, 4, 8, 16)
PREFETCHES = (None, 0, 2, 4, 8)
SHORT_K = 256  # up to here a kernel ends in stores, under which a prefetch is free
GEOMETRIES = 48  # choices of tile, warpgroups, cluster and split that the cost model lets into a search
SAMENESS = 0.015  # each config ranks this much lower than the last with its tile, since the model errs by tile


def candidates(problem: Problem, gpu: Gpu, space: Space) -> Iterator[HopperConfig]:
    """Configs in the cost model's order, and then the same with the other stage counts and swizzles."""
    favourites: list[HopperConfig] = []
    # Each choice of the user's gets its share, however little the cost model thinks of it.
    pins = list(product(*map(_singly, (space.tiles, space.warpgroups, space.clusters, space.splits))))
    refused = []
    for tiles, warpgroups, clusters, splits in pins:
        narrowed = replace(space, tiles=tiles, warpgroups=warpgroups, clusters=clusters, splits=splits)
        geometries = _geometries(problem, gpu, narrowed)
        refused += [] if geometries else [_any_config(narrowed)]
        for geometry in _ranked(geometries, problem, gpu)[: max(6, GEOMETRIES // len(pins))]:
            favourites += _rings(geometry, problem, gpu, space)
    prefetch = 2 if problem.k <= SHORT_K else 0
    favourites = _ranked([replace(config, prefetch=prefetch) for config in dict.fromkeys(favourites)], problem, gpu)

    yield from favourites
    for favourite, stages, swizzle in product(favourites, space.stages or STAGES, space.swizzles or SWIZZLE_SPANS):
        config = replace(favourite, stages=stages, swizzle=swizzle)
        if space.stages or space.swizzles or not config.rejection(problem.form, gpu):
            yield config
    yield from refused


def variations(config: HopperConfig, problem: Problem, gpu: Gpu, space: Space) -> dict[str, list[HopperConfig]]:
    def runs(configs: list[HopperConfig]) -> list[HopperConfig]:
        return [each for each in configs if not each.rejection(problem.form, gpu)]

    several_waves = config.tile_count(problem) > gpu.sms
    factors = {
        "swizzle": [replace(config, swizzle=swizzle) for swizzle in space.swizzles or SWIZZLE_SPANS],
        "stages": [replace(config, stages=stages) for stages in space.stages or STAGES],
        "warpgroups": runs([config.arranged(name) for name in space.warpgroups or ARRANGEMENTS]),
        "cluster": runs(_spreads(config, problem, gpu, space)),
        "band": [replace(config, band=band) for band in BANDS if several_waves],
        "dependent_launch": [replace(config, prefetch=prefetch) for prefetch in PREFETCHES],
        "cache_b": [replace(config, streams_b=streams) for streams in (False, True) if problem.m < problem.n],
    }
    rows = {factor: list(dict.fromkeys([*configs, config])) for factor, configs in factors.items()}
    return {factor: configs for factor, configs in rows.items() if len(configs) > 1}


def _singly(pinned: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [(choice,) for choice in pinned] or [()]


def _ranked(configs: list[HopperConfig], problem: Problem, gpu: Gpu) -> list[HopperConfig]:
    times = {config: estimate_us(config, problem, gpu) for config in configs}
    seen = Counter[tuple[int, ...]]()
    for config in sorted(configs, key=times.__getitem__):
        times[config] *= 1 + SAMENESS * seen[config.tile[:2]]
        seen[config.tile[:2]] += 1
    return sorted(configs, key=times.__getitem__)


def _plain(tile: tuple[int, ...], arrangement: str, space: Space) -> HopperConfig:
    """With the widest swizzle that the tile's K and the user allow, and the fewest stages."""
    m, n, k = tile
    widest = Swizzle.for_rows(gcd(k, 64), ELEMENT_BYTES)
    allowed = [s for s in SWIZZLE_SPANS if s in space.swizzles and k % SWIZZLE_SPANS[s] == 0]
    swizzle = (allowed or space.swizzles or [widest])[0]
    config = HopperConfig((m, n, k), "single", False, min(space.stages or STAGES), swizzle, (1, 1, 1), 1, 8, 0)
    return config.arranged(arrangement)


def _any_config(space: Space) -> HopperConfig:
    """One that has the user's choices, to be refused with its reason."""
    tile = (*space.tiles, (128, 128, 64))[0]
    plainest = "single_swapped" if tile[0] % 64 and not tile[1] % 64 else "single" if tile[0] % 128 else "cooperative"
    config = _plain(tile, (*space.warpgroups, plainest)[0], space)
    down, across, deep = (*space.clusters, config.cluster)[0]
    return replace(config, cluster=(down, across, deep), split=(*space.splits, deep)[0])


@cache
def _tilings(space: Space, form: Form, gpu: Gpu) -> list[HopperConfig]:
    """Every tile and arrangement that can run."""
    configs = []
    for name in space.warpgroups or ARRANGEMENTS:
        swapped = ARRANGEMENTS[name][1]
        usual = [(right, left, 64) if swapped else (left, right, 64) for left, right in product(LEFT_ROWS, RIGHT_ROWS)]
        configs += [_plain(tile, name, space) for tile in space.tiles or usual]
    return [config for config in configs if not config.rejection(form, gpu)]


def _geometries(problem: Problem, gpu: Gpu, space: Space) -> list[HopperConfig]:
    tilings = _tilings(space, problem.form, gpu)
    configs = []
    for tiling in [config for config in tilings if _suits(config, problem, gpu)] or tilings:
        for spread in _spreads(tiling, problem, gpu, space):
            config = _deepest(spread, gpu, space)
            if not config.rejection(problem.form, gpu):
                configs.append(config)
    return configs


def _suits(config: HopperConfig, problem: Problem, gpu: Gpu) -> bool:
    (m, n, _), (left, right) = config.tile, config.sides
    left_extent, right_extent = (problem.n, problem.m) if config.swapped else (problem.m, problem.n)
    return (
        left < left_extent + 64 * config.sharers
        and right < right_extent + (16 if right_extent > 8 else 8)
        # Swapping makes stores narrow, and pays only where M would leave part of the left side empty.
        and (problem.m < 256 and problem.m % 64 > 0 if config.swapped else problem.m > 32)
        and (config.schedule != "pingpong" or config.tile_count(problem) > gpu.sms)
        and (config.schedule != "single" or config.sums <= 128)
        # Small tiles pay only where large ones would leave SMs idle.
        and (m * n >= 64 * 128 or right >= right_extent or config.tile_count(problem) <= 2 * gpu.sms)
    )


def _spreads(config: HopperConfig, problem: Problem, gpu: Gpu, space: Space) -> list[HopperConfig]:
    """The config in each cluster, with K split within the cluster alone, and split so far as to fill the SMs."""
    rows, cols = ceil(problem.m / config.tile[0]), ceil(problem.n / config.tile[1])
    tiles = problem.batch * rows * cols
    most = min(ceil(problem.k / config.tile[2]), MAX_SPLIT)
    room = min(gpu.sms // tiles, most)
    usual = [cluster for cluster in MULTICASTS if cluster[0] <= rows and cluster[1] <= cols]
    usual += [(1, 1, deep) for deep in CLUSTER_SPLITS if deep <= room or deep in space.splits]
    spreads = []
    for down, across, deep in space.clusters or usual:
        filling = min(usable_sms(down * across * deep, gpu) // tiles, most) // deep * deep
        alone = bool(space.clusters) or deep == 1 or 3 * deep > min(room, CLUSTER_SPLITS[-1])
        splits = space.splits or [deep] * alone + [filling] * (filling >= max(4, 2 * deep))
        spreads += [replace(config, cluster=(down, across, deep), split=split) for split in splits]
    return spreads


def _deepest(config: HopperConfig, gpu: Gpu, space: Space) -> HopperConfig:
    """With as many stages as fit, or else the fewest."""
    most = config.stages + (gpu.shared_bytes_per_block - config.shared_bytes) // (config.slot_bytes + 16)
    allowed = space.stages or STAGES
    return replace(config, stages=max((stages for stages in allowed if stages <= most), default=min(allowed)))


def _rings(config: HopperConfig, problem: Problem, gpu: Gpu, space: Space) -> list[HopperConfig]:
    """The config, and the same with deeper K tiles where a ring of three or more still fits."""
    depths = [] if space.tiles else [k for k in DEPTHS if k * config.split < problem.k]
    rings = [_deepest(replace(config, tile=(*config.tile[:2], k)), gpu, space) for k in depths]
    return [config, *(ring for ring in rings if ring.stages > 2 and not ring.rejection(problem.form, gpu))]
