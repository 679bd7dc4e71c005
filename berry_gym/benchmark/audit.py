"""Detects what an agent does not declare: that it reads the world, starts trained, or learns while it is frozen.

These checks catch slips and plain shortcuts. They are not a sandbox: an agent is Python code in this process.
"""

from __future__ import annotations

import logging
import marshal
import random
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache
from operator import itemgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

from berry_gym.adapters import begin_episode
from berry_gym.agents import optional
from berry_gym.agents.fresh import FreshAgent
from berry_gym.agents.protocol import Agent
from berry_gym.benchmark.fingerprint import Fingerprint, instructions_of, is_ours, is_users, state_of
from berry_gym.play import play
from berry_gym.randomness import global_generators_restored
from berry_gym.types import Env

LEFT_BY_RUNS: dict[tuple[str, str], str | None] = {}
"""By a shared variable's name and the hash that a run in this process left it with: its hash before any training."""
_OPEN_TO_AGENTS = {*dir(gym.Env), *gym.Env.__annotations__, "legend"}
_PLAYS_THE_ENV = ("step", "render")
_ONLY_WRITES = ("append", "extend", "write")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
_HOLDS_NO_TRAINING = (logging.Logger, logging.Handler, random.Random, np.random.Generator, np.random.RandomState)


def watched(env: Env, reads: list[str], hides_arguments: bool) -> Env:
    """A proxy for one of our envs, which appends to `reads` each member that no learner may use.

    Args:
        env: The env, with its wrappers. The proxy has the same classes, and passes everything on.
        reads: Gets the names.
        hides_arguments: Whether its `spec` has no arguments, since one of them is the seed of the rules.
    """
    inner = watched(env.env, reads, hides_arguments) if isinstance(env, gym.Wrapper) else None
    env_class: type = type(env)
    proxy: Any = object.__new__(_proxy_class(env_class))
    object.__setattr__(proxy, "_watch", (env, inner, reads, hides_arguments))
    return proxy


class _Proxy:
    def __getattribute__(self, name: str) -> Any:
        env, inner, reads, hides_arguments = object.__getattribute__(self, "_watch")
        if name == "unwrapped":
            return self if inner is None else inner.unwrapped
        if name == "env" and inner is not None:
            return inner
        if name in ("__deepcopy__", "__reduce_ex__", "get_wrapper_attr"):
            return object.__getattribute__(self, name)
        value = getattr(env, name)
        if name == "spec" and value and hides_arguments:
            return replace(value, kwargs={})
        shows_the_world = inner is None and name not in _OPEN_TO_AGENTS and not name.startswith("__")
        if (shows_the_world or name in _PLAYS_THE_ENV) and name not in reads:
            reads.append(name)
        return value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "_watch")[0], name, value)

    def __deepcopy__(self, memo: dict[int, object]) -> Env:
        env, _, reads, hides_arguments = object.__getattribute__(self, "_watch")
        return watched(deepcopy(env, memo), reads, hides_arguments)

    def __reduce_ex__(self, protocol: object) -> Any:
        """An agent that pickles itself stores the plain env."""
        return itemgetter(0), (object.__getattribute__(self, "_watch")[:1],)


@cache
def _proxy_class(env_class: type) -> type:
    return type(env_class.__name__, (_Proxy, env_class), {"__module__": env_class.__module__})


class SharedState(Fingerprint):
    """Hashes of the variables that all agents of one maker share: globals, class attributes, closures and defaults.

    It leaves out what cannot carry training from one run to the next: libraries, loggers, random generators, open
    handles, and a log or a counter that the agent's code only adds to.

    Attributes:
        variables: The hash of each variable, by name.
    """

    def __init__(self, maker: object) -> None:
        self._hashes = {}
        self._written: set[str] = set()
        self._read: set[str] = set()
        self._waiting: list[tuple[str, object]] = [("its arguments", maker)]
        self.variables: dict[str, str] = {}
        with suppress(RecursionError):
            while self._waiting:
                # A list may be a long log, so it waits until the code that uses it has been seen.
                self._waiting.sort(key=lambda each: not isinstance(each[1], list))
                name, value = self._waiting.pop()
                if not (isinstance(value, list) and self._is_only_written(name)):
                    self.variables[name] = self.variables.get(name, "") + self._hash(value)
        nothing = self._hash(None)
        self.variables = {
            name: found
            for name, found in self.variables.items()
            if found != nothing and not self._is_only_written(name)
        }
        self._hashes.clear()

    def note_changes(self, at_start: SharedState) -> None:
        """At a run's end, remember each variable that the run has changed."""
        for name, found in self.variables.items():
            if found != (before := at_start.variables.get(name)):
                LEFT_BY_RUNS.setdefault((name, found), LEFT_BY_RUNS.get((name, before or ""), before))

    def carried_over(self, once_made: SharedState) -> list[str]:
        """Before an agent is made: the variables that an earlier run left, and that making it did not reset."""
        left = {
            name: LEFT_BY_RUNS[name, found] for name, found in self.variables.items() if (name, found) in LEFT_BY_RUNS
        }
        return [name for name, untrained in left.items() if once_made.variables.get(name) != untrained]

    def _is_only_written(self, name: str) -> bool:
        return name.rpartition(".")[2] in self._written - self._read

    def _hash(self, value: Any) -> str:
        """Code hashes as None does, since a lazy import is not training. Its variables are hashed by name."""
        if not isinstance(value, (type, FunctionType, ModuleType, *_HOLDS_NO_TRAINING)):
            return super()._hash(value)
        if id(value) not in self._hashes:
            self._hashes[id(value)] = (value, "")
            self._waiting += self._variables_of(value).items()
        return super()._hash(None)

    def _parts(self, value: Any) -> list[object]:
        if type(value) in (list, tuple, dict, set, frozenset):
            with suppress(ValueError):  # Far quicker, for plain data. Later versions depend on reference counts.
                return [marshal.dumps(value, 2)]
            return super()._parts(value)
        try:
            return state_of(value)
        except Exception:
            return []

    def _variables_of(self, code: object) -> Mapping[str, object]:
        if isinstance(code, ModuleType):
            held = vars(code).items() if is_users(code.__name__) else ()
            return {f"{code.__name__}.{name}": value for name, value in held if not name.startswith("__")}
        if isinstance(code, type) and is_users(code.__module__):
            members = {name: each for name, each in vars(code).items() if callable(each) or not name.startswith("__")}
            members |= {f"base {n}": base for n, base in enumerate(code.__bases__)} | {"_abc_impl": None}
            return {f"{code.__qualname__}.{name}": value for name, value in members.items()}
        if not isinstance(code, FunctionType):
            return {}
        cells = zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
        own = {name: next(iter(state_of(cell)), None) for name, cell in cells} | vars(code)
        own |= {"defaults": (code.__defaults__, code.__kwdefaults__)}
        variables = {f"{code.__qualname__}.{name}": value for name, value in own.items()}
        module = code.__globals__.get("__name__", "__main__")
        if not is_users(module):  # A library's decorator may hold the user's function.
            return {name: value for name, value in variables.items() if name.endswith(".__wrapped__")}
        used = self._globals_of(code.__code__) & code.__globals__.keys()
        return variables | {f"{module}.{name}": code.__globals__[name] for name in sorted(used)}

    def _globals_of(self, code: CodeType) -> set[str]:
        """The globals that the code loads. It notes the names that are only added to, by `append` or `+=`."""
        steps = list(instructions_of(code))
        for load, following, third in zip(steps, steps[1:], [*steps[2:], steps[-1]], strict=False):
            if load.opname in _LOADS:
                is_written = following.argval in _ONLY_WRITES or third.argrepr == "+="
                (self._written if is_written else self._read).add(load.argval)
        return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def learns_while_frozen(agent: Agent, env: Env, seed: int) -> bool:
    """Whether the rewards that a frozen agent gets in one episode change what it does in the next.

    Two copies of it play the same two episodes, and one is given false rewards in the first. An agent that cannot be
    copied plays both times itself, so ask this last.
    """
    learner = agent.inner_class if isinstance(agent, FreshAgent) else type(agent)
    if is_ours(learner.__module__) or not optional.has(agent, "frozen"):  # Ours have tests of their own.
        return False

    first_actions: list[int] = []

    def later_actions(is_misled: bool) -> list[int]:
        own_agent, own_env = agent, env
        with suppress(Exception):
            own_agent, own_env = deepcopy((agent, env))
        with global_generators_restored(), optional.frozen(own_agent), optional.frozen_wrappers(own_env):
            first = begin_episode(own_env, [seed], None)
            while not first.is_over and not (is_misled and first.steps == len(first_actions)):
                action = int(own_agent.act(*first.observe()))
                if is_misled:  # It may adapt within the episode, so it is kept to the same steps.
                    step = first.step(first_actions[first.steps])
                    own_agent.learn(step._replace(reward=-10 * step.reward - 1))
                else:
                    first_actions.append(action)
                    own_agent.learn(first.step(action))
            first.is_over = True
            optional.method(own_agent, "end_episode")()
            second = begin_episode(own_env, [seed + 1], None)
            return [int(step.action) for step in play(second, own_agent, [own_agent])]

    return later_actions(is_misled=False) != later_actions(is_misled=True)
