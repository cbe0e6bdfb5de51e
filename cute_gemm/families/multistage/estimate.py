"""A rough time for a conflict-free config. It ranks candidates; only measurements are reported."""

from math import ceil, prod

from cute_gemm.families.multistage.config import MultistageConfig
from cute_gemm.families.rules import memory_us, overlapped
from cute_gemm.layout.banks import LINE_BYTES
from cute_gemm.problem import ELEMENT_BYTES, Problem
from cute_gemm.runtime.gpu import Gpu

MMA_SYNC_FLOPS_PER_CLOCK = 2580  # an SM; where the peak is higher, only newer instructions reach it
L2_BYTES_PER_CLOCK = 32  # an SM
STEP_CLOCKS = 30  # the latency of ldmatrix
BARRIER_CLOCKS = 40
LAUNCH_US = 3.0  # with no dependent launch
ROOMY_REGISTERS = 56  # what ptxas takes beyond the data when it may; with fewer it recomputes or spills
CRAMPED_SLOWDOWN = 1.1


def mma_clocks(config: MultistageConfig, gpu: Gpu) -> float:
    """What one K tile takes of an SM's tensor cores."""
    return 2 * prod(config.tile) / min(gpu.tensor_flops_per_clock, MMA_SYNC_FLOPS_PER_CLOCK)


def estimate_us(config: MultistageConfig, problem: Problem, gpu: Gpu) -> float:
    m, n, k = config.tile
    warps_m, warps_n = config.mma.warps
    tiles = ceil(config.tile_count(problem) / gpu.sms)  # on the busiest SM
    blocks = min(tiles, config.expected_blocks(gpu))  # they hide each other's waits
    busy_schedulers = min(1, blocks * warps_m * warps_n / 4)

    fragment_bytes = (m * warps_n + n * warps_m) * k * ELEMENT_BYTES
    waits = gpu.memory_latency_clocks / (config.stages - 1) + config.steps * STEP_CLOCKS
    k_tile_clocks = BARRIER_CLOCKS / blocks + overlapped(
        mma_clocks(config, gpu) / busy_schedulers,
        (fragment_bytes + config.slot_bytes) / LINE_BYTES,
        config.slot_bytes / L2_BYTES_PER_CLOCK,
        waits / blocks,
    )
    epilogue_clocks = m * n * ELEMENT_BYTES / L2_BYTES_PER_CLOCK / blocks
    sm_us = tiles * (ceil(problem.k / k) * k_tile_clocks + epilogue_clocks) / (1e3 * gpu.clock_ghz)
    if config.register_limit - config.data_registers < ROOMY_REGISTERS:
        sm_us *= CRAMPED_SLOWDOWN
    return LAUNCH_US + overlapped(sm_us, memory_us(problem, gpu))
