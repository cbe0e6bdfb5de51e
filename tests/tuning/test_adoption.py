from dataclasses import replace

import pytest

import tuner
from cute_gemm import Problem, winners
from cute_gemm.families import default_config, parse_config
from tests.samples import CLASSIC
from tests.tuning.fakes import GPU, PROBLEM, FakeBuilder, FakeGpu, install
from tuner.adoption import adopt
from tuner.report.answer import summary
from tuner.trial import Status, Timing

WINNER = parse_config(CLASSIC)


@pytest.fixture(autouse=True)
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))


class Race(FakeGpu):
    """The winner's time, then its rival's. None is a wrong result."""

    def __init__(self, *times):
        super().__init__()
        self.times = iter(times)

    def trial(self, built):
        if (time := next(self.times)) is None:
            return replace(built.trial, status=Status.WRONG, reason="all wrong")
        return replace(built.trial, status=Status.OK, latency=Timing(time, 0.5))


@pytest.mark.parametrize(
    ("times", "stored", "words"),
    [
        ((10, 20), WINNER, "now uses this one: side by side it took 10.00 µs against 20.00"),
        ((10, 10.4), None, "a tie"),
        ((20, 10), None, "a loss"),
        ((None, 20), None, "keeps"),
        ((10, None), WINNER, "failed here (all wrong)"),
    ],
)
def test_a_winner_is_stored_only_if_it_beats_the_present_choice_side_by_side(times, stored, words):
    race = Race(*times)
    assert words in adopt(WINNER, PROBLEM, FakeBuilder(), race).line
    assert race.calls == [[WINNER.name, default_config(PROBLEM, GPU).name]]
    assert winners.stored(PROBLEM, GPU) == stored


def test_a_stored_winner_is_the_one_to_beat_and_needs_no_race_with_itself():
    winners.store(PROBLEM, GPU, WINNER)
    race, other = Race(20, 10), replace(WINNER, stages=5)
    assert "already uses" in adopt(WINNER, PROBLEM, FakeBuilder(), race).line
    assert f"keeps {WINNER.name}" in adopt(other, PROBLEM, FakeBuilder(), race).line
    assert race.calls == [[other.name, WINNER.name]]
    assert winners.stored(PROBLEM, GPU) == WINNER


@pytest.mark.parametrize(("times", "wins"), [((10, None, 10, 20), True), ((10, None, 10, 5), False)])
def test_a_stored_winner_that_fails_is_deleted_and_the_cost_models_choice_is_then_the_one_to_beat(times, wins):
    winners.store(PROBLEM, GPU, replace(WINNER, stages=5))
    assert "is deleted" in adopt(WINNER, PROBLEM, FakeBuilder(), Race(*times)).line
    assert winners.stored(PROBLEM, GPU) == (WINNER if wins else None)


def test_a_stored_winner_that_failed_in_the_sweep_gets_no_second_chance(tmp_path, monkeypatch):
    install(monkeypatch, FakeGpu)  # under which 64 rows are wrong
    pins = {"tile": "64x128x32", "warps": "2x2", "permutation": "32x32x16", "swizzle": "3,3,3", "swizzle_c": "2,3,3"}
    winners.store(PROBLEM, GPU, replace(WINNER, tile=(64, 128, 32)))
    assert tuner.tune(PROBLEM, stages=3, out=tmp_path, **pins).best is None
    assert winners.stored(PROBLEM, GPU) is None


def test_fp16_sums_are_never_stored():
    assert "fp16 sums" in adopt(replace(WINNER, accumulator="fp16"), PROBLEM, FakeBuilder(), Race(1, 20)).line
    assert winners.stored(PROBLEM, GPU) is None


def test_a_sweep_stores_the_next_best_if_its_winner_fails_the_last_race(tmp_path, monkeypatch):
    problem = Problem(300, 257, 260, "bf16", "NT", 4)
    present = default_config(problem, GPU)

    class Flaky(FakeGpu):
        def trial(self, built):
            if built.config == present:
                return replace(built.trial, status=Status.OK, latency=Timing(99, 0.1))
            if present.name in self.calls[-1] and built.config.stages == 4:
                return replace(built.trial, status=Status.WRONG, reason="now and then")
            return super().trial(built)

    install(monkeypatch, Flaky)
    pins = {"tile": "128x128x32", "warps": "2x2", "permutation": "32x32x16", "swizzle": "none", "swizzle_c": "2,3,3"}
    result = tuner.tune(problem, stages="4,5", out=tmp_path, **pins)
    assert result.best.stages == 5
    assert winners.stored(problem, GPU) == result.best
    assert f'matmul(a.mT, w, config="{result.best.name}")\nWith no config, matmul now uses this one' in summary(result)
    assert result.folder.name == "sm-90-300x257x260-bf16-NT-batch4"
    assert "# a is 4x260x300, w is 4x260x257" in (result.folder / "report.md").read_text()
