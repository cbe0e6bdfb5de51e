"""All configs at a glance, and the shared-memory accesses of the one in the middle."""

import pandas as pd

from cute_gemm.families import FAMILIES, parse_config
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


def accesses(result: Result) -> Blocks:
    if result.findings.centre is None:
        return
    config = parse_config(result.findings.centre)
    yield f"## Shared memory in the {'chosen' if result.unmeasured else 'best'} config"
    rows = []
    for access in FAMILIES[config.family].shared_accesses(config, result.problem):
        cost = access.cost()
        rows.append(
            {
                "Access": access.name,
                "Instruction": code(access.instruction),
                "Swizzle": code(access.swizzle),
                "Wavefronts, predicted": f"{cost.wavefronts:g}{'' if access.follows_banks else ' or more'}",
                "Ideal": cost.ideal,
                "Instructions a launch": f"{access.executions:,}",
            }
        )
    yield table(rows)
    yield (
        "The count for `cp.async` also depends on the global lines that it touches, which no swizzle changes. "
        "It is left out of every conflict figure in this report."
    )
