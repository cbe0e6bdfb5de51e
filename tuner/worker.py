"""A process that runs functions for us, and is replaced when it dies or hangs.

multiprocessing's pools would import the user's script again in every child, and cannot end one stuck task.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")
GRACE_SECONDS = 10


class WorkerDiedError(RuntimeError):
    pass


def child_environment() -> dict[str, str]:
    """A child finds the modules that we find, and starts no thread pool that it would never use."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        """Raises what `function` raises, TimeoutError or WorkerDiedError."""
        process = self._process or self._start()
        try:
            self._connection.send((function, arguments))
            answer = self._connection.recv() if self._connection.poll(timeout) else None
        except (EOFError, ConnectionError):
            self.stop()
            raise WorkerDiedError(f"the worker process died with exit status {process.returncode}") from None
        except KeyboardInterrupt:
            self.stop(grace=0)
            raise
        if answer is None:
            self.stop(grace=0)
            raise TimeoutError(f"no answer within {timeout:.0f} s")
        result: T
        result, error = answer
        if error:
            raise error
        return result

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """The next call starts a fresh process."""
        process, self._process = self._process, None
        if process:
            self._connection.close()  # its cue to clean up and leave
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            process.kill()
            process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=child_environment(),
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        self._connection = Connection(ours.detach())
        return self._process


def serve(connection: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            try:
                answer: tuple[Any, Exception | None] = (function(*arguments), None)
            except Exception as error:
                answer = (None, error)
            connection.send(answer)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
