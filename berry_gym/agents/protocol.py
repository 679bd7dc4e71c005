"""The Agent protocol, and all that an agent may take from an env."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, SupportsIndex, runtime_checkable

import gymnasium as gym

from berry_gym.engine.legend import Legend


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

    An agent that `decodes` observations by the legend gets a warning if a wrapper has changed their meaning. That one,
    and one that `needs_vectors`, is refused pixels and text.
    """
    if hasattr(env, "single_action_space"):
        observations = env.single_observation_space
        actions = env.single_action_space
    elif hasattr(env, "possible_agents"):
        observations = env.observation_space(env.possible_agents[0])
        actions = env.action_space(env.possible_agents[0])
    else:
        observations = env.observation_space
        actions = env.action_space
    if not isinstance(actions, gym.spaces.Discrete):
        raise TypeError(f"Agents here need a Discrete action space, and this env has {actions}.")
    env = first_copy(env)
    layers = [*wrappers_of(env), env, getattr(env, "unwrapped", env)]
    legend = next((layer.legend for layer in layers if hasattr(layer, "legend")), None)
    is_raw = isinstance(observations, gym.spaces.Text) or observations.dtype == "uint8"  # No wrapper has embedded it.
    if legend and not legend.is_vector and (decodes or (needs_vectors and is_raw)):
        other = 'sb3_agent(PPO, "CnnPolicy")' if legend.observation == "pixels" else "an agent of your own"
        raise ValueError(f"This agent cannot read {legend.observation}. Use observation='objects', or {other}.")
    changers = [
        type(layer).__name__ for layer in layers if isinstance(layer, gym.ObservationWrapper | gym.ActionWrapper)
    ]
    if decodes and legend and changers:
        warnings.warn(
            f"This agent reads observations and actions by the legend, and {changers[0]} changes them. Take it off.",
            stacklevel=3,
        )
    return Interface(observations, actions, legend)


def wrappers_of(env: Any) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    """From the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def first_copy(env: Any) -> Any:
    """The first env of a vector env that holds separate ones. Any other env is itself."""
    return env.unwrapped.envs[0] if isinstance(getattr(env, "unwrapped", None), gym.vector.SyncVectorEnv) else env
