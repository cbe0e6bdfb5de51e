"""The end of the report: what failed, and how the figures were made."""

import re
from collections import defaultdict
from collections.abc import Iterable

from tuner.limits import input_sets
from tuner.options import Mode
from tuner.provenance import versions_text
from tuner.quick import FINAL_ROUNDS, SHORT_ROUNDS
from tuner.report.markdown import Blocks, code, counted, table
from tuner.result import Result
from tuner.runner import RACE_ROUNDS, SEARCH_ROUNDS
from tuner.trial import Trial

TIES = (
    "A time is the median, and its spread runs from the 10th to the 90th percentile. "
    "A difference within the larger spread is a tie."
)


def failures(result: Result) -> Blocks:
    yield "## Failures"
    yield from failure_table(result.findings.trials.values())
    if any(trial.failed for trial in result.findings.trials.values()):
        yield "[trials.csv](trials.csv) has each one."


def failure_table(trials: Iterable[Trial]) -> Blocks:
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.failed:
            groups[trial.status, re.sub(r"-?[0-9][0-9.,e+-]*", "", trial.reason)].append(trial)
    if not groups:
        yield "No config was refused, and none failed."
        return
    yield "Reasons that differ only in their numbers share a row."
    yield table(
        [
            {
                "Status": status,
                "Configs": len(alike),
                "First reason": code(alike[0].reason),
                "Its config": code(alike[0].config),
            }
            for (status, _), alike in sorted(groups.items())
        ]
    )


def method(result: Result) -> Blocks:
    gpu, trials = result.gpu, result.trials
    yield "## Method"
    yield f"```sh\n{result.command}\n```"
    compiles = trials["compile_s"].dropna()
    points = [
        f"**Run.** {result.day}: a sweep of {counted(len(trials), 'config')} in {result.seconds:.0f} s on "
        f"{counted(result.cores, 'core')}"
        + (f", of which {result.resumed:,} came from the journal. " if result.resumed else ". ")
        + (
            f"{counted(len(compiles), 'kernel')} compiled, in a median of {compiles.median():.2f} s each."
            if len(compiles)
            else "All kernels came from the cache."
        ),
        "**Conflicts** are predicted by the bank model, from the layouts that were compiled. Excess wavefronts are "
        "those beyond the ideal, summed over a launch's shared-memory loads and stores.",
    ]
    if not result.unmeasured:
        points += _measuring(result)
    points += [
        f"**Hardware.** {'A typical card' if result.unmeasured else gpu.name}: {gpu.arch}, {gpu.sms} SMs, "
        f"{gpu.l2_bytes >> 20} MiB of L2, {gpu.shared_bytes_per_block:,} bytes of shared memory a block, "
        f"{gpu.bandwidth_gbs:,.0f} GB/s by its memory clock.",
        f"**Versions.** {versions_text(result.versions)}.",
    ]
    yield "\n".join(f"- {point}" for point in points)


def _measuring(result: Result) -> list[str]:
    used = result.trials["bound_used"].dropna()
    first, second, racers = SEARCH_ROUNDS, RACE_ROUNDS, "Finalists and one-factor rows"
    if result.mode is Mode.QUICK:
        first, second, racers = SHORT_ROUNDS, FINAL_ROUNDS, "The finalists"
    return [
        "**Check.** Each config ran on normal random operands into an output filled with NaN. Every element "
        "was compared with an fp32 product and with cuBLAS. The bound is the output's own rounding, which some "
        "element always nearly fills, plus the sums' error at this K. "
        + (f"The worst passing element used {used.max():.1%} of its bound. " if len(used) else "")
        + "Errors are relative, in the Frobenius norm.",
        f"{timing_method(counted(input_sets(result.problem, result.gpu), 'set'))} "
        "GB/s counts each operand and the result once.",
        f"**Samples.** The search took {first} of each config. {racers} then raced side by side for {second}, and "
        f"the figures at the top come from {RACE_ROUNDS} new ones. {TIES}",
    ]


def timing_method(sets: str) -> str:
    return (
        f"**Timing.** CUDA graphs of about a millisecond, rotating over {sets} of random operands and preallocated "
        "outputs, interleaved with cuBLAS in shuffled order. The GPU rests for as long between samples, so these are "
        "burst figures, short of the power limit. cuBLAS is the faster of torch's cuBLAS and cuBLASLt back ends. "
        "Dependent launch is on for configs with `_pdl` in their name: each launch then starts, and prefetches into "
        "L2, under the one before. Where an operand's rows are not aligned, our time includes padding it."
    )
