"""Predicted beside counted wavefronts."""

import pandas as pd

from tuner.counters.comparison import compare
from tuner.counters.ncu import MISLEADING_METRIC
from tuner.report.markdown import Blocks, code, counted, save_csv, table
from tuner.result import Result


def counters(result: Result) -> Blocks:
    csv = result.folder / "counters.csv"
    if result.counters is None or not result.counters.configs:
        csv.unlink(missing_ok=True)  # an earlier report's, which this one does not describe
        return
    rows = compare(result.counters, result.problem)
    save_csv(rows, csv)
    yield "## Predicted against counted wavefronts"
    if result.counters.unavailable:
        yield f"**Nothing was counted:** {code(result.counters.unavailable)}. The table has the predictions alone."
    else:
        yield from _agreement(rows)
    yield (
        "Each cell is wavefronts an instruction: predicted/counted (ideal). "
        "[counters.csv](counters.csv) has the same figures."
    )
    yield table([_config_row(str(name), group) for name, group in rows.groupby("config", sort=False)])


def _agreement(rows: pd.DataFrame) -> Blocks:
    ruled = rows[rows["follows_banks"]]
    conflicted = ruled[ruled["predicted"] > ruled["predicted_ideal"]]["config"].unique()
    misses = int((~ruled["equal"]).sum())
    yield (
        f"Nsight Compute counted {counted(rows['config'].nunique(), 'config')}, {len(conflicted)} of them conflicted, "
        f"in a run of its own. Of {len(ruled)} comparisons of loads and stores, "
        + (f"**{misses} differ from the prediction**." if misses else "**all equal the prediction**.")
    )
    yield table(
        [
            {
                "Instruction": code(kind),
                "Configs": len(group),
                "Equal": int(group["equal"].sum()),
                "Predicted": _range(group["predicted"]),
                "Counted": _range(group["counted"]),
                "Ideal": _range(group["predicted_ideal"]),
                "": "" if group["follows_banks"].all() else "not a bank rule: also follows global lines and predicates",
            }
            for kind, group in rows.groupby("instruction")
        ]
    )
    clean = rows[~rows["config"].isin(conflicted)]["misleading_conflicts"]
    if len(clean):
        yield (
            f"The last column below is {code(MISLEADING_METRIC)}. **It is not a count of conflicts:** for the "
            f"conflict-free configs it read {_range(clean)}."
        )


def _range(values: pd.Series) -> str:
    low, high = (f"{value:,.8g}" if value > 100 else f"{value:.3g}" for value in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def _config_row(name: str, group: pd.DataFrame) -> dict[str, object]:
    cells: dict[str, list[str]] = {}
    for row in group.to_dict("records"):
        kind, _, width = row["instruction"].rpartition(".") if row["follows_banks"] else (row["instruction"], "", "")
        predicted, seen, ideal = (
            "-" if pd.isna(row[key]) else f"{row[key]:.3g}" for key in ("predicted", "counted", "predicted_ideal")
        )
        differs = " **differs**" if row["follows_banks"] and row["equal"] is False else ""
        figures = "\N{NO-BREAK SPACE}".join(f"{width} {predicted}/{seen} ({ideal})".split())
        cells.setdefault(code(kind), []).append(figures + differs)
    misleading = group["misleading_conflicts"].iloc[0]
    columns = [code(kind) for kind in ("ldmatrix", "stmatrix", "st.shared", "ld.shared", "cp.async")]
    return {
        "Config": code(name),
        **{column: "; ".join(cells.get(column, [])) for column in dict.fromkeys([*columns, *cells])},
        "Misleading counter": "" if pd.isna(misleading) else f"{misleading:,}",
    }
