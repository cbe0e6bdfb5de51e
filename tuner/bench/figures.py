"""What the groups that call the torch functions find: our figure beside torch's, each time."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cute_gemm.problem import Problem
from tuner.trial import Timing

# Two right results differ only in the order of their sums, so their errors are close, even in a small model.
CLEARLY_WORSE = 1.5


@dataclass(frozen=True)
class Errors:
    """Relative to an fp32 run, in the Frobenius norm."""

    name: str
    ours: float
    torch: float

    @property
    def passed(self) -> bool:
        return self.ours <= CLEARLY_WORSE * self.torch  # false for NaN


@dataclass(frozen=True)
class Race:
    name: str
    ours: Timing
    torch: Timing
    elementwise: Timing | None = None  # over as many bytes
    items: int = 1  # rows or transforms

    @property
    def ratio(self) -> float:
        return self.torch.median / self.ours.median

    @property
    def verdict(self) -> str:
        return self.ours.verdict(self.torch)

    @property
    def row(self) -> tuple[object, ...]:
        ours, torch, floor = self.ours, self.torch, self.elementwise and self.elementwise.median
        return self.name, "us", ours.median, torch.median, self.verdict, self.ratio, ours.spread, torch.spread, floor


@dataclass(frozen=True)
class Start:
    """Seconds until a process has its first product. One sample each."""

    name: str
    ours: float
    torch: float


@dataclass(frozen=True)
class Dequantized:
    """A problem's NF4 weight, written out in full."""

    problem: Problem
    ours: Timing | None = None
    elementwise: Timing | None = None  # over as many bytes
    bitsandbytes: Timing | None = None
    failure: str = ""

    @property
    def share(self) -> float:
        """Of the elementwise kernel's bandwidth."""
        return float(self.row["share"])

    @property
    def row(self) -> dict[str, Any]:
        """As in the group's CSV."""
        assert self.ours
        assert self.elementwise
        return {
            "weight": f"{self.problem.n}x{self.problem.k}",
            "latency_us": self.ours.median,
            "spread_us": self.ours.spread,
            "gbs": (self.problem.b_bytes + self.problem.dense.b_bytes) / self.ours.median / 1e3,
            "elementwise_us": self.elementwise.median,
            "share": self.elementwise.median / self.ours.median,
            "bitsandbytes_us": self.bitsandbytes and self.bitsandbytes.median,
        }


@dataclass(frozen=True)
class Figures:
    method: str = ""  # what ran, and how it was timed
    errors: list[Errors] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)  # none, unless all errors pass
    starts: list[Start] = field(default_factory=list)
    crash: str | None = None

    @property
    def failure(self) -> str | None:
        wrong = (f"{e.name}: our error is {e.ours:.2e}, and torch's {e.torch:.2e}" for e in self.errors if not e.passed)
        return self.crash or next(wrong, None)

    @property
    def table(self) -> pd.DataFrame:
        """One row a figure, as in the group's CSV."""
        rows = [
            *((e.name, "error", e.ours, e.torch, "passed" if e.passed else "failed") for e in self.errors),
            *(race.row for race in self.races),
            *((s.name, "s", s.ours, s.torch, None, s.torch / s.ours) for s in self.starts),
        ]
        columns = ["measure", "unit", "ours", "torch", "verdict", "ratio", "spread", "torch_spread"]
        columns += ["elementwise"] * any(race.elementwise for race in self.races)
        return pd.DataFrame([dict(zip(columns, row, strict=False)) for row in rows], columns=columns)
