import pytest

from cute_gemm import Problem
from cute_gemm.runtime.gpu import Gpu
from tests.tuning.fakes import GPU, PROBLEM
from tuner.offer import gather
from tuner.options import parse_space


@pytest.mark.parametrize(
    ("arch", "choices", "families"),
    [
        ("sm_90", {}, {"multistage", "hopper", "tiny"}),
        ("sm_86", {}, {"multistage", "tiny"}),
        ("sm_90", {"stages": "3..5"}, {"multistage", "hopper"}),
        ("sm_90", {"permutation": "32x32x16"}, {"multistage"}),
        ("sm_90", {"swizzle": "3,3,4"}, {"multistage"}),
        ("sm_90", {"split": 4}, {"hopper", "tiny"}),
    ],
)
def test_a_sweep_covers_each_family_that_the_gpu_and_the_options_allow(arch, choices, families):
    offer = gather(None, PROBLEM, Gpu.typical(arch), parse_space(**choices))
    assert {configs[0].family for configs in offer.candidates} == families


def test_every_choice_is_tried_or_refused_and_no_other_is():
    choices = {"warpgroups": ["Ping-Pong", "single swapped"], "cluster": ["1x2x1", "1x1x4", "2x1x2"], "stages": "3,4"}
    offer = gather(None, PROBLEM, GPU, parse_space(**choices))
    (configs,) = offer.candidates
    assert {config.knobs["warpgroups"] for config in configs} == {"pingpong", "single_swapped"}
    assert {config.knobs["cluster"] for config in configs} == {"1x2x1", "1x1x4"}
    assert {config.stages for config in configs} == {3, 4}
    assert "2x1x2" in {config.knobs["cluster"] for config in offer.refused}


@pytest.mark.parametrize("choices", [{"tile": "8x8x64"}, {"split": 4}])
def test_nothing_is_refused_that_the_user_did_not_choose(choices):
    assert gather("tiny", PROBLEM, GPU, parse_space(**choices)).refused == []


def test_the_budget_is_spent_whole_and_favours_the_faster_family():
    offer = gather(None, Problem(4096, 4096, 4096), GPU, parse_space())
    shares = {configs[0].family: share for configs, share in offer.shares(100)}
    assert sum(shares.values()) == 100
    assert shares["hopper"] > shares["multistage"] > shares["tiny"] > 0
    assert [share for _, share in offer.shares(2)] == [1, 1]
