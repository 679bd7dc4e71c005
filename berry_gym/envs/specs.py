"""What Gymnasium's `EnvSpec` says of an env, for libraries that read its time limit or store it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec


def limit_asked_of_make() -> int | None:
    """The `max_episode_steps` of the `gym.make` that is calling our caller.

    It tells no env of it, and only wraps it in a `TimeLimit`, which could never make an episode longer.
    """
    frame: Any = inspect.currentframe()
    maker = frame.f_back.f_back
    if maker is None or maker.f_code is not gym.make.__code__:
        return None
    spec = maker.f_locals.get("env_spec")
    return maker.f_locals.get("max_episode_steps") or getattr(spec, "max_episode_steps", None)


def storable(spec: EnvSpec, recipe: Callable[[], dict[str, Any]]) -> EnvSpec:
    """Where its arguments are not JSON, as a world or its function is not, the env's recipe stands for them."""
    try:
        json.dumps(spec.kwargs)
    except TypeError:
        return replace(spec, kwargs=recipe() | {k: v for k, v in spec.kwargs.items() if k in ("render_mode", "info")})
    return spec
