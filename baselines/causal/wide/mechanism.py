"""A mechanism whose hypotheses are rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from baselines.causal.wide.search import NEXT, Found, as_array
from baselines.memo import Memo
from baselines.walking.observer import Situation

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
        self._forecasts = Memo(self._forecast, most=4096)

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
