"""The search that tries every sensible config. It is what the quick one and the cost model are judged by."""

from collections.abc import Sequence

from cute_gemm.families import Config, estimate_us, kernel_source
from cute_gemm.runtime.cache import cached
from tuner.runner import SEARCH_ROUNDS, Runner

LEADERS = (16, 8, 4, 2)  # kernels whose launches are varied, step by step
# As seen on an H100 and its host.
COMPILE_SECONDS = 1.0
CHECK_SECONDS = 0.01
CLOSING_SECONDS = 15  # other launches, one-factor rows, races and the report


def forecast(runner: Runner, configs: Sequence[Config]) -> str:
    problem, gpu = runner.problem, runner.builder.gpu
    new = [config for config in configs if config.name not in runner.journal.trials]
    sources = {kernel_source(config, problem.form, gpu) for config in new}
    kernels = sum(not cached(source, gpu.target) for source in sources)
    # A sample takes a millisecond or one launch, and the GPU rests for as long.
    samples = sum(2 * SEARCH_ROUNDS * max(1e-3, estimate_us(config, problem, gpu) / 1e6) for config in new)
    timing = (samples + CHECK_SECONDS * len(new)) / len(runner.measurers) if runner.measurers else 0
    seconds = max(timing, kernels * COMPILE_SECONDS / runner.builder.size) + CLOSING_SECONDS * bool(new)
    return (
        f"{problem} has {len(configs):,} sensible configs: {len(new):,} to try, and {kernels:,} kernels to compile. "
        f"Expected time: {f'{seconds:.0f} s' if seconds < 120 else f'{seconds / 60:.0f} min'}."
    )
