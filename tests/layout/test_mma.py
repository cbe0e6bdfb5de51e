import pytest
from hypothesis import given

from cute_gemm.layout.algebra import offsets, row_major
from cute_gemm.layout.mma import TiledMma
from tests.strategies import mmas


def test_32x32x16_is_the_natural_tile_of_2x2_warps_repeated_1x2x1():
    mma = TiledMma.parse((2, 2), "32x32x16")
    assert (mma.natural_tile, mma.repeats) == ((32, 16, 16), (1, 2, 1))


@pytest.mark.parametrize(("permutation", "width"), [("32x16x16", 2), ("32x32x16", 4), ("64x64x16", 4), ("32x16x32", 4)])
def test_the_permutation_sets_the_width_of_ldmatrix_for_b(permutation, width):
    mma = TiledMma.parse((2, 2), permutation)
    assert (mma.ldmatrix_width("A"), mma.ldmatrix_width("B")) == (4, width)


@pytest.mark.parametrize(("warps", "order"), [((4, 1), "(2,4,4):(1,8,2)"), ((2, 2), "(2,4,2,4):(1,8,32,2)")])
def test_the_reorderings_give_a_thread_8_adjacent_columns(warps, order):
    mma = TiledMma.parse(warps, order)
    assert mma == TiledMma.with_adjacent_columns(warps)
    assert order in mma.permutation
    assert offsets(mma.partition("C", row_major(*mma.tile[:2])).values).tolist()[::4] == [0, 2, 4, 6]
    assert mma.partition("C", row_major(*mma.tile[:2])).vectorized(8)[0].width == 8


@pytest.mark.parametrize("text", ["(_32,_32,_16)", "Tile<32,32,16>", "Tile<_32, _32, _16>", "32,32,16", "32X32X16"])
def test_sizes_are_read_as_cute_prints_and_people_write_them(text):
    assert TiledMma.parse((2, 2), text).permutation == "32x32x16"


def test_one_order_has_one_spelling():
    assert TiledMma.parse((2, 2), "(_32,(_2,_4,_2,_4):(_1,_8,_32,_2),_16)") == TiledMma.with_adjacent_columns((2, 2))
    assert TiledMma.parse((2, 2), "(2,8,4):(1,8,2)") == TiledMma.parse((2, 2), "32x(_2,_4,_2,_4):(_1,_8,_32,_2)x16")
    assert TiledMma.parse((2, 2), "(2,16):(1,2)") == TiledMma.parse((2, 2), "32x32x16")


@pytest.mark.parametrize(
    ("permutation", "cause"),
    [
        ("1x2x1", "as repeats, 1x2x1 is 32x32x16"),
        ("16x32x16", "M must be a power of two from 32"),
        ("32x24x16", "N must be a power of two"),
        ("(2,4,4):(1,8,8)", "each of its 32 columns once"),
        ("32x32:2x16", "each of its 32 columns once"),
        ("(4,8):(8,1)", "must start with 2:1"),
    ],
)
def test_an_unusable_permutation_says_why(permutation, cause):
    assert cause in TiledMma.parse((2, 2), permutation).rejection


@given(mmas())
def test_each_element_of_c_has_one_owner_and_operands_have_one_a_warp_row(mma):
    m, n, k = mma.tile
    for operand, rows, cols, owners in (("C", m, n, 1), ("A", m, k, mma.warps[1]), ("B", n, k, mma.warps[0])):
        held = mma.partition(operand, row_major(3 * rows, 2 * cols)).offsets()
        assert sorted(held.ravel()) == sorted(list(range(6 * rows * cols)) * owners)
