"""The benchmark's cases. They are examples of their kinds: nothing else in the project reads them."""

import csv
from collections.abc import Sequence
from pathlib import Path

from cute_gemm.errors import UsageError
from cute_gemm.problem import Problem, parse_extents

GIVEN = "given"  # the group of the user's own shapes


def read_groups(names: Sequence[str], shapes: Sequence[str], dtype: str) -> dict[str, list[Problem]]:
    known: dict[str, list[Problem]] = {}
    for row in csv.DictReader(Path(__file__).with_name("cases.csv").read_text(encoding="utf-8").splitlines()):
        known.setdefault(row["group"], []).append(Problem(int(row["m"]), int(row["n"]), int(row["k"]), dtype))
    if unknown := [name for name in names if name.lower() not in known]:
        raise UsageError(f"no benchmark group is called {unknown[0]!r}; there is {', '.join(known)}")
    groups = {name.lower(): known[name.lower()] for name in names or ([] if shapes else known)}
    given = [Problem(m, n, k, dtype) for m, n, k in (parse_extents(shape, "MxNxK") for shape in shapes)]
    return groups | ({GIVEN: list(dict.fromkeys(given))} if given else {})
