"""The benchmark's cases. They are examples of their kinds: nothing else in the project reads them."""

import csv
import math
import random
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from cute_gemm.errors import UsageError
from cute_gemm.problem import LAYOUTS, VECTOR, Problem, parse_extents

GIVEN = "given"  # the group of the user's own shapes
ODD = "odd"  # faces torch.compile too
UNTUNED = "untuned"  # gets no search
MODEL, CALLS = "model", "calls"
STANDALONE = ("rms_norm", "quantize", "fft")
DROP_IN = (MODEL, CALLS, *STANDALONE)  # these call the torch functions, and list no products
USUAL = ("dense", ODD, "batched", UNTUNED, MODEL, CALLS)  # the others run only if they are named
TUNING = "tuning"  # times the tuner itself, for ten minutes
NF4 = ("nf4", "nf4_other")  # face bitsandbytes
ALL_FUSED, FUSED = "fused", ("rms_norm_linear", "swiglu", "activations", "fp8", "fused_other", *STANDALONE)
GROUPS = (*USUAL, *NF4, *FUSED, TUNING)
RANDOM_CASES = 30
LARGEST_RANDOM = 8192


def read_groups(
    names: Sequence[str],
    shapes: Sequence[str],
    dtype: str,
    layout: str = Problem.layout,
    batch: int = 1,
    op: str = Problem.op,
) -> dict[str, list[Problem]]:
    """`layout`, `batch` and `op` are those of `shapes`."""
    names = [each for name in names for each in (FUSED if name.lower() == ALL_FUSED else [name])]
    if unknown := [name for name in names if name.lower() not in GROUPS]:
        raise UsageError(f"no benchmark group is called {unknown[0]!r}; there are {', '.join(GROUPS)}")
    if not shapes and (layout, batch, op) != (Problem.layout, 1, Problem.op):
        raise UsageError("--layout, --batch and --op describe the cases of --shape; the groups have their own")
    known: dict[str, list[Problem]] = {name: [] for name in GROUPS} | {UNTUNED: random_cases(dtype)}
    for row in csv.DictReader(Path(__file__).with_name("cases.csv").read_text(encoding="utf-8").splitlines()):
        m, n, k, items = (int(row[column]) for column in ("m", "n", "k", "batch"))
        known[row["group"]].append(Problem(m, n, k, dtype, batch=items, op=row["op"]))
    groups = {name.lower(): known[name.lower()] for name in names or ([] if shapes else USUAL)}
    given = [
        Problem(m, n, k, dtype, layout, batch, op) for m, n, k in (parse_extents(shape, "MxNxK") for shape in shapes)
    ]
    return groups | ({GIVEN: list(dict.fromkeys(given))} if given else {})


def random_cases(dtype: str) -> list[Problem]:
    """Aligned shapes, log-uniform on each axis, with the layouts in turn. Every run has the same ones."""
    generator = random.Random(0)

    def extent() -> int:
        return VECTOR * round(math.pow(LARGEST_RANDOM / VECTOR, generator.random()))

    return [Problem(extent(), extent(), extent(), dtype, layout) for layout in islice(cycle(LAYOUTS), RANDOM_CASES)]
