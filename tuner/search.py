"""Which config to try next: the cost model's favourites, a few at random, then optuna's TPE."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState, create_trial

from cute_gemm.families import Config
from tuner.journal import objectives, open_study
from tuner.trial import Trial

FAVOURITE_SHARE = 0.45
RANDOM_SHARE = 0.1
RESULTS_PER_PICK = 50  # a proposal costs time for each result, so with more of them it stands for more picks


class Search:
    """Hands out each candidate once at most, so a budget counts distinct configs.

    TPE repeats itself and knows no validity rules. Each of its proposals is therefore moved to the
    untried candidates that share the most knobs with it. The sampler's study is a scratch one: a
    stored study could not change its categorical choices when `--stages` is widened.
    """

    def __init__(self, candidates: Sequence[Config], budget: int, seed: int) -> None:
        self._candidates = candidates
        self._index = {config.name: index for index, config in enumerate(candidates)}
        knobs = [config.knobs for config in candidates]
        self._knobs = {knob: np.array([each[knob] for each in knobs], object) for knob in knobs[0]}
        self._untried = np.ones(len(candidates), bool)
        self.budget = min(budget, len(candidates))
        self.spent = self._results = 0
        self._picks: list[int] = []
        self._random = np.random.default_rng(seed)
        self._distributions: dict[str, BaseDistribution] = {
            knob: CategoricalDistribution(list(dict.fromkeys(column))) for knob, column in self._knobs.items()
        }
        self._study = open_study(sampler=optuna.samplers.TPESampler(seed=seed))

    def __contains__(self, name: str) -> bool:
        return name in self._index

    @property
    def remaining(self) -> int:
        return max(len(self._favourites), min(self.budget - self.spent, int(self._untried.sum())))

    @property
    def _favourites(self) -> np.ndarray:
        """Those still untried. They are due even where a narrower search has spent the budget."""
        return np.flatnonzero(self._untried[: ceil(FAVOURITE_SHARE * self.budget)])

    def take(self, name: str, *, searched: bool) -> Config:
        """One that an earlier run or another machine has chosen."""
        self._untried[self._index[name]] = False
        self.spent += searched
        return self._candidates[self._index[name]]

    def tell(self, trial: Trial) -> None:
        if trial.ok:
            self._results += 1
            knobs = self._candidates[self._index[trial.config]].knobs
            self._study.add_trial(
                create_trial(values=objectives(trial), params=knobs, distributions=self._distributions)
            )

    def ask(self) -> Config | None:
        if not self.remaining:
            return None
        progress = self.spent / self.budget
        untried = np.flatnonzero(self._untried)
        if len(self._favourites):
            index = int(untried[0])
        elif progress < FAVOURITE_SHARE + RANDOM_SHARE:
            index = int(self._random.choice(untried))
        else:
            index = self._proposed(untried)
        return self.take(self._candidates[index].name, searched=True)

    def _proposed(self, untried: np.ndarray) -> int:
        self._picks = [index for index in self._picks if self._untried[index]]
        if not self._picks:
            proposal = self._study.ask(self._distributions)
            self._study.tell(proposal, state=TrialState.FAIL)  # it is not the point that gets measured
            shared = np.sum([self._knobs[knob][untried] == value for knob, value in proposal.params.items()], axis=0)
            nearest = np.argsort(-shared, kind="stable")  # among equals, the most promising
            self._picks = untried[nearest[: 1 + self._results // RESULTS_PER_PICK]].tolist()
        return self._picks.pop(0)
