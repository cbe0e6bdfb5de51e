"""What a file of shapes comes to: one line for each of its rows."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tuner.shapes import Row
from tuner.trial import Trial


@dataclass(frozen=True)
class Outcome:
    row: Row
    status: str = "unfinished"  # or ok, compiled or failed
    report: str | None = None  # its folder, beside the summary's
    best: Trial | None = None
    reason: str = ""


@dataclass(frozen=True)
class Summary:
    source: str  # the file's name
    gpu: str
    outcomes: list[Outcome]
    folder: Path

    @property
    def sound(self) -> bool:
        return all(outcome.status in ("ok", "compiled") for outcome in self.outcomes)

    @property
    def table(self) -> pd.DataFrame:
        """As in summary.csv."""
        return pd.DataFrame(map(_row, self.outcomes))


def _row(outcome: Outcome) -> dict[str, object]:
    problem, best = outcome.row.problem, outcome.best
    ours, cublas = (best.timing.median, best.cublas.median) if best and best.cublas else [float("nan")] * 2
    return {
        "name": outcome.row.name,
        **{column: getattr(problem, column) for column in ("m", "n", "k", "batch", "dtype", "layout", "op")},
        "status": outcome.status,
        "config": best and best.config,
        "latency_us": ours,
        "cublas_us": cublas,
        "ratio": cublas / ours,
        "report": outcome.report and f"../{outcome.report}/report.md",
        "reason": outcome.reason,
    }
