"""A sweep's measurements, saved one by one in an optuna journal."""

import hashlib
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState, create_trial

from cute_gemm.errors import UsageError
from cute_gemm.families import Config
from tuner.trial import Trial

FORMAT = 1
OBJECTIVES = ("latency_us", "excess_wavefronts")


def objectives(trial: Trial) -> list[float]:
    return [trial.timing.median, float(trial.excess_wavefronts or 0)]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Journal:
    """`identity` names all that the measurements depend on: results under another never mix in."""

    def __init__(self, folder: Path, identity: str, *, fresh: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # A journal that is never committed is never resumed on someone else's machine.
        (folder / ".gitignore").write_text("*\n")
        # Unlike optuna's own lock, this one cannot outlive a killed process.
        self._lock = FileLock(folder / "lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(f"another sweep is writing to {folder.parent}; wait, or choose another --out") from None

        path = folder / f"v{FORMAT}-{identity}.journal"
        if fresh and path.exists():
            path.rename(path.with_suffix(f".{time.time_ns()}.old"))
        with path.open("ab") as file:  # a torn last line would ruin the next one
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        self._study = optuna.create_study(
            study_name="sweep",
            storage=JournalStorage(JournalFileBackend(str(path), lock_obj=self._lock)),  # type: ignore[arg-type]
            directions=["minimize"] * len(OBJECTIVES),
            load_if_exists=True,
        )
        records = [frozen.user_attrs for frozen in self._study.trials]
        self.length = len(records)
        self.trials = {record["trial"]["config"]: Trial.from_dict(record["trial"]) for record in records}
        self.searched = {record["trial"]["config"] for record in records if record["searched"]}

    def add(self, config: Config, trial: Trial, *, searched: bool) -> None:
        """`searched` is false for the one-factor rows, which do not count against the budget.

        A config that is added again, having failed a later check, keeps its last trial.
        """
        self._study.add_trial(
            create_trial(
                state=TrialState.COMPLETE if trial.ok else TrialState.FAIL,
                values=objectives(trial) if trial.ok else None,
                params=config.knobs,
                distributions={knob: CategoricalDistribution([value]) for knob, value in config.knobs.items()},
                user_attrs={"trial": asdict(trial), "searched": searched},
            )
        )
        self.length += 1
        self.trials[trial.config] = trial
        if searched:
            self.searched.add(trial.config)

    def note(self, key: str) -> Any:
        """What is no trial of its own, such as a sweep's findings. None if there is none yet."""
        return self._study.user_attrs.get(key)

    def add_note(self, key: str, value: object) -> None:
        self._study.set_user_attr(key, value)

    def close(self) -> None:
        self._lock.release()
