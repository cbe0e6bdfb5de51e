"""The kernel families, by name."""

from typing import Any

import numpy as np

from cute_gemm.errors import UsageError
from cute_gemm.families.family import Config, Family
from cute_gemm.families.hopper import HOPPER
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.families.space import Space
from cute_gemm.families.stock import ANCHORS, MENU_ROWS, MENU_SIZE, menu
from cute_gemm.families.tiny import TINY
from cute_gemm.problem import Form, Problem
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
    """The cost model's choice among the stock kernels, with no timing.

    For M up to `MENU_ROWS` it is made from a menu that does not depend on M, so that few are ever compiled.
    """
    ms = (problem.m, *ANCHORS) if problem.m <= MENU_ROWS else (problem.m,)
    stocks = [stock for family in FAMILIES.values() if (stock := family.stock(problem, gpu, ms))]
    kernels = [(stock, kernel) for stock in stocks for kernel in range(stock.times.shape[1])]
    if not kernels:  # on a GPU that no family supports, a config is still wanted for its reason
        return next(MULTISTAGE.candidates(problem, gpu, Space()))
    times = np.hstack([stock.times for stock in stocks])
    # A single row of a transposed A is one more form, and so one more kernel.
    size = MENU_SIZE - Form(layout=problem.layout).transposed("A")
    stock, kernel = kernels[min(menu(times[1:], size) if ms[1:] else range(len(kernels)), key=lambda i: times[0, i])]
    config: Config = stock.config(0, kernel)
    return config


def estimate_us(config: Config, problem: Problem, gpu: Gpu) -> float:
    return FAMILIES[config.family].estimate_us(config, problem, gpu)
