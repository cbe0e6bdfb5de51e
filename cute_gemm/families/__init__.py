"""The kernel families, by name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cute_gemm.errors import UsageError
from cute_gemm.families.family import Config, Family
from cute_gemm.families.fp8 import FP8_FAMILY
from cute_gemm.families.hopper import HOPPER
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.families.nf4 import NF4
from cute_gemm.families.nf4gemv import NF4_GEMV
from cute_gemm.families.norm import NORM_FAMILY
from cute_gemm.families.rules import copy_us
from cute_gemm.families.space import Space
from cute_gemm.families.stock import ANCHORS, FREE_NF4_ROWS, MENU_ROWS, MENU_SIZE, Stock, menu
from cute_gemm.families.swiglu import SWIGLU_FAMILY
from cute_gemm.families.tiny import TINY
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.gpu import Gpu

__all__ = [
    "FAMILIES",
    "Config",
    "Space",
    "default_config",
    "estimate_us",
    "families_for",
    "family_named",
    "kernel_source",
    "parse_config",
]

FAMILIES: dict[str, Family[Any]] = {
    family.name: family for family in (MULTISTAGE, HOPPER, TINY, NF4, NF4_GEMV, SWIGLU_FAMILY, NORM_FAMILY, FP8_FAMILY)
}


def family_named(name: str) -> Family[Any]:
    if name not in FAMILIES:
        raise UsageError(f"no kernel family is called {name!r}; there are {', '.join(FAMILIES)}")
    return FAMILIES[name]


def families_for(problem: Problem) -> list[Family[Any]]:
    return [family for family in FAMILIES.values() if family.serves(problem.op)]


def parse_config(name: str) -> Config:
    name = name.strip()
    config: Config = family_named(name.partition("_")[0]).parse(name)
    return config


def default_config(problem: Problem, gpu: Gpu) -> Config:
    """The cost model's choice among the stock kernels, with no timing.

    For M up to `MENU_ROWS` it is made from a menu that does not depend on M, so that few are ever compiled.
    """
    problem = replace(problem, layout=problem.form.layout)
    stocks = _stocks(problem, gpu, [problem.m])
    kernels = [(stock, kernel) for stock in stocks for kernel in range(stock.times.shape[1])]
    if not kernels:  # on a GPU that no family supports, a config is still wanted for its reason
        refused: Config = next(families_for(problem)[0].candidates(problem, gpu, Space()))
        return refused
    times = np.hstack([stock.times[0] for stock in stocks])
    from_menu = (FREE_NF4_ROWS if problem.op == "nf4" else 0) < problem.m <= MENU_ROWS
    allowed = _menu(replace(problem, m=MENU_ROWS), gpu) if from_menu else range(len(kernels))
    stock, kernel = kernels[min(allowed, key=times.__getitem__)]
    config: Config = stock.config(0, kernel)
    return config


def _stocks(problem: Problem, gpu: Gpu, ms: Sequence[int]) -> list[Stock]:
    stocks = ((family, family.stock(family.own_part(problem), gpu, ms)) for family in families_for(problem))
    return [
        replace(stock, times=stock.times + _copy_us(family, problem, gpu, np.array(ms)[:, None]))
        for family, stock in stocks
        if stock
    ]


def _copy_us(family: Family[Any], problem: Problem, gpu: Gpu, m: Any) -> Any:
    return copy_us(problem, gpu, m) if family.needs_copy(problem.op) else 0


@lru_cache(maxsize=1024)
def _menu(problem: Problem, gpu: Gpu) -> list[int]:
    times = np.hstack([stock.times for stock in _stocks(problem, gpu, ANCHORS)])
    # A single row of a transposed A is one more form, and so one more kernel.
    return menu(times, MENU_SIZE - problem.form.transposed("A"))


def estimate_us(config: Config, problem: Problem, gpu: Gpu) -> float:
    family = FAMILIES[config.family]
    return float(family.estimate_us(config, family.own_part(problem), gpu) + _copy_us(family, problem, gpu, problem.m))


def kernel_source(config: Config, form: Form, gpu: Gpu) -> str:
    """The same for configs that differ only in a launch's arguments."""
    family = FAMILIES[config.family]
    return family.source(config, replace(form, fusion="") if family.needs_copy(form.fusion) else form, gpu)
