"""A rough time, for whole arrays of configs at once. It ranks candidates; only measurements are reported.

The constants are a least-squares fit to timings on an H100: docs/hopper.md has the method.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from cute_gemm.families.hopper.config import WGMMA_K, WGMMA_ROWS, HopperConfig
from cute_gemm.families.rules import memory_us, overlapped
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, Problem
from cute_gemm.runtime.gpu import Gpu

Numbers = Any  # a number, or an array of them; all broadcast against each other

SHARPNESS = 2.97  # of `overlapped`, within an SM
SHARED_SHARPNESS = 3.53  # between SMs, L2 and DRAM
CLOCK = 1.27  # of the reported clock, once the tensor cores draw their power
BUSY_SLOWDOWN = 0.498  # more of that when all SMs are at work
MMA_BYTES_PER_CLOCK = 113.0  # from shared memory
FILL_BYTES_PER_CLOCK = 95.3  # into the ring
MULTICAST_CLOCKS = 21.0  # a K tile, as peers wait for each other
RING_SHARE = 0.305
REFILL_CLOCKS = 2350.0  # from a slot's release until it is full again
BOX_CLOCKS = 139.0
ROW_CLOCKS = 0.354  # TMA moves a box row by row, however narrow the rows are
OFF_SECTOR_CLOCKS = 0.573  # and more again where rows do not start on 32
OUTSIDE_CLOCKS = 0.0321  # more for a row that is filled with zeros
CUT_CLOCKS = 1.17  # or that is in part
L2_BYTES_PER_CLOCK = 44.3  # an SM
L2_OFF_SECTOR = 0.741
L2_OFF_LINE = 0.531
STORE_ROW_CLOCKS = 3.67
STORE_OFF_SECTOR_CLOCKS = 4.86
CUT_STORE_CLOCKS = 3.28
STORE_BYTES_PER_CLOCK = 29.8
TILE_ISSUE_CLOCKS = 185.0
LONE = 1.03
K_TILE_CLOCKS = 278.0
EXPOSED_STORE = 0.54  # share of a tile's store that holds up the next tile, unless it is hidden
LAST_WAVE = 1.19
LAST_STORE = 0.337  # share of the last wave's stores at DRAM's rate, with nothing to hide them
LAUNCH_US = 1.82
EARLY_US = 0.106  # gained where there is room for the next kernel's block
WARM_US = 0.0817  # gained on top by warming the L2
CLUSTER_US = 0.0175
CLUSTER_SUM_US = 1.09
PAIRED = 0.846
SLICE_US = 0.0181
SLICE_SUM_US = 1.15
SUM_BYTES_PER_CLOCK = 2.27
UNALIGNED_CLOCKS = {"BoxStore": 0, "RowStore": 0.05, "DirectStore": 0.4}  # more an element; rough


class Traits(NamedTuple):
    """What the model needs of a compiled kernel."""

    m: Numbers
    n: Numbers
    k: Numbers
    stages: Numbers
    mmas: Numbers  # a K tile
    width: Numbers  # of one
    lone: Numbers
    hides_store: Numbers
    span_a: Numbers
    span_b: Numbers
    store_rows: Numbers  # a tile
    store_cols: Numbers
    unaligned_clocks: Numbers
    small: Numbers  # two blocks fit on an SM

    @classmethod
    def of(cls, config: HopperConfig, form: Form, gpu: Gpu) -> "Traits":
        m, n, k = config.tile
        return cls(
            m,
            n,
            k,
            config.stages,
            mmas=config.sharers * config.atoms * k // WGMMA_K,
            width=config.share[1],
            lone=config.consumers == 1,
            hides_store=config.defers or config.schedule == "pingpong",
            span_a=config.load_box(form, "A")[1],
            span_b=config.load_box(form, "B")[1],
            store_rows=4 * config.sharers * config.atoms * config.boxes_across * config.store_box[0],
            store_cols=config.store_box[1],
            unaligned_clocks=UNALIGNED_CLOCKS[config.store(form)] * (config.split == 1),
            small=config.expected_blocks(gpu) > 1,
        )


def usable_sms(cluster: Numbers, gpu: Gpu) -> Numbers:
    """A cluster lies within one group of SMs. Groups are even, but differ in size from card to card."""
    return np.where(cluster <= 2, gpu.sms, gpu.sms * 10 // 11 // cluster * cluster)


def estimate_us(config: HopperConfig, problem: Problem, gpu: Gpu) -> float:
    traits = Traits.of(config, problem.form, gpu)
    return float(estimates_us(traits, config.cluster, config.split, config.warms, problem.m, problem, gpu))


def estimates_us(
    kernel: Traits, cluster: Numbers, split: Numbers, warms: Numbers, m: Numbers, problem: Problem, gpu: Gpu
) -> Numbers:
    """`m` stands in for the problem's."""
    n, k, (down, across, deep), size = problem.n, problem.k, cluster, prod(cluster)
    clocks_per_us, splits = 1e3 * gpu.clock_ghz * CLOCK, split > 1
    tiles = problem.batch * np.ceil(m / (kernel.m * down)) * down * np.ceil(n / (kernel.n * across)) * across
    blocks, k_tiles = tiles * split, np.ceil(k / (kernel.k * split))
    waves, inside = np.ceil(blocks / usable_sms(size, gpu)), k / (k_tiles * kernel.k * split)
    busy = blocks / waves / gpu.sms

    issue = fill = l2_bytes = hot_clocks = 0
    form = Form(layout=problem.layout)
    for operand, extent, rows, span, sharers in (
        ("A", m, kernel.m, kernel.span_a, across),
        ("B", n, kernel.n, kernel.span_b, down),
    ):
        loaded, strips = np.minimum(rows, extent), np.ceil(extent / rows)
        if form.transposed(operand):
            boxes, height, length = np.ceil(loaded / span), kernel.k / sharers, extent
            pitch, filled = np.gcd(_pitch(extent), rows), inside
        else:
            boxes, height, length = kernel.k / span, np.minimum(rows / sharers, extent), k
            pitch, filled = _pitch(k), inside * np.ceil(k / span) * span / k
        cut = (length % span > 0) / np.ceil(length / span)  # the share of boxes that reach past a row's end
        row_clocks = ROW_CLOCKS + OFF_SECTOR_CLOCKS * (pitch == VECTOR) + CUT_CLOCKS * cut
        issue = issue + boxes * (BOX_CLOCKS + height * row_clocks)
        fill = fill + loaded * kernel.k * ELEMENT_BYTES
        read = tiles / sharers * extent / strips * k * ELEMENT_BYTES
        l2_bytes = l2_bytes + read * (1 + L2_OFF_LINE * (pitch < 64) + L2_OFF_SECTOR * (pitch == VECTOR))
        requests = blocks * k_tiles * boxes * height
        hot_clocks = hot_clocks + requests * OUTSIDE_CLOCKS * (1 - filled)

    # A narrow wgmma waits for shared memory to deliver its operands, not for the tensor cores.
    one = np.maximum(kernel.width / 2, (WGMMA_ROWS + kernel.width) * WGMMA_K * ELEMENT_BYTES / MMA_BYTES_PER_CLOCK)
    mma = overlapped(kernel.mmas * one * np.where(kernel.lone, LONE, 1), K_TILE_CLOCKS) * (1 + BUSY_SLOWDOWN * busy)
    elements = np.minimum(kernel.m, m) * np.minimum(kernel.n, n)
    row_clocks = STORE_ROW_CLOCKS + STORE_OFF_SECTOR_CLOCKS * (_pitch(n) == VECTOR)
    boxes = np.ceil(n / kernel.store_cols)
    row_clocks = row_clocks + CUT_STORE_CLOCKS * (n % kernel.store_cols > 0) / boxes
    used = np.minimum(1, m / kernel.m) * np.minimum(1, boxes * kernel.store_cols / kernel.n)
    store = kernel.store_rows * used * row_clocks
    store = store + elements * (ELEMENT_BYTES / STORE_BYTES_PER_CLOCK + kernel.unaligned_clocks)
    store = np.where(splits, 4 * kernel.m * kernel.n / SUM_BYTES_PER_CLOCK, store)
    between = (waves - 1) / waves * store
    tile_clocks = overlapped(
        k_tiles * mma + np.where(kernel.hides_store, 0, EXPOSED_STORE * between),
        k_tiles * issue + between + TILE_ISSUE_CLOCKS,
        k_tiles * fill / FILL_BYTES_PER_CLOCK,
        np.maximum(0, k_tiles - RING_SHARE * kernel.stages / waves) * REFILL_CLOCKS / kernel.stages,
        power=SHARPNESS,
    ) + k_tiles * MULTICAST_CLOCKS * np.log2(down * across)

    us_per_byte = memory_us(problem, gpu) / problem.bytes * problem.batch * ELEMENT_BYTES
    busy_us = overlapped(
        waves * tile_clocks * np.where(kernel.small & (blocks > gpu.sms), PAIRED, 1) / clocks_per_us,
        l2_bytes / (L2_BYTES_PER_CLOCK * gpu.sms * clocks_per_us),
        us_per_byte * ((m + n) * k + m * n * (waves - 1) / waves),
        power=SHARED_SHARPNESS,
    )
    sums_us = CLUSTER_SUM_US * (deep > 1)
    sums_us = sums_us + (split > deep) * (SLICE_SUM_US + SLICE_US * split / deep)
    return (
        LAUNCH_US
        - kernel.small * (EARLY_US + WARM_US * warms)
        + CLUSTER_US * (size > 1)
        + hot_clocks / clocks_per_us
        + busy_us
        + LAST_STORE * store / clocks_per_us
        + LAST_WAVE * us_per_byte * m * n / waves
        + sums_us
    )


def _pitch(length: Numbers) -> Numbers:
    """The elements, up to a line's, that every row of this length starts on. Odd ones are padded to lines."""
    return np.where(length % VECTOR, 64, np.gcd(length, 64))
