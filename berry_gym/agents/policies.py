"""Makes an agent of whatever a user calls a policy: an agent, an SB3 model, or a function of the observation."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv
from berry_gym.agents.fresh import is_fresh_maker
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.agents.registry import make_agent, package_of
from berry_gym.types import Observation


def agent_and_env(policy: Any, env: AnyEnv) -> tuple[Agent, AnyEnv]:
    """`policy` as an agent, and the env on which it is to play.

    That is `env`, unless the agent takes over some of its wrappers, as an SB3 model does with `VecNormalize`.
    """
    agent = as_agent(policy, env)
    return optional.method(agent, "for_env")(env) or (agent, env)


def as_agent(policy: Any, env: AnyEnv = None) -> Agent:
    """`policy` as an agent. An agent's own `act` stands for the agent. A model may find its preprocessing on `env`."""
    optional.refuse_unmade(policy)
    if is_fresh_maker(policy) and env is not None:
        return make_agent(policy, env)
    owner = getattr(policy, "__self__", policy)
    if hasattr(owner, "learn") and hasattr(owner, "act") and (policy is owner or policy == owner.act):
        return owner
    if is_model(owner) and (policy is owner or policy == owner.predict):
        return package_of("dqn").from_sb3(owner, env=env)
    function = getattr(policy, "act", policy)
    if not callable(function):
        raise TypeError(f"A policy is an agent, an SB3 model, or a function of the observation; not {policy!r}.")
    return _Function(function)


def is_model(policy: object) -> bool:
    """Whether it is a bare SB3 or sb3-contrib model."""
    return not isinstance(policy, type) and all(hasattr(policy, name) for name in ("predict", "policy", "get_env"))


class _Function:
    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self._takes_body = _takes_body(function)

    def act(self, observation: Observation, body: int | None = None) -> int:
        if self._takes_body and body is not None:
            return self._function(observation, body)
        return self._function(observation)

    def learn(self, transition: Transition) -> None:
        """A function learns nothing."""


def _takes_body(function: Callable[..., int]) -> bool:
    """Whether its second parameter takes the body's number: it is named `body`, or has no default."""
    with suppress(ValueError):  # A function in C may have no signature.
        parameters = list(inspect.signature(function).parameters.values())
        if any(each.name == "seed" and each.default is each.empty for each in parameters):
            raise TypeError("This function makes an agent, and is not one. Call it first: agent = maker(env, seed=0).")
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            return True
        second = [each for each in parameters[1:2] if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        return any(each.name == "body" or each.default is each.empty for each in second)
    return False
