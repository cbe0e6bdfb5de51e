"""Which multi-stage configs are worth trying, and which are worth learning from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.multistage.estimate import estimate_us
from cute_gemm.families.space import STAGES, Space
from cute_gemm.families.stock import Stock, stock_form
from cute_gemm.layout.mma import TiledMma
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from cute_gemm.problem import ELEMENT_BYTES, Form, Problem
from cute_gemm.runtime.gpu import Gpu

Extents = tuple[tuple[int, ...], ...]

TILES = tuple(product((128, 256, 192, 64, 32, 16), (128, 256, 192, 64, 32), (32, 64, 128)))
WARPS = ((2, 2), (2, 4), (4, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1))
STOCK = (
    ((128, 128, 32), (2, 4)),
    ((128, 64, 64), (2, 2)),
    ((64, 128, 64), (2, 2)),
    ((64, 64, 64), (2, 2)),
    ((32, 64, 64), (1, 2)),
    ((16, 64, 128), (1, 2)),
)  # tiles and warps
GEOMETRIES = 32  # pairs of tile and warps that the cost model lets into a search
# Plain permutations, as repeats of the warps' natural tile: 32x16x16, 32x32x16, ... for 2x2 warps.
REPEATS = ((1, 1, 1), (1, 2, 1), (1, 4, 1), (2, 4, 1), (1, 8, 1), (1, 1, 2))
# From none, through too few bits and the right ones, to bits taken from the wrong place.
SWIZZLES = tuple(Swizzle(*triple) for triple in ((0, 0, 0), (1, 3, 3), (2, 3, 3), (3, 3, 3), (3, 3, 4), (3, 4, 3)))


def sensible(problem: Problem, gpu: Gpu, space: Space) -> Iterator[MultistageConfig]:
    """Conflict-free configs in the cost model's order."""

    def rank(config: MultistageConfig) -> float:
        refused = config.rejection(problem.form, gpu)
        return float("inf") if refused else estimate_us(config, problem, gpu)

    # Each choice of the user's gets its share, however little the cost model thinks of it.
    pins = list(product(_singly(space.tiles, TILES), _singly(space.warps, WARPS), space.permutations or [None]))
    favourites: list[MultistageConfig] = []
    for pin in pins:
        geometries = _geometries(*pin, space, problem.form, gpu)
        best = sorted(geometries, key=lambda group: min(map(rank, group)))
        for group in best[: max(4, GEOMETRIES // len(pins))]:
            favourites += (replace(group[0], stages=stages) for stages in space.stages or STAGES)
    return iter(sorted(favourites, key=rank))


def candidates(problem: Problem, gpu: Gpu, space: Space) -> Iterator[MultistageConfig]:
    """The sensible configs, and then their neighbours."""
    favourites = list(sensible(problem, gpu, space))
    yield from favourites
    for favourite in favourites:
        for mma in _permutations(favourite.mma.warps, space):
            config = _with_permutation(favourite, mma, space)
            if config.rejection(problem.form, gpu) and not space.permutations:
                continue
            epilogues = space.swizzles_c or ((config.swizzle_c, NO_SWIZZLE) if config.swizzle_c else (None,))
            swizzles = space.swizzles or (config.swizzle_a, Swizzle(1, 3, 3), NO_SWIZZLE)
            for a, c in product(swizzles, epilogues):
                for b in space.swizzles_b or (a,):
                    yield replace(config, swizzle_a=a, swizzle_b=b, swizzle_c=c)


def stock(problem: Problem, gpu: Gpu, ms: Sequence[int]) -> Stock | None:
    if gpu.capability == 90:  # wgmma is faster on every shape
        return None
    form = stock_form(problem)
    # The first permutation that the form allows, at the most stages that fit.
    configs = [_geometries((tile,), (warps,), None, Space(stages=(2, 3, 4)), form, gpu)[0][-1] for tile, warps in STOCK]
    return Stock.of(configs, estimate_us, problem, gpu, ms)


def variations(config: MultistageConfig, problem: Problem, gpu: Gpu, space: Space) -> dict[str, list[MultistageConfig]]:
    epilogues = space.swizzles_c or (*SWIZZLES, _clean_epilogue(config.mma), None)
    # A reordering exists to skip shared memory, so the epilogue's swizzles are tried without it.
    plain = not (space.permutations or config.swizzle_c)
    staged_mma = TiledMma.repeating(config.mma.warps, config.mma.repeats) if plain else config.mma
    operands = [
        replace(config, swizzle_a=s, swizzle_b=config.swizzle_b if space.swizzles_b else s)
        for s in space.swizzles or SWIZZLES
    ]
    operands += [replace(config, swizzle_b=s) for s in space.swizzles_b]
    factors = {
        "swizzle": operands,
        "swizzle_c": [replace(config, mma=staged_mma if s else config.mma, swizzle_c=s) for s in epilogues],
        "stages": [replace(config, stages=stages) for stages in space.stages or STAGES],
        "permutation": [
            config if mma == config.mma else _with_permutation(config, mma, space)
            for mma in _permutations(config.mma.warps, space)
        ],
    }
    return {factor: list(dict.fromkeys([*configs, config])) for factor, configs in factors.items()}


def _singly(pinned: Extents, usual: Extents) -> list[Extents]:
    return [(extents,) for extents in pinned] or [usual]


@cache
def _geometries(
    tiles: tuple[tuple[int, int, int], ...],
    warp_layouts: tuple[tuple[int, int], ...],
    permutation: str | None,
    space: Space,
    form: Form,
    gpu: Gpu,
) -> list[list[MultistageConfig]]:
    """For each tile and warp layout that can run, a conflict-free config at every stage count that fits.

    If none can run, the first is kept for its reason.
    """
    groups, refused = [], []
    for tile, warps in product(tiles, warp_layouts):
        clean = Swizzle.for_rows(tile[2], ELEMENT_BYTES)
        swizzles = [clean] if clean in space.swizzles else space.swizzles or [clean]
        mmas = [TiledMma.parse(warps, permutation)] if permutation else _favourite_permutations(warps)
        fewest = min(space.stages or STAGES)
        choices = [
            _with_permutation(MultistageConfig(tile, mma, fewest, a, b, None, space.accumulator), mma, space)
            for mma, a in product(mmas, swizzles)
            for b in space.swizzles_b or [a]
        ]
        if runs := next((config for config in choices if not config.rejection(form, gpu)), None):
            staged = (replace(runs, stages=stages) for stages in space.stages or STAGES)
            groups.append([config for config in staged if not config.rejection(form, gpu)])
        else:
            refused.append(choices[-1])
    return groups or [refused[:1]]


@cache
def _plain_permutations(warps: tuple[int, int]) -> list[TiledMma]:
    return [TiledMma.repeating(warps, repeats) for repeats in REPEATS]


@cache
def _favourite_permutations(warps: tuple[int, int]) -> list[TiledMma]:
    """Direct stores where the tile is wide enough for them, or else the widest ldmatrix that fits."""
    return [TiledMma.with_adjacent_columns(warps), *_plain_permutations(warps)[1::-1]]


def _permutations(warps: tuple[int, int], space: Space) -> list[TiledMma]:
    pinned = [TiledMma.parse(warps, permutation) for permutation in space.permutations]
    return pinned or [*_plain_permutations(warps), _favourite_permutations(warps)[0]]


def _clean_epilogue(mma: TiledMma) -> Swizzle:
    return Swizzle.for_rows(mma.tile[1], ELEMENT_BYTES)


def _with_permutation(config: MultistageConfig, mma: TiledMma, space: Space) -> MultistageConfig:
    """The permutation sizes the epilogue's tile, so the epilogue changes along with it."""
    epilogue = None if mma.reorders else _clean_epilogue(mma)
    if space.swizzles_c and epilogue not in space.swizzles_c:
        epilogue = space.swizzles_c[0]
    return replace(config, mma=mma, swizzle_c=epilogue)
