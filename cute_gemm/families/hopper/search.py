"""Which Hopper configs are worth trying, and which are worth learning from."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, product
from math import ceil, gcd
from typing import Any

import numpy as np

from cute_gemm.families.hopper.config import ARRANGEMENTS, HopperConfig
from cute_gemm.families.hopper.field import CLUSTERS, Field, Kernels, Variant
from cute_gemm.families.hopper.rules import SWIZZLE_SPANS
from cute_gemm.families.space import STAGES, Space, one_factor_rows
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ELEMENT_BYTES, Form, Problem
from cute_gemm.runtime.gpu import Gpu

LEFT_ROWS = (64, 128, 192, 256)
RIGHT_ROWS = range(8, 257, 8)  # some width fills the last wave
BANDS = (1, 2, 4, 8, 16)
PREFETCHES = (None, 0, 2, 4, 8)
FAVOURITES = 96  # configs that the cost model lets into a search
SENSIBLE = 500  # and into an exhaustive one, where the last is expected to take a fifth to a half longer
SAMENESS = 0.015  # each config ranks this much lower than the last with its tile, since the model errs by tile


def candidates(variant: Variant, problem: Problem, gpu: Gpu, space: Space) -> Iterator[HopperConfig]:
    """Configs in the cost model's order, and then the same with the other stage counts and swizzles."""
    favourites, refused = _ranked(variant, problem, gpu, space, FAVOURITES)
    yield from favourites
    for favourite, stages, swizzle in product(favourites, space.stages or STAGES, space.swizzles or SWIZZLE_SPANS):
        config = replace(favourite, stages=stages, swizzle=swizzle)
        if space.stages or space.swizzles or not config.rejection(problem.form, gpu):
            yield config
    yield from refused


def sensible(variant: Variant, problem: Problem, gpu: Gpu, space: Space) -> Iterator[HopperConfig]:
    return chain(*_ranked(variant, problem, gpu, space, SENSIBLE))


def variations(
    variant: Variant, config: HopperConfig, problem: Problem, gpu: Gpu, space: Space
) -> dict[str, list[HopperConfig]]:
    def runs(configs: list[HopperConfig]) -> list[HopperConfig]:
        return [each for each in configs if not each.rejection(problem.form, gpu)]

    several_waves = config.tile_count(problem) > gpu.sms
    fits_l2 = problem.batch == 1 and 2 * problem.bytes < gpu.l2_bytes
    factors = {
        "swizzle": [replace(config, swizzle=swizzle) for swizzle in space.swizzles or SWIZZLE_SPANS],
        "stages": [replace(config, stages=stages) for stages in space.stages or STAGES],
        "warpgroups": runs([config.arranged(name) for name in space.warpgroups or variant.arrangements]),
        "cluster": runs(_spreads(variant, config, problem, gpu, space)),
        "band": [replace(config, band=band) for band in BANDS if several_waves],
        "dependent_launch": [replace(config, prefetch=prefetch) for prefetch in PREFETCHES],
        "warm_l2": [replace(config, warms=warms) for warms in (False, True) if fits_l2],
        "cache_b": [replace(config, streams_b=streams) for streams in (False, True) if problem.m < problem.n],
    }
    return one_factor_rows(config, factors)


def _ranked(
    variant: Variant, problem: Problem, gpu: Gpu, space: Space, count: int
) -> tuple[list[HopperConfig], list[HopperConfig]]:
    """The cost model's favourites, and a config for each choice that cannot run."""
    times: dict[HopperConfig, float] = {}
    # Each choice of the user's gets its share, however little the cost model thinks of it.
    pins = list(product(*map(_singly, (space.tiles, space.warpgroups, space.clusters, space.splits))))
    refused = []
    for tiles, warpgroups, clusters, splits in pins:
        narrowed = replace(space, tiles=tiles, warpgroups=warpgroups, clusters=clusters, splits=splits)
        found = _favourites(variant, problem, gpu, narrowed, max(6, count // len(pins)))
        refused += [] if found else [_any_config(variant, narrowed)]
        times |= found
    return sorted(times, key=times.__getitem__), refused


def _singly(pinned: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    return [(choice,) for choice in pinned] or [()]


def _favourites(variant: Variant, problem: Problem, gpu: Gpu, space: Space, count: int) -> dict[HopperConfig, float]:
    """With their estimates, as `SAMENESS` has spread them."""
    kernels = _kernels(variant, replace(space, clusters=(), splits=()), problem.form, gpu)
    if not kernels.configs:
        return {}
    field = Field(kernels, problem, gpu, [problem.m], space.clusters or CLUSTERS, *space.splits)
    times, seen, spread = field.times[0], Counter[tuple[int, ...]](), {}
    for kernel, cluster in zip(*np.unravel_index(times.argsort(axis=None)[: 8 * count], times.shape), strict=True):
        tile = kernels.configs[kernel].tile[:2]
        spread[kernel, cluster] = times[kernel, cluster] * (1 + SAMENESS * seen[tile])
        seen[tile] += 1
    best = [place for place in sorted(spread, key=spread.__getitem__)[:count] if np.isfinite(spread[place])]
    found = {field.config(0, *place): spread[place] for place in best}
    return {config: time for config, time in found.items() if not config.rejection(problem.form, gpu)}


def _plain(variant: Variant, tile: tuple[int, ...], arrangement: str, space: Space) -> HopperConfig:
    """With the widest swizzle that the tile's K and the user allow, and the fewest stages."""
    m, n, k = tile
    widest = Swizzle.for_rows(gcd(k, 64), ELEMENT_BYTES)
    allowed = [s for s in SWIZZLE_SPANS if s in space.swizzles and k % SWIZZLE_SPANS[s] == 0]
    swizzle = (allowed or space.swizzles or [widest])[0]
    schedule, swapped = ARRANGEMENTS[arrangement]
    return variant.config((m, n, k), schedule, swapped, min(space.stages or STAGES), swizzle, (1, 1, 1), 1, 8, 0)


def _any_config(variant: Variant, space: Space) -> HopperConfig:
    """One that has the user's choices, to be refused with its reason."""
    tile = (*space.tiles, (128, 128, variant.depths[0]))[0]
    plainest = "single_swapped" if tile[0] % 64 and not tile[1] % 64 else "single" if tile[0] % 128 else "cooperative"
    plainest = plainest if plainest in variant.arrangements else variant.arrangements[0]
    config = _plain(variant, tile, (*space.warpgroups, plainest)[0], space)
    down, across, deep = (*space.clusters, config.cluster)[0]
    return replace(config, cluster=(down, across, deep), split=(*space.splits, deep)[0])


@lru_cache(maxsize=64)
def _kernels(variant: Variant, space: Space, form: Form, gpu: Gpu) -> Kernels:
    """Every tile and arrangement, with K whole and split, in each of its rings."""
    configs = []
    for name in space.warpgroups or variant.arrangements:
        sides = (pair[:: -1 if ARRANGEMENTS[name][1] else 1] for pair in product(LEFT_ROWS, RIGHT_ROWS))
        for tile in space.tiles or [(*pair, k) for pair, k in product(sides, variant.depths)]:
            config = _plain(variant, tile, name, space)
            if space.tiles or _plausible(variant, config, space):
                configs += [ring for split in (1, 2) for ring in _rings(replace(config, split=split), gpu, space)]
    return Kernels(configs, form, gpu, variant)


def _plausible(variant: Variant, config: HopperConfig, space: Space) -> bool:
    asked = bool(space.warpgroups) or "single" not in variant.arrangements  # the user's choice, or the only kind
    (m, n, k), right = config.tile, config.sides[1]
    return (
        (k == variant.depths[0] or config.slot_bytes <= 48 << 10)
        and (right % 16 == 0 or right == 8 or config.sides[0] == 256 or config.swapped)
        and config.sums <= (128 if config.consumers == 1 else 192)
        and (asked or config.consumers == 1 or m * n * config.planes >= 64 * 64)
        and not (config.swapped and m % 64 == 0 and not asked)  # the same MMAs, and narrower stores
    )


def _rings(config: HopperConfig, gpu: Gpu, space: Space) -> list[HopperConfig]:
    """With as many stages as fit, and with as many as leave room for the next kernel's block."""
    rings = []
    for room, fewest in ((gpu.shared_bytes_per_block, 2), (gpu.shared_bytes_per_block // 2 - 512, 3)):
        counts = [s for s in space.stages or STAGES if fewest <= s <= room // config.slot_bytes]
        staged = (replace(config, stages=stages) for stages in reversed(counts))
        rings += [ring] if (ring := next((ring for ring in staged if ring.shared_bytes <= room), None)) else []
    return list(dict.fromkeys(rings))


def _spreads(variant: Variant, config: HopperConfig, problem: Problem, gpu: Gpu, space: Space) -> list[HopperConfig]:
    """The config in each cluster that the problem can fill, with K whole, and split as far as there are SMs."""
    rows, cols = ceil(problem.m / config.tile[0]), ceil(problem.cols / config.tile[1])
    clusters = space.clusters or tuple(each for each in CLUSTERS if each[0] <= rows and each[1] <= cols)
    kernels = Kernels([replace(config, cluster=(1, 1, 1), split=split) for split in (1, 2)], problem.form, gpu, variant)
    spreads = [replace(config, split=config.split * 3 // 4)] * (config.slices > 4 and not space.splits)
    for split in space.splits or [0]:
        field = Field(kernels, problem, gpu, [problem.m], clusters, split)
        for each in (field.config(*place) for place in np.argwhere(np.isfinite(field.times))):
            if space.splits or space.clusters or each.split == 1 or each.tile_count(problem) * each.split <= gpu.sms:
                spreads.append(replace(config, cluster=each.cluster, split=each.split))
    return spreads
