"""Q-learning with a Bayesian linear regression for each kind: it generalises, and knows nothing of causes.

The terms are a constant, the variables of a situation, and their pairs. It is a Kalman filter whose weights drift, so
that it follows a world that changes.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from baselines.memo import Memo
from baselines.pickling import OwnsArrays
from baselines.q import QAgent
from baselines.walking.observer import Situation

MOST_VARIABLES = 32
NOISE = 0.1
"""The variance of an advantage about its mean."""
PRIOR = 1.0
PAIR_PRIOR = 0.1
"""The variance of a weight, and of a pair's, before any use."""
SPREADS = 4
"""Standard deviations of optimism, at a curiosity of 1."""
MOST_OPTIMISM = 4
"""In units of reward, at a curiosity of 1."""


class RegressionAgent(OwnsArrays, QAgent):
    """`q`, with a regression on the contexts and their pairs in place of the table."""

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 4, "learning_rate": 0.3}
    LEARNS_OVER_MOVES = False

    def __init__(self, env: Any, **settings: Any) -> None:
        super().__init__(env, **settings)
        names = self.walker.observer.names
        if len(names) > MOST_VARIABLES:
            raise ValueError(f"regression pairs at most {MOST_VARIABLES} contexts, items and timers, not {len(names)}.")
        self.terms = [set(), *({one, other} for n, one in enumerate(names) for other in names[: n + 1])]
        self.prior = np.array([PAIR_PRIOR if len(term) == 2 else PRIOR for term in self.terms])
        self.weights = {kind: np.zeros(len(self.terms)) for kind in self.legend.kinds}
        self.covariance = {kind: np.diag(self.prior) for kind in self.legend.kinds}
        self.features = Memo(self._features, most=4096)

    def _features(self, situation: Situation) -> np.ndarray:
        return np.array([term <= situation for term in self.terms], float)

    def estimate(self, kind: str, situation: Situation) -> float:
        return float(self.weights[kind].dot(self.features[situation]))

    def optimism(self, kind: str, situation: Situation, curiosity: float) -> float:
        x = self.features[situation]
        spread = math.sqrt(max(x @ self.covariance[kind] @ x, 0))
        return min(curiosity * MOST_OPTIMISM, self.estimate(kind, situation) + curiosity * SPREADS * spread)

    def update(self, kind: str, situation: Situation, advantage: float) -> Collection[str]:
        x = self.features[situation]
        covariance = self.covariance[kind]
        # With this drift, a weight on its own settles to steps of about the learning rate.
        covariance += np.diag(self.learning_rate**2 * NOISE * self.prior * x)
        shared = covariance @ x
        gain = shared / (NOISE + x @ shared)
        self.weights[kind] += gain * (advantage - self.estimate(kind, situation))
        covariance -= np.outer(gain, shared)
        return super().update(kind, situation, advantage) or [kind]

    def explain(self) -> str:
        lines = ["What a use adds, with the terms of 0.1 or more:"]
        for kind, (constant, *weights) in self.weights.items():
            pairs = zip(self.terms[1:], weights, strict=True)
            large = [f" {weight:+.2f} [{self.words(term)}]" for term, weight in pairs if abs(weight) >= 0.1]
            lines.append(f"  {kind}: {constant:+.2f}{''.join(large)}")
        return "\n".join(lines)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"weights": self.weights, "covariance": self.covariance}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        for kind in self.legend.kinds:
            self.weights[kind][:] = stored["weights"][kind]
            self.covariance[kind][:] = stored["covariance"][kind]
