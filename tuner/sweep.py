"""The course of a sweep: search, race the finalists, vary one factor at a time, time the winner again."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

from rich.progress import Progress

from cute_gemm.families import FAMILIES, Config, Space, parse_config
from tuner.builder import Builder, Built
from tuner.journal import Journal, digest
from tuner.search import Search
from tuner.trial import Trial

SEARCH_ROUNDS = 5
RACE_ROUNDS = 21
FINALISTS = 8
MAX_MOVES = 3  # times that a one-factor row may take over as the winner


class Measurer(Protocol):
    def prepare(self) -> None: ...
    def measure(self, builds: list[Built], rounds: int) -> list[Trial]: ...


@dataclass(frozen=True)
class Findings:
    trials: dict[str, Trial]  # each config's most careful measurement
    centre: str | None = None  # the winner, or without a GPU the cost model's choice
    factors: dict[str, list[str]] = field(default_factory=dict)
    raced: list[str] = field(default_factory=list)  # timed side by side, with the winner
    confirmation: Trial | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Findings":
        trials = {name: Trial.from_dict(trial) for name, trial in fields["trials"].items()}
        confirmation = fields["confirmation"] and Trial.from_dict(fields["confirmation"])
        return cls(trials, fields["centre"], fields["factors"], fields["raced"], confirmation)


class Sweep:
    """With no `measurer`, configs are only built."""

    def __init__(self, builder: Builder, measurer: Measurer | None, journal: Journal, progress: Progress) -> None:
        self._builder, self._measurer, self._journal, self._progress = builder, measurer, journal, progress
        self._trials: dict[str, Trial] = {}

    def run(self, search: Search, space: Space, refused: list[Config], favourite: Config) -> Findings:
        def key() -> str:  # findings hold for the same options, until the journal gains a trial
            return f"findings-{digest(space, favourite.name, self._journal.length)}"

        self._search(search)
        if self._journal.note(key()) is None:
            self._try_all(refused, "Refused choices")
            if self._measurer:
                findings = self._find_winner(space)
            else:
                findings = Findings(self._trials, favourite.name, self._vary(favourite, space))
            self._journal.add_note(key(), asdict(findings))
        return Findings.from_dict(self._journal.note(key()))

    def _search(self, search: Search) -> None:
        for name, trial in self._journal.trials.items():
            if name in search:
                search.recall(trial, searched=name in self._journal.searched)
                self._trials[name] = trial
        total = search.spent + search.remaining
        for trial in self._try(search.ask, "Searching", total, search.spent, searched=True):
            search.tell(trial)

    def _find_winner(self, space: Space) -> Findings:
        ranked = sorted((trial for trial in self._trials.values() if trial.ok), key=lambda trial: trial.timing.median)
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
                    return Findings(self._trials, leader.config, factors, contenders, confirmation)
                fastest = _fastest(self._trials[name] for name in contenders)
            leader = fastest
        return Findings(self._trials)

    def _vary(self, centre: Config, space: Space) -> dict[str, list[str]]:
        factors = FAMILIES[centre.family].variations(centre, space)
        self._try_all([config for configs in factors.values() for config in configs], "One factor at a time")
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
                pending.append(self._builder.submit(config))
            if not pending:
                return
            if self._measurer:
                self._measurer.prepare()  # torch loads while the first builds run
            wait(pending, return_when=FIRST_COMPLETED)
            finished = next(filter(Future.done, pending))
            pending.remove(finished)
            built = finished.result()
            trial = built.trial
            if self._measurer and built.binary:
                (trial,) = self._measurer.measure([built], SEARCH_ROUNDS)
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
        builds = [future.result() for future in [self._builder.submit(parse_config(name)) for name in names]]
        builds = [replace(built, trial=self._trials[built.config.name]) for built in builds if built.binary]
        trials = self._measurer.measure(builds, RACE_ROUNDS) if builds else []
        for built, trial in zip(builds, trials, strict=True):
            if trial.failed:  # a kernel that is wrong only now and then must never win
                self._trials[trial.config] = replace(trial, latency=None, cublas=None)
                self._journal.add(built.config, self._trials[trial.config], searched=False)
        return [trial for trial in trials if trial.ok]


def _fastest(trials: Iterable[Trial]) -> Trial | None:
    return min((trial for trial in trials if trial.ok), key=lambda trial: trial.timing.median, default=None)
