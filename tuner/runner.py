"""From a wanted config to its trial in the journal. Every core builds ahead, while each GPU takes what is ready."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

from rich.progress import Progress

from cute_gemm.families import Config, parse_config
from cute_gemm.problem import Form, Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.builder import Built
from tuner.findings import Findings, Study
from tuner.journal import Journal, digest
from tuner.trial import Trial, by_speed

SEARCH_ROUNDS = 5
RACE_ROUNDS = 21
BATCH = 16  # configs that share one check's references and one timing of cuBLAS
AHEAD = 6  # configs under way, for each core: many of them share a kernel
POLL_SECONDS = 0.5  # for what other machines have done


class Maker(Protocol):
    gpu: Gpu
    size: int

    def submit(self, config: Config, problem: Problem) -> Future[Built]: ...
    def prefetch(self, configs: Iterable[Config], form: Form) -> object: ...


class Measurer(Protocol):
    def prepare(self, problem: Problem) -> None: ...
    def measure(self, problem: Problem, builds: list[Built], rounds: int) -> list[Trial]: ...


class Runner:
    """With no `measurers`, configs are only built. Races all run on the first."""

    def __init__(
        self, problem: Problem, builder: Maker, measurers: Sequence[Measurer], journal: Journal, progress: Progress
    ) -> None:
        self.problem, self.builder, self.measurers, self.journal = problem, builder, measurers, journal
        self.wanted: set[str] = set()
        self.trials: dict[str, Trial] = {}  # each wanted config's most careful measurement
        self._progress, self._threads = progress, ThreadPoolExecutor(max(1, len(measurers)))
        # A config passes through these in turn.
        self._waiting: dict[str, tuple[Config, bool]] = {}
        self._building: list[Future[Built]] = []
        self._ready: list[Built] = []
        self._timing: dict[Future[Any], Measurer] = {}
        self._ours: dict[str, tuple[Config, bool]] = {}  # from building until the journal has it
        self._prepared = False

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._ours or self._timing)

    @property
    def hungry(self) -> bool:
        """Whether a core would soon be idle. A search that learns from results should ask no further ahead."""
        unclaimed = sum(name not in self.journal.taken for name in self._waiting)
        return unclaimed + len(self._building) < 2 * self.builder.size and len(self._ours) < self._most_ours

    def want(self, config: Config, *, searched: bool = False) -> None:
        if config.name not in self.wanted:
            self.wanted.add(config.name)
            self._waiting[config.name] = (config, searched)

    def collect(self, rounds: int) -> list[Trial]:
        """Moves the work on, and gives the trials that finish meanwhile or that the journal had."""
        self.journal.sync()
        finished = self._recall()
        self._start_builds()
        if under_way := [*self._building, *self._timing]:
            wait(under_way, 0 if finished else POLL_SECONDS, FIRST_COMPLETED)
        elif not finished:
            time.sleep(POLL_SECONDS)

        timed = [future for future in self._timing if future.done()]
        for future in timed:
            del self._timing[future]
        self._start_timing(rounds)  # before the journal waits for the disk
        for future in timed:
            finished += map(self._record, future.result() or [])
        for build in [build for build in self._building if build.done()]:
            self._building.remove(build)
            if (built := build.result()).binary and self.measurers:
                self._ready.append(built)
            else:
                finished.append(self._record(built.trial))
        self._start_timing(rounds)
        return finished

    def try_all(self, configs: Iterable[Config], title: str, rounds: int = SEARCH_ROUNDS, but: int = 0) -> None:
        """It does not wait for the last `but` of them, which stay under way."""
        names = set()
        for config in configs:
            self.want(config)
            names.add(config.name)
        with self.bar(title, len(names - self.trials.keys())) as advance:
            while len(names - self.trials.keys()) > but:
                advance(sum(trial.config in names for trial in self.collect(rounds)))

    def race(self, names: Iterable[str], rounds: int = RACE_ROUNDS) -> list[Trial]:
        """Times configs side by side, the only footing on which small differences mean anything."""
        trials = self.measure_again(names, rounds)
        self.trials |= {trial.config: trial for trial in trials}
        return trials

    def measure_again(self, names: Iterable[str], rounds: int = RACE_ROUNDS) -> list[Trial]:
        """Those that pass once more, the fastest first. One that has ever failed gets no second chance."""
        self.journal.sync()  # another machine may have seen one fail
        self.trials |= {name: trial for name in self.trials if (trial := self.journal.trials[name]).failed}
        passed = [name for name in dict.fromkeys(names) if self.trials[name].ok]
        futures = [self.builder.submit(parse_config(name), self.problem) for name in passed]
        builds = [future.result() for future in futures]
        trials = [built.trial for built in builds if not built.binary]
        if builds := [replace(built, trial=self.trials[built.config.name]) for built in builds if built.binary]:
            trials += self.measurers[0].measure(self.problem, builds, rounds)
        for trial in trials:
            if trial.failed:
                self.disqualify(trial)
        return by_speed(trials)

    def disqualify(self, trial: Trial) -> None:
        """A kernel that is wrong only now and then must never win."""
        self.trials[trial.config] = trial = replace(trial, latency=None, cublas=None, compiled=None)
        self.journal.add(parse_config(trial.config), trial, searched=False)

    def conclude(self, options: object, find: Callable[[], list[Study]]) -> Findings:
        """Findings hold for the same `options`, until the journal gains a trial."""

        def key() -> str:
            return f"findings-{digest(options, self.journal.length)}"

        if (findings := self.journal.note(key(), Findings)) is None:
            studies = find()
            findings = Findings(dict(self.trials), studies)
            self.journal.add_note(key(), findings)
        return findings

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        task = self._progress.add_task(title, total=total)
        try:
            yield lambda count: self._progress.advance(task, count)
        finally:
            self._progress.remove_task(task)

    @property
    def _most_ours(self) -> int:
        return AHEAD * self.builder.size + BATCH * len(self.measurers)

    def _recall(self) -> list[Trial]:
        known = {name: self.journal.trials[name] for name in self._waiting if name in self.journal.trials}
        for name in known:
            del self._waiting[name]
        self.trials |= known
        return list(known.values())

    def _start_builds(self) -> None:
        for name, (config, searched) in list(self._waiting.items()):
            # With a batch's worth built, the GPU comes first.
            if len(self._ours) >= self._most_ours or sum(map(Future.done, self._building)) >= BATCH:
                break
            if name not in self.journal.trials and self.journal.claim(config, searched=searched):
                self._ours[name] = self._waiting.pop(name)
                self._building.append(self.builder.submit(config, self.problem))
        if self._ours and not self._prepared:  # the GPUs get their operands while the first builds run
            self._timing = {self._threads.submit(each.prepare, self.problem): each for each in self.measurers}
            self._prepared = True

    def _start_timing(self, rounds: int) -> None:
        idle = [each for each in self.measurers if not any(each is other for other in self._timing.values())]
        while idle and self._ready:
            share = min(BATCH, -(-len(self._ready) // len(idle)))
            batch, self._ready, measurer = self._ready[:share], self._ready[share:], idle.pop(0)
            self._timing[self._threads.submit(measurer.measure, self.problem, batch, rounds)] = measurer

    def _record(self, trial: Trial) -> Trial:
        config, searched = self._ours.pop(trial.config)
        self.journal.add(config, trial, searched=searched)
        self.trials[trial.config] = trial
        return trial
