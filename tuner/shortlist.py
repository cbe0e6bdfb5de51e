"""Where a quick search spends its compiles. A kernel takes about a second to build, and a launch of it milliseconds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import lru_cache
from heapq import merge
from itertools import chain
from typing import Any, cast

from cute_gemm.families import FAMILIES, Config, Space, estimate_us, kernel_source
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.offer import HOPELESS, Offer

LAUNCHES = 2  # of each kernel at first

kernel_of = lru_cache(maxsize=1024)(kernel_source)  # the GPU waits while launches are chosen


def shortlist(offer: Offer, problem: Problem, gpu: Gpu, kernels: int) -> list[Config]:
    """The cost model's first `kernels` kernels, each under its most promising launches."""
    # Each family keeps its own order, and has its first in, since estimates of different families err differently.
    pairs = zip(offer.candidates, offer.estimates, strict=True)
    firsts = [configs[0] for configs, estimate in pairs if estimate < HOPELESS * offer.estimates[0]]
    ranked = merge(*offer.candidates, key=lambda config: estimate_us(config, problem, gpu))
    launches: dict[str, dict[Config, None]] = defaultdict(dict)
    for config in chain(offer.untuned, firsts, ranked):
        source = kernel_of(config, problem.form, gpu)
        if source not in launches and len(launches) == kernels:
            break
        launches[source][config] = None
    return [config for configs in launches.values() for config in list(configs)[:LAUNCHES]]


def other_launches(config: Config, problem: Problem, gpu: Gpu, space: Space) -> list[Config]:
    """The configs that differ in one factor, and need no other kernel."""
    factors = FAMILIES[config.family].variations(config, problem, gpu, space)
    return _promising([row for rows in factors.values() for row in rows], config, problem, gpu)


def borrowed_launches(
    leader: Config, others: Iterable[Config], problem: Problem, gpu: Gpu, space: Space
) -> list[Config]:
    """Other kernels under the leader's launch, which may pay only as a whole."""
    ours = _fields(leader)
    rows = map(_fields, other_launches(leader, problem, gpu, space))
    launch = {name: ours[name] for row in rows for name in ours if row[name] != ours[name]}
    kin = (config for config in others if config.family == leader.family)
    return [each for config in kin for each in _promising([replace(cast(Any, config), **launch)], config, problem, gpu)]


def _fields(config: Any) -> dict[str, object]:
    return {field.name: getattr(config, field.name) for field in fields(config)}


def _promising(launches: list[Config], config: Config, problem: Problem, gpu: Gpu) -> list[Config]:
    source, limit = kernel_of(config, problem.form, gpu), HOPELESS * estimate_us(config, problem, gpu)
    return [
        each
        for each in launches
        if not each.rejection(problem.form, gpu)
        and kernel_of(each, problem.form, gpu) == source
        and estimate_us(each, problem, gpu) < limit
    ]
