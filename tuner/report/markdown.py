"""A report's small parts, and its two kinds of file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from tabulate import tabulate

from tuner.trial import Timing, Trial

Blocks = Iterable[str]
VERDICTS = {"win": "won", "tie": "tied", "loss": "lost", "failed": "failed", "unfinished": "did not finish"}


def code(text: object) -> str:
    """Text that stays text, inside a table too."""
    return "`" + " ".join(str(text).replace("`", "'").replace("|", "\\|").split()) + "`"


def table(rows: Sequence[Mapping[str, object]]) -> str:
    return tabulate(rows, headers="keys", tablefmt="pipe", disable_numparse=True)


def listing(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def microseconds(timing: Timing) -> str:
    return f"{timing.median:,.2f} µs (spread {timing.spread:.2f})"


def tally(verdicts: Counter[str]) -> str:
    return listing([f"{verdicts[name]} {word}" for name, word in VERDICTS.items() if verdicts[name]])


def time_text(median: float, spread: float) -> str:
    return f"{median:,.2f} ({spread:,.2f})"


def speed_text(ratio: float, verdict: str) -> str:
    return f"{ratio:.2f}x" + {"win": "", "tie": ", a tie", "loss": ", **a loss**"}[verdict]


def ways_text(ways: int | None) -> str:
    return "none" if ways == 1 else f"{ways}-way"


def comparison(timing: Timing, other: Timing) -> str:
    """How `timing` stands against `other`."""
    if timing.ties(other):
        return "tie"
    return f"{abs(timing.median / other.median - 1):.1%} {'less' if timing.beats(other) else 'more'} time"


def static_figures(trial: Trial) -> dict[str, object]:
    """Table cells for what is known of a config that was built."""
    return {
        "Conflict": ways_text(trial.conflict_ways),
        "Excess wavefronts": f"{trial.excess_wavefronts:,}",
        "Shared memory, bytes": f"{trial.shared_bytes:,}",
        "Registers": trial.registers,
        "Spilled bytes": trial.spill_bytes,
        "Blocks an SM": trial.blocks_per_sm,
        "Occupancy": f"{trial.occupancy:.1%}",
    }


def save_report(blocks: Blocks, folder: Path) -> Path:
    (path := folder / "report.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return path


def save_csv(rows: pd.DataFrame, path: Path) -> None:
    rows.to_csv(path, index=False, float_format="%.6g")


def mean_and_worst(ratios: pd.Series) -> str:
    known = ratios.dropna().tolist()
    return f"{geometric_mean(known):.2f}x (worst {min(known):.2f}x)" if known else "none passed"
