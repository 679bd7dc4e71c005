"""The rivals' walker as a Gymnasium wrapper, so that any agent can be compared with them like for like."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import gymnasium as gym
import numpy as np

from baselines.dice import first_draw
from baselines.walking.errands import KINDS
from baselines.walking.observer import Observer, sees_objects
from baselines.walking.records import NONE
from baselines.walking.walker import Walker
from berry_gym import Transition, interface
from berry_gym.bounds import whole


class ChooseObject(gym.ActionWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Action k is "go and use the nearest of `legend.kinds[k]`", and the last is "wander". `choices` names them.

    A step is still one tick: an errand goes on while its kind is chosen. With none of the kind known, it wanders.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        observations, _, legend = interface(env, decodes=True)
        if legend is None or not sees_objects(legend) or observations.shape != (len(legend.features),):
            raise ValueError(
                "ChooseObject needs a berry-gym world with observation='objects' or 'grid', or 'polar' with "
                "movement='compass'. Put it inside any wrapper that changes observations."
            )
        self.choices = (*legend.kinds, "wander")
        self.action_space = gym.spaces.Discrete(len(self.choices))
        self._walker = Walker(Observer(legend), seed=0, discount=0.95)
        self._observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._observation, info = self.env.reset(seed=seed, options=options)
        self._walker.end_episode()
        if seed is not None:
            self._walker.tally["draws"] = first_draw(seed)
        return self._observation, info

    def action(self, action: Any) -> int:
        """The world's action for this choice. Each call is one tick of the walker."""
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        kind = whole("An action", np.asarray(action).item(), 0, len(self.choices) - 1)

        def price(options: np.ndarray, observations: np.ndarray) -> np.ndarray:
            return ((options != NONE) & (options % KINDS == kind)).astype(float)

        return self._walker.act(self._observation, 0, price)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        before = self._observation
        move = self.action(action)
        self._observation, reward, terminated, truncated, info = self.env.step(move)
        transition = Transition(before, move, float(reward), self._observation, terminated, truncated)
        self._walker.follow(self._walker.observer.one(transition))
        return self._observation, reward, terminated, truncated, info

    def frozen(self) -> AbstractContextManager[None]:
        """`evaluate` and probes enter this, and so leave the walker as it was."""
        return self._walker.frozen()
