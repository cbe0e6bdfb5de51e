"""A job's worker processes. This module imports nothing heavy, so that they start while the rest of the tuner loads."""

import gc
import os
import re
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

from cute_gemm.errors import UsageError
from tuner.worker import Worker

MAX_COMPILERS = 32  # each holds its own precompiled headers
MAX_DEVICES = 16
DEVICE = 0  # in a timing worker, which sees only its own GPU


def parse_devices(devices: int | str | Iterable[int]) -> tuple[int, ...]:
    text = str(devices) if isinstance(devices, int | str) else ",".join(map(str, devices))
    parts = re.split(r"\s*,\s*", text.strip())
    if len(parts) > MAX_DEVICES or not all(re.fullmatch("[0-9]{1,3}", part) for part in parts):
        raise UsageError(f"--devices takes up to {MAX_DEVICES} CUDA device numbers, such as 0,1; not {text!r}")
    return tuple(dict.fromkeys(map(int, parts)))


def compiler() -> Worker:
    return Worker(_load_compiler)


def timer(device: int) -> Worker:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    own = str(device) if visible is None else "".join(visible.split(",")[device : device + 1])
    # Choosing cuBLASLt prints a notice into the progress bar.
    return Worker(_load_torch, {"CUDA_VISIBLE_DEVICES": own, "TORCH_CPP_LOG_LEVEL": "ERROR"})


class Crew:
    """One timing worker a device, and one compiler a core."""

    def __init__(self, devices: Sequence[int] = ()) -> None:
        self.timers = {device: timer(device) for device in devices}
        self.compilers = [compiler() for _ in range(min(MAX_COMPILERS, len(os.sched_getaffinity(0))))]

    def start(self, compilers: int | None = None) -> None:
        """The timers first, since torch loads slowest. Compilers beyond `compilers` start only if they are needed."""
        for worker in [*self.timers.values(), *self.compilers[:compilers]]:
            worker.start()

    def close(self) -> None:
        workers = [*self.timers.values(), *self.compilers]
        with ThreadPoolExecutor(len(workers)) as threads:
            list(threads.map(Worker.close, workers))


def _load_compiler() -> None:
    os.nice(10)  # the GPU should never wait for a core
    from cute_gemm.runtime.compiler import compile_source

    compile_source("", "sm_80")  # NVRTC loads its libraries on a first use


def _load_torch() -> None:
    gc.disable()  # an import makes many objects and no garbage
    try:
        threading.Thread(target=_open_context).start()
        import_module("tuner.measure.rig")
    finally:
        gc.freeze()
        gc.enable()


def _open_context() -> None:
    """The driver works while torch is imported."""
    with suppress(Exception):
        from cuda.bindings import driver

        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(DEVICE)
