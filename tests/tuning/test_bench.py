from dataclasses import replace
from datetime import date

import pandas as pd
import pytest
from rich.progress import Progress

from cute_gemm import Problem
from tests.tuning.fakes import GPU, FakeBuilder
from tuner.__main__ import main
from tuner.bench.cases import read_groups
from tuner.bench.contest import Contest
from tuner.bench.report import write_report
from tuner.bench.result import Benchmark
from tuner.trial import Status, Timing

# cuBLAS's time; ours is 10 at best.
CASES = {Problem(2048, 2048, 512): 40, Problem(16, 4096, 4096): 10.1, Problem(64, 64, 64): 5, Problem(8, 8, 8): None}


class FakeGpu:
    """Three stages are fastest, dependent launch saves 2, and nothing is right at 8x8x8."""

    def prepare(self, problem):
        pass

    def measure(self, problem, builds, rounds):
        if CASES[problem] is None:
            return [replace(built.trial, status=Status.WRONG, reason="all wrong") for built in builds]
        times = (
            10 + abs(b.config.knobs.get("stages", 9) - 3) + 2 * (not b.config.entries[0].dependent) for b in builds
        )
        return [
            replace(built.trial, status=Status.OK, latency=Timing(time, 0.2), cublas=Timing(CASES[problem], 0.1))
            for built, time in zip(builds, times, strict=True)
        ]


def contest(gpu, problems):
    return dict(Contest(FakeBuilder(), gpu, Progress(disable=True)).run(dict.fromkeys(problems, 6)))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    outcomes = contest(FakeGpu(), CASES)
    folder = tmp_path_factory.mktemp("bench")
    result = Benchmark(GPU, "fp16", {"dense": list(CASES)}, outcomes, 6, folder, "bench", {}, date.today())
    write_report(result)
    return result


def test_a_neighbour_can_win_and_is_timed_without_dependent_launch_too(result):
    outcome = result.outcomes[Problem(2048, 2048, 512)]
    assert (outcome.tuned.latency.median, outcome.serial.latency.median) == (10, 12)
    assert outcome.untuned.latency.median > 10


def test_the_report_gives_the_geometric_mean_and_losses_as_plainly_as_wins(result):
    text = (result.folder / "report.md").read_text()
    assert "1.26x the speed of cuBLAS, as a geometric mean" in text  # the cube root of 4 x 1.01 x 0.5
    assert "1 won, 1 tied, 1 lost and 1 failed. The worst is 64x64x64, at 0.50x." in text
    assert all(cell in text for cell in ("0.50x, **a loss**", "1.01x, a tie", "**failed**", "`all wrong`"))
    assert (result.folder / "dense.png").read_bytes().startswith(b"\x89PNG")


def test_a_cases_limit_follows_from_the_best_rates_of_the_run(result):
    table = pd.read_csv(result.folder / "cases.csv")
    assert table["bound"][:3].tolist() == ["tensor cores", "memory", "launch"]
    assert table["limit_us"][:3].tolist() == [10, 10, 5]
    assert table.iloc[3][["latency_us", "ratio", "limit_us"]].isna().all()


def test_a_default_config_that_is_wrong_only_once_stays_failed():
    class Flaky(FakeGpu):
        first = True

        def measure(self, problem, builds, rounds):
            trials = super().measure(problem, builds, rounds)
            if self.first:
                trials[0], self.first = replace(builds[0].trial, status=Status.WRONG), False
            return trials

    (outcome,) = contest(Flaky(), [Problem(2048, 2048, 512)]).values()
    assert outcome.untuned is None
    assert sum(trial.status is Status.WRONG for trial in outcome.tried) == 1


def test_an_interrupted_run_reports_the_cases_that_it_finished(result, tmp_path, monkeypatch):
    def run(*_):
        yield from list(result.outcomes.items())[:1]
        raise KeyboardInterrupt

    monkeypatch.setattr("tuner.bench.target_gpu", lambda _: (GPU, None))
    monkeypatch.setattr("tuner.gpu_worker.device_uuid", lambda _: "none")
    monkeypatch.setattr(Contest, "run", run)
    assert main(["bench", "--shape", "2048x2048x512", "64x64x64", "--dtype", "fp16", "--out", str(tmp_path)]) == 130
    assert "1 won and 1 did not finish" in next(tmp_path.glob("*/report.md")).read_text()


def test_groups_and_shapes_choose_the_cases():
    assert [len(cases) for cases in read_groups([], [], "bf16").values()] == [20]
    assert read_groups([], ["8x16x24", "8X16X24"], "fp16") == {"given": [Problem(8, 16, 24)]}
    assert list(read_groups(["Dense"], ["8x8x8"], "fp16")) == ["dense", "given"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("sparse", 2, "there is dense"),
        ("--shape 8x9x8", 2, "multiple of 8"),
        ("--trials 0", 2, "1 or"),
        ("", 1, "no GPU"),
    ],
)
def test_what_cannot_run_is_one_line_and_writes_nothing(arguments, status, cause, capsys, tmp_path, no_gpu):
    assert main(["bench", *arguments.split(), "--out", str(tmp_path)]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_a_real_benchmark_times_its_case_beside_cublas(tmp_path):
    assert main(["bench", "--shape", "200x264x520", "--trials", "2", "--out", str(tmp_path)]) == 0
    (row,) = pd.read_csv(next(tmp_path.glob("*/cases.csv"))).to_dict("records")
    assert row["ratio"] == pytest.approx(row["cublas_us"] / row["latency_us"], rel=1e-4)
    assert row["limit_us"] <= row["latency_us"]
