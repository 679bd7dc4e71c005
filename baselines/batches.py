"""Checks what an agent is handed, and gives it the one shape and type that compiled code takes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import typeof

from baselines.compiled.sight import Steps
from berry_gym import Transition

MOST_BODIES = 1 << 16


def unchecked(entry: Any) -> Callable[..., Any]:
    """Skips numba's dispatch, which costs more than the work. Every call must have the types of the first."""
    compiled = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            is_jitted = hasattr(entry, "compile")  # it is not under NUMBA_DISABLE_JIT
            compiled = entry.compile(tuple(map(typeof, arguments))) if is_jitted else entry
        return compiled(*arguments)

    return call


def rows(observations: Any, count: int, features: int) -> np.ndarray:
    # Always a copy: a read-only or strided array would be another type to numba.
    array = np.array(observations, np.float32, order="C")
    if array.shape != (count, features) and (count or array.size):
        raise ValueError(
            f"This agent reads {count} observation(s) of {features} numbers, not an array of shape {array.shape}. "
            "Give it the observation=, marks= and pad_to= of the env that it was made with."
        )
    return array if count else array.reshape(0, features)


def body_numbers(bodies: Any) -> np.ndarray:
    array = np.array(bodies, np.int64)
    if array.ndim != 1:
        raise ValueError(f"bodies holds one whole number for each observation, not an array of shape {array.shape}.")
    return array


def check_bodies(bodies: np.ndarray, limit: int = MOST_BODIES) -> None:
    if len(bodies) and not 0 <= bodies.min() <= bodies.max() < limit:
        raise ValueError(f"Bodies are numbered from 0 to {limit - 1}, so there is none of {bodies.tolist()}.")


def steps_of(transitions: Any, features: int) -> Steps:
    """From a `Transition` of arrays. Where all are of one body, `body` may be a single number."""
    observations, actions, rewards, following, terminated, truncated, bodies = transitions
    actions, rewards, bodies = body_numbers(actions), np.array(rewards, np.float64), np.array(bodies, np.int64)
    terminated, truncated, count = np.array(terminated, np.bool_), np.array(truncated, np.bool_), len(actions)
    if not bodies.ndim:
        bodies = np.full(count, bodies)
    if not rewards.shape == terminated.shape == truncated.shape == bodies.shape == (count,):
        raise ValueError(f"learn_many needs a reward, two flags and a body for each of its {count} actions.")
    if not math.isfinite(rewards.dot(rewards)):
        raise ValueError(f"A reward must be a finite number, and these are {rewards.tolist()}.")
    before, after = rows(observations, count, features), rows(following, count, features)
    return Steps(before, actions, rewards, after, terminated, truncated, bodies)


def as_batch(transition: Transition) -> Transition:
    fields: list[Any] = [(field,) for field in transition]
    return Transition(*fields)
