"""The causal model as Gymnasium wrappers, for any learner."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from baselines.causal.model import CausalAnswers, CausalModel
from berry_gym import Transition, interface
from berry_gym.validation import number

_NEARER = 0.9  # the discount for a cell between the agent and an object
_CURIOSITY = 0.5  # what a wholly untested use counts as
_GIVE_A_MODEL = (
    "Give it the one from training: env.causal_model.save(folder), and then model=CausalModel.load(folder, env). "
    "If an empty one is meant, give model=CausalModel(env)."
)


class _CausalWrapper(CausalAnswers, gym.Wrapper[Any, Any, Any, Any]):
    """Teaches its model each step. One around another shares the inner one's model, and leaves the teaching to it."""

    def __init__(self, env: gym.Env[Any, Any], model: CausalModel | None, learn: bool) -> None:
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
        if not shape or len(shape) != 1 or shape[0] < self._size or (inner is None and shape[0] > self._size):
            raise ValueError(
                f"The causal model reads observations of {self._size} numbers, and this env's have the shape {shape}. "
                "Put the causal wrapper inside any that changes observations."
            )
        self._last: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = observation[: self._size]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, observation[: self._size]
        if self._learns and not self._is_frozen:
            self.causal_model.learn(Transition(before, action, float(reward), self._last, terminated, truncated))
        return observation, reward, terminated, truncated, info

    def begin(self, total_steps: int) -> None:
        """Training begins in this env, so it may be scored before its model has learned, as at a first checkpoint."""
        self._may_be_empty = True

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """No learning and no shaping. `berry_gym.evaluate` enters this by itself."""
        before, self._is_frozen = self._is_frozen, True
        try:
            yield
        finally:
            self._is_frozen = before

    def _appraise(self, observation: Any) -> tuple[np.ndarray, float, int]:
        """The model's appraisal of each kind; and the best use in view, discounted by its distance, with its kind."""
        kinds = self.causal_model.appraise(observation[: self._size])
        best, which = 0.0, -1
        for k, (worth, untested, ahead, right) in enumerate(kinds.tolist()):
            if (value := (worth + _CURIOSITY * untested) * _NEARER ** (abs(ahead) + abs(right))) > max(best, 0.05):
                best, which = value, k
        return kinds, best, which


class CausalFeatures(_CausalWrapper):
    """Adds the model's predictions to the end of each observation.

    For the nearest of each kind: what using it is worth, and how untested that is. Then for the best of them: its
    discounted worth, and whether it is here, ahead, behind, to the right and to the left.
    """

    def __init__(self, env: gym.Env[Any, Any], model: CausalModel | None = None, *, learn: bool = True) -> None:
        """Several envs can share one `model`. With `learn=False`, this one never teaches it."""
        super().__init__(env, model, learn)
        space: Any = env.observation_space
        added = np.ones(2 * len(self.causal_model.legend.kinds) + 6, np.float32)
        self.observation_space = gym.spaces.Box(np.append(space.low, -added), np.append(space.high, added))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, *rest = super().step(action)
        return self.observation(observation), *rest  # type: ignore[return-value]

    def observation(self, observation: Any) -> np.ndarray:
        """An observation of the inner env, with the features added."""
        if self._is_frozen and not self._may_be_empty and not self.causal_model.knowledge.steps:
            raise ValueError(f"This wrapper is being scored, and its causal model is empty. {_GIVE_A_MODEL}")
        kinds, best, which = self._appraise(observation)
        ahead, right = kinds[which, 2:].tolist() if best else (0, 0)
        way = (np.tanh(best), best > 0 and ahead == right == 0, ahead > 0, ahead < 0, right > 0, right < 0)
        return np.concatenate([observation, np.tanh(kinds[:, 0]), kinds[:, 1], way], dtype=np.float32)


class CausalShaping(_CausalWrapper):
    """Pays for nearing an object that the model thinks worth using. `info["world_reward"]` is the reward without it.

    The pay is the rise of a potential (Ng, Harada and Russell, 1999), which leaves the best policy as it was if `gamma`
    is the learner's discount.
    """

    def __init__(
        self, env: gym.Env[Any, Any], model: CausalModel | None = None, *, gamma: float = 0.99, learn: bool = True
    ) -> None:
        super().__init__(env, model, learn)
        self._gamma, self._potential = number("gamma", gamma, 0, 1), 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        self._potential = self._appraise(observation)[1]
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        before, self._potential = self._potential, 0.0 if terminated else self._appraise(observation)[1]
        shaped = reward if self._is_frozen else reward + self._gamma * self._potential - before
        return observation, shaped, terminated, truncated, info | {"world_reward": reward}
