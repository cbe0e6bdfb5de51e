import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.layout.banks import Conflicts, cost, phase_wavefronts
from cute_gemm.problem import Problem

with (Path(__file__).parents[1] / "data" / "wavefronts.csv").open() as file:
    COUNTED = [row for row in csv.DictReader(file) if row["access"] != "cp_async_16B"]
ACCESSES = {"ldmatrix_x4": ["A out", "B out"], "accumulator_store_4B": ["C in"], "row_load_16B": ["C out"]}


def accesses(k, operands, epilogue):
    name = f"multistage_128x128x{k}_w2x2_s3_p32x128x16_a{operands}_b{operands}_c{epilogue}"
    return MULTISTAGE.shared_accesses(MULTISTAGE.parse(name), Problem(128, 128, k))


@pytest.mark.parametrize("row", COUNTED, ids=lambda row: "-".join(row.values()))
def test_model_equals_nsight_computes_counts(row):
    swizzle = f"B{row['B']}M{row['M']}S{row['S']}"
    k = int(row["row_elements"]) if row["access"] == "ldmatrix_x4" else 32
    costs = {access.name: access.cost() for access in accesses(k, swizzle, swizzle)}
    for name in ACCESSES[row["access"]]:
        assert (costs[name].wavefronts, costs[name].ideal) == (int(row["wavefronts"]), int(row["ideal"]))


def test_totals_count_every_load_and_store_but_not_cp_async():
    # 4 warps x 2 steps x 8 ldmatrix at 16 for 4; 256 stores at 8 for 1; 64 row loads at their ideal 4.
    assert Conflicts.of(accesses(32, "none", "none")) == Conflicts(
        ways=8, ideal_wavefronts=64 * 4 + 256 + 64 * 4, excess_wavefronts=64 * 12 + 256 * 7
    )


def test_a_clean_16_byte_load_takes_four_wavefronts_and_is_no_conflict():
    clean = cost(16 * np.arange(32)[None], 16)
    assert (clean.wavefronts, clean.ideal, clean.ways) == (4, 4, 1)


def test_lanes_that_read_one_word_share_a_broadcast():
    assert cost(np.full((1, 32), 260), 4).wavefronts == 1


@given(st.sampled_from([2, 4, 8, 16]), st.lists(st.integers(0, 300), min_size=32, max_size=32))
def test_model_equals_a_word_by_word_count(width, indices):
    lanes = {2: 32, 4: 32, 8: 16, 16: 8}[width]
    expected = []
    for first in range(0, 32, lanes):
        words = {(index * width + byte) // 4 for index in indices[first : first + lanes] for byte in range(width)}
        expected.append(max(Counter(word % 32 for word in words).values()))
    assert phase_wavefronts(width * np.array(indices), width).tolist() == expected
