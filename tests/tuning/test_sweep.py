from dataclasses import replace

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from cute_gemm.errors import UsageError
from cute_gemm.families import parse_config
from tests.tuning.fakes import FakeGpu, sweep
from tuner.journal import local_journal
from tuner.trial import Status, Timing


def stored(folder):
    (path,) = folder.glob("study/*.journal")
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path))))


def searched(folder):
    return [trial.user_attrs["trial"]["config"] for trial in stored(folder).trials if trial.user_attrs["searched"]]


def test_the_budget_counts_distinct_configs_and_optuna_holds_both_objectives(tmp_path):
    sweep(tmp_path, FakeGpu(), budget=40)
    assert len(searched(tmp_path)) == len(set(searched(tmp_path))) == 40
    assert {tuple(trial.values) for trial in stored(tmp_path).best_trials} == {(40, 0)}


def test_a_budget_beyond_the_space_ends_when_the_space_does(tmp_path):
    sweep(tmp_path, FakeGpu(), budget=1000, swizzle="2,3,3", swizzle_c="2,3,3", permutation="32x32x16")
    assert len(searched(tmp_path)) == 2 * 3  # tiles times stages


def test_the_winner_is_the_fastest_config_that_is_right(tmp_path):
    findings = sweep(tmp_path, FakeGpu())
    winner = parse_config(findings.centre)
    assert (winner.tile[0], winner.stages, findings.confirmation.latency.median) == (128, 4, 40)
    assert any(trial.status is Status.WRONG for trial in findings.trials.values())


def test_a_one_factor_row_that_beats_the_winner_becomes_the_winner(tmp_path):
    findings = sweep(tmp_path, FakeGpu(), budget=1, tile="128x128x32", stages="4,6")
    assert parse_config(searched(tmp_path)[0]).stages == 6
    assert {parse_config(name).stages for name in [findings.centre, *findings.studies[0].factors["swizzle"]]} == {4}


def test_the_rows_keep_to_the_stages_asked_for_and_include_bad_choices(tmp_path):
    findings = sweep(tmp_path, FakeGpu(), stages="3,5")
    assert {parse_config(name).stages for name in findings.trials} == {3, 5}
    assert max(findings.trials[name].conflict_ways for name in findings.studies[0].factors["swizzle"]) == 4


def test_a_config_that_fails_only_when_timed_again_is_no_winner(tmp_path):
    first = sweep(tmp_path / "first", FakeGpu()).centre

    class Flaky(FakeGpu):
        def trial(self, built):
            trial = super().trial(built)
            alone_again = built.config.name == first and self.calls[-1] == [first] and self.calls[-2].count(first)
            return replace(trial, status=Status.WRONG, latency=None) if alone_again else trial

    findings = sweep(tmp_path / "second", Flaky())
    assert findings.trials[first].status is Status.WRONG
    assert findings.centre not in (None, first)
    assert sweep(tmp_path / "second", FakeGpu(), stages="4").trials[first].status is Status.WRONG


def test_each_family_has_its_study_and_the_faster_wins_side_by_side(tmp_path):
    gpu = FakeGpu()
    findings = sweep(tmp_path, gpu, warps=())
    assert [(study.family, study.confirmation.latency.median) for study in findings.studies] == [
        ("hopper", 30),
        ("multistage", 40),
    ]
    assert set(gpu.calls[-1]) == {study.centre for study in findings.studies}
    assert len(searched(tmp_path)) == 20


def test_there_is_no_winner_if_all_fail(tmp_path):
    findings = sweep(tmp_path, FakeGpu(), tile="64x128x32")
    assert (findings.centre, findings.confirmation, len(findings.trials)) == (None, None, 20)


def test_the_same_sweep_again_measures_nothing_and_finds_the_same(tmp_path):
    first, gpu = sweep(tmp_path, FakeGpu()), FakeGpu()
    assert sweep(tmp_path, gpu) == first
    assert gpu.calls == []


def test_an_interrupted_sweep_with_a_torn_journal_loses_and_repeats_nothing(tmp_path):
    before, after = FakeGpu(stop_after=2), FakeGpu()
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, before)
    with next(tmp_path.glob("study/*.journal")).open("a") as journal:
        journal.write('{"op_code": 4, "worker')
    sweep(tmp_path, after)
    assert searched(tmp_path) == [name for call in before.calls + after.calls for name in call][:20]
    assert len(set(searched(tmp_path))) == 20


def test_a_one_factor_row_of_an_earlier_sweep_can_win_a_narrower_one(tmp_path):
    row = parse_config(sweep(tmp_path, FakeGpu(), budget=1, tile="128x128x32").studies[0].factors["swizzle"][0])
    pins = {knob: row.knobs[knob] for knob in ("tile", "stages", "swizzle", "swizzle_c", "permutation")}
    assert sweep(tmp_path, FakeGpu(), **pins).centre == row.name


def test_wider_stages_and_more_trials_reuse_what_was_measured(tmp_path):
    sweep(tmp_path, FakeGpu(), stages="3")
    sweep(tmp_path, FakeGpu(), budget=50, stages="2..6")  # with room for its favourites
    assert len(set(searched(tmp_path))) == len(searched(tmp_path)) == 50


def test_a_narrow_sweep_does_not_cost_a_wider_one_its_favourites(tmp_path):
    sweep(tmp_path / "clean", FakeGpu())
    sweep(tmp_path / "narrowed", FakeGpu(), stages="3", swizzle="none")
    sweep(tmp_path / "narrowed", FakeGpu(), swizzle=("none", "2,3,3", "3,3,3"))
    assert searched(tmp_path / "clean")[0] in searched(tmp_path / "narrowed")


@pytest.mark.parametrize("change", [{"fresh": True}, {"identity": "another GPU"}])
def test_old_measurements_can_be_set_aside_and_are_kept(tmp_path, change):
    first, second = FakeGpu(), FakeGpu()
    sweep(tmp_path, first)
    sweep(tmp_path, second, **change)
    assert second.calls == first.calls
    assert len(list(tmp_path.glob("study/v1-*"))) == 2


def test_two_sweeps_cannot_share_a_folder(tmp_path):
    with local_journal(tmp_path / "study", "one"), pytest.raises(UsageError, match="another sweep"):
        sweep(tmp_path, FakeGpu())


def test_a_difference_inside_either_spread_is_a_tie():
    assert Timing(10, 0.1).ties(Timing(10.4, 0.5))
    assert not Timing(10, 0.1).beats(Timing(10.4, 0.5))
    assert Timing(10, 0.1).beats(Timing(10.6, 0.5))
