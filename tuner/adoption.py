"""Whether a sweep's winner becomes what the torch functions run with no config."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from cute_gemm import winners
from cute_gemm.families import Config
from cute_gemm.problem import Problem
from tuner.names import function_name
from tuner.runner import RACE_ROUNDS, Maker, Measurer
from tuner.trial import Trial


@dataclass(frozen=True)
class Adoption:
    line: str  # what matmul will now use, and why
    failure: Trial | None = None  # the winner's, if it did not pass this last check


def adopt(
    winner: Config | None,
    problem: Problem,
    builder: Maker,
    measurer: Measurer,
    race: Sequence[Trial] = (),
    trials: Iterable[Trial] = (),
) -> Adoption:
    """A sweep may have been narrowed to slow configs, so its winner must first beat the present choice.

    `race` holds times from side by side. If they are those two's, they need not meet again.
    `trials` are the sweep's, among which the present choice may have failed.
    """
    gpu, failures = builder.gpu, {trial.config: trial for trial in trials if trial.failed}
    present = winners.choose(problem, gpu)
    caller = f"With no config, {function_name(problem)}"
    keeps = f"{caller} keeps {present.name}"
    eligible = winner if winner and winner.accumulator == "fp32" else None

    if failure := failures.get(present.name):
        failed = f"{present.name} failed here ({failure.reason})"
        if winners.stored(problem, gpu):
            winners.forget(problem, gpu)
            second = adopt(winner, problem, builder, measurer, race, failures.values())
            return replace(second, line=f"{second.line} The stored {failed}, and is deleted.")
        if not eligible:
            return Adoption(f"{caller} has no sound kernel to take: {failed}.")
        winners.store(problem, gpu, eligible)
        return Adoption(f"{caller} now uses this one, since {failed}.")
    if winner is None:
        return Adoption(f"{keeps}.")
    if winner.name == present.name:
        return Adoption(f"{caller} already uses this one.")
    if not eligible:
        return Adoption(f"{keeps}: {winner.accumulator} sums run only where they are asked for.")

    if [trial.config for trial in race] != [winner.name, present.name]:
        builds = [future.result() for future in [builder.submit(config, problem) for config in (winner, present)]]
        race = [built.trial for built in builds]
        if all(built.binary for built in builds):
            race = measurer.measure(problem, builds, RACE_ROUNDS)
    new, old = race
    if new.failed:
        return Adoption(f"{keeps}.", new)
    if old.failed:
        return adopt(winner, problem, builder, measurer, trials=[*failures.values(), old])
    times = f"{new.timing.median:,.2f} µs against {old.timing.median:,.2f}"
    if not new.timing.beats(old.timing):
        return Adoption(f"{keeps}: side by side the winner took {times}, a {new.timing.verdict(old.timing)}.")
    winners.store(problem, gpu, winner)
    return Adoption(f"{caller} now uses this one: side by side it took {times} for {present.name}.")
