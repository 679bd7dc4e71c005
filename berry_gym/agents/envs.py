"""`adapt(env)`: the one place that asks which API an env has, and reads its facts in that API's terms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal
from weakref import WeakKeyDictionary

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from berry_gym.engine.legend import Legend
from berry_gym.language.world import World
from berry_gym.types import Env, Space

AnyEnv = Any
"""A Gymnasium env or vector env, or a PettingZoo env. They share no base class."""
Api = Literal["gymnasium", "vector", "parallel", "aec"]

DEFAULT_STEP_LIMIT = 1000
"""Steps of an episode on an env that states no limit: a frozen agent that walks into a wall would never finish."""
_LIMIT_ATTRIBUTES = ("_max_episode_steps", "max_steps", "max_cycles")
"""As Gymnasium's TimeLimit, MiniGrid and PettingZoo's envs name theirs."""
_LOCAL_COPIES: WeakKeyDictionary[AsyncVectorEnv, Env] = WeakKeyDictionary()


def adapt(env: AnyEnv) -> AdaptedEnv:
    """Find out which API `env` has."""
    if hasattr(env, "num_envs"):
        return AdaptedEnv(env, "vector")
    if hasattr(env, "agent_iter"):
        return AdaptedEnv(env, "aec")
    if hasattr(env, "possible_agents"):
        return AdaptedEnv(env, "parallel")
    return AdaptedEnv(env, "gymnasium")


@dataclass(slots=True)
class AdaptedEnv:
    """An env of any API. Each fact is read when it is asked for, since a reset or an intervention may change it."""

    env: AnyEnv
    api: Api

    @property
    def is_batch(self) -> bool:
        """Whether it is a vector env."""
        return self.api == "vector"

    @property
    def is_population(self) -> bool:
        """Whether it is a PettingZoo env."""
        return self.api in ("parallel", "aec")

    @property
    def copies(self) -> int:
        """The number of episodes that it plays at once."""
        return self.env.num_envs if self.is_batch else 1

    @property
    def bodies(self) -> int:
        """The number of bodies in one episode."""
        return len(self.env.possible_agents) if self.is_population else 1

    @property
    def unwrapped(self) -> AnyEnv:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def spaces(self) -> tuple[Space, Space]:
        """The observation space and the action space of one body, or of one copy."""
        env = self.env
        if hasattr(env, "single_action_space"):  # SB3's vector envs have the plain names instead.
            return env.single_observation_space, env.single_action_space
        if self.is_population:
            first = env.possible_agents[0]
            return env.observation_space(first), env.action_space(first)
        if not hasattr(env, "action_space"):
            given = repr(env) if isinstance(env, str) else f"a {type(env).__name__}"
            raise TypeError(f"Expected an env, such as gym.make(id) gives, and got {given}.")
        return env.observation_space, env.action_space

    @property
    def legend(self) -> Legend | None:
        """The outermost legend of the env and its wrappers. None for an env that is not one of ours."""
        for layer in self.layers():
            if hasattr(layer, "legend"):
                return layer.legend
        return None

    @property
    def world(self) -> World | None:
        """The world that it plays. None for an env that is not one of ours."""
        first = self.first_copy
        world = getattr(getattr(first, "unwrapped", first), "world", None)
        return world if isinstance(world, World) else None

    @property
    def step_limit(self) -> int:
        """The lowest limit on an episode's steps that the env or a wrapper states."""
        first = self.first_copy
        layers = [*wrappers_of(first), getattr(first, "unwrapped", first)]
        limits = [getattr(layer, name, None) for layer in layers for name in _LIMIT_ATTRIBUTES]
        limits.append(getattr(self.world, "ticks", None))
        limits.append(getattr(getattr(first, "spec", None), "max_episode_steps", None))
        stated = [float(limit) for limit in filter(None, limits) if isinstance(limit, Real)]
        return min([int(limit) for limit in stated if 0 < limit < math.inf], default=DEFAULT_STEP_LIMIT)

    @property
    def first_copy(self) -> AnyEnv:
        """The first env of a vector env that holds separate ones, to be read and not played. Else the env itself."""
        if self.api != "vector":
            return self.env
        core = self.unwrapped
        if isinstance(core, SyncVectorEnv):
            return core.envs[0]
        if isinstance(core, AsyncVectorEnv):
            if core not in _LOCAL_COPIES:  # Its own are in other processes. Gymnasium reads their spaces like this too.
                _LOCAL_COPIES[core] = core.env_fns[0]()
                _LOCAL_COPIES[core].close()
            return _LOCAL_COPIES[core]
        return self.env

    @property
    def unwrapped_copies(self) -> list[AnyEnv]:
        """Each separate env in this process, without wrappers."""
        core = self.unwrapped
        return [copy.unwrapped for copy in core.envs] if isinstance(core, SyncVectorEnv) else [core]

    def layers(self) -> Iterator[AnyEnv]:
        """From the outside in: the vector wrappers, the first copy's wrappers, and the env itself."""
        env = self.env
        while isinstance(env, VectorWrapper):
            yield env
            env = env.env
        env = adapt(env).first_copy if self.is_batch else env
        yield from wrappers_of(env)
        yield env
        yield getattr(env, "unwrapped", env)

    def playable(self) -> AdaptedEnv:
        """The same env, except that a PettingZoo AEC env becomes a parallel one."""
        if self.api != "aec":
            return self
        from pettingzoo.utils import aec_to_parallel

        if not self.env.metadata.get("is_parallelizable"):
            raise TypeError(
                "This AEC env's agents take turns, and here all act at once. Give a PettingZoo parallel env."
            )
        return AdaptedEnv(aec_to_parallel(self.env), "parallel")


def wrappers_of(env: AnyEnv) -> Iterator[Env]:
    """The Gymnasium wrappers around `env`, from the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
