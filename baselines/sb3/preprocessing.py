"""Turns what an agent is told into what its network sees: through the agent's Gymnasium wrappers, then flat."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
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
        self._echo = echo
        self._wrapped = wrap(echo)
        self._space = numeric_part(self._wrapped.observation_space)
        self.size = spaces.flatdim(self._space)
        self.is_plain = self._wrapped is echo and isinstance(self._space, spaces.Box)
        """Whether it only flattens, which can be done for many bodies at once."""
        self._last: tuple[Any, np.ndarray] | None = None

    def share(self, statistics: dict[str, Any], is_frozen: bool) -> None:
        """Gymnasium's normalisers take their running means from `statistics`, or else leave them there."""
        wrapper: Any = self._wrapped
        for depth in count():
            if not isinstance(wrapper, gym.Wrapper):
                return
            for name in ("obs_rms", "return_rms"):
                if name in vars(wrapper):
                    setattr(wrapper, name, statistics.setdefault(f"{name}{depth}", getattr(wrapper, name)))
                    wrapper.update_running_mean &= not is_frozen  # type: ignore[attr-defined]
            wrapper = wrapper.env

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
        check_finite("A reward", reward)
        self._last = None if terminated or truncated else (transition.next_observation, after)
        return Transition(before, transition.action, float(reward), after, terminated, truncated, transition.body)

    def forget(self) -> None:
        self._last = None

    def _flat(self, observation: Any) -> np.ndarray:
        if not isinstance(self._space, spaces.Box):
            observation = spaces.flatten(self._space, observation)
        return flat_rows([observation])[0]


def flat_rows(observations: Any) -> np.ndarray:
    rows = np.array(observations, np.float32).reshape(len(observations), -1)
    check_finite("An observation", rows)
    return rows


def check_finite(what: str, values: Any) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"{what} holds NaN or infinity, which would ruin the network. Mend the env or its wrappers.")


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, np.ndarray) and np.array_equal(one, other))
