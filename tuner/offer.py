"""What the families offer for a problem, and how a budget is shared among them."""

from dataclasses import dataclass
from typing import Any

from cute_gemm.errors import UsageError
from cute_gemm.families import FAMILIES, Config, Space, default_config, estimate_us, families_for, family_named
from cute_gemm.families.family import Family
from cute_gemm.problem import Problem
from cute_gemm.runtime.gpu import Gpu
from tuner.options import knob

HOPELESS = 1.3  # times the best estimate


@dataclass(frozen=True)
class Offer:
    candidates: list[list[Config]]  # by family, the most promising first in both senses
    estimates: list[float]  # of each family's first
    refused: list[Config]  # one for each choice of the user's that a family cannot run
    untuned: list[Config]  # what `matmul` runs with no winner, unless the options narrow the search

    @property
    def narrowed(self) -> bool:
        return not self.untuned

    def shares(self, budget: int) -> list[tuple[list[Config], int]]:
        """Each family gets one trial, and the rest in proportion to the square of its estimated speed."""
        shares = [0] * len(self.candidates)
        for _ in range(min(budget, sum(map(len, self.candidates)))):
            wanting = (i for i, share in enumerate(shares) if share < len(self.candidates[i]))
            shares[min(wanting, key=lambda i: shares[i] * self.estimates[i] ** 2)] += 1
        return [(configs, share) for configs, share in zip(self.candidates, shares, strict=True) if share]


def gather(family: str | None, problem: Problem, gpu: Gpu, space: Space, *, sensible: bool = False) -> Offer:
    """`sensible` leaves out the configs that are only there to learn from."""

    def choices(config: Config) -> set[tuple[str, object]]:
        return {(name, config.knobs.get(name)) for name in map(knob, space.pinned)}

    candidates, refused = [], []
    for each in _families(family, problem, space):
        offered = (each.sensible if sensible else each.candidates)(problem, gpu, space)
        reasons = {config: config.rejection(problem.form, gpu) for config in offered}
        if not (valid := [config for config, reason in reasons.items() if not reason]):
            refused += list(reasons)[:1]  # one reason will do for a family that is left out
            continue
        candidates.append(valid)
        covered = {choice for config in valid for choice in choices(config)}
        for config, reason in reasons.items():
            if reason and not choices(config) <= covered:
                covered |= choices(config)
                refused.append(config)
    if not candidates and not refused:
        raise UsageError(f"no config fits these options: {family or 'each family'} offers none for {problem}")
    if not candidates:
        raise UsageError(f"no config fits these options: {refused[0].rejection(problem.form, gpu)}")
    candidates.sort(key=lambda configs: estimate_us(configs[0], problem, gpu))
    # A family that needs another kernel's help stays only where that may pay, or for a choice that no other has.
    copying = [configs for configs in candidates if FAMILIES[configs[0].family].needs_copy(problem.op)]
    served = {choice for configs in candidates if configs not in copying for c in configs for choice in choices(c)}
    limit = HOPELESS * estimate_us(candidates[0][0], problem, gpu)
    for configs in copying:
        if estimate_us(configs[0], problem, gpu) > limit and all(choices(config) <= served for config in configs):
            candidates.remove(configs)
    estimates = [estimate_us(configs[0], problem, gpu) for configs in candidates]
    untuned = [] if family or space.pinned else [default_config(problem, gpu)]
    return Offer(candidates, estimates, refused if space.pinned else [], untuned)


def _families(name: str | None, problem: Problem, space: Space) -> list[Family[Any]]:
    """Those that have every option that the user has set."""
    asked = [family_named(name)] if name else families_for(problem)
    if asked[0] not in families_for(problem):
        raise UsageError(f"the family {name} does not serve --op {problem.op}; it is for --op {asked[0].op}")
    lacking = {family.name: [field for field in space.pinned if field not in family.options] for family in asked}
    if all(lacking.values()):
        raise UsageError(
            "; ".join(f"{family} has no --{knob(fields[0]).replace('_', '-')}" for family, fields in lacking.items())
        )
    return [family for family in asked if not lacking[family.name]]
