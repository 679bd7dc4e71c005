"""`Logic`: what a wrapper does, written once, on arrays with a row for each copy of an env."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from baselines.pickling import OwnsArrays
from baselines.walking.observer import sees_objects
from baselines.walking.perception import Transitions
from berry_gym import Legend, interface
from berry_gym.types import Env
from berry_gym.validation import whole

_LARGEST = np.finfo(np.float32).max
"""The bound of a feature that is a reward. Gymnasium's checker warns of an infinite one."""


class Logic(OwnsArrays):
    """The state and the work of a wrapper. A subclass overrides the last four methods.

    In each method, `copies` has the numbers of the copies that the rows of the other arrays belong to.
    """

    def __init__(self, env: Env, count: int) -> None:
        space, self.action_space, _ = interface(env)
        if not (isinstance(space, gym.spaces.Box) and len(space.shape) == 1):
            raise ValueError(f"This wrapper needs observations that are vectors, and this env has {space}.")
        self.observation_space = space
        self.added_features = 0
        self._has_begun = False
        self._seen = np.zeros((count, *space.shape), space.dtype)
        self._actions = np.zeros(count, np.int64)

    def reset(self, observations: np.ndarray, copies: np.ndarray, seed: int | None = None) -> np.ndarray:
        """Begin these copies' episodes. Returns their observations, as the wrapper gives them."""
        self._has_begun = True
        self._seen[copies] = observations
        self.begin(copies, seed)
        return self.observe(observations, copies)

    def act(self, actions: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Take the agent's actions. Returns those for the inner env."""
        if not self._has_begun:
            raise gym.error.ResetNeeded("Call reset() before step().")
        first = int(self.action_space.start)
        last = first + int(self.action_space.n) - 1
        for action in set(actions.tolist()):
            whole("An action", action, first, last)
        self._actions[copies] = inner = self.translate(actions, self._seen[copies], copies)
        return inner

    def step(self, following: np.ndarray, outcome: Sequence[np.ndarray], copies: np.ndarray) -> np.ndarray:
        """Take the next observations, and the rewards, `terminated` and `truncated`. Returns the wrapper's."""
        rewards, terminated, truncated = outcome
        before = self._seen[copies]
        self.follow(Transitions(before, self._actions[copies], rewards, following, terminated, truncated, copies))
        self._seen[copies] = following
        return self.observe(following, copies)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context that restores the state on exit."""
        before = vars(self)
        self.__dict__ = {name: each.copy() if isinstance(each, np.ndarray) else each for name, each in before.items()}
        try:
            yield
        finally:
            self.__dict__ = before

    def add_features(self, shares: int = 0, rewards: int = 0) -> None:
        """Widen the observation space by features from 0 to 1, and then by features that are rewards."""
        low = np.concatenate([self.observation_space.low, [0] * shares, [-_LARGEST] * rewards], dtype=np.float32)
        high = np.concatenate([self.observation_space.high, [1] * shares, [_LARGEST] * rewards], dtype=np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.added_features += shares + rewards

    def begin(self, copies: np.ndarray, seed: int | None) -> None:
        """Forget these copies' last episodes."""

    def translate(self, actions: np.ndarray, observations: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """The inner env's actions."""
        return actions

    def follow(self, steps: Transitions) -> None:
        """Record the inner env's steps. `steps.bodies` has the numbers of the copies."""

    def observe(self, observations: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """The wrapper's observations, from the inner env's."""
        return observations


def readable_legend(env: Env, wrapper: str) -> Legend:
    """The legend of an env whose observations show objects, and whose actions are the world's own."""
    observations, _, legend = interface(env)
    layers = list(layers_in(env))
    added = sum(vars(layer)["_logic"].added_features for layer in layers if "_logic" in vars(layer))
    is_changed = any(vars(layer).get("norm_obs") for layer in layers)
    if legend and sees_objects(legend) and observations.shape == (len(legend.features) + added,) and not is_changed:
        with suppress(ValueError):
            interface(env, decodes=True)
            return legend
    raise ValueError(
        f"{wrapper} needs a berry-gym world with observation='objects' or 'grid', or 'polar' with movement='compass'. "
        "Put it inside any wrapper that changes observations or actions, as in ChooseObject(BiteTally(env))."
    )


def layers_in(env: Any) -> Iterator[Any]:
    """The wrappers of Gymnasium or SB3 from the outside in, and then the env. None has no layers."""
    while env is not None:
        yield env
        members = getattr(env, "__dict__", {})  # SB3's wrappers would pass `getattr` on to what they wrap.
        env = members.get("venv", members.get("env"))
