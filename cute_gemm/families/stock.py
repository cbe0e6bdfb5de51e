"""The few kernels that untuned calls choose from. Each costs a user seconds to compile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.gpu import Gpu

MENU_ROWS = 4096  # every M up to this is served by one menu
FREE_NF4_ROWS = 16  # but for these, which matter most in NF4, and whose choice hardly depends on M
MENU_SIZE = 11  # the padding kernel makes a dozen
# The Ms on which a menu is judged: one every 13%, and the powers of two that programs favour.
ANCHORS = (*{8 * round(MENU_ROWS / 8 / 1.135**step) for step in range(50)}, *(2**bits for bits in range(13)))
WORST_FIRST = 6  # the power of a slowdown that a menu is to keep small


def stock_form(problem: Problem) -> Form:
    """The same for every M, though a single row of A is never transposed."""
    return replace(problem, m=MENU_ROWS).form


@dataclass(frozen=True)
class Stock:
    """A family's kernels for a problem, each under its best launch for each of several Ms."""

    times: np.ndarray  # by (M, kernel)
    config: Callable[[int, int], Any]

    @classmethod
    def of(
        cls, configs: Sequence[Any], estimate: Callable[..., float], problem: Problem, gpu: Gpu, ms: Sequence[int]
    ) -> "Stock":
        """For configs whose launches leave nothing to choose."""
        form = stock_form(problem)
        usable = [config for config in configs if not config.rejection(form, gpu)]
        problems = [replace(problem, m=m) for m in ms]
        times = np.array([[estimate(config, each, gpu) for config in usable] for each in problems])
        return cls(times, lambda _, kernel: usable[kernel])


def menu(times: np.ndarray, size: int) -> list[int]:
    """Kernels, each the one that does most for the Ms that those before it serve worst."""
    slowdowns = np.minimum(times / times.min(axis=1, keepdims=True), 100) ** WORST_FIRST
    chosen: list[int] = []
    so_far = np.full((len(times), 1), np.inf)
    for _ in range(size):
        chosen.append(int(np.minimum(slowdowns, so_far).sum(axis=0).argmin()))
        so_far = np.minimum(so_far, slowdowns[:, chosen[-1:]])
    return chosen
