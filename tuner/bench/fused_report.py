"""The section of a group of fused products: beside the faster of eager torch and `torch.compile`."""

from collections import Counter
from typing import Any

import pandas as pd

from tuner.bench.result import untuned_share
from tuner.report.markdown import Blocks, code, counted, mean_and_worst, speed_text, table, tally, time_text
from tuner.trial import COMPILE_MODE

METHOD = (
    "**Fused products.** Eager torch is `F.rms_norm` and then `F.linear`, the product and then the activation, or "
    f'`torch._scaled_mm` with accurate sums. `torch.compile(mode="{COMPILE_MODE}", dynamic=False)` of the same lines '
    "ran in the same rounds. Both allocate their results, and speeds are against the faster. In `cases.csv` the "
    "`cublas_` columns are eager torch's. For swiglu, N counts the weight's rows. The time of a config of a dense "
    "family includes the kernel that normalises or gates for it."
)


def standing(rows: pd.DataFrame) -> str:
    timed = _figures(rows)
    sentences = [f"{counted(len(rows) - len(timed), 'case')} failed or did not finish."] * (len(timed) < len(rows))
    for op, part in timed.groupby("op", sort=False):
        tuned, untuned = mean_and_worst(part["speed"]), mean_and_worst(part["untuned"])
        sentences.append(f"{op} has {tuned} the speed of torch, and untuned {untuned}.")
    if not timed.empty:
        sentences.append(f"Tuned, {tally(Counter(timed['standing']))}.")
    if absences := int(timed["compiled_failure"].count()):
        sentences.append(f"torch.compile was not timed in {counted(absences, 'case')}.")
    return " ".join(sentences)


def section(name: str, rows: pd.DataFrame) -> Blocks:
    yield f"## {code(name)}"
    yield f"**{standing(rows)}**"
    if not (timed := _figures(rows)).empty:
        yield table([_row(row) for row in timed.to_dict("records")])


def _figures(rows: pd.DataFrame) -> pd.DataFrame:
    timed = rows.dropna(subset="latency_us")
    speed = timed[["ratio", "compiled_ratio"]].astype(float).min(axis=1)
    standing = timed["verdict"].where(speed == timed["ratio"], timed["compiled_verdict"])
    return timed.assign(speed=speed, untuned=speed * untuned_share(timed), standing=standing)


def _row(row: dict[Any, Any]) -> dict[str, object]:
    raced = pd.notna(row["compiled_us"])
    return {
        "MxNxK": row["case"],
        "Ours, µs (spread)": time_text(row["latency_us"], row["spread_us"]),
        "Eager torch": time_text(row["cublas_us"], row["cublas_spread_us"]),
        "torch.compile": (
            time_text(row["compiled_us"], row["compiled_spread_us"])
            if raced
            else f"not timed: {code(row['compiled_failure'])}"
        ),
        "Speed": speed_text(row["speed"], row["standing"]),
        "Untuned": "failed" if pd.isna(row["untuned"]) else f"{row['untuned']:.2f}x",
        "Our error": f"{row['error']:.2e}",
        "Eager torch's": f"{row['cublas_error']:.2e}",
        "Config": code(row["config"]),
        "Untuned config": code(row["untuned_config"]) if pd.notna(row["untuned_config"]) else "",
    }
