"""A rough time, for whole arrays of configs at once. docs/nf4_kernels.md has the method of the fit."""

from math import prod

import numpy as np

from cute_gemm.families.decoding import weights_us
from cute_gemm.families.hopper.estimate import Numbers, Traits, tile_counts, usable_sms
from cute_gemm.families.rules import overlapped
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu

POWER = 1.7  # of the overlap within an SM
# Clocks of an SM, which its blocks share.
WEIGHT_CLOCKS = 0.0582  # of shared memory, to decode one
READ_CLOCKS = 0.134  # and to bring wgmma one row of A
MMA_CLOCKS = 0.482  # of the tensor cores, for that row
# Clocks of one warpgroup, which waits for each of its steps.
LONE_WEIGHT_CLOCKS = 0.0348
LONE_MMA_CLOCKS = 0.324
K_TILE_CLOCKS = 156.0
STORE_CLOCKS = 0.0434  # an element of C
SUM_CLOCKS = 0.314  # the same, where K is split
LAUNCH_US = 1.65
WARPGROUP_US = 0.219
EARLY_US = 0.178  # gained where there is room for the next kernel's block
WAVE_US = 1.96  # for each further block on an SM's place, where blocks are not persistent
CLUSTER_SUM_US = 0.691
SLICE_SUM_US = 1.16
SLICE_BYTES_PER_US = 4330000.0


def estimates_us(
    kernel: Traits, cluster: Numbers, split: Numbers, warms: Numbers, m: Numbers, problem: Problem, gpu: Gpu
) -> Numbers:
    """`m` stands in for the problem's."""
    deep, size, room = cluster[2], prod(cluster), 1 + kernel.small
    blocks, k_tiles = tile_counts(kernel, cluster, m, problem) * split, np.ceil(problem.k / (kernel.k * split))
    turns = np.ceil(blocks / usable_sms(size, gpu))  # blocks on the busiest SM
    waves, weights, rows = np.ceil(turns / room), kernel.n * kernel.k, kernel.mmas * kernel.width

    warpgroups = 2 - kernel.lone
    k_tile = overlapped(
        turns * (WEIGHT_CLOCKS * weights + READ_CLOCKS * rows),
        turns * MMA_CLOCKS * rows,
        waves * (K_TILE_CLOCKS + (LONE_WEIGHT_CLOCKS * weights + LONE_MMA_CLOCKS * rows) / warpgroups),
        power=POWER,
    )
    ends = turns * kernel.m * kernel.n * np.where(split > 1, SUM_CLOCKS, STORE_CLOCKS)
    slices = split // deep
    return (
        LAUNCH_US
        - EARLY_US * (turns < room)
        + overlapped((k_tiles * k_tile + ends) / (1e3 * gpu.clock_ghz), weights_us(problem, gpu), power=POWER)
        + WAVE_US * (waves - 1) * (split > 1)
        + waves * CLUSTER_SUM_US * (deep > 1)
        + WARPGROUP_US * warpgroups
        + (slices > 1) * (SLICE_SUM_US + 4 * blocks / deep * kernel.m * kernel.n / SLICE_BYTES_PER_US)
    )
