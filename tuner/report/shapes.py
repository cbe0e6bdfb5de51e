"""The summary of a file of shapes, which links each one's report."""

from collections import Counter
from statistics import geometric_mean

from tuner.names import peer_name
from tuner.report.markdown import code, counted, listing, save_csv, save_report, speed_text, table, time_text
from tuner.summary import Outcome, Summary

FORMULA = r"^(?=[=+\-@\t\r])"  # how a spreadsheet knows one


def standing(summary: Summary) -> str:
    counts = Counter(outcome.status for outcome in summary.outcomes)
    text = f"{counted(counts.total(), 'shape')}: {listing([f'{count} {status}' for status, count in counts.items()])}."
    if ratios := summary.table["ratio"].dropna().tolist():
        peer = " or ".join(sorted({peer_name(outcome.row.problem) for outcome in summary.outcomes}))
        text += f" {geometric_mean(ratios):.2f}x the speed of {peer}, as a geometric mean."
        text += f" The worst is at {min(ratios):.2f}x."
    return text


def write_summary(summary: Summary) -> None:
    rows = summary.table
    rows["name"] = rows["name"].str.replace(FORMULA, "'", regex=True)
    save_csv(rows, summary.folder / "summary.csv")
    blocks = [
        f"# The shapes of {code(summary.source)}, for {summary.gpu}",
        f"**{standing(summary)}**",
        table([_row(outcome) for outcome in summary.outcomes]),
        "Each shape's report has its method. [summary.csv](summary.csv) has these figures.",
    ]
    save_report(blocks, summary.folder)


def _row(outcome: Outcome) -> dict[str, object]:
    row, best = outcome.row, outcome.best
    cells: dict[str, object] = {
        "Line": row.line,
        "Name": row.name and code(row.name),
        "Shape": f"[{row.problem}](../{outcome.report}/report.md)" if outcome.report else row.problem,
    }
    if not (best and best.cublas):
        return cells | {"Speed": f"**{outcome.status}** {outcome.reason and code(outcome.reason)}"}
    return cells | {
        "Speed": speed_text(best.cublas.median / best.timing.median, best.timing.verdict(best.cublas)),
        "Ours, µs (spread)": time_text(best.timing.median, best.timing.spread),
        f"{peer_name(row.problem)}, µs (spread)": time_text(best.cublas.median, best.cublas.spread),
        "Config": code(best.config),
    }
