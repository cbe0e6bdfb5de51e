"""The groups that call `cute_gemm`'s functions as a user would, in a worker that has tuned nothing."""

import os
import tempfile
from collections.abc import Iterator, Sequence

from rich.progress import Progress

from cute_gemm.errors import CudaError
from cute_gemm.problem import Problem
from tuner.bench.cases import MODEL, STANDALONE
from tuner.bench.figures import Dequantized, Figures
from tuner.crew import DEVICE
from tuner.gpu_worker import GpuWorker

TIMEOUT_SECONDS = 300  # a group compiles its kernels, and on one core that is most of its time


def run_groups(
    names: Sequence[str], dtype: str, worker: GpuWorker, progress: Progress
) -> Iterator[tuple[str, Figures]]:
    worker.clear()  # the products' operands and torch.compile's threads go with it
    with tempfile.TemporaryDirectory(prefix="cute-gemm-bench-") as cache:
        for name in names:
            task = progress.add_task(f"Timing {name}", total=1)
            try:
                figures = worker.run(_measure, name, dtype, cache, timeout=TIMEOUT_SECONDS)
            except CudaError as error:
                figures = Figures(crash=str(error))
            progress.advance(task)
            yield name, figures


def dequantizing(problem: Problem, worker: GpuWorker) -> Dequantized:
    try:
        return worker.run(_dequantize, problem, timeout=TIMEOUT_SECONDS)
    except CudaError as error:
        return Dequantized(problem, failure=str(error))


def _dequantize(problem: Problem) -> Dequantized:
    from tuner.measure.dequantizing import measure

    return measure(problem, DEVICE)


def _measure(name: str, dtype: str, cache: str) -> Figures:
    os.environ["CUTE_GEMM_CACHE"] = cache  # an empty one, so that no stored winner plays a part
    from tuner.measure import calls, model, standalone  # here, so that only the worker pays for torch
    from tuner.measure.rig import use_device

    use_device(DEVICE)
    if name in STANDALONE:
        return standalone.measure(name, dtype, DEVICE)
    return model.measure(dtype, DEVICE) if name == MODEL else calls.measure(dtype, DEVICE)
