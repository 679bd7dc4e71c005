"""Refuses what is no agent, and an agent that does not fit its env."""

from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.legends import hold_to_legend
from berry_gym.agents.protocol import Interface, interface


def check_agent(agent: object, env: Any) -> None:
    offered = interface(env)
    if isinstance(agent, str | type):
        raise TypeError(f"{agent!r} is not an agent yet. Make one with make_agent({agent!r}, env).")
    if not (hasattr(agent, "act") and hasattr(agent, "learn")):
        hint = " Wrap an SB3 model with baselines.from_sb3." if hasattr(agent, "predict") else ""
        raise TypeError(f"An agent has act() and learn(), and this {type(agent).__name__} does not.{hint}")
    expected, view = optional.made_for(agent)
    if view is not None and hasattr(env, "num_envs"):
        raise ValueError("A privileged agent reads one env, and cannot play a batch.")
    if view is not None and view is not getattr(env.unwrapped, "view", None):
        raise ValueError("A privileged agent reads the one env that it was made with. Make one for each env.")
    hold_to_legend(agent, offered.legend)
    if isinstance(expected, Interface) and not _has_the_spaces(offered, expected):
        raise ValueError(
            f"This {type(agent).__name__} was made for other observations or actions: it expects "
            f"{expected.observation_space} and {expected.action_space}, and this env has "
            f"{offered.observation_space} and {offered.action_space}. Give both envs the same wrappers."
        )


def _has_the_spaces(offered: Interface, expected: Interface) -> bool:
    """Between the levels of another library, bounds and mission texts may differ. In our worlds only wrappers do so."""
    if offered.action_space != expected.action_space:
        return False
    if expected.legend is None:
        return offered.observation_space.shape == expected.observation_space.shape
    return offered.observation_space == expected.observation_space
