"""An agent around a Stable-Baselines3 model, trained or not."""

from __future__ import annotations

import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from hashlib import blake2b
from typing import Any

import gymnasium as gym
import numpy as np

from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.wrappers import CausalFeatures, CausalShaping
from baselines.sb3.learner import one_thread
from baselines.sb3.preprocessing import Echo
from berry_gym import Transition, interface
from berry_gym.display import brief
from berry_gym.randomness import global_generators_restored
from berry_gym.storage import plain
from berry_gym.validation import require, unknown

# Scores a user's own SB3 model as an agent.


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


# Any Stable-Baselines3 algorithm as it comes, trained by its own `learn`.

WRAPPERS = {False: (), True: ("features", "shaping"), "features": ("features",), "shaping": ("shaping",)}


def sb3_agent(
    algorithm: type,
    policy: Any = "MlpPolicy",
    *,
    causal: bool | str = False,
    deterministic: bool | None = None,
    **settings: Any,
) -> Callable[..., Any]:
    """An entry for `compare`, which makes `algorithm(policy, env, seed=seed, **settings)` and calls its `learn`.

    `causal` is True for both causal wrappers, or "features" or "shaping" for one. A Q-network is scored by its best
    action, and any other policy by drawing from it, unless `deterministic` says otherwise.
    """
    if not (isinstance(algorithm, type) and hasattr(algorithm, "learn") and hasattr(algorithm, "predict")):
        raise TypeError(f"sb3_agent takes an SB3 class, such as DQN, not {algorithm!r}. For a model, use from_sb3.")
    if causal not in WRAPPERS:
        raise ValueError(f'causal is True, False, "features" or "shaping", not {causal!r}.')
    parameters = inspect.signature(algorithm).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in settings:
        if name in ("seed", "env"):
            raise ValueError(f"Each run gives the model its {name}, so that is not a setting.")
        if name not in parameters and not takes_any:
            raise ValueError(unknown(f"{algorithm.__name__} setting", name, parameters))
    agent_class = CausalStockAgent if causal else StockAgent
    maker: Any = partial(
        agent_class, algorithm=algorithm, policy=policy, causal=causal, deterministic=deterministic, settings=settings
    )
    maker.__module__ = algorithm.__module__
    maker.__qualname__ = "causal-" * bool(causal) + algorithm.__name__  # Its label in a scorecard.
    return maker


class StockAgent(TrainedModel):
    prior_knowledge = "none"

    def __init__(
        self,
        env: Any,
        *,
        seed: int,
        algorithm: type,
        policy: Any,
        causal: bool | str,
        deterministic: bool | None,
        settings: dict[str, Any],
    ) -> None:
        self.made_for = interface(env)
        if isinstance(self.made_for.observation_space, gym.spaces.Text):
            raise ValueError("This agent cannot read text. Use observation='objects', or 'pixels' with CnnPolicy.")
        self._seed = seed
        # SB3 writes into `policy_kwargs`.
        self._build = lambda envs: algorithm(policy, self._vectorised(envs), seed=seed, **deepcopy(settings))
        # This model has one env. What SB3 warns of may not hold for the one that trains, which warns for itself.
        with global_generators_restored(), one_thread(), warnings.catch_warnings(action="ignore"):
            model = self._build([Echo(*deepcopy(self.made_for))])
        if deterministic is None:
            deterministic = hasattr(model, "exploration_rate")
        super().__init__(model, deterministic)
        given = {"policy": policy, "causal": causal, "deterministic": deterministic, **settings}
        self.settings |= _without_addresses(plain(given))

    def train_on(self, envs: Sequence[gym.Env[Any, Any]], steps: int) -> None:
        with global_generators_restored(), one_thread():
            self.model = self._build(envs)  # With the same first weights, and now with a buffer for each env.
            try:
                self.model.learn(steps)
            finally:  # The envs stop `learn` at the budget by an exception.
                is_at_budget = self.model.num_timesteps + len(envs) > steps
                if is_at_budget and not self.model._n_updates:
                    raise ValueError(
                        f"{self.settings['algorithm']} made no update in {steps:,} steps, so its score would be an "
                        "untrained network's. Run longer, or lower its learning_starts or its n_steps, which counts "
                        "for each copy."
                    ) from None

    def begin(self, total_steps: int) -> None:
        raise TypeError(
            "An sb3_agent trains by SB3's own learn, which only compare calls. "
            "For the Runner and the exam there are dqn and ppo, which learn from any step that they are given. "
            "For our callbacks in your own call of learn, there is baselines.sb3_callback."
        )

    @contextmanager
    def frozen(self) -> Iterator[None]:
        memories = self._memories
        self._memories = {}
        try:
            with global_generators_restored(), one_thread():
                require("torch", "sb3").random.default_generator.manual_seed(self._seed)
                yield
        finally:
            self._memories = memories

    def _vectorised(self, envs: Sequence[gym.Env[Any, Any]]) -> Any:
        vec_env = require("stable_baselines3.common.vec_env", "sb3")
        return vec_env.VecMonitor(vec_env.DummyVecEnv([partial(self._wrap, env) for env in envs]))

    def _wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        return env


class CausalStockAgent(CausalAnswers, StockAgent):
    prior_knowledge = "which way an object lies, and that nearer is better"

    def __init__(self, env: Any, *, seed: int, **arguments: Any) -> None:
        self.causal_model = CausalModel(env)
        self._wrappers = WRAPPERS[arguments["causal"]]
        self._features = CausalFeatures(Echo(*interface(env)), self.causal_model, learn=False)
        gamma = inspect.signature(arguments["algorithm"]).parameters.get("gamma")
        self._gamma = arguments["settings"].get("gamma", gamma.default if gamma else 0.99)
        super().__init__(env, seed=seed, **arguments)

    def act(self, observation: Any, body: int = 0) -> int:
        if "features" in self._wrappers:
            observation = self._features.observation(observation)
        return super().act(observation, body)

    def _wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        self.causal_model.claim()
        if "features" in self._wrappers:
            env = CausalFeatures(env, self.causal_model)
        if "shaping" in self._wrappers:
            env = CausalShaping(env, self.causal_model, gamma=self._gamma)
        return env


def _without_addresses(value: Any) -> Any:
    """A function's text holds its address, which differs in each process."""
    if isinstance(value, dict):
        return {name: _without_addresses(part) for name, part in value.items()}
    return re.sub(r" at 0x[0-9a-fA-F]+", "", value) if isinstance(value, str) else value
