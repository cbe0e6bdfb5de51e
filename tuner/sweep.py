"""A full sweep, family by family: search, vary launches, race, vary one factor at a time, time the winner again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from cute_gemm.families import FAMILIES, Config, Space, parse_config
from tuner.findings import Findings, Study
from tuner.quick import polish
from tuner.runner import SEARCH_ROUNDS, Runner
from tuner.search import Search
from tuner.trial import Trial, by_speed

FINALISTS = 8
MAX_MOVES = 3  # times that a one-factor row may take over as the winner


def search(runner: Runner, searches: Sequence[Search]) -> None:
    """There is one search for each family, the most promising first."""

    def owner(name: str) -> Search | None:
        return next((each for each in searches if name in each), None)

    with runner.bar("Searching", sum(each.budget for each in searches)) as advance:
        while True:
            for name, searched in runner.journal.taken.items():  # by earlier runs and other machines
                if name not in runner.wanted and (each := owner(name)):
                    runner.want(each.take(name, searched=searched), searched=searched)
            while runner.hungry and (config := next((each.ask() for each in searches if each.remaining), None)):
                runner.want(config, searched=True)
            if not runner.busy:
                return
            for trial in runner.collect(SEARCH_ROUNDS):
                if each := owner(trial.config):
                    each.tell(trial)
                advance(runner.journal.taken[trial.config])


class Sweep:
    """What follows a search."""

    def __init__(self, runner: Runner, space: Space) -> None:
        self._runner, self._space, self._trials = runner, space, runner.trials

    def run(self, favourites: Sequence[Config], refused: Sequence[Config], leaders: Sequence[int]) -> Findings:
        """`favourites` are the cost model's, one for each family. `leaders` is as in `polish`."""

        def find() -> list[Study]:
            self._runner.try_all(refused, "Refused choices")
            if not self._runner.measurers:
                return [Study(config.name, self._vary(config)) for config in favourites]
            polish(self._runner, self._space, leaders, SEARCH_ROUNDS)
            races = [self._runner.race(self._finalists(config.family)) for config in favourites]
            for leader, *_ in filter(None, races):  # a later family's rows are built while the first races
                rows = chain(*self._rows(parse_config(leader.config)).values())
                self._runner.builder.prefetch(rows, self._runner.problem.form)
            return self._rank([study for race in races if (study := self._find_winner(race))])

        return self._runner.conclude((leaders, self._space, [config.name for config in favourites]), find)

    def _finalists(self, family: str) -> list[str]:
        ranked = (trial.config for trial in by_speed(self._trials.values()))
        return [name for name in ranked if parse_config(name).family == family][:FINALISTS]

    def _find_winner(self, race: list[Trial]) -> Study | None:
        contenders, leader = [trial.config for trial in race], _first(race)
        for moves_left in range(MAX_MOVES, -1, -1):
            if leader is None:
                break
            factors = self._vary(parse_config(leader.config))
            rows = [name for names in factors.values() for name in names]
            contenders = [name for name in dict.fromkeys(rows + contenders) if self._trials[name].ok]
            fastest, leader = _first(self._runner.race(contenders)), self._trials[leader.config]
            if fastest and leader.ok and not (moves_left and fastest.timing.beats(leader.timing)):
                # A minimum over many noisy times flatters the winner, so its figure comes from new samples.
                if confirmation := _first(self._runner.measure_again([leader.config])):
                    return Study(leader.config, factors, contenders, confirmation)
                fastest = _first(by_speed(self._trials[name] for name in contenders))
            leader = fastest
        return None

    def _rank(self, studies: list[Study]) -> list[Study]:
        """The families' winners meet side by side, on new samples again."""
        if len(studies) < 2:
            return studies
        by_centre = {study.centre: study for study in studies}
        return [replace(by_centre[each.config], confirmation=each) for each in self._runner.measure_again(by_centre)]

    def _rows(self, centre: Config) -> dict[str, list[Config]]:
        return FAMILIES[centre.family].variations(centre, self._runner.problem, self._runner.builder.gpu, self._space)

    def _vary(self, centre: Config) -> dict[str, list[str]]:
        factors = self._rows(centre)
        self._runner.try_all([centre, *(row for rows in factors.values() for row in rows)], f"Varying {centre.family}")
        return {factor: [config.name for config in configs] for factor, configs in factors.items()}


def _first(trials: list[Trial]) -> Trial | None:
    return next(iter(trials), None)
