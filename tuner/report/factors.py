"""One section for each factor that was varied alone around a family's winner."""

from dataclasses import dataclass

from cute_gemm.families import FAMILIES, parse_config
from tuner.findings import Study
from tuner.report import pictures
from tuner.report.markdown import Blocks, code, comparison, listing, static_figures, table
from tuner.result import Result
from tuner.trial import Trial

CONFLICTS = ("Conflict", "Excess wavefronts")
FOOTPRINT = ("Shared memory, bytes", "Registers", "Blocks an SM")


@dataclass(frozen=True)
class Factor:
    title: str
    heading: str
    note: str
    columns: tuple[str, ...]


FACTORS = {
    "swizzle": Factor(
        "Swizzle of A and B",
        "B,M,S",
        "`Swizzle<B,M,S>` acts on element offsets here, not bytes. `0,0,0` is no swizzle. "
        "In 16-bit types, `1,3,3`, `2,3,3` and `3,3,3` are TMA's 32, 64 and 128 bytes.",
        CONFLICTS,
    ),
    "swizzle_c": Factor(
        "Swizzle of the epilogue",
        "B,M,S",
        "`direct` skips shared memory and stores from registers, as many adjacent columns as a thread holds. "
        "A reordering of N exists for that purpose, so the other rows drop it unless it was asked for.",
        ("Permutation", *CONFLICTS),
    ),
    "stages": Factor(
        "Stages",
        "Stages",
        "Each stage puts one more K tile in flight, and takes shared memory that another block could use.",
        ("Shared memory, bytes", "Registers", "Spilled bytes", "Blocks an SM", "Occupancy"),
    ),
    "permutation": Factor(
        "MMA permutation",
        "MxNxK",
        "The permutation sizes the epilogue's tile, so each row has the epilogue that suits it: direct stores "
        "where N is reordered, and otherwise the conflict-free swizzle for its row length. "
        "`--swizzle-c` overrides that.",
        ("Shared-memory instructions", "Epilogue", "Conflict", "Registers"),
    ),
    "warpgroups": Factor(
        "Warpgroups",
        "Arrangement",
        "`cooperative` warpgroups share a tile. In `pingpong` each has its own, and stores it while the other "
        "multiplies. `swapped` puts B on `wgmma`'s 64-row side.",
        FOOTPRINT,
    ),
    "cluster": Factor(
        "Cluster and split of K",
        "MxNxK",
        "Blocks along M and N share operand tiles by multicast. Blocks along K add their sums through distributed "
        "shared memory, and a second kernel adds any further parts of K.",
        FOOTPRINT,
    ),
    "split": Factor("Split of K", "Warps", "A block's warps share out K, and add their sums at the end.", FOOTPRINT),
    "tile": Factor("Tile", "MxNxK", "A block's share of N is an argument of the launch.", FOOTPRINT),
    "band": Factor(
        "Tile order", "Band", "Clusters run down this many rows of C before they step right.", ("Conflict",)
    ),
    "dependent_launch": Factor(
        "Dependent launch",
        "Launch",
        "A dependent kernel starts while the one before it runs, and meanwhile prefetches K tiles into L2.",
        ("Blocks an SM",),
    ),
    "warm_l2": Factor(
        "Warming the L2", "Warm", "Idle threads ask for all of A and B at the start, each line once.", ("Blocks an SM",)
    ),
    "cache_b": Factor(
        "B in the L2", "Priority", "Weights that are read once need not displace anything.", ("Conflict",)
    ),
}


def factors(result: Result, study: Study) -> Blocks:
    centre = result.findings.trials[study.centre]
    for knob, names in study.factors.items():
        factor = FACTORS[knob]
        trials = {_label(name, knob): result.findings.trials[name] for name in names}
        yield f"### {factor.title}"
        yield factor.note
        if timed := {label: trial for label, trial in trials.items() if trial.ok}:
            yield pictures.factor_bars(timed, centre, factor.heading, result.folder / f"{study.family}-{knob}.png")
            yield _finding(timed, centre, _label(centre.config, knob))
        yield table([_row(result, factor, label, trial, centre) for label, trial in trials.items()])


def _label(name: str, knob: str) -> str:
    knobs = parse_config(name).knobs
    if knob == "swizzle" and knobs.get("swizzle_b", knobs[knob]) != knobs[knob]:
        return f"A {knobs[knob]}; B {knobs['swizzle_b']}"
    if knob == "cluster" and knobs["split"] != 1:
        return f"{knobs[knob]}, K in {knobs['split']}"
    return str(knobs[knob])


def _finding(timed: dict[str, Trial], centre: Trial, chosen: str) -> str:
    others = {label: trial.timing for label, trial in timed.items() if trial is not centre}
    sentences = [f"The best config has {code(chosen)}."]
    if ties := [code(label) for label, timing in others.items() if timing.ties(centre.timing)]:
        sentences.append(f"It ties with {listing(ties)}.")
    if faster := [code(label) for label, timing in others.items() if timing.beats(centre.timing)]:
        sentences.append(f"In the last race it lost to {listing(faster)}.")
    if slower := {label: timing for label, timing in others.items() if centre.timing.beats(timing)}:
        worst = max(slower, key=lambda label: slower[label].median)
        sentences.append(f"The slowest choice, {code(worst)}, takes {comparison(slower[worst], centre.timing)}.")
    return " ".join(sentences)


def _row(result: Result, factor: Factor, label: str, trial: Trial, centre: Trial) -> dict[str, object]:
    row: dict[str, object] = {factor.heading: f"**{code(label)}**" if trial is centre else code(label)}
    if trial.failed:
        return (
            row | dict.fromkeys(_time_columns(centre, centre), "") | {factor.columns[0]: f"{trial.status}: see below"}
        )
    config = parse_config(trial.config)
    accesses = FAMILIES[config.family].shared_accesses(config, result.problem)
    figures = {
        **static_figures(trial),
        "Shared-memory instructions": ", ".join(
            dict.fromkeys(code(a.instruction) for a in accesses if a.follows_banks)
        ),
        "Permutation": code(config.knobs.get("permutation")),
        "Epilogue": code(config.knobs.get("swizzle_c")),
    }
    return row | _time_columns(trial, centre) | {column: figures[column] for column in factor.columns}


def _time_columns(trial: Trial, centre: Trial) -> dict[str, object]:
    if not trial.ok:
        return {}
    return {
        "Time, µs": f"{trial.timing.median:,.2f}",
        "Spread": f"{trial.timing.spread:.2f}",
        "Against the best": "" if trial is centre else comparison(trial.timing, centre.timing),
    }
