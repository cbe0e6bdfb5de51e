"""Where a quick search spends its compiles. A kernel takes over a second to build, and a launch of it milliseconds."""

from collections import defaultdict
from heapq import merge
from itertools import chain

from cute_gemm.families import FAMILIES, Config, Space, estimate_us, kernel_source
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.offer import Offer

LAUNCHES = 2  # of each kernel at first
HOPELESS = 1.3  # times the best estimate


def shortlist(offer: Offer, problem: Problem, gpu: Gpu, kernels: int) -> list[Config]:
    """The cost model's first `kernels` kernels, each under its most promising launches."""
    # Each family keeps its own order, and has its first in, since estimates of different families err differently.
    pairs = zip(offer.candidates, offer.estimates, strict=True)
    firsts = [configs[0] for configs, estimate in pairs if estimate < HOPELESS * offer.estimates[0]]
    ranked = merge(*offer.candidates, key=lambda config: estimate_us(config, problem, gpu))
    launches: dict[str, dict[Config, None]] = defaultdict(dict)
    for config in chain(offer.untuned, firsts, ranked):
        source = kernel_source(config, problem.form, gpu)
        if source not in launches and len(launches) == kernels:
            break
        launches[source][config] = None
    return [config for configs in launches.values() for config in list(configs)[:LAUNCHES]]


def other_launches(config: Config, problem: Problem, gpu: Gpu, space: Space) -> list[Config]:
    """The configs that differ in one factor, and need no other kernel."""
    source, limit = kernel_source(config, problem.form, gpu), HOPELESS * estimate_us(config, problem, gpu)
    return [
        row
        for rows in FAMILIES[config.family].variations(config, problem, gpu, space).values()
        for row in rows
        if not row.rejection(problem.form, gpu)
        and kernel_source(row, problem.form, gpu) == source
        and estimate_us(row, problem, gpu) < limit
    ]
