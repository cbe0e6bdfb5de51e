"""What the hardware allows a problem: how much data a fair timing needs, and how fast is too fast."""

from math import prod

from cute_gemm.errors import UsageError
from cute_gemm.problem import ELEMENT_BYTES, VECTOR, Problem
from cute_gemm.runtime.gpu import Gpu

MAX_INPUT_SETS = 512
GUARD_ROWS = 8
BOOST = 1.3  # consumer cards run well above the clock that they report


def input_sets(problem: Problem, gpu: Gpu) -> int:
    return sets_for(problem.bytes, gpu)


def sets_for(set_bytes: int, gpu: Gpu) -> int:
    """Enough copies of the operands that each has left the L2 before its turn comes again."""
    return min(MAX_INPUT_SETS, 2 * gpu.l2_bytes // set_bytes + 1)


def least_possible_us(problem: Problem, gpu: Gpu) -> float:
    """A time below this is a fault in the measurement."""
    compute = problem.tensor_work / (gpu.sms * gpu.tensor_flops_per_clock * BOOST * gpu.clock_ghz * 1e3)
    uncached_bytes = problem.bytes - gpu.l2_bytes / input_sets(problem, gpu)
    return max(compute, uncached_bytes / (gpu.bandwidth_gbs * 1e3))


def frame_extents(problem: Problem) -> tuple[int, int]:
    """An output with its guards. They come in whole vectors, so each row is aligned as in a contiguous output."""
    return problem.m + 2 * GUARD_ROWS, problem.cols + VECTOR


def require_memory(problem: Problem, gpu: Gpu) -> None:
    """For the timed sets, the check's operands and their plain, padded and fp32 copies, its frame and temporaries."""
    frame = ELEMENT_BYTES * prod(frame_extents(problem))
    held = problem.bytes + (0 if problem.op == "matmul" else problem.dense.bytes)  # torch has a B or results of its own
    needed = (input_sets(problem, gpu) + 5) * held + problem.batch * (frame + 8 * 4 * problem.m * problem.n)
    if needed > gpu.memory_bytes:
        raise UsageError(
            f"checking {problem} takes {needed / 1e9:,.0f} GB; {gpu.name} has {gpu.memory_bytes / 1e9:.0f}"
        )
