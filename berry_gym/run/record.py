"""What is written down about a run's env and agent."""

from __future__ import annotations

import platform
from typing import Any

import gymnasium
import numpy as np

from berry_gym import __version__
from berry_gym.files import plain
from berry_gym.run.agent import interface
from berry_gym.run.registry import name_of


def check_agent(agent: Any) -> None:
    if isinstance(agent, str | type):
        raise TypeError(f"{agent!r} is not an agent yet. Make one with make_agent({agent!r}, env).")
    if not (hasattr(agent, "act") and hasattr(agent, "learn")):
        hint = " Wrap an SB3 model with baselines.from_sb3." if hasattr(agent, "predict") else ""
        raise TypeError(f"An agent has act() and learn(), and this {type(agent).__name__} does not.{hint}")


def check_players(agent: Any, env: Any) -> None:
    """Refuse an agent and an env that cannot play together."""
    if hasattr(env, "num_envs"):
        raise TypeError("This takes one env, and not a vector of them. Give it gym.make(...).")
    interface(env)
    check_agent(agent)
    view = getattr(agent, "view", None) if getattr(agent, "privileged", False) else None
    if view is not None and view is not getattr(env.unwrapped, "view", None):
        raise ValueError("A privileged agent reads the one env that it was made with. Make one for each env.")


def describe_env(env: Any) -> dict[str, Any]:
    from berry_gym.envs.catalogue import describe

    return plain(describe(env))


def describe_agent(agent: Any) -> dict[str, Any]:
    return {
        "name": name_of(type(agent)),
        "settings": plain(getattr(agent, "settings", {})),
        "privileged": bool(getattr(agent, "privileged", False)),
        "pretrained": bool(getattr(agent, "pretrained", False)),
        "prior_knowledge": str(getattr(agent, "prior_knowledge", "not stated")),
    }


def versions_of(agent: Any = None) -> dict[str, Any]:
    ours = {"berry-gym": __version__, "gymnasium": gymnasium.__version__, "numpy": np.__version__}
    return {**ours, "python": platform.python_version(), **plain(getattr(agent, "versions", {}))}


def stats_of(agent: Any) -> dict[str, Any]:
    return plain(agent.stats()) if hasattr(agent, "stats") else {}


def causal_graph_of(agent: Any) -> Any | None:
    """None for an agent that has no graph, or none with its present settings."""
    try:
        return agent.causal_graph() if hasattr(agent, "causal_graph") else None
    except NotImplementedError:
        return None
