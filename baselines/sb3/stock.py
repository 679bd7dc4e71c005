"""`sb3_agent`: any SB3 algorithm, unchanged, as an untrained agent."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import gymnasium as gym
import numpy as np

from baselines.causal.model import CausalAnswers, CausalModel
from baselines.sb3.learner import one_thread
from baselines.sb3.model import NOTE, TrainedModel, is_maskable
from baselines.sb3.preprocessing import (
    StackingPreprocessor,
    Wrap,
    check_wrappers,
    observation_wrappers,
    with_causal_wrappers,
)
from baselines.sb3.replay import ReplayFeeder
from baselines.sb3.vec_wrappers import as_batch, env_inside
from baselines.wrappers.logic import layers_in
from berry_gym import Transition, interface
from berry_gym.randomness import global_generators_restored
from berry_gym.storage import plain, replacing
from berry_gym.types import Env, Json, Observation
from berry_gym.validation import require, unknown, whole

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback

Callbacks = Sequence["BaseCallback"] | Callable[[int], Sequence["BaseCallback"]]


def sb3_agent(
    algorithm: type,
    policy: str | type = "MlpPolicy",
    *,
    wrappers: Sequence[Wrap] = (),
    frame_stack: int = 1,
    normalize: bool | Mapping[str, object] = False,
    callbacks: Callbacks = (),
    causal: bool | str = False,
    deterministic: bool | None = None,
    **settings: object,
) -> Callable[..., StockAgent]:
    """Make an agent of any SB3 algorithm. Each run makes `algorithm(policy, env, seed=seed, **settings)`.

    In `compare`, the model's own `learn` trains it, on one torch thread. An off-policy class also learns from steps
    that it is given, in `exam` and the Runner. The model is scored by the world's own rewards, under the wrappers, the
    frame stack and the normaliser of its training. Its `model.zip` records whether it was scored by sampling, so it
    gets the same score when it is loaded again.

    Args:
        algorithm: An SB3 or sb3-contrib class, such as `DQN`.
        policy: The policy's name or class, as the algorithm takes it.
        wrappers: Gymnasium wrappers that change observations or rewards, innermost first. Each takes an env, and is
            made anew for scoring. `ChooseObject` is allowed too, in `compare`. Any other wrapper that changes actions
            or skips steps belongs around the world.
        frame_stack: The number of observations that `VecFrameStack` stacks, after the wrappers.
        normalize: True for `VecNormalize`, which comes last, or its keyword arguments. Its `gamma` is the model's.
        callbacks: SB3's callbacks for `learn`, of which each run gets copies; or a function of the run's seed that
            returns such a list. Use a function for callbacks that write files or hold an env. Only `compare` runs them.
        causal: True for both causal wrappers, or "features" or "shaping" for one. They come first.
        deterministic: Whether it is scored by its best action. By default a Q-network is, and any other policy samples.
        **settings: Keyword arguments of the algorithm.

    Returns:
        A function that makes the agent, for the `agents` of `compare` and `exam`.

    Raises:
        TypeError: If `algorithm` is no SB3 class, or `wrappers` or `callbacks` is not a list of such.
        ValueError: If the algorithm or `VecNormalize` has no such setting, or a value is out of range.
    """
    if not (isinstance(algorithm, type) and hasattr(algorithm, "learn") and hasattr(algorithm, "predict")):
        raise TypeError(f"sb3_agent takes an SB3 class, such as DQN, not {algorithm!r}. For a model, use from_sb3.")
    if causal not in (False, True, "features", "shaping"):
        raise ValueError(f'causal is True, False, "features" or "shaping", not {causal!r}.')
    if not (isinstance(wrappers, list | tuple) and all(map(callable, wrappers))):
        raise TypeError(f"wrappers takes a list of wrapper classes, or of functions of an env, not {wrappers!r}.")
    if not isinstance(normalize, bool | Mapping):
        raise ValueError(f"normalize is True, False or the keyword arguments of VecNormalize, not {normalize!r}.")
    if isinstance(normalize, Mapping):
        _check_settings(require("stable_baselines3.common.vec_env", "sb3").VecNormalize, normalize)
    if not inspect.isroutine(callbacks) and not isinstance(callbacks, partial):
        _check_callbacks(callbacks)
    _check_settings(algorithm, settings)
    maker: Any = partial(
        CausalStockAgent if causal else StockAgent,
        algorithm=algorithm,
        policy=policy,
        wrappers=wrappers,
        frame_stack=whole("frame_stack", frame_stack),
        normalize=normalize,
        callbacks=callbacks,
        causal=causal,
        deterministic=deterministic,
        settings=settings,
    )
    maker.__module__ = algorithm.__module__
    maker.__qualname__ = f"causal-{algorithm.__name__}" if causal else algorithm.__name__  # Its label in a scorecard.
    maker.needs_own_loop = _why_own_loop(algorithm, callbacks, wrappers)
    return maker


class StockAgent(TrainedModel):
    """The agent around an untrained model. It trains by SB3's `learn` in `train_on`, or else from given steps."""

    prior_knowledge = "none"
    needs_training = True

    def __init__(
        self,
        env: Env,
        *,
        seed: int,
        algorithm: type,
        policy: str | type,
        wrappers: Sequence[Wrap],
        frame_stack: int,
        normalize: bool | Mapping[str, object],
        callbacks: Callbacks,
        causal: bool | str,
        deterministic: bool | None,
        settings: Json,
    ) -> None:
        self.made_for = interface(env)
        if isinstance(self.made_for.observation_space, gym.spaces.Text) and not wrappers:
            raise ValueError("This agent cannot read text. Use observation='objects', or 'pixels' with CnnPolicy.")
        self._seed = seed
        self._algorithm = partial(algorithm, policy, seed=seed)
        self._model_settings = settings
        self._wrappers = wrappers
        self._frame_stack = frame_stack
        self._normalize = normalize
        self._callbacks = callbacks
        gamma = inspect.signature(algorithm).parameters.get("gamma")
        self._gamma = settings.get("gamma", gamma.default if gamma else 0.99)
        self._is_frozen = False
        self._horizon = 100_000
        self._rng = np.random.default_rng(seed)
        self._preprocessors: dict[int, StackingPreprocessor] = {}
        self._kept_wrap: Wrap | None = None
        # `train_on` builds the model again with its real envs, so SB3's warnings about this one-env model may be wrong.
        with global_generators_restored(), one_thread(), warnings.catch_warnings(action="ignore"):
            if wrappers:
                check_wrappers(self.made_for.as_env(), partial(self._wrap, learn=False))
            try:
                model = self._build([deepcopy(self.made_for).as_env()])
            except AssertionError as error:  # SB3 refuses a space or a setting by an assertion.
                raise ValueError(f"{algorithm.__name__} cannot play this env. {error}") from error
        layers = list(layers_in(env_inside(model.get_env())))
        self.scripted_navigation = any(hasattr(layer, "scripted_navigation") for layer in layers)
        self.scripted_inference = any(hasattr(layer, "scripted_inference") for layer in layers)
        self.needs_own_loop = _why_own_loop(algorithm, callbacks, layers)
        self.deterministic = hasattr(model, "exploration_rate") if deterministic is None else deterministic
        super().__init__(model, self.deterministic)
        self._feeder = None if self.needs_own_loop else ReplayFeeder(model)
        self._wrappers_give_masks = self.takes_masks  # The model's env has no world, so any masks are a wrapper's.
        self.takes_masks = is_maskable(model) and not self._wrappers_give_masks
        given = {"policy": policy, "causal": causal, "deterministic": self.deterministic}
        routine = {"wrappers": wrappers, "frame_stack": frame_stack, "normalize": normalize}
        self.settings |= plain(given | routine | settings)

    def train_on(self, envs: Sequence[Env], steps: int) -> None:
        given = self._callbacks(self._seed) if callable(self._callbacks) else deepcopy(self._callbacks)
        callback = require("stable_baselines3.common.callbacks", "sb3").CallbackList(_check_callbacks(given))
        with global_generators_restored(), one_thread():
            self._set_model(self._build(envs))  # With the same first weights, and now with a buffer for each env.
            try:
                self.model.learn(steps, callback=callback)
            except Exception:  # The envs stop `learn` at the budget by an exception.
                if self.model.num_timesteps + len(envs) > steps:
                    callback.on_training_end()
                    self._check_has_learned()
                raise
            self._check_has_learned()

    def begin(self, total_steps: int) -> None:
        """Stretch the model's schedules over the coming run and the steps of earlier runs."""
        if self._feeder is None:
            raise TypeError(self.needs_own_loop or "SB3's own learn has trained this agent. Make a new one.")
        self._horizon = self.model.num_timesteps + total_steps
        if self._horizon <= self.model.learning_starts:
            raise ValueError(_no_update(self.model, self._horizon))

    def for_env(self, env: Env) -> tuple[TrainedModel, Env]:
        """Take over no wrappers: this agent has its own, and `made_for` checks the env."""
        return self, env

    def act_many(self, observations: Any, bodies: Sequence[int], masks: np.ndarray | None = None) -> np.ndarray:
        """An action for each body. While it learns from given steps, the agent explores as in SB3's `learn`."""
        if self._is_frozen or self._feeder is None:
            return super().act_many(observations, bodies, masks)
        actions = []
        with self._isolated():
            for observation, body in zip(observations, map(int, bodies), strict=True):
                self.model._last_obs = self._inputs([observation], [body])
                actions.append(self.model._sample_action(self.model.learning_starts)[0][0])
        return np.array(actions)

    def learn(self, transition: Transition) -> None:
        seen = self._preprocessor_of(transition.body).step(transition)
        if self._feeder and not self._is_frozen:
            self._feeder.feed(seen, self.model.num_timesteps + 1, self._horizon, self._isolated)

    def end_episode(self) -> None:
        super().end_episode()
        for preprocessor in self._preprocessors.values():
            preprocessor.end_episode()
        if self._feeder and not self._is_frozen:
            self._feeder.end_episode()

    def keep_memory(self) -> None:
        """Begin each later episode with the present memory of the LSTM and of the wrappers."""
        super().keep_memory()
        self._kept_wrap = self._preprocessor_of(0).keep_memory()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        before = self._is_frozen, self._preprocessors, self._kept_wrap
        self._is_frozen = True
        self._preprocessors = {}
        try:
            with super().frozen():
                yield
        finally:
            self._is_frozen, self._preprocessors, self._kept_wrap = before

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write SB3's own `model.zip`, and `vecnormalize.pkl` if it has a `VecNormalize`."""
        with replacing(folder) as scratch:
            self.model.save(scratch / "model.zip")
            if (normalizer := self.preprocessor.normalizer) is not None:
                normalizer.save(scratch / "vecnormalize.pkl")

    @classmethod
    def load(cls, folder: str | os.PathLike[str], env: Env) -> NoReturn:
        arguments = repr(str(Path(folder, "model.zip")))
        if (statistics := Path(folder, "vecnormalize.pkl")).exists():
            arguments += f", env=VecNormalize.load({str(statistics)!r}, DummyVecEnv([lambda: env]))"
        raise ValueError(
            f"{folder} holds SB3's own files. They are pickles, which can run code, so berry-gym does not open them. "
            "If you trust them, make the run's env in Python, and load the model with its class in place of DQN:\n"
            f"    model = DQN.load({arguments})\n"
            "    print(berry_gym.diagnose(model, env))"
        )

    def _build(self, envs: Sequence[Env]) -> BaseAlgorithm:
        sb3 = require("stable_baselines3", "sb3")
        vec_env = sb3.common.vec_env
        venv = vec_env.VecMonitor(vec_env.DummyVecEnv([partial(self._wrap, env, learn=True) for env in envs]))
        if self._frame_stack > 1:
            venv = vec_env.VecFrameStack(venv, self._frame_stack)
        if self._normalize is not False:
            # It is outermost, since a replay buffer stores what it is given. So images are transposed first.
            venv = sb3.common.base_class.BaseAlgorithm._wrap_env(venv)
            arguments = {} if self._normalize is True else self._normalize
            venv = vec_env.VecNormalize(venv, **{"gamma": self._gamma, **arguments})
        return self._algorithm(venv, **deepcopy(self._model_settings))  # SB3 writes into `policy_kwargs`.

    def _set_model(self, model: BaseAlgorithm) -> None:
        super()._set_model(model)
        self._preprocessors = {}
        self._feeder = None
        wrappers = observation_wrappers(env_inside(model.get_env()))
        setattr(model, NOTE, {"deterministic": self.deterministic, "normalised": self.normalises, "wrappers": wrappers})

    def _wrap(self, env: Env, learn: bool) -> Env:
        for wrapper in self._wrappers:
            env = wrapper(env)
        return env

    def _preprocessor_of(self, body: int) -> StackingPreprocessor:
        if body not in self._preprocessors:
            wrap = self._kept_wrap or partial(self._wrap, learn=not self._is_frozen)
            stacking = [each for each in self.preprocessor.wrappers if each is not self.preprocessor.normalizer]
            self._preprocessors[body] = StackingPreprocessor(self.made_for.as_env(), wrap, stacking)
        return self._preprocessors[body]

    def _inputs(self, observations: Sequence[Observation], bodies: list[int]) -> Observation:
        pairs = zip(observations, bodies, strict=True)
        batch = as_batch([self._preprocessor_of(body).observe(observation) for observation, body in pairs])
        normalizer = self.preprocessor.normalizer
        return batch if normalizer is None else normalizer.normalize_obs(batch)

    def _predict(self, batch: Observation, bodies: list[int], masks: np.ndarray | None) -> np.ndarray:
        if self._wrappers_give_masks:
            masks = np.array([self._preprocessors[body].action_masks() for body in bodies])
        actions = super()._predict(batch, bodies, masks)
        if not self.scripted_navigation:
            return actions
        pairs = zip(bodies, actions.tolist(), strict=True)
        return np.array([self._preprocessors[body].world_action(choice) for body, choice in pairs])

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """A context in which the global generators, which SB3 draws from, follow the agent's seed."""
        with global_generators_restored(), one_thread():
            self._seed_generators(int(self._rng.integers(2**32)))
            yield

    def _check_has_learned(self) -> None:
        if not self.model._n_updates:
            raise ValueError(_no_update(self.model, self.model.num_timesteps)) from None


class CausalStockAgent(CausalAnswers, StockAgent):
    """A `StockAgent` whose model trains inside the causal wrappers."""

    prior_knowledge = "which way an object lies, and that nearer is better"

    def __init__(self, env: Env, *, seed: int, **arguments: Any) -> None:
        self.causal_model = CausalModel(env)
        self._causal = arguments["causal"]
        super().__init__(env, seed=seed, **arguments)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the causal model too, as `model.json`."""
        with replacing(folder) as scratch:
            super().save(scratch)
            self.causal_model.save(scratch)

    def _wrap(self, env: Env, learn: bool) -> Env:
        features = self._causal != "shaping"
        shaping = self._causal != "features" and learn
        env = with_causal_wrappers(
            env, self.causal_model, features=features, shaping=shaping, gamma=self._gamma, learn=learn
        )
        return super()._wrap(env, learn)


def _why_own_loop(algorithm: type, callbacks: Callbacks, wrappers: Sequence[object]) -> str | None:
    """Why the agent can learn only in SB3's own `learn`. None if it can learn from given steps too."""
    off_policy = require("stable_baselines3.common.off_policy_algorithm", "sb3").OffPolicyAlgorithm
    if not issubclass(algorithm, off_policy):
        return (
            f"{algorithm.__name__} is on-policy: it learns only from its own actions, in SB3's learn, which only "
            "compare calls. In the exam or the Runner, use our agent 'ppo' or 'recurrent-ppo' instead. To test a "
            "network of your own on new rules, train and score it on BerryGym/MetaLamps-v0 or BerryGym/MetaBlickets-v0."
        )
    if callbacks:
        return (
            "SB3's callbacks run inside its learn, which only compare calls. For the exam and the Runner, "
            "leave callbacks= out. The Runner has callbacks of its own."
        )
    if any(hasattr(wrapper, "scripted_navigation") for wrapper in wrappers):
        return (
            "Under ChooseObject the model learns from its own choices, in SB3's learn, which only compare calls. "
            "For the Runner, put ChooseObject around the env."
        )
    return None


def _no_update(model: BaseAlgorithm, steps: int) -> str:
    return (
        f"{type(model).__name__} made no update in {steps:,} steps, so its score would be an untrained network's. "
        "Run longer, or lower its learning_starts or its n_steps, which counts for each copy."
    )


def _check_settings(owner: type, settings: Mapping[str, object]) -> None:
    parameters = inspect.signature(owner).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in settings:
        if name in ("seed", "env", "venv"):
            raise ValueError(f"Each run gives the model its {name}, so that is not a setting.")
        if name not in parameters and not takes_any:
            raise ValueError(unknown(f"{owner.__name__} setting", name, parameters))


def _check_callbacks(callbacks: Any) -> list[BaseCallback]:
    base = require("stable_baselines3.common.callbacks", "sb3").BaseCallback
    if not (isinstance(callbacks, list | tuple) and all(isinstance(each, base) for each in callbacks)):
        raise TypeError(
            f"callbacks takes a list of SB3's callbacks, not {callbacks!r}. For ours, use baselines.sb3_callback."
        )
    return list(callbacks)
