"""`tune`: from a problem and a user's choices to a finished report."""

import platform
import re
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import optuna
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from cute_gemm.errors import UsageError
from cute_gemm.families import FAMILIES, Config, Space, family_named
from cute_gemm.families.family import Family
from cute_gemm.problem import Problem
from cute_gemm.runtime import compiler
from cute_gemm.runtime.driver import cuda_version_text, driver_version, read_gpu, why_no_gpu
from cute_gemm.runtime.gpu import Gpu
from tuner.builder import Builder
from tuner.gpu_worker import GpuWorker
from tuner.journal import Journal, digest
from tuner.limits import memory_needed
from tuner.options import DEFAULT_TRIALS, DEFAULT_TRIALS_WITHOUT_GPU, command_line, parse_space
from tuner.report import write_report
from tuner.result import Result
from tuner.search import Search
from tuner.sweep import Sweep

DEVICE = 0  # CUDA_VISIBLE_DEVICES picks another
DEFAULT_ARCH = "sm_90"


def tune(
    problem: Problem,
    *,
    family: str | None = None,
    trials: int | None = None,
    arch: str | None = None,
    out: str | Path = "reports",
    seed: int = 0,
    fresh: bool = False,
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
    gpu, unmeasured = _target(arch)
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
    versions = _versions(measured=not unmeasured)
    identity = digest(problem, gpu.name, versions, compiler.fingerprint(), _generator_sources())
    budget = trials or (DEFAULT_TRIALS_WITHOUT_GPU if unmeasured else DEFAULT_TRIALS)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal = stack.enter_context(closing(Journal(folder / "study", identity, fresh=fresh)))
        recalled = set(journal.trials)
        builder = stack.enter_context(closing(Builder(problem, gpu)))
        worker = None if unmeasured else stack.enter_context(closing(GpuWorker(problem, DEVICE)))
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        sweep = Sweep(builder, worker, journal, stack.enter_context(Progress(*columns, console=console)))
        findings = sweep.run(Search(candidates, budget, seed), space, refused, favourite=candidates[0])

    result = Result(
        problem=problem,
        gpu=gpu,
        unmeasured=unmeasured,
        findings=findings,
        folder=folder,
        command=command_line(problem, space, family=family, trials=trials, arch=arch and gpu.arch, seed=seed or None),
        versions=versions,
        day=date.today(),
        seconds=time.perf_counter() - start,
        cores=builder.size,
        resumed=len(recalled & set(findings.trials)),
    )
    write_report(result)
    return result


def _target(arch: str | None) -> tuple[Gpu, str | None]:
    """The GPU to compile for, and why nothing can be timed on it, or None."""
    if reason := why_no_gpu():
        return Gpu.typical(arch or DEFAULT_ARCH), f"no GPU: {reason}"
    present = read_gpu(DEVICE)
    wanted = Gpu.typical(arch) if arch and arch != present.arch else present
    return (present, None) if wanted.arch == present.arch else (wanted, f"the GPU here is {present.arch}")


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


def _generator_sources() -> list[bytes]:
    """The Python that turns a name into a kernel. If it changes, a name may mean another kernel."""
    package = compiler.TEMPLATES.parent
    return [path.read_bytes() for folder in ("families", "layout") for path in sorted((package / folder).rglob("*.py"))]


def _folder_name(problem: Problem, space: Space, gpu: Gpu, *, measured: bool) -> str:
    card = re.sub("[^a-z0-9]+", "-", gpu.name.lower()).removeprefix("nvidia-").strip("-")
    sums = "" if space.accumulator == Space.accumulator else f"-{space.accumulator}sums"
    return f"{card if measured else f'predicted-{gpu.arch}'}-{problem.shape}-{problem.dtype}{sums}"


def _versions(*, measured: bool) -> dict[str, str]:
    versions = {"Python": platform.python_version(), **compiler.versions(), "optuna": version("optuna")}
    if measured:
        versions |= {"torch": version("torch"), "driver for CUDA": cuda_version_text(driver_version() or 0)}
    return versions
