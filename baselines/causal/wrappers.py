"""The causal model as Gymnasium wrappers, for any learner."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np

from baselines.causal.model import CausalAnswers, CausalModel
from berry_gym import Transition, interface
from berry_gym.types import Env
from berry_gym.validation import number

Info = dict[str, Any]
StepResult = tuple[np.ndarray, SupportsFloat, bool, bool, Info]

CELL_DISCOUNT = 0.9
"""The discount for each cell between the agent and an object."""
UNTESTED_BONUS = 0.5
"""What a wholly untested use adds to an object's value."""
MIN_TARGET_VALUE = 0.05
"""An object with no more than this discounted value is not pointed to."""
_GIVE_A_MODEL = (
    "Give it the one from training: env.causal_model.save(folder), and then model=CausalModel.load(folder, env). "
    "If an empty one is meant, give model=CausalModel(env)."
)


class _CausalWrapper(CausalAnswers, gym.Wrapper[np.ndarray, int, np.ndarray, int]):
    """Teaches its model each step. One around another shares the inner one's model, and leaves the teaching to it."""

    def __init__(self, env: Env, model: CausalModel | None, learn: bool) -> None:
        gym.Wrapper.__init__(self, env)
        inner = env.get_wrapper_attr("causal_model") if env.has_wrapper_attr("causal_model") else None
        self.causal_model = model or inner or CausalModel(env)
        self._learns = learn and self.causal_model is not inner
        self._is_frozen = False
        self._may_be_empty: bool = model is not None or bool(inner and env.get_wrapper_attr("_may_be_empty"))
        if not learn and model is None and inner is None:
            raise ValueError(f"With learn=False this wrapper's causal model would stay empty. {_GIVE_A_MODEL}")
        if self._learns and self.causal_model.process != os.getpid():
            raise ValueError(
                "This wrapper would teach a copy of the causal model, in another process, and yours would learn "
                "nothing. Use DummyVecEnv. If the copy is the one to teach, call model.claim() in this process."
            )
        if interface(env).legend not in (None, self.causal_model.legend):
            raise ValueError(
                "The causal model was made for other observations than this env gives, and would misread them. "
                "Give both envs the same observation=, movement=, marks= and pad_to=."
            )
        self._size = len(self.causal_model.legend.features)
        shape = env.observation_space.shape
        length = shape[0] if shape and len(shape) == 1 else 0
        has_added_features = inner is not None and length > self._size
        if length != self._size and not has_added_features:
            raise ValueError(
                f"The causal model reads observations of {self._size} numbers, and this env's have the shape {shape}. "
                "Put the causal wrapper inside any that changes observations."
            )
        self._last: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = observation[: self._size]
        return observation, info

    def step(self, action: int) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, observation[: self._size]
        if self._learns and not self._is_frozen:
            self.causal_model.learn(Transition(before, action, float(reward), self._last, terminated, truncated))
        return observation, reward, terminated, truncated, info

    def begin(self, total_steps: int) -> None:
        """Note that training begins here, so the env may be scored while its model is empty, as at a checkpoint."""
        self._may_be_empty = True

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context in which the model does not learn and no reward is shaped. `berry_gym.evaluate` enters it."""
        before, self._is_frozen = self._is_frozen, True
        try:
            yield
        finally:
            self._is_frozen = before

    def _evaluate(self, observation: np.ndarray) -> tuple[np.ndarray, float, int]:
        """The rows of `evaluate_objects`; the best object's value, discounted by its distance, or 0; and its row."""
        objects = self.causal_model.evaluate_objects(observation[: self._size])
        best_value, best_row = 0.0, -1
        for row, (value, untested, ahead, right) in enumerate(objects.tolist()):
            discounted = (value + UNTESTED_BONUS * untested) * CELL_DISCOUNT ** (abs(ahead) + abs(right))
            if discounted > max(best_value, MIN_TARGET_VALUE):
                best_value, best_row = discounted, row
        return objects, best_value, best_row


class CausalFeatures(_CausalWrapper):
    """A wrapper that adds a causal model's predictions to the end of each observation.

    For the nearest object of each kind it adds the value of using it, and how untested that is. For the best of them
    it adds its discounted value, and whether it is here, ahead, behind, to the right and to the left.

    Args:
        env: A berry-gym world whose observations show objects, or another causal wrapper.
        model: The model to use. Several envs can share one. By default, an inner wrapper's, or else a new one.
        learn: Whether this env's steps teach the model.

    Attributes:
        causal_model: The model. A network is of no use without it, so save it beside the network.

    Raises:
        ValueError: If the model would stay empty, is a copy from another process, or reads other observations.
    """

    def __init__(self, env: Env, model: CausalModel | None = None, *, learn: bool = True) -> None:
        super().__init__(env, model, learn)
        space = cast(gym.spaces.Box, env.observation_space)
        added = np.ones(2 * len(self.causal_model.legend.kinds) + 6, np.float32)
        self.observation_space = gym.spaces.Box(np.append(space.low, -added), np.append(space.high, added))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = super().reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: int) -> StepResult:
        observation, reward, terminated, truncated, info = super().step(action)
        return self.observation(observation), reward, terminated, truncated, info

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """An observation of the inner env, with the features added."""
        if self._is_frozen and not self._may_be_empty and not self.causal_model.log.steps:
            raise ValueError(f"This wrapper is being scored, and its causal model is empty. {_GIVE_A_MODEL}")
        objects, best_value, best_row = self._evaluate(observation)
        ahead, right = objects[best_row, 2:].tolist() if best_value else (0, 0)
        is_here = best_value > 0 and ahead == right == 0
        best = (np.tanh(best_value), is_here, ahead > 0, ahead < 0, right > 0, right < 0)
        return np.concatenate([observation, np.tanh(objects[:, 0]), objects[:, 1], best], dtype=np.float32)


class CausalShaping(_CausalWrapper):
    """A wrapper that pays for nearing the object that a causal model values most.

    The pay is the rise of a potential (Ng, Harada and Russell, 1999). `info["world_reward"]` is the reward without it.

    Args:
        env: A berry-gym world whose observations show objects, or another causal wrapper.
        model: The model to use. Several envs can share one. By default, an inner wrapper's, or else a new one.
        gamma: The learner's discount. With that, shaping leaves the best policy as it was.
        learn: Whether this env's steps teach the model.

    Attributes:
        causal_model: The model.

    Raises:
        ValueError: If the model would stay empty, is a copy from another process, or reads other observations.
    """

    def __init__(self, env: Env, model: CausalModel | None = None, *, gamma: float = 0.99, learn: bool = True) -> None:
        super().__init__(env, model, learn)
        self._gamma = number("gamma", gamma, 0, 1)
        self._potential = 0.0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        observation, info = super().reset(seed=seed, options=options)
        self._potential = self._evaluate(observation)[1]
        return observation, info

    def step(self, action: int) -> StepResult:
        observation, reward, terminated, truncated, info = super().step(action)
        before = self._potential
        self._potential = 0.0 if terminated else self._evaluate(observation)[1]
        shaped = reward if self._is_frozen else float(reward) + self._gamma * self._potential - before
        return observation, shaped, terminated, truncated, info | {"world_reward": reward}
