"""Puts each outcome of a kind's trials to the one search: its reward, a late reward, and a variable's next value."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from baselines.causal.trials import MOST_LEVELS
from baselines.causal.wide.changes import search_since_change
from baselines.causal.wide.laws import PLAIN, laws_of
from baselines.causal.wide.rules import CELLS, single_terms
from baselines.causal.wide.search import Data, Found, Hypotheses, as_array, search, varying
from baselines.causal.wide.ticks import DIGITS, Ticks
from baselines.walking.observer import Situation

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
