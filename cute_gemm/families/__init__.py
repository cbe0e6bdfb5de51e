"""The kernel families, by name."""

from typing import Any

from cute_gemm.errors import UsageError
from cute_gemm.families.family import Config, Family
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.families.space import Space
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu

__all__ = ["FAMILIES", "Config", "Space", "default_config", "family_named", "parse_config"]

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (MULTISTAGE,)}


def family_named(name: str) -> Family[Any]:
    if name not in FAMILIES:
        raise UsageError(f"no kernel family is called {name!r}; there is {', '.join(FAMILIES)}")
    return FAMILIES[name]


def parse_config(name: str) -> Config:
    name = name.strip()
    config: Config = family_named(name.partition("_")[0]).parse(name)
    return config


def default_config(problem: Problem, gpu: Gpu) -> Config:
    """The cost model's choice, with no timing."""
    firsts: list[Config] = [next(family.candidates(problem, gpu, Space())) for family in FAMILIES.values()]
    return min(firsts, key=lambda config: FAMILIES[config.family].estimate_us(config, problem, gpu))
