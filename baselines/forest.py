"""Q-learning with a random forest: a strong learner of what goes with what, which has no notion of cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from baselines.memo import Memo
from baselines.q import QAgent
from baselines.walking.observer import Situation
from berry_gym.extras import require

TREES = 30
MOST_USES = 500
"""Of each kind. Older ones are forgotten, so that it follows a change."""
GROWTH = 1.2
"""While it learns, a kind's forest is grown again when its uses have grown by this factor."""


class ForestAgent(QAgent):
    """`q`, with scikit-learn's extremely randomised trees over the situation's variables in place of the table."""

    TUNED: ClassVar[dict[str, float]] = {"curiosity": 2}
    LEARNS_OVER_MOVES = False

    def __init__(self, env: Any, **settings: Any) -> None:
        require("sklearn.ensemble", "forest")
        super().__init__(env, **settings)
        self.examples: dict[str, list[tuple[Situation, float]]] = defaultdict(list)
        self.grown_from: dict[str, int] = defaultdict(int)
        """For each kind, how many of its examples the forest knows while the agent learns."""
        self._forests = Memo(self._forest, most=4 * len(self.legend.kinds))
        self._estimates = Memo(self._estimate, most=4096)

    def estimate(self, kind: str, situation: Situation) -> float:
        count = len(self.examples[kind]) if self.is_frozen else self.grown_from[kind]
        return self._estimates[kind, count, situation] if count else 0.0

    def update(self, kind: str, situation: Situation, advantage: float) -> Collection[str]:
        examples = self.examples[kind]
        examples.append((situation, advantage))
        if len(examples) >= GROWTH * self.grown_from[kind]:
            if len(examples) > MOST_USES:
                del examples[:-MOST_USES]
                self._forests.clear()
                self._estimates.clear()
            self.grown_from[kind] = len(examples)
        return super().update(kind, situation, advantage) or [kind]

    def _features(self, situation: Situation) -> list[bool]:
        return [True, *(name in situation for name in self.walker.observer.names)]

    def _forest(self, key: tuple[str, int]) -> Any:
        kind, count = key
        situations, advantages = zip(*self.examples[kind][:count], strict=True)
        forest = require("sklearn.ensemble", "forest").ExtraTreesRegressor(TREES, random_state=0)
        return forest.fit(list(map(self._features, situations)), advantages)

    def _estimate(self, key: tuple[str, int, Situation]) -> float:
        kind, count, situation = key
        row = np.array([self._features(situation)], np.float32)
        trees = self._forests[kind, count].estimators_
        return float(np.mean([tree.predict(row, check_input=False) for tree in trees]))  # Its own checks take longer.

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"examples": self.examples, "grown_from": self.grown_from}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        for kind, examples in stored["examples"].items():
            self.examples[kind] = [(frozenset(situation), advantage) for situation, advantage in examples]
        self.grown_from.update(stored["grown_from"])
