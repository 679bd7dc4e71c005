"""Mechanisms whose hypotheses are rules, and how each type of outcome is encoded for the search.

`wanted` is always the probability that a teacher would want the object.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import TopologicalSorter
from itertools import compress

import numpy as np

from baselines.causal.log import DIGITS, TickLog
from baselines.causal.rule_search import (
    NEXT,
    PLAIN,
    Hypotheses,
    Posterior,
    SearchData,
    likelihood_grid,
    search,
    search_since_change,
)
from baselines.causal.rules import CELLS, as_array, single_terms
from baselines.causal.space import MAX_LEVELS, downstream
from baselines.pickling import Memo
from baselines.walking.observer import Situation

SLIP_RATES = np.array([0.002, 0.1])
SLIP_PRIORS = np.array([0.5, 0.5])
"""A reward's nuisance parameter: the probability that it is drawn anew from the kind's rewards, whatever the rule."""
LATE_SLIP_RATE = 0.02
"""The probability that a late reward fails to arrive."""
NO_LAG = -1
"""The nuisance value and the shape of the hypothesis that no late reward comes. Other values are the lag minus 1."""
NO_LAG_PRIOR = 0.5
MAX_LATE_AMOUNTS = 4
UNCAUSED_PENALTY = 0.05
"""The factor on the prior of a hypothesis by which an outcome comes about with none of its possible causes."""
NEGLIGIBLE = 1e-3
"""The least probable hypotheses, which together have this weight, are left out of predictions."""
RULED_OUT = 0.01
"""A posterior probability below this counts as ruled out."""


class RuleMechanism:
    """A normalised posterior over rules, with the most probable hypothesis first."""

    def __init__(self, posterior: Posterior) -> None:
        log_joint = posterior.hypotheses.log_joint
        order = np.argsort(-log_joint, kind="stable")
        weights = np.exp(log_joint[order] - log_joint[order[0]])
        kept = 1 + weights.cumsum().searchsorted((1 - NEGLIGIBLE) * weights.sum())
        self.hypotheses = posterior.hypotheses.take(order[:kept])
        self.weights = weights[:kept] / weights[:kept].sum()
        self.names = posterior.names
        self.levels = posterior.levels
        self.start = posterior.start
        self.hazard = posterior.hazard
        self._variables = frozenset(self.names)
        self._averages = Memo(self._average, max_size=4096)

    def probabilities(self, situation: Situation, wanted: float = 1.0) -> np.ndarray:
        """[level]: the probability of the next outcome."""
        return (1 - wanted, wanted) @ self._averages[situation & self._variables][0]

    def mean(self, situation: Situation, wanted: float = 1.0) -> float:
        return float(self.probabilities(situation, wanted) @ self.levels)

    def variance(self, situation: Situation, wanted: float) -> float:
        """The posterior variance of the true mean, without the outcome's own noise."""
        probabilities, squares = self._averages[situation & self._variables]
        return max(0.0, float((1 - wanted, wanted) @ (squares - (probabilities @ self.levels) ** 2)))

    def information(self, situations: Sequence[Situation], wanted: float, has_slips: bool) -> np.ndarray:
        """For each situation, the mutual information of a trial's outcome and the hypothesis, in nats."""
        hypotheses = self.hypotheses
        slip = SLIP_RATES[hypotheses.nuisances, None, None] if has_slips else 0
        predictive = (1 - wanted) * hypotheses.predictive[:, :, 0] + wanted * hypotheses.predictive[:, :, 1]
        predictive = (1 - slip) * predictive + slip / len(self.levels)
        # The last column is the entropy, so that one product averages it with the probabilities.
        by_cell = self.weights[:, None, None] * np.concatenate([predictive, _entropy(predictive)[..., None]], axis=-1)
        cells = hypotheses.rules.cells(as_array(situations, self.names))
        means = sum((cells == cell).T @ by_cell[:, cell] for cell in range(CELLS))
        return _entropy(means[:, :-1]) - means[:, -1]  # type: ignore[index]

    @cached_property
    def parents(self) -> dict[str, float]:
        probabilities = np.minimum(self.weights @ self.hypotheses.rules.reads(len(self.names)), 1)
        return dict(zip(self.names, probabilities.tolist(), strict=True))

    @cached_property
    def best_parents(self) -> Situation:
        return frozenset(compress(self.names, self.hypotheses.rules.take(slice(1)).reads(len(self.names))[0]))

    @property
    def has_uncertain_parents(self) -> bool:
        return any(RULED_OUT < probability < 1 - RULED_OUT for probability in self.parents.values())

    def sure_parents(self) -> dict[str, float]:
        """The parents that are more probable than not, or none until "no parent" is ruled out.

        A higher threshold might never be met, because a longer rule that fits as well as the true one keeps its weight.
        """
        if self.weights @ (self.hypotheses.rules.sizes() == 0) > RULED_OUT:
            return {}
        return {name.removeprefix(NEXT): probability for name, probability in self.parents.items() if probability > 0.5}

    def lag(self) -> int | None:
        """For a late reward, the ticks after which it comes, if one lag is more probable than not."""
        by_lag = np.bincount(self.hypotheses.nuisances - NO_LAG, self.weights)
        lag = int(by_lag.argmax())
        return lag if lag and by_lag[lag] > 0.5 else None

    def describe(self, situations: Sequence[Situation], verb: str | None) -> list[str]:
        """A line for each cell of the best rule, with the `verb` and its probability, or else with the mean reward.

        A table's cell that none of these situations falls into is left out.
        """
        labels = self.hypotheses.rules.describe(0, self.names)
        means = self.hypotheses.predictive[0] @ self.levels
        lines = []
        for cell, label in reversed(list(enumerate(labels))):
            if label and (len(labels) < CELLS or cell in self._best_cells(situations)):
                unwanted, wanted = (f"{verb} in {mean:.0%}" if verb else f"{mean:+z.2f}" for mean in means[cell])
                by_intent = "" if np.ptp(means[cell]) < 0.01 else f" if a teacher wants it, else {unwanted}"
                lines.append(f"  {label}: {wanted}{by_intent}")
        return lines

    def describe_cell(self, situation: Situation) -> str:
        """What holds in the best rule's cell for this situation."""
        labels = self.hypotheses.rules.describe(0, self.names)
        label = labels[self._best_cells([situation])[0]]
        return f"not: {'; '.join(labels[1:])}" if label == "otherwise" else label

    def _best_cells(self, situations: Sequence[Situation]) -> np.ndarray:
        return self.hypotheses.rules.take(slice(1)).cells(as_array(situations, self.names))[0]

    def _average(self, situation: Situation) -> tuple[np.ndarray, np.ndarray]:
        """The hypotheses' `predictive` and `squares` in this situation, weighted by their posterior."""
        hypotheses = self.hypotheses
        at = np.arange(len(self.weights)), hypotheses.rules.cells(as_array([situation], self.names))[:, 0]
        return np.einsum("h,hwl->wl", self.weights, hypotheses.predictive[at]), self.weights @ hypotheses.squares[at]


@dataclass
class OutcomeSearch:
    """Searches for the rules of outcomes that were seen in the same `situations`."""

    situations: Sequence[Situation]
    variables: Sequence[str]
    without: Collection[str]
    """The parts of the model that are switched off."""
    wanted: np.ndarray | None = None
    """By trial, or None if no teacher has left an object."""

    def binary(self, values: Sequence[bool]) -> Posterior:
        """The posterior for an outcome that is true or false in each trial."""
        seen = np.array(values)[:, None] == (False, True)
        emissions = (1 - SLIP_RATES[0]) * seen + SLIP_RATES[0] / 2
        return self._search(np.arange(2.0), seen.sum(axis=0), emissions[None], np.ones(1), varies=len(set(values)) > 1)

    def reward(self, rewards: Sequence[float], elsewhere: Collection[float], ticks: TickLog) -> Posterior:
        """The posterior for the reward. Objects that a teacher rejected may also have the rewards in `elsewhere`."""
        own = _nearest_levels(np.round(rewards, DIGITS))
        levels = np.unique([*own, *(elsewhere if self.wanted is not None else ())])
        distinct = len(set(own))
        priors = slip_priors(self.without)
        slips = SLIP_RATES[: len(priors), None, None]
        emissions = (1 - slips) * ticks.probability(own[:, None] - levels) + slips / distinct
        return self._search(levels, (own[:, None] == levels).sum(axis=0), emissions, priors, varies=distinct > 1)

    def late_reward(self, later: np.ndarray, ticks: TickLog) -> Posterior | None:
        """The posterior for a late reward, from `TickLog.after`. Likelihoods are relative to that of pure chance."""
        is_read = ~np.isnan(later)
        if not is_read.any():
            return None
        lags = 1 + np.flatnonzero(is_read.any(axis=1)).max()
        rewards = np.nan_to_num(later[:lags, :, None])
        nonzero = Counter({amount: count for amount, count in ticks.counts.items() if amount})
        commonest = nonzero.most_common(MAX_LATE_AMOUNTS)
        levels = np.array(sorted([0.0, *(amount for amount, count in commonest if count >= commonest[0][1] / 10)]))
        ratio = (1 - LATE_SLIP_RATE) * ticks.probability(rewards - levels) / ticks.probability(rewards) + LATE_SLIP_RATE
        emissions = np.where(is_read[:lags, :, None], ratio, 1.0)
        counts = np.array([ticks.counts[level] for level in levels.tolist()])
        priors = np.full(lags, (1 - NO_LAG_PRIOR) / lags)
        return _with_no_lag(self._search(levels, counts, emissions, priors, varies=True))

    def _search(
        self, levels: np.ndarray, counts: np.ndarray, emissions: np.ndarray, nuisance_priors: np.ndarray, varies: bool
    ) -> Posterior:
        names = varying(self.situations, self.variables) if varies else []
        likelihoods = likelihood_grid(levels, counts, has_intent=self.wanted is not None)
        wanted = np.ones(len(self.situations)) if self.wanted is None else self.wanted
        situations = as_array(self.situations, names)
        data = SearchData(
            names, situations, likelihoods.log_likelihood(emissions, wanted), nuisance_priors, likelihoods
        )
        find = search_since_change if varies and "changes" not in self.without else search
        posterior = find(data, "two-terms" not in self.without)
        always_had_a_cause = situations[posterior.start :].any(axis=1).all()
        return _penalise_uncaused(posterior) if always_had_a_cause and 0 in levels else posterior


def slip_priors(without: Collection[str]) -> np.ndarray:
    """The priors of the slip rates that are tried."""
    return SLIP_PRIORS[:1] if "slips" in without else SLIP_PRIORS


def varying(situations: Sequence[Situation], variables: Sequence[str]) -> list[str]:
    """The variables that hold in some of the situations but not in all. Only these can explain why outcomes differ."""
    distinct = set(situations)
    in_some = frozenset().union(*distinct)
    return [name for name in variables if name in in_some and not all(name in each for each in distinct)]


def in_best_order(posteriors: Mapping[str, Posterior]) -> dict[str, Posterior]:
    """Flags that one use changes, in the order with the most evidence. Each then reads only flags before it.

    The order comes from dynamic programming over subsets (Koivisto and Sood, 2004), with a bit for each flag.
    """
    bits = {NEXT + flag: 1 << n for n, flag in enumerate(posteriors)}
    reads = {
        flag: each.hypotheses.rules.reads(len(each.names)) @ np.array([bits.get(name, 0) for name in each.names], int)
        for flag, each in posteriors.items()
    }

    def after(flag: str, before: int) -> Posterior:
        """The flag's posterior if only the flags in `before` precede it. Reading another is heavily penalised."""
        reads_a_later_flag = reads[flag] & ~before > 0
        return posteriors[flag].reweighted(-100 * reads_a_later_flag)

    @cache
    def best(chosen: int) -> tuple[float, tuple[str, ...]]:
        orders = []
        for flag, bit in zip(posteriors, bits.values(), strict=True):
            if chosen & bit:
                score, order = best(chosen ^ bit)
                evidence = np.logaddexp.reduce(after(flag, chosen ^ bit).hypotheses.log_joint)
                orders.append((score + evidence, (*order, flag)))
        return max(orders, default=(0.0, ()))

    ordered = {}
    before = 0
    for flag in best(sum(bits.values()))[1]:
        ordered[flag] = after(flag, before)
        before |= bits[NEXT + flag]
    return ordered


def find_wires(
    statuses: Sequence[Situation], flags: Collection[str], variables: Sequence[str]
) -> dict[str, RuleMechanism]:
    """The flags that a rule over the other variables gives in every status seen, parents first.

    A use that sets both a flag and its wire fits as well. But the wire holds whatever is used, so it is preferred.
    """

    def as_wire(flag: str, barred: Collection[str]) -> RuleMechanism | None:
        values = [flag in status for status in statuses]
        others = [name for name in variables if name not in barred]
        mechanism = RuleMechanism(OutcomeSearch(statuses, others, without=["changes"]).binary(values))
        is_exact = all((mechanism.mean(status) > 0.5) == (flag in status) for status in statuses)
        return mechanism if is_exact and mechanism.best_parents else None

    candidates = {flag: wire for flag in flags if (wire := as_wire(flag, [flag]))}
    wires: dict[str, RuleMechanism] = {}
    for flag in sorted(candidates, key=lambda flag: -candidates[flag].hypotheses.log_joint[0]):
        if wire := as_wire(flag, downstream(flag, wires)):
            wires[flag] = wire
    order = TopologicalSorter({flag: sorted(each.best_parents) for flag, each in wires.items()}).static_order()
    return {flag: wires[flag] for flag in order if flag in wires}


def settled(situation: Situation, wires: Mapping[str, RuleMechanism], fixed: Collection[str] = ()) -> Situation:
    """The situation with each wire as its rule gives it, except those that are `fixed`."""
    for flag, wire in wires.items():
        if flag not in fixed:
            situation = situation | {flag} if wire.mean(situation) > 0.5 else situation - {flag}
    return situation


def _nearest_levels(rewards: np.ndarray) -> np.ndarray:
    """Where there are too many rewards to tell apart, each counts as the nearest of their quantiles."""
    if len(set(rewards)) <= MAX_LEVELS:
        return rewards
    levels = np.quantile(rewards, np.linspace(0, 1, MAX_LEVELS), method="nearest")
    return levels[abs(rewards[:, None] - levels).argmin(axis=1)]


def _penalise_uncaused(posterior: Posterior) -> Posterior:
    """Penalise hypotheses that predict an effect when all variables are false, a situation that no trial has shown."""
    hypotheses = posterior.hypotheses
    cells = hypotheses.rules.cells(np.zeros((1, len(posterior.names)), bool))[:, 0]
    nothing = hypotheses.predictive[np.arange(len(cells)), cells, 1] @ (posterior.levels == 0)
    return posterior.reweighted(np.log(nothing + UNCAUSED_PENALTY * (1 - nothing)))


def _with_no_lag(posterior: Posterior) -> Posterior:
    """Add the hypothesis that the use brings no late reward at all."""
    nothing = Hypotheses(
        rules=single_terms(0)._replace(shapes=np.array([NO_LAG])),
        nuisances=np.array([NO_LAG]),
        families=np.array([PLAIN]),
        log_joint=np.array([math.log(NO_LAG_PRIOR)]),
        predictive=np.tile(posterior.levels == 0, (1, CELLS, 2, 1)),
        squares=np.zeros((1, CELLS, 2)),
    )
    form_priors = posterior.form_priors | {nothing.forms.item(): NO_LAG_PRIOR}
    return posterior._replace(hypotheses=posterior.hypotheses.joined(nothing), form_priors=form_priors)


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return -(probabilities * np.log(probabilities + 1e-300)).sum(axis=-1)
