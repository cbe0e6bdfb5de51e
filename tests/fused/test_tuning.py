"""`python -m tuner --op` for the fused products."""

import re

import pandas as pd
import pytest
import torch

import cute_gemm
from cute_gemm import Problem, winners
from cute_gemm.families import parse_config
from cute_gemm.problem import FUSIONS
from cute_gemm.runtime.gpu import Gpu
from tests.fused.samples import NORM
from tests.samples import LARGE
from tuner.__main__ import main
from tuner.measure.bounds import fused_with_bound
from tuner.measure.check import random_operands
from tuner.offer import gather
from tuner.options import parse_space

H100 = Gpu.typical("sm_90")


@pytest.mark.parametrize(
    ("op", "family"), [("gelu", "hopper"), ("swiglu", "swiglu"), ("rms_norm_linear", "norm"), ("fp8", "fp8")]
)
def test_a_sweep_leads_with_the_ops_own_family_at_every_stage_count(op, family):
    configs = gather(None, Problem(16384, 1024, 512, op=op), H100, parse_space(stages="3..5")).candidates[0]
    assert {(config.family, config.stages) for config in configs} == {(family, stages) for stages in (3, 4, 5)}


def test_each_op_has_winners_of_its_own_and_takes_none_that_cannot_serve_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path))
    normed, plain, fp8 = (Problem(256, 256, 256, op=op) for op in ("rms_norm_linear", "matmul", "fp8"))
    winners.store(normed, H100, parse_config(NORM))
    winners.store(fp8, H100, parse_config(LARGE))
    assert [winners.stored(problem, H100) for problem in (normed, plain, fp8)] == [parse_config(NORM), None, None]


@pytest.mark.gpu
@pytest.mark.parametrize("op", FUSIONS)
def test_a_real_sweep_prints_a_call_that_runs_its_winner(op, tmp_path, capsys):
    assert main(["--op", op, "--shape", "200x264x528", "--quick", "--trials", "3", "--out", str(tmp_path)]) == 0
    assert set(pd.read_csv(next(tmp_path.glob("*/trials.csv")))["status"]) == {"ok"}
    printed = capsys.readouterr().out
    assert "the speed of eager torch" in printed
    a, b = random_operands(Problem(200, 264, 528, op=op), torch.Generator("cuda"))
    names = dict(zip(["scale_a", "scale_b"] if op == "fp8" else ["norm_weight"], b.vectors, strict=False))
    call = re.search(r"^cute_gemm\..*", printed, re.MULTILINE)[0]
    exact, bound = fused_with_bound(a, b, "fp32")
    found = eval(call, {"cute_gemm": cute_gemm, "torch": torch, "a": a, "w": b.dense, **names})
    assert ((found - exact).abs() <= bound).all()
