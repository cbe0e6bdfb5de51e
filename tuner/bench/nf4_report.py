"""The section of a group of NF4 products: beside bitsandbytes, and beside cuBLAS on 16-bit weights."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cute_gemm.plotting import BLUE, GREEN, ORANGE, new_axes, save
from tuner.bench.figures import Dequantized
from tuner.bench.result import untuned_share
from tuner.report.markdown import Blocks, code, counted, mean_and_worst, save_csv, speed_text, table, tally, time_text

# Where the summary splits the cases: for cuBLAS, and for bitsandbytes.
FEW_ROWS, SOME_ROWS = 16, 256
METHOD = (
    "**NF4.** Weights are in blocks of 64 with double quantisation. bitsandbytes runs `matmul_4bit` on the same codes, "
    "with those scales and with scales decoded beforehand, and the faster counts. It allocates its own result. cuBLAS "
    "gets the weights dequantised beforehand. The time of a config of a dense family includes dequantising them. "
    "Our dequantised matrix is first compared bit for bit with plain torch's, and with bitsandbytes' if that ran. "
    "The elementwise kernel is `torch.neg` over as many bytes as dequantising moves."
)


def standing(rows: pd.DataFrame, dequantized: Sequence[Dequantized]) -> str:
    timed = _figures(rows).dropna(subset="latency_us")
    sentences = [f"{counted(len(rows) - len(timed), 'case')} failed or did not finish."] * (len(timed) < len(rows))
    for what, chosen, column in (
        (f"Up to {SOME_ROWS} rows, {{}} the speed of bitsandbytes", timed["m"] <= SOME_ROWS, "compiled_ratio"),
        ("Against it on the same double-quantised scales alone, {}", timed["m"] <= SOME_ROWS, "as_given_ratio"),
        (f"Beyond {SOME_ROWS} rows, {{}} the speed of bitsandbytes", timed["m"] > SOME_ROWS, "compiled_ratio"),
        (f"Up to {FEW_ROWS} rows, {{}} the speed of cuBLAS", timed["m"] <= FEW_ROWS, "ratio"),
    ):
        if len(part := timed[chosen].dropna(subset=column)):
            sentences.append(
                f"{what.format(mean_and_worst(part[column]))}; untuned {mean_and_worst(part[column] * part['share'])}."
            )
    if len(verdicts := timed["compiled_verdict"].dropna()):
        sentences.append(f"Against bitsandbytes, {tally(Counter(verdicts))}.")
    sentences += [f"bitsandbytes was not timed: {reason}." for reason in rows["compiled_failure"].dropna().unique()]
    if shares := [each.share for each in dequantized if not each.failure]:
        sentences.append(f"Dequantising has at least {min(shares):.0%} of an elementwise kernel's bandwidth.")
    return " ".join([*sentences, *(f"Dequantising failed: {each.failure}." for each in dequantized if each.failure)])


def section(name: str, rows: pd.DataFrame, dequantized: Sequence[Dequantized], folder: Path) -> Blocks:
    yield f"## {name.capitalize().replace('Nf4', 'NF4').replace('_', ', ')}"
    yield f"**{standing(rows, dequantized)}**"
    if (timed := _figures(rows).dropna(subset="latency_us")).empty:
        return
    _chart(timed, folder / f"{name}.png")
    yield f"![Time against rows]({name}.png)"
    yield table([_row(row) for row in timed.to_dict("records")])
    if figures := [each.row for each in dequantized if not each.failure]:
        save_csv(pd.DataFrame(figures), folder / f"{name}_dequantize.csv")
        yield table([_dequantizing_row(row) for row in figures])


def _figures(rows: pd.DataFrame) -> pd.DataFrame:
    m, weight = zip(*(shape.split("x", 1) for shape in rows["shape"]), strict=True)
    return rows.assign(m=list(map(int, m)), weight=weight, share=untuned_share(rows))


def _row(row: dict[Any, Any]) -> dict[str, object]:
    raced = pd.notna(row["compiled_us"])
    return {
        "MxNxK": row["shape"],
        "Ours, µs (spread)": time_text(row["latency_us"], row["spread_us"]),
        "Untuned, µs": "failed" if pd.isna(row["share"]) else f"{row['latency_us'] / row['share']:,.2f}",
        "bitsandbytes": time_text(row["compiled_us"], row["compiled_spread_us"]) if raced else "",
        "Speed against it": speed_text(row["compiled_ratio"], row["compiled_verdict"]) if raced else "",
        "On the same scales": f"{row['as_given_ratio']:.2f}x" if pd.notna(row["as_given_ratio"]) else "",
        "cuBLAS": time_text(row["cublas_us"], row["cublas_spread_us"]),
        "Speed against cuBLAS": speed_text(row["ratio"], row["verdict"]),
        "Config": code(row["config"]),
    }


def _dequantizing_row(row: dict[str, Any]) -> dict[str, object]:
    rival = row["bitsandbytes_us"]
    return {
        "Dequantising NxK": row["weight"],
        "Ours, µs (spread)": time_text(row["latency_us"], row["spread_us"]),
        "GB/s": f"{row['gbs']:,.0f}",
        "Elementwise, µs": f"{row['elementwise_us']:,.2f}",
        "Share of its bandwidth": f"{row['share']:.0%}",
        "bitsandbytes, µs": f"{rival:,.2f}" if rival else "",
    }


def _chart(rows: pd.DataFrame, path: Path) -> None:
    weights = list(dict.fromkeys(rows["weight"]))[:4]
    panels = new_axes(1 + 3 * len(weights), 3.4, cols=len(weights), sharey=True)
    for axes, weight in zip(panels, weights, strict=True):
        own = rows[rows["weight"] == weight].sort_values("m")
        for label, column, colour in (
            ("bitsandbytes", "compiled_us", ORANGE),
            ("cuBLAS, 16-bit", "cublas_us", GREEN),
            ("ours", "latency_us", BLUE),
        ):
            axes.loglog(own["m"], own[column].astype(float), marker="o", color=colour, label=label)
        axes.set(title=f"Weight {weight}", xlabel="Rows")
        axes.grid(alpha=0.25, which="both")
    panels[0].set(ylabel="Time, µs")
    panels[0].legend(frameon=False)
    save(panels[0], path)
