"""One answer in the three forms that every study command offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill, indent
from typing import Any

from tabulate import tabulate

WIDTH = 100


@dataclass(frozen=True)
class Answer:
    data: dict[str, Any]  # for --json
    blocks: list[str]  # for a terminal
    plot: Callable[[Path], None]  # imports matplotlib, so only when asked


def prose(*sentences: str) -> str:
    return fill(" ".join(filter(None, sentences)), WIDTH, break_on_hyphens=False, break_long_words=False)


def table(rows: Sequence[Mapping[str, object]]) -> str:
    return indent(tabulate(rows, headers="keys", disable_numparse=True), "  ")
