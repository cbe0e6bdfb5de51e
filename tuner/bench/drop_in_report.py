"""The report's sections for the groups that call the torch functions."""

from collections import Counter
from pathlib import Path

from tuner.bench.cases import STANDALONE
from tuner.bench.figures import CLEARLY_WORSE, Figures, Race
from tuner.report.markdown import Blocks, code, counted, save_csv, speed_text, table, tally, time_text


def standing(figures: Figures | None) -> str:
    if figures is None:
        return "Did not finish."
    if figures.failure:
        return f"Failed: {code(figures.failure)}"
    worst = min(figures.races, key=lambda race: race.ratio)
    verdicts = tally(Counter(race.verdict for race in figures.races))
    starts = "".join(f" {start.name.capitalize()} takes {start.ours:.2f} s." for start in figures.starts)
    return (
        f"Of {counted(len(figures.races), 'race')} with torch, {verdicts}. "
        f"The worst is {worst.name}, at {worst.ratio:.2f}x.{starts}"
    )


def section(name: str, figures: Figures | None, folder: Path) -> Blocks:
    yield f"## {code(name) if name in STANDALONE else name.capitalize()}"
    yield f"**{standing(figures)}**"
    csv = folder / f"{name}.csv"
    if figures is None or figures.crash:
        csv.unlink(missing_ok=True)  # an earlier report's, which this one does not describe
        return
    save_csv(figures.table, csv)
    yield f"{figures.method} [{csv.name}]({csv.name}) has the figures."
    races = [
        {
            "Timed": race.name,
            "Ours, µs (spread)": time_text(race.ours.median, race.ours.spread),
            "torch, µs (spread)": time_text(race.torch.median, race.torch.spread),
            "Speed": speed_text(race.ratio, race.verdict),
            **_bandwidth(race),
        }
        for race in figures.races
    ]
    starts = [
        {"In a fresh process": start.name, "Ours, s": f"{start.ours:.3f}", "torch, s": f"{start.torch:.3f}"}
        for start in figures.starts
    ]
    errors = [
        {
            "Checked": each.name,
            "Our error": f"{each.ours:.2e}" + ", **failed**" * (not each.passed),
            "torch's error": f"{each.torch:.2e}",
        }
        for each in figures.errors
    ]
    yield from (table(rows) for rows in (races, starts, errors) if rows)
    yield (
        "Errors are against an fp32 run (for the FFT, fp64), relative, in the Frobenius norm. "
        f"Ours fails, and is not timed, above {CLEARLY_WORSE} times torch's."
    )


def _bandwidth(race: Race) -> dict[str, str]:
    if race.elementwise is None:
        return {}
    return {
        "Share of an elementwise kernel's bandwidth": f"{race.elementwise.median / race.ours.median:.0%}",
        "Ours, ns a row": f"{1e3 * race.ours.median / race.items:,.2f}",
    }
