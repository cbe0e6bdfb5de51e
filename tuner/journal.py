"""A sweep's measurements, saved one by one in an optuna study."""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import optuna
from filelock import FileLock, Timeout
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from cute_gemm.errors import UsageError
from cute_gemm.families import Config
from tuner.trial import Trial

FORMAT = 1
OBJECTIVES = ("latency_us", "excess_wavefronts")


def objectives(trial: Trial) -> list[float]:
    return [trial.timing.median, float(trial.excess_wavefronts or 0)]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def open_study(
    storage: BaseStorage | None = None, name: str = "sweep", sampler: BaseSampler | None = None
) -> optuna.Study:
    with quiet_optuna():
        directions = [optuna.study.StudyDirection.MINIMIZE] * len(OBJECTIVES)
        return optuna.create_study(
            study_name=name, storage=storage, directions=directions, sampler=sampler, load_if_exists=True
        )


def optuna_trial(config: Config, trial: Trial | None, *, searched: bool) -> FrozenTrial:
    """Running, if there is no `trial` yet."""
    parameters = _numbers(config)
    ranges: dict[str, BaseDistribution] = {name: IntDistribution(value, value) for name, value in parameters.items()}
    return create_trial(
        state=TrialState.RUNNING if trial is None else TrialState.COMPLETE if trial.ok else TrialState.FAIL,
        values=objectives(trial) if trial and trial.ok else None,
        params=parameters,
        distributions=ranges,
        user_attrs={"config": config.name, "searched": searched}
        | ({"trial": msgspec.to_builtins(trial)} if trial else {}),
    )


def _numbers(config: Config) -> dict[str, int]:
    """The knobs that are numbers, axis by axis. A study's ranges may grow, but its sets of texts may not."""
    numbers = {}
    for knob, value in config.knobs.items():
        if isinstance(value, int):
            numbers[knob] = value
        elif re.fullmatch("[0-9]+([x,]-?[0-9]+)+", value):
            axes = zip("mnk" if "x" in value else "BMS", re.split("[x,]", value), strict=False)
            numbers |= {f"{knob}.{axis}": int(number) for axis, number in axes}
    return numbers


class Journal:
    """For one process. With no study given, it lasts as long as that does."""

    def __init__(self, study: optuna.Study | None = None) -> None:
        self._study = study or open_study()
        self.trials: dict[str, Trial] = {}
        self.taken: dict[str, bool] = {}  # by any run or machine, and whether it counts against the budget
        self.length = 0
        for frozen in self._study.get_trials(deepcopy=False):
            self._read(frozen)

    def sync(self) -> None:
        """Takes in what other machines have done."""

    def claim(self, config: Config, *, searched: bool) -> bool:
        """Whether this process is the one to measure it."""
        return True

    def add(self, config: Config, trial: Trial, *, searched: bool) -> None:
        """`searched` is false for what does not count against the budget, such as the one-factor rows.

        A config is added again if it fails a later check, and then stays failed.
        """
        frozen = optuna_trial(config, trial, searched=searched)
        self._study.add_trial(frozen)
        self._read(frozen)

    def note[T](self, key: str, kind: type[T]) -> T | None:
        """What is no trial of its own, such as a sweep's findings. None if there is none yet."""
        value = self._notes.user_attrs.get(key)
        return None if value is None else msgspec.convert(value, kind)

    def add_note(self, key: str, value: object) -> None:
        self._notes.set_user_attr(key, msgspec.to_builtins(value))

    @property
    def _notes(self) -> optuna.Study:
        return self._study

    def _read(self, frozen: FrozenTrial) -> None:
        record: dict[str, Any] = frozen.user_attrs
        name = record["config"]
        self.taken[name] = self.taken.get(name, False) or record["searched"]
        if "trial" in record:
            earlier = self.trials.get(name)
            self.trials[name] = earlier if earlier and earlier.failed else msgspec.convert(record["trial"], Trial)
            self.length += 1


@contextmanager
def local_journal(folder: Path, identity: str, *, fresh: bool = False) -> Iterator[Journal]:
    """`identity` names all that the measurements depend on: results under another never mix in."""
    folder.mkdir(parents=True, exist_ok=True)
    # Unlike optuna's own lock, this one cannot outlive a killed process.
    lock = FileLock(folder / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"another sweep is writing to {folder.parent}; wait, or choose another --out") from None
    try:
        # A journal that is never committed is never resumed on someone else's machine.
        (folder / ".gitignore").write_text("*\n")
        path = folder / f"v{FORMAT}-{identity}.journal"
        if fresh and path.exists():
            path.rename(path.with_suffix(f".{time.time_ns()}.old"))
        with path.open("ab") as file:  # a torn last line would ruin the next one
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        try:
            journal = Journal(open_study(JournalStorage(JournalFileBackend(str(path), lock_obj=lock))))  # type: ignore[arg-type]
        except (ValueError, LookupError) as error:
            raise UsageError(f"{path} is damaged ({error}); --fresh sets it aside") from None
        yield journal
    finally:
        lock.release()
