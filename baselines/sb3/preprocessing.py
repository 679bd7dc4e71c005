"""Gymnasium wrappers inside an agent: between the steps that it is given and what its network sees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from baselines.causal.model import CausalFeatures, CausalModel, CausalShaping
from baselines.sb3.vec_wrappers import VecPreprocessor, as_batch, row_of
from baselines.wrappers.logic import layers_in
from berry_gym import Transition, interface
from berry_gym.types import Env, Observation
from berry_gym.validation import numeric_part

Wrap = Callable[[Env], Env]


class Preprocessor:
    """Turns one body's steps into what the network sees: through the agent's Gymnasium wrappers, and then flat."""

    def __init__(self, spaces_env: Env, wrap: Wrap) -> None:
        self._source = interface(spaces_env).as_env()
        """The innermost env. It repeats what it is given, so that the wrappers can work on it."""
        self._wrapped = wrap(self._source)
        self._space = numeric_part(self._wrapped.observation_space)
        self.size = gym.spaces.flatdim(self._space)
        self.only_flattens = self._wrapped is self._source and isinstance(self._space, gym.spaces.Box)
        """Whether there are no wrappers, so that many bodies' observations can be prepared at once."""
        self._last: tuple[Observation, np.ndarray] | None = None
        """The latest observation, and what the network sees of it."""
        self._choice: int | None = None

    def share_statistics(self, statistics: dict[str, RunningMeanStd], is_frozen: bool) -> None:
        """Make Gymnasium's normalisers share the running means in `statistics`. Missing ones are added to it."""
        for depth, wrapper in enumerate(layers_in(self._wrapped)):
            for name in _running_means_of(wrapper):
                setattr(wrapper, name, statistics.setdefault(f"{name}{depth}", getattr(wrapper, name)))
                wrapper.update_running_mean &= not is_frozen

    def observe(self, observation: Observation) -> np.ndarray:
        """The network's input. An observation that does not follow from the last step resets the wrappers."""
        if self._last is None or not _same(self._last[0], observation):
            self._source.observation = observation
            self._last = observation, self._input(self._wrapped.reset()[0], is_first=True)
        return self._last[1]

    def step(self, transition: Transition) -> Transition:
        """The transition as the network sees it."""
        before = self.observe(transition.observation)
        self._source.transition = transition
        action = transition.action if self._choice is None else self._choice
        following, reward, terminated, truncated, _ = self._wrapped.step(action)
        after = self._input(following, is_first=False)
        reward = float(reward)
        check_finite("A reward", reward)
        self._last = None if terminated or truncated else (transition.next_observation, after)
        return Transition(before, action, reward, after, terminated, truncated, transition.body)

    def world_action(self, choice: int) -> int:
        """The world's action for the network's. They differ under `ChooseObject`."""
        self._choice = choice
        return _world_action(self._wrapped, choice)

    def end_episode(self) -> None:
        self._last = None

    def keep_memory(self) -> Wrap | None:
        """A function that makes these wrappers again, with their present memory. None if they keep none."""
        holders = [layer for layer in layers_in(self._wrapped) if hasattr(layer, "keep_memory")]
        for holder in holders:
            holder.keep_memory()
        return self._wrap_again if holders else None

    def _wrap_again(self, source: Env) -> Env:
        return deepcopy(self._wrapped, {id(self._source): source})

    def _input(self, observation: Observation, is_first: bool) -> Observation:
        if not isinstance(self._space, gym.spaces.Box):
            observation = gym.spaces.flatten(self._space, observation)
        return flat_rows([observation])[0]


class StackingPreprocessor(Preprocessor):
    """The preprocessor of an `sb3_agent`. SB3's wrappers follow Gymnasium's, and nothing is flattened."""

    def __init__(self, spaces_env: Env, wrap: Wrap, vec_wrappers: Sequence[Any]) -> None:
        super().__init__(spaces_env, wrap)
        self._vec = VecPreprocessor(vec_wrappers)

    def action_masks(self) -> np.ndarray:
        return self._wrapped.get_wrapper_attr("action_masks")()

    def _input(self, observation: Observation, is_first: bool) -> Observation:
        if is_first:
            self._vec.end_episode()
        batch = as_batch([observation])
        for part in batch.values() if isinstance(batch, dict) else [batch]:
            check_finite("An observation", part)
        return row_of(self._vec.observe(batch, [0]), 0)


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


def check_wrappers(spaces_env: Env, wrap: Wrap) -> None:
    """Refuse wrappers that cannot work inside an agent, where they see each step only after it is taken."""
    log = _ActionLog(interface(spaces_env).as_env())
    wrapped = wrap(log)
    if log not in layers_in(wrapped):
        raise TypeError(f"Each of wrappers takes an env and returns it wrapped, and one returned {wrapped!r}.")
    layers = list(takewhile(lambda layer: layer is not log, layers_in(wrapped)))
    names = [type(layer).__name__ for layer in layers]
    for name, layer in zip(names, layers, strict=True):
        if _running_means_of(layer):
            raise ValueError(f"{name} would lose its statistics when the model is scored. Use normalize=True.")
    chooser = next((layer for layer in layers if hasattr(layer, "scripted_navigation")), log)
    if wrapped.action_space != chooser.action_space or not _passes_actions_on(wrapped, log):
        raise ValueError(
            f"wrappers= may change observations and rewards, and {' or '.join(names)} changes actions or steps. "
            "Put that around the world instead: register the wrapped env under an id, and give compare that id."
        )


def observation_wrappers(env: Env | None) -> list[str]:
    """The names of the `ObservationWrapper`s around an env."""
    return [type(layer).__name__ for layer in layers_in(env) if isinstance(layer, gym.ObservationWrapper)]


def _passes_actions_on(wrapped: Any, log: _ActionLog) -> bool:
    """Whether each action reaches `log` exactly once, changed by nothing but scripted navigation."""
    source: Any = log.env
    space = deepcopy(source.observation_space)
    space.seed(0)
    source.observation = space.sample()
    source.transition = Transition(source.observation, 0, 0.0, source.observation, False, False)
    wrapped.reset()
    first = int(wrapped.action_space.start)
    expected = []
    for action in range(first, first + int(wrapped.action_space.n)):
        expected.append(_world_action(wrapped, action))
        wrapped.step(action)
    return log.actions == expected


def _running_means_of(wrapper: Env) -> list[str]:
    """The attributes in which one of Gymnasium's normalisers keeps its statistics. Other wrappers have none."""
    return [name for name in ("obs_rms", "return_rms") if name in vars(wrapper)]


def _world_action(wrapped: Env, action: int) -> int:
    for layer in layers_in(wrapped):
        if hasattr(layer, "scripted_navigation"):
            action = layer.action(action)
    return action


class _ActionLog(gym.Wrapper[Observation, int, Observation, int]):
    """Records the actions that reach the env."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.actions: list[int] = []

    def step(self, action: int) -> Any:
        self.actions.append(action)
        return self.env.step(action)


def flat_rows(observations: Observation) -> np.ndarray:
    """A flat row of float32 for each observation."""
    rows = np.array(observations, np.float32).reshape(len(observations), -1)
    check_finite("An observation", rows)
    return rows


def check_finite(what: str, values: np.ndarray | float) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"{what} holds NaN or infinity, which would ruin the network. Mend the env or its wrappers.")


def _same(one: Observation, other: Observation) -> bool:
    return one is other or (isinstance(one, np.ndarray) and np.array_equal(one, other))
