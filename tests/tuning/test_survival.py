import random
import resource
import signal
import subprocess
from contextlib import closing
from dataclasses import replace
from functools import partial

import pandas as pd
import psutil
import pytest

from cute_gemm import Problem
from cute_gemm.errors import UsageError
from cute_gemm.families import FAMILIES, Space, kernel_source, parse_config
from cute_gemm.runtime import cache
from cute_gemm.runtime.compiler import Binary
from tests.samples import CLASSIC, LARGE
from tests.tuning.fakes import GPU, PROBLEM, FakeGpu, sweep
from tests.tuning.processes import SWEEP, alive, rehearse, start, timed, wait_until
from tuner import tune
from tuner.builder import Builder
from tuner.crew import Crew
from tuner.journal import digest
from tuner.provenance import identity_parts
from tuner.trial import Status
from tuner.worker import child_environment


def journalled(out):
    return sum(path.read_bytes().count(b'"trial":') for path in out.glob("*/study/*.journal"))


@pytest.mark.parametrize(("blow", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_same_command_resumes_with_no_trial_lost_or_repeated(blow, status, tmp_path):
    first, second, command = tmp_path / "first", tmp_path / "second", [*SWEEP, "--out", tmp_path]
    with rehearse(first, *command, stall_after=10) as process:
        wait_until(lambda: first.with_suffix(".stalled").exists() and journalled(tmp_path) == len(timed(first)))
        process.send_signal(blow)
        assert "Traceback" not in process.communicate(timeout=60)[0]
    assert process.returncode == status
    with rehearse(second, *command) as process:
        assert process.wait() == 0
    table = pd.read_csv(next(tmp_path.glob("*/trials.csv")))
    assert sorted(timed(first) + timed(second)) == sorted(table["config"][table["status"] == "ok"])


def test_a_full_disk_is_one_line_and_the_same_command_resumes(tmp_path):
    first, second, command = tmp_path / "first", tmp_path / "second", [*SWEEP, "--out", tmp_path]
    full = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (30_000, 30_000))
    with rehearse(first, *command, preexec_fn=full) as process:
        assert process.communicate()[0].strip().splitlines() == ["tuner: [Errno 27] File too large"]
    kept = next(tmp_path.glob("*/study/*.journal")).read_text().rpartition("\n")[0].count('"trial":')
    with rehearse(second, *command) as process:
        assert process.wait() == 0
    table = pd.read_csv(next(tmp_path.glob("*/trials.csv")))
    assert kept > 5
    assert sorted(timed(first)[:kept] + timed(second)) == sorted(table["config"][table["status"] == "ok"])


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_real_sweep_leaves_no_process_and_no_temporary_file_behind(blow, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    environment = child_environment() | {"TMPDIR": str(scratch), "CUTE_GEMM_CACHE": str(tmp_path / "cache")}
    with start("-m", "tuner", "--arch", "sm_80", "--trials", 500, "--out", tmp_path, env=environment) as process:
        wait_until(lambda: list(scratch.glob("*/cute-gemm-pch-*")))  # NVRTC is at work
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(blow)
        process.wait(30)
    assert workers
    wait_until(lambda: not alive(workers), seconds=10)
    assert not list(scratch.iterdir())


def test_a_kernel_that_does_not_build_is_recorded_and_the_sweep_goes_on(tmp_path, monkeypatch, no_gpu):
    def planted(config, form, gpu):
        return "#error planted\n" if config.stages == 4 else kernel_source(config, form, gpu)

    monkeypatch.setattr("tuner.builder.kernel_source", planted)
    pins = {"tile": "64x64x32", "warps": "2x2", "permutation": "32x32x16", "swizzle": "2,3,3", "swizzle_c": "2,3,3"}
    table = tune(PROBLEM, stages="3,4", arch="sm_86", out=tmp_path, **pins).trials.set_index("stages")
    assert table["status"].to_dict() == {3: "compiled", 4: "build_failed"}
    assert "planted" in table["reason"][4]


def test_a_cache_that_cannot_be_written_is_no_fault_of_the_config(tmp_path, monkeypatch):
    (blocker := tmp_path / "file").touch()
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(blocker))
    monkeypatch.setattr("tuner.builder.kernel_source", lambda *_: "")
    with closing(Crew()) as crew, closing(Builder(GPU, crew.compilers)) as builder, pytest.raises(NotADirectoryError):
        builder.submit(parse_config(CLASSIC), PROBLEM).result()


def test_launches_and_problems_that_share_a_kernel_compile_it_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path))
    config = parse_config(LARGE)
    bands = FAMILIES["hopper"].variations(config, large := Problem(8192, 8192, 64), GPU, Space())["band"]
    with closing(Crew()) as crew, closing(Builder(GPU, crew.compilers)) as builder:
        futures = [builder.submit(each, problem) for each in bands for problem in (PROBLEM, large)]
        trials = [future.result().trial for future in futures]
    assert {trial.status for trial in trials} == {Status.COMPILED}
    assert [bool(trial.compile_s) for trial in trials] == [True] + [False] * 9


def test_a_cache_entry_with_any_damage_is_right_or_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "compile_source", lambda *_, **__: Binary(b"the cubin", "the log", 1.0))
    cache.compile_cached("source", "sm_90a")
    (entry,) = tmp_path.glob("*/*.zip")
    whole, generator = entry.read_bytes(), random.Random(0)
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + generator.randbytes(1) + whole[at + 1 :]):
            entry.write_bytes(damaged)
            binary = cache.compile_cached("source", "sm_90a")
            assert (binary.cubin, binary.log) == (b"the cubin", "the log")


def test_a_damaged_journal_is_named_and_kept(tmp_path):
    sweep(tmp_path, FakeGpu())
    (path,) = tmp_path.glob("study/*.journal")
    path.write_bytes(damaged := path.read_bytes().replace(b'"op_code"', b"\0", 5))
    with pytest.raises(UsageError, match=r"is damaged .* --fresh"):
        sweep(tmp_path, FakeGpu())
    assert path.read_bytes() == damaged


def test_another_gpu_model_template_or_compiler_is_another_study(monkeypatch):
    versions = {"NVRTC": "13.0", "Python": "3.11.1"}
    ours = digest(identity_parts(GPU, versions))
    assert digest(identity_parts(replace(GPU, memory_bytes=1), versions | {"Python": "3.12.0"})) == ours
    others = [
        identity_parts(replace(GPU, name="H200"), versions),
        identity_parts(replace(GPU, sms=114), versions),
        identity_parts(GPU, versions | {"NVRTC": "13.1"}),
    ]
    monkeypatch.setattr("cute_gemm.runtime.compiler.fingerprint", lambda: "an edited template")
    assert ours not in map(digest, [*others, identity_parts(GPU, versions)])


HANG = """
import sys
from dataclasses import replace
from cute_gemm import Problem
from cute_gemm.families import kernel_source, parse_config
from cute_gemm.runtime.compiler import compile_source
from cute_gemm.runtime.driver import read_gpu
from tuner.builder import build_here
from tuner.gpu_worker import GpuWorker
problem, config, gpu = Problem(512, 512, 512), parse_config(sys.argv[1]), read_gpu(0)
source = kernel_source(config, problem.form, gpu)
source = source.replace("multistage_gemm<", "while (args.c.rows > 0) __nanosleep(1000); multistage_gemm<")
built = replace(build_here(config, problem, gpu), binary=compile_source(source, gpu.target))
worker = GpuWorker(0)
worker.prepare(problem)
print("launching", flush=True)
worker.measure(problem, [built], 3)
"""


@pytest.mark.gpu
def test_a_worker_with_a_hanging_kernel_leaves_with_its_parent():
    with start("-c", HANG, CLASSIC) as process:
        assert process.stdout.readline() == "launching\n"
        workers = psutil.Process(process.pid).children(recursive=True)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3)
        process.kill()
    assert workers
    wait_until(lambda: not alive(workers), seconds=30)
