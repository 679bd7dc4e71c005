"""Scores a user's own SB3 model as an agent."""

from __future__ import annotations

import math
from hashlib import blake2b
from typing import Any

import numpy as np

from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.extras import require


def from_sb3(model: Any, *, deterministic: bool = True) -> TrainedModel:
    """An agent that plays as `model` does, and never changes it.

    Raises:
        ValueError: If the model shows that it was trained under `VecNormalize`, and has lost the statistics.
    """
    if not hasattr(model, "predict"):
        raise TypeError(f"from_sb3 takes an SB3 model, such as PPO.load(path), and not a {type(model).__name__}.")
    if _was_normalised(model) and model.get_vec_normalize_env() is None:
        raise ValueError(
            "This model was trained under VecNormalize and loaded without it, so it would misread observations. "
            "Load it with env=VecNormalize.load(path, venv), or with env=VecNormalize(venv, norm_obs=False) if only "
            "rewards were scaled."
        )
    agent = TrainedModel(model, deterministic)
    agent.made_for = _training_interface(model)
    weights = b"".join(part.cpu().numpy().tobytes() for part in model.policy.state_dict().values())
    agent.pretrained = True
    agent.settings |= {"deterministic": deterministic, "weights": blake2b(weights, digest_size=8).hexdigest()}
    return agent


def env_inside(vec_env: Any) -> Any:
    """The first env of an SB3 `VecEnv`, or its batch. None if there is none in this process."""
    inner: Any = getattr(vec_env, "unwrapped", None)
    return inner.envs[0] if hasattr(inner, "envs") else getattr(inner, "batch", None)


def _training_interface(model: Any) -> Any:
    """Of the world that the model was trained on. None if that is not known, or if a `VecEnv` stacks its frames."""
    env = env_inside(model.get_env())
    if env is None or not hasattr(env.unwrapped, "legend"):
        return None
    found = interface(env)
    sizes = {math.prod(each.observation_space.shape or ()) for each in (found, model)}
    return found if len(sizes) == 1 else None


def _was_normalised(model: Any) -> bool:
    """SB3 stores the last observation as the model saw it, and as the env gave it."""
    original = getattr(model, "_last_original_obs", None)
    if original is None or not hasattr(model, "replay_buffer"):
        return original is not None
    # An off-policy model stores both in any case. A scaled one shows by leaving the space's bounds.
    if not isinstance(model._last_obs, np.ndarray):
        return False
    return original[0] in model.observation_space and model._last_obs[0] not in model.observation_space


class TrainedModel:
    pretrained = False
    made_for: Any = None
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
