"""A benchmark's Markdown report, with its chart and CSV."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from cute_gemm.plotting import BLUE, GREEN, ORANGE, RED, new_axes, save
from tuner.bench.contest import FINALISTS
from tuner.bench.result import Benchmark, probes
from tuner.provenance import versions_text
from tuner.report.markdown import Blocks, code, counted, listing, table
from tuner.report.method import TIES, failure_table, timing_method
from tuner.sweep import RACE_ROUNDS

COLOURS = {"win": BLUE, "tie": ORANGE, "loss": RED}
WORDS = {"win": "won", "tie": "tied", "loss": "lost", "failed": "failed", "unfinished": "did not finish"}
SIDE_RATIOS = ("untuned_ratio", "serial_ratio")


def write_report(result: Benchmark) -> None:
    result.table.to_csv(result.folder / "cases.csv", index=False, float_format="%.6g")
    blocks = [f"# Against cuBLAS on {result.gpu.name}, in {result.dtype} with fp32 sums"]
    for group, rows in result.table.groupby("group", sort=False):
        blocks += _group(str(group), rows, result.folder)
    tried = [trial for outcome in result.outcomes.values() for trial in outcome.tried]
    blocks += ["## Failures", *failure_table(tried), *_method(result, len(tried))]
    (result.folder / "report.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def summary(result: Benchmark) -> str:
    lines = [f"{group}: {_standing(rows)}" for group, rows in result.table.groupby("group", sort=False)]
    return "\n".join([*lines, f"Report: {result.folder / 'report.md'}"])


def _timed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["verdict"].isin(COLOURS)]


def _standing(rows: pd.DataFrame) -> str:
    verdicts = rows["verdict"].value_counts()
    counts = listing([f"{verdicts[name]} {word}" for name, word in WORDS.items() if name in verdicts])
    if (timed := _timed(rows)).empty:
        return f"{counts}."
    worst = timed.sort_values("ratio").iloc[0]
    return (
        f"{geometric_mean(timed['ratio']):.2f}x the speed of cuBLAS, as a geometric mean. "
        f"Of {counted(len(rows), 'case')}, {counts}. The worst is {worst['shape']}, at {worst['ratio']:.2f}x."
    )


def _group(name: str, rows: pd.DataFrame, folder: Path) -> Blocks:
    yield f"## {name.capitalize()}"
    yield f"**{_standing(rows)}**"
    if (timed := _timed(rows)).empty:
        return
    means = (geometric_mean(timed[column].dropna().tolist() or [float("nan")]) for column in SIDE_RATIOS)
    yield "With no tuning the mean is {:.2f}x. The tuned configs without dependent launch give {:.2f}x.".format(*means)
    _chart(timed, folder / f"{name}.png")
    yield f"![Speed against cuBLAS, and share of the limit]({name}.png)"
    yield table([_row(row) for row in rows.to_dict("records")])


def _row(row: dict[Any, Any]) -> dict[str, object]:
    if row["verdict"] not in COLOURS:
        return {"MxNxK": row["shape"], "Speed": f"**{row['verdict']}**"}
    untuned, serial = ("failed" if pd.isna(row[column]) else f"{row[column]:.2f}x" for column in SIDE_RATIOS)
    return {
        "MxNxK": row["shape"],
        "Ours, µs (spread)": f"{row['latency_us']:,.2f} ({row['spread_us']:.2f})",
        "cuBLAS, µs (spread)": f"{row['cublas_us']:,.2f} ({row['cublas_spread_us']:.2f})",
        "Speed": f"{row['ratio']:.2f}x" + {"win": "", "tie": ", a tie", "loss": ", **a loss**"}[row["verdict"]],
        "Share of the limit": f"{row['limit_us'] / row['latency_us']:.0%} of {row['bound']}",
        "Untuned": untuned,
        "No dependent launch": serial,
        "Config": code(row["config"]),
    }


def _chart(rows: pd.DataFrame, path: Path) -> None:
    speed, share = new_axes(10, 1.3 + 0.27 * len(rows), cols=2, sharey=True)
    bars = speed.barh(rows["shape"], rows["ratio"] - 1, left=1, color=rows["verdict"].map(COLOURS), height=0.7)
    labels = [
        f"{ratio:.2f}x" + f", {v}" * (v != "win") for ratio, v in zip(rows["ratio"], rows["verdict"], strict=True)
    ]
    speed.bar_label(bars, labels, padding=3, fontsize=9)
    speed.axvline(1, color=GREEN, ls="--")
    speed.set(
        xlabel="Speed against cuBLAS", xlim=(min(0.95, rows["ratio"].min() - 0.35), 1.15 * max(1, rows["ratio"].max()))
    )
    speed.set_ylim(len(rows) - 0.5, -0.5)
    for label, column, style in (
        ("ours", "latency_us", {"color": BLUE}),
        ("cuBLAS", "cublas_us", {"color": GREEN, "marker": "x"}),
    ):
        share.scatter(100 * rows["limit_us"] / rows[column], rows["shape"], label=label, **style)  # type: ignore[arg-type]
    share.set(xlabel="Share of the limit, %", xlim=(0, 103))
    share.grid(alpha=0.25)
    share.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    save(speed, path)


def _method(result: Benchmark, tried: int) -> Blocks:
    limits = result.limits
    shapes = listing([probe.shape for probe in probes(result.gpu, result.dtype)])
    points = [
        f"**Tuning.** Each case tried the cost model's first {counted(result.trials, 'config')}, then the fastest "
        f"one's neighbours: {tried:,} in all, each checked as in a sweep. The best {FINALISTS} raced, and the figures "
        f"come from {RACE_ROUNDS} new samples of the winner. Untuned is what `cute_gemm.matmul` picks with no config.",
        f"{timing_method('up to 512 sets')} {TIES}",
        f"**Limits** are the best that we or cuBLAS reached in this run, on the cases and on {shapes}: "
        f"{limits.flops_per_us / 1e6:,.0f} TFLOP/s, {limits.bytes_per_us / 1e3:,.0f} GB/s and "
        f"{limits.launch_us:.2f} µs a launch. A case's limit is the longest of the three times that they imply.",
        f"**Run.** {result.day}, on {result.gpu.name} with {result.gpu.sms} SMs. {versions_text(result.versions)}. "
        "[cases.csv](cases.csv) has the figures, errors included.",
    ]
    yield "## Method"
    yield f"```sh\n{result.command}\n```"
    yield "\n".join(f"- {point}" for point in points)
