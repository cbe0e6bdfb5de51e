"""The real command on the fakes, as a process that tests can kill.

    python -m tests.tuning.rehearsal LOG STALL_AFTER ARGUMENT ...

Each config's first timing adds its name to LOG. After STALL_AFTER of them, the GPU hangs. Under --storage, the
study is not opened until the file named by $AFTER exists.
"""

import os
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.tuning.fakes import FakeGpu, install
from tests.tuning.processes import wait_until
from tuner.__main__ import main
from tuner.journal import open_study
from tuner.runner import SEARCH_ROUNDS

ENDED = threading.Event()


class LoggedGpu(FakeGpu):
    def __init__(self, log, stall_after):
        super().__init__()
        self.log, self.left = log, stall_after

    def measure(self, problem, builds, rounds):
        if rounds == SEARCH_ROUNDS:
            if self.left <= 0:
                self.log.with_suffix(".stalled").touch()
                ENDED.wait()
                raise SystemExit
            self.left -= len(builds)
            time.sleep(0.02 * len(builds))
            with self.log.open("a") as file:
                file.writelines(f"{built.config.name}\n" for built in builds)
        return super().measure(problem, builds, rounds)


def open_later(*arguments):
    wait_until(Path(os.environ.get("AFTER", ".")).exists)
    return open_study(*arguments)


if __name__ == "__main__":
    log, stall_after, *arguments = sys.argv[1:]
    patch = pytest.MonkeyPatch()
    install(patch, lambda: LoggedGpu(Path(log), int(stall_after)))
    if "--storage" in arguments:
        patch.setattr("tuner.database.HEARTBEAT_SECONDS", 1)
        patch.setattr("tuner.database.GRACE_SECONDS", 4)
        patch.setattr("tuner.database.open_study", open_later)
    try:
        sys.exit(main(arguments))
    finally:
        ENDED.set()
