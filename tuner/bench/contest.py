"""A short tuning of many problems: the cost model's favourites, the best one's neighbours, then a race."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from typing import Protocol

from rich.progress import Progress

from cute_gemm.families import FAMILIES, Config, Space, default_config, estimate_us, parse_config
from cute_gemm.problem import Problem
from tuner.builder import Builder, Built
from tuner.sweep import RACE_ROUNDS, Measurer
from tuner.trial import Rival, Trial, by_speed

FIRST_ROUNDS = 3
FINAL_ROUNDS = 9
FINALISTS = 5
HOPELESS = 1.3  # times the best estimate
NO_SEARCH = 0  # as a budget: only the cost model's choice is timed


class Referee(Measurer, Protocol):
    def enlist_compiler(self, problem: Problem) -> Rival: ...


@dataclass(frozen=True)
class Outcome:
    """The first three were timed side by side with cuBLAS, on new samples. One that failed is None."""

    tuned: Trial | None
    untuned: Trial | None  # what `matmul` runs with no config and no stored winner
    serial: Trial | None  # the tuned config without dependent launch
    tried: list[Trial]
    rival: Rival | None = None  # torch.compile, if it was asked to race


class Contest:
    def __init__(self, builder: Builder, measurer: Referee, progress: Progress) -> None:
        self._builder, self._measurer, self._progress = builder, measurer, progress
        self._tried: dict[Problem, dict[str, Trial]] = defaultdict(dict)

    def run(
        self, budgets: dict[Problem, int], facing_compiler: Collection[Problem] = ()
    ) -> Iterator[tuple[Problem, Outcome]]:
        if not budgets:
            return
        # Two passes over all problems, so that the cores build for later ones while the GPU times.
        builds = {problem: self._submit(problem, self._favourites(problem, n)) for problem, n in budgets.items()}
        searched = [problem for problem, budget in budgets.items() if budget != NO_SEARCH]
        for problem in self._progress.track(searched, description="Searching"):
            leaders = self._measure(problem, builds[problem], FIRST_ROUNDS)
            builds[problem] = self._submit(problem, self._neighbours(problem, leaders[0]) if leaders else [])
        for problem in self._progress.track(budgets, description="Racing"):
            if problem in searched:
                yield problem, self._decide(problem, builds.pop(problem), problem in facing_compiler)
            else:
                only = next(iter(self._measure(problem, builds.pop(problem), RACE_ROUNDS)), None)
                yield problem, Outcome(only, only, None, list(self._tried[problem].values()))

    def _favourites(self, problem: Problem, budget: int) -> list[Config]:
        gpu = self._builder.gpu
        if budget == NO_SEARCH:
            return [default_config(problem, gpu)]
        families = [list(islice(family.candidates(problem, gpu, Space()), budget)) for family in FAMILIES.values()]
        valid = [configs for configs in families if configs and not configs[0].rejection(problem.form, gpu)]
        # Each family keeps its own order, and has its first in, since estimates of different families err differently.
        merged = merge(*valid, key=lambda config: estimate_us(config, problem, gpu))
        return list(dict.fromkeys([default_config(problem, gpu), *(configs[0] for configs in valid), *merged]))[:budget]

    def _variations(self, problem: Problem, config: Config) -> dict[str, list[Config]]:
        return FAMILIES[config.family].variations(config, problem, self._builder.gpu, Space())

    def _neighbours(self, problem: Problem, leader: Trial) -> list[Config]:
        centre, gpu = parse_config(leader.config), self._builder.gpu
        rows = dict.fromkeys(config for configs in self._variations(problem, centre).values() for config in configs)
        new = [c for c in rows if c.name not in self._tried[problem] and not c.rejection(problem.form, gpu)]
        limit = HOPELESS * estimate_us(centre, problem, gpu)
        return [c for c in new if estimate_us(c, problem, gpu) < limit]

    def _decide(self, problem: Problem, neighbours: list[Future[Built]], faces_compiler: bool) -> Outcome:
        tried, rival = self._tried[problem], None
        self._measure(problem, neighbours, FIRST_ROUNDS)
        finalists = [parse_config(trial.config) for trial in by_speed(tried.values())[:FINALISTS]]
        for leader in self._measure(problem, self._submit(problem, finalists), FINAL_ROUNDS):
            tuned = parse_config(leader.config)
            launches = self._variations(problem, tuned).get("dependent_launch", [])
            serial = next((config for config in launches if not config.entries[0].dependent), tuned)
            trio = [tuned, default_config(problem, self._builder.gpu), serial]
            builds = self._submit(problem, trio)
            if faces_compiler and rival is None:
                rival = self._measurer.enlist_compiler(problem)
            timed = {trial.config: trial for trial in self._measure(problem, builds, RACE_ROUNDS)}
            if tuned.name in timed:
                first, second, third = (timed.get(config.name) for config in trio)
                return Outcome(first, second, third, list(tried.values()), rival)
        return Outcome(None, None, None, list(tried.values()))

    def _submit(self, problem: Problem, configs: list[Config]) -> list[Future[Built]]:
        """A config that has failed once gets no second chance: it may be wrong only now and then."""
        failed = {name for name, trial in self._tried[problem].items() if trial.failed}
        return [self._builder.submit(c, problem) for c in dict.fromkeys(configs) if c.name not in failed]

    def _measure(self, problem: Problem, futures: list[Future[Built]], rounds: int) -> list[Trial]:
        """Those that pass, the fastest first."""
        self._measurer.prepare(problem)
        builds = [future.result() for future in futures]
        compiled = [built for built in builds if built.binary]
        trials = self._measurer.measure(problem, compiled, rounds) if compiled else []
        self._tried[problem] |= {trial.config: trial for trial in [*(built.trial for built in builds), *trials]}
        return by_speed(trials)
