"""Refuses what is no agent, and names an agent that does not fit its env."""

import warnings
from typing import Any

from berry_gym.agents import optional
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
    if isinstance(expected, Interface) and expected.legend and expected != offered:
        warnings.warn(
            f"This {type(agent).__name__} was made for other observations than this env gives, and will misread them. "
            "Give both envs the same wrappers, observation=, movement=, marks= and pad_to=.",
            stacklevel=3,
        )
