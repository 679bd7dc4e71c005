"""A mechanism: what decides one outcome of using one kind, and since when."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from baselines.causal import change_points, information
from baselines.causal.hypotheses import ParentSets
from baselines.causal.posterior import chance_of_noise, posterior, predictive
from baselines.causal.trials import REWARD, Trial
from baselines.walking.observer import Situation

NEGLIGIBLE = 1e-4
"""A hypothesis that is less probable has no say in predictions."""
SURE = 0.9
"""The posterior probability at which a link enters the graph."""
LEAST_DOUBT = 0.05
"""The weight that an untested exception to the best hypothesis keeps, so that it gets its trial."""


class Prediction(NamedTuple):
    """Averaged over the hypotheses."""

    mean: float
    """The mean reward, or the chance that an item changes or a timer starts."""
    informed: float = 0.0
    """The mean of what the use would earn one who knew the truth, and left the object if it does not pay."""
    untested: float = 0.0
    """The weight of the hypotheses by which no trial was like this situation."""
    noisy_trials: float = 0.0
    """The trials that were like it, where their rewards look drawn by chance."""


class Mechanism:
    """Fitted to the trials from `start` on. `levels` are the rewards seen so far, and `prize` the best of any kind."""

    def __init__(
        self,
        outcome: str,
        trials: Sequence[Trial],
        start: int,
        hypotheses: ParentSets,
        levels: list[float],
        prize: float,
    ) -> None:
        self.outcome = outcome
        self.start = start
        self._hypotheses = hypotheses
        self._options = options_of(outcome, levels)
        counts, sums = _tally(outcome, trials, [start, len(trials)], hypotheses, self._options)
        self.probabilities, _ = posterior(hypotheses, counts[:, 0], self._options)
        self._counts = counts = counts[:, 0]
        total = counts.sum(axis=0)
        self._is_untried = total == 0
        rewards = np.array(levels)
        before_any_trial = rewards.sum() / self._options if outcome == REWARD else 0.5
        self._means = np.where(self._is_untried, before_any_trial, sums / np.maximum(total, 1))

        is_exception = hypotheses.exceptions_to(int(self.probabilities.argmax())) & (outcome == REWARD)
        (self._heard,) = np.nonzero((self.probabilities >= NEGLIGIBLE) | is_exception)
        self._weights = self.probabilities[self._heard]
        self._doubts = np.maximum(self._weights, LEAST_DOUBT * is_exception[self._heard])
        if outcome == REWARD:
            self._informed = information.informed_reward(counts[:-1], rewards, self._means, self._options)
            self._informed[self._is_untried] = information.informed_reward_untried(rewards, prize)
            self._noisy_trials = total * chance_of_noise(counts, self._options)

    def predict(self, situation: Situation) -> Prediction:
        cells = self._hypotheses.cells[situation][self._heard]
        mean = float(self._weights.dot(self._means[cells]))
        if self.outcome != REWARD:
            return Prediction(mean)
        is_untried = self._is_untried[cells]
        weights = np.where(is_untried, self._doubts, self._weights)
        return Prediction(
            mean,
            informed=float(weights.dot(self._informed[cells])),
            untested=float(weights.dot(is_untried)),
            noisy_trials=float(self._weights.dot(self._noisy_trials[cells])),
        )

    def chance_of(self, level: int, situation: Situation) -> float:
        cells = self._hypotheses.cells[situation][self._heard]
        return float(self._weights @ predictive(self._counts[:, cells], self._options)[min(level, self._options - 1)])

    @cached_property
    def parents(self) -> dict[str, float]:
        """The posterior probability that each variable is one."""
        chances = np.minimum(self.probabilities @ self._hypotheses.members, 1)
        return dict(zip(self._hypotheses.variables, chances.tolist(), strict=True))

    def sure_parents(self) -> dict[str, float]:
        return {name: chance for name, chance in self.parents.items() if chance >= SURE}


def options_of(outcome: str, levels: list[float]) -> int:
    """A reward may always turn out to be one not seen yet."""
    return len(levels) + 1 if outcome == REWARD else 2


def find_start(outcome: str, trials: Sequence[Trial], start: int, hypotheses: ParentSets, levels: list[float]) -> int:
    """The first trial since the mechanism last changed. `start` is the earlier answer."""
    surprises = [n for n, trial in enumerate(trials) if outcome in trial.surprises]
    cuts = change_points.candidates(surprises, start, len(trials))
    if len(cuts) == 2 or (outcome == REWARD and len(levels) == 1):
        return 0
    options = options_of(outcome, levels)
    counts, _ = _tally(outcome, trials, cuts, hypotheses, options)
    up_to_cut = np.insert(counts.cumsum(axis=1), 0, 0, axis=1)
    first, last = np.triu_indices(len(cuts), 1)
    log_evidence = np.zeros((len(cuts), len(cuts)))
    _, log_evidence[first, last] = posterior(hypotheses, up_to_cut[:, last] - up_to_cut[:, first], options)
    return cuts[change_points.last_change(log_evidence)]


def _tally(
    outcome: str, trials: Sequence[Trial], cuts: list[int], hypotheses: ParentSets, options: int
) -> tuple[np.ndarray, np.ndarray]:
    """The counts by level, segment between cuts, and cell; and the sum of the outcome's values by cell."""
    counts = np.zeros((options, len(cuts) - 1, hypotheses.cell_count), int)
    sums = np.zeros(hypotheses.cell_count)
    for segment, (first, last) in enumerate(pairwise(cuts)):
        alike = Counter((t.situation, t.level_of(outcome), t.value_of(outcome)) for t in trials[first:last])
        for (situation, level, value), count in alike.items():
            cells = hypotheses.cells[situation]
            counts[int(level), segment, cells] += count
            sums[cells] += count * value
    return counts, sums
