"""Which config to try next: the cost model's favourites, a few at random, then optuna's TPE."""

from collections.abc import Sequence

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState, create_trial

from cute_gemm.families import Config
from tuner.journal import OBJECTIVES, objectives
from tuner.trial import Trial

FAVOURITE_SHARE = 0.45
RANDOM_SHARE = 0.1


class Search:
    """Hands out each candidate once at most, so a budget counts distinct configs.

    TPE repeats itself and knows no validity rules. Each of its proposals is therefore moved to the
    untried candidate that shares the most knobs with it. The sampler's study is a scratch one: a
    stored study could not change its categorical choices when `--stages` is widened.
    """

    def __init__(self, candidates: Sequence[Config], budget: int, seed: int) -> None:
        self._candidates, self.favourite = candidates, candidates[0]
        self._index = {config.name: index for index, config in enumerate(candidates)}
        self._knobs = pd.DataFrame([config.knobs for config in candidates]).astype(object)
        self._untried = np.ones(len(candidates), bool)
        self.budget = min(budget, len(candidates))
        self.spent = 0
        self._random = np.random.default_rng(seed)
        self._distributions: dict[str, BaseDistribution] = {
            str(knob): CategoricalDistribution(column.unique().tolist()) for knob, column in self._knobs.items()
        }
        self._study = optuna.create_study(
            directions=["minimize"] * len(OBJECTIVES), sampler=optuna.samplers.TPESampler(seed=seed)
        )

    def __contains__(self, name: str) -> bool:
        return name in self._index

    @property
    def remaining(self) -> int:
        return max(0, min(self.budget - self.spent, int(self._untried.sum())))

    def recall(self, trial: Trial, *, searched: bool) -> None:
        """Takes in a trial of an earlier run."""
        self._untried[self._index[trial.config]] = False
        self.spent += searched
        self.tell(trial)

    def tell(self, trial: Trial) -> None:
        if trial.ok:
            knobs = self._candidates[self._index[trial.config]].knobs
            self._study.add_trial(
                create_trial(values=objectives(trial), params=knobs, distributions=self._distributions)
            )

    def ask(self) -> Config | None:
        if not self.remaining:
            return None
        progress = self.spent / self.budget
        untried = np.flatnonzero(self._untried)
        if progress < FAVOURITE_SHARE:
            index = untried[0]
        elif progress < FAVOURITE_SHARE + RANDOM_SHARE:
            index = self._random.choice(untried)
        else:
            proposal = self._study.ask(self._distributions)
            self._study.tell(proposal, state=TrialState.FAIL)  # it is not the point that gets measured
            shared = sum(self._knobs[knob].to_numpy() == value for knob, value in proposal.params.items())
            index = untried[np.asarray(shared)[untried].argmax()]  # among equals, the most promising
        self._untried[index] = False
        self.spent += 1
        return self._candidates[int(index)]
