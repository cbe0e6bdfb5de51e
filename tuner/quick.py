"""The search for the winner alone: a short round for all, other launches for the leaders, a race for the best."""

from collections.abc import Sequence

from cute_gemm.families import Config, Space, kernel_source, parse_config
from tuner.findings import Findings, Study
from tuner.runner import Runner
from tuner.shortlist import borrowed_launches, other_launches
from tuner.trial import Trial, by_speed

SHORT_ROUNDS = 2
FINAL_ROUNDS = 9
FINALISTS = 6
LEADERS = (3, 2, 1, 1)  # kernels whose launches are varied, step by step
BORROWERS = 10  # kernels that also try the fastest one's launch


def quick_search(runner: Runner, shortlist: Sequence[Config], space: Space) -> Findings:
    def find() -> list[Study]:
        if not runner.measurers:
            return []
        raced = [trial.config for trial in final(runner)]
        # A minimum over many noisy times flatters the winner, so its figure comes from new samples.
        confirmed = next((trial for name in raced for trial in runner.measure_again([name])), None)
        return [Study(confirmed.config, {}, raced, confirmed)] if confirmed else []

    screen(runner, shortlist, space)
    return runner.conclude(("quick", sorted(runner.trials)), find)


def screen(runner: Runner, shortlist: Sequence[Config], space: Space) -> None:
    runner.try_all(shortlist, "Screening", SHORT_ROUNDS)
    polish(runner, space, LEADERS, SHORT_ROUNDS)


def polish(runner: Runner, space: Space, leaders: Sequence[int], rounds: int) -> None:
    """Each step varies the best launch so far of the fastest kernels, so gains from several factors add up."""
    where = (runner.problem, runner.builder.gpu, space)
    for step, count in enumerate(leaders):
        if best := _best_launches(runner, max(count, BORROWERS)):
            launches = [row for config in best[:count] for row in other_launches(config, *where)]
            launches += borrowed_launches(best[0], best[1:], *where) if step else []
            runner.try_all(launches, "Varying launches", rounds)


def _best_launches(runner: Runner, kernels: int) -> list[Config]:
    best: dict[str, Config] = {}
    for trial in by_speed(runner.trials.values()):
        config = parse_config(trial.config)
        best.setdefault(kernel_source(config, runner.problem.form, runner.builder.gpu), config)
        if len(best) == kernels:
            break
    return list(best.values())


def final(runner: Runner) -> list[Trial]:
    """The fastest few, side by side. If none passes again, the next few."""
    while leaders := by_speed(runner.trials.values())[:FINALISTS]:
        if raced := runner.race([trial.config for trial in leaders], FINAL_ROUNDS):
            return raced
    return []
