"""The course of a sweep, family by family: search, race, vary one factor at a time, time the winner again."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, replace
from itertools import product
from typing import Protocol

from rich.progress import Progress

from cute_gemm.families import FAMILIES, Config, Space, parse_config
from cute_gemm.problem import Problem
from tuner.builder import Builder, Built
from tuner.findings import Findings, Study
from tuner.journal import Journal, digest
from tuner.search import Search
from tuner.trial import Trial, by_speed

SEARCH_ROUNDS = 5
RACE_ROUNDS = 21
FINALISTS = 8
MAX_MOVES = 3  # times that a one-factor row may take over as the winner


class Measurer(Protocol):
    def prepare(self, problem: Problem) -> None: ...
    def measure(self, problem: Problem, builds: list[Built], rounds: int) -> list[Trial]: ...


class Sweep:
    """With no `measurer`, configs are only built."""

    def __init__(
        self, problem: Problem, builder: Builder, measurer: Measurer | None, journal: Journal, progress: Progress
    ) -> None:
        self._problem, self._builder, self._measurer = problem, builder, measurer
        self._journal, self._progress = journal, progress
        self._trials: dict[str, Trial] = {}

    def run(self, searches: list[Search], space: Space, refused: list[Config]) -> Findings:
        """There is one search for each family, the most promising first."""
        favourites = [search.favourite for search in searches]

        def key() -> str:  # findings hold for the same options, until the journal gains a trial
            return f"findings-{digest(space, [config.name for config in favourites], self._journal.length)}"

        self._search(searches)
        if self._journal.note(key()) is None:
            self._try_all(refused, "Refused choices")
            if self._measurer:
                studies = self._rank([study for search in searches if (study := self._find_winner(search, space))])
            else:
                studies = [Study(config.name, self._vary(config, space)) for config in favourites]
            self._journal.add_note(key(), asdict(Findings(self._trials, studies)))
        return Findings.from_dict(self._journal.note(key()))

    def _search(self, searches: list[Search]) -> None:
        for (name, trial), search in product(self._journal.trials.items(), searches):
            if name in search:
                search.recall(trial, searched=name in self._journal.searched)
                self._trials[name] = trial
        spent, remaining = sum(search.spent for search in searches), sum(search.remaining for search in searches)

        def ask() -> Config | None:
            return next((search.ask() for search in searches if search.remaining), None)

        for trial in self._try(ask, "Searching", spent + remaining, spent, searched=True):
            next(search for search in searches if trial.config in search).tell(trial)

    def _find_winner(self, search: Search, space: Space) -> Study | None:
        ranked = by_speed(trial for name, trial in self._trials.items() if name in search)
        contenders = [trial.config for trial in ranked[:FINALISTS]]
        leader = self._race(contenders)
        for moves_left in range(MAX_MOVES, -1, -1):
            if leader is None:
                break
            factors = self._vary(parse_config(leader.config), space)
            rows = [name for names in factors.values() for name in names]
            contenders = [name for name in dict.fromkeys(rows + contenders) if self._trials[name].ok]
            fastest, leader = self._race(contenders), self._trials[leader.config]
            if fastest and leader.ok and not (moves_left and fastest.timing.beats(leader.timing)):
                # A minimum over many noisy times flatters the winner, so its figure comes from new samples.
                if confirmation := _fastest(self._measure_again([leader.config])):
                    return Study(leader.config, factors, contenders, confirmation)
                fastest = _fastest(self._trials[name] for name in contenders)
            leader = fastest
        return None

    def _rank(self, studies: list[Study]) -> list[Study]:
        """The families' winners meet side by side, on new samples again."""
        if len(studies) < 2:
            return studies
        by_centre = {study.centre: study for study in studies}
        return [
            replace(by_centre[trial.config], confirmation=trial)
            for trial in by_speed(self._measure_again(list(by_centre)))
        ]

    def _vary(self, centre: Config, space: Space) -> dict[str, list[str]]:
        factors = FAMILIES[centre.family].variations(centre, self._problem, self._builder.gpu, space)
        rows = [config for configs in factors.values() for config in configs]
        self._try_all([centre, *rows], f"Varying {centre.family}")
        return {factor: [config.name for config in configs] for factor, configs in factors.items()}

    def _try_all(self, configs: list[Config], title: str) -> None:
        new = iter(todo := [config for config in dict.fromkeys(configs) if config.name not in self._journal.trials])
        for _ in self._try(lambda: next(new, None), title, len(todo), 0, searched=False):
            pass
        for config in configs:
            self._trials.setdefault(config.name, self._journal.trials[config.name])

    def _try(
        self, ask: Callable[[], Config | None], title: str, total: int, done: int, *, searched: bool
    ) -> Iterable[Trial]:
        """Builds run ahead on every core, while the GPU takes the finished ones one at a time."""
        task = self._progress.add_task(title, total=total, completed=done, visible=total > done)
        pending: list[Future[Built]] = []
        while True:
            while len(pending) < 2 * self._builder.size and (config := ask()):
                pending.append(self._builder.submit(config, self._problem))
            if not pending:
                return
            if self._measurer:
                self._measurer.prepare(self._problem)  # torch loads while the first builds run
            wait(pending, return_when=FIRST_COMPLETED)
            finished = next(filter(Future.done, pending))
            pending.remove(finished)
            built = finished.result()
            trial = built.trial
            if self._measurer and built.binary:
                (trial,) = self._measurer.measure(self._problem, [built], SEARCH_ROUNDS)
            self._journal.add(built.config, trial, searched=searched)
            self._trials[trial.config] = trial
            self._progress.advance(task)
            yield trial

    def _race(self, names: list[str]) -> Trial | None:
        """Times configs side by side, the only footing on which small differences mean anything."""
        trials = self._measure_again(names)
        self._trials |= {trial.config: trial for trial in trials}
        return _fastest(trials)

    def _measure_again(self, names: list[str]) -> list[Trial]:
        assert self._measurer is not None
        futures = [self._builder.submit(parse_config(name), self._problem) for name in names]
        builds = [future.result() for future in futures]
        builds = [replace(built, trial=self._trials[built.config.name]) for built in builds if built.binary]
        trials = self._measurer.measure(self._problem, builds, RACE_ROUNDS) if builds else []
        for built, trial in zip(builds, trials, strict=True):
            if trial.failed:  # a kernel that is wrong only now and then must never win
                self._trials[trial.config] = replace(trial, latency=None, cublas=None)
                self._journal.add(built.config, self._trials[trial.config], searched=False)
        return [trial for trial in trials if trial.ok]


def _fastest(trials: Iterable[Trial]) -> Trial | None:
    return next(iter(by_speed(trials)), None)
