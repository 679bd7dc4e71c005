"""Q-learning with a regression or a random forest. Both generalise, and know nothing of causes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from baselines.pickling import Memo, OwnsArrays
from baselines.tabular.q import QAgent
from baselines.walking.observer import Situation
from berry_gym.display import inherits_settings
from berry_gym.types import Env, Json
from berry_gym.validation import require

if TYPE_CHECKING:
    from sklearn.ensemble import ExtraTreesRegressor

MAX_VARIABLES = 32
NOISE_VARIANCE = 0.1
"""The variance of an advantage about its mean."""
PRIOR_VARIANCE = 1.0
PAIR_PRIOR_VARIANCE = 0.1
"""The variance of a weight, and of a pair's, before any use."""
OPTIMISM_STDS = 4
"""Standard deviations of optimism, at a curiosity of 1."""
MAX_OPTIMISM = 4
"""The highest optimistic value, in units of reward, at a curiosity of 1."""
TREES = 30
MAX_EXAMPLES = 500
"""The uses of each kind that a forest is fitted to. Older ones are forgotten, so that it follows a change."""
REFIT_GROWTH = 1.2
"""During training, a kind's forest is fitted again when its examples have grown by this factor."""


@inherits_settings
class RegressionAgent(OwnsArrays, QAgent):
    """`QAgent`, with a Bayesian linear regression for each kind in place of the table.

    The terms are a constant, the variables of a situation, and their pairs. The regression is a Kalman filter whose
    weights drift, at a speed set by `learning_rate`, so that it follows a world that changes.

    Attributes:
        terms: For each weight, the variables that must hold.
        weights: By kind, the posterior mean of the weights.
        covariance: By kind, their posterior covariance.
    """

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 4, "learning_rate": 0.3}

    def __init__(self, env: Env, **settings: Any) -> None:
        super().__init__(env, **settings)
        names = self.walker.observer.names
        if len(names) > MAX_VARIABLES:
            raise ValueError(f"regression pairs at most {MAX_VARIABLES} contexts, items and timers, not {len(names)}.")
        self.terms = [set(), *({one, other} for n, one in enumerate(names) for other in names[: n + 1])]
        self.prior = np.array([PAIR_PRIOR_VARIANCE if len(term) == 2 else PRIOR_VARIANCE for term in self.terms])
        self.weights = {kind: np.zeros(len(self.terms)) for kind in self.legend.kinds}
        self.covariance = {kind: np.diag(self.prior) for kind in self.legend.kinds}
        self.features = Memo(self._features, max_size=4096)

    def _features(self, situation: Situation) -> np.ndarray:
        return np.array([term <= situation for term in self.terms], float)

    def estimate(self, kind: str, situation: Situation) -> float:
        return float(self.weights[kind].dot(self.features[situation]))

    def optimism(self, kind: str, situation: Situation, curiosity: float) -> float:
        x = self.features[situation]
        std = math.sqrt(max(x @ self.covariance[kind] @ x, 0))
        return min(curiosity * MAX_OPTIMISM, self.estimate(kind, situation) + curiosity * OPTIMISM_STDS * std)

    def update(self, kind: str, situation: Situation, advantage: float) -> Collection[str]:
        x = self.features[situation]
        covariance = self.covariance[kind]
        # With this drift, a weight on its own settles to steps of about the learning rate.
        covariance += np.diag(self.learning_rate**2 * NOISE_VARIANCE * self.prior * x)
        cross_covariance = covariance @ x
        gain = cross_covariance / (NOISE_VARIANCE + x @ cross_covariance)
        self.weights[kind] += gain * (advantage - self.estimate(kind, situation))
        covariance -= np.outer(gain, cross_covariance)
        return super().update(kind, situation, advantage) or [kind]

    def explain(self) -> str:
        """Return a text with the large weights of each kind's regression."""
        lines = ["What a use adds, with the terms of 0.1 or more:"]
        for kind, (constant, *weights) in self.weights.items():
            pairs = zip(self.terms[1:], weights, strict=True)
            large = [f" {weight:+.2f} [{self.describe(term)}]" for term, weight in pairs if abs(weight) >= 0.1]
            lines.append(f"  {kind}: {constant:+.2f}{''.join(large)}")
        return "\n".join(lines)

    def state_dict(self) -> Json:
        return super().state_dict() | {"weights": self.weights, "covariance": self.covariance}

    def load_state_dict(self, stored: Json) -> None:
        super().load_state_dict(stored)
        for kind in self.legend.kinds:
            self.weights[kind][:] = stored["weights"][kind]
            self.covariance[kind][:] = stored["covariance"][kind]


@inherits_settings
class ForestAgent(QAgent):
    """`QAgent`, with scikit-learn's extremely randomised trees in place of the table. It needs the `forest` extra.

    Attributes:
        examples: By kind, the situation and the observed advantage of each recent use.
    """

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 2}

    def __init__(self, env: Env, **settings: Any) -> None:
        require("sklearn.ensemble", "forest")
        super().__init__(env, **settings)
        self.examples: dict[str, list[tuple[Situation, float]]] = defaultdict(list)
        self.grown_from: dict[str, int] = defaultdict(int)
        """For each kind, how many of its examples the forest was last fitted to. A frozen agent uses all."""
        self._forests = Memo(self._forest, max_size=4 * len(self.legend.kinds))
        self._estimates = Memo(self._estimate, max_size=4096)

    def estimate(self, kind: str, situation: Situation) -> float:
        count = len(self.examples[kind]) if self.is_frozen else self.grown_from[kind]
        return self._estimates[kind, count, situation] if count else 0.0

    def update(self, kind: str, situation: Situation, advantage: float) -> Collection[str]:
        examples = self.examples[kind]
        examples.append((situation, advantage))
        if len(examples) >= REFIT_GROWTH * self.grown_from[kind]:
            if len(examples) > MAX_EXAMPLES:
                del examples[:-MAX_EXAMPLES]
                self._forests.clear()
                self._estimates.clear()
            self.grown_from[kind] = len(examples)
        return super().update(kind, situation, advantage) or [kind]

    def _features(self, situation: Situation) -> list[bool]:
        return [True, *(name in situation for name in self.walker.observer.names)]

    def _forest(self, key: tuple[str, int]) -> ExtraTreesRegressor:
        kind, count = key
        situations, advantages = zip(*self.examples[kind][:count], strict=True)
        forest = require("sklearn.ensemble", "forest").ExtraTreesRegressor(TREES, random_state=0)
        return forest.fit(list(map(self._features, situations)), advantages)

    def _estimate(self, key: tuple[str, int, Situation]) -> float:
        kind, count, situation = key
        row = np.array([self._features(situation)], np.float32)
        trees = self._forests[kind, count].estimators_
        # The forest's own `predict` spends most of its time on checks.
        return float(np.mean([tree.predict(row, check_input=False) for tree in trees]))

    def state_dict(self) -> Json:
        return super().state_dict() | {"examples": self.examples, "grown_from": self.grown_from}

    def load_state_dict(self, stored: Json) -> None:
        super().load_state_dict(stored)
        for kind, examples in stored["examples"].items():
            self.examples[kind] = [(frozenset(situation), advantage) for situation, advantage in examples]
        self.grown_from.update(stored["grown_from"])
