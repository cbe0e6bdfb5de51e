"""`python -m tuner bench`: each case tuned briefly, and timed beside cuBLAS in one process."""

import shlex
from collections.abc import Sequence
from contextlib import closing
from datetime import date
from pathlib import Path

from cute_gemm.errors import SetupError, UsageError
from cute_gemm.problem import Problem
from cute_gemm.runtime.driver import target_gpu
from tuner.bench.cases import GIVEN, read_groups
from tuner.bench.contest import Contest, Outcome
from tuner.bench.report import write_report
from tuner.bench.result import Benchmark, probes
from tuner.builder import Builder
from tuner.gpu_worker import DEVICE, GpuWorker
from tuner.limits import require_memory
from tuner.options import DEFAULT_BENCH_TRIALS
from tuner.provenance import card_slug, software_versions
from tuner.terminal import plain_console, progress_bars

PROBE_TRIALS = 6


def benchmark(names: Sequence[str], shapes: Sequence[str], dtype: str, trials: int, out: Path) -> Benchmark:
    if trials < 1:
        raise UsageError(f"--trials must be 1 or more, not {trials}")
    groups = read_groups(names, shapes, dtype)
    gpu, absent = target_gpu(None)
    if absent:
        raise SetupError(f"{absent}; a benchmark has nothing to report without one")
    budgets = dict.fromkeys(probes(gpu, dtype), min(trials, PROBE_TRIALS))
    budgets |= {case: trials for cases in groups.values() for case in cases}
    for problem in budgets:
        require_memory(problem, gpu)
    folder = out / f"{card_slug(gpu)}-bench-{'-'.join(groups)}-{dtype}"
    folder.mkdir(parents=True, exist_ok=True)  # now, so that a bad --out costs no measurements

    words = ["python", "-m", "tuner", "bench", *(name for name in groups if name != GIVEN), "--dtype", dtype]
    words += ["--trials", str(trials)] * (trials != DEFAULT_BENCH_TRIALS)
    words += ["--shape", *(case.shape for case in groups[GIVEN])] if GIVEN in groups else []
    outcomes: dict[Problem, Outcome] = {}
    versions = software_versions(measured=True)
    result = Benchmark(gpu, dtype, groups, outcomes, trials, folder, shlex.join(words), versions, date.today())

    with closing(Builder(gpu)) as builder, closing(GpuWorker(DEVICE)) as worker, progress_bars(plain_console()) as bars:
        try:
            for problem, outcome in Contest(builder, worker, bars).run(budgets):
                outcomes[problem] = outcome
        finally:  # an interrupted run keeps the cases that it finished
            if timed := any(outcome.tuned for outcome in outcomes.values()):
                write_report(result)
    if not timed:
        raise SetupError(f"every config failed; the first: {next(iter(outcomes.values())).tried[0].reason}")
    return result
