"""SB3's DQN inside the causal wrappers."""

from __future__ import annotations

from typing import Any, Self

import gymnasium as gym

from baselines import storage
from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.wrappers import CausalFeatures, CausalShaping
from baselines.sb3.dqn import DqnAgent
from berry_gym.storage import replacing


class CausalDqnAgent(CausalAnswers, DqnAgent):
    """`dqn` with a causal model's predictions as `features`, as `shaping`, or as both. Other settings are `dqn`'s."""

    prior_knowledge = "which way an object lies, and that nearer is better"

    def __init__(
        self,
        env: Any,
        *,
        seed: int = 0,
        features: bool = True,
        shaping: bool = True,
        most_parents: int = 4,
        **settings: Any,
    ) -> None:
        own = {"features": features, "shaping": shaping}
        if not all(isinstance(value, bool) for value in own.values()):
            raise ValueError(f"features and shaping must each be true or false, not {features!r} and {shaping!r}.")
        self.causal_model = CausalModel(env, most_parents=most_parents)
        self._wrappers = own
        super().__init__(env, seed=seed, **settings)
        self.settings |= own | self.causal_model.settings

    def wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        self.causal_model.claim()
        if self._wrappers["features"]:
            env = CausalFeatures(env, self.causal_model, learn=not self.is_frozen)
        if self._wrappers["shaping"]:
            env = CausalShaping(env, self.causal_model, gamma=self.settings["gamma"], learn=not self.is_frozen)
        return env

    def save(self, folder: storage.Folder) -> None:
        with replacing(folder) as scratch:
            super().save(scratch)
            self.causal_model.save(scratch)

    @classmethod
    def load(cls, folder: storage.Folder, env: Any) -> Self:
        agent = super().load(folder, env)
        agent.causal_model = CausalModel.load(folder, env)
        agent._senses.clear()  # They were wrapped around the empty model.
        return agent
