"""The search for the winner alone: a short round for all, other launches for the leaders, a race for the best."""

from collections.abc import Sequence

from cute_gemm.families import Config, Space, parse_config
from tuner.findings import Findings, Study
from tuner.runner import Runner
from tuner.shortlist import borrowed_launches, kernel_of, other_launches
from tuner.trial import Trial, by_speed

SHORT_ROUNDS = 2
FINAL_ROUNDS = 9
FINALISTS = 6
LEADERS = (3, 2, 1, 1)  # kernels whose launches are varied, step by step
EARLY_LEADERS = (1, 2, 1)
BORROWERS = 10  # kernels that also try the fastest one's launch


def quick_search(runner: Runner, shortlist: Sequence[Config], space: Space, rival: str | None = None) -> Findings:
    """`rival` is what the winner must beat to be stored. If it was tried, the two meet in the last race."""

    def find() -> list[Study]:
        screen(runner, shortlist, space)
        while raced := [trial.config for trial in final(runner)]:
            # A minimum over many noisy times flatters the winner, so its figure comes from new samples.
            pair = [name for name in (raced[0], rival) if name and name in runner.trials]
            last = {trial.config: trial for trial in runner.measure_again(pair)}
            if raced[0] in last:
                return [Study(raced[0], {}, raced, last[raced[0]], last.get(rival or ""))]
        return []

    return runner.conclude(("quick", space, [config.name for config in shortlist]), find)


def screen(runner: Runner, shortlist: Sequence[Config], space: Space) -> None:
    """The GPU would idle until the slowest compile ends, so it starts on the launches of the first half."""
    runner.try_all(shortlist, "Screening", SHORT_ROUNDS, but=len(shortlist) // 2)
    for count in EARLY_LEADERS:
        if any(config.name not in runner.trials for config in shortlist):
            polish(runner, space, [count], SHORT_ROUNDS)
    runner.try_all(shortlist, "Screening", SHORT_ROUNDS)
    polish(runner, space, LEADERS, SHORT_ROUNDS)


def polish(runner: Runner, space: Space, leaders: Sequence[int], rounds: int) -> None:
    """Each step varies the best launch so far of the fastest kernels, so gains from several factors add up."""
    where = (runner.problem, runner.builder.gpu, space)
    for count in leaders:
        if best := _best_launches(runner, max(count, BORROWERS)):
            launches = [row for config in best[:count] for row in other_launches(config, *where)]
            runner.try_all(launches + borrowed_launches(best[0], best[1:], *where), "Varying launches", rounds)


def _best_launches(runner: Runner, kernels: int) -> list[Config]:
    best: dict[str, Config] = {}
    for trial in by_speed(runner.trials.values()):
        config = parse_config(trial.config)
        best.setdefault(kernel_of(config, runner.problem.form, runner.builder.gpu), config)
        if len(best) == kernels:
            break
    return list(best.values())


def final(runner: Runner) -> list[Trial]:
    """The fastest few, side by side. If none passes again, the next few."""
    while leaders := by_speed(runner.trials.values())[:FINALISTS]:
        if raced := runner.race([trial.config for trial in leaders], FINAL_ROUNDS):
            return raced
    return []
