"""Turns what an agent is told into what its network sees: through the agent's Gymnasium wrappers, then flat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from baselines.spaces import numeric_part
from berry_gym import Transition


class Echo(gym.Env[Any, Any]):
    """An env with spaces and a legend and no world. It repeats what it was last told, for wrappers to work on."""

    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any], legend: Any = None):
        self.observation_space, self.action_space, self.legend = observation_space, action_space, legend
        self.told: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.told, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.told.next_observation, self.told.reward, self.told.terminated, self.told.truncated, {}


class Senses:
    """Of one body."""

    def __init__(self, echo: Echo, wrap: Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]) -> None:
        self._echo, self._wrapped = echo, wrap(echo)
        self._space = numeric_part(self._wrapped.observation_space)
        self.size = spaces.flatdim(self._space)
        self._last: tuple[Any, np.ndarray] | None = None

    def see(self, observation: Any) -> np.ndarray:
        """An observation that does not follow from the last step starts an episode, as far as the wrappers know."""
        if self._last is None or not _same(self._last[0], observation):
            self._echo.told = observation
            self._last = observation, self._flat(self._wrapped.reset()[0])
        return self._last[1]

    def hear(self, transition: Transition) -> Transition:
        before = self.see(transition.observation)
        self._echo.told = transition
        following, reward, terminated, truncated, _ = self._wrapped.step(transition.action)
        after = self._flat(following)
        self._last = None if terminated or truncated else (transition.next_observation, after)
        return Transition(before, transition.action, float(reward), after, terminated, truncated, transition.body)

    def forget(self) -> None:
        self._last = None

    def _flat(self, observation: Any) -> np.ndarray:
        if not isinstance(self._space, spaces.Box):
            observation = spaces.flatten(self._space, observation)
        return np.array(observation, np.float32).ravel()


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, np.ndarray) and np.array_equal(one, other))
