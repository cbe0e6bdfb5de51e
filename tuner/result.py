"""What a sweep returns."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import pandas as pd

from cute_gemm.families import Config, parse_config
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.counters.comparison import Counters
from tuner.findings import Findings
from tuner.options import Mode
from tuner.trial import Status, Trial

# Every table has these columns, whichever families ran. A family's other knobs follow them.
KNOBS = (
    *("tile", "warps", "stages", "swizzle", "swizzle_b", "swizzle_c", "permutation", "accumulator"),
    *("warpgroups", "cluster", "split", "band", "dependent_launch", "warm_l2", "cache_b"),
)
COUNTS = (
    "stages",
    "split",
    "band",
    "conflict_ways",
    "excess_wavefronts",
    "ideal_wavefronts",
    "shared_bytes",
    "registers",
    "spill_bytes",
    "blocks_per_sm",
)


@dataclass(frozen=True)
class Result:
    problem: Problem
    gpu: Gpu
    unmeasured: str | None  # why nothing was timed
    findings: Findings
    counters: Counters | None
    folder: Path
    command: str
    versions: dict[str, str]
    day: date
    seconds: float  # of the sweep, without the profiler
    cores: int
    resumed: int  # trials that came from the journal
    adoption: str | None = None  # what `matmul` now uses with no config, in a line
    mode: Mode = Mode.SEARCH
    narrowed: bool = False  # by the user's options

    @property
    def best(self) -> Config | None:
        """Ready for `cute_gemm.matmul(..., config=)`. None if nothing was timed."""
        return self.findings.winner

    @property
    def sound(self) -> bool:
        """Whether there is a winner or, with nothing to time on, a config that compiled."""
        return bool(self.best) or any(trial.status is Status.COMPILED for trial in self.findings.trials.values())

    @property
    def failure(self) -> str:
        """The commonest reason, if any config failed."""
        reasons = Counter(trial.reason for trial in self.findings.trials.values() if trial.failed)
        return "".join(reason for reason, _ in reasons.most_common(1))

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row a config, as in trials.csv: the winner, then the others by latency."""
        table = pd.DataFrame(map(self._row, self.findings.trials.values()))
        table = table.astype(dict.fromkeys(COUNTS, "Int64")).sort_values(["latency_us", "status", "config"])
        others = table["config"] != self.findings.centre
        return pd.concat([table[~others], table[others]], ignore_index=True)

    def _row(self, trial: Trial) -> dict[str, object]:
        config = parse_config(trial.config)
        figures = {name: float("nan") if value is None else value for name, value in vars(trial).items()}
        for name in ("config", "status", "reason", "latency", "cublas", "compiled"):
            del figures[name]
        return {
            "config": trial.config,
            "family": config.family,
            "status": trial.status.value,
            **dict.fromkeys(KNOBS),
            **config.knobs,
            "latency_us": trial.latency.median if trial.latency else float("nan"),
            "spread_us": trial.latency.spread if trial.latency else float("nan"),
            "cublas_us": trial.cublas.median if trial.cublas else float("nan"),
            "raced": any(trial.config in study.raced for study in self.findings.studies),
            **figures,
            "reason": trial.reason,
        }
