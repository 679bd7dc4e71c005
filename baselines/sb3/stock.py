"""Any SB3 algorithm, as it comes, as an agent that is yet to be trained."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from baselines.causal.model import CausalAnswers, CausalFeatures, CausalModel, CausalShaping
from baselines.sb3.learner import one_thread
from baselines.sb3.model import TrainedModel
from berry_gym import interface
from berry_gym.randomness import global_generators_restored
from berry_gym.storage import plain
from berry_gym.types import Env, Json
from berry_gym.validation import require, unknown

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


def sb3_agent(
    algorithm: type,
    policy: str | type = "MlpPolicy",
    *,
    causal: bool | str = False,
    deterministic: bool | None = None,
    **settings: object,
) -> Callable[..., StockAgent]:
    """Enter any SB3 algorithm in `compare`, which makes `algorithm(policy, env, seed=seed, **settings)` and trains it.

    Args:
        algorithm: An SB3 or sb3-contrib class, such as `DQN`. Its own `learn` trains it.
        policy: The policy's name or class, as the algorithm takes it.
        causal: True for both causal wrappers, or "features" or "shaping" for one.
        deterministic: Whether it is scored by its best action. By default a Q-network is, and any other policy samples.
        **settings: Keyword arguments of the algorithm.

    Returns:
        A function that makes the agent, for the `agents` of `compare`.

    Raises:
        TypeError: If `algorithm` is no SB3 class.
        ValueError: If the algorithm has no such setting, or `causal` has another value.
    """
    if not (isinstance(algorithm, type) and hasattr(algorithm, "learn") and hasattr(algorithm, "predict")):
        raise TypeError(f"sb3_agent takes an SB3 class, such as DQN, not {algorithm!r}. For a model, use from_sb3.")
    if causal not in (False, True, "features", "shaping"):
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
    maker.__qualname__ = f"causal-{algorithm.__name__}" if causal else algorithm.__name__  # Its label in a scorecard.
    return maker


class StockAgent(TrainedModel):
    """The same agent around an untrained model. `compare` trains it through `train_on`, by SB3's own `learn`."""

    prior_knowledge = "none"

    def __init__(
        self,
        env: Env,
        *,
        seed: int,
        algorithm: type,
        policy: str | type,
        causal: bool | str,
        deterministic: bool | None,
        settings: Json,
    ) -> None:
        self.made_for = interface(env)
        if isinstance(self.made_for.observation_space, gym.spaces.Text):
            raise ValueError("This agent cannot read text. Use observation='objects', or 'pixels' with CnnPolicy.")
        self._seed = seed
        # SB3 writes into `policy_kwargs`.
        self._build = lambda envs: algorithm(policy, self._vectorised(envs), seed=seed, **deepcopy(settings))
        # This model has one env. What SB3 warns of may not hold for the one that trains, which warns for itself.
        with global_generators_restored(), one_thread(), warnings.catch_warnings(action="ignore"):
            model = self._build([deepcopy(self.made_for).as_env()])
        if deterministic is None:
            deterministic = hasattr(model, "exploration_rate")
        super().__init__(model, deterministic)
        given = {"policy": policy, "causal": causal, "deterministic": deterministic, **settings}
        self.settings |= plain(given)

    def train_on(self, envs: Sequence[Env], steps: int) -> None:
        with global_generators_restored(), one_thread():
            self._take(self._build(envs))  # With the same first weights, and now with a buffer for each env.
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

    def for_env(self, env: Env) -> tuple[TrainedModel, Env]:
        """Its wrappers are inside it, and `made_for` says what fits."""
        return self, env

    def begin(self, total_steps: int) -> None:
        raise TypeError(
            "An sb3_agent trains by SB3's own learn, which only compare calls. "
            "For the Runner and the exam there are dqn and ppo, which learn from any step that they are given. "
            "For our callbacks in your own call of learn, there is baselines.sb3_callback."
        )

    def _vectorised(self, envs: Sequence[Env]) -> VecEnv:
        vec_env = require("stable_baselines3.common.vec_env", "sb3")
        return vec_env.VecMonitor(vec_env.DummyVecEnv([partial(self._wrap, env) for env in envs]))

    def _wrap(self, env: Env) -> Env:
        return env


class CausalStockAgent(CausalAnswers, StockAgent):
    """A `StockAgent` whose model trains inside the causal wrappers."""

    prior_knowledge = "which way an object lies, and that nearer is better"

    def __init__(self, env: Env, *, seed: int, **arguments: Any) -> None:
        self.causal_model = CausalModel(env)
        self._has_features = arguments["causal"] != "shaping"
        self._has_shaping = arguments["causal"] != "features"
        self._features = CausalFeatures(interface(env).as_env(), self.causal_model, learn=False)
        gamma = inspect.signature(arguments["algorithm"]).parameters.get("gamma")
        self._gamma = arguments["settings"].get("gamma", gamma.default if gamma else 0.99)
        super().__init__(env, seed=seed, **arguments)

    def act_many(self, observations: Any, bodies: Sequence[int], masks: Any = None) -> Any:
        if self._has_features:
            observations = list(map(self._features.observation, observations))
        return super().act_many(observations, bodies, masks)

    def _wrap(self, env: Env) -> Env:
        return with_causal_wrappers(
            env, self.causal_model, features=self._has_features, shaping=self._has_shaping, gamma=self._gamma
        )


def with_causal_wrappers(
    env: Env, model: CausalModel, *, features: bool, shaping: bool, gamma: float, learn: bool = True
) -> Env:
    """`env` inside either or both of the causal wrappers, which share `model`."""
    model.claim()
    if features:
        env = CausalFeatures(env, model, learn=learn)
    if shaping:
        env = CausalShaping(env, model, gamma=gamma, learn=learn)
    return env
