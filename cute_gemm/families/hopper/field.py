"""Compiled kernels under every launch that they could have, estimated all at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from cute_gemm.families.hopper.config import ARRANGEMENTS, HopperConfig
from cute_gemm.families.hopper.estimate import Numbers, Traits, estimates_us, tile_counts, usable_sms
from cute_gemm.families.hopper.rules import MAX_SPLIT
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.gpu import Gpu

MULTICASTS = ((1, 1, 1), (2, 1, 1), (1, 2, 1), (2, 2, 1), (4, 1, 1), (1, 4, 1), (4, 2, 1), (2, 4, 1))
CLUSTERS = (*MULTICASTS, *((1, 1, deep) for deep in (2, 4, 8)))
SHORT_K = 256  # up to here a long kernel ends in stores, under which a prefetch is free
# Bytes of A and B. Fewer stay in the L2 anyway, and more would hold up the kernel's own loads.
WARM_BYTES = (0.4e6, 10e6)
# A B of this many bytes is not worth the L2's room when this few rows of tiles read it.
STREAM_BYTES, STREAM_ROWS = 4e6, 3


@dataclass(frozen=True)
class Variant:
    """What sets a family apart from the others on hopper.cuh."""

    config: type[HopperConfig]
    arrangements: tuple[str, ...]
    estimates_us: Callable[..., Numbers]
    depths: tuple[int, ...] = (64, 128, 256)  # the tile's K, in a search
    crowds: bool = False  # a split of K is to fill every place for a block, and not just every SM

    def estimate_us(self, config: HopperConfig, problem: Problem, gpu: Gpu) -> float:
        traits = Traits.of(config, problem.form, gpu)
        return float(self.estimates_us(traits, config.cluster, config.split, config.warms, problem.m, problem, gpu))


DENSE = Variant(HopperConfig, tuple(ARRANGEMENTS), estimates_us)


class Kernels:
    """Configs of which only the compiled part counts. Any split above 1 marks a kernel that splits K."""

    def __init__(self, configs: Sequence[HopperConfig], form: Form, gpu: Gpu, variant: Variant) -> None:
        self.variant = variant
        self.configs = [config for config in configs if not config.rejection(form, gpu)]
        traits = [Traits.of(config, form, gpu) for config in self.configs]
        columns = zip(*traits, strict=True) if traits else [()] * len(Traits._fields)
        self.traits = Traits(*(np.array(column)[:, None] for column in columns))
        self.splits = np.array([config.split > 1 for config in self.configs])[:, None]
        self._form = form

    @lru_cache(maxsize=64)  # noqa: B019 (a few live for the whole run)
    def allow(self, clusters: tuple[tuple[int, ...], ...]) -> np.ndarray:
        """Indexed by (kernel, cluster)."""
        return np.array(
            [[not config.cluster_rejection(each, self._form) for each in clusters] for config in self.configs]
        )


class Field:
    """`times` is indexed by (M, kernel, cluster), and is infinite where the three do not go together.

    Unless a `split` is given, K is split within the cluster, or else so far as to fill the SMs.
    """

    def __init__(
        self,
        kernels: Kernels,
        problem: Problem,
        gpu: Gpu,
        ms: Sequence[int],
        clusters: tuple[tuple[int, ...], ...] = CLUSTERS,
        split: int = 0,
    ) -> None:
        self._kernels, self._problem, self._gpu, self._ms, self._clusters = kernels, problem, gpu, ms, clusters
        kernel, m, cluster = kernels.traits, np.array(ms)[:, None, None], np.array(clusters).T
        down, across, deep = cluster
        tiles = tile_counts(kernel, cluster, m, problem)
        k_tiles = np.ceil(problem.k / kernel.k)
        places = usable_sms(down * across, gpu) * (1 + kernels.variant.crowds * kernel.small)
        filling = np.clip(places // tiles, 1, MAX_SPLIT)
        filling = np.ceil(k_tiles / np.ceil(k_tiles / filling))  # with no empty part
        wanted = split or np.where(kernels.splits, np.where(deep > 1, deep, filling), 1)
        self._splits = np.broadcast_to(wanted, tiles.shape)

        operand_bytes = problem.element_bytes * (m + problem.n) * problem.k
        # Only a block that starts under the previous kernel has time to spare for much.
        most = WARM_BYTES[1] / np.where(kernel.small, 1, 2) * (problem.batch == 1)
        self._warms = (operand_bytes > WARM_BYTES[0]) & (operand_bytes < most)
        runs = kernels.allow(clusters) & (kernels.splits == (self._splits > 1)) & (self._splits % deep == 0)
        times = kernels.variant.estimates_us(kernel, cluster, self._splits, self._warms, m, problem, gpu)
        self.times = np.where(runs, times, np.inf)

    def config(self, row: int, kernel: int, cluster: int) -> HopperConfig:
        config, m, problem = self._kernels.configs[kernel], self._ms[row], self._problem
        down, across, deep = self._clusters[cluster]
        long = problem.batch > 1 or m * problem.cols > 2 * self._gpu.sms * config.tile[0] * config.tile[1]
        return replace(
            config,
            cluster=(down, across, deep),
            split=int(self._splits[row, kernel, cluster]),
            prefetch=2 if problem.k <= SHORT_K and problem.k % 64 == 0 and long else 0,
            warms=bool(self._warms[row, kernel, 0]),
            streams_b=m <= STREAM_ROWS * config.tile[0] and problem.b_bytes > STREAM_BYTES and m < problem.n,
        )
