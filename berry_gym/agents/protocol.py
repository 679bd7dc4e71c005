"""The Agent protocol, and all that an agent may take from an env."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, SupportsIndex, runtime_checkable
from weakref import WeakKeyDictionary

import gymnasium as gym

from berry_gym.engine.legend import Legend

_CHANGING_WRAPPERS = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorActionWrapper,
)
_HARMLESS_WRAPPERS = ("FlattenObservation", "StickyAction")
"""Of Gymnasium's, those under which each feature and each action keeps its place and its meaning."""


class Transition(NamedTuple):
    """One step of one body. It has no `info`, which would tell a learner the rules."""

    observation: Any
    action: int
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    body: int = 0


@runtime_checkable
class Agent(Protocol):
    """Made as `Class(env, *, seed, **settings)`. docs/reference/running.md lists its optional members."""

    def act(self, observation: Any, body: int = 0) -> SupportsIndex:
        """One of the env's actions."""

    def learn(self, transition: Transition) -> None:
        """Hear the result of a step. In a demonstration, `act` was not asked and the action is a teacher's."""


class Interface(NamedTuple):
    """All that a learner may take from an env."""

    observation_space: gym.Space[Any]
    action_space: gym.spaces.Discrete[Any]
    legend: Legend | None
    """None for an env that is not one of ours."""


def interface(env: Any, *, decodes: bool = False, needs_vectors: bool = False) -> Interface:
    """The spaces and legend of a Gymnasium env, of one copy in a batch, or of one body in a PettingZoo env.

    Args:
        env: The env, with its wrappers.
        decodes: Whether the agent reads observations and actions by the legend.
        needs_vectors: Whether the agent can read only vectors of numbers.

    Raises:
        TypeError: If `env` is no env, or its actions are not `Discrete`.
        ValueError: If the agent cannot read this env's pixels or text, or it `decodes` what a wrapper has changed.
    """
    if hasattr(env, "single_action_space"):
        observations = env.single_observation_space
        actions = env.single_action_space
    elif hasattr(env, "possible_agents"):
        observations = env.observation_space(env.possible_agents[0])
        actions = env.action_space(env.possible_agents[0])
    elif hasattr(env, "action_space"):
        observations = env.observation_space
        actions = env.action_space
    else:
        given = repr(env) if isinstance(env, str) else f"a {type(env).__name__}"
        raise TypeError(f"Expected an env, such as gym.make(id) gives, and got {given}.")
    if not isinstance(actions, gym.spaces.Discrete):
        raise TypeError(f"Agents here need a Discrete action space, and this env has {actions}.")
    legend = legend_of(env)
    is_raw = isinstance(observations, gym.spaces.Text) or observations.dtype == "uint8"  # No wrapper has embedded it.
    if legend and not legend.is_vector and (decodes or (needs_vectors and is_raw)):
        other = 'sb3_agent(PPO, "CnnPolicy")' if legend.observation == "pixels" else "an agent of your own"
        raise ValueError(f"This agent cannot read {legend.observation}. Use observation='objects', or {other}.")
    if decodes and legend:
        for layer in takewhile(lambda layer: not hasattr(layer, "legend"), _layers(env)):
            name = type(layer).__name__
            if isinstance(layer, _CHANGING_WRAPPERS) and name not in _HARMLESS_WRAPPERS:
                raise ValueError(
                    f"This agent reads observations and actions by the legend, and {name} changes them. Take it off, "
                    "or use an agent that reads no legend, such as dqn or q:over=moves."
                )
    return Interface(observations, actions, legend)


def legend_of(env: Any) -> Legend | None:
    """The outermost legend of an env and its wrappers. None for an env that is not one of ours."""
    return next((layer.legend for layer in _layers(env) if hasattr(layer, "legend")), None)


def check_legend(agent_name: str, expected: Legend | None, offered: Legend | None) -> None:
    """Refuse an env with another legend than the agent was made for, even one with as many features."""
    if expected is None or expected is offered or expected == offered:
        return
    if offered is None:
        difference = "this env is not one of berry-gym's worlds"
    else:
        name = next(f.name for f in fields(Legend) if getattr(expected, f.name) != getattr(offered, f.name))
        difference = f"it expects {name}={getattr(expected, name)!r}, and this env has {getattr(offered, name)!r}"
    raise ValueError(
        f"This {agent_name} was made for other observations or actions: {difference}. Make an agent for this env, "
        "or give both envs the same observation=, movement=, marks= and pad_to=."
    )


def _layers(env: Any) -> Iterator[Any]:
    """From the outside in: the vector wrappers, the first copy's wrappers, and the env itself."""
    while isinstance(env, gym.vector.VectorWrapper):
        yield env
        env = env.env
    env = first_copy(env)
    yield from wrappers_of(env)
    yield env
    yield getattr(env, "unwrapped", env)


def wrappers_of(env: Any) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """From the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


_LOCAL_COPIES: WeakKeyDictionary[gym.vector.AsyncVectorEnv, Any] = WeakKeyDictionary()


def first_copy(env: Any) -> Any:
    """The first env of a vector env that holds separate ones, to be read and not played. Any other env is itself."""
    core = getattr(env, "unwrapped", None)
    if isinstance(core, gym.vector.SyncVectorEnv):
        return core.envs[0]
    if isinstance(core, gym.vector.AsyncVectorEnv):
        if core not in _LOCAL_COPIES:  # Its own are in other processes. Gymnasium reads their spaces in the same way.
            _LOCAL_COPIES[core] = core.env_fns[0]()
            _LOCAL_COPIES[core].close()
        return _LOCAL_COPIES[core]
    return env


# Holds each agent to the legend that it was made for, also one that does not state its `made_for`.

_FIRST_LEGENDS: dict[int, Legend] = {}
"""By the id of a living agent. It is kept here because a user's agent may save all of its own attributes."""


def hold_to_legend(agent: object, offered: Legend | None) -> None:
    """Refuse a legend other than the agent's own.

    That is the one in its `made_for`. Without that member, it is the first one that the agent was offered, if its class
    takes an env. An agent that is made from no env, such as a script, may play any world.
    """
    expected = None
    if hasattr(agent, "made_for"):
        expected = agent.made_for.legend if isinstance(agent.made_for, Interface) else None
    elif id(agent) in _FIRST_LEGENDS:
        expected = _FIRST_LEGENDS[id(agent)]
    elif offered is not None and _takes_an_env(type(agent).__init__):
        with suppress(TypeError):  # A class with __slots__ may allow no weak reference.
            weakref.finalize(agent, _FIRST_LEGENDS.pop, id(agent), None)
            _FIRST_LEGENDS[id(agent)] = offered
    check_legend(type(agent).__name__, expected, offered)


@lru_cache(maxsize=256)
def _takes_an_env(constructor: Callable[..., None]) -> bool:
    return list(inspect.signature(constructor).parameters)[1:2] == ["env"]
