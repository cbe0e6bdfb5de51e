import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycute import Layout

from cute_gemm.errors import UsageError
from cute_gemm.layout.notation import layout_text, parse_layout


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("(_8,_64):(_64,_1)", Layout((8, 64), (64, 1))),
        (" ( (4, 8),\n2 ) : ( (16,1), 8 ) ", Layout(((4, 8), 2), ((16, 1), 8))),
        ("(4,8)", Layout((4, 8), (1, 4))),
        ("_32:_0", Layout(32, 0)),
    ],
)
def test_layouts_are_read_as_cute_prints_them(text, layout):
    assert parse_layout(text) == layout
    assert parse_layout(layout_text(layout)) == layout


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("(_8,_64:(_64,_1)", "(_8,_64 <HERE> :(_64,_1)"),
        ("(8,64):(64)", "(8,64):(64 <HERE> )"),
        ("(8,64):(64,1,1)", "(8,64):(64,1 <HERE> ,1)"),
        ("(8,0):(1,8)", "(8, <HERE> 0):(1,8)"),
        ("(8,64):(64,1) x", "<HERE> x"),
    ],
)
def test_an_error_points_at_the_place(text, place):
    with pytest.raises(UsageError) as error:
        parse_layout(text)
    assert place in str(error.value)


@pytest.mark.parametrize("text", ["(99999999,99999999)", "2:99999999999", "(" * 500, "1" * 10**6])
def test_an_absurd_layout_is_refused(text):
    with pytest.raises(UsageError, match=r"may span|levels|characters"):
        parse_layout(text)


@given(st.text("(),:_0123 -", max_size=16))
def test_any_text_is_read_or_refused_in_one_line(text):
    try:
        layout = parse_layout(text)
    except UsageError as error:
        message = str(error)
    else:
        message = ""
        assert parse_layout(layout_text(layout)) == layout
    assert "\n" not in message
