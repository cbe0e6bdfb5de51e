from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import date

import pandas as pd
import pytest
from rich.progress import Progress

from cute_gemm import Problem
from cute_gemm.errors import CudaError
from cute_gemm.families import default_config
from cute_gemm.problem import FUSIONS
from cute_gemm.runtime.driver import read_gpu
from tests.tuning.fakes import GPU, FakeBuilder
from tuner.__main__ import main
from tuner.bench.cases import read_groups
from tuner.bench.contest import NO_SEARCH, Contest
from tuner.bench.figures import Dequantized, Errors, Figures, Race, Start
from tuner.bench.report import write_report
from tuner.bench.result import Benchmark
from tuner.builder import build_here
from tuner.gpu_worker import GpuWorker
from tuner.trial import Rival, Status, Timing

# cuBLAS's time; ours is 10 at best.
CASES = {Problem(2048, 2048, 512): 40, Problem(16, 4096, 4096): 10.1, Problem(64, 64, 64): 5, Problem(8, 8, 8): None}


class FakeGpu:
    """Dependent launch saves 2, a prefetch of 0 loses 1 on the largest case, and nothing is right at 8x8x8."""

    def prepare(self, problem):
        pass

    def measure(self, problem, builds, rounds):
        if CASES[problem] is None:
            return [replace(built.trial, status=Status.WRONG, reason="all wrong") for built in builds]
        slower = {"off": 2, "prefetch 0": problem.m == 2048}
        times = (10 + slower.get(built.config.knobs.get("dependent_launch", "off"), 0) for built in builds)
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

    monkeypatch.setattr("tuner.bench.run.target_gpu", lambda _: (GPU, None))
    monkeypatch.setattr("tuner.gpu_worker.device_uuid", lambda _: "none")
    monkeypatch.setattr(Contest, "run", run)
    assert main(["bench", "--shape", "2048x2048x512", "64x64x64", "--dtype", "fp16", "--out", str(tmp_path)]) == 130
    assert "1 won and 1 did not finish" in next(tmp_path.glob("*/report.md")).read_text()


class FakeCard:
    """We take 10, cuBLAS 40 and torch.compile 8, but it cannot build for a vocabulary. Our decode loses."""

    def __init__(self):
        self.races, self.enlisted, self.model = [], [], MODEL

    def prepare(self, problem):
        pass

    def close(self):
        pass

    clear = close

    def enlist_rival(self, problem):
        self.enlisted.append(problem)
        return Rival(failure="no C compiler") if problem.n == 50257 else Rival(contiguous=False, error=2e-3)

    def measure(self, problem, builds, rounds):
        compiled = Timing(8, 0.1) if problem in self.enlisted and problem.n != 50257 else None
        self.races.append((problem, [built.config for built in builds], compiled))
        times = {"latency": Timing(10, 0.2), "cublas": Timing(40, 0.1), "compiled": compiled}
        times["rival_as_given"] = compiled and Timing(12, 0.1)
        return [replace(built.trial, status=Status.OK, error=1e-3, cublas_error=2e-3, **times) for built in builds]

    def run(self, function, name, *_, timeout):
        if isinstance(name, Problem):
            return Dequantized(name, Timing(20, 1), Timing(18, 1), Timing(30, 1), "it differs" * (name.n == 24))
        if name == "calls":
            return Figures("", [], [Race("matmul", Timing(8, 1), Timing(11, 1))], [Start("the first call", 3, 0.1)])
        if isinstance(self.model, Exception):
            raise self.model
        return self.model


MODEL = Figures(
    "A GPT-2.",
    [Errors("logits", 1e-2, 1.1e-2)],
    [Race("prefill", Timing(100, 1), Timing(150, 1)), Race("decode", Timing(50, 1), Timing(40, 1))],
)


@pytest.fixture
def card(monkeypatch):
    card = FakeCard()
    monkeypatch.setattr("tuner.bench.run.target_gpu", lambda _: (GPU, None))
    monkeypatch.setattr("tuner.bench.run.GpuWorker", lambda _: card)
    monkeypatch.setattr("tuner.bench.run.Builder", lambda *_: FakeBuilder())
    monkeypatch.setattr("tuner.bench.run.probes", lambda *_: [])
    monkeypatch.setattr("tuner.bench.report._chart", lambda *_: None)
    return card


def test_odd_cases_meet_torch_compile_once_in_their_final_race(card, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.quick.other_launches", lambda *_: [])
    arguments = ["odd", "--shape", "9x9x9", "--layout", "nt", "--batch", "2", "--trials", "1"]
    assert main(["bench", *arguments, "--out", str(tmp_path)]) == 0
    assert [problem.shape for problem in card.enlisted] == ["4096x50257x768", "2047x2049x2051"]
    *earlier, last = (compiled for problem, _, compiled in card.races if problem.m == 2047)
    assert last
    assert not any(earlier)
    folder = tmp_path / "sm-90-bench-odd-given-bf16-NT-batch2"
    text = (folder / "report.md").read_text()
    assert "Against torch.compile the mean is 0.80x: 1 lost. torch.compile was not timed in 1 case." in text
    assert all(cell in text for cell in ("0.80x, **a loss**", "not contiguous", "`no C compiler`", "9x9x9 NT batch 2"))
    assert "bench odd --dtype bf16 --trials 1 --shape 9x9x9 --layout NT --batch 2\n" in text
    assert pd.read_csv(folder / "cases.csv")["compiled_ratio"].fillna(0).tolist() == [0, 0.8, 0]


def test_nf4_cases_face_bitsandbytes_and_each_weight_is_dequantised_once(card, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tuner.quick.other_launches", lambda *_: [])
    command = ["bench", "--op", "nf4", "--trials", "1", "--out", str(tmp_path), "--shape"]
    assert main([*command, "1x64x64", "64x64x64", "300x64x64"]) == 0
    assert [problem.m for problem in card.enlisted] == [1, 64, 300]
    printed = capsys.readouterr().out
    assert "Up to 256 rows, 0.80x (worst 0.80x) the speed of bitsandbytes; untuned 0.80x" in printed
    assert "scales alone, 1.20x" in printed
    assert "Up to 16 rows, 4.00x (worst 4.00x) the speed of cuBLAS" in printed
    assert "300x64x64 --op nf4\n" in next(tmp_path.glob("*/report.md")).read_text()
    assert pd.read_csv(next(tmp_path.glob("*/*dequantize.csv")))[["weight", "share"]].to_numpy().tolist() == [
        ["64x64", 0.9]
    ]
    assert main([*command, "1x24x64"]) == 1
    assert "Dequantising failed: it differs" in capsys.readouterr().out


def test_fused_cases_are_judged_against_the_faster_of_eager_torch_and_the_compiler(card, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tuner.quick.other_launches", lambda *_: [])
    card.model = Figures("", [], [Race("64x512", Timing(2, 0), Timing(3, 0), Timing(1, 0), items=64)])
    assert main(["bench", "fused", "--trials", "1", "--out", str(tmp_path)]) == 0
    assert {problem.op for problem in card.enlisted} == set(FUSIONS)
    assert "swiglu has 0.80x (worst 0.80x) the speed of torch, and untuned 0.80x" in capsys.readouterr().out
    text = (tmp_path / "sm-90-bench-fused-bf16" / "report.md").read_text()
    assert all(part in text for part in ("# Against torch", "0.80x, **a loss**", " 50% ", " 31.25 ", "bench fused --d"))


@pytest.mark.parametrize("groups", [["fused"], ["nf4", "nf4_other"], []])
def test_an_interrupt_before_some_groups_began_still_leaves_a_report(groups, card, tmp_path, monkeypatch):
    def measure(problem, builds, rounds):
        if card.races and problem != card.races[0][0]:
            raise KeyboardInterrupt
        return FakeCard.measure(card, problem, builds, rounds)

    monkeypatch.setattr(card, "measure", measure)
    assert main(["bench", *groups, "--trials", "1", "--out", str(tmp_path)]) == 130
    assert pd.read_csv(next(tmp_path.glob("*/cases.csv")))["latency_us"].count() == 1
    assert "did not finish" in next(tmp_path.glob("*/report.md")).read_text()


def test_an_interrupt_after_the_probes_alone_replaces_no_report(result, card, tmp_path, monkeypatch):
    def run(*_):
        yield Problem(1, 8, 8), next(iter(result.outcomes.values()))
        raise KeyboardInterrupt

    monkeypatch.setattr(Contest, "run", run)
    assert main(["bench", "--shape", "64x64x64", "--out", str(tmp_path / "out")]) == 130
    assert not list(tmp_path.glob("out/*/*"))


def test_a_case_with_no_search_times_only_the_cost_models_choice_once():
    card, problem = FakeCard(), Problem(520, 264, 72, "bf16", "TT")
    ((_, outcome),) = Contest(FakeBuilder(), card, Progress(disable=True)).run({problem: NO_SEARCH})
    assert card.races == [(problem, [default_config(problem, GPU)], None)]
    assert outcome.untuned.config == default_config(problem, GPU).name


def test_the_untuned_cases_are_aligned_spread_widely_and_always_the_same():
    cases = read_groups(["untuned"], [], "bf16")["untuned"]
    assert cases == read_groups([], [], "bf16")["untuned"]
    assert Counter(case.layout for case in set(cases)) == {"TN": 8, "NN": 8, "NT": 7, "TT": 7}
    extents = sorted(extent for case in cases for extent in (case.m, case.n, case.k))
    assert all(extent % 8 == 0 for extent in extents)
    assert 8 <= extents[0] < 32 < 128 < extents[45] < 1024 < 4096 < extents[-1] <= 8192


def test_all_groups_share_one_report_in_a_short_folder(card, tmp_path, monkeypatch, capsys):
    cases = {name: [Problem(64, 64, 64, "bf16")] for name in ("dense", "odd", "batched")}
    cases |= {"untuned": [Problem(8, 8, 8, "bf16", "TT")], "model": [], "calls": []}
    monkeypatch.setattr("tuner.__main__.read_groups", lambda *_: cases)
    monkeypatch.setattr("tuner.quick.other_launches", lambda *_: [])
    assert main(["bench", "--trials", "1", "--out", str(tmp_path)]) == 0
    assert sum(problem.layout == "TT" for problem, _, _ in card.races) == 1
    printed = capsys.readouterr().out
    assert "model: Of 2 races with torch, 1 won and 1 lost. The worst is decode, at 0.80x." in printed
    assert "The first call takes 3.00 s." in printed
    folder = tmp_path / "sm-90-bench-bf16"
    sections = (folder / "report.md").read_text().split("\n## ")
    assert [section.split()[0].lower() for section in sections[1:7]] == list(cases)
    assert "failed" not in sections[4]
    assert "0.80x, **a loss**" in sections[5]
    model = pd.read_csv(folder / "model.csv")
    assert model[["measure", "ours", "torch", "verdict"]].to_numpy().tolist() == [
        ["logits", 0.01, 0.011, "passed"],
        ["prefill", 100, 150, "win"],
        ["decode", 50, 40, "loss"],
    ]


def test_given_shapes_beside_all_groups_get_their_own_folder_and_a_full_command(card, tmp_path, monkeypatch):
    cases = {name: [Problem(64, 64, 64, "bf16")] for name in ("dense", "odd", "batched", "untuned")}
    cases |= {"model": [], "calls": [], "given": [Problem(8, 16, 32, "bf16")]}
    monkeypatch.setattr("tuner.__main__.read_groups", lambda *_: cases)
    monkeypatch.setattr("tuner.quick.other_launches", lambda *_: [])
    assert main(["bench", "--trials", "1", "--out", str(tmp_path)]) == 0
    report = (tmp_path / "sm-90-bench-all-given-bf16" / "report.md").read_text()
    assert "bench dense odd batched untuned model calls --dtype bf16 --trials 1 --shape 8x16x32" in report


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (CudaError("an illegal address"), "an illegal address"),
        (Figures("", [Errors("logits", 0.02, 0.01)]), "logits: our error is 2.00e-02, and torch's 1.00e-02"),
        (Figures("", [Errors("logits", float("nan"), 0.01)]), "our error is nan"),
    ],
)
def test_a_model_that_is_wrong_or_crashes_exits_1_and_the_next_group_runs(model, cause, card, tmp_path):
    card.model = model
    assert main(["bench", "model", "calls", "--out", str(tmp_path)]) == 1
    text = next(tmp_path.glob("*/report.md")).read_text()
    assert cause in text
    assert "The worst is matmul, at 1.38x." in text


def test_groups_and_shapes_choose_the_cases():
    sizes = {name: len(cases) for name, cases in read_groups([], [], "bf16").items()}
    assert sizes == {"dense": 20, "odd": 2, "batched": 4, "untuned": 30, "model": 0, "calls": 0}
    assert read_groups(["batched"], [], "bf16")["batched"][0] == Problem(128, 128, 128, "bf16", batch=64)
    assert read_groups([], ["3x5x7"], "fp16", "NT", 4) == {"given": [Problem(3, 5, 7, "fp16", "NT", 4)]}
    assert read_groups([], ["8x16x24", "8X16X24"], "fp16") == {"given": [Problem(8, 16, 24)]}
    assert list(read_groups(["Dense"], ["8x8x8"], "fp16")) == ["dense", "given"]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("sparse", 2, "there are dense, odd"),
        ("--shape 8x9", 2, "MxNxK"),
        ("--shape 8x8x8 --batch 0", 2, "the batch must be"),
        ("dense --layout TT", 2, "the cases of --shape"),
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


@pytest.mark.gpu
def test_torch_compile_really_joins_a_race():
    problem, gpu = Problem(67, 131, 75), read_gpu(0)
    built = build_here(default_config(problem, gpu), problem, gpu)
    with closing(GpuWorker(0)) as worker:
        rival = worker.enlist_rival(problem)
        (trial,) = worker.measure(problem, [built], 3)
    assert (rival.failure, trial.status) == ("", Status.OK)
    assert rival.error == pytest.approx(trial.error, rel=0.5)
    assert trial.compiled is not None
