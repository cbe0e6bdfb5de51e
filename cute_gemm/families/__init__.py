"""The kernel families, by name."""

from itertools import islice
from typing import Any

from cute_gemm.errors import UsageError
from cute_gemm.families.family import Config, Family
from cute_gemm.families.hopper import HOPPER
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.families.space import Space
from cute_gemm.families.tiny import TINY
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu

__all__ = ["FAMILIES", "Config", "Space", "default_config", "estimate_us", "family_named", "parse_config"]

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (MULTISTAGE, HOPPER, TINY)}


def family_named(name: str) -> Family[Any]:
    if name not in FAMILIES:
        raise UsageError(f"no kernel family is called {name!r}; there are {', '.join(FAMILIES)}")
    return FAMILIES[name]


def parse_config(name: str) -> Config:
    name = name.strip()
    config: Config = family_named(name.partition("_")[0]).parse(name)
    return config


def default_config(problem: Problem, gpu: Gpu) -> Config:
    """The cost model's choice, with no timing."""
    firsts: list[Config] = [
        config for family in FAMILIES.values() for config in islice(family.candidates(problem, gpu, Space()), 1)
    ]
    # On a GPU that no family supports, the first is kept for its reason.
    usable = [config for config in firsts if not config.rejection(problem.form, gpu)] or firsts[:1]
    return min(usable, key=lambda config: estimate_us(config, problem, gpu))


def estimate_us(config: Config, problem: Problem, gpu: Gpu) -> float:
    return FAMILIES[config.family].estimate_us(config, problem, gpu)
