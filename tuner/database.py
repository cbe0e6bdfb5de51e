"""A study that several machines share, in optuna's database storage.

Before a process builds a config, it adds a running trial for it. The earliest such claim holds, for as long as its
owner's heartbeat does.
"""

import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import msgspec
import optuna
import sqlalchemy
from optuna.exceptions import ExperimentalWarning, StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage, fail_stale_trials
from optuna.trial import TrialState
from sqlalchemy.exc import ArgumentError, IntegrityError, ProgrammingError, SQLAlchemyError

from cute_gemm.errors import SetupError, UsageError
from cute_gemm.families import Config
from tuner.journal import Journal, objectives, open_study, optuna_trial
from tuner.trial import Trial

HEARTBEAT_SECONDS = 5
GRACE_SECONDS = 20  # of silence, after which a process's claims pass to the others
CREATION_ATTEMPTS = 5
FAILURES = (SQLAlchemyError, StorageInternalError)
EXAMPLE = "postgresql://user:password@host/database"


class Database:
    def __init__(self, url: str) -> None:
        if url.count("@") > 1:  # the rest of the password would pass for the host, which messages name
            raise UsageError("--storage has more than one @; write those in the name or password as %40")
        try:
            parsed = sqlalchemy.make_url(url)
            sqlalchemy.create_engine(parsed).dispose()
        except (ArgumentError, ValueError):
            raise UsageError(f"--storage must be a database URL that SQLAlchemy knows, such as {EXAMPLE}") from None
        except ImportError as error:
            raise SetupError(f"--storage needs {error.name}; the `postgres` extra installs PostgreSQL's") from None
        self._secrets = [parsed.password, *parsed.normalized_query.get("password", ())]
        with self._reported():
            self._storage = _storage(url.replace("{", "{{").replace("}", "}}"))  # optuna takes it for a template

    @contextmanager
    def journal(self, name: str) -> Iterator[Journal]:
        with self._reported():
            journal = SharedJournal(self._storage, name)
            try:
                yield journal
            finally:
                journal.close()

    def close(self) -> None:
        self._storage.engine.dispose()

    @contextmanager
    def _reported(self) -> Iterator[None]:
        """In one line with no password, and as a full disk would be: no later problem could be saved either."""
        try:
            yield
        except FAILURES as error:
            first: BaseException = error
            while first.__context__:
                first = first.__context__
            cause = str(first).strip().partition("\n")[0]
            for secret in filter(None, self._secrets):
                cause = cause.replace(secret, "***")
            raise OSError(f"the database of --storage failed, and the same command resumes: {cause}") from None


def _storage(url: str) -> RDBStorage:
    def connect() -> RDBStorage:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            engine = {"pool_pre_ping": True, "hide_parameters": True}
            return RDBStorage(url, engine, heartbeat_interval=HEARTBEAT_SECONDS, grace_period=GRACE_SECONDS)

    for _ in range(CREATION_ATTEMPTS - 1):
        # Machines that start together on an empty database all try to make its tables.
        with suppress(IntegrityError, ProgrammingError, RuntimeError):
            return connect()
        time.sleep(0.5)
    return connect()


class SharedJournal(Journal):
    def __init__(self, storage: RDBStorage, name: str) -> None:
        super().__init__()
        self._storage, self._study = storage, open_study(storage, name)
        self._study_id = storage.get_study_id_from_name(name)
        self._mine: dict[str, int] = {}  # the trial IDs of our claims
        self._holders: dict[str, int] = {}  # and of every config's earliest
        self._seen: set[int] = set()
        self._finished: set[int] = set()
        self._closing = threading.Event()
        self.sync()
        threading.Thread(target=self._beat, daemon=True).start()

    def sync(self) -> None:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            fail_stale_trials(self._study)
        self._holders = {}
        for frozen in self._study.get_trials(deepcopy=False):
            trial_id = frozen._trial_id
            if trial_id in self._finished:
                continue
            if frozen.state.is_finished():
                self._finished.add(trial_id)
                self._read(frozen)
                continue
            self._holders.setdefault(frozen.user_attrs["config"], trial_id)
            if trial_id not in self._seen:  # a claim that has never had a heartbeat would never go stale
                self._seen.add(trial_id)
                self._storage.record_heartbeat(trial_id)
                self.taken.setdefault(frozen.user_attrs["config"], frozen.user_attrs["searched"])

    def claim(self, config: Config, *, searched: bool) -> bool:
        name = config.name
        if name in self._holders:
            return False
        trial_id = self._storage.create_new_trial(self._study_id, optuna_trial(config, None, searched=searched))
        self._mine[name] = trial_id
        self.sync()
        if name in self.trials or self._holders.get(name) != trial_id:
            self._release(name)
        return name in self._mine

    def add(self, config: Config, trial: Trial, *, searched: bool) -> None:
        finished = optuna_trial(config, trial, searched=searched)
        try:
            trial_id = self._mine.pop(config.name)
            self._storage.set_trial_user_attr(trial_id, "trial", msgspec.to_builtins(trial))
            self._storage.set_trial_state_values(trial_id, finished.state, objectives(trial) if trial.ok else None)
        except (KeyError, UpdateFinishedTrialError):  # it failed a later check, or we were taken for dead
            trial_id = self._storage.create_new_trial(self._study_id, finished)
        self._finished.add(trial_id)
        self._read(finished)

    def close(self) -> None:
        self._closing.set()
        with suppress(*FAILURES):  # then they go stale instead
            for name in list(self._mine):
                self._release(name)

    @cached_property
    def _notes(self) -> optuna.Study:
        """Each machine holds its own races, on its own card."""
        return open_study()

    def _release(self, name: str) -> None:
        with suppress(UpdateFinishedTrialError):
            self._storage.set_trial_state_values(self._mine.pop(name), TrialState.PRUNED)

    def _beat(self) -> None:
        while not self._closing.wait(HEARTBEAT_SECONDS):
            with suppress(*FAILURES):  # the next query of the sweep's own will report it
                for trial_id in list(self._mine.values()):
                    self._storage.record_heartbeat(trial_id)
