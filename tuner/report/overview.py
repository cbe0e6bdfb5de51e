"""All configs at a glance."""

import pandas as pd

from tuner.report import pictures
from tuner.report.markdown import Blocks, code, comparison, counted, static_figures, table, ways_text
from tuner.result import Result
from tuner.trial import Status


def pareto_front(timed: pd.DataFrame) -> pd.DataFrame:
    """The rows that no other beats in both latency and excess wavefronts."""
    ordered = timed.sort_values(["excess_wavefronts", "latency_us"])
    return ordered[ordered["latency_us"] < ordered["latency_us"].cummin().shift(fill_value=float("inf"))]


def overview(result: Result) -> Blocks:
    return _compiled(result) if result.unmeasured else _timed(result)


def _timed(result: Result) -> Blocks:
    timed = result.trials[result.trials["status"] == Status.OK]
    if timed.empty:
        return
    front = pareto_front(timed)
    yield "## Latency against bank conflicts"
    yield pictures.latency_against_conflicts(timed, front, result.folder)
    fewest, fastest = (result.findings.trials[name] for name in front["config"].iloc[[0, -1]])
    if len(front) == 1:
        trade = "the fastest config also has the fewest excess wavefronts, so there is nothing to trade"
    elif fewest.timing.ties(fastest.timing):
        trade = "its two ends tie in time, so the fewest conflicts cost nothing"
    else:
        trade = f"the end with the fewest conflicts takes {comparison(fewest.timing, fastest.timing)}"
    yield f"Of {counted(len(timed), 'timed config')}, the Pareto front holds {len(front)}: {trade}."
    yield table(
        [
            {
                "On the front": code(row["config"]),
                "Time, µs": f"{row['latency_us']:,.2f}",
                "Excess wavefronts": f"{row['excess_wavefronts']:,}",
            }
            for row in front.to_dict("records")
        ]
    )
    yield table(
        [
            {
                "Worst conflict": ways_text(int(group["conflict_ways"].iloc[0])),
                "Configs": len(group),
                "Fastest, µs": f"{group['latency_us'].min():,.2f}",
                "Median, µs": f"{group['latency_us'].median():,.2f}",
            }
            for _, group in timed.groupby("conflict_ways")
        ]
    )


def _compiled(result: Result) -> Blocks:
    built = result.trials[result.trials["status"] == Status.COMPILED]
    if built.empty:
        return
    yield "## The compiled configs"
    yield pictures.shared_memory_against_conflicts(built, result.folder)
    yield (
        f"Of {counted(len(built), 'compiled config')}, {(built['conflict_ways'] == 1).sum()} are free of bank "
        f"conflicts and {(built['spill_bytes'] > 0).sum()} spill registers."
    )
    trials = (result.findings.trials[name] for name in built["config"])
    yield table([{"Config": code(trial.config), **static_figures(trial)} for trial in trials])
