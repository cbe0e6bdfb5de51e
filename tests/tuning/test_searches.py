import gzip
import os
import re
import shutil
import threading
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from rich.progress import Progress

import cute_gemm
import tuner
from cute_gemm import Problem, winners
from cute_gemm.errors import UsageError
from cute_gemm.families import Space, default_config, families_for, kernel_source, parse_config
from cute_gemm.runtime import driver
from tests.samples import CLASSIC
from tests.tuning.fakes import GPU, PROBLEM, FakeGpu, install, runner, sweep
from tuner import defaults
from tuner.__main__ import main
from tuner.builder import Builder
from tuner.crew import Crew, timer
from tuner.gpu_worker import GpuWorker
from tuner.journal import Journal
from tuner.quick import SHORT_ROUNDS, final
from tuner.runner import RACE_ROUNDS, Runner
from tuner.trial import Status, Timing

LARGE = Problem(8192, 4096, 512, "bf16")


@pytest.fixture(autouse=True)
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))


class Launches(FakeGpu):
    """A band of 2 and a prefetch of 8 each save 5, and the cost model proposes neither."""

    def __init__(self):
        super().__init__()
        self.rounds = []

    def measure(self, problem, builds, rounds):
        self.rounds.append(rounds)
        return super().measure(problem, builds, rounds)

    def trial(self, built):
        knobs = built.config.knobs
        time = 30 - 5 * (knobs.get("band") == 2) - 5 * (knobs.get("dependent_launch") == "prefetch 8")
        errors = {"error": 2e-4, "cublas_error": 3e-4, "bound_used": 0.9}
        return replace(built.trial, status=Status.OK, latency=Timing(time, 0.2), cublas=Timing(40, 0.1), **errors)


def test_quick_combines_launches_on_few_kernels_and_matmul_gets_its_winner(tmp_path, monkeypatch):
    install(monkeypatch, Launches)
    result = tuner.tune(LARGE, quick=True, out=tmp_path)
    assert (result.best.band, result.best.prefetch) == (2, 8)
    assert winners.stored(LARGE, GPU) == result.best
    kernels = {kernel_source(parse_config(name), LARGE.form, GPU) for name in result.findings.trials}
    assert len(kernels) == defaults.QUICK_KERNELS
    text = (result.folder / "report.md").read_text()
    assert all(words in text for words in ("2.00x the speed of cuBLAS", "## Finalists", "--dtype bf16 --quick\n"))


def test_quick_gives_losers_one_short_round_and_resumes_with_none(tmp_path, monkeypatch):
    gpu = Launches()
    install(monkeypatch, lambda: gpu)
    first = tuner.tune(LARGE, quick=True, trials=4, out=tmp_path)
    short = [
        name for call, rounds in zip(gpu.calls, gpu.rounds, strict=True) if rounds == SHORT_ROUNDS for name in call
    ]
    assert sorted(short) == sorted(first.findings.trials)
    assert (gpu.calls[-1], gpu.rounds[-1]) == ([first.best.name, default_config(LARGE, GPU).name], RACE_ROUNDS)
    assert gpu.rounds.count(RACE_ROUNDS) == 1
    gpu.calls.clear()
    assert tuner.tune(LARGE, quick=True, trials=4, out=tmp_path).findings == first.findings
    assert gpu.calls == []


def test_quick_keeps_to_the_options_and_passes_over_finalists_that_fail_again(tmp_path, monkeypatch):
    class Flaky(Launches):
        def trial(self, built):
            again = self.rounds[-1] > SHORT_ROUNDS and built.config.prefetch == 8
            return replace(built.trial, status=Status.WRONG, reason="now and then") if again else super().trial(built)

    install(monkeypatch, Flaky)
    result = tuner.tune(LARGE, quick=True, family="hopper", stages=3, out=tmp_path)
    assert (result.best.band, set(result.trials["stages"])) == (2, {3})
    assert result.best.prefetch != 8


def test_finalists_that_no_longer_build_drop_out(monkeypatch):
    (ours := runner(Journal(), FakeGpu())).try_all([parse_config(CLASSIC)], "")
    monkeypatch.setattr(type(parse_config(CLASSIC)), "rejection", lambda *_: "no longer")
    assert final(ours) == []
    assert ours.trials[CLASSIC].failed


def test_exhaustive_says_how_long_it_will_take_and_tries_every_sensible_config(tmp_path, monkeypatch, capsys):
    install(monkeypatch, Launches)
    result = tuner.tune(LARGE, exhaustive=True, out=tmp_path)
    sensible = [
        c for f in families_for(LARGE) for c in f.sensible(LARGE, GPU, Space()) if not c.rejection(LARGE.form, GPU)
    ]
    assert {result.findings.trials[config.name].conflict_ways for config in sensible} == {1}
    assert {config.family for config in sensible} == {"multistage", "hopper", "tiny"}
    count = re.search(r"has (\d+) sensible configs: \1 to try.*Expected time: \d+ ", capsys.readouterr().err)[1]
    assert 300 < len(sensible) <= int(count) <= len(sensible) + 1 < 1000  # with the untuned choice
    assert re.search(r"`--quick`, replayed on these times +\| 0\.0%", (result.folder / "report.md").read_text())


def test_each_device_times_its_share_and_one_holds_the_races(tmp_path):
    both = threading.Barrier(2, timeout=30)

    class Together(FakeGpu):
        def measure(self, problem, builds, rounds):
            if not self.calls:
                both.wait()
            self.raced = rounds == RACE_ROUNDS or (bool(self.calls) and self.raced)
            return super().measure(problem, builds, rounds)

    first, second = Together(), Together()
    findings = sweep(tmp_path, first, second)
    assert (first.raced, second.raced, findings.confirmation.timing.median) == (True, False, 40)
    assert len(names := [name for call in second.calls for name in call]) == len(set(names)) > 0


@pytest.mark.parametrize(("visible", "own"), [(None, "1"), ("4,GPU-abc,6", "GPU-abc"), ("4", "")])
def test_a_timing_worker_sees_only_its_own_device(visible, own, monkeypatch):
    monkeypatch.setattr("tuner.crew._load_torch", object)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with closing(timer(1)) as worker:
        assert worker.call(os.getenv, "CUDA_VISIBLE_DEVICES", timeout=30) == own


@pytest.mark.parametrize(("devices", "cause"), [([0, 2], "no CUDA device 2"), ([0, 1], "different GPUs")])
def test_devices_must_exist_and_be_of_one_model(devices, cause, monkeypatch):
    monkeypatch.setattr(driver, "why_no_gpu", lambda: None)
    monkeypatch.setattr(driver, "device_count", lambda: 2)
    monkeypatch.setattr(driver, "read_gpu", [GPU, replace(GPU, name="another")].__getitem__)
    with pytest.raises(UsageError, match=cause):
        driver.target_gpu(None, devices)


def test_a_report_is_rebuilt_elsewhere_from_its_results_alone(tmp_path, monkeypatch, capsys):
    install(monkeypatch, FakeGpu)
    folder = tuner.tune(PROBLEM, trials=6, tile="128x128x64", stages="3,4", out=tmp_path).folder
    (copy := tmp_path / "copy").mkdir()
    assert main(["report", str(copy)]) == 2
    path = shutil.copy(folder / "results.json.gz", copy / "results.json.gz")
    assert main(["report", str(copy)]) == 0
    assert all((copy / name).read_text() == (folder / name).read_text() for name in ("report.md", "trials.csv"))

    whole = gzip.decompress(path.read_bytes())
    for damaged, cause in (
        (gzip.compress(whole.replace(b'"format":1', b'"format":2')), "its format is 2"),
        (gzip.compress(whole.replace(b'"median"', b'"mean"')), "median"),
        (path.read_bytes()[:-100], "cannot read"),
    ):
        path.write_bytes(damaged)
        assert main(["report", str(copy)]) == 2
        assert cause in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.gpu
def test_a_real_quick_search_gives_matmul_a_winner_that_runs(tmp_path):
    problem = Problem(24, 1000, 1032, "bf16")
    result = tuner.tune(problem, quick=True, trials=3, devices="0", out=tmp_path)
    assert set(result.trials["status"]) == {"ok"}
    assert winners.choose(problem, result.gpu).name in result.adoption + result.best.name
    a, w = (torch.randint(-3, 4, (rows, 1032), device="cuda", dtype=torch.bfloat16) for rows in (24, 1000))
    assert torch.equal(cute_gemm.matmul(a, w.T), cute_gemm.reference.matmul(a, w.T))


@pytest.mark.gpu
def test_real_workers_share_a_sweep_that_goes_on_past_planted_kernels(monkeypatch):
    """With one card, both workers take turns on it."""
    planted = {
        2: ("#error planted", Status.BUILD_FAILED),
        3: ("if (blockIdx.x == 0) return;", Status.WRONG),
        4: ("args.c.data[1ll << 42] = {};", Status.FAULT),
        5: ("", Status.OK),
        6: ("", Status.OK),
    }

    def source(config, form, gpu):
        return kernel_source(config, form, gpu).replace(
            "multistage_gemm<", f"\n{planted[config.stages][0]}\nmultistage_gemm<"
        )

    monkeypatch.setattr("tuner.builder.kernel_source", source)
    configs = [replace(parse_config(CLASSIC), stages=stages) for stages in planted]
    with (
        closing(Crew()) as crew,
        closing(Builder(driver.read_gpu(0), crew.compilers)) as builder,
        closing(GpuWorker(0)) as first,
        closing(GpuWorker(driver.device_count() - 1)) as second,
    ):
        runner = Runner(Problem(512, 512, 512), builder, [first, second], Journal(), Progress(disable=True))
        runner.try_all(configs, "")
    assert [runner.journal.trials[config.name].status for config in configs] == [each for _, each in planted.values()]
