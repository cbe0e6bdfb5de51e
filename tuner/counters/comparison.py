"""Which configs to profile, and their counts beside the bank model's predictions."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import pandas as pd
from rich.progress import Progress

from cute_gemm.families import FAMILIES, parse_config
from cute_gemm.layout.banks import SharedAccess
from cute_gemm.problem import Problem
from tuner.counters.ncu import CountersUnavailableError, Profile
from tuner.findings import Findings
from tuner.gpu_worker import GpuWorker
from tuner.journal import Journal

LEAST_CONFIGS = 32
ADDRESSING_FACTORS = ("swizzle", "swizzle_c", "stages", "permutation", "warpgroups")
UNCOUNTED = ("wgmma", "ld.shared::cluster")
BATCH = 16  # kernels in one run of ncu, which takes seconds to start


@dataclass(frozen=True)
class Counters:
    configs: list[str]
    profiles: dict[str, Profile] = field(default_factory=dict)
    unavailable: str | None = None


def _accesses(name: str, problem: Problem) -> list[SharedAccess]:
    config = parse_config(name)
    accesses = FAMILIES[config.family].shared_accesses(config, problem)
    return [access for access in accesses if access.instruction not in UNCOUNTED]


def chosen_configs(findings: Findings, problem: Problem) -> list[str]:
    """The one-factor rows that move addresses, topped up with configs that access shared memory in other ways."""
    countable = {name for name, trial in findings.trials.items() if not trial.failed and _accesses(name, problem)}
    varied = (study.factors.get(factor, []) for study in findings.studies for factor in ADDRESSING_FACTORS)
    rows = dict.fromkeys(name for names in varied for name in names if name in countable)
    alike: dict[object, list[str]] = {}
    for name in sorted(countable - set(rows)):
        pattern = tuple((access.instruction, access.cost()) for access in _accesses(name, problem))
        alike.setdefault(pattern, []).append(name)
    others = [name for layer in zip_longest(*alike.values()) for name in layer if name]
    return [*rows, *others[: max(0, LEAST_CONFIGS - len(rows))]]


def count(
    names: list[str], problem: Problem, worker: GpuWorker | None, journal: Journal, progress: Progress
) -> Counters:
    if worker is None:
        return Counters(names, unavailable="no kernel ran")
    new = [name for name in names if journal.note(f"counters-{name}", Profile) is None]
    task = progress.add_task("Counting wavefronts", total=len(new), visible=bool(new))
    try:
        for first in range(0, len(new), BATCH):
            batch = new[first : first + BATCH]
            for name, profile in zip(batch, worker.profile(problem, batch), strict=True):
                journal.add_note(f"counters-{name}", profile)
                progress.advance(task)
    except CountersUnavailableError as error:
        return Counters(names, unavailable=str(error))
    return Counters(names, {name: each for name in names if (each := journal.note(f"counters-{name}", Profile))})


def compare(counters: Counters, problem: Problem) -> pd.DataFrame:
    """A row for each config and kind of instruction, in wavefronts an instruction. Uncounted cells are empty."""
    rows = []
    for name in counters.configs:
        accesses = _accesses(name, problem)
        executions, wavefronts, ideal = Counter[str](), Counter[str](), Counter[str]()
        for access in accesses:
            cost = access.cost()
            executions[access.instruction] += access.executions
            wavefronts[access.instruction] += round(access.executions * cost.wavefronts)
            ideal[access.instruction] += access.executions * cost.ideal
        unruly = {access.instruction for access in accesses if not access.follows_banks}
        profile = counters.profiles.get(name)
        counted = profile.instructions if profile else {}
        for kind in dict.fromkeys([*executions, *counted]):  # either side's surprise gets a row
            row: dict[str, object] = {"config": name, "instruction": kind, "follows_banks": kind not in unruly}
            if kind in executions:
                row |= {
                    "predicted": wavefronts[kind] / executions[kind],
                    "predicted_ideal": ideal[kind] / executions[kind],
                }
            if seen := counted.get(kind):
                row |= {"counted": seen.wavefronts / seen.executions, "counted_ideal": seen.ideal / seen.executions}
            rows.append(row | {"misleading_conflicts": profile.misleading_conflicts if profile else None})
    figures = ["predicted", "counted", "predicted_ideal", "counted_ideal"]
    table = pd.DataFrame(rows, columns=["config", "instruction", "follows_banks", *figures, "misleading_conflicts"])
    table = table.astype(dict.fromkeys(figures, "float64") | {"misleading_conflicts": "Int64"})
    same = np.isclose(table[figures[0::2]], table[figures[1::2]], rtol=1e-12, atol=0).all(axis=1)
    return table.assign(equal=pd.Series(same, dtype="boolean").where(table["misleading_conflicts"].notna()))
