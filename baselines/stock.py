"""Any Stable-Baselines3 algorithm as it comes, trained by its own `learn`."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium as gym

from baselines.causal.model import CausalAnswers, CausalModel
from baselines.causal.wrappers import CausalFeatures, CausalShaping
from baselines.sb3.bridge import TrainedModel
from baselines.sb3.learner import one_thread
from baselines.sb3.senses import Echo
from berry_gym import interface
from berry_gym.extras import require
from berry_gym.files import plain
from berry_gym.randomness import global_generators_restored
from berry_gym.spelling import unknown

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
