"""`tune`: from a problem and a user's choices to a finished report."""

import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from datetime import date
from pathlib import Path
from typing import Any

import optuna
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from cute_gemm.errors import UsageError
from cute_gemm.families import FAMILIES, Config, Space, family_named
from cute_gemm.families.family import Family
from cute_gemm.problem import Problem
from cute_gemm.runtime.driver import target_gpu
from cute_gemm.runtime.gpu import Gpu
from tuner.builder import Builder
from tuner.counters.comparison import chosen_configs, count
from tuner.gpu_worker import DEVICE, GpuWorker
from tuner.journal import Journal, digest
from tuner.limits import memory_needed
from tuner.options import DEFAULT_OUT, DEFAULT_TRIALS, DEFAULT_TRIALS_WITHOUT_GPU, command_line, parse_space
from tuner.provenance import card_slug, kernel_sources, software_versions
from tuner.report import write_report
from tuner.result import Result
from tuner.search import Search
from tuner.sweep import Sweep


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
    """Does what `python -m tuner` does, and takes its options.

    `choices` are those of `parse_space`, such as `stages=range(3, 6)` or `swizzle=["3,3,3", "none"]`.
    """
    start = time.perf_counter()
    if trials is not None and trials < 1:
        raise UsageError(f"--trials must be 1 or more, not {trials}")
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed must be from 0 to {2**32 - 1}, not {seed}")
    space = parse_space(**choices)
    gpu, unmeasured = target_gpu(arch)
    if not unmeasured and (needed := memory_needed(problem, gpu)) > gpu.memory_bytes:
        raise UsageError(
            f"checking {problem} takes {needed / 1e9:,.0f} GB; {gpu.name} has {gpu.memory_bytes / 1e9:.0f}"
        )
    families = [family_named(family)] if family else FAMILIES.values()
    candidates, refused = _candidates(families, problem, gpu, space)

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    if unmeasured:
        console.print(f"Nothing will be timed ({unmeasured}). Compiling for {gpu.arch}.")
    for config in refused:
        console.print(f"Refused {config.name}: {config.rejection(problem.dtype, gpu)}")

    folder = Path(out) / _folder_name(problem, space, gpu, measured=not unmeasured)
    versions = software_versions(measured=not unmeasured)
    identity = digest(problem, gpu.name, versions, kernel_sources())
    budget = trials or (DEFAULT_TRIALS_WITHOUT_GPU if unmeasured else DEFAULT_TRIALS)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = stack.enter_context(closing(Journal(folder / "study", identity, fresh=fresh)))
        recalled = set(journal.trials)
        builder = stack.enter_context(closing(Builder(problem, gpu)))
        worker = None if unmeasured else stack.enter_context(closing(GpuWorker(problem, DEVICE)))
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        progress = stack.enter_context(Progress(*columns, console=console))
        sweep = Sweep(builder, worker, journal, progress)
        findings = sweep.run(Search(candidates, budget, seed), space, refused, favourite=candidates[0])
        seconds = time.perf_counter() - start
        counts = count(chosen_configs(findings, problem), worker, journal, progress) if counters else None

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
    )
    write_report(result)
    return result


def _candidates(
    families: Iterable[Family[Any]], problem: Problem, gpu: Gpu, space: Space
) -> tuple[list[Config], list[Config]]:
    """The configs that can run, and one refused config for each knob setting that none of them has."""
    offered = dict.fromkeys(config for family in families for config in family.candidates(problem, gpu, space))
    reasons = {config: config.rejection(problem.dtype, gpu) for config in offered}
    valid = [config for config, reason in reasons.items() if not reason]
    if not valid:
        raise UsageError(f"no config fits these options: {next(iter(reasons.values()))}")
    covered = {setting for config in valid for setting in config.knobs.items()}
    refused = []
    for config, reason in reasons.items():
        if reason and not covered.issuperset(config.knobs.items()):
            covered.update(config.knobs.items())
            refused.append(config)
    return valid, refused


def _folder_name(problem: Problem, space: Space, gpu: Gpu, *, measured: bool) -> str:
    sums = "" if space.accumulator == Space.accumulator else f"-{space.accumulator}sums"
    return f"{card_slug(gpu) if measured else f'predicted-{gpu.arch}'}-{problem.shape}-{problem.dtype}{sums}"
