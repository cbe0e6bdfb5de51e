"""Layouts as text: read as CuTe prints them, written for people and for C++."""

import re
from typing import NoReturn

from pycute import Layout

from cute_gemm.errors import UsageError

type IntTuple = int | tuple[IntTuple, ...]

MAX_CHARACTERS = 1000
MAX_DEPTH = 12
MAX_SIZE = 2**20  # over four times what any GPU's shared memory holds


class Reader:
    """A cursor over a user's text, whose errors point at the place."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise UsageError(f"a layout may have {MAX_CHARACTERS:,} characters, not {len(text):,}")
        self.text = re.sub(r"\s", " ", text)
        self.position = 0

    def fail(self, complaint: str) -> NoReturn:
        marked = f"{self.text[: self.position]} <HERE> {self.text[self.position :]}"
        raise UsageError(f"{complaint} at column {self.position + 1}: {marked.strip()!r}")

    def accept(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(f" *(?:{pattern}) *", re.IGNORECASE).match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def expect(self, pattern: str, description: str) -> re.Match[str]:
        return self.accept(pattern) or self.fail(f"expected {description}")

    def end(self) -> None:
        self.expect("$", "the end")

    def integer(self) -> int:
        return int(self.expect("_?(-?[0-9]+)", "a number")[1])

    def layout(self) -> Layout:
        """`shape:stride`, or a shape alone with CuTe's column-major strides."""
        start = self.position
        shape = self._shape(depth=0)
        layout = Layout(shape, self._stride_like(shape) if self.accept(":") else None)
        if max(layout.size(), layout.cosize()) > MAX_SIZE:
            self.position = start
            self.fail(f"a layout may span {MAX_SIZE:,} elements, and a larger one starts")
        return layout

    def at_least(self, least: int, role: str) -> int:
        start = self.position
        number = self.integer()
        if number < least:
            self.position = start
            self.fail(f"expected {role} of {least} or more")
        return number

    def _shape(self, depth: int) -> IntTuple:
        if not self.accept(r"\("):
            return self.at_least(1, "an extent")
        if depth == MAX_DEPTH:
            self.fail(f"more than {MAX_DEPTH} levels of brackets")
        items = [self._shape(depth + 1)]
        while self.accept(","):
            items.append(self._shape(depth + 1))
        self.expect(r"\)", "',' or ')'")
        return tuple(items)

    def _stride_like(self, shape: IntTuple) -> IntTuple:
        if isinstance(shape, int):
            return self.at_least(0, "a stride")
        items: list[IntTuple] = []
        for mode in shape:
            separator = "," if items else "("
            self.expect(re.escape(separator), f"'{separator}' to match the shape")
            items.append(self._stride_like(mode))
        self.expect(r"\)", "')' to match the shape")
        return tuple(items)


def parse_layout(text: str) -> Layout:
    reader = Reader(text)
    layout = reader.layout()
    reader.end()
    return layout


def parse_tiler(text: str) -> tuple[Layout, Layout]:
    """`32x16`, or a Tiler_MN as CuTe prints it: a size or a layout for each of the two modes."""
    reader = Reader(text)
    bracket = reader.accept(r"\(")
    down = reader.layout()
    reader.expect("[,x\N{MULTIPLICATION SIGN}]", "'x' or ','")
    across = reader.layout()
    if bracket:
        reader.expect(r"\)", "')'")
    reader.end()
    return down, across


def layout_text(layout: Layout) -> str:
    return str(layout).replace(" ", "").replace(",)", ")")


def layout_cpp(layout: Layout) -> str:
    def spell(numbers: IntTuple, kind: str) -> str:
        if isinstance(numbers, int):
            return f"Int<{numbers}>"
        return f"{kind}<{', '.join(spell(number, kind) for number in numbers)}>"

    return f"Layout<{spell(layout.shape, 'Shape')}, {spell(layout.stride, 'Stride')}>"
