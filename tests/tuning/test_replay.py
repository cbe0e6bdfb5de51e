"""The searches and the cost model, on exhaustive H100 sweeps of shapes that the model was not fitted to."""

import shutil
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import pytest

from cute_gemm.errors import SetupError
from cute_gemm.families import default_config
from cute_gemm.runtime.compiler import Binary
from tests.tuning.fakes import FakeGpu
from tuner import defaults
from tuner.__main__ import main
from tuner.bench import tuning
from tuner.replay import Recording, judge
from tuner.result import Result
from tuner.stored import load
from tuner.trial import Rival, Status, Timing

RECORDED = Path(__file__).parents[1] / "data" / "exhaustive"


@pytest.fixture(scope="module")
def recordings():
    return {folder.name: load(folder, Result) for folder in sorted(RECORDED.iterdir())}


@pytest.fixture(scope="module")
def judgements(recordings):
    return list(map(judge, recordings.values()))


def test_the_quick_winner_is_within_2_percent_on_average_and_5_at_worst(judgements):
    slowdowns = [each.quick for each in judgements]
    assert len(slowdowns) == 9
    assert geometric_mean(slowdowns) <= 1.02
    assert max(slowdowns) <= 1.05


def test_a_search_of_one_kernel_would_miss_that(recordings, monkeypatch):
    monkeypatch.setattr(defaults, "QUICK_KERNELS", 1)
    assert judge(recordings["5120x2560x3072-bf16"]).quick > 1.02


def test_the_cost_model_ranks_and_predicts_shapes_that_it_has_not_seen(judgements):
    assert min(each.rank_correlation for each in judgements) > 0.6
    assert max(each.typical_error for each in judgements) < 0.15


def test_the_untuned_choice_is_near_the_best(recordings, judgements):
    def without_prefetch(result):
        """For a choice whose prefetch was not recorded, and so earns no credit."""
        return Recording(result).slowdown(replace(default_config(result.problem, result.gpu), prefetch=0).name)

    pairs = zip(recordings.items(), judgements, strict=True)
    slowdowns = {name: judged.untuned or without_prefetch(result) for (name, result), judged in pairs}
    assert geometric_mean(slowdowns.values()) < 1.12
    assert slowdowns["12x7168x5120-bf16"] < 1.06  # 1.18 with no prefetch


def test_a_report_is_rebuilt_from_another_machines_results(tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.report.pictures._shown", lambda *_: "")
    shutil.copytree(RECORDED / "384x640x448-bf16", tmp_path, dirs_exist_ok=True)
    assert main(["report", str(tmp_path)]) == 0
    text = (tmp_path / "report.md").read_text()
    assert text.startswith("# 384x640x448 bf16 on NVIDIA H100 80GB HBM3\n")
    assert "## The cost model and the quick search" in text


def test_the_benchmark_sets_the_tuners_side_by_side(recordings, tmp_path, monkeypatch, capsys):
    class Card(FakeGpu):
        clear = FakeGpu.close

        def enlist_rival(self, problem, caches):
            return Rival()

        def trial(self, built):
            return replace(built.trial, status=Status.OK, latency=Timing(10, 0.1), compiled=Timing(8, 0.1))

    def tune(problem, options, *_):
        return recordings.get(problem.slug, recordings["384x640x448-bf16"]), 4 if options == ["--quick"] else 100, 10**9

    gpu = recordings["384x640x448-bf16"].gpu
    monkeypatch.setattr("tuner.bench.run.target_gpu", lambda _: (gpu, None))
    monkeypatch.setattr("tuner.bench.run.GpuWorker", lambda _: Card())
    monkeypatch.setattr(tuning, "_tune", tune)
    monkeypatch.setattr(tuning, "_run", lambda *_: (10, 0))
    monkeypatch.setattr("tuner.builder.build", lambda *_: Binary(b"", "entry function 'gemm' Used 90 registers", None))
    assert main(["bench", "tuning", "--recorded", str(RECORDED), "--out", str(tmp_path)]) == 0
    assert "at most 40% of max-autotune's time. Against max-autotune's kernels, 6 lost." in capsys.readouterr().out
    (folder,) = tmp_path.iterdir()
    assert "0.80x, **a loss**" in (folder / "report.md").read_text()
    assert len(list(folder.glob("recorded/*/results.json.gz"))) == 6

    monkeypatch.setattr("tuner.bench.run.target_gpu", lambda _: (replace(gpu, sms=114), None))
    assert main(["bench", "tuning", "--recorded", str(RECORDED), "--out", str(tmp_path)]) == 2


def test_a_timed_process_reports_its_childrens_memory_and_its_failure():
    child = "import time; x = b'x' * 2**28; time.sleep(1)"
    hog = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    seconds, peak = tuning._run(["timeit", "-n1", "-r1", hog], {})
    assert seconds > 1
    assert peak > 2**28
    with pytest.raises(SetupError, match="No module named absent"):
        tuning._run(["absent"], {})
