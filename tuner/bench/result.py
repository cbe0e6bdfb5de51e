"""What a benchmark returns, and the hardware's limits as that run saw them."""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import pandas as pd

from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.bench.cases import TUNING, UNTUNED
from tuner.bench.contest import Outcome
from tuner.bench.figures import Dequantized, Figures
from tuner.bench.tuning import Tuning
from tuner.trial import Rival, Trial

COLUMNS = (
    *("group", "case", "shape", "layout", "batch", "dtype", "verdict", "config"),
    *("latency_us", "spread_us", "cublas_us", "cublas_spread_us", "ratio", "bound", "limit_us"),
    *("untuned_ratio", "serial_ratio", "error", "cublas_error"),
    *("compiled_us", "compiled_spread_us", "compiled_ratio", "compiled_verdict"),
    *("compiled_contiguous", "compiled_error", "compiled_failure", "as_given_ratio", "op", "untuned_config"),
)


def probes(gpu: Gpu, dtype: str) -> list[Problem]:
    """Products that meet one limit each: full waves of deep tiles, one long stream of weights, and next to nothing."""
    return [Problem(32 * gpu.sms, 4096, 8192, dtype), Problem(8, 512 * gpu.sms, 4096, dtype), Problem(1, 8, 8, dtype)]


def untuned_share(rows: pd.DataFrame) -> "pd.Series[float]":
    """The untuned choice's speed over the winner's."""
    return rows["untuned_ratio"].astype(float) / rows["ratio"]


def weight_of(problem: Problem) -> Problem:
    """The same for all products with one shape of B."""
    return replace(problem, m=1)


@dataclass(frozen=True)
class Limits:
    flops_per_us: float
    bytes_per_us: float
    launch_us: float

    def floors(self, problem: Problem) -> dict[str, float]:
        """The least time, by what sets it."""
        return {
            "tensor cores": problem.tensor_work / self.flops_per_us,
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
    figures: dict[str, Figures] = field(default_factory=dict)  # of the groups that call the torch functions
    tuning: Tuning = field(default_factory=Tuning)
    dequantized: dict[Problem, Dequantized] = field(default_factory=dict)  # by `weight_of`

    @property
    def timed(self) -> bool:
        """Whether any product was."""
        return any(outcome.tuned for outcome in self.outcomes.values())

    @property
    def sound(self) -> bool:
        """Whether all that a user could run was right. A loss is no fault."""
        products = all(outcome.tuned and outcome.untuned for outcome in self.outcomes.values())
        failures = [each.failure for each in self.figures.values()] + [
            each.failure for each in self.dequantized.values()
        ]
        return products and not self.tuning.failure and not any(failures)

    @cached_property
    def limits(self) -> Limits:
        """The best rates that anyone reached in this run, cuBLAS included."""
        times = {
            problem: min(trial.timing.median, trial.cublas.median)
            for problem, outcome in self.outcomes.items()
            if (trial := outcome.tuned) and trial.cublas
        }
        return Limits(
            max(problem.tensor_work / time for problem, time in times.items()),
            max(problem.bytes / time for problem, time in times.items()),
            min(times.values()),
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a case, as in cases.csv."""
        rows = [self._row(group, case) for group, cases in self.groups.items() if group != TUNING for case in cases]
        return pd.DataFrame(rows, columns=COLUMNS)

    def _row(self, group: str, problem: Problem) -> dict[str, object]:
        row: dict[str, object] = {"group": group, "case": problem.label, "shape": problem.shape, "verdict": "failed"}
        row |= {"layout": problem.layout, "batch": problem.batch, "dtype": problem.dtype, "op": problem.op}
        if (outcome := self.outcomes.get(problem)) is None:
            return row | {"verdict": "unfinished"}
        if (ours := outcome.untuned if group == UNTUNED else outcome.tuned) is None or ours.cublas is None:
            return row
        bound, floor = max(self.limits.floors(problem).items(), key=lambda pair: pair[1])
        row |= {
            "verdict": ours.timing.verdict(ours.cublas),
            "config": ours.config,
            "latency_us": ours.timing.median,
            "spread_us": ours.timing.spread,
            "cublas_us": ours.cublas.median,
            "cublas_spread_us": ours.cublas.spread,
            "ratio": ours.cublas.median / ours.timing.median,
            "bound": bound,
            "limit_us": floor,
            "untuned_ratio": outcome.untuned and ours.cublas.median / outcome.untuned.timing.median,
            "untuned_config": outcome.untuned and outcome.untuned.config,
            "serial_ratio": outcome.serial and ours.cublas.median / outcome.serial.timing.median,
            "error": ours.error,
            "cublas_error": ours.cublas_error,
        }
        return row | _against_compiler(ours, outcome.rival) if outcome.rival else row


def _against_compiler(ours: Trial, rival: Rival) -> dict[str, object]:
    if ours.compiled is None:
        return {"compiled_failure": rival.failure or "a fault in its race took the worker down"}
    return {
        "compiled_us": ours.compiled.median,
        "compiled_spread_us": ours.compiled.spread,
        "compiled_ratio": ours.compiled.median / ours.timing.median,
        "compiled_verdict": ours.timing.verdict(ours.compiled),
        "compiled_contiguous": rival.contiguous,
        "compiled_error": rival.error,
        "as_given_ratio": ours.rival_as_given and ours.rival_as_given.median / ours.timing.median,
    }
