"""A recorded exhaustive sweep in the compiler's and the GPU's place, to judge searches and the cost model anywhere."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import pandas as pd
from rich.progress import Progress

from cute_gemm.families import Config, Space, default_config, estimate_us, parse_config
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.compiler import Binary
from tuner import defaults
from tuner.builder import Built
from tuner.journal import Journal
from tuner.offer import gather
from tuner.quick import quick_search
from tuner.result import Result
from tuner.runner import Runner
from tuner.shortlist import shortlist
from tuner.trial import Status, Trial, by_speed


class Recording:
    """A config that was not recorded is refused."""

    size = 16

    def __init__(self, result: Result) -> None:
        self.problem, self.gpu, self._trials = result.problem, result.gpu, result.findings.trials

    def runner(self) -> Runner:
        return Runner(self.problem, self, [self], Journal(), Progress(disable=True))

    def submit(self, config: Config, problem: Problem) -> Future[Built]:
        trial = self._trials.get(config.name, Trial(config.name, Status.REFUSED, "not recorded"))
        future: Future[Built] = Future()
        future.set_result(Built(config, trial, Binary(b"", "", None) if trial.ok else None))
        return future

    def prefetch(self, configs: Iterable[Config], form: Form) -> None:
        pass

    def prepare(self, problem: Problem) -> None:
        pass

    def measure(self, problem: Problem, builds: list[Built], rounds: int) -> list[Trial]:
        return [self._trials[built.config.name] for built in builds]

    def slowdown(self, name: str | None) -> float | None:
        """A config's time over the least that was recorded."""
        trial = self._trials.get(name or "")
        return trial.timing.median / by_speed(self._trials.values())[0].timing.median if trial and trial.ok else None


@dataclass(frozen=True)
class Judgement:
    """The first three are slowdowns, or None where the choice was not recorded."""

    untuned: float | None
    first_choice: float | None
    quick: float | None
    typical_error: float  # the median of |predicted / measured - 1|
    rank_correlation: float  # Spearman's


def judge(result: Result) -> Judgement:
    """By today's cost model and search, whichever version made the recording."""
    recording, problem, gpu = Recording(result), result.problem, result.gpu
    offer = gather(None, problem, gpu, Space(), sensible=True)
    found = quick_search(recording.runner(), shortlist(offer, problem, gpu, defaults.QUICK_KERNELS), Space())
    clean = [trial for trial in by_speed(result.findings.trials.values()) if trial.conflict_ways == 1]
    measured = pd.Series([trial.timing.median for trial in clean])
    predicted = pd.Series([estimate_us(parse_config(trial.config), problem, gpu) for trial in clean])
    return Judgement(
        untuned=recording.slowdown(default_config(problem, gpu).name),
        first_choice=recording.slowdown(offer.candidates[0][0].name),
        quick=recording.slowdown(found.centre),
        typical_error=float(np.median(abs(predicted / measured - 1))),
        rank_correlation=float(predicted.rank().corr(measured.rank())),
    )
