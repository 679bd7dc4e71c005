"""The agent around a Stable-Baselines3 model, trained or not, and our callbacks inside the model's own `learn`."""

from __future__ import annotations

import inspect
import math
import pickle
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

from baselines.causal.model import CausalAnswers, CausalFeatures, CausalModel, CausalShaping
from baselines.sb3.learner import one_thread
from berry_gym import Transition, interface
from berry_gym.callbacks import Relay
from berry_gym.display import brief
from berry_gym.randomness import global_generators_restored
from berry_gym.storage import plain
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import require, unknown

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.vec_env import VecEnv

_LAST_RELAY: WeakKeyDictionary[BaseAlgorithm, tuple[Relay, Observation]] = WeakKeyDictionary()
"""For each model, with its last observation, since its next `learn` may go on in the middle of an episode."""


def from_sb3(model: BaseAlgorithm, *, deterministic: bool = True) -> TrainedModel:
    """Make an agent of an SB3 model that you trained. It plays as the model does, and never changes it.

    Args:
        model: An SB3 or sb3-contrib model, such as `PPO.load(path)` gives.
        deterministic: Whether it takes the model's best action. If False, it samples.

    Returns:
        An agent for `evaluate`, `watch`, probes and `compare`. It is labelled as pretrained.

    Raises:
        TypeError: If `model` is no SB3 model.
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
    agent.made_for = _trained_for(model)
    weights = b"".join(part.cpu().numpy().tobytes() for part in model.policy.state_dict().values())
    agent.pretrained = True
    agent.settings |= {"deterministic": deterministic, "weights": blake2b(weights, digest_size=8).hexdigest()}
    return agent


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


def sb3_callback(callbacks: Iterable[object]) -> BaseCallback:
    """Run our callbacks, such as the trackers, inside SB3's `learn`. Each copy of the env counts as a body.

    Args:
        callbacks: A list of callbacks, as for `Runner.run`.

    Returns:
        One SB3 callback, for `model.learn(callback=...)`. It refuses ARS, which shows its callbacks no steps.
    """
    relay = Relay(callbacks)

    class RelayCallback(require("stable_baselines3.common.callbacks", "sb3").BaseCallback):  # type: ignore[misc]
        def _on_training_start(self) -> None:
            model = self.model
            if not hasattr(model, "collect_rollouts"):
                raise TypeError(f"{type(model).__name__} shows its callbacks no steps, so ours cannot follow it.")
            steps = self.locals["total_timesteps"] - model.num_timesteps
            earlier, last_observation = _LAST_RELAY.get(model, (relay, None))
            relay.take_over(earlier, was_reset=model._last_obs is not last_observation)
            env = _env_inside(self.training_env)
            relay.start(env, TrainedModel(model, False), seed=model.seed, steps=steps, done=model.num_timesteps)
            _ErrorWatch.of(model).listeners.append(self._end)

        def _on_step(self) -> bool:
            for transition, info in zip(_transitions(self.model, self.locals), self.locals["infos"], strict=True):
                relay.step(transition, info)
            return not relay.stopped

        def _on_training_end(self) -> None:
            self._end(None)

        def _end(self, error: BaseException | None) -> None:
            _ErrorWatch.remove(self.model)
            kept = Relay(())  # Ours holds the model, and would keep it alive.
            kept.take_over(relay)
            _LAST_RELAY[self.model] = kept, self.model._last_obs
            relay.end(error)

    return RelayCallback()


class TrainedModel:
    """An agent that acts by an SB3 model's `predict`, and learns nothing from the steps that it is given."""

    pretrained = False
    made_for: Any = None
    _seed = 0
    _awaits_seed = False
    __repr__ = brief

    def __init__(self, model: BaseAlgorithm, deterministic: bool) -> None:
        self.model = model
        self._deterministic = deterministic
        self._memories: dict[int, tuple[np.ndarray, ...] | None] = {}
        """Each body's state, for a recurrent policy."""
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
        return getattr(self.model.get_vec_normalize_env(), "norm_obs", False)

    def act(self, observation: Observation, body: int = 0) -> int:
        # By size, since SB3 itself turns an image whose channels come last.
        if isinstance(observation, np.ndarray) and observation.size != math.prod(self.model.observation_space.shape):
            raise ValueError(
                f"The model takes observations of shape {self.model.observation_space.shape}, and this env gives "
                f"{observation.shape}. Wrap the env as it was in training. For VecFrameStack(venv, n), that is "
                'FlattenObservation(FrameStackObservation(env, n, padding_type="zero")).'
            )
        if (normalizer := self.model.get_vec_normalize_env()) is not None:
            observation = normalizer.normalize_obs(observation)
        if self._awaits_seed:  # It has no run's seed, and one fixed seed would give every run the same draws.
            self._awaits_seed = False
            self._seed_generators(zlib.crc32(pickle.dumps(observation)))
        memory = self._memories.get(body)
        action, self._memories[body] = self.model.predict(observation, memory, deterministic=self._deterministic)
        return int(action)

    def learn(self, transition: Transition) -> None:
        """The model is scored as it is."""

    def end_episode(self) -> None:
        self._memories.clear()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A context in which a model that samples draws the same numbers each time, and moves no generator."""
        before = self._memories, self.model.action_space
        self._memories = {}
        self.model.action_space = deepcopy(self.model.action_space)  # A DQN explores by its `sample`.
        self._awaits_seed = self.pretrained
        try:
            with global_generators_restored(), one_thread():
                self._seed_generators(self._seed)
                yield
        finally:
            self._memories, self.model.action_space = before
            self._awaits_seed = False

    def _seed_generators(self, seed: int) -> None:
        require("torch", "sb3").random.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        self.model.action_space.seed(seed)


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

    def act(self, observation: Observation, body: int = 0) -> int:
        if self._has_features:
            observation = self._features.observation(observation)
        return super().act(observation, body)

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


class _ErrorWatch:
    """Tells its listeners of Ctrl-C or an error in a model's `learn`, since SB3 tells no callback.

    An env's wrapper would miss those in a gradient step. So, until it is removed, the model has attributes that wrap
    the two methods in which `learn` spends its time, and that keep all this out of `model.save`.
    """

    KEY = "_berry_gym_error_watch"

    def __init__(self, model: BaseAlgorithm) -> None:
        self.listeners: list[Callable[[BaseException], None]] = []
        not_saved = model._excluded_save_params
        self._added: Json = {
            self.KEY: self,
            "collect_rollouts": partial(self._call, model.collect_rollouts),
            "train": partial(self._call, model.train),
            "_excluded_save_params": lambda: [*not_saved(), *self._added],
        }
        self._replaced = {name: value for name, value in vars(model).items() if name in self._added}
        vars(model).update(self._added)

    @classmethod
    def of(cls, model: BaseAlgorithm) -> _ErrorWatch:
        """The model's watch, which several of our callbacks in one list share."""
        return getattr(model, cls.KEY, None) or cls(model)

    @classmethod
    def remove(cls, model: BaseAlgorithm) -> None:
        if watch := getattr(model, cls.KEY, None):
            for name in watch._added:
                delattr(model, name)
            vars(model).update(watch._replaced)

    def _call(self, method: Callable[..., object], *arguments: object, **keywords: object) -> object:
        try:
            return method(*arguments, **keywords)
        except BaseException as error:
            while self.listeners:
                self.listeners.pop()(error)
            raise


def _transitions(model: BaseAlgorithm, step: Json) -> Iterator[Transition]:
    """Each copy's transition, with unscaled rewards. `step` has the local variables of SB3's `collect_rollouts`."""
    normalizer = model.get_vec_normalize_env()
    rewards = step["rewards"] if normalizer is None else normalizer.get_original_reward()
    for body, (done, info) in enumerate(zip(step["dones"], step["infos"], strict=True)):
        truncated = bool(done and info.get("TimeLimit.truncated"))
        yield Transition(
            observation=_pick(model._last_obs, body),
            action=np.asarray(step["actions"][body]).tolist(),
            reward=float(rewards[body]),
            next_observation=info["terminal_observation"] if done else _pick(step["new_obs"], body),
            terminated=bool(done) and not truncated,
            truncated=truncated,
            body=body,
        )


def _pick(observations: Observation, body: int) -> Observation:
    if isinstance(observations, dict):
        return {key: part[body] for key, part in observations.items()}
    return observations[body]


def _env_inside(vec_env: VecEnv | None) -> Env | None:
    """The first env of an SB3 `VecEnv`, or its batch. None if there is none in this process."""
    inner: Any = getattr(vec_env, "unwrapped", None)
    return inner.envs[0] if hasattr(inner, "envs") else getattr(inner, "batch", None)


def _trained_for(model: BaseAlgorithm) -> Any:
    """The interface of the world that the model was trained on. None if that is not known."""
    venv = model.get_env()
    if venv is None or not isinstance(venv.action_space, gym.spaces.Discrete) or interface(venv).legend is None:
        return None
    made_for = interface(venv)
    is_as_given = made_for.observation_space == venv.unwrapped.observation_space
    # SB3 turns images and stacks frames, so there only `act` can tell what fits.
    return made_for if is_as_given else made_for._replace(observation_space=None)  # type: ignore[arg-type]


def _was_normalised(model: BaseAlgorithm) -> bool:
    """Whether it was trained under `VecNormalize`. SB3 stores the last observation both as given and as scaled."""
    original = getattr(model, "_last_original_obs", None)
    if original is None or not hasattr(model, "replay_buffer"):
        return original is not None
    # An off-policy model stores both in any case. A scaled one shows by leaving the space's bounds.
    if not isinstance(model._last_obs, np.ndarray):
        return False
    return original[0] in model.observation_space and model._last_obs[0] not in model.observation_space
