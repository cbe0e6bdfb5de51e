"""The report's section for the group `tuning`."""

from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from tuner.bench.tuning import RECORDED, SWEEP_TRIALS, Duel, Pace, Tuning
from tuner.report.markdown import Blocks, code, save_csv, speed_text, table, tally, time_text
from tuner.runner import RACE_ROUNDS
from tuner.trial import COMPILE_MODE


def standing(tuning: Tuning) -> str:
    sentences = [f"Failed: {code(tuning.failure)}"] * bool(tuning.failure)
    if duels := tuning.duels:
        seconds, gaps = [duel.quick_seconds for duel in duels], [duel.gap for duel in duels]
        share = max(duel.quick_seconds / duel.compiler_seconds for duel in duels)
        verdicts = tally(Counter(duel.quick.verdict(duel.compiler) for duel in duels))
        sentences += [
            f"`--quick` takes {min(seconds):.1f} to {max(seconds):.1f} s, at most {share:.0%} of max-autotune's time.",
            f"Against max-autotune's kernels, {verdicts}.",
            f"Against the exhaustive winners its time is {geometric_mean(1 + gap for gap in gaps) - 1:+.1%} on "
            f"average, and {max(gaps):+.1%} at worst.",
        ]
    sentences += [
        f"A sweep of {pace.trials:,} trials does {pace.configs / pace.seconds:.1f} configs a second."
        for pace in tuning.paces
    ]
    unfinished = len(tuning.paces) < len(SWEEP_TRIALS) and not tuning.failure
    return " ".join(sentences + ["The group did not finish."] * unfinished)


def section(tuning: Tuning, folder: Path) -> Blocks:
    yield "## Tuning"
    yield f"**{standing(tuning)}**"
    if not tuning.duels:
        return
    save_csv(pd.DataFrame(map(_figures, tuning.duels)), folder / "tuning.csv")
    yield (
        "Each time is one whole process on empty caches, imports included: `python -m tuner --quick`, and a script "
        f'that makes two tensors and calls `torch.compile(mode="{COMPILE_MODE}", dynamic=False)` of their product.'
    )
    yield table([_times(duel) for duel in tuning.duels])
    yield (
        f"The winners of those two and of `--exhaustive` then met side by side, for {RACE_ROUNDS} new samples. "
        f"[tuning.csv](tuning.csv) has the figures. `python -m tuner report` rebuilds each exhaustive sweep's report "
        f"from its folder in [{RECORDED}]({RECORDED})."
        + " Those sweeps are from an earlier run; their winners' times are from this one."
        * bool(tuning.recordings)
    )
    yield table([_kernels(duel) for duel in tuning.duels])
    if tuning.paces:
        yield (
            f"Full sweeps of {tuning.paces[0].problem}, again as whole processes on empty caches, with their races and "
            "reports. Memory is the resident total of the tuner and its workers."
        )
        yield table([_pace(pace, tuning.paces[0]) for pace in tuning.paces])


def _figures(duel: Duel) -> dict[str, object]:
    timings = {"quick": duel.quick, "compiled": duel.compiler, "exhaustive": duel.exhaustive}
    return {
        "case": duel.problem.label,
        "config": duel.config,
        "quick_s": duel.quick_seconds,
        "compiled_s": duel.compiler_seconds,
        **{f"{name}_us": timing.median for name, timing in timings.items()},
        **{f"{name}_spread_us": timing.spread for name, timing in timings.items()},
        "exhaustive_configs": duel.exhaustive_configs,
    }


def _times(duel: Duel) -> dict[str, object]:
    return {
        "MxNxK": duel.problem.label,
        "`--quick`, s": f"{duel.quick_seconds:.2f}",
        "max-autotune, s": f"{duel.compiler_seconds:.2f}",
        "Share of its time": f"{duel.quick_seconds / duel.compiler_seconds:.0%}",
    }


def _kernels(duel: Duel) -> dict[str, object]:
    return {
        "MxNxK": duel.problem.label,
        "`--quick`, µs (spread)": time_text(duel.quick.median, duel.quick.spread),
        "max-autotune, µs (spread)": time_text(duel.compiler.median, duel.compiler.spread),
        "Speed": speed_text(duel.compiler.median / duel.quick.median, duel.quick.verdict(duel.compiler)),
        "`--exhaustive`, µs (spread)": time_text(duel.exhaustive.median, duel.exhaustive.spread),
        "Its configs": duel.exhaustive_configs,
        "Time beyond it": f"{duel.gap:+.1%}",
    }


def _pace(pace: Pace, first: Pace) -> dict[str, object]:
    seconds, usual = pace.seconds / pace.configs, first.seconds / first.configs
    return {
        "`--trials`": f"{pace.trials:,}",
        "Configs timed": f"{pace.configs:,}",
        "Seconds": f"{pace.seconds:.1f}",
        "Configs a second": f"{pace.configs / pace.seconds:.1f}",
        "A config, ms": f"{1e3 * seconds:.0f} ({seconds / usual:.2f}x)",
        "Peak memory, GB": f"{pace.peak_bytes / 1e9:.1f} ({pace.peak_bytes / first.peak_bytes:.2f}x)",
    }
