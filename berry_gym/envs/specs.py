"""What Gymnasium's `EnvSpec` says of an env, for libraries that read its time limit or store it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from berry_gym.engine.checks import check_number
from berry_gym.engine.variables import MOST_TICKS


def limit_asked_of_make() -> int | None:
    """The `max_episode_steps` of the `gym.make` that is calling our caller.

    It tells no env of it, and only wraps it in a `TimeLimit`. That could never make an episode longer, and would leave
    `truth` speaking of ticks that never come.
    """
    frame: Any = inspect.currentframe()
    maker = frame.f_back.f_back
    if maker is None or maker.f_code is not gym.make.__code__:
        return None
    limit = maker.f_locals.get("max_episode_steps")
    return getattr(maker.f_locals.get("env_spec"), "max_episode_steps", None) if limit is None else limit


def time_limit(max_episode_steps: int | None, ticks: float | None) -> float | None:
    """The lower of the two limits that a user can give, or None for the world's own. Gymnasium's -1 is no limit."""
    if max_episode_steps in (None, -1):
        return ticks
    check_number("max_episode_steps", max_episode_steps, 1, MOST_TICKS, True)
    if ticks is not None:
        check_number("ticks", ticks, 1, MOST_TICKS, True)
    return min(limit for limit in (ticks, max_episode_steps) if limit is not None)


def storable(spec: EnvSpec, recipe: Callable[[], dict[str, Any]]) -> EnvSpec:
    """Where its arguments are not JSON, as a world or its function is not, the env's recipe stands for them."""
    try:
        json.dumps(spec.kwargs)
    except TypeError:
        return replace(spec, kwargs=recipe() | {k: v for k, v in spec.kwargs.items() if k in ("render_mode", "info")})
    return spec
