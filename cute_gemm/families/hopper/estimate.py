"""A rough time. It ranks candidates; only measurements are reported. The constants were fitted on an H200."""

from math import ceil, prod

from cute_gemm.families.hopper.config import WGMMA_K, WGMMA_ROWS, HopperConfig
from cute_gemm.families.rules import memory_us, overlapped
from cute_gemm.layout.banks import LINE_BYTES
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Problem
from cute_gemm.runtime.gpu import Gpu

SHARPNESS = 2.7  # of `overlapped`
BUSY_CLOCK = 0.851  # of the reported clock, once the tensor cores draw their power
LONE_WARPGROUP = 1.17  # nobody fills the gaps between its MMAs
MMA_BYTES_PER_CLOCK = 110.0  # from shared memory
K_TILE_CLOCKS = 19.0
REFILL_CLOCKS = 710.0  # from a slot's release until it is full again
LOAD_ROW_CLOCKS = 1.1  # TMA moves a box row by row, however narrow the rows are
STORE_ROW_CLOCKS = 1.9
PREFETCH_ROW_CLOCKS = 2.1
ASKEW_ROWS = 2.5  # rows that do not start on a line touch two
L2_BYTES_PER_CLOCK = 76.0  # an SM
EXPOSED_STORE = 0.48  # share of a tile's store that holds up the next tile, unless it is deferred
LAUNCH_US = 1.7
MULTICAST_US = 0.039
CLUSTER_SUM_US = 0.74
SLICE_SUM_US = 1.6
SUM_BYTES_PER_CLOCK = 8.9
CROWDED = 1.22  # where two blocks fit on an SM, a dependent launch fills the SMs unevenly


def usable_sms(cluster: int, gpu: Gpu) -> int:
    """A cluster lies within one group of SMs. Groups are even, but differ in size from card to card."""
    return gpu.sms if cluster <= 2 else (gpu.sms * 10 // 11) // cluster * cluster


def _mma_clocks(config: HopperConfig) -> float:
    """For a K tile. A narrow wgmma waits for shared memory to deliver its operands, not for the tensor cores."""
    left, right = config.sides
    one = max(right / 2, (WGMMA_ROWS + right) * WGMMA_K * ELEMENT_BYTES / MMA_BYTES_PER_CLOCK)
    return left / WGMMA_ROWS * config.tile[2] / WGMMA_K * one * (LONE_WARPGROUP if config.consumers == 1 else 1)


def estimate_us(config: HopperConfig, problem: Problem, gpu: Gpu) -> float:
    (m, n, _), (down, across, deep) = config.tile, config.cluster
    clocks_per_us = 1e3 * gpu.clock_ghz * BUSY_CLOCK
    blocks, k_tiles = config.tile_count(problem) * config.split, config.k_tiles(problem.k)
    waves = ceil(blocks / usable_sms(prod(config.cluster), gpu))

    issued_rows = l2_bytes = 0.0
    for operand, extent, rows in (("A", problem.m, m), ("B", problem.n, n)):
        box_rows, span = config.load_box(problem.form, operand)
        length = extent if problem.form.transposed(operand) else problem.k
        askew = ASKEW_ROWS if length * ELEMENT_BYTES % LINE_BYTES and length % VECTOR == 0 else 1
        loaded = box_rows * config.stored(problem.form, operand)[1] * askew
        issued_rows += loaded / span
        l2_bytes += loaded * min(1, extent / rows) * ELEMENT_BYTES
    store = m * n / config.store_box[1] * STORE_ROW_CLOCKS if config.split == 1 else 4 * m * n / SUM_BYTES_PER_CLOCK
    hides_store = config.defers or config.schedule == "pingpong"
    tile_clocks = overlapped(
        k_tiles * _mma_clocks(config) + (not hides_store and waves > 1) * EXPOSED_STORE * store,
        k_tiles * issued_rows * LOAD_ROW_CLOCKS + (waves > 1) * store,
        k_tiles * (K_TILE_CLOCKS + REFILL_CLOCKS / (config.stages - 1)),
        power=SHARPNESS,
    )
    crowded = 2 * config.shared_bytes < gpu.shared_bytes_per_block and 2 * blocks > gpu.sms
    busy_us = overlapped(
        waves * tile_clocks * (CROWDED if crowded else 1) / clocks_per_us,
        blocks * k_tiles * l2_bytes / (L2_BYTES_PER_CLOCK * gpu.sms * clocks_per_us),
        memory_us(problem, gpu),
        power=SHARPNESS,
    )
    prefetch = max(0, min(config.prefetch or 0, waves * k_tiles) - 2) * issued_rows * PREFETCH_ROW_CLOCKS
    return (
        LAUNCH_US
        + (prefetch + store) / clocks_per_us
        + busy_us
        + MULTICAST_US * (down * across - 1)
        + CLUSTER_SUM_US * (deep > 1)
        + SLICE_SUM_US * (config.slices > 1)
    )
