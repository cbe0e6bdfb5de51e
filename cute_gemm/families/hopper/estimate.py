"""A rough time, for whole arrays of configs at once. It ranks candidates; only measurements are reported.

The constants are a least-squares fit to timings on an H100: docs/hopper.md has the method.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from cute_gemm.families.hopper.config import HopperConfig
from cute_gemm.families.hopper.rules import WGMMA_K, WGMMA_ROWS
from cute_gemm.families.rules import memory_us, overlapped
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Form, Problem
from cute_gemm.runtime.gpu import Gpu

Numbers = Any  # a number, or an array of them; all broadcast against each other

# Overlap: a higher power is closer to the longest part alone.
SM_POWER = 9.39
GPU_POWER = 3.45
# MMAs.
CLOCK = 0.912  # share of the reported clock
BUSY_SLOWDOWN = 0.0575  # when all SMs draw power
LONE_WARPGROUP = 1.05  # nobody fills the gaps between its MMAs
MMA_BYTES_PER_CLOCK = 113.0  # from shared memory
K_TILE_CLOCKS = 181.0  # the consumers' loop, however little it multiplies
# Loads.
BOX_CLOCKS = 38.6
ROW_CLOCKS = 1.0  # TMA moves a box row by row, however narrow the rows are
OFF_SECTOR_CLOCKS = 0.972  # more where rows do not start on 32 bytes
CUT_CLOCKS = 0.718  # more where a box reaches the end of its rows
OUTSIDE_CLOCKS = 0.0318  # for each row of zeros in the whole grid: they queue somewhere
FILL_BYTES_PER_CLOCK = 80.6  # into a ring
REFILL_CLOCKS = 1820.0  # from a slot's release until it is full again
SLOT_BYTES_PER_CLOCK = 42.6  # a larger slot takes longer to refill
WARM_REFILL = 0.55  # share of that where the L2 was warmed in time
RING_HEAD_START = 0.295  # share of a ring that is filled at no cost
L2_BYTES_PER_CLOCK = 36.2  # an SM
MERGED_READS = 0.65  # share of the traffic for whole lines without multicast, which SMs then read together
L2_OFF_SECTOR = 0.301  # more traffic where rows do not start on 32 bytes
WRONG_WAY = 0.02  # share of the time, where a cluster could multicast a tall A, and multicasts only B
# Stores.
STORE_ROW_CLOCKS = 2.77
STORE_OFF_SECTOR_CLOCKS = 1.79
STORE_CUT_CLOCKS = 6.78
STORE_BYTES_PER_CLOCK = 82.2
WIDE_STORES = 0.0454  # DRAM takes the widest tiles' stores slower by this share
DRIFT = 0.03  # and by this for each doubling of the waves, as blocks drift apart; a cluster's stay together
ONE_BUFFER = 1.27  # each box then waits for the last
EXPOSED_STORE = 0.805  # share of a tile's store that holds up the next tile, unless it is hidden
LAST_STORE = 0.232  # share of it that shows at the kernel's end
LAST_WAVE = 1.1  # times what the last wave's bytes would take in DRAM
SUM_BYTES_PER_CLOCK = 9.36  # of a split K's parts
UNALIGNED_CLOCKS = {"BoxStore": 0, "RowStore": 0.01, "DirectStore": 1.5}  # more an element; not fitted
# An activation's arithmetic, for an element of C.
ACTIVATION_CLOCKS = {"relu": 0.015, "gelu": 0.11, "silu": 0.13, "swiglu": 0.14}
# Launches.
LAUNCH_US = 1.69
EARLY_US = 0.148  # gained where there is room for the next kernel's block
PAIRED = 0.684  # share of the time where two blocks run on an SM
CLUSTER_US = 0.0552
LOCKSTEP = 0.00532  # share of the time, for each doubling: a cluster goes at its slowest block's pace
DOUBLING_US = 0.0443  # of a cluster's size
CROWDED_US = 0.309  # more where clusters must find room beside other blocks
WAVES_US = 0.0692  # for having more than one
CLUSTER_SUM_US = 0.805
SLICE_SUM_US = 0.926
SLICE_US = 0.0221


class Traits(NamedTuple):
    """What the model needs of a compiled kernel."""

    m: Numbers
    n: Numbers
    k: Numbers
    planes: Numbers
    stages: Numbers
    mmas: Numbers  # a K tile
    width: Numbers  # of one
    swapped: Numbers
    lone: Numbers
    sharers: Numbers
    least: Numbers  # clocks a K tile
    arithmetic: Numbers  # clocks between a tile's MMAs and its store
    hidden: Numbers  # share of a tile's store, under each K tile of the next
    span_a: Numbers
    span_b: Numbers
    store_rows: Numbers  # a tile
    store_cols: Numbers
    one_buffer: Numbers
    unaligned_clocks: Numbers
    small: Numbers  # two blocks fit on an SM

    @classmethod
    def of(cls, config: HopperConfig, form: Form, gpu: Gpu) -> "Traits":
        m, n, k = config.tile
        return cls(
            m,
            n,
            k,
            config.planes,
            config.stages,
            mmas=config.sharers * config.planes // config.joined * config.atoms * k // config.packing("A") // WGMMA_K,
            width=config.mma_width,
            swapped=config.swapped,
            lone=config.consumers == 1,
            sharers=config.sharers,
            least=K_TILE_CLOCKS,
            arithmetic=m * n * ACTIVATION_CLOCKS.get(form.fusion, 0),
            hidden=1 if config.schedule == "pingpong" else config.defers / (config.atoms * config.boxes_across),
            span_a=config.load_box(form, "A")[1],
            span_b=config.load_box(form, "B")[1],
            store_rows=4 * config.sharers * config.atoms * config.boxes_across * config.store_box[0],
            store_cols=config.store_box[1],
            one_buffer=config.store_buffers == 1 < config.atoms * config.boxes_across,
            unaligned_clocks=UNALIGNED_CLOCKS[config.store(form)] * (config.split == 1),
            small=config.expected_blocks(gpu) > 1,
        )


class Pace(NamedTuple):
    """What a feed adds where warpgroups have work of their own between their MMAs."""

    # A warpgroup's clocks in a K tile.
    k_tile_clocks: Numbers
    mma_clocks: Numbers  # for each of its MMAs
    mma_share: Numbers  # of their time
    tensor_share: Numbers  # of the dense model's MMA time, which includes some waiting too

    def of(self, kernel: Traits) -> Traits:
        own_mmas = kernel.mmas / kernel.sharers
        return kernel._replace(
            mmas=self.tensor_share * kernel.mmas,
            least=self.k_tile_clocks + own_mmas * (self.mma_clocks + self.mma_share * kernel.width / 2),
        )


def usable_sms(cluster: Numbers, gpu: Gpu) -> Numbers:
    """A cluster lies within one group of SMs. Groups are even, but differ in size from card to card."""
    return np.where(cluster <= 2, gpu.sms, gpu.sms * 10 // 11 // cluster * cluster)


def tile_counts(kernel: Traits, cluster: Numbers, m: Numbers, problem: Problem) -> Numbers:
    """With those outside C that fill a cluster."""
    down, across, _ = cluster
    return problem.batch * np.ceil(m / (kernel.m * down)) * down * np.ceil(problem.cols / (kernel.n * across)) * across


def estimates_us(
    kernel: Traits, cluster: Numbers, split: Numbers, warms: Numbers, m: Numbers, problem: Problem, gpu: Gpu
) -> Numbers:
    """`m` stands in for the problem's."""
    n, k, (down, across, deep), size = problem.cols, problem.k, cluster, prod(cluster)
    clocks_per_us = 1e3 * gpu.clock_ghz * CLOCK
    tiles = tile_counts(kernel, cluster, m, problem)
    blocks, k_tiles = tiles * split, np.ceil(k / (kernel.k * split))
    waves, depth = np.ceil(blocks / usable_sms(size, gpu)), k_tiles * kernel.k * split

    form = Form(layout=problem.layout)
    a = _loads(form.transposed("A"), m, kernel.m, kernel.span_a, across, kernel.k, k, depth)
    b = _loads(form.transposed("B"), n, kernel.n, kernel.span_b, down, kernel.k, k, depth)
    issue, fill_bytes, l2_bytes, zero_rows = (of_a + kernel.planes * of_b for of_a, of_b in zip(a, b, strict=True))

    mma = _mma_clocks(kernel) * (1 + BUSY_SLOWDOWN * blocks / waves / gpu.sms)
    store = _store_clocks(kernel, m, n)
    between = (waves - 1) / waves * store  # a tile, on average
    refill = (
        (REFILL_CLOCKS + fill_bytes / SLOT_BYTES_PER_CLOCK)
        * np.where(warms & kernel.small, WARM_REFILL, 1)
        / kernel.stages
    )
    # In ping-pong the other warpgroup's MMAs hide it, but for the last tile's.
    ping_pong = (kernel.sharers == 1) & np.logical_not(kernel.lone)
    hidden = ping_pong * (waves - 1) / waves * np.minimum(kernel.arithmetic, (kernel.arithmetic + k_tiles * mma) / 2)
    tile_clocks = overlapped(
        k_tiles * mma
        + kernel.arithmetic
        - hidden
        + EXPOSED_STORE * between * np.maximum(0, 1 - k_tiles * kernel.hidden),
        k_tiles * issue + between,
        k_tiles * fill_bytes / FILL_BYTES_PER_CLOCK,
        np.maximum(0, k_tiles - RING_HEAD_START * kernel.stages / waves) * refill,
        power=SM_POWER,
    )
    paired = kernel.small & (waves > 1)

    element_us = memory_us(problem, gpu) / problem.bytes * problem.batch * ELEMENT_BYTES
    drift = DRIFT * np.log2(waves) / np.sqrt(size)
    busy_us = overlapped(
        waves * tile_clocks * np.where(paired, PAIRED, 1) / clocks_per_us,
        tiles * l2_bytes / (L2_BYTES_PER_CLOCK * gpu.sms * clocks_per_us),
        element_us * ((m + problem.n) * k + m * n * (waves - 1) / waves * (1 + WIDE_STORES * kernel.n / 256 + drift)),
        power=GPU_POWER,
    )
    wrong_way = (down > 1) & (across == 1) & (m > 2 * problem.n) & (n > kernel.n)
    last_clocks = np.where(split > 1, waves * 4 * kernel.m * kernel.n / SUM_BYTES_PER_CLOCK, LAST_STORE * store)
    return (
        LAUNCH_US
        - kernel.small * EARLY_US
        + CLUSTER_US * (size > 1)
        + (DOUBLING_US + CROWDED_US * paired) * np.log2(size)
        + WAVES_US * (waves > 1)
        + busy_us * (1 + LOCKSTEP * np.log2(size) + WRONG_WAY * wrong_way)
        + (blocks * k_tiles * zero_rows * OUTSIDE_CLOCKS + last_clocks) / clocks_per_us
        + LAST_WAVE * element_us * m * n / waves
        + CLUSTER_SUM_US * (deep > 1)
        + (split > deep) * (SLICE_SUM_US + SLICE_US * split / deep)
    )


def _mma_clocks(kernel: Traits) -> Numbers:
    """For a K tile. A narrow wgmma waits for shared memory to deliver its operands, not for the tensor cores."""
    one = np.maximum(kernel.width / 2, (WGMMA_ROWS + kernel.width) * WGMMA_K * ELEMENT_BYTES / MMA_BYTES_PER_CLOCK)
    return overlapped(kernel.mmas * one * np.where(kernel.lone, LONE_WARPGROUP, 1), kernel.least)


def _loads(
    transposed: bool,
    extent: Numbers,
    rows: Numbers,
    span: Numbers,
    sharers: Numbers,
    tile_k: Numbers,
    k: int,
    depth: Numbers,
) -> tuple[Numbers, ...]:
    """One operand's TMA clocks and bytes for a K tile, its L2 bytes for a tile of C, and a K tile's rows of zeros.

    `depth` is K as the kernel rounds it up.
    """
    loaded = np.minimum(rows, extent)
    if transposed:
        boxes, height, length = np.ceil(loaded / span), tile_k / sharers, extent
        pitch, filled = np.gcd(_pitch(extent), rows), k / depth
    else:
        boxes, height, length = tile_k / span, np.minimum(rows / sharers, extent), k
        pitch, filled = _pitch(k), np.ceil(k / span) * span / depth
    cut = (length % span > 0) / np.ceil(length / span)
    row_clocks = ROW_CLOCKS + OFF_SECTOR_CLOCKS * (pitch == VECTOR) + CUT_CLOCKS * cut
    read = (
        extent
        / np.ceil(extent / rows)
        * np.where((pitch == 64) & (sharers == 1), MERGED_READS, 1 / sharers)
        * k
        * ELEMENT_BYTES
    )
    return (
        boxes * (BOX_CLOCKS + height * row_clocks),
        loaded * tile_k * ELEMENT_BYTES,
        read * (1 + L2_OFF_SECTOR * (pitch == VECTOR)),
        boxes * height * (1 - filled),
    )


def _store_clocks(kernel: Traits, m: Numbers, n: int) -> Numbers:
    """For a tile."""
    boxes = np.ceil(n / kernel.store_cols)
    row_clocks = STORE_ROW_CLOCKS + STORE_OFF_SECTOR_CLOCKS * (_pitch(n) == VECTOR)
    row_clocks = row_clocks + STORE_CUT_CLOCKS * (n % kernel.store_cols > 0) / boxes
    rows = kernel.store_rows * np.minimum(1, m / kernel.m) * np.minimum(1, boxes * kernel.store_cols / kernel.n)
    elements = np.minimum(kernel.m, m) * np.minimum(kernel.n, n)
    clocks = rows * row_clocks + elements * (ELEMENT_BYTES / STORE_BYTES_PER_CLOCK + kernel.unaligned_clocks)
    return clocks * np.where(kernel.one_buffer, ONE_BUFFER, 1)


def _pitch(length: Numbers) -> Numbers:
    """The elements, up to a line's, that every row of this length starts on. Odd ones are padded to lines."""
    return np.where(length % VECTOR, 64, np.gcd(length, 64))
