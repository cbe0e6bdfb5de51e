"""Many problems, each tuned as by `--quick` and then timed beside cuBLAS."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Protocol

from rich.progress import Progress

from cute_gemm.families import FAMILIES, Config, Space, default_config, parse_config
from cute_gemm.problem import Problem
from tuner.builder import Builder
from tuner.journal import Journal
from tuner.offer import gather
from tuner.quick import SHORT_ROUNDS, final, screen
from tuner.runner import RACE_ROUNDS, Measurer, Runner
from tuner.shortlist import shortlist
from tuner.trial import Rival, Trial, by_speed

NO_SEARCH = 0  # as a budget: only the cost model's choice is timed


class Referee(Measurer, Protocol):
    def enlist_rival(self, problem: Problem) -> Rival: ...


@dataclass(frozen=True)
class Outcome:
    """The first three were timed side by side with cuBLAS, on new samples. One that failed is None."""

    tuned: Trial | None
    untuned: Trial | None  # what `matmul` runs with no config and no stored winner
    serial: Trial | None  # the tuned config without dependent launch
    tried: list[Trial]
    rival: Rival | None = None  # torch.compile or bitsandbytes, if it was asked to race


class Contest:
    def __init__(self, builder: Builder, measurer: Referee, progress: Progress) -> None:
        self._builder, self._measurer, self._progress = builder, measurer, progress

    def run(
        self, budgets: dict[Problem, int], facing_rival: Collection[Problem] = ()
    ) -> Iterator[tuple[Problem, Outcome]]:
        """A budget counts kernels."""
        shortlists = {problem: self._shortlist(problem, budget) for problem, budget in budgets.items()}
        for problem in self._progress.track(budgets, description="Cases") if budgets else []:
            runner = Runner(problem, self._builder, [self._measurer], Journal(), self._progress)
            if budgets[problem] == NO_SEARCH:
                runner.try_all(shortlists[problem], "Timing", RACE_ROUNDS)
                only = next(iter(by_speed(runner.trials.values())), None)
                yield problem, Outcome(only, only, None, list(runner.trials.values()))
            else:
                screen(runner, shortlists[problem], Space())
                yield problem, self._decide(runner, problem in facing_rival)

    def _shortlist(self, problem: Problem, budget: int) -> list[Config]:
        """The cores build for later problems while the GPU times."""
        gpu = self._builder.gpu
        configs = [default_config(problem, gpu)]
        if budget != NO_SEARCH:
            configs = shortlist(gather(None, problem, gpu, Space(), sensible=True), problem, gpu, budget)
        self._builder.prefetch(configs, problem.form)
        return configs

    def _decide(self, runner: Runner, faces_rival: bool) -> Outcome:
        problem, gpu, rival = runner.problem, self._builder.gpu, None
        for leader in final(runner):
            tuned = parse_config(leader.config)
            launches = FAMILIES[tuned.family].variations(tuned, problem, gpu, Space()).get("dependent_launch", [])
            serial = next((config for config in launches if not config.entries[0].dependent), tuned)
            trio = [tuned, default_config(problem, gpu), serial]
            runner.try_all(trio, "Timing", SHORT_ROUNDS)
            if faces_rival and rival is None:
                rival = self._measurer.enlist_rival(problem)
            timed = {trial.config: trial for trial in runner.race(config.name for config in trio)}
            if tuned.name in timed:
                first, second, third = (timed.get(config.name) for config in trio)
                return Outcome(first, second, third, list(runner.trials.values()), rival)
        return Outcome(None, None, None, list(runner.trials.values()))
