"""The report's charts. Each function saves a PNG and returns the Markdown that shows it."""

from itertools import cycle
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from cute_gemm.families import FAMILIES
from cute_gemm.plotting import BLUE, GREEN, ORANGE, RED, new_axes, save
from tuner.report.markdown import ways_text
from tuner.trial import Trial

WAYS_COLOURS = {1: BLUE, 2: ORANGE, 4: RED, 8: "#882255"}


def _colour(ways: int | None) -> str:
    return WAYS_COLOURS.get(ways or 0, "#333333")


def _shown(axes: Axes, path: Path, description: str) -> str:
    save(axes, path)
    return f"![{description}]({path.name})"


def _against_conflicts(trials: pd.DataFrame, column: str) -> Axes:
    (axes,) = new_axes(8, 4.4)
    markers = dict(zip(FAMILIES, cycle("o^sD")))
    for _, group in trials.groupby(["family", "conflict_ways"]):
        family, ways = group["family"].iloc[0], int(group["conflict_ways"].iloc[0])
        style = {"s": 20, "alpha": 0.6, "lw": 0, "color": _colour(ways), "marker": markers[family]}
        axes.scatter(group["excess_wavefronts"], group[column], label=f"{family}, {ways_text(ways)}", **style)  # type: ignore[arg-type]
    excess = trials["excess_wavefronts"]
    if excess.max() > 0:  # zero has a place too, left of the smallest power of ten
        decade = 10 ** (len(str(excess[excess > 0].min())) - 1)
        axes.set_xscale("symlog", linthresh=decade, linscale=0.4)
        axes.set_xlim(-0.3 * decade, 1.5 * excess.max())
    else:
        axes.set(xlim=(-0.3, 1), xticks=[0])
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel("Excess shared-memory wavefronts a launch (predicted)")
    axes.grid(alpha=0.25)
    return axes


def latency_against_conflicts(timed: pd.DataFrame, front: pd.DataFrame, folder: Path) -> str:
    axes = _against_conflicts(timed, "latency_us")
    axes.plot(
        front["excess_wavefronts"],
        front["latency_us"],
        "o-k",
        drawstyle="steps-post",
        mfc="none",
        ms=10,
        lw=1,
        label="Pareto front",
    )
    axes.axhline(timed["cublas_us"].median(), color=GREEN, ls="--", label="cuBLAS")
    axes.set_ylabel("Latency, µs")
    axes.legend(title="Family, conflicts", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _shown(axes, folder / "overview.png", "Latency against excess wavefronts")


def shared_memory_against_conflicts(built: pd.DataFrame, folder: Path) -> str:
    axes = _against_conflicts(built.assign(kib=built["shared_bytes"] / 1024), "kib")
    axes.set_ylabel("Shared memory a block, KiB")
    axes.legend(title="Family, conflicts", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _shown(axes, folder / "overview.png", "Shared memory against excess wavefronts")


def factor_bars(timed: dict[str, Trial], centre: Trial, heading: str, path: Path) -> str:
    (axes,) = new_axes(8, 0.9 + 0.3 * len(timed))
    trials = timed.values()
    bars = axes.barh(
        list(timed),
        [trial.timing.median for trial in trials],
        xerr=[trial.timing.spread / 2 for trial in trials],
        color=[_colour(trial.conflict_ways) for trial in trials],
        height=0.7,
    )
    labels = [
        f"{trial.timing.median:,.1f}"
        + (" (best)" if trial is centre else "")
        + (f", {ways_text(trial.conflict_ways)} conflict" if trial.conflict_ways != 1 else "")
        for trial in trials
    ]
    axes.bar_label(bars, labels, padding=4, fontsize=9, bbox={"color": "w", "pad": 0})
    if centre.cublas:
        axes.axvline(centre.cublas.median, color=GREEN, ls="--")
    axes.margins(x=0.3)
    axes.invert_yaxis()
    axes.set(xlabel="Latency, µs (dashed: cuBLAS)", ylabel=heading)
    return _shown(axes, path, f"Latency by {path.stem}")
