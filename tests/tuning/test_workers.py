import os
import signal
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from cute_gemm import Problem
from cute_gemm.errors import CudaError, SetupError, UsageError
from cute_gemm.families import parse_config
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.runtime.compiler import compile_source
from cute_gemm.runtime.driver import read_gpu
from cute_gemm.runtime.gpu import Gpu
from tests.samples import CLASSIC
from tuner.builder import Built, build_here
from tuner.gpu_worker import GpuWorker
from tuner.limits import input_sets, least_possible_us, require_memory
from tuner.trial import Status, Timing, Trial
from tuner.worker import Worker, WorkerDiedError


def test_a_worker_returns_results_and_errors_and_is_replaced_when_it_dies_or_hangs():
    worker = Worker()
    first = worker.call(os.getpid, timeout=30)
    with pytest.raises(ValueError, match="invalid literal"):
        worker.call(int, "x", timeout=30)
    assert worker.call(os.getpid, timeout=30) == first != os.getpid()
    with pytest.raises(WorkerDiedError, match="status 3"):
        worker.call(os._exit, 3, timeout=30)
    second = worker.call(os.getpid, timeout=30)
    with pytest.raises(TimeoutError):
        worker.call(time.sleep, 100, timeout=0.1)
    third = worker.call(os.getpid, timeout=30)
    worker.stop()
    for pid in (first, second, third):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_any_failure_of_work_on_the_gpu_is_one_line_and_replaces_the_worker(monkeypatch):
    monkeypatch.setattr("tuner.gpu_worker.device_uuid", lambda _: "none")
    with closing(GpuWorker(0)) as worker:
        first = worker.run(os.getpid, timeout=30)
        with pytest.raises(CudaError, match=r"^KeyError: 'absent'$"):
            worker.run({}.pop, "absent", timeout=30)
        assert worker.run(os.getpid, timeout=30) != first


def test_a_worker_that_is_killed_from_outside_blames_no_config():
    with closing(Worker()) as worker, pytest.raises(SetupError, match="was killed"):
        worker.call(signal.raise_signal, signal.SIGKILL, timeout=30)


@pytest.mark.parametrize(
    ("faults", "statuses", "last"),
    [
        (lambda names: "b" in names, ["ok", "fault", "ok"], ["a", "c"]),
        (lambda names: len(names) > 1, ["fault"] * 3, ["c"]),
    ],
)
def test_a_fault_in_a_batch_is_traced_or_else_counts_against_all(faults, statuses, last, monkeypatch):
    calls = []

    def call(self, function, problem, builds, rounds, timeout):
        calls.append([built.trial.config for built in builds])
        if faults(calls[-1]):
            raise CudaError("an illegal address")
        return [replace(built.trial, status=Status.OK) for built in builds]

    monkeypatch.setattr("tuner.gpu_worker.device_uuid", lambda _: "none")
    monkeypatch.setattr("tuner.gpu_worker.read_gpu", lambda _: Gpu.typical("sm_90"))
    monkeypatch.setattr(GpuWorker, "prepare", lambda *_: None)
    monkeypatch.setattr(GpuWorker, "_call", call)
    builds = [Built(None, Trial(name, Status.COMPILED)) for name in "abc"]
    assert [trial.status for trial in GpuWorker(0).measure(Problem(8, 8, 8), builds, 3)] == statuses
    assert calls[-1] == last


def test_a_worker_is_replaced_and_prepared_again_after_many_configs(monkeypatch):
    pids = []

    def call(self, function, problem, *builds, timeout):
        pids.append((bool(builds), self._worker.call(os.getpid, timeout=30)))

    monkeypatch.setattr("tuner.gpu_worker.device_uuid", lambda _: "none")
    monkeypatch.setattr("tuner.gpu_worker.read_gpu", lambda _: Gpu.typical("sm_90"))
    monkeypatch.setattr(GpuWorker, "_call", call)
    with closing(GpuWorker(0, Worker())) as worker:
        for _ in range(3):
            worker.measure(Problem(8, 8, 8), [None] * 400, 3)
    first, second = dict.fromkeys(pid for _, pid in pids)
    assert pids == [(False, first), (True, first), (True, first), (False, second), (True, second)]


def test_closing_does_not_wait_for_another_jobs_turn(monkeypatch):
    monkeypatch.setattr("tuner.gpu_worker.device_uuid", lambda _: "none")
    ours, theirs = GpuWorker(0), GpuWorker(0)
    with ThreadPoolExecutor() as threads, theirs._turn:
        waiting = threads.submit(ours.run, os.getpid, timeout=30)
        ours.close()
        assert isinstance(waiting.exception(10), CancelledError)


def test_a_batch_counts_against_the_memory():
    h100 = Gpu.typical("sm_90")
    require_memory(Problem(4096, 4096, 4096, batch=8), h100)
    with pytest.raises(UsageError, match="batch 1000 fp16 takes"):
        require_memory(Problem(4096, 4096, 4096, batch=1000), h100)


def test_input_sets_outgrow_twice_the_l2_up_to_512():
    h100 = Gpu.typical("sm_90")
    assert [input_sets(Problem(*shape), h100) for shape in [(8, 8, 8), (81920, 256, 256), (8192,) * 3]] == [512, 2, 1]


@pytest.mark.parametrize(
    ("shape", "cublas_us"), [((81920, 256, 256), 34.6), ((4096,) * 3, 177.1), ((1, 4096, 4096), 15.4)]
)
def test_the_floor_lies_below_what_cublas_takes_on_an_h100_but_not_far(shape, cublas_us):
    assert cublas_us / 3 < least_possible_us(Problem(*shape), Gpu.typical("sm_90")) < cublas_us


@pytest.mark.gpu
def test_a_time_below_the_hardwares_floor_is_a_fault(monkeypatch):
    from tuner.measure.rig import Rig

    problem = Problem(2048, 2048, 2048)
    monkeypatch.setattr("tuner.measure.timing.Stopwatch.time", lambda *_: ([Timing(0.5, 0)], Timing(30, 0), None))
    (trial,) = Rig(problem, 0).measure([build_here(parse_config(CLASSIC), problem, read_gpu(0))], 3)
    assert (trial.status, trial.latency) == (Status.IMPLAUSIBLE, None)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("planted", "status"),
    [
        ("if (blockIdx.x == 0) return;", Status.WRONG),
        ("args.c.data[1ll << 42] = {};", Status.FAULT),
        ("while (args.c.rows > 0) __nanosleep(1000);", Status.TIMEOUT),
    ],
)
def test_a_bad_kernel_is_recorded_and_the_next_one_is_measured(planted, status, monkeypatch):
    monkeypatch.setattr("tuner.gpu_worker.BASE_SECONDS", 10)
    problem, config, gpu = Problem(512, 512, 512), parse_config(CLASSIC), read_gpu(0)
    good = build_here(config, problem, gpu)
    source = MULTISTAGE.source(config, problem.form, gpu).replace("multistage_gemm<", f"{planted} multistage_gemm<")
    with closing(GpuWorker(0)) as worker:
        (bad,) = worker.measure(problem, [replace(good, binary=compile_source(source, gpu.target))], 3)
        (after,) = worker.measure(problem, [good], 3)
    assert (bad.status, bad.latency, after.status) == (status, None, Status.OK)
    assert bad.reason
