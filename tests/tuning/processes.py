"""Starting the tuner as a process, and waiting for it to get somewhere."""

import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from tuner.worker import child_environment

SWEEP = ["--shape", "4096x256x256", "--stages", "3..5", "--tile", "128x128x32", "--warps", "2x2", "--trials", "40"]


@contextmanager
def start(*arguments, **options):
    options = {"env": child_environment(), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def rehearse(log, *arguments, stall_after=10**6, **options):
    return start("-m", "tests.tuning.rehearsal", log, stall_after, *arguments, **options)


def timed(log):
    return log.read_text().split() if log.exists() else []


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(lives, processes))
