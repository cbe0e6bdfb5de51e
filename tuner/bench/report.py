"""A benchmark's Markdown report, with its chart and CSV."""

from collections import Counter
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from cute_gemm.plotting import BLUE, GREEN, ORANGE, RED, new_axes, save
from tuner.bench import drop_in_report, fused_report, nf4_report, tuning_report
from tuner.bench.cases import DROP_IN, FUSED, TUNING, UNTUNED
from tuner.bench.figures import Dequantized
from tuner.bench.result import Benchmark, probes, weight_of
from tuner.provenance import versions_text
from tuner.quick import FINALISTS
from tuner.report.markdown import (
    Blocks,
    code,
    counted,
    listing,
    save_csv,
    save_report,
    speed_text,
    table,
    tally,
    time_text,
)
from tuner.report.method import TIES, failure_table, timing_method
from tuner.runner import RACE_ROUNDS
from tuner.trial import COMPILE_MODE

COLOURS = {"win": BLUE, "tie": ORANGE, "loss": RED}
SIDE_RATIOS = {"untuned_ratio": "Untuned", "serial_ratio": "No dependent launch"}


def write_report(result: Benchmark) -> None:
    peer = "torch" if all(name in FUSED or _fused(result, name) for name in result.groups) else "cuBLAS"
    blocks = [f"# Against {peer} on {result.gpu.name}, in {result.dtype} with fp32 sums"]
    for name in result.groups:
        if name in DROP_IN:
            blocks += drop_in_report.section(name, result.figures.get(name), result.folder)
        elif name == TUNING:
            blocks += tuning_report.section(result.tuning, result.folder)
        elif _packed(result, name):
            blocks += nf4_report.section(name, _rows(result, name), _dequantized(result, name), result.folder)
        elif _fused(result, name):
            blocks += fused_report.section(name, _rows(result, name))
        else:
            blocks += _group(name, _rows(result, name), result.folder)
    tried = [trial for outcome in result.outcomes.values() for trial in outcome.tried]
    if not result.table.empty:
        save_csv(result.table, result.folder / "cases.csv")
        blocks += ["## Failures", *failure_table(tried)]
    blocks += _method(result, len(tried))
    save_report(blocks, result.folder)


def summary(result: Benchmark) -> str:
    def standing(name: str) -> str:
        if name == TUNING:
            return tuning_report.standing(result.tuning)
        if _packed(result, name):
            return nf4_report.standing(_rows(result, name), _dequantized(result, name))
        if _fused(result, name):
            return fused_report.standing(_rows(result, name))
        return drop_in_report.standing(result.figures.get(name)) if name in DROP_IN else _standing(_rows(result, name))

    return "\n".join(
        [*(f"{name}: {standing(name)}" for name in result.groups), f"Report: {result.folder / 'report.md'}"]
    )


def _packed(result: Benchmark, group: str) -> bool:
    return any(problem.op == "nf4" for problem in result.groups[group])


def _fused(result: Benchmark, group: str) -> bool:
    return any(problem.form.fusion for problem in result.groups[group])


def _dequantized(result: Benchmark, group: str) -> list[Dequantized]:
    weights = set(map(weight_of, result.groups[group]))
    return [each for weight, each in result.dequantized.items() if weight in weights]


def _rows(result: Benchmark, group: str) -> pd.DataFrame:
    return result.table[result.table["group"] == group]


def _timed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["verdict"].isin(COLOURS)]


def _standing(rows: pd.DataFrame) -> str:
    counts = tally(Counter(rows["verdict"]))
    if (timed := _timed(rows)).empty:
        return f"{counts}."
    worst = timed.sort_values("ratio").iloc[0]
    sentences = [
        f"{geometric_mean(timed['ratio']):.2f}x the speed of cuBLAS, as a geometric mean.",
        f"Of {counted(len(rows), 'case')}, {counts}. The worst is {worst['case']}, at {worst['ratio']:.2f}x.",
    ]
    if not (raced := timed.dropna(subset="compiled_ratio")).empty:
        mean, verdicts = geometric_mean(raced["compiled_ratio"]), Counter(raced["compiled_verdict"])
        sentences.append(f"Against torch.compile the mean is {mean:.2f}x: {tally(verdicts)}.")
    if absences := int(timed["compiled_failure"].count()):
        sentences.append(f"torch.compile was not timed in {counted(absences, 'case')}.")
    return " ".join(sentences)


def _group(name: str, rows: pd.DataFrame, folder: Path) -> Blocks:
    yield f"## {name.capitalize()}"
    yield f"**{_standing(rows)}**"
    if (timed := _timed(rows)).empty:
        return
    if name == UNTUNED:
        yield "Seeded random aligned shapes, each on the cost model's choice with no search. TN is the unnamed layout."
    else:
        means = (geometric_mean(timed[column].dropna().tolist() or [float("nan")]) for column in SIDE_RATIOS)
        yield "With no tuning the mean is {:.2f}x. The tuned configs without dependent launch give {:.2f}x.".format(
            *means
        )
    _chart(timed, folder / f"{name}.png")
    yield f"![Speed against cuBLAS, and share of the limit]({name}.png)"
    yield table([_row(row) for row in rows.to_dict("records")])
    if not (faced := timed.dropna(subset=["compiled_us", "compiled_failure"], how="all")).empty:
        yield (
            f'`torch.compile(mode="{COMPILE_MODE}", dynamic=False)` of the plain product ran in the same rounds. '
            "It allocates its own result, and ours is always contiguous."
        )
        yield table([_compiler_row(row) for row in faced.to_dict("records")])


def _row(row: dict[Any, Any]) -> dict[str, object]:
    if row["verdict"] not in COLOURS:
        return {"MxNxK": row["case"], "Speed": f"**{row['verdict']}**"}
    sides = {} if row["group"] == UNTUNED else SIDE_RATIOS
    return {
        "MxNxK": row["case"],
        "Ours, µs (spread)": time_text(row["latency_us"], row["spread_us"]),
        "cuBLAS, µs (spread)": time_text(row["cublas_us"], row["cublas_spread_us"]),
        "Speed": speed_text(row["ratio"], row["verdict"]),
        "Share of the limit": f"{row['limit_us'] / row['latency_us']:.0%} of {row['bound']}",
        **{title: "failed" if pd.isna(row[column]) else f"{row[column]:.2f}x" for column, title in sides.items()},
        "Config": code(row["config"]),
    }


def _compiler_row(row: dict[Any, Any]) -> dict[str, object]:
    cells = {"MxNxK": row["case"], "Ours, µs (spread)": time_text(row["latency_us"], row["spread_us"])}
    if pd.isna(row["compiled_us"]):
        return cells | {"torch.compile, µs (spread)": f"not timed: {code(row['compiled_failure'])}"}
    return cells | {
        "torch.compile, µs (spread)": time_text(row["compiled_us"], row["compiled_spread_us"]),
        "Speed": speed_text(row["compiled_ratio"], row["compiled_verdict"]),
        "Its result": "contiguous" if row["compiled_contiguous"] else "not contiguous",
        "Our error": f"{row['error']:.2e}",
        "Its error": f"{row['compiled_error']:.2e}",
    }


def _chart(rows: pd.DataFrame, path: Path) -> None:
    speed, share = new_axes(10, 1.3 + 0.27 * len(rows), cols=2, sharey=True)
    bars = speed.barh(rows["case"], rows["ratio"] - 1, left=1, color=rows["verdict"].map(COLOURS), height=0.7)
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
        share.scatter(100 * rows["limit_us"] / rows[column], rows["case"], label=label, **style)  # type: ignore[arg-type]
    share.set(xlabel="Share of the limit, %", xlim=(0, 103))
    share.grid(alpha=0.25)
    share.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    save(speed, path)


def _method(result: Benchmark, tried: int) -> Blocks:
    points = [
        *(_product_method(result, tried) if result.timed else []),
        *[nf4_report.METHOD] * any(_packed(result, name) for name in result.groups),
        *[fused_report.METHOD] * any(_fused(result, name) for name in result.groups),
        f"**Ties.** {TIES}",
        f"**Run.** {result.day}, on {result.gpu.name} with {result.gpu.sms} SMs. {versions_text(result.versions)}.",
    ]
    yield "## Method"
    yield f"```sh\n{result.command}\n```"
    yield "\n".join(f"- {point}" for point in points)


def _product_method(result: Benchmark, tried: int) -> list[str]:
    limits = result.limits
    shapes = listing([probe.shape for probe in probes(result.gpu, result.dtype)])
    return [
        f"**Tuning.** A tuned case had the search of `--quick`, over {counted(result.trials, 'kernel')}: "
        f"{tried:,} configs in all, each checked as in a sweep. The best {FINALISTS} raced, and the figures "
        f"come from {RACE_ROUNDS} new samples of the winner. Untuned is what our torch functions pick with no config "
        "and no stored winner. [cases.csv](cases.csv) has the figures, errors included.",
        timing_method("up to 512 sets"),
        f"**Limits** are the best that we or cuBLAS reached in this run, on the cases and on {shapes}: "
        f"{limits.flops_per_us / 1e6:,.0f} TFLOP/s, {limits.bytes_per_us / 1e3:,.0f} GB/s and "
        f"{limits.launch_us:.2f} µs a launch. A case's `limit_us` is the longest of the three times implied.",
    ]
