"""`python -m tuner accumulator`: one kernel with fp32 and with fp16 sums, in speed and in error as K grows."""

from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import Path

from cute_gemm.errors import SetupError
from cute_gemm.families import Space
from cute_gemm.families.multistage import MULTISTAGE
from cute_gemm.plotting import plot_errors
from cute_gemm.problem import ACCUMULATORS, Problem
from cute_gemm.runtime.driver import target_gpu
from cute_gemm.study.accumulator import DEPTHS, simulated_errors
from tuner.builder import build_here
from tuner.gpu_worker import GpuWorker
from tuner.provenance import card_slug, software_versions, versions_text
from tuner.report.markdown import code, comparison, microseconds, save_report, table
from tuner.runner import RACE_ROUNDS
from tuner.trial import Trial

SIDE = 4096


def compare_accumulators(out: Path) -> Path:
    gpu, absent = target_gpu(None)
    if absent:
        raise SetupError(f"{absent}; `python -m cute_gemm accumulator` simulates the errors without one")
    square = Problem(SIDE, SIDE, SIDE)
    favourite = next(MULTISTAGE.candidates(square, gpu, Space()))  # the one family that has fp16 sums
    configs = [replace(favourite, accumulator=name) for name in ACCUMULATORS]
    builds = [build_here(config, square, gpu) for config in configs]
    pairs: dict[int, list[Trial]] = {}
    with closing(GpuWorker(0)) as worker:
        for k in DEPTHS:
            pairs[k] = worker.measure(Problem(SIDE, SIDE, k), builds, RACE_ROUNDS)
            if failed := next((trial for trial in pairs[k] if not trial.ok), None):
                raise SetupError(f"{failed.config} at K = {k}: {failed.reason}")

    folder = out / f"{card_slug(gpu)}-accumulator"
    folder.mkdir(parents=True, exist_ok=True)
    errors = {f"{name} sums": [pair[i].error or 0 for pair in pairs.values()] for i, name in enumerate(ACCUMULATORS)}
    simulated = simulated_errors(list(DEPTHS))["fp16"]
    plot_errors(DEPTHS, errors | {"fp16 sums, simulated": simulated}, folder / "errors.png")
    blocks = [
        f"# fp32 against fp16 sums on {gpu.name}",
        f"{SIDE}x{SIDE}xK in fp16. One config, {code(configs[0].name)}, with only its accumulator changed: "
        f"{builds[0].trial.registers} registers a thread with fp32 sums, {builds[1].trial.registers} with fp16 sums.",
        table([_row(k, *pair) for k, pair in pairs.items()]),
        "![Error against K](errors.png)",
        "## Method",
        "```sh\npython -m tuner accumulator\n```",
        f"Measured on {date.today()}. Both kernels and cuBLAS were checked and then timed side by side, as in a sweep, "
        f"for {RACE_ROUNDS} samples. Errors are against an fp32 product, relative, in the Frobenius norm. "
        f"{versions_text(software_versions(measured=True))}.",
    ]
    return save_report(blocks, folder)


def _row(k: int, wide: Trial, narrow: Trial) -> dict[str, object]:
    return {
        "K": f"{k:,}",
        "fp32 sums": microseconds(wide.timing),
        "fp16 sums": microseconds(narrow.timing),
        "fp16 against fp32": comparison(narrow.timing, wide.timing),
        "Error, fp32 sums": f"{wide.error:.2e}",
        "Error, fp16 sums": f"{narrow.error:.2e}",
        "Error, cuBLAS": f"{wide.cublas_error:.2e}",
    }
