"""Episodes played through Gymnasium's and PettingZoo's APIs, on any env."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Real
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from berry_gym.agents.protocol import Transition, first_copy, legend_of, wrappers_of
from berry_gym.arenas.actions import checked, choices_in
from berry_gym.engine.world import World
from berry_gym.play import Arena

LIMIT_IF_NONE = 1000
"""Steps of an episode on an env that states no limit: a frozen agent that walks into a wall would never finish."""
_LIMITS = ("_max_episode_steps", "max_steps", "max_cycles")
"""As Gymnasium's TimeLimit, MiniGrid and PettingZoo's envs name theirs."""


class Played(NamedTuple):
    seed: int
    reward: float
    is_success: float | None
    ending: str
    actions: list[Any]


class EnvArena(Arena):
    """Resets the env."""

    def __init__(self, env: Any, seed: Any, max_steps: int | None, **options: Any) -> None:
        _claim(env, self)
        self.env = env
        self.legend = legend_of(env)
        self.seed = seed
        self.counted = 0
        """Its steps as a budget counts them: ticks, but in a batch those of each copy."""
        self._infos: Sequence[Mapping[str, Any]] = ()
        self.observation = _kept(env.reset(seed=seed, **options)[0])
        super().__init__(max_steps or step_limit(env))  # BabyAI sets its limit at each reset.

    @abstractmethod
    def played(self) -> list[Played]:
        """The episode so far; in a batch, each copy's."""

    @property
    def reward(self) -> float:
        """So far, as a mean over bodies or copies."""
        return fmean(played.reward for played in self.played())

    def infos(self) -> Sequence[Mapping[str, Any]]:
        """Of the last step, for each body that took it."""
        return self._infos

    def allow(self, steps: int) -> None:
        """The next tick may count as so many steps at most. A batch cuts short the copies that are too many."""


class OneBody(EnvArena):
    is_single = True

    def __init__(self, env: Any, seed: int | None, max_steps: int | None, **options: Any) -> None:
        super().__init__(env, seed, max_steps, **options)
        self._choices = choices_in(env.action_space)
        self._tally = Tally()
        self._is_wrapped = world_of(env) is not None and env is not env.unwrapped

    def observe(self) -> tuple[Any, ...]:
        return (self.observation,)

    def step(self, action: Any) -> Transition:
        action = checked(action, self._choices)
        following, reward, terminated, truncated, info = self.env.step(action)
        self.counted = self.steps = self.steps + 1
        truncated = bool(truncated) or self.steps >= self.limit
        transition = Transition(self.observation, action, float(reward), _kept(following), bool(terminated), truncated)
        self.observation = transition.next_observation
        self._infos = (info,)
        self.is_over = transition.terminated or truncated
        self._tally.add(transition, info)
        if self._is_wrapped:  # A replay is of the bare world, and a wrapper may have changed the action.
            self._tally.actions[-1] = self.env.unwrapped.last_action
        return transition

    def played(self) -> list[Played]:
        return [self._tally.played(self.seed)]


class Population(EnvArena):
    """Of a PettingZoo parallel env. Its reward and its success are means over all possible bodies."""

    def __init__(self, env: Any, seed: int, max_steps: int | None) -> None:
        super().__init__(env, seed, max_steps)
        self._numbers = {name: body for body, name in enumerate(env.possible_agents)}
        self._choices = {name: choices_in(env.action_space(name)) for name in env.possible_agents}
        self._tallies = {name: Tally() for name in env.possible_agents}
        self._actions: list[list[int | None]] = []
        self._ending = "cut"

    def observe(self) -> tuple[Any, ...]:
        names = self.env.agents
        return [self.observation[name] for name in names], np.array([self._numbers[name] for name in names])

    def step(self, actions: Any) -> Transition:
        pairs = zip(self.env.agents, actions, strict=True)
        chosen = {name: checked(action, self._choices[name]) for name, action in pairs}
        following, rewards, terminated, truncated, infos = self.env.step(chosen)
        following = _kept(following)
        self.counted = self.steps = self.steps + 1
        self.is_over = self.steps >= self.limit or not self.env.agents
        self._infos = [infos.get(name, {}) for name in chosen]
        self._actions.append([chosen.get(name) for name in self._numbers])
        transitions = []
        for name, info in zip(chosen, self._infos, strict=True):
            transition = Transition(
                self.observation[name],
                chosen[name],
                float(rewards[name]),
                following[name],
                bool(terminated[name]),
                bool(truncated[name]) or self.steps >= self.limit,
                self._numbers[name],
            )
            self._tallies[name].add(transition, info)
            transitions.append(transition)
        self.observation = following
        self._ending = ending_of(all(terminated[name] for name in chosen), self.is_over)
        return Transition(*zip(*transitions, strict=True))

    def played(self) -> list[Played]:
        tallies = self._tallies.values()
        has_goal = any(tally.is_success is not None for tally in tallies)
        success = fmean(tally.is_success or 0 for tally in tallies) if has_goal else None
        return [Played(self.seed, fmean(tally.reward for tally in tallies), success, self._ending, self._actions)]


class Tally:
    """Of one body's episode."""

    def __init__(self) -> None:
        self.reward = 0.0
        self.actions: list[int] = []
        self._last = Transition(None, 0, 0, None, False, False)
        self._info: Mapping[str, Any] = {}

    def add(self, transition: Transition, info: Mapping[str, Any]) -> None:
        self.reward += transition.reward
        self.actions.append(transition.action)
        self._last = transition
        self._info = info

    @property
    def is_success(self) -> float | None:
        return float(self._info["is_success"]) if "is_success" in self._info else None

    def played(self, seed: Any) -> Played:
        ending = ending_of(self._last.terminated, self._last.truncated)
        return Played(seed, self.reward, self.is_success, ending, self.actions)


def bodies_of(env: Any) -> int:
    return len(getattr(env, "possible_agents", [0]))


def world_of(env: Any) -> World | None:
    """None for an env that is not one of ours."""
    world = getattr(getattr(first_copy(env), "unwrapped", env), "world", None)
    return world if isinstance(world, World) else None


def step_limit(env: Any) -> int:
    env = first_copy(env)
    layers = [*wrappers_of(env), getattr(env, "unwrapped", env)]
    limits: list[Any] = [getattr(layer, name, None) for layer in layers for name in _LIMITS]
    limits.append(getattr(world_of(env), "ticks", None))
    limits.append(getattr(getattr(env, "spec", None), "max_episode_steps", None))
    stated = [int(float(limit)) for limit in limits if isinstance(limit, Real) and 0 < float(limit) < math.inf]
    return min(stated, default=LIMIT_IF_NONE)


_LATEST: WeakValueDictionary[int, EnvArena] = WeakValueDictionary()


def _claim(env: Any, arena: EnvArena) -> None:
    """Refuse to reset an env in the middle of another episode that is being played on it."""
    key = id(getattr(env, "unwrapped", env))
    if not getattr(_LATEST.get(key), "is_over", True):
        raise RuntimeError(
            "This env is in the middle of an episode, which a reset would cut short. To score an agent during a run, "
            "give it an env of its own, or do so in on_episode_end."
        )
    _LATEST[key] = arena


def _kept(observation: Any) -> Any:
    """An env may write its next observation into the same buffer."""
    return observation.copy() if isinstance(observation, np.ndarray) else deepcopy(observation)


def ending_of(terminated: bool, truncated: bool) -> str:
    if terminated:
        return "terminated"
    return "truncated" if truncated else "cut"
