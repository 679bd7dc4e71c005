"""The parent-set model: Bayesian inference over which set of variables decides each outcome.

A hypothesis is a set of parents, drawn from the variables that have ever been true. Its *cells* are the combinations of
their values. In a cell the outcome is either constant, or categorical with a flat Dirichlet prior. An item or a timer
has two *levels* (possible values). A reward has the levels seen so far, and one more. docs/reference/causal-model.md
has the likelihood.

Change points. The model picks the partition of the trials into segments D_1 ... D_m that maximises
0.001^(m - 1) P(D_1) ... P(D_m), where P(D) is the evidence summed over all hypotheses. It tries cuts at the last
change, at the last three surprising trials, and half-way since the last change. A reward is surprising if it is new, or
had a predicted probability under 0.15. An item or a timer is surprising if it did the less likely thing.

Value of information. E[max(m, 0)], for the true mean reward m, is averaged over the hypotheses' cells:

- A constant cell gives its reward, if that is positive.
- A noisy cell gives s φ(μ / s) + μ Φ(μ / s), where μ and s are the posterior mean and standard deviation of m.
- An untried cell gives the mean positive part of the levels. The unseen level is plus or minus the maximum reward.

A hypothesis that adds one variable to the best one keeps a weight of 0.05 in untried cells, so that the agent tests
each possible exception to a rule.

Refitting. A kind is fitted again after a surprise, after a trial in an untried cell, and when its trials have grown by
a quarter. `baselines.causal.log` says which data are kept.

In this module, an array of `counts` has the outcome's levels on its first axis.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import combinations, compress, pairwise, product
from statistics import fmean

import numpy as np

from baselines.causal.log import MAX_TRIALS, REWARD, Log, Trial, ever_changed, thin
from baselines.causal.space import (
    CHANGE_PRIOR,
    CONSTANT_PRIOR,
    EXCEPTION_WEIGHT,
    MAX_LEVELS,
    PARENT_PENALTY,
    REFIT_GROWTH,
    SURPRISE,
    Forecast,
    HypothesisSpace,
    KindModel,
    Prediction,
    best_partition,
    expected_positive_part,
)
from baselines.pickling import Memo
from baselines.walking.observer import Observer, Situation, Step
from baselines.walking.perception import Transitions
from berry_gym import Legend
from berry_gym.types import Json

MAX_PARENTS = 4
MAX_SETS = 2000
NEGLIGIBLE = 1e-4
"""A hypothesis that is less probable is left out of predictions."""
SURE = 0.9
"""The posterior probability at which a link enters the graph."""
SURPRISES_TRIED = 3
"""The number of the latest surprising trials that are tried as change points."""
MIN_HALF = 16
"""The middle of the trials is tried as a change point once each half has this many."""
MAX_PLANNED_ITEMS = 10
"""The model does not plan in a world with more items and flags than this."""
SUBGOAL_DISCOUNT = 0.75
"""The discount in a plan for walking to one more object."""

_LOG_FACTORIAL = np.array([math.lgamma(n + 1) for n in range(1024)])


class ParentSetSpace(HypothesisSpace):
    """Each hypothesis is a set of up to `most_parents` variables. A kind is fitted again as soon as it is due."""

    kinds: dict[str, ParentSetKind]

    def __init__(self, legend: Legend, most_parents: int) -> None:
        super().__init__(Log(Observer(legend)))
        self._most_parents = most_parents
        self._sets = ParentSets(legend.variables, (), most_parents)
        self.kinds = {name: ParentSetKind(trials, legend.timers) for name, trials in self.log.trials.items()}
        self._item_values: dict[Situation, float] = {}

    def items_gain(self, situation: Situation, changed: frozenset[str]) -> float:
        held = situation.intersection(self.items_and_flags)
        after = held ^ changed.intersection(self.items_and_flags)
        return self._item_values.get(after, 0.0) - self._item_values.get(held, 0.0)

    def load_state_dict(self, stored: Json) -> None:
        self.log.load_state_dict(stored)
        self._update_sets()
        for name, kind in self.kinds.items():
            kind.load_state_dict(stored["kinds"][name], self._sets, self.log.max_reward or 1.0)
        self._plan()

    def _update(
        self, steps: list[Step], transitions: Transitions, trials: list[tuple[str, Trial]], is_prior_new: bool
    ) -> Collection[str] | None:
        due = set(self.kinds) if is_prior_new else set()
        for name, trial in trials:
            kind = self.kinds[name]
            if len(kind.trials) >= MAX_TRIALS:
                kind.make_room(self._sets, self.log.max_reward or 1.0)
                due.add(name)
            if kind.add(trial):
                due.add(name)
        if not due:
            return due
        self._update_sets()
        for name in due:
            self.kinds[name].fit(self._sets, self.log.max_reward or 1.0)
        self._plan()
        return None if self._item_values else due

    def _update_sets(self) -> None:
        if self.log.seen_variables != frozenset(self._sets.variables):
            self._sets = ParentSets(self.legend.variables, self.log.seen_variables, self._most_parents)

    def _plan(self) -> None:
        items = [item for item in self.items_and_flags if item in self.log.seen_variables]
        if items and len(self.items_and_flags) <= MAX_PLANNED_ITEMS:
            fitted = [kind for kind in self.kinds.values() if kind.fitted]
            self._item_values = _item_values(fitted, items, self.legend.contexts)


class ParentSetKind(KindModel):
    """The parent-set mechanisms of one kind."""

    mechanisms: dict[str, ParentSetMechanism]

    def __init__(self, trials: list[Trial], timers: Collection[str]) -> None:
        super().__init__(trials, timers)
        self.levels: list[float] = []
        """The distinct rewards so far."""

    def add(self, trial: Trial) -> bool:
        expected = self.forecasts[trial.situation]
        is_distinct = all(abs(level - trial.reward) > 1e-6 for level in self.levels)
        is_new = is_distinct and len(self.levels) < MAX_LEVELS
        if is_new:
            self.levels.append(trial.reward)
        level = min(range(len(self.levels)), key=lambda n: abs(self.levels[n] - trial.reward))
        surprises = expected.changed ^ trial.changed
        is_off = self.fitted and abs(expected.reward.mean - trial.reward) > 0.01 * abs(trial.reward)
        if is_new or (is_off and self.mechanisms[REWARD].probability_of(level, trial.situation) < SURPRISE):
            surprises |= {REWARD}
        self.trials.append(trial._replace(level=level, surprises=surprises))
        start = self.start_of(REWARD)
        has_grown = len(self.trials) - start >= REFIT_GROWTH * (self.fitted - start)
        return bool(surprises) or expected.reward.untested > 1e-3 or has_grown

    def make_room(self, sets: ParentSets, max_reward: float) -> None:
        """Thin the trials, and fit to those that stay."""
        kept = thin(self.trials)
        for mechanism in self.mechanisms.values():
            mechanism.start = bisect_left(kept, mechanism.start)
        self.fit(sets, max_reward)

    def fit(self, sets: ParentSets, max_reward: float) -> None:
        outcomes = {REWARD, *self.mechanisms, *ever_changed([self.trials])} if self.trials else ()
        starts = {each: find_start(each, self.trials, self.start_of(each), sets, self.levels) for each in outcomes}
        self.fitted = len(self.trials)
        self._set_mechanisms(starts, sets, max_reward)

    def mean(self, outcome: str, situation: Situation, fixed: Collection[str]) -> float:
        return self.mechanisms[outcome].predict(situation).mean if outcome in self.mechanisms else 0.0

    def describe(self, outcome: str) -> list[str]:
        names = list(self.sure_parents(outcome))
        trials = self.since_change(outcome)
        lines = []
        for mix in product((False, True), repeat=len(names)):
            holding = set(compress(names, mix))
            values = [trial.value_of(outcome) for trial in trials if trial.situation.intersection(names) == holding]
            where = ", ".join(name if name in holding else f"not {name}" for name in names) or "anywhere"
            if outcome == REWARD and values:
                lines.append(f"  {where}: {fmean(values):+.2f}")
            elif any(values):
                verb = "goes" if outcome in holding else "changes"
                lines.append(f"  {where}: {'starts' if outcome in self._timers else verb} in {fmean(values):.0%}")
        return lines

    def state_dict(self) -> Json:
        return {
            "trials": self.trials,  # In place of the log's, which lack their levels and surprises.
            "fitted": self.fitted,
            "levels": self.levels,
            "starts": {outcome: self.start_of(outcome) for outcome in sorted(self.mechanisms)},
        }

    def load_state_dict(self, stored: Json, sets: ParentSets, max_reward: float) -> None:
        self.levels = list(stored["levels"])
        self.fitted = stored["fitted"]
        self._set_mechanisms(stored["starts"] if self.fitted else {}, sets, max_reward)

    def _set_mechanisms(self, starts: dict[str, int], sets: ParentSets, max_reward: float) -> None:
        trials = self.trials[: self.fitted]
        self.mechanisms = {
            outcome: ParentSetMechanism(outcome, trials, starts[outcome], sets, self.levels, max_reward)
            for outcome in starts
        }
        self.forecasts.clear()
        self._max_reward = max_reward

    def _forecast(self, situation: Situation) -> Forecast:
        predictions = {outcome: mechanism.predict(situation) for outcome, mechanism in self.mechanisms.items()}
        reward = predictions.pop(REWARD)
        return Forecast(reward, frozenset(outcome for outcome, each in predictions.items() if each.mean > 0.5))


class ParentSets:
    """Every small set of the `candidates` among the variables. A set's cells are the mixes of its variables' values.

    Cells are numbered through all the sets, so an array by cell holds each set's cells side by side.
    """

    def __init__(self, variables: Sequence[str], candidates: Collection[str], most_parents: int) -> None:
        self.variables = [name for name in variables if name in candidates]
        sets_up_to_size = np.cumsum([math.comb(len(variables), size) for size in range(most_parents + 1)])
        sizes = range((sets_up_to_size <= MAX_SETS).sum())
        self.sets = [frozenset(parents) for size in sizes for parents in combinations(self.variables, size)]
        self.members = np.array([[name in parents for name in self.variables] for parents in self.sets], int)
        """[set, variable]"""
        size = self.members.sum(axis=1)
        self.log_prior = size * math.log(PARENT_PENALTY) - math.log((PARENT_PENALTY**size).sum())
        self.cell_count = int((2**size).sum())
        self._first_cells = (2**size).cumsum() - 2**size
        self._place_values = self.members * 2 ** self.members.cumsum(axis=1) // 2
        self.cells = Memo(self._cells, max_size=4096)
        """For a situation, the cell of each set that it falls into."""

    def posterior(self, counts: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """From counts [level, ..., cell]: each set's probability, [..., set]; and the log evidence, [...]."""
        by_cell = _log_marginal_likelihood(counts, n_levels)
        log_joint = self.log_prior + np.add.reduceat(by_cell, self._first_cells, axis=-1)
        top = log_joint.max(axis=-1, keepdims=True)
        joint = np.exp(log_joint - top)
        evidence = joint.sum(axis=-1, keepdims=True)
        return joint / evidence, (top + np.log(evidence))[..., 0]

    def tally(
        self, outcome: str, trials: Sequence[Trial], cuts: list[int], n_levels: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The counts, [level, segment between cuts, cell]; and the sum of the outcome's values, [cell]."""
        counts = np.zeros((n_levels, len(cuts) - 1, self.cell_count), int)
        sums = np.zeros(self.cell_count)
        for segment, (first, last) in enumerate(pairwise(cuts)):
            alike = Counter((t.situation, t.level_of(outcome), t.value_of(outcome)) for t in trials[first:last])
            for (situation, level, value), count in alike.items():
                cells = self.cells[situation]
                counts[int(level), segment, cells] += count
                sums[cells] += count * value
        return counts, sums

    def exceptions_to(self, index: int) -> np.ndarray:
        """[set]: whether it is this set, or this set and one more variable."""
        extra = self.members - self.members[index]
        return (extra >= 0).all(axis=1) & (extra.sum(axis=1) <= 1)

    def _cells(self, situation: Situation) -> np.ndarray:
        return self._first_cells + self._place_values @ np.array([name in situation for name in self.variables], int)


class ParentSetMechanism:
    """The posterior over parent sets, from the trials from `start` on. `levels` are the kind's distinct rewards."""

    hazard = 0.0

    def __init__(
        self,
        outcome: str,
        trials: Sequence[Trial],
        start: int,
        sets: ParentSets,
        levels: list[float],
        max_reward: float,
    ) -> None:
        self.outcome = outcome
        self.start = start
        self._sets = sets
        self._n_levels = n_levels = _n_levels(outcome, levels)
        counts, sums = sets.tally(outcome, trials, [start, len(trials)], n_levels)
        self._counts = counts = counts[:, 0]
        self.probabilities, _ = sets.posterior(counts, n_levels)
        best = int(self.probabilities.argmax())
        self.best_parents = sets.sets[best]
        total = counts.sum(axis=0)
        self._is_untried = total == 0
        rewards = np.array(levels)
        prior_mean = rewards.sum() / n_levels if outcome == REWARD else 0.5
        self._means = np.where(self._is_untried, prior_mean, sums / np.maximum(total, 1))

        is_exception = sets.exceptions_to(best) & (outcome == REWARD)
        (self._kept,) = np.nonzero((self.probabilities >= NEGLIGIBLE) | is_exception)
        self._weights = self.probabilities[self._kept]
        self._untried_weights = np.maximum(self._weights, EXCEPTION_WEIGHT * is_exception[self._kept])
        if outcome == REWARD:
            self._informed = _informed_reward(counts[:-1], rewards, self._means, n_levels)
            # An untried cell has any known reward, or a new one, which is the maximum reward or its opposite.
            self._informed[self._is_untried] = (np.maximum(rewards, 0).sum() + max_reward / 2) / n_levels
            self._noisy_trials = total * _noise_probability(counts, n_levels)

    def predict(self, situation: Situation) -> Prediction:
        cells = self._sets.cells[situation][self._kept]
        mean = float(self._weights.dot(self._means[cells]))
        if self.outcome != REWARD:
            return Prediction(mean)
        is_untried = self._is_untried[cells]
        weights = np.where(is_untried, self._untried_weights, self._weights)
        return Prediction(
            mean=mean,
            informed=float(weights.dot(self._informed[cells])),
            untested=float(weights.dot(is_untried)),
            noisy_trials=float(self._weights.dot(self._noisy_trials[cells])),
        )

    def probability_of(self, level: int, situation: Situation) -> float:
        """The posterior predictive probability of this level in the next trial."""
        counts = self._counts[:, self._sets.cells[situation][self._kept]]
        total = counts.sum(axis=0)
        noise = np.where(total == 0, 1.0, _noise_probability(counts, self._n_levels))
        by_level = (1 - noise) * counts / np.maximum(total, 1) + noise * (counts + 1) / (total + self._n_levels)
        return float(self._weights @ by_level[min(level, self._n_levels - 1)])

    @cached_property
    def parents(self) -> dict[str, float]:
        probabilities = np.minimum(self.probabilities @ self._sets.members, 1)
        return dict(zip(self._sets.variables, probabilities.tolist(), strict=True))

    def sure_parents(self) -> dict[str, float]:
        return {name: probability for name, probability in self.parents.items() if probability >= SURE}


def find_start(outcome: str, trials: Sequence[Trial], start: int, sets: ParentSets, levels: list[float]) -> int:
    """The first trial since the mechanism last changed. `start` is the result of the previous fit."""
    surprises = [n for n, trial in enumerate(trials) if outcome in trial.surprises]
    cuts = candidate_cuts(surprises, start, len(trials))
    if len(cuts) == 2 or (outcome == REWARD and len(levels) == 1):
        return 0
    n_levels = _n_levels(outcome, levels)
    counts, _ = sets.tally(outcome, trials, cuts, n_levels)
    up_to_cut = np.insert(counts.cumsum(axis=1), 0, 0, axis=1)
    first, last = np.triu_indices(len(cuts), 1)
    log_evidence = np.zeros((len(cuts), len(cuts)))
    _, log_evidence[first, last] = sets.posterior(up_to_cut[:, last] - up_to_cut[:, first], n_levels)
    _, last_cut = best_partition(log_evidence, CHANGE_PRIOR)
    return cuts[last_cut]


def candidate_cuts(surprises: Sequence[int], last_change: int, trials: int) -> list[int]:
    """The bounds of the segments to try: 0, each trial at which a change may have come, and the number of trials."""
    cuts = {0, last_change, *[trial for trial in surprises if trial][-SURPRISES_TRIED:], trials}
    middle = (last_change + trials) // 2  # A probability can change without any one trial being a surprise.
    if middle - last_change >= MIN_HALF:
        cuts.add(middle)
    return sorted(cuts)


def _n_levels(outcome: str, levels: list[float]) -> int:
    """The number of values that an outcome can take. A reward has one extra, for a value not yet seen."""
    return len(levels) + 1 if outcome == REWARD else 2


def _log_dirichlet_multinomial(counts: np.ndarray, n_levels: int) -> np.ndarray:
    """The log probability of one sequence with these counts: (K - 1)! n_1! ... n_K! / (n + K - 1)!."""
    total = counts.sum(axis=0)
    return _LOG_FACTORIAL[n_levels - 1] + _LOG_FACTORIAL[counts].sum(axis=0) - _LOG_FACTORIAL[total + n_levels - 1]


def _log_marginal_likelihood(counts: np.ndarray, n_levels: int) -> np.ndarray:
    """The log marginal likelihood of each cell: a mixture of a constant outcome and a noisy one."""
    total = counts.sum(axis=0)
    noisy = math.log(1 - CONSTANT_PRIOR) + _log_dirichlet_multinomial(counts, n_levels)
    is_constant = counts.max(axis=0) == total
    either = np.log(CONSTANT_PRIOR / n_levels + np.exp(noisy))
    return np.where(total == 0, 0.0, np.where(is_constant, either, noisy))


def _noise_probability(counts: np.ndarray, n_levels: int) -> np.ndarray:
    """The posterior probability that a cell's outcome is noisy, and not constant."""
    log_ratio = _log_dirichlet_multinomial(counts, n_levels) - _log_marginal_likelihood(counts, n_levels)
    return (1 - CONSTANT_PRIOR) * np.exp(log_ratio)


def _informed_reward(counts: np.ndarray, rewards: np.ndarray, mean: np.ndarray, n_levels: int) -> np.ndarray:
    """E[max(m, 0)] for the true mean reward m of each cell with trials. `mean` is each cell's mean reward so far.

    Where rewards are noisy, m has the mean and the variance of its Dirichlet posterior, and is taken as normal.
    """
    concentration = counts.sum(axis=0) + len(rewards)
    probabilities = (counts + 1) / concentration
    posterior_mean = rewards @ probabilities
    variance = np.maximum(rewards**2 @ probabilities - posterior_mean**2, 1e-24) / (concentration + 1)
    noise = _noise_probability(counts, n_levels)
    return (1 - noise) * np.maximum(mean, 0) + noise * expected_positive_part(posterior_mean, np.sqrt(variance))


def _item_values(kinds: Sequence[KindModel], items: Sequence[str], contexts: Sequence[str]) -> dict[Situation, float]:
    """For each set of these items, the later reward that holding it makes possible, by value iteration.

    A use counts if it changes the items, or by what it pays more with them than without. Each kind is taken to be in
    the context of its last trial.
    """
    holdings = [frozenset(compress(items, held)) for held in product((0, 1), repeat=len(items))]
    index = {held: n for n, held in enumerate(holdings)}
    rewards = np.zeros((len(holdings), len(kinds)))
    leads_to = np.zeros(rewards.shape, int)
    for k, kind in enumerate(kinds):
        context = kind.trials[kind.fitted - 1].situation.intersection(contexts)
        with_no_item = max(kind.forecasts[context].reward.mean, 0)
        for n, held in enumerate(holdings):
            use = kind.forecasts[context | held]
            leads_to[n, k] = index[held ^ use.changed.intersection(items)]
            rewards[n, k] = use.reward.mean - (with_no_item if leads_to[n, k] == n else 0)
    changes_items = leads_to != np.arange(len(holdings))[:, None]
    values = np.zeros(len(holdings))
    for _ in range(8 * (len(items) + 1)):
        values = (SUBGOAL_DISCOUNT * (rewards + changes_items * values[leads_to])).max(axis=1, initial=0)
    return dict(zip(holdings, values.tolist(), strict=True))
