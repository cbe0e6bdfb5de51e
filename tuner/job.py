"""`tune`: from a problem and a user's choices to a finished report."""

import time
from contextlib import ExitStack, closing
from datetime import date
from pathlib import Path
from typing import Any

import optuna

from cute_gemm.errors import UsageError
from cute_gemm.families import Space, parse_config
from cute_gemm.problem import Problem
from cute_gemm.runtime.driver import target_gpu
from cute_gemm.runtime.gpu import Gpu
from tuner.adoption import adopt
from tuner.builder import Builder
from tuner.counters.comparison import chosen_configs, count
from tuner.gpu_worker import DEVICE, GpuWorker
from tuner.journal import Journal, digest
from tuner.limits import require_memory
from tuner.offer import gather
from tuner.options import DEFAULT_OUT, DEFAULT_TRIALS, DEFAULT_TRIALS_WITHOUT_GPU, command_line, parse_space
from tuner.provenance import card_slug, kernel_sources, software_versions
from tuner.report import write_report
from tuner.result import Result
from tuner.search import Search
from tuner.sweep import Sweep
from tuner.terminal import plain_console, progress_bars


def tune(
    problem: Problem,
    *,
    family: str | None = None,
    trials: int | None = None,
    arch: str | None = None,
    out: str | Path = DEFAULT_OUT,
    seed: int = 0,
    fresh: bool = False,
    counters: bool = False,
    **choices: Any,
) -> Result:
    """Does what `python -m tuner` does, and takes its options. A faster winner becomes `matmul`'s choice.

    `choices` are those of `parse_space`, such as `stages=range(3, 6)` or `swizzle=["3,3,3", "none"]`.
    """
    start = time.perf_counter()
    if trials is not None and trials < 1:
        raise UsageError(f"--trials must be 1 or more, not {trials}")
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}, not {seed}")
    space = parse_space(**choices)
    gpu, unmeasured = target_gpu(arch)
    require_memory(problem, gpu)
    offer = gather(family, problem, gpu, space)

    console = plain_console()
    if unmeasured:
        console.print(f"Nothing will be timed ({unmeasured}). Compiling for {gpu.arch}.")
    for config in offer.refused:
        console.print(f"Refused {config.name}: {config.rejection(problem.form, gpu)}")

    folder = Path(out) / _folder_name(problem, space, gpu, measured=not unmeasured)
    versions = software_versions(measured=not unmeasured)
    identity = digest(problem, gpu.name, versions, kernel_sources())
    budget = trials or (DEFAULT_TRIALS_WITHOUT_GPU if unmeasured else DEFAULT_TRIALS)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = stack.enter_context(closing(Journal(folder / "study", identity, fresh=fresh)))
        recalled = set(journal.trials)
        builder = stack.enter_context(closing(Builder(gpu)))
        worker = None if unmeasured else stack.enter_context(closing(GpuWorker(DEVICE)))
        progress = stack.enter_context(progress_bars(console))
        while True:
            searches = [Search(candidates, share, seed) for candidates, share in offer.shares(budget)]
            findings = Sweep(problem, builder, worker, journal, progress).run(searches, space, offer.refused)
            adoption = adopt(findings.winner, problem, builder, worker) if worker else None
            if not (adoption and adoption.failure):
                break
            # A kernel that is wrong only now and then must never win, so the others race again.
            journal.add(parse_config(adoption.failure.config), adoption.failure, searched=False)
        seconds = time.perf_counter() - start
        counts = count(chosen_configs(findings, problem), problem, worker, journal, progress) if counters else None

    result = Result(
        problem=problem,
        gpu=gpu,
        unmeasured=unmeasured,
        findings=findings,
        counters=counts,
        folder=folder,
        command=command_line(problem, space, family=family, trials=trials, arch=arch and gpu.arch, seed=seed or None)
        + " --counters" * counters,
        versions=versions,
        day=date.today(),
        seconds=seconds,
        cores=builder.size,
        resumed=len(recalled & set(findings.trials)),
        adoption=adoption.line if adoption else None,
    )
    write_report(result)
    return result


def _folder_name(problem: Problem, space: Space, gpu: Gpu, *, measured: bool) -> str:
    sums = "" if space.accumulator == Space.accumulator else f"-{space.accumulator}sums"
    return f"{card_slug(gpu) if measured else f'predicted-{gpu.arch}'}-{problem.slug}{sums}"
