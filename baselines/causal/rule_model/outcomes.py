"""Puts each outcome of a kind's trials to the search."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache, cached_property
from graphlib import TopologicalSorter

import numpy as np

from baselines.causal.log import DIGITS, MOST_LEVELS, Ticks
from baselines.causal.parent_sets import CHANGE, best_partition
from baselines.causal.rule_model.search import (
    CELLS,
    NEXT,
    PLAIN,
    Data,
    Found,
    Hypotheses,
    as_array,
    laws_of,
    log_evidence,
    search,
    single_terms,
    varying,
)
from baselines.pickling import Memo
from baselines.walking.observer import Situation

# Searches the trials since a mechanism last changed, and learns how often it does.

HAZARDS = {CHANGE: 0.9, 0.01: 0.09, 0.1: 0.01}
"""The chances of a change at a trial that a mechanism may have, with their prior."""
LATEST_CUTS = 8
EARLIER_CUTS = 6
SHORTEST_RULES = 72
BEST_RULES = 24
"""Only these are tried on the segments."""
LOOK_BACK = 3
"""A change is dated back by at most so many times the trials since it showed."""


def search_since_change(data: Data, may_have_two_terms: bool) -> Found:
    whole = search(data, may_have_two_terms)
    cuts = _candidates(data, whole)
    if len(cuts) == 2:
        return whole
    evidence = _segment_evidence(data, whole, cuts)

    def partition(hazard: float) -> tuple[float, int, float]:
        """Its probability is h^changes (1 - h)^(trials - changes), times the evidence of its segments."""
        odds = hazard / (1 - hazard)
        score, last = best_partition(evidence, odds)
        return score - math.log(odds) + cuts[-1] * math.log1p(-hazard) + math.log(HAZARDS[hazard]), last, hazard

    _, last, hazard = max(map(partition, HAZARDS))
    if not last:
        return whole
    start = _earliest(_trials(data, whole), cuts[last])
    return search(data.since(start), may_have_two_terms)._replace(start=start, hazard=hazard)


def _trials(data: Data, whole: Found) -> list[tuple[bytes, int | None]]:
    """Each one's situation, and its likeliest level in the best case. That is None if it shows nothing."""
    by_level = data.log_likelihood[whole.hypotheses.cases[0], :, : len(whole.levels)]  # The first laws are constants.
    levels = np.where(np.ptp(by_level, axis=1) > 0, by_level.argmax(axis=1), np.array(None)).tolist()
    return list(zip(map(np.ndarray.tobytes, data.situations), levels, strict=True))


def _earliest(trials: list[tuple[bytes, int | None]], cut: int) -> int:
    """A change shows at the cut, but may have come as early as just after the last trial that later ones contradict.

    The trials between fit both rules, and may be all that there is of their situations.
    """
    since = dict(trials[cut:])
    for n in reversed(range(max(0, cut - LOOK_BACK * (len(trials) - cut)), cut)):
        situation, level = trials[n]
        if since.get(situation, level) != level:
            return n + 1
    return cut


def _candidates(data: Data, whole: Found) -> list[int]:
    """0, the end, and the trials that differ from the last in their situation, or else from the best rule."""
    best = whole.hypotheses.take(np.arange(1))
    expected = best.odds[0, best.rules.cells(data.situations)[0], 1].argmax(axis=1)
    last: dict[bytes, int] = {}
    turns = []
    for trial, (situation, level) in enumerate(_trials(data, whole)):
        if level is not None:
            if trial and level != last.get(situation, expected[trial]):
                turns.append(trial)
            last[situation] = level
    earlier = turns[:-LATEST_CUTS]
    spread = earlier[:: math.ceil(len(earlier) / EARLIER_CUTS) or 1]
    return [0, *spread, *turns[-LATEST_CUTS:], len(expected)]


def _segment_evidence(data: Data, whole: Found, cuts: list[int]) -> np.ndarray:
    """[first cut, last cut]: the log evidence for the trials between them, under one mechanism."""
    best = whole.hypotheses.take(np.arange(min(BEST_RULES, len(whole.hypotheses.cases))))
    rules = single_terms(len(data.names)).take(slice(SHORTEST_RULES)).joined(best.rules)
    _, distinct = np.unique(np.c_[rules.terms.reshape(len(rules.terms), -1), rules.is_table], axis=0, return_index=True)
    rules = rules.take(distinct)
    cases = list(dict.fromkeys(whole.hypotheses.cases.tolist()))[:2]

    is_in_cell = (rules.cells(data.situations)[:, None, :] == np.arange(CELLS)[:, None]).astype(float)
    up_to_cut = np.array([is_in_cell[..., :cut] @ data.log_likelihood[cases, None, :cut] for cut in cuts])
    first, last = np.triu_indices(len(cuts), 1)
    case_priors = data.case_priors[cases] / data.case_priors[cases].sum()
    log_priors = np.log(case_priors[:, None] / len(data.laws.priors)) + rules.log_prior
    log_joint = log_evidence(up_to_cut[last] - up_to_cut[first], data.laws) + log_priors[..., None]
    evidence = np.zeros((len(cuts), len(cuts)))
    evidence[first, last] = np.logaddexp.reduce(log_joint.reshape(len(first), -1), axis=1)
    return evidence


# Puts each outcome of a kind's trials to the one search: its reward, a late reward, and a variable's next value.

SLIPS = np.array([0.002, 0.1])
SLIP_PRIORS = np.array([0.5, 0.5])
"""A reward's cases: the chance that it is drawn anew from all the kind's rewards, whatever the rule."""
LATE_SLIP = 0.02
"""The chance that a late reward stays away."""
NO_LATE_REWARD = 0.5
NO_LAG = -1
"""The prior chance of that, and its case and form. Any other case is a lag, less 1."""
MOST_LATE_AMOUNTS = 4
UNCAUSED = 0.05
"""The prior odds that an outcome comes about with none of its possible causes at hand."""


class Outcomes:
    """`wanted` is each trial's chance that a teacher would want its object, or None if no teacher has left one."""

    def __init__(
        self,
        situations: Sequence[Situation],
        variables: Sequence[str],
        wanted: np.ndarray | None = None,
        without: Collection[str] = (),
    ) -> None:
        self._situations = situations
        self._variables = variables
        self._wanted = wanted
        self._without = without

    def of_truth(self, values: Sequence[bool]) -> Found:
        seen = np.array(values)[:, None] == (False, True)
        likelihood = (1 - SLIPS[0]) * seen + SLIPS[0] / 2
        return self._search(np.arange(2.0), seen.sum(axis=0), likelihood[None], np.ones(1), len(set(values)) > 1)

    def of_reward(self, rewards: Sequence[float], elsewhere: Collection[float], ticks: Ticks) -> Found:
        """What a teacher left may be like nothing that this kind has shown, so it may have a level from `elsewhere`."""
        own = _nearest_levels(np.round(rewards, DIGITS))
        levels = np.unique([*own, *(elsewhere if self._wanted is not None else ())])
        seen = len(set(own))
        slips = SLIPS[: 1 if "slips" in self._without else None, None, None]
        likelihood = (1 - slips) * ticks.chance(own[:, None] - levels) + slips / seen
        return self._search(
            levels, (own[:, None] == levels).sum(axis=0), likelihood, SLIP_PRIORS[: len(slips)], seen > 1
        )

    def of_late_reward(self, later: np.ndarray, ticks: Ticks) -> Found | None:
        """`later` is [lag - 1, trial]. Each likelihood is a ratio to that of chance alone."""
        is_read = ~np.isnan(later)
        if not is_read.any():
            return None
        lags = 1 + np.flatnonzero(is_read.any(axis=1)).max()
        rewards = np.nan_to_num(later[:lags, :, None])
        events = Counter({amount: count for amount, count in ticks.counts.items() if amount}).most_common(
            MOST_LATE_AMOUNTS
        )
        levels = np.array(sorted([0.0, *(amount for amount, count in events if count >= events[0][1] / 10)]))
        ratio = (1 - LATE_SLIP) * ticks.chance(rewards - levels) / ticks.chance(rewards) + LATE_SLIP
        counts = np.array([ticks.counts[level] for level in levels.tolist()])
        priors = np.full(lags, (1 - NO_LATE_REWARD) / lags)
        found = self._search(levels, counts, np.where(is_read[:lags, :, None], ratio, 1.0), priors, True)
        return _or_none_at_all(found)

    def _search(
        self, levels: np.ndarray, counts: np.ndarray, likelihood: np.ndarray, case_priors: np.ndarray, differs: bool
    ) -> Found:
        names = varying(self._situations, self._variables) if differs else []
        laws = laws_of(levels, counts, self._wanted is not None)
        wanted = np.ones(len(self._situations)) if self._wanted is None else self._wanted
        data = Data(
            names, as_array(self._situations, names), laws.log_likelihood(likelihood, wanted), case_priors, laws
        )
        find = search_since_change if differs and "changes" not in self._without else search
        found = find(data, "two-terms" not in self._without)
        return (
            found if 0 not in levels or not data.situations[found.start :].any(axis=1).all() else _needs_a_cause(found)
        )


def _nearest_levels(rewards: np.ndarray) -> np.ndarray:
    """Where there are too many to tell apart, each counts as the nearest of their quantiles."""
    if len(set(rewards)) <= MOST_LEVELS:
        return rewards
    levels = np.quantile(rewards, np.linspace(0, 1, MOST_LEVELS), method="nearest")
    return levels[abs(rewards[:, None] - levels).argmin(axis=1)]


def _needs_a_cause(found: Found) -> Found:
    """Where none of the variables holds, it has no trial. A hypothesis by which something happens there is doubted."""
    hypotheses = found.hypotheses
    cells = hypotheses.rules.cells(np.zeros((1, len(found.names)), bool))[:, 0]
    nothing = hypotheses.odds[np.arange(len(cells)), cells, 1] @ (found.levels == 0)
    return found.with_log_joint(hypotheses.log_joint + np.log(nothing + UNCAUSED * (1 - nothing)))


def _or_none_at_all(found: Found) -> Found:
    nothing = Hypotheses(
        single_terms(0)._replace(shapes=np.array([NO_LAG])),
        cases=np.array([NO_LAG]),
        styles=np.array([PLAIN]),
        log_joint=np.array([math.log(NO_LATE_REWARD)]),
        odds=np.tile(found.levels == 0, (1, CELLS, 2, 1)),
        squares=np.zeros((1, CELLS, 2)),
    )
    form_priors = found.form_priors | {nothing.forms.item(): NO_LATE_REWARD}
    return found._replace(hypotheses=found.hypotheses.joined(nothing), form_priors=form_priors)


# A mechanism whose hypotheses are rules.

NEGLIGIBLE = 1e-3
"""The least probable hypotheses, which together have this weight, have no say."""
NO_PARENT = 0.01


class RuleMechanism:
    """The most probable hypothesis comes first. `wanted` is the chance that a teacher would want the object."""

    def __init__(self, found: Found) -> None:
        order = np.argsort(-found.hypotheses.log_joint, kind="stable")
        weights = np.exp(found.hypotheses.log_joint[order] - found.hypotheses.log_joint[order[0]])
        heard = 1 + weights.cumsum().searchsorted((1 - NEGLIGIBLE) * weights.sum())
        self.hypotheses = found.hypotheses.take(order[:heard])
        self.weights = weights[:heard] / weights[:heard].sum()
        self.names = found.names
        self.levels = found.levels
        self.start = found.start
        self.hazard = found.hazard
        self._read = frozenset(self.names)
        self._forecasts = Memo(self._forecast, max_size=4096)

    def odds(self, situation: Situation, wanted: float = 1.0) -> np.ndarray:
        """[level]"""
        return (1 - wanted, wanted) @ self._forecasts[situation & self._read][0]

    def mean(self, situation: Situation, wanted: float = 1.0) -> float:
        return float(self.odds(situation, wanted) @ self.levels)

    def variance(self, situation: Situation, wanted: float) -> float:
        """Of the true mean: its doubt, and not the outcome's own noise."""
        odds, squares = self._forecasts[situation & self._read]
        return max(0.0, float((1 - wanted, wanted) @ (squares - (odds @ self.levels) ** 2)))

    def information(self, situations: np.ndarray, wanted: float, slips: np.ndarray | None) -> np.ndarray:
        """For each of [situation, variable], the mutual information of a trial's outcome and the hypothesis, in nats.

        `slips` is by case, where the cases are rates of slips.
        """
        slip = 0 if slips is None else slips[self.hypotheses.cases, None, None]
        odds = (1 - wanted) * self.hypotheses.odds[:, :, 0] + wanted * self.hypotheses.odds[:, :, 1]
        odds = (1 - slip) * odds + slip / len(self.levels)
        by_cell = self.weights[:, None, None] * np.concatenate([odds, _entropy(odds)[..., None]], axis=-1)
        cells = self.hypotheses.rules.cells(situations)
        means = sum((cells == cell).T @ by_cell[:, cell] for cell in range(by_cell.shape[1]))
        return _entropy(means[:, :-1]) - means[:, -1]  # type: ignore[index]

    @cached_property
    def parents(self) -> dict[str, float]:
        """The posterior probability that each variable is one."""
        chances = np.minimum(self.weights @ self.hypotheses.rules.reads(len(self.names)), 1)
        return dict(zip(self.names, chances.tolist(), strict=True))

    @property
    def parents_in_doubt(self) -> bool:
        return any(NO_PARENT < chance < 1 - NO_PARENT for chance in self.parents.values())

    def sure_parents(self) -> dict[str, float]:
        """Once it is sure that there are some, those that are more probable than not.

        It cannot ask for more, as a longer rule that fits as well as the true one is never ruled out.
        """
        if self.weights @ (self.hypotheses.rules.sizes() == 0) > NO_PARENT:
            return {}
        return {name.removeprefix(NEXT): chance for name, chance in self.parents.items() if chance > 0.5}

    @cached_property
    def best_parents(self) -> Situation:
        return frozenset(np.array(self.names)[self.hypotheses.rules.take(slice(1)).reads(len(self.names))[0]].tolist())

    def cells(self, situations: Sequence[Situation]) -> np.ndarray:
        """Of the most probable rule."""
        return self.hypotheses.rules.take(slice(1)).cells(as_array(situations, self.names))[0]

    def _forecast(self, situation: Situation) -> tuple[np.ndarray, np.ndarray]:
        hypotheses = self.hypotheses
        place = np.arange(len(self.weights)), hypotheses.rules.cells(as_array([situation], self.names))[:, 0]
        return np.einsum("h,hwl->wl", self.weights, hypotheses.odds[place]), self.weights @ hypotheses.squares[place]


def _entropy(odds: np.ndarray) -> np.ndarray:
    return -(odds * np.log(odds + 1e-300)).sum(axis=-1)


# Flags that depend on each other within one step: the wires that always hold, and the order in which a use acts.

MOST_ORDERED = 8
"""If a kind changes more flags, none is taken for a parent of another."""


def in_best_order(found: Mapping[str, Found]) -> dict[str, Found]:
    """The order with the most evidence, by dynamic programming over subsets (Koivisto and Sood, 2004).

    Each flag keeps the hypotheses that read only flags before it.
    """
    bits = {NEXT + flag: 1 << n for n, flag in enumerate(found)}
    needs = {
        flag: each.hypotheses.rules.reads(len(each.names)) @ np.array([bits.get(name, 0) for name in each.names], int)
        for flag, each in found.items()
    }

    def log_joint(flag: str, before: int) -> np.ndarray:
        """Where no hypothesis that was kept fits the order, the best of them stands in, at a great cost."""
        return found[flag].hypotheses.log_joint - 100 * (needs[flag] & ~before > 0)

    @cache
    def best(chosen: int) -> tuple[float, tuple[str, ...]]:
        orders = []
        for flag, bit in zip(found, bits.values(), strict=True):
            if chosen & bit:
                score, order = best(chosen ^ bit)
                orders.append((score + np.logaddexp.reduce(log_joint(flag, chosen ^ bit)), (*order, flag)))
        return max(orders, default=(0.0, ()))

    ordered = {}
    before = 0
    for flag in best(sum(bits.values()))[1]:
        ordered[flag] = found[flag].with_log_joint(log_joint(flag, before))
        before |= bits[NEXT + flag]
    return ordered


def find_wires(
    statuses: Sequence[Situation], flags: Collection[str], variables: Sequence[str]
) -> dict[str, RuleMechanism]:
    """The flags that a rule over the other variables gives in every status seen, parents first.

    A use that sets both a flag and its wire fits as well. But the wire holds whatever is used, so it is preferred.
    """

    def wire(flag: str, barred: Collection[str]) -> RuleMechanism | None:
        values = [flag in status for status in statuses]
        others = [name for name in variables if name not in barred]
        mechanism = RuleMechanism(Outcomes(statuses, others, without=["changes"]).of_truth(values))
        is_exact = all((mechanism.mean(status) > 0.5) == value for status, value in zip(statuses, values, strict=True))
        return mechanism if is_exact and mechanism.best_parents else None

    candidates = {flag: found for flag in flags if (found := wire(flag, [flag]))}
    wires: dict[str, RuleMechanism] = {}
    for flag in sorted(candidates, key=lambda flag: -candidates[flag].hypotheses.log_joint[0]):
        if found := wire(flag, downstream(flag, wires)):
            wires[flag] = found
    order = TopologicalSorter({flag: sorted(each.best_parents) for flag, each in wires.items()}).static_order()
    return {flag: wires[flag] for flag in order if flag in wires}


def downstream(variable: str, wires: Mapping[str, RuleMechanism]) -> set[str]:
    """It, and every wire that it leads to."""
    children = [flag for flag, wire in wires.items() if variable in wire.best_parents]
    return {variable}.union(*(downstream(child, wires) for child in children))


def settled(situation: Situation, wires: Mapping[str, RuleMechanism], held: Collection[str] = ()) -> Situation:
    """With each wire as its rule gives it, but for those `held`."""
    for flag, wire in wires.items():
        if flag not in held:
            situation = situation | {flag} if wire.mean(situation) > 0.5 else situation - {flag}
    return situation
