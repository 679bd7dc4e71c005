"""The parent-set model: Bayesian inference over which variables decide an outcome."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from baselines.causal.log import REWARD, Trial
from baselines.pickling import Memo
from baselines.walking.observer import Situation

# Hypotheses about what decides an outcome. Each cuts situations into cells, within which the outcome is alike.

MOST_PARENTS = 4
MOST_SETS = 2000
LINK_ODDS = 0.25
"""The prior odds that a variable is a parent."""


class ParentSets:
    """Every small set of the `live` variables. A set's cells are the mixes of its variables' values.

    Cells are numbered through all the sets, so an array by cell holds each set's cells side by side.
    """

    def __init__(self, variables: Sequence[str], live: Collection[str], most_parents: int) -> None:
        self.variables = [name for name in variables if name in live]
        sizes = range(largest_set(len(variables), most_parents) + 1)
        self.sets = [frozenset(parents) for size in sizes for parents in combinations(self.variables, size)]
        self.members = np.array([[name in parents for name in self.variables] for parents in self.sets], int)
        """[set, variable]"""
        size = self.members.sum(axis=1)
        self.log_prior = size * math.log(LINK_ODDS) - math.log((LINK_ODDS**size).sum())
        self.cell_count = int((2**size).sum())
        self._first_cells = (2**size).cumsum() - 2**size
        self._place_values = self.members * 2 ** self.members.cumsum(axis=1) // 2
        self.cells = Memo(self._cells, max_size=4096)
        """For a situation, the cell of each set that it falls into."""

    def sum_over_cells(self, by_cell: np.ndarray) -> np.ndarray:
        """[..., cell] to [..., set]."""
        return np.add.reduceat(by_cell, self._first_cells, axis=-1)

    def exceptions_to(self, index: int) -> np.ndarray:
        """[set]: whether it is this set, or this set and one more variable."""
        extra = self.members - self.members[index]
        return (extra >= 0).all(axis=1) & (extra.sum(axis=1) <= 1)

    def _cells(self, situation: Situation) -> np.ndarray:
        return self._first_cells + self._place_values @ np.array([name in situation for name in self.variables], int)


def largest_set(variables: int, most_parents: int) -> int:
    """The most parents for which there are at most `MOST_SETS` sets."""
    sets = np.cumsum([math.comb(variables, size) for size in range(most_parents + 1)])
    return int((sets <= MOST_SETS).sum()) - 1


# Bayesian inference over hypotheses, from the counts of an outcome's levels in each cell.
#
# In a cell the outcome is either constant, or drawn with unknown odds: Dirichlet-multinomial, with a flat prior.
# `counts` is always by level first. `options` is the number of levels that the outcome could take.

CONSTANT = 0.8
"""The prior chance that a cell's outcome is always the same."""
_LOG_FACTORIAL = np.array([math.lgamma(n + 1) for n in range(1024)])


def log_dirichlet_multinomial(counts: np.ndarray, options: int) -> np.ndarray:
    """Of one sequence with these counts: (K - 1)! n_1! ... n_K! / (n + K - 1)!."""
    total = counts.sum(axis=0)
    return _LOG_FACTORIAL[options - 1] + _LOG_FACTORIAL[counts].sum(axis=0) - _LOG_FACTORIAL[total + options - 1]


def log_marginal_likelihood(counts: np.ndarray, options: int) -> np.ndarray:
    """Of each cell's outcomes, constant or drawn."""
    total = counts.sum(axis=0)
    drawn = math.log(1 - CONSTANT) + log_dirichlet_multinomial(counts, options)
    is_constant = counts.max(axis=0) == total
    either = np.log(CONSTANT / options + np.exp(drawn))
    return np.where(total == 0, 0.0, np.where(is_constant, either, drawn))


def chance_of_noise(counts: np.ndarray, options: int) -> np.ndarray:
    """The posterior probability that a cell's outcomes are drawn, and not constant."""
    return (1 - CONSTANT) * np.exp(
        log_dirichlet_multinomial(counts, options) - log_marginal_likelihood(counts, options)
    )


def predictive(counts: np.ndarray, options: int) -> np.ndarray:
    """[level, cell]: the chance of each level in the cell's next trial."""
    total = counts.sum(axis=0)
    noise = np.where(total == 0, 1.0, chance_of_noise(counts, options))
    return (1 - noise) * counts / np.maximum(total, 1) + noise * (counts + 1) / (total + options)


def posterior(hypotheses: ParentSets, counts: np.ndarray, options: int) -> tuple[np.ndarray, np.ndarray]:
    """From [level, ..., cell]: each hypothesis' probability, [..., set]; and the log evidence for all, [...]."""
    log_joint = hypotheses.log_prior + hypotheses.sum_over_cells(log_marginal_likelihood(counts, options))
    top = log_joint.max(axis=-1, keepdims=True)
    joint = np.exp(log_joint - top)
    evidence = joint.sum(axis=-1, keepdims=True)
    return joint / evidence, (top + np.log(evidence))[..., 0]


# The value of information, for the choice between using an object and leaving it. m is the use's true mean reward.

_erfc = np.vectorize(math.erfc, otypes=[float])


def value_of_a_trial(mean: float, informed: float, noisy_trials: float) -> float:
    """The expected value of perfect information, E[max(m, 0)] - max(E[m], 0), times the share that one trial gives.

    A constant reward is known after one trial. After n trials of a noisy one, the next moves its estimate by only
    1 / sqrt(1 + n) of the deviation that is left, so a gamble near even odds is not tried again and again.
    """
    return (informed - max(mean, 0)) / math.sqrt(1 + noisy_trials)


def expected_positive_part(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """E[max(m, 0)] for a normal m: deviation φ(z) + mean Φ(z), with z = mean / deviation."""
    z = mean / deviation
    return deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) + mean * _erfc(-z / math.sqrt(2)) / 2


def informed_reward(counts: np.ndarray, rewards: np.ndarray, mean: np.ndarray, options: int) -> np.ndarray:
    """E[max(m, 0)] for each cell with trials. `rewards` is by level, and `mean` is each cell's mean reward so far.

    Where rewards are drawn, m has the mean and the variance of its Dirichlet posterior, and is taken as normal.
    """
    concentration = counts.sum(axis=0) + len(rewards)
    odds = (counts + 1) / concentration
    posterior_mean = rewards @ odds
    variance = np.maximum(rewards**2 @ odds - posterior_mean**2, 1e-24) / (concentration + 1)
    noise = chance_of_noise(counts, options)
    return (1 - noise) * np.maximum(mean, 0) + noise * expected_positive_part(posterior_mean, np.sqrt(variance))


def informed_reward_untried(rewards: np.ndarray, prize: float) -> float:
    """For a cell with no trial: any known reward, or a new one, which is as likely to be `prize` as its opposite."""
    return float(np.maximum(rewards, 0).sum() + prize / 2) / (len(rewards) + 1)


# When did a mechanism last change? By optimal partitioning (Jackson et al., 2005), over a few candidate trials.

CHANGE = 1e-3
"""The prior chance of a change at a given trial."""
SUSPECTS = 3
"""How many of the latest surprising trials are candidates."""
LEAST_HALF = 16


def candidates(surprises: Sequence[int], last_change: int, trials: int) -> list[int]:
    """The bounds of the segments to try: 0, each trial at which a change may have come, and the number of trials."""
    cuts = {0, last_change, *[trial for trial in surprises if trial][-SUSPECTS:], trials}
    middle = (last_change + trials) // 2  # A change of odds need hold no surprise.
    if middle - last_change >= LEAST_HALF:
        cuts.add(middle)
    return sorted(cuts)


def last_change(log_evidence: np.ndarray) -> int:
    """The cut at which the last segment of the most probable partition starts.

    `log_evidence[i, j]` is that of the trials from cut i up to cut j, under one mechanism.
    """
    return best_partition(log_evidence, CHANGE)[1]


def best_partition(log_evidence: np.ndarray, change: float) -> tuple[float, int]:
    """Its log score, in which each segment costs a factor of `change`; and the cut at which its last one starts."""
    best = [0.0]
    for end in range(1, len(log_evidence)):
        scores = [best[start] + math.log(change) + log_evidence[start, end] for start in range(end)]
        best.append(max(scores))
    return best[-1], scores.index(best[-1])


# A mechanism: what decides one outcome of using one kind, and since when.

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
            self._informed = informed_reward(counts[:-1], rewards, self._means, self._options)
            self._informed[self._is_untried] = informed_reward_untried(rewards, prize)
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
    cuts = candidates(surprises, start, len(trials))
    if len(cuts) == 2 or (outcome == REWARD and len(levels) == 1):
        return 0
    options = options_of(outcome, levels)
    counts, _ = _tally(outcome, trials, cuts, hypotheses, options)
    up_to_cut = np.insert(counts.cumsum(axis=1), 0, 0, axis=1)
    first, last = np.triu_indices(len(cuts), 1)
    log_evidence = np.zeros((len(cuts), len(cuts)))
    _, log_evidence[first, last] = posterior(hypotheses, up_to_cut[:, last] - up_to_cut[:, first], options)
    return cuts[last_change(log_evidence)]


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
