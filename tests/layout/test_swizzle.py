import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cute_gemm.errors import UsageError
from cute_gemm.layout.swizzle import NO_SWIZZLE, Swizzle
from tests.strategies import swizzles


def test_the_high_bits_are_xored_onto_the_low_ones():
    assert Swizzle(3, 3, 3)(np.array([0b101_011_110])).tolist() == [0b101_110_110]


def test_a_negative_shift_xors_upwards():
    assert Swizzle(2, 1, -3)(np.array([0b00_0_11_0])).tolist() == [0b11_0_11_0]


@given(swizzles(), st.integers(1, 96))
def test_an_accepted_swizzle_is_a_bijection_on_its_tile_and_keeps_vectors_whole(swizzle, rows):
    tile = np.arange(rows * 32)
    if swizzle.rejection(8, len(tile)) is None:
        moved = swizzle(tile)
        assert sorted(moved) == tile.tolist()
        assert (np.diff(moved.reshape(-1, 8)) == 1).all()


@pytest.mark.parametrize("text", ["3,3,4", " 3, 3, 4 ", "Swizzle<3,3,4>", "Sw<3,3,4>", "B3M3S4", "b=3,m=3,s=4"])
def test_the_usual_spellings_are_read(text):
    assert Swizzle.parse(text) == Swizzle(3, 3, 4)


@pytest.mark.parametrize("text", ["none", "None", "0,3,3", "0,3,0", "0,0,0"])
def test_no_swizzle_has_one_spelling(text):
    assert Swizzle.parse(text) == NO_SWIZZLE
    assert Swizzle.parse(text)(np.arange(99)).tolist() == list(range(99))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("3,3,2", "overlap"), ("3,3", "B,M,S"), ("M3S3B3", "B,M,S"), ("-1,3,3", "negative"), ("3,3,999999", "at most")],
)
def test_a_bad_swizzle_is_refused_with_its_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        Swizzle.parse(text)


def test_a_small_m_would_split_a_vector():
    assert "would split a vector of 8" in Swizzle(3, 2, 3).rejection(8, 4096)
