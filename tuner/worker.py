"""A process that runs functions for us, and is replaced when it dies or hangs.

multiprocessing's pools would import the user's script again in every child, and cannot end one stuck task.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from cute_gemm.errors import SetupError


class WorkerDiedError(RuntimeError):
    pass


class Process(NamedTuple):
    popen: subprocess.Popen[bytes]
    connection: Connection
    scratch: str  # its TMPDIR, which precompiled headers fill with hundreds of MB


def child_environment() -> dict[str, str]:
    """A child finds the modules that we find, and starts no thread pool that it would never use."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}


class Worker:
    """Each of its processes first runs `warm_up`, and nobody waits for that."""

    def __init__(self, warm_up: Callable[[], object] = object, environment: Mapping[str, str] = {}) -> None:
        self._warm_up, self._environment = warm_up, environment
        self._process: Process | None = None
        self._closed = False
        self._lock = threading.Lock()  # one thread calls, and another may close

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> Process:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._process = self._process or self._spawn()
            return self._process

    def call[T](self, function: Callable[..., T], *arguments: Any, timeout: float) -> T:
        """Raises what `function` raises, TimeoutError, WorkerDiedError or SetupError; once closed, CancelledError."""
        popen, connection, _ = self.start()
        try:
            connection.send((function, arguments))
            answer = connection.recv() if connection.poll(timeout) else None
        except (EOFError, OSError):
            self.stop()
            if self._closed:
                raise CancelledError from None
            if popen.returncode == -signal.SIGKILL:  # no fault of the work's, so it must not be recorded as one
                raise SetupError("a worker was killed, perhaps for want of memory; the same command resumes") from None
            raise WorkerDiedError(f"the worker process died with exit status {popen.returncode}") from None
        except KeyboardInterrupt:
            self.stop()
            raise
        if answer is None:
            self.stop()
            raise TimeoutError(f"no answer within {timeout:.0f} s")
        result: T
        result, error = answer
        if error:
            raise error
        return result

    def stop(self) -> None:
        """Ends the process and all that it has started. The next call starts a fresh one."""
        with self._lock:
            process, self._process = self._process, None
            if process:
                with process.popen, suppress(ProcessLookupError):
                    os.killpg(process.popen.pid, signal.SIGKILL)
                shutil.rmtree(process.scratch, ignore_errors=True)

    def close(self) -> None:
        self._closed = True
        self.stop()

    def _spawn(self) -> Process:
        scratch = tempfile.mkdtemp(prefix="cute-gemm-worker-")
        ours, theirs = socket.socketpair()
        with theirs:
            popen = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), scratch],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                env=child_environment() | {**self._environment, "TMPDIR": scratch},
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        connection = Connection(ours.detach())
        connection.send(self._warm_up)
        return Process(popen, connection, scratch)


def _leave_with_parent(scratch: str) -> None:
    """Standard input ends when the parent does, by `kill -9` too, and even while a kernel hangs."""
    os.read(0, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def serve(connection: Connection, scratch: str) -> None:
    threading.Thread(target=_leave_with_parent, args=[scratch]).start()
    try:
        with suppress(Exception):  # the first call meets the same error, and reports it
            connection.recv()()
        while True:
            function, arguments = connection.recv()
            try:
                answer: tuple[Any, Exception | None] = (function(*arguments), None)
            except Exception as error:
                answer = (None, error)
            connection.send(answer)
    except (EOFError, ConnectionError):
        pass
    finally:
        connection.close()


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), sys.argv[2])
