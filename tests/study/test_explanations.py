import subprocess
import sys
from itertools import pairwise

import pytest

from cute_gemm.study.pipeline import MMAS, STALLS, schedule

STUDIES = ["swizzle --cols 32", "pipeline", "mma", "accumulator --k 64 256"]


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_needs_neither_torch_nor_matplotlib(study):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cute_gemm", *study.split()],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"numpy", "torch", "matplotlib", "pandas"} == {"numpy"}


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_draws_itself_and_still_prints_json(command, study, tmp_path):
    assert command.json(f"{study} --plot {tmp_path}/picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_32x32x16_is_1x2x1_repeats_with_the_ptx_manuals_owners(command):
    answer = command.json("mma --warps 2x2 --permutation 32x32x16")
    assert (answer["natural_tile"], answer["repeats"], answer["epilogue_tile"]) == ([32, 16, 16], [1, 2, 1], [32, 32])
    assert answer["ldmatrix"] == {"A": 4, "B": 4}
    for row in range(32):
        for col in range(32):
            warp = row // 16 + 2 * (col // 8 % 2)
            assert answer["threads"]["C"][row][col] == 32 * warp + 4 * (row % 8) + col % 8 // 2
            assert answer["values"]["C"][row][col] == col % 2 + 2 * (row // 8 % 2) + 4 * (col // 16)
    assert answer["threads"]["A"][9][10] == answer["threads"]["B"][1][10] == 5


def test_the_usual_advice_is_not_given_where_a_reordering_makes_it_false(command):
    assert "want Swizzle" not in " ".join(command.text("mma --permutation '(2,4,4):(1,8,2)'").split())
    assert "not adjacent" not in " ".join(command.text("mma --warps 1x1 --permutation '(2,2,2):(1,4,2)'").split())


def test_a_reordering_gives_8_adjacent_columns_and_scatters_the_rows_of_b(command):
    answer = command.json("mma --warps 4x1 --permutation '(2,4,4):(1,8,2)'")
    assert answer["threads"]["C"][0] == [0] * 8 + [1] * 8 + [2] * 8 + [3] * 8
    assert (answer["adjacent_columns"], answer["ldmatrix_rows_of_b"]) == (8, [0, 1, 8, 9, 16, 17, 24, 25])


def test_three_stages_wait_for_all_but_one_group_and_eight_cost_a_block(command):
    answer = command.json("pipeline --stages 3")
    assert (answer["wait_count"], answer["shared_bytes"], answer["bytes_in_flight"]) == (1, 49152, 2 * 2 * 16384)
    assert [row["blocks_per_sm"] for row in answer["all_stages"]] == [2, 2, 2, 2, 2, 2, 1]
    assert "does not fit" in command.text("pipeline --arch sm_86")


@pytest.mark.parametrize("stages", range(2, 9))
def test_a_schedule_stalls_exactly_when_the_latency_outlasts_the_work_ahead(stages):
    hidden = 100 * (2 * (stages - 1) - 1)
    for latency, stalls in ((hidden, False), (hidden + 1, True)):
        spans = schedule(stages, steps=2, k_tiles=20, step_ns=100, latency_ns=latency)
        assert any(span.lane == STALLS and span.k_tile > 0 for span in spans) == stalls
        landed = {span.k_tile: span.end_ns for span in spans if span.lane.startswith("global")}
        mmas = [span for span in spans if span.lane == MMAS]
        assert all(landed[span.k_tile] <= span.start_ns for span in mmas)
        assert all(first.end_ns <= second.start_ns for first, second in pairwise(mmas))


def test_fp16_sums_err_as_the_root_of_k_and_fp32_sums_only_round_once(command):
    errors = command.json("accumulator --k 4096 256")["error"]
    assert errors["fp16"][1] / errors["fp16"][0] == pytest.approx(4, rel=0.2)
    assert all(error < 2**-11 for error in errors["fp32"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("mma --permutation 1x2x1", "in elements"),
        ("mma --permutation '(_32,_16)'", "expected 'x' and K"),
        ("mma --warps 2", "MxN"),
        ("pipeline --stages 9", "from 2 to 8"),
        ("pipeline --stages 4 --tile 256x128x64 --warps 4x2 --arch sm_86", "196,608"),
        ("pipeline --latency -5", "--latency"),
        ("accumulator --k 100", "multiple of 16"),
        ("export best", "no kernel family"),
    ],
)
def test_bad_usage_is_one_line(command, line, cause):
    assert cause in command.refusal(line)
