"""`adapt(env)`: the one place that asks which API an env has, and reads its facts in that API's terms."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any, Literal
from weakref import WeakKeyDictionary

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, VectorWrapper

from berry_gym.engine.legend import Legend
from berry_gym.language.world import World
from berry_gym.types import Env, Space

AnyEnv = Any
"""A Gymnasium env or vector env, an SB3 `VecEnv`, or a PettingZoo env. They share no base class."""
Api = Literal["gymnasium", "vector", "sb3", "parallel", "aec"]

DEFAULT_STEP_LIMIT = 1000
"""Steps of an episode on an env that states no limit: a frozen agent that walks into a wall would never finish."""
_LIMIT_ATTRIBUTES = ("_max_episode_steps", "max_steps", "max_cycles")
"""As Gymnasium's TimeLimit, MiniGrid and PettingZoo's envs name theirs."""
_LOCAL_COPIES: WeakKeyDictionary[AnyEnv, AnyEnv] = WeakKeyDictionary()
_NEED_TURNS = ("DelayObservationV1", "MaxObservationV1", "_FrameStackAEC")
"""PettingZoo's AEC wrappers that have an agent's observation ready only in its own turn."""
_PASSIVE_WRAPPERS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "DictInfoToList"),
    *("Monitor", "VecMonitor"),
    *("OrderEnforcingWrapper", "aec_to_parallel_wrapper", "parallel_to_aec_wrapper", "_InTurn"),
)
"""The usual wrappers of Gymnasium, SB3 and PettingZoo that change no observation, action or reward."""


def adapt(env: AnyEnv) -> AdaptedEnv:
    """Find out which API `env` has."""
    if hasattr(env, "num_envs"):
        return AdaptedEnv(env, "sb3" if hasattr(env, "env_method") else "vector")
    if hasattr(env, "agent_iter"):
        return AdaptedEnv(env, "aec")
    if hasattr(env, "possible_agents"):
        return AdaptedEnv(env, "parallel")
    return AdaptedEnv(env, "gymnasium")


class AdaptedEnv:
    """An env of any API. Facts that a reset or an intervention may change are properties, and are read each time.

    Attributes:
        is_batch: Whether it is a vector env.
        is_population: Whether it is a PettingZoo env.
        is_remote: Whether its copies are in other processes.
        is_subproc: Whether it is SB3's `SubprocVecEnv`, whose copies can be reached only by messages.
        copies: The number of episodes that it plays at once.
    """

    def __init__(self, env: AnyEnv, api: Api) -> None:
        self.env = env
        self.api = api
        self.unwrapped: AnyEnv = getattr(env, "unwrapped", env)
        self.is_batch = api in ("vector", "sb3")
        self.is_population = api in ("parallel", "aec")
        self.is_subproc = api == "sb3" and hasattr(self.unwrapped, "remotes")
        self.is_remote = self.is_subproc or isinstance(self.unwrapped, AsyncVectorEnv)
        self.copies: int = env.num_envs if self.is_batch else 1

    @property
    def is_minigrid(self) -> bool:
        """Whether it is one of MiniGrid's envs, or copies of one."""
        if self.is_subproc:
            return self.env.has_attr("gen_obs_grid")
        return hasattr(adapt(self.first_copy).unwrapped, "gen_obs_grid")

    @property
    def bodies(self) -> int:
        """The number of bodies in one episode."""
        return len(self.env.possible_agents) if self.is_population else 1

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
            if has_own(layer, "legend"):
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
        layers = list(self.layers())
        limits = [getattr(layer, name) for layer in layers for name in _LIMIT_ATTRIBUTES if has_own(layer, name)]
        if self.is_subproc:
            limits += [self.read_copies(name)[0] for name in _LIMIT_ATTRIBUTES if self.env.has_attr(name)]
        limits.append(getattr(self.world, "ticks", None))
        limits.append(getattr(getattr(self.first_copy, "spec", None), "max_episode_steps", None))
        stated = [float(limit) for limit in filter(None, limits) if isinstance(limit, Real)]
        lowest = min([int(limit) for limit in stated if 0 < limit < math.inf], default=DEFAULT_STEP_LIMIT)
        # PettingZoo's multi-episode wrappers join several episodes into one.
        return lowest * math.prod(getattr(layer, "_num_episodes", 1) for layer in layers if self.is_population)

    @property
    def first_copy(self) -> AnyEnv:
        """The first copy of a vector env that holds separate envs, or else the env itself. It is only for reading."""
        core = self.unwrapped
        if not self.is_remote:
            return self._local_copies[0]
        if core not in _LOCAL_COPIES:
            if isinstance(core, AsyncVectorEnv):  # Gymnasium reads the spaces of its copies like this too.
                _LOCAL_COPIES[core] = core.env_fns[0]()
                _LOCAL_COPIES[core].close()
            elif not core.closed and core.has_attr("recipe"):  # A worker dies of an env that cannot be pickled.
                _LOCAL_COPIES[core] = core.get_attr("unwrapped", 0)[0]
        return _LOCAL_COPIES.get(core, core)

    @property
    def unwrapped_copies(self) -> list[AnyEnv]:
        """Each separate env in this process, without wrappers."""
        return [getattr(copy, "unwrapped", copy) for copy in self._local_copies]

    @property
    def wrapper_names(self) -> list[str]:
        """From the outside in, the wrappers that may change what an agent meets."""
        names = [type(layer).__name__ for layer in self.layers() if inner_of(layer) is not None]
        if self.is_subproc:  # As in <Monitor<TimeLimit<CartPoleEnv<CartPole-v1>>>>.
            names += re.findall(r"<(\w+)(?=<\w+[< ])", self.call_copies("__str__")[0])
        return [name for name in names if name not in _PASSIVE_WRAPPERS]

    @property
    def wrapped_by(self) -> str:
        """For a message: " under" and the names of its wrappers, if it has any."""
        return f" under {', '.join(names)}" if (names := self.wrapper_names) else ""

    def layers(self) -> Iterator[AnyEnv]:
        """From the outside in: each wrapper, and the env itself. Of separate copies, only the first is entered."""
        yield from (outer := _chain(self.env))
        first = self.first_copy
        if first is not self.env and first is not outer[-1]:
            yield from _chain(first)
        yield getattr(first, "unwrapped", first)

    def local_layers(self) -> list[AnyEnv]:
        """Each wrapper and env in this process, those of all copies included."""
        layers = {id(layer): layer for env in (self.env, *self._local_copies) for layer in _chain(env)}
        return list(layers.values())

    def read_copies(self, name: str) -> list[Any]:
        """An attribute of each copy, in this process or in another."""
        if self.is_remote:
            return list(self.unwrapped.get_attr(name))
        return [getattr(copy, name) for copy in self.unwrapped_copies]

    def call_copies(self, method: str, *arguments: object) -> list[Any]:
        """Call a method of each copy in another process."""
        core = self.unwrapped
        return list((core.env_method if self.api == "sb3" else core.call)(method, *arguments))

    def playable(self) -> AdaptedEnv:
        """The same env, except that a PettingZoo AEC env becomes a parallel one."""
        if self.bodies > 1 and self.world and "turn_based_aec_to_parallel_wrapper" in self.wrapper_names:
            raise TypeError(
                "turn_based_aec_to_parallel_wrapper drops all actions of a step but one, and in this world all act at "
                "once. Take it off."
            )
        core = self.unwrapped
        has_shared_memory = isinstance(core, AsyncVectorEnv) and core.shared_memory
        if has_shared_memory and isinstance(core.single_observation_space, gym.spaces.Text):
            raise TypeError(
                "AsyncVectorEnv loses texts in its shared memory. Make it with shared_memory=False; "
                'for gym.make_vec, vector_kwargs={"shared_memory": False}.'
            )
        if self.api != "aec":
            return self
        from pettingzoo.utils import aec_to_parallel

        if not self.env.metadata.get("is_parallelizable"):
            raise TypeError(
                "This AEC env's agents take turns, and here all act at once. Give a PettingZoo parallel env."
            )
        for name in self.wrapper_names:
            if name == "MultiEpisodeEnv" or (name in _NEED_TURNS and self.bodies > 1):
                raise TypeError(
                    f"{name.strip('_')} needs agents that take turns, and here all act at once. "
                    "Give a parallel env under this wrapper's Parallel version."
                )
        return AdaptedEnv(aec_to_parallel(self.env), "parallel")

    @property
    def _local_copies(self) -> list[AnyEnv]:
        """The envs that a vector env holds in this process, with their wrappers. Else the env itself."""
        if not self.is_batch:
            return [self.env]
        core = self.unwrapped
        if self.api == "sb3" and hasattr(core, "batch"):
            return [core.batch]
        is_list_of_envs = isinstance(getattr(core, "envs", None), list)
        return core.envs if is_list_of_envs else [self.env]


def inner_of(layer: AnyEnv) -> AnyEnv | None:
    """What a wrapper of any API wraps. None for an env."""
    if isinstance(layer, gym.Wrapper | VectorWrapper):
        return layer.env
    if getattr(layer, "unwrapped", layer) is layer:
        return None
    return next((getattr(layer, name) for name in ("venv", "aec_env", "env") if has_own(layer, name)), None)


def has_own(layer: AnyEnv, name: str) -> bool:
    """As `hasattr`, which SB3's and PettingZoo's wrappers would pass on to what they wrap."""
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)


def wrappers_of(env: AnyEnv) -> Iterator[Env]:
    """The Gymnasium wrappers around `env`, from the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _chain(env: AnyEnv) -> list[AnyEnv]:
    """`env`, what it wraps, and so on."""
    return [] if env is None else [env, *_chain(inner_of(env))]
