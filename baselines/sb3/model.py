"""The agent around a trained Stable-Baselines3 model."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from hashlib import blake2b
from inspect import signature
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from baselines.sb3.learner import one_thread
from baselines.sb3.normalisation import refuse_empty_statistics, refuse_missing_statistics
from baselines.sb3.preprocessing import observation_wrappers
from baselines.sb3.vec_wrappers import VecPreprocessor, as_batch, env_inside, has_env, row_of, split_preprocessing
from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.randomness import global_generators_restored
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import require

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecEnv

Memory = tuple[np.ndarray, ...]
"""A recurrent policy's state. Axis 1 of each array has an entry for each body."""
NOTE = "berry_gym_note"
"""The attribute in which `sb3_agent` notes how a model is scored. SB3 saves it with the model, as JSON."""


def from_sb3(model: BaseAlgorithm, *, deterministic: bool | None = None, env: VecEnv | None = None) -> TrainedModel:
    """Wrap a trained SB3 model as an agent. The agent plays as the model does, and never changes it.

    The agent takes the world's plain observations. It normalises, stacks and transposes them as the model's env did.
    Gymnasium wrappers are not applied: put them around the env, and give that env to a probe as `through=`.
    A recurrent policy has a separate state in each episode. `MaskablePPO` gets the env's `action_masks()`.

    A model that still has its env is refused on a world with other objects, features or actions, even if the spaces
    have the same shape.

    Args:
        model: An SB3 or sb3-contrib model, such as `PPO.load(path)` gives.
        deterministic: Whether it takes the model's best action. If False, it samples, and one scoring seed always gives
            the same score. The default is True, unless `sb3_agent` trained the model and scored it by sampling.
        env: A `VecEnv` with the `VecNormalize` or `VecFrameStack` of its training, if the model was loaded without.

    Returns:
        An agent for `evaluate`, `watch`, probes and `compare`. It is labelled as pretrained.

    Raises:
        TypeError: If `model` is no SB3 model.
        ValueError: If the model was trained under `VecNormalize`, and the statistics are missing or empty. Also if
            an off-policy model was loaded with a plain `env=`, and nothing in it shows that its inputs were raw.
    """
    if isinstance(model, type) or not (hasattr(model, "predict") and hasattr(model, "get_env")):
        raise TypeError(f"from_sb3 takes an SB3 model, such as PPO.load(path), and not a {type(model).__name__}.")
    agent, _ = TrainedModel(model, deterministic)._with_preprocessing_of(env)
    if agent.preprocessor.normalizer is None:
        refuse_missing_statistics(model, getattr(model, NOTE, {}).get("normalised"))
    refuse_empty_statistics(agent.preprocessor.normalizer, model.num_timesteps)
    agent.made_for = _trained_for(model)
    weights = b"".join(part.cpu().numpy().tobytes() for part in model.policy.state_dict().values())
    agent.pretrained = True
    agent.settings |= {"deterministic": agent.deterministic, "weights": blake2b(weights, digest_size=8).hexdigest()}
    return agent


class TrainedModel:
    """An agent that acts by an SB3 model's `predict`, and learns nothing from the steps that it is given."""

    pretrained = False
    made_for: Any = None
    preprocessor: VecPreprocessor
    needs_training = False
    _awaits_seed = False
    _first_memory: Memory | None = None
    """The state with which a recurrent policy begins an episode, if it is not zeros."""
    __repr__ = brief

    def __init__(self, model: BaseAlgorithm, deterministic: bool | None = None) -> None:
        self._set_model(model)
        noted = getattr(model, NOTE, {}).get("deterministic", True)
        self.deterministic = noted if deterministic is None else deterministic
        self._memories: dict[int, Memory] = {}
        self.takes_masks = _takes_masks(model)
        self.settings: Json = {"algorithm": type(model).__name__}
        for name in ("learning_rate", "gamma", "batch_size", "n_steps"):
            if isinstance(value := getattr(model, name, None), int | float):
                self.settings[name] = value
        self.versions = {"stable-baselines3": require("stable_baselines3", "sb3").__version__}

    @property
    def prior_knowledge(self) -> str:
        return f"trained beforehand for {self.model.num_timesteps:,} steps"

    @property
    def normalises(self) -> bool:
        """Whether it scales observations itself, by the `VecNormalize` of its training."""
        return getattr(self.preprocessor.normalizer, "norm_obs", False)

    def for_env(self, env: Env) -> tuple[TrainedModel, Env]:
        """Take over the SB3 preprocessing wrappers of `env`. Returns the agent, and the env under those wrappers."""
        agent, env = self._with_preprocessing_of(env)
        refuse_empty_statistics(agent.preprocessor.normalizer, self.model.num_timesteps)
        agent._check_shape(interface(env).observation_space.shape)
        one_env = env if isinstance(env, gym.Env) else env_inside(env)
        for name in getattr(self.model, NOTE, {}).get("wrappers", ()):
            if one_env is not None and name not in observation_wrappers(one_env):
                raise ValueError(f"This model was trained under {name}, and would misread an env without it. Add it.")
        return agent, env

    def act(self, observation: Observation, body: int = 0, masks: np.ndarray | None = None) -> int:
        return int(self.act_many([observation], [body], masks)[0])

    def act_many(self, observations: Any, bodies: Sequence[int], masks: np.ndarray | None = None) -> np.ndarray:
        """An action for each of several bodies, each in an episode of its own, from one call of `predict`."""
        bodies = list(map(int, bodies))
        if self.takes_masks and masks is None:
            raise ValueError(
                f"This {type(self.model).__name__} chooses among the actions that its env's action_masks() allows, and "
                "this env has none. Wrap it in the ActionMasker of its training. For a probe, pass that as through=."
            )
        batch = self._inputs(observations, bodies)
        if self._awaits_seed:  # One fixed seed would give every run the same draws.
            self._awaits_seed = False
            self._seed_generators(_input_hash(self.model.policy.obs_to_tensor(row_of(batch, 0))[0]))
        return self._predict(batch, bodies, masks if self.takes_masks else None)

    def learn(self, transition: Transition) -> None:
        """The model is scored as it is."""

    def end_episode(self) -> None:
        self._memories.clear()
        self.preprocessor.end_episode()

    def keep_memory(self) -> None:
        """Begin each later episode with the LSTM's present state, until the present `frozen()` ends."""
        self._first_memory = self._memories.get(0)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context in which a model that samples draws the same numbers each time, and moves no generator."""
        before = self._memories, self._first_memory, self.preprocessor, self.model.action_space
        self._memories = {}
        self.preprocessor = VecPreprocessor(self.preprocessor.wrappers)
        self.model.action_space = deepcopy(self.model.action_space)  # A DQN explores by its `sample`.
        self._awaits_seed = True
        try:
            with global_generators_restored(), one_thread():
                self._seed_generators(0)
                yield
        finally:
            self._memories, self._first_memory, self.preprocessor, self.model.action_space = before
            self._awaits_seed = False

    def _set_model(self, model: BaseAlgorithm) -> None:
        self.model = model
        self.preprocessor = VecPreprocessor.of(model.get_env())

    def _with_preprocessing_of(self, env: Any) -> tuple[TrainedModel, Any]:
        """As `for_env`, without checks. The model's own `VecNormalize` wins, since that of `env` may be empty."""
        wrappers, env = split_preprocessing(env)
        if not wrappers or self.preprocessor.normalizer is not None:
            return self, env
        agent = copy(self)
        agent._memories = {}
        agent.preprocessor = VecPreprocessor(wrappers)
        return agent, env

    def _check_shape(self, shape: tuple[int, ...] | None) -> None:
        expected = self.model.observation_space.shape
        if shape is None or expected is None or shape in self.preprocessor.shapes:
            return
        # Compare sizes and not shapes, since SB3 itself transposes channel-last images.
        if math.prod(shape) != math.prod(expected):
            raise ValueError(
                f"This {type(self.model).__name__} was made for other observations: it takes the shape "
                f"{[*self.preprocessor.shapes, expected][0]}, and this env gives {shape}. Is this the world that it "
                "was trained on, with the same arguments? If so, wrap the env as it was in training. If that was in "
                "VecFrameStack, give it such an env, or load the model with it as env=."
            )

    def _inputs(self, observations: Sequence[Observation], bodies: list[int]) -> Observation:
        batch = as_batch(observations)
        if isinstance(batch, np.ndarray):
            self._check_shape(batch.shape[1:])
        return self.preprocessor.observe(batch, bodies)

    def _predict(self, batch: Observation, bodies: list[int], masks: np.ndarray | None) -> np.ndarray:
        model = self.model
        arguments = {} if masks is None else {"action_masks": masks}
        is_q_network = hasattr(model, "exploration_rate")
        actions, memory = model.predict(
            batch, self._memory_of(bodies), deterministic=self.deterministic or is_q_network, **arguments
        )
        if is_q_network and not self.deterministic:  # SB3's `predict` would explore in all bodies or in none.
            for row in np.flatnonzero(np.random.random(len(bodies)) < model.exploration_rate).tolist():
                actions[row] = model.action_space.sample()
        for row, body in enumerate(bodies if memory else ()):
            self._memories[body] = tuple(part[:, row] for part in memory)
        return actions

    def _memory_of(self, bodies: list[int]) -> Memory | None:
        if not (self._memories or self._first_memory):
            return None
        first = self._first_memory or tuple(map(np.zeros_like, next(iter(self._memories.values()))))
        memories = [self._memories.get(body, first) for body in bodies]
        return tuple(np.stack(parts, axis=1) for parts in zip(*memories, strict=True))

    def _seed_generators(self, seed: int) -> None:
        require("torch", "sb3").random.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        self.model.action_space.seed(seed)


def _input_hash(seen: Any) -> int:
    """A hash of a network's input tensors. It is the same whether the agent or the env did the preprocessing."""
    parts = [seen[key] for key in sorted(seen)] if isinstance(seen, dict) else [seen]
    return zlib.crc32(b"".join(part.float().cpu().numpy().tobytes() for part in parts))


def is_maskable(model: BaseAlgorithm) -> bool:
    return "action_masks" in signature(model.predict).parameters


def _takes_masks(model: BaseAlgorithm) -> bool:
    """Whether the model needs action masks: its `predict` takes them, and its training env, if known, had them."""
    return is_maskable(model) and (not has_env(model.get_env()) or model.get_env().has_attr("action_masks"))


def _trained_for(model: BaseAlgorithm) -> Any:
    """The interface of the world that the model was trained on, as far as it is known."""
    if not isinstance(model.action_space, gym.spaces.Discrete):
        raise TypeError(f"Agents here need a Discrete action space, and this model has {model.action_space}.")
    venv = model.get_env()
    made_for = interface(venv if has_env(venv) else model)
    is_as_given = made_for.legend and made_for.observation_space == venv.unwrapped.observation_space
    # If SB3 transposes images or stacks frames, the model's space is not the world's. `_check_shape` checks those.
    return made_for if is_as_given else made_for._replace(observation_space=None)  # type: ignore[arg-type]
