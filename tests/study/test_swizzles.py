import csv
from pathlib import Path

import pytest

with (Path(__file__).parents[1] / "data" / "wavefronts.csv").open() as file:
    COUNTED = [row for row in csv.DictReader(file) if row["access"] != "cp_async_16B"]
ACCESSES = {"ldmatrix_x4": "ldmatrix", "accumulator_store_4B": "4B", "row_load_16B": "16B"}
# As CuTe prints make_tiled_copy_C_atom of stmatrix.x4, for 2x2 warps and Tile<32,32,16>.
EPILOGUE = (
    "--tv '((_4,_8,_2,_2),(_2,_2,_2)):((_32,_1,_8,_128),(_256,_16,_512))' "
    "--tiler '((_8,_2,_2):(_1,_16,_8),(_8,_2,_2):(_2,_1,_16))'"
)
FRAGMENT_A = "((_4,_8),(_2,_2,_2)):((_32,_1),(_16,_8,_128))"  # of the 16x8x16 atom


@pytest.mark.parametrize("row", COUNTED, ids=lambda row: "-".join(row.values()))
def test_the_usual_patterns_equal_nsight_computes_counts(command, row):
    options = (
        f"--cols {row['row_elements']} --access {ACCESSES[row['access']]} --swizzle {row['B']},{row['M']},{row['S']}"
    )
    (access,) = command.json(f"swizzle {options}")["accesses"]
    assert (access["wavefronts"], access["ideal"]) == (int(row["wavefronts"]), int(row["ideal"]))


@pytest.mark.parametrize("access", ["ldmatrix", "ldmatrix.trans", "stmatrix"])
@pytest.mark.parametrize(
    ("dtype", "cols", "best", "in_bytes"),
    [
        ("fp16", 8, [0, 0, 0], [0, 0, 0]),
        ("fp16", 16, [1, 3, 3], [1, 4, 3]),
        ("fp16", 32, [2, 3, 3], [2, 4, 3]),
        ("bf16", 64, [3, 3, 3], [3, 4, 3]),
        ("fp16", 128, [3, 3, 4], [3, 4, 4]),
        ("fp16", 96, [2, 3, 3], [2, 4, 3]),
        ("fp8", 128, [3, 4, 3], [3, 4, 3]),
        ("int8", 64, [2, 4, 3], [2, 4, 3]),
        ("tf32", 32, [3, 2, 3], [3, 4, 3]),
        ("fp32", 16, [2, 2, 3], [2, 4, 3]),
    ],
)
def test_the_smallest_conflict_free_swizzle_and_its_twin(command, access, dtype, cols, best, in_bytes):
    answer = command.json(f"swizzle --cols {cols} --dtype {dtype} --access {access}")
    assert (answer["best"], answer["best_ways"], answer["best_in_bytes"]) == (best, 1, in_bytes)


def test_333_and_233_tie_on_rows_of_32_but_not_of_64(command):
    assert "conflict-free, a tie with Swizzle<B=2,M=3,S=3>" in command.text("swizzle --cols 32 --swizzle 3,3,3")
    assert [command.json(f"swizzle --cols {cols} --swizzle 2,3,3")["ways"] for cols in (32, 64)] == [1, 2]


def test_hoppers_343_is_right_on_bytes_and_2_way_on_elements(command):
    assert command.json("swizzle --cols 64 --swizzle 3,4,3")["ways"] == 2
    assert "acts on bytes" in command.text("swizzle --cols 64 --swizzle 3,4,3")
    on_bytes = command.json("swizzle --cols 64 --swizzle 3,4,3 --unit bytes")
    assert (on_bytes["ways"], on_bytes["swizzle"]) == (1, [3, 3, 3])


def test_rows_of_64_padded_to_72_are_conflict_free_for_an_eighth_more_memory(command):
    assert command.json("swizzle --cols 64")["padding"][0] == {"elements": 8, "overhead": 0.125, "ways": 1}
    assert command.json("swizzle --cols 64 --pad 8")["ways"] == 1
    assert command.json("swizzle --layout '(64,64):(72,1)'")["ways"] == 1


def test_8_byte_stores_of_an_fp32_accumulator_need_wider_runs(command):
    # A phase is 4 rows of 32 bytes, so 2 row bits must move runs of 8 floats.
    assert command.json("swizzle --cols 32 --dtype fp32 --access 8")["best"] == [2, 3, 2]


def test_a_column_of_words_collides_32_ways(command):
    answer = command.json("swizzle --cols 32 --dtype fp32 --access 4B --across 1")
    assert (answer["ways"], answer["best"], answer["padding"][0]["elements"]) == (32, [5, 0, 5], 1)


def test_colliding_lanes_are_marked_before_and_gone_after(command):
    before, after = (block.splitlines()[2:] for block in command.text("swizzle --cols 32").split("\n\n")[-2:])
    assert [line.split()[2] for line in before] == ["0*", "2*", "4*", "6*"]
    assert [line.split()[2:] for line in after] == [list("02461357")]


@pytest.mark.parametrize(
    ("layout", "ways"),
    [
        ("(_8,_64):(_64,_1)", 8),
        ("ptr[16b](0x5600) o (_8,_64):(_64,_1):", 8),
        ("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", 1),
        ("Sw<2,3,3> o _0 o (_64,_8):(_1,_64)", 2),
        ("Sw<3,3,3> o _0 o ((_8,_16),(_64,_1),(_1,_3)):((_64,_512),(_1,_0),(_0,_8192))", 1),
        ("Sw<3,3,3> o _0 o (_8,(_8,_8)):(_8,(_1,_64))", 1),
        ("smem_ptr[16b](0x7f0000000400) o Sw<3,4,3> o _0 o (_8,_64):(_64,_1)", 2),
        ("Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", 1),
        ("Sw<3,4,3>_smem_ptr[16b](0x7f0000000400) o (_64,_64):(_64,_1)", 1),
    ],
)
def test_layouts_are_taken_as_cute_prints_them(command, layout, ways):
    assert command.json(f"swizzle --layout '{layout}'")["ways"] == ways


@pytest.mark.parametrize(
    ("options", "access", "ways"),
    [
        # 8 threads along a row, and then 32 threads down a column.
        ("--layout '(4,64):(64,1)' --tv '((8,4),8):((32,1),4)'", "16B", 1),
        ("--layout '(32,64):(64,1)' --tv '(32,8):(1,32)' --tiler '(_32,_8)'", "16B", 8),
        ("--layout '(32,32):(32,1)' --tv '(32,32):(1,32)' --dtype fp32 --access 4B", "4B", 32),
        ("--layout '(32,32):(33,1)' --tv '(32,32):(1,32)' --dtype fp32", "4B", 1),
        (f"--layout '(64,32):(32,1)' --tv '{FRAGMENT_A}' --tiler 16x16", "4B", 4),
        (f"--layout '(64,32):(32,1)' --tv '{FRAGMENT_A}' --tiler 16x16 --access ldmatrix", "ldmatrix", 4),
        (f"--layout '(64,32):(1,64)' --tv '{FRAGMENT_A}' --tiler 16x16 --access ldmatrix.trans", "ldmatrix.trans", 8),
        (f"--cols 64 {EPILOGUE}", "4B", 8),
        (f"--cols 64 {EPILOGUE} --access stmatrix", "stmatrix", 8),
    ],
)
def test_a_users_own_thread_value_layout_is_judged(command, options, access, ways):
    answer = command.json(f"swizzle {options}")
    assert (answer["accesses"][0]["access"].split()[0], answer["ways"], answer["best_ways"]) == (access, ways, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--cols 32 --swizzle 3,3,2", "Swizzle<B=3,M=3,S=2>: the two masks overlap"),
        ("--cols 32 --swizzle 3,2,3", "would split a vector of 8"),
        ("--cols 12", "do not divide rows of 12"),
        ("--cols 64 --pad 4", "adjacent, aligned"),
        ("--cols 0", "--cols"),
        ("--cols 99999999", "shared memory"),
        ("--cols 32 --rows 4", "8 rows at a time"),
        ("--cols 32 --access 4B --across 3", "--across"),
        ("--cols 32 --across 2", "--across goes with"),
        ("--layout 'Sw<3,4,3> o _0 o (8,64):(64,1)' --unit bytes", "--unit goes with"),
        ("--layout '(_8,_8,_8):(_64,_1,_8)'", "taken as stages"),
        ("--cols 32 --dtype fp64", "--dtype"),
        ("--cols 32 --plot banks.txt", ".png"),
        ("--layout 'Sw<3,3> o _0 o (8,64):(64,1)'", "expected ',' at column 7"),
        ("--layout '(_8,_64:(_64,_1)'", "(_8,_64 <HERE> :(_64,_1)"),
        ("--layout '(1000000,1000000):(1000000,1)'", "may span"),
        ("--layout 'Sw<3,4,3> o smem_ptr[8b](unset) o (8,128):(128,1)'", "8-bit elements"),
        ("--layout '(64,64):(64,1)' --tv '(32,8):(1,32)'", "--tiler"),
        ("--layout '(8,8):(8,1)' --tv '(32,8):(1,32)'", "reaches element 255"),
        ("--cols 64 --tv '(32,8):(1,32)' --tiler 48x8", "48:1 does not divide 64"),
        ("--cols 64 --tv '(32,8):(1,32)' --tiler '((8,4):(1,4),8)'", "(8,4):(1,4) does not divide 64"),
        ("--cols 64 --tv '(32,8):(1,32)' --tiler '((8,4):(2,3),8)'", "does not divide 64"),
        ("--cols 64 --tv '(32,8):(1,32)' --tiler 8x8", "reaches element 255 of a 8x8 --tiler"),
        ("--cols 64 --swizzle 3,3,3 --swizzle 2,3,3", "--swizzle: it takes one value"),
        ("--layout '(8,8):(8,1)' --tv '64:1'", "two modes"),
        (f"--layout '(16,16):(1,16)' --tv '{FRAGMENT_A}' --access ldmatrix", "adjacent, aligned"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, options, cause):
    assert cause in command.refusal(f"swizzle {options}")
