"""`ChooseObject`: the baselines' scripted navigation, as a wrapper."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from baselines.walking.observer import Observer
from baselines.walking.perception import NONE, Transitions
from baselines.walking.subgoals import KINDS, NEVER
from baselines.walking.walker import Walker
from baselines.wrappers.apis import AnyApiWrapper
from baselines.wrappers.logic import Logic, readable_legend
from berry_gym.randomness import first_draw
from berry_gym.types import Env, Observation


class _Walking(Logic):
    scripted_navigation = True

    def __init__(self, env: Env, count: int) -> None:
        legend = readable_legend(env, "ChooseObject")
        super().__init__(env, count)
        self.choices = (*legend.kinds, "wander")
        self.action_space = gym.spaces.Discrete(len(self.choices))
        self._size = len(legend.features)
        self._walker = Walker(Observer(legend), seed=0, discount=0.95)
        self._has_walked = np.zeros(count, bool)
        """For each copy, whether the walker has any state of its episode to clear."""

    def begin(self, copies: np.ndarray, seed: int | None) -> None:
        self._walker.end_episode(copies[self._has_walked[copies]])
        if seed is not None:
            self._walker.counters["draws"] = first_draw(int(seed))

    def translate(self, actions: np.ndarray, observations: np.ndarray, copies: np.ndarray) -> np.ndarray:
        wanted = actions.repeat(self._walker.options_per_body)

        def evaluate(options: np.ndarray, _: np.ndarray) -> np.ndarray:
            return (options != NONE) & (options % KINDS == wanted)

        self._has_walked[copies] = True
        return self._walker.act_many(observations[:, : self._size], copies, evaluate, NEVER)

    def follow(self, steps: Transitions) -> None:
        own = steps._replace(
            observations=steps.observations[:, : self._size], next_observations=steps.next_observations[:, : self._size]
        )
        self._walker.follow(self._walker.observer.many(own))

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with super().frozen(), self._walker.frozen():
            self._has_walked[:] = False
            yield


class ChooseObject(AnyApiWrapper, gym.ActionWrapper[Observation, Any, int]):
    """A wrapper that gives any agent the baselines' scripted navigation, so that they can be compared like for like.

    Action k is "go and use the nearest object of `legend.kinds[k]`", and the last action is "wander". A step is still
    one tick: a walk goes on while its kind is chosen. With no object of that kind known, the body wanders. The seed of
    a reset also seeds the wandering; the copies of a batch share those random numbers.

    Args:
        env: A berry-gym world with `observation="objects"` or `"grid"`, or `"polar"` with compass moves. It may be one
            env, a Gymnasium vector env or an SB3 `VecEnv`, and the wrapper is then one too.

    Attributes:
        choices: The name of each action.

    Raises:
        ValueError: If the observation shows no objects, or a wrapper has changed it.
    """

    LOGIC = _Walking
    SHARED = ("choices", "scripted_navigation")
    choices: tuple[str, ...]
    scripted_navigation = True
