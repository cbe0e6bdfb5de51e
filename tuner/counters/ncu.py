"""Running Nsight Compute, and reading what it prints."""

import csv
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from cute_gemm.problem import Problem
from cute_gemm.runtime import profiler
from cute_gemm.runtime.arguments import ENTRY
from tuner.worker import child_environment

# It reads above zero for conflict-free kernels, so it is shown only as a warning.
MISLEADING_METRIC = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
COLUMNS = ("Instructions Executed", "L1 Wavefronts Shared", "L1 Wavefronts Shared Ideal")
SECONDS_A_KERNEL = 60


class CountersUnavailableError(RuntimeError):
    pass


@dataclass(frozen=True)
class Counted:
    """Totals over a launch, for one kind of instruction."""

    executions: int
    wavefronts: int
    ideal: int


@dataclass(frozen=True)
class Profile:
    instructions: dict[str, Counted]
    misleading_conflicts: int


def timeout_seconds(names: list[str]) -> float:
    """For each of ncu's three runs."""
    return SECONDS_A_KERNEL * (1 + len(names))


def profile(problem: Problem, device: int, names: list[str]) -> list[Profile]:
    ncu = profiler.find_tool("ncu")
    if ncu is None:
        raise CountersUnavailableError(profiler.MISSING)
    timeout = timeout_seconds(names)
    with tempfile.TemporaryDirectory(prefix="cute-gemm-ncu-") as folder:
        record = str(Path(folder) / "kernels.ncu-rep")
        collect = ["--section", "SourceCounters", "--metrics", MISLEADING_METRIC, "--clock-control", "none"]
        target = [sys.executable, "-P", "-m", "tuner.counters.target"]
        target += [problem.shape, problem.dtype, problem.layout, str(problem.batch), problem.op, str(device)]
        _run([ncu, *collect, "--kernel-name", ENTRY, "--export", record, *target, *names], timeout)
        source, raw = (_run([ncu, "--import", record, "--page", page, "--csv"], timeout) for page in ("source", "raw"))
        return parse(source, raw, kernels=len(names))


def _run(command: list[str], timeout: float) -> str:
    try:
        environment = child_environment() | {"LC_ALL": "C"}  # numbers follow the locale
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CountersUnavailableError(f"ncu did not finish ({type(error).__name__})") from None
    output = done.stdout + done.stderr
    if "ERR_NVGPUCTRPERM" in output:
        raise CountersUnavailableError(profiler.FORBIDDEN)
    if done.returncode:
        errors = re.findall("==ERROR== (.*)", output) or [f"exit status {done.returncode}"]
        raise CountersUnavailableError(f"ncu failed: {errors[0]}")
    return done.stdout


def parse(source_page: str, raw_page: str, kernels: int) -> list[Profile]:
    try:
        listings = re.split(r'^"Kernel Name".*\n', source_page, flags=re.MULTILINE)[1:]
        totals = [_number(row[MISLEADING_METRIC]) for row in csv.DictReader(StringIO(raw_page)) if row["ID"]]
        profiles = [Profile(_by_instruction(text), total) for text, total in zip(listings, totals, strict=True)]
    except (KeyError, ValueError) as error:
        raise CountersUnavailableError(f"ncu's output lacks the counts: {error}") from None
    if len(profiles) != kernels or not all(profile.instructions for profile in profiles):
        raise CountersUnavailableError(f"ncu did not count shared memory in each of {kernels} kernels")
    return profiles


def _by_instruction(listing: str) -> dict[str, Counted]:
    totals: dict[str, Counter[str]] = {}
    for row in csv.DictReader(StringIO(listing)):
        # ptxas plants loads that never run (@!PT LDS); they have no wavefronts.
        if (kind := _instruction(row["Source"])) and _number(row["L1 Wavefronts Shared"]):
            totals.setdefault(kind, Counter()).update({column: _number(row[column]) for column in COLUMNS})
    return {kind: Counted(*(total[column] for column in COLUMNS)) for kind, total in totals.items()}


def _instruction(sass: str) -> str | None:
    """The bank model's name for a machine instruction that touches shared memory."""
    match = re.search(r"\b(LDGSTS|LDSM|STSM|LDS|STS)\b(\S*)", sass)
    if not match:
        return None
    opcode, suffixes = match[1], match[2].split(".")
    if opcode == "LDGSTS":
        return "cp.async"
    if opcode in ("LDSM", "STSM"):
        return f"{opcode[:2].lower()}matrix.x{suffixes[-1] if suffixes[-1] in ('2', '4') else 1}"
    bits = next((suffix for suffix in suffixes if suffix in ("64", "128")), 32)
    return f"{opcode[:2].lower()}.shared.b{bits}"


def _number(text: str) -> int:
    return int(text.replace(",", ""))
