"""A user's choices as typed, read into a search space, and written back as a command."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral
from pathlib import Path
from typing import Any, cast

from cute_gemm.errors import UsageError
from cute_gemm.families.hopper.config import ARRANGEMENTS
from cute_gemm.families.space import STAGES, Space, epilogue_text, parse_epilogue
from cute_gemm.layout.mma import TiledMma
from cute_gemm.layout.swizzle import Swizzle
from cute_gemm.problem import ACCUMULATORS, VECTOR, Problem, extents_text, parse_extents
from tuner import defaults

Texts = str | Sequence[int] | Iterable[str | Sequence[int]] | None


class Mode(StrEnum):
    SEARCH = "search"
    QUICK = "quick"
    EXHAUSTIVE = "exhaustive"


@dataclass(frozen=True)
class Options:
    space: Space
    family: str | None
    mode: Mode
    trials: int | None
    arch: str | None
    out: Path
    seed: int
    fresh: bool
    counters: bool
    storage: str | None = field(repr=False)  # it may hold a password


def read_options(
    *,
    family: str | None = None,
    quick: bool = False,
    exhaustive: bool = False,
    trials: int | None = None,
    arch: str | None = None,
    out: str | Path = defaults.OUT,
    seed: int = 0,
    fresh: bool = False,
    counters: bool = False,
    storage: str | None = None,
    **choices: Any,
) -> Options:
    """`choices` are those of `parse_space`."""
    if trials is not None and not (isinstance(trials, Integral) and trials >= 1):
        raise UsageError(f"--trials must be 1 or more, not {trials!r}")
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}, not {seed!r}")
    if exhaustive and (quick or trials):
        raise UsageError(f"--exhaustive tries every sensible config, and takes no --{'quick' if quick else 'trials'}")
    if fresh and storage is not None:
        raise UsageError("--fresh would discard other machines' results; `optuna delete-study` does that")
    mode = Mode.QUICK if quick else Mode.EXHAUSTIVE if exhaustive else Mode.SEARCH
    return Options(parse_space(**choices), family, mode, trials, arch, Path(out), seed, fresh, counters, storage)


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
        stages=parse_stages(",".join(counts)) if counts else (),
        tiles=_each("tile", tile, lambda text: parse_extents(text, "MxNxK")),
        warps=_each("warps", warps, lambda text: parse_extents(text, "MxN")),
        permutations=_each("permutation", permutation, _readable_permutation),
        swizzles=_each("swizzle", swizzle, Swizzle.parse),
        swizzles_b=_each("swizzle-b", swizzle_b, Swizzle.parse),
        swizzles_c=_each("swizzle-c", swizzle_c, parse_epilogue),
        accumulator=accumulator,
        warpgroups=_each("warpgroups", warpgroups, _arrangement),
        clusters=_each("cluster", cluster, lambda text: parse_extents(text, "MxNxK")),
        splits=_each("split", split, lambda text: parse_extents(text, "N")[0]),
    )
    for chosen in (*space.swizzles, *space.swizzles_b, *space.swizzles_c):
        if chosen and (reason := chosen.vector_rejection(VECTOR)):
            raise UsageError(reason)
    return space


def _listed(choices: object) -> list[str]:
    """No choice, one or several, each as a user would type it."""
    several = isinstance(choices, Iterable) and not isinstance(choices, str)
    listed = cast(Iterable[object], choices) if several else [choices]
    return [",".join(map(str, one)) if isinstance(one, tuple | list) else str(one) for one in listed if one is not None]


def _arrangement(text: str) -> str:
    spellings = {name.replace("_", ""): name for name in ARRANGEMENTS}
    if (letters := re.sub(r"[\s_,-]", "", text.lower())) not in spellings:
        raise UsageError(f"expected one of {', '.join(ARRANGEMENTS)}, not {text!r}")
    return spellings[letters]


def _each[T](option: str, texts: object, parse: Callable[[str], T]) -> tuple[T, ...]:
    choices = _listed(texts)
    if option != "split" and choices and all(map(str.isdigit, choices)):  # the numbers of one, such as (64, 64, 32)
        choices = [",".join(choices)]
    try:
        return tuple(dict.fromkeys(map(parse, choices)))
    except UsageError as error:
        raise UsageError(f"--{option}: {error}") from None


def _readable_permutation(text: str) -> str:
    TiledMma.parse((1, 1), text)  # whether it suits the warps is for each config to say
    return re.sub(r"\s", "", text)


def knob(name: str) -> str:
    """What configs and options call a field of Space: its singular, unless one value is plural already."""
    return name if name in ("stages", "warps", "warpgroups") else re.sub("s(?=_|$)", "", name)


def storage_words(problem: Problem) -> list[str]:
    """The options for a problem's layout, batch and op, where they are not the defaults."""
    layout = ["--layout", problem.layout] * (problem.layout != Problem.layout)
    batch = ["--batch", str(problem.batch)] * (problem.batch != 1)
    return layout + batch + ["--op", problem.op] * (problem.op != Problem.op)


def problem_words(problem: Problem) -> list[str]:
    return ["--shape", problem.shape, "--dtype", problem.dtype, *storage_words(problem)]


def command_line(problem: Problem, options: Options, devices: Sequence[int] = ()) -> str:
    """The command that repeats a sweep. A database's URL is nobody else's business, and stays out."""
    space = options.space
    values: dict[str, Iterable[object]] = {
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
        "family": filter(None, [options.family]),
        "trials": filter(None, [options.trials]),
        "arch": filter(None, [options.arch]),
        "seed": filter(None, [options.seed]),
        "devices": [",".join(map(str, devices))] * any(devices),
        "storage": ["URL"] * (options.storage is not None),
    }
    words = ["python", "-m", "tuner", *problem_words(problem)]
    for option, given in values.items():
        if texts := [str(value) for value in given]:
            words += [f"--{option}", *texts]
    words += [f"--{options.mode}"] * (options.mode is not Mode.SEARCH) + ["--counters"] * options.counters
    return shlex.join(words)
