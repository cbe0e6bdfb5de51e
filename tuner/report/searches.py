"""The sections that only a quick or an exhaustive search has."""

from tuner.options import Mode
from tuner.replay import judge
from tuner.report.markdown import Blocks, code, comparison, table, time_text
from tuner.result import Result
from tuner.trial import by_speed


def finalists(result: Result) -> Blocks:
    findings = result.findings
    if not findings.centre:
        return
    winner = findings.trials[findings.centre]
    yield "## Finalists"
    yield table(
        [
            {
                "Config": code(trial.config),
                "Time, µs (spread)": time_text(trial.timing.median, trial.timing.spread),
                "Against the best": "" if trial is winner else comparison(trial.timing, winner.timing),
            }
            for trial in by_speed(findings.trials[name] for name in findings.studies[0].raced)
        ]
    )
    yield "[trials.csv](trials.csv) has every config. Without `--quick`, the report also studies each factor."


def cost_model(result: Result) -> Blocks:
    if result.mode is not Mode.EXHAUSTIVE or result.narrowed or not result.best:
        return
    judged = judge(result)
    choices = {
        "`matmul` with no stored winner": judged.untuned,
        "The cost model's first, of all sensible configs": judged.first_choice,
        "`--quick`, replayed on these times": judged.quick,
    }
    yield "## The cost model and the quick search"
    yield table(
        [
            {"Choice": name, "Time beyond the least here": "not recorded" if ratio is None else f"{ratio - 1:.1%}"}
            for name, ratio in choices.items()
        ]
    )
    yield (
        f"Over the conflict-free configs, the model's median error is {judged.typical_error:.1%}, and its rank "
        f"correlation with the measured times {judged.rank_correlation:.2f}. The replay skips what was not recorded."
    )
