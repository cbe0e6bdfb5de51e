"""The group `tuning`: the tuner's own speed, as whole processes on empty caches, beside torch.compile's autotuner."""

import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
from rich.progress import Progress

from cute_gemm.errors import SetupError, UsageError
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner import stored
from tuner.builder import build_here
from tuner.gpu_worker import GpuWorker
from tuner.options import Mode, problem_words
from tuner.result import Result
from tuner.runner import RACE_ROUNDS
from tuner.trial import Timing
from tuner.worker import child_environment

SWEEP_TRIALS = (200, 2000)
SAMPLE_SECONDS = 0.25
RECORDED = "recorded"  # the folder of the exhaustive sweeps' results


@dataclass(frozen=True)
class Duel:
    """One problem under three tuners. Their winners were then timed side by side."""

    problem: Problem
    config: str  # the quick search's
    quick_seconds: float
    compiler_seconds: float
    exhaustive_configs: int
    quick: Timing
    compiler: Timing
    exhaustive: Timing

    @property
    def gap(self) -> float:
        return self.quick.median / self.exhaustive.median - 1


@dataclass(frozen=True)
class Pace:
    """A full sweep."""

    problem: Problem
    trials: int
    configs: int  # built, checked and timed
    seconds: float
    peak_bytes: int


@dataclass
class Tuning:
    """Filled in as the runs finish."""

    duels: list[Duel] = field(default_factory=list)
    paces: list[Pace] = field(default_factory=list)
    failure: str = ""
    recordings: dict[Problem, Result] = field(default_factory=dict)  # earlier exhaustive sweeps, to use again


def measure_tuning(
    tuning: Tuning, problems: Sequence[Problem], swept: Problem, folder: Path, worker: GpuWorker, progress: Progress
) -> None:
    with tempfile.TemporaryDirectory(prefix="cute-gemm-bench-") as name:
        scratch = Path(name)
        try:
            for problem in progress.track(problems, description="Tuning three ways"):
                exhaustive = tuning.recordings.get(problem) or _tune(problem, ["--exhaustive"], scratch, "shared")[0]
                stored.save(replace(exhaustive, folder=folder / RECORDED / problem.slug))
                tuning.duels.append(_duel(exhaustive, scratch, worker))
            worker.clear()
            for trials in progress.track(SWEEP_TRIALS, description="Sweeping"):
                result, seconds, peak = _tune(swept, ["--trials", str(trials)], scratch, f"sweep-{trials}")
                timed = sum(trial.ok for trial in result.findings.trials.values())
                tuning.paces.append(Pace(swept, trials, timed, seconds, peak))
        except SetupError as error:
            tuning.failure = str(error)


def read_recordings(folder: Path, problems: Sequence[Problem], gpu: Gpu) -> dict[Problem, Result]:
    recordings = {problem: stored.load(folder / problem.slug, Result) for problem in problems}
    for result in recordings.values():
        if result.mode is not Mode.EXHAUSTIVE or result.gpu.model != gpu.model:
            raise UsageError(f"{result.folder} is no exhaustive sweep on {gpu.model}")
    return recordings


def _duel(exhaustive: Result, scratch: Path, worker: GpuWorker) -> Duel:
    problem = exhaustive.problem
    quick, quick_seconds, _ = _tune(problem, ["--quick"], scratch, f"quick-{problem.slug}")
    shutil.rmtree(inductor := scratch / "inductor", ignore_errors=True)
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(inductor), "TRITON_CACHE_DIR": str(inductor / "triton")}
    sizes = map(str, (problem.m, problem.n, problem.k, problem.batch))
    compiler_seconds, _ = _run(["tuner.measure.compiled", problem.dtype, *sizes], caches)

    gpu, winners = quick.gpu, list(dict.fromkeys(filter(None, [quick.best, exhaustive.best])))
    builds = [build_here(config, problem, gpu) for config in winners]
    rival = worker.enlist_rival(problem, caches)  # which finds what the script chose
    trials = worker.measure(problem, builds, RACE_ROUNDS)
    ours, best = trials[0], trials[-1]
    if not (ours.ok and best.ok and ours.compiled):
        raise SetupError(f"the winners for {problem} could not race: {rival.failure or ours.reason or best.reason}")
    configs = len(exhaustive.findings.trials)
    return Duel(problem, ours.config, quick_seconds, compiler_seconds, configs, ours.timing, ours.compiled, best.timing)


def _tune(problem: Problem, options: list[str], scratch: Path, cache: str) -> tuple[Result, float, int]:
    out = Path(tempfile.mkdtemp(dir=scratch))
    command = ["tuner", *problem_words(problem), *options, "--out", str(out)]
    seconds, peak = _run(command, {"CUTE_GEMM_CACHE": str(scratch / cache)})
    return stored.load(next(out.iterdir()), Result), seconds, peak


def _run(module: list[str], environment: dict[str, str]) -> tuple[float, int]:
    """The seconds of a whole process, and the most memory that it and its children held at once."""
    peak, done = 0, threading.Event()

    def watch(pid: int) -> None:
        nonlocal peak
        while not done.wait(SAMPLE_SECONDS):
            with suppress(psutil.Error):  # one has just left
                parent = psutil.Process(pid)
                peak = max(peak, sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)]))

    command, start = [sys.executable, "-P", "-m", *module], time.perf_counter()
    with subprocess.Popen(
        command, env=child_environment() | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        threading.Thread(target=watch, args=[process.pid], daemon=True).start()
        output, _ = process.communicate()
    seconds = time.perf_counter() - start
    done.set()
    if process.returncode:
        raise SetupError(f"python -m {' '.join(module)} failed: {output.strip().rpartition(chr(10))[2]}")
    return seconds, peak
