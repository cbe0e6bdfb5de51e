"""The course of a benchmark: each product tuned briefly and timed beside cuBLAS, then the drop-in groups."""

import shlex
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import date
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from cute_gemm.errors import SetupError, UsageError
from cute_gemm.problem import Problem, parse_extents
from cute_gemm.runtime.driver import target_gpu
from cute_gemm.runtime.gpu import Gpu
from tuner import defaults
from tuner.bench.cases import ALL_FUSED, DROP_IN, FUSED, GIVEN, ODD, TUNING, UNTUNED, USUAL
from tuner.bench.contest import NO_SEARCH, Contest
from tuner.bench.drop_in import dequantizing, run_groups
from tuner.bench.report import write_report
from tuner.bench.result import Benchmark, probes, weight_of
from tuner.bench.tuning import Tuning, measure_tuning, read_recordings
from tuner.builder import Builder
from tuner.crew import Crew
from tuner.gpu_worker import GpuWorker
from tuner.limits import require_memory
from tuner.options import storage_words
from tuner.provenance import card_slug, software_versions
from tuner.terminal import plain_console, progress_bars

PROBE_TRIALS = 6
Groups = dict[str, list[Problem]]


def benchmark(groups: Groups, dtype: str, trials: int, out: Path, recorded: Path | None = None) -> Benchmark:
    if trials < 1:
        raise UsageError(f"--trials must be 1 or more, not {trials}")
    if recorded and TUNING not in groups:
        raise UsageError(f"--recorded is for the group {TUNING}")
    gpu, absent = target_gpu(None)
    if absent:
        raise SetupError(f"{absent}; a benchmark has nothing to report without one")
    budgets = _budgets(groups, gpu, dtype, trials)
    for problem in budgets:
        require_memory(problem, gpu)
    packed = [problem for problem in budgets if problem.op == "nf4"]
    tuning = Tuning(recordings=read_recordings(recorded, groups[TUNING], gpu) if recorded else {})
    named = [] if set(groups) == set(USUAL) else list(groups)
    if set(FUSED) <= set(named):
        named = [ALL_FUSED, *(name for name in named if name not in FUSED)]
    short = ["all", *(name for name in named if name not in USUAL)] if set(groups) > set(USUAL) else named
    folder = out / "-".join([card_slug(gpu), "bench", *short, groups[GIVEN][0].kind_slug if GIVEN in groups else dtype])
    folder.mkdir(parents=True, exist_ok=True)  # now, so that a bad --out costs no measurements

    command = _command(named, groups.get(GIVEN, []), dtype, trials, recorded)
    versions = software_versions(measured=True)
    with suppress(PackageNotFoundError):
        versions |= {"bitsandbytes": version("bitsandbytes")} if packed else {}
    result = Benchmark(gpu, dtype, groups, {}, trials, folder, command, versions, date.today(), tuning=tuning)
    with closing(GpuWorker(0)) as worker, progress_bars(plain_console()) as bars:
        try:
            with closing(Crew()) as crew, closing(Builder(gpu, crew.compilers)) as builder:
                builder.expect(sum(budgets.values()))
                facing_rival = [*groups.get(ODD, []), *(problem for problem in budgets if problem.op != "matmul")]
                for problem, outcome in Contest(builder, worker, bars).run(budgets, facing_rival):
                    result.outcomes[problem] = outcome
            for weight in dict.fromkeys(map(weight_of, packed)):
                result.dequantized[weight] = dequantizing(weight, worker)
            for name, figures in run_groups([name for name in groups if name in DROP_IN], dtype, worker, bars):
                result.figures[name] = figures
            if TUNING in groups:
                m, n, k = parse_extents(defaults.SHAPE, "MxNxK")
                measure_tuning(result.tuning, groups[TUNING], Problem(m, n, k, dtype), folder, worker, bars)
        finally:  # an interrupted run keeps what it finished
            cases = result.timed and any(case in result.outcomes for cases in groups.values() for case in cases)
            if reported := cases or bool(result.figures or result.tuning.duels or result.tuning.failure):
                write_report(result)
    if not reported:
        raise SetupError(f"every config failed; the first: {next(iter(result.outcomes.values())).tried[0].reason}")
    return result


def _budgets(groups: Groups, gpu: Gpu, dtype: str, trials: int) -> dict[Problem, int]:
    budgets = dict.fromkeys(groups.get(UNTUNED, []), NO_SEARCH)
    budgets |= {case: trials for name, cases in groups.items() if name not in (UNTUNED, TUNING) for case in cases}
    return dict.fromkeys(probes(gpu, dtype), min(trials, PROBE_TRIALS)) | budgets if budgets else {}


def _command(names: Sequence[str], given: Sequence[Problem], dtype: str, trials: int, recorded: Path | None) -> str:
    words = ["python", "-m", "tuner", "bench", *(name for name in names if name != GIVEN), "--dtype", dtype]
    words += ["--trials", str(trials)] * (trials != defaults.BENCH_KERNELS)
    words += ["--shape", *(case.shape for case in given), *storage_words(given[0])] if given else []
    words += ["--recorded", str(recorded)] * bool(recorded)
    return shlex.join(words)
