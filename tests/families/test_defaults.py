"""What runs with no config: a stored winner, or else one of a few stock kernels."""

from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cute_gemm import Problem, winners
from cute_gemm.call import Call
from cute_gemm.families import FAMILIES, default_config, parse_config
from cute_gemm.problem import LAYOUTS
from cute_gemm.runtime.arguments import Divisor
from cute_gemm.runtime.cache import cache_folder
from cute_gemm.runtime.gpu import TYPICAL, Gpu
from tests.samples import CLASSIC, HALF_SUMS, LARGE, TINY

H100 = Gpu.typical("sm_90")
PROBLEM = Problem(300, 264, 200)
extents = st.integers(0, 17).flatmap(lambda bits: st.integers(1, 2**bits))


@pytest.mark.parametrize(
    ("n", "k", "layout", "arch"),
    [(4096, 4096, "TN", "sm_90"), (264, 9000, "NT", "sm_90"), (1001, 77, "TT", "sm_90"), (768, 768, "TN", "sm_86")],
)
def test_every_m_up_to_4096_takes_a_dozen_kernels_at_most(n, k, layout, arch):
    gpu, kernels, padded = Gpu.typical(arch), set(), False
    for m in {*range(1, 34), *range(34, 4097, 29), *range(64, 4097, 128), 4096}:
        problem = Problem(m, n, k, layout=layout)
        config, call = default_config(problem, gpu), Call.dense(problem)
        kernels.add(FAMILIES[config.family].source(config, problem.form, gpu))
        padded |= not all(view.aligned or view.T.aligned for view in (call.a, call.b))
    assert 3 < len(kernels) + padded <= 12


@example(1, 64, 100, "NN", 1, 90)
@given(
    extents,
    extents,
    extents,
    st.sampled_from(LAYOUTS),
    st.sampled_from([1, 1, 7, 5000]),
    st.sampled_from(list(TYPICAL)),
)
def test_every_problem_has_a_default_that_runs_in_its_own_layout(m, n, k, layout, batch, capability):
    problem, gpu = Problem(m, n, k, "bf16", layout, batch), TYPICAL[capability]
    config = default_config(problem, gpu)
    assert config.rejection(problem.form, gpu) is None
    assert config.workspace_bytes(problem) < 64 << 20


@given(st.integers(1, 2**31 - 1) | extents, st.integers(0, 2**31 - 1))
def test_a_divisor_divides_exactly(value, number):
    divisor, multiple = Divisor.of(value), number // value * value
    for each in (number, multiple, max(0, multiple - 1), 2**31 - 1):
        assert each * divisor.multiplier >> divisor.shift == each // value


@pytest.fixture
def winner_file(monkeypatch, tmp_path):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path))
    winners.store(PROBLEM, H100, parse_config(CLASSIC))
    (path,) = cache_folder().rglob("*.json")
    return path


def test_a_winner_serves_its_own_problem_and_gpu_only(winner_file):
    assert winners.choose(PROBLEM, H100).name == CLASSIC
    assert winners.stored(PROBLEM, replace(H100, name="NVIDIA H200")) is None
    for change in ({"m": 301}, {"dtype": "bf16"}, {"layout": "TT"}, {"batch": 2}):
        assert winners.stored(replace(PROBLEM, **change), H100) is None


def test_a_winner_of_format_1_is_read(winner_file):
    assert winner_file.relative_to(cache_folder()).as_posix() == "winners-v1/sm_90/300x264x200-fp16.json"
    winner_file.write_text(f'{{"config": "{TINY}"}}')
    assert winners.stored(PROBLEM, H100).name == TINY


@pytest.mark.parametrize(
    "text",
    [
        *("", "[1]", "{}", '{"config": 3}', '{"config": "hop'),
        *(f'{{"config": "{name}"}}' for name in ("retired_8x8", LARGE.replace("s4", "s8"), HALF_SUMS[0])),
    ],
)
def test_a_winner_that_no_longer_applies_is_passed_over(winner_file, text):
    winner_file.write_text(text)
    assert winners.choose(PROBLEM, H100) == default_config(PROBLEM, H100)
