"""Q-learning with a causal model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from baselines.causal.information import value_of_a_trial
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.what_if import WhatIf, what_if
from baselines.learner import WORTHWHILE
from baselines.memo import Memo
from baselines.q import QAgent
from baselines.walking.observer import Situation, Step
from baselines.walking.records import Transitions

HORIZON = 200
"""Later uses that an answer is taken to serve, at a curiosity of 1."""
MOST_OPTIMISM = 4
"""The most that an open question makes a use worth, at a curiosity of 1."""


class CausalQAgent(CausalAnswers, QAgent):
    """`q`, with a learned causal model to say what a use will do, and which trial would settle an open question."""

    TUNED: ClassVar[dict[str, float]] = {}
    LEARNS_OVER_MOVES = False

    def __init__(self, env: Any, **settings: Any) -> None:
        super().__init__(env, **settings)
        self.causal_model = self._new_model(env)
        self.walker.observer = self.causal_model.observer
        self._known = self.causal_model.learning
        self._known.has_copies = hasattr(env, "num_envs")
        self._starts = Memo(self._timers_started)

    def _new_model(self, env: Any) -> CausalModel:
        return CausalModel(env)

    def optimistic_advantage(self, kind: str, situation: Situation, curiosity: float) -> float:
        """Timers aside: `worth_to` adds those, as their worth depends on the time that they have left."""
        reward, changed = self._known.forecast(kind, situation)
        if not changed:
            bonus = curiosity * HORIZON * value_of_a_trial(reward.mean, reward.informed, reward.noisy_trials)
            return max(reward.mean, min(curiosity * MOST_OPTIMISM, reward.mean + bonus))
        use = self.uses.get((kind, situation))
        return reward.mean + self._items_gain(situation, changed) + curiosity / (1 + (use.count if use else 0))

    def _items_gain(self, situation: Situation, changed: frozenset[str]) -> float:
        """V answers where the plan has nothing to say."""
        status = self.status_in(situation)
        after = status ^ changed.difference(self._known.timers)
        return self._known.items_gain(situation, changed) or max(0.0, self.values[after] - self.values[status])

    def price(self, options: np.ndarray, observations: np.ndarray) -> np.ndarray:
        worths = super().price(options, observations)
        if self._known.timers:
            for place, option in enumerate(options.tolist()):
                if self._starts[option]:
                    kind, situation = self.walker.option(option)  # type: ignore[misc]
                    worth = self.worth_to(observations[place // self.walker.slots], kind, situation)
                    worths[place] = worth * self.reach_rate(kind, situation) if worth > WORTHWHILE else 0.0
        return worths

    def worth_to(self, observation: np.ndarray | None, kind: str, situation: Situation) -> float:
        worth = super().worth_to(observation, kind, situation)
        if observation is not None:
            for name in self._known.forecast(kind, situation).changed.intersection(self._known.timers):
                worth += self._known.timers[name].worth(observation.item(self.walker.observer.columns[name]))
        return worth

    def _timers_started(self, option: int) -> frozenset[str]:
        described = self.walker.option(option)
        return self._known.forecast(*described).changed.intersection(self._known.timers) if described else frozenset()

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> None:
        refitted = self._known.learn_steps(steps, transitions)
        if refitted is None or refitted:
            self.reconsider(refitted)
            self._starts.clear()
        super().learn_steps(steps, transitions)

    def what_if(
        self,
        contexts: Mapping[str, Mapping[str, float]] | None = None,
        durations: Mapping[str, float] | None = None,
    ) -> WhatIf:
        """Its reward for each tick as things are, and as its model estimates that it would be.

        Args:
            contexts: Holds variables of a kind at 0 or 1: `{"blue": {"near_water": 0}}`.
            durations: Gives timers other lengths in ticks: `{"boost": 100}`.

        Raises:
            ValueError: If the answer depends on something that the model leaves out. The message says what.
        """
        return what_if(self.causal_model.knowledge, contexts or {}, durations or {}, self.walker.tally["busy"].item())

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self.causal_model.state_dict()

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        super().load_state_dict(stored)
        self.causal_model.load_state_dict(stored)
