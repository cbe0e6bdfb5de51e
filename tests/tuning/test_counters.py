from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

import tuner
from cute_gemm import Problem
from cute_gemm.runtime.profiler import find_tool
from tests.fused.samples import FEW_ROWS, NORM
from tests.nf4.samples import GEMV, WGMMA
from tests.samples import HOPPER_NAMES, LARGE, SPLIT, TINY, runnable
from tests.tuning.fakes import GPU, FakeGpu, sweep
from tuner.counters import ncu
from tuner.counters.comparison import Counters, chosen_configs, compare
from tuner.findings import Findings
from tuner.gpu_worker import GpuWorker
from tuner.report.counters import counters as counters_section
from tuner.result import Result

SOURCE, RAW = ((Path(__file__).parents[1] / "data" / f"ncu_{page}.csv").read_text() for page in ("source", "raw"))
PROBLEM = Problem(1024, 256, 256)
NAMES = [
    "multistage_128x128x32_w2x4_s4_p32x32x16_aB3M3S3_bnone_cnone",
    "multistage_96x192x64_w2x2_s3_p32x2.4.2.4:1.8.32.2x16_aB3M3S3_bB3M3S3_cB3M3S3",
]
RECORDED = Counters(NAMES, dict(zip(NAMES, ncu.parse(SOURCE, RAW, 2), strict=True)))


def section(counters, folder):
    result = Result(PROBLEM, GPU, None, Findings({}, []), counters, folder, "", {}, date.today(), 0, 1, 0)
    return "\n".join(counters_section(result)).replace("\N{NO-BREAK SPACE}", " ")


def test_recorded_output_is_summed_by_kind_of_instruction():
    first, second = (profile.instructions for profile in RECORDED.profiles.values())
    assert set(first) == {"cp.async", "ldmatrix.x4", "ldmatrix.x2", "st.shared.b32", "ld.shared.b64"}
    assert set(second) == {"cp.async", "ldmatrix.x4", "st.shared.b128", "ld.shared.b128"}
    # 1024 x 256 elements, 64 a store, 4-way.
    assert first["st.shared.b32"] == ncu.Counted(executions=4096, wavefronts=16384, ideal=4096)


def test_the_model_equals_the_recorded_counts(tmp_path):
    rows = compare(RECORDED, PROBLEM)
    assert rows[rows["follows_banks"]]["equal"].tolist() == [True] * 7
    text = section(RECORDED, tmp_path)
    assert "all equal the prediction" in text
    assert "x4 4/4 (4); x2 8/8 (2)" in text


def test_a_count_that_differs_or_was_not_predicted_is_shown(tmp_path):
    profile = RECORDED.profiles[NAMES[0]]
    odd = profile.instructions | {"st.shared.b32": ncu.Counted(4, 8, 4), "ld.shared.b32": ncu.Counted(1, 1, 1)}
    text = section(Counters(NAMES[:1], {NAMES[0]: replace(profile, instructions=odd)}), tmp_path)
    assert "2 differ from the prediction" in text
    assert "b32 4/2 (1) **differs**" in text


@pytest.mark.parametrize(
    ("source", "raw", "kernels"),
    [
        ("", "", 2),
        (SOURCE, RAW, 3),
        (SOURCE.replace("L1 Wavefronts", "Other"), RAW, 2),
        (SOURCE, RAW.replace("l1tex", "x"), 2),
    ],
    ids=["empty", "a kernel short", "no wavefronts", "no metric"],
)
def test_incomplete_output_is_not_read_as_zeros(source, raw, kernels):
    with pytest.raises(ncu.CountersUnavailableError):
        ncu.parse(source, raw, kernels)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "not on the PATH"),
        ("echo '==ERROR== ERR_NVGPUCTRPERM - no permission'; exit 1", "forbids this user"),
        ("echo '==ERROR== LibraryNotLoaded'; exit 1", "LibraryNotLoaded"),
    ],
)
def test_a_missing_or_refusing_profiler_is_named(script, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    if script:
        (tmp_path / "ncu").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "ncu").chmod(0o755)
    with pytest.raises(ncu.CountersUnavailableError, match=cause):
        ncu.profile(PROBLEM, 0, NAMES)


def test_without_counts_the_report_says_why_and_gives_the_predictions(tmp_path):
    text = section(Counters(NAMES, unavailable="forbidden here"), tmp_path)
    assert "**Nothing was counted:** `forbidden here`" in text
    assert "x2 8/- (2)" in text
    rows = pd.read_csv(tmp_path / "counters.csv")
    assert rows["predicted"].notna().all()
    assert rows[["counted", "equal", "misleading_conflicts"]].isna().all(axis=None)


def test_every_row_is_profiled_and_other_configs_make_up_32(tmp_path):
    findings = sweep(tmp_path, FakeGpu(), budget=40, tile="128x128x32")
    names = chosen_configs(findings, PROBLEM)
    assert len(set(names)) == 32
    assert set(findings.studies[0].factors["swizzle"] + findings.studies[0].factors["stages"]) <= set(names)


@pytest.mark.gpu
@pytest.mark.skipif(not find_tool("ncu"), reason="needs Nsight Compute")
def test_the_model_equals_live_counts(tmp_path):
    choices = {"tile": "64x64x64", "warps": "2x2", "permutation": "32x16x16", "swizzle_c": "none", "stages": 3}
    result = tuner.tune(Problem(300, 264, 200), swizzle=["2,3,3", "3,3,3"], counters=True, out=tmp_path, **choices)
    if "ERR_NVGPUCTRPERM" in (result.counters.unavailable or ""):
        pytest.skip(result.counters.unavailable)
    rows = compare(result.counters, result.problem)
    assert rows[rows["follows_banks"]]["equal"].tolist() == [True] * 8


@pytest.mark.gpu
@pytest.mark.skipif(not find_tool("ncu"), reason="needs Nsight Compute")
@pytest.mark.parametrize(
    ("names", "problem", "count"),
    [
        ([LARGE, HOPPER_NAMES[11], SPLIT, TINY], Problem(300, 264, 200), 5),
        ([GEMV, GEMV.replace("B3M3S3", "none"), WGMMA], Problem(8, 256, 2048, op="nf4"), 10),
        ([NORM, FEW_ROWS], Problem(300, 256, 512, "bf16", op="rms_norm_linear"), 7),
    ],
    ids=["matmul", "nf4", "norm"],
)
def test_the_model_equals_live_counts_in_the_other_families(names, problem, count):
    names = [runnable(name, problem.form).name for name in names]
    try:
        with closing(GpuWorker(0)) as worker:  # which takes turns with other jobs
            profiles = worker.profile(problem, names)
    except ncu.CountersUnavailableError as error:
        if "ERR_NVGPUCTRPERM" not in str(error):
            raise
        pytest.skip(str(error))
    rows = compare(Counters(names, dict(zip(names, profiles, strict=True))), problem)
    assert rows[rows["follows_banks"]]["equal"].tolist() == [True] * count, rows.to_string()
