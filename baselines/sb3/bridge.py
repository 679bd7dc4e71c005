"""Scores a user's own SB3 model as an agent."""

from __future__ import annotations

import math
import warnings
from hashlib import blake2b
from typing import Any

import numpy as np

from berry_gym import Transition
from berry_gym.display import brief
from berry_gym.extras import require


def from_sb3(model: Any, *, deterministic: bool = True) -> TrainedModel:
    """An agent that plays as `model` does, and never changes it."""
    if not hasattr(model, "predict"):
        raise TypeError(f"from_sb3 takes an SB3 model, such as PPO.load(path), and not a {type(model).__name__}.")
    # Only an on-policy model's file shows that it was trained so.
    normalised = getattr(model, "_last_original_obs", None) is not None and not hasattr(model, "replay_buffer")
    if normalised and model.get_vec_normalize_env() is None:
        warnings.warn(
            "This model was trained under VecNormalize, and was loaded without it. If that scaled its observations, "
            "load it with env=VecNormalize.load(path, venv).",
            stacklevel=2,
        )
    agent = TrainedModel(model, deterministic)
    weights = b"".join(part.cpu().numpy().tobytes() for part in model.policy.state_dict().values())
    agent.pretrained = True
    agent.settings |= {"deterministic": deterministic, "weights": blake2b(weights, digest_size=8).hexdigest()}
    return agent


class TrainedModel:
    pretrained = False
    __repr__ = brief

    def __init__(self, model: Any, deterministic: bool) -> None:
        self.model, self._deterministic = model, deterministic
        self._memories: dict[int, Any] = {}
        numbers = ("learning_rate", "gamma", "batch_size", "n_steps")
        self.settings: dict[str, Any] = {
            "algorithm": type(model).__name__,
            **{name: value for name in numbers if isinstance(value := getattr(model, name, None), int | float)},
        }
        self.versions = {"stable-baselines3": require("stable_baselines3", "sb3").__version__}

    @property
    def prior_knowledge(self) -> str:
        return f"trained beforehand for {self.model.num_timesteps:,} steps"

    def act(self, observation: Any, body: int = 0) -> int:
        # By size, since SB3 itself turns an image whose channels come last.
        if isinstance(observation, np.ndarray) and observation.size != math.prod(self.model.observation_space.shape):
            raise ValueError(
                f"The model takes observations of shape {self.model.observation_space.shape}, and this env gives "
                f"{observation.shape}. Wrap the env as it was in training. For VecFrameStack(venv, n), that is "
                'FlattenObservation(FrameStackObservation(env, n, padding_type="zero")).'
            )
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            observation = normalizer.normalize_obs(observation)
        memory = self._memories.get(body)
        action, self._memories[body] = self.model.predict(observation, memory, deterministic=self._deterministic)
        return int(action)

    def learn(self, transition: Transition) -> None:
        """The model is scored as it is."""

    def end_episode(self) -> None:
        self._memories.clear()
