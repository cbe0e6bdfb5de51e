"""What a benchmark returns, and the hardware's limits as that run saw them."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import pandas as pd

from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.bench.contest import Outcome


def probes(gpu: Gpu, dtype: str) -> list[Problem]:
    """Products that meet one limit each: full waves of deep tiles, one long stream of weights, and next to nothing."""
    return [Problem(32 * gpu.sms, 4096, 8192, dtype), Problem(8, 512 * gpu.sms, 4096, dtype), Problem(1, 8, 8, dtype)]


@dataclass(frozen=True)
class Limits:
    flops_per_us: float
    bytes_per_us: float
    launch_us: float

    def floors(self, problem: Problem) -> dict[str, float]:
        """The least time, by what sets it."""
        return {
            "tensor cores": problem.flops / self.flops_per_us,
            "memory": problem.bytes / self.bytes_per_us,
            "launch": self.launch_us,
        }


@dataclass(frozen=True)
class Benchmark:
    gpu: Gpu
    dtype: str
    groups: dict[str, list[Problem]]
    outcomes: dict[Problem, Outcome]  # of the probes too
    trials: int
    folder: Path
    command: str
    versions: dict[str, str]
    day: date

    @cached_property
    def limits(self) -> Limits:
        """The best rates that anyone reached in this run, cuBLAS included."""
        times = {
            problem: min(trial.timing.median, trial.cublas.median)
            for problem, outcome in self.outcomes.items()
            if (trial := outcome.tuned) and trial.cublas
        }
        return Limits(
            max(problem.flops / time for problem, time in times.items()),
            max(problem.bytes / time for problem, time in times.items()),
            min(times.values()),
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a case, as in cases.csv."""
        return pd.DataFrame(self._row(group, case) for group, cases in self.groups.items() for case in cases)

    def _row(self, group: str, problem: Problem) -> dict[str, object]:
        row: dict[str, object] = {"group": group, "shape": problem.shape, "dtype": problem.dtype, "verdict": "failed"}
        if (outcome := self.outcomes.get(problem)) is None:
            return row | {"verdict": "unfinished"}
        if (tuned := outcome.tuned) is None or tuned.cublas is None:
            return row
        bound, floor = max(self.limits.floors(problem).items(), key=lambda pair: pair[1])
        return row | {
            "verdict": tuned.timing.verdict(tuned.cublas),
            "config": tuned.config,
            "latency_us": tuned.timing.median,
            "spread_us": tuned.timing.spread,
            "cublas_us": tuned.cublas.median,
            "cublas_spread_us": tuned.cublas.spread,
            "ratio": tuned.cublas.median / tuned.timing.median,
            "bound": bound,
            "limit_us": floor,
            "untuned_ratio": outcome.untuned and tuned.cublas.median / outcome.untuned.timing.median,
            "serial_ratio": outcome.serial and tuned.cublas.median / outcome.serial.timing.median,
            "error": tuned.error,
            "cublas_error": tuned.cublas_error,
        }
