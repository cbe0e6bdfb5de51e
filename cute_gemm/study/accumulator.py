"""Is the epilogue's conversion redundant? What it takes to make it so, in error."""

from pathlib import Path

import numpy as np

from cute_gemm.errors import UsageError
from cute_gemm.layout.mma import ATOM
from cute_gemm.problem import ACCUMULATORS
from cute_gemm.study.answer import Answer, prose, table

DEPTHS = (64, 256, 1024, 4096, 16384)
MAX_DEPTH = 2**16
SIDE = 24  # of the simulated product


def simulated_errors(depths: list[int]) -> dict[str, list[float]]:
    """The relative error of an fp16 result at each K, when every MMA rounds its sum to the accumulator's type."""
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((max(depths) // ATOM[2], SIDE, ATOM[2])).astype(np.float16) for _ in "ab")
    terms = a.astype(np.float64) @ b.astype(np.float64).transpose(0, 2, 1)  # one an MMA
    exact = terms.cumsum(axis=0)
    errors: dict[str, list[float]] = {}
    for accumulator, sum_type in zip(ACCUMULATORS, (np.float32, np.float16), strict=True):
        sums: np.ndarray = np.zeros((SIDE, SIDE), sum_type)
        errors[accumulator] = []
        for step, term in enumerate(terms):
            sums = (sums + term).astype(sum_type)
            if (step + 1) * ATOM[2] in depths:
                error = np.linalg.norm(sums.astype(np.float16) - exact[step]) / np.linalg.norm(exact[step])
                errors[accumulator].append(float(error))
    return errors


def explain_accumulator(depths: list[int]) -> Answer:
    depths = sorted(set(depths))
    for depth in depths:
        if depth % ATOM[2] or not 0 < depth <= MAX_DEPTH:
            raise UsageError(f"--k must be a multiple of {ATOM[2]} from {ATOM[2]} to {MAX_DEPTH:,}, not {depth}")
    errors = simulated_errors(depths)
    rows = zip(depths, errors["fp32"], errors["fp16"], strict=True)
    blocks = [
        prose(
            "The epilogue converts each sum to the output's type. That is redundant only when the sums already have",
            "it: fp16 sums for an fp16 output. fp32 sums need it, and so does bf16, for which mma.sync has no 16-bit",
            "sums. The price of fp16 sums is a rounding after every 16 of K, so their error grows as the root of K.",
        ),
        "Relative error of an fp16 result on normal random operands, simulated:",
        table(
            [
                {
                    "K": f"{k:,}",
                    "fp32 sums": f"{wide:.1e}",
                    "fp16 sums": f"{narrow:.1e}",
                    "Ratio": f"{narrow / wide:.1f}",
                }
                for k, wide, narrow in rows
            ]
        ),
        "`python -m tuner accumulator` measures speed and error on a GPU.",
    ]

    def plot(path: Path) -> None:
        from cute_gemm.plotting import plot_errors

        plot_errors(depths, {f"{name} sums, simulated": values for name, values in errors.items()}, path)

    redundant = {"fp16 sums, fp16 output": True, "fp32 sums, fp16 output": False, "fp32 sums, bf16 output": False}
    return Answer({"predicted": True, "conversion_is_redundant": redundant, "k": depths, "error": errors}, blocks, plot)
