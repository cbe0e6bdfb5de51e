"""A user's choices as typed, read into a search space, and written back as a command."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import TypeVar

from cute_gemm.errors import UsageError
from cute_gemm.families.hopper.config import ARRANGEMENTS
from cute_gemm.families.space import STAGES, Space, epilogue_text, parse_epilogue
from cute_gemm.layout.mma import TiledMma
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ACCUMULATORS, VECTOR, Problem, extents_text, parse_extents

T = TypeVar("T")
Texts = str | Iterable[str]

DEFAULT_OUT = "reports"
DEFAULT_SHAPE = "81920x256x256"
DEFAULT_TRIALS = 200
DEFAULT_TRIALS_WITHOUT_GPU = 50
DEFAULT_BENCH_TRIALS = 32


def parse_stages(text: str) -> tuple[int, ...]:
    """Reads `3..5`, `3,5`, `4` or a mixture."""
    counts: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:(?:\.\.|-)\s*([0-9]{1,9})\s*)?", part)
        if not match:
            raise UsageError(f"expected stages as 3..5, 3,5 or 4, not {text!r}")
        low, high = int(match[1]), int(match[2] or match[1])
        if low > high:
            raise UsageError(f"the stage range {part.strip()} runs backwards")
        if low not in STAGES or high not in STAGES:
            raise UsageError(f"stages must be from {STAGES[0]} to {STAGES[-1]}, not {part.strip()}")
        counts.update(range(low, high + 1))
    return tuple(sorted(counts))


def parse_space(
    stages: int | str | Iterable[int] = (),
    tile: Texts = (),
    warps: Texts = (),
    permutation: Texts = (),
    swizzle: Texts = (),
    swizzle_b: Texts = (),
    swizzle_c: Texts = (),
    accumulator: str = "fp32",
    warpgroups: Texts = (),
    cluster: Texts = (),
    split: int | str | Iterable[int | str] = (),
) -> Space:
    if accumulator not in ACCUMULATORS:
        raise UsageError(f"accumulator must be {' or '.join(ACCUMULATORS)}, not {accumulator!r}")
    counts = _listed(stages)
    space = Space(
        stages=parse_stages(",".join(map(str, counts))) if counts else (),
        tiles=_each("tile", tile, lambda text: parse_extents(text, "MxNxK")),
        warps=_each("warps", warps, lambda text: parse_extents(text, "MxN")),
        permutations=_each("permutation", permutation, _readable_permutation),
        swizzles=_each("swizzle", swizzle, Swizzle.parse),
        swizzles_b=_each("swizzle-b", swizzle_b, Swizzle.parse),
        swizzles_c=_each("swizzle-c", swizzle_c, parse_epilogue),
        accumulator=accumulator,
        warpgroups=_each("warpgroups", warpgroups, _arrangement),
        clusters=_each("cluster", cluster, lambda text: parse_extents(text, "MxNxK")),
        splits=_each("split", map(str, _listed(split)), lambda text: parse_extents(text, "N")[0]),
    )
    for chosen in (*space.swizzles, *space.swizzles_b, *space.swizzles_c):
        if chosen and (reason := chosen.vector_rejection(VECTOR)):
            raise UsageError(reason)
    return space


def _listed(numbers: int | str | Iterable[int | str]) -> list[int | str]:
    return [numbers] if isinstance(numbers, int | str) else list(numbers)


def _arrangement(text: str) -> str:
    spellings = {name.replace("_", ""): name for name in ARRANGEMENTS}
    if (letters := re.sub(r"[\s_,-]", "", text.lower())) not in spellings:
        raise UsageError(f"expected one of {', '.join(ARRANGEMENTS)}, not {text!r}")
    return spellings[letters]


def _each(option: str, texts: Texts, parse: Callable[[str], T]) -> tuple[T, ...]:
    try:
        return tuple(dict.fromkeys(map(parse, [texts] if isinstance(texts, str) else texts)))
    except UsageError as error:
        raise UsageError(f"--{option}: {error}") from None


def _readable_permutation(text: str) -> str:
    TiledMma.parse((1, 1), text)  # whether it suits the warps is for each config to say
    return re.sub(r"\s", "", text)


def knob(field: str) -> str:
    """What configs and options call a field of Space: its singular, unless one value is plural already."""
    return field if field in ("stages", "warps", "warpgroups") else re.sub("s(?=_|$)", "", field)


def storage_words(problem: Problem) -> list[str]:
    """The options for a problem's layout and batch, where they are not the defaults."""
    layout = ["--layout", problem.layout] * (problem.layout != Problem.layout)
    return layout + ["--batch", str(problem.batch)] * (problem.batch != 1)


def command_line(problem: Problem, space: Space, **more: object) -> str:
    """The command that repeats a sweep. `more` holds further options; None leaves one out."""
    options: dict[str, Iterable[object]] = {
        "stages": [",".join(map(str, space.stages))] if space.stages else [],
        "tile": map(extents_text, space.tiles),
        "warps": map(extents_text, space.warps),
        "permutation": space.permutations,
        "swizzle": [swizzle.triple for swizzle in space.swizzles],
        "swizzle-b": [swizzle.triple for swizzle in space.swizzles_b],
        "swizzle-c": map(epilogue_text, space.swizzles_c),
        "accumulator": [space.accumulator] if space.accumulator != Space.accumulator else [],
        "warpgroups": space.warpgroups,
        "cluster": map(extents_text, space.clusters),
        "split": space.splits,
    } | {option: [value] for option, value in more.items() if value is not None}
    words = ["python", "-m", "tuner", "--shape", problem.shape, "--dtype", problem.dtype, *storage_words(problem)]
    for option, values in options.items():
        if texts := [str(value) for value in values]:
            words += [f"--{option}", *texts]
    return shlex.join(words)
