import shlex

import numpy as np
import pandas as pd
import pytest
import torch

import cute_gemm
import tuner
from cute_gemm import Problem, winners
from tuner.__main__ import main, make_parser
from tuner.options import command_line, parse_space, parse_stages, read_options

SMALL = ["--tile", "64x64x32", "--warps", "2x2", "--permutation", "32x32x16", "--swizzle-c", "2,3,3"]


@pytest.mark.parametrize(
    ("text", "stages"), [("3..5", (3, 4, 5)), ("3,5", (3, 5)), ("4", (4,)), ("8, 2-3,3", (2, 3, 8))]
)
def test_stages_are_a_range_a_list_or_one_count(text, stages):
    assert parse_stages(text) == stages


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--stages 5..3", "backwards"),
        ("--stages 1..99999999", "from 2 to 8"),
        ("--stages three", "3..5, 3,5 or 4"),
        ("--shape 128x128", "MxNxK"),
        ("--layout NK", "--layout"),
        ("--batch 0", "the batch must be"),
        ("--batch many", "--batch"),
        ("--family tiny --layout TT", "tiny"),
        ("--shape 0x128x128", "positive"),
        ("--shape 99999999999x8x8", "M must be"),
        ("--dtype fp32", "--dtype"),
        ("--dtype bf16 --accumulator fp16", "only for fp16"),
        ("--swizzle 3,3,2", "overlap"),
        ("--swizzle 3,3,3 3,2,3", "split a vector"),
        ("--permutation '(2,4,4):(1,8'", "column 13"),
        ("--permutation 24x32x16", "power of two"),
        ("--tile 256x128x64 --stages 4 --arch sm_86", "196,608 bytes of shared memory; sm_86 allows 101,376"),
        ("--tile 100x128x32", "does not divide"),
        ("--family volta", "there are multistage, hopper, tiny"),
        ("--family hopper --arch sm_80", "only on sm_90"),
        ("--family hopper --swizzle 3,3,4", "know only"),
        ("--family hopper --tile 64x64x24", "K must be a multiple of 16"),
        ("--family tiny --stages 3", "tiny has no --stages"),
        ("--swizzle-c direct --cluster 2x1x1", "multistage has no --cluster; hopper has no --swizzle-c"),
        ("--op nf4 --batch 2", "no layout or batch"),
        ("--op nf4 --shape 8x8x40 --family nf4gemv", "K is a multiple of 32"),
        ("--op swiglu --shape 8x9x8", "must be even"),
        ("--op fp8 --shape 8x16x24", "a multiple of 16"),
        ("--op fp8 --arch sm_89 --shape 8x16x32", "only on sm_90"),
        ("--op fp8 --family hopper", "does not serve --op fp8"),
        ("--op rms_norm_linear --layout NN", "K contiguous in A"),
        ("--op rms_norm_linear --family norm --split 2", "does not split K"),
        ("--family nf4", "it is for --op nf4"),
        ("--warpgroups three", "cooperative"),
        ("--split 0", "--split"),
        ("--split 3 --cluster 1x1x2", "multiple of the cluster's 2"),
        ("--arch sm_75", "sm_80"),
        ("--trials 0", "1 or more"),
        ("--seed -1", "--seed"),
        ("--nonsense", "--nonsense"),
        ("--quick --exhaustive", "takes no --quick"),
        ("--exhaustive --trials 5", "takes no --trials"),
        ("--devices first", "such as 0,1"),
        ("--devices 0,1", "no GPU"),
        ("--shape 8x8x8 --shapes a.csv", "not allowed with"),
        ("--shape 8x8x8 --shape 16x8x8", "given twice"),
        ("--stages 3 9", "from 2 to 8, not 9"),
        ("--shapes absent.csv", "absent.csv: No such file"),
        ("--shape 1000000x1000000x64", " GB"),
        ("--storage studies.db", "a database URL"),
        ("--storage sqlite:// --fresh", "other machines"),
    ],
)
def test_bad_usage_exits_2_with_one_line_and_writes_nothing(arguments, cause, capsys, tmp_path, no_gpu):
    assert main([*shlex.split(arguments), "--out", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_python_may_give_tuples_torchs_dtypes_and_numpys_sizes():
    typed = parse_space(tile="64x64x32", warps=["2x2", "4x1"], swizzle="3,3,3", split=["2", "4"])
    assert parse_space(None, tile=(64, 64, 32), warps=[(2, 2), [4, 1]], swizzle=(3, 3, 3), split=(2, 4)) == typed
    problem = Problem(*np.full(3, 4096, np.int32), torch.bfloat16)
    assert (problem, problem.flops) == (Problem(4096, 4096, 4096, "bf16"), 2**37)


def test_the_command_in_a_report_reads_back_as_the_same_space():
    choices = {"stages": "3..5", "tile": "128x128x32", "permutation": ["(2, 4, 4):(1, 8, 2)", "32x32x16"]}
    choices |= {"swizzle": ["none", "2,3,-3"], "swizzle_b": "3,3,4", "swizzle_c": "direct", "accumulator": "fp16"}
    choices |= {"warpgroups": "pingpong_swapped", "cluster": "2x1x1", "split": [1, 4]}
    space = parse_space(**choices)
    options = vars(make_parser().parse_args(shlex.split(command_line(Problem(1, 8, 8), read_options(**choices)))[3:]))
    assert parse_space(**{name: options[name] for name in choices}) == space


def test_the_command_in_a_report_reads_back_as_the_same_problem():
    command = command_line(Problem(3, 5, 7, "bf16", "NT", 4), read_options(quick=True, seed=7), [0, 1])
    assert command == "python -m tuner --shape 3x5x7 --dtype bf16 --layout NT --batch 4 --seed 7 --devices 0,1 --quick"


def test_without_a_gpu_it_compiles_and_reports_no_latency(tmp_path, capsys, no_gpu):
    arguments = [*SMALL, "--tile", "64x64x16", "--swizzle", "none", "2,3,3", "--stages", "3", "--arch", "sm_86"]
    assert main([*arguments, "--out", str(tmp_path)]) == 0
    assert "Nothing will be timed (no GPU: unplugged)" in capsys.readouterr().err
    (folder,) = tmp_path.iterdir()
    assert folder.name == "predicted-sm_86-81920x256x256-fp16"
    assert "Nothing was run or timed" in (folder / "report.md").read_text()
    table = pd.read_csv(folder / "trials.csv")
    assert table[["latency_us", "cublas_us", "error"]].isna().all(axis=None)
    assert "at least twice" in table[table["status"] == "refused"]["reason"].item()
    compiled = table[table["status"] == "compiled"]
    assert dict(zip(compiled["swizzle"], compiled["conflict_ways"], strict=True)) == {"0,0,0": 4, "2,3,3": 1}
    assert (compiled["shared_bytes"] == 3 * 128 * 32 * 2).all()
    assert compiled["registers"].between(64, 255).all()


@pytest.mark.gpu
def test_a_real_sweep_finds_a_winner_that_runs_and_then_resumes(tmp_path):
    problem = Problem(1000, 264, 520, "bf16")
    result = tuner.tune(problem, stages=range(3, 5), trials=8, out=tmp_path)
    assert set(result.trials["status"]) <= {"ok", "refused"}
    a, w = (torch.randint(-3, 4, (rows, 520), device="cuda", dtype=torch.bfloat16) for rows in (1000, 264))
    assert torch.equal(cute_gemm.matmul(a, w.T, config=result.best), cute_gemm.reference.matmul(a, w.T))
    again = tuner.tune(problem, stages=range(3, 5), trials=8, out=tmp_path)
    assert again.resumed == len(again.trials)
    pd.testing.assert_frame_equal(again.trials, result.trials)


@pytest.mark.gpu
def test_a_real_sweep_takes_an_odd_transposed_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))
    result = tuner.tune(Problem(67, 131, 75, "fp16", "NT", 3), tile="64x64x64", stages=3, trials=2, out=tmp_path)
    assert set(result.trials["status"]) <= {"ok", "refused"}
    assert result.best
    assert winners.choose(result.problem, result.gpu).name in result.adoption + result.best.name


@pytest.mark.gpu
def test_a_problem_too_large_for_the_card_is_refused(tmp_path, capsys):
    assert main(["--shape", "1000000x1000000x64", "--out", str(tmp_path)]) == 2
    assert " GB" in capsys.readouterr().err
