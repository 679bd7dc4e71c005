"""The conventions of Gymnasium's vector envs, which both of ours follow: seeds, reset masks, actions and autoreset."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from berry_gym.envs.simulation_env import Info
from berry_gym.language.world import WorldError
from berry_gym.validation import unknown, whole

NEEDS_MASKED_RESET = 'An episode is over. Call reset(options={"reset_mask": terminated | truncated}).'
Seeds = int | Sequence[int | None] | np.ndarray | None


def checked_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    """The mode, which may be given by its name, such as "SameStep"."""
    names = [each.value for each in AutoresetMode]
    if getattr(mode, "value", mode) not in names:
        raise WorldError(unknown("autoreset_mode", mode, names))
    return AutoresetMode(mode)


def copies_to_reset(mask: ArrayLike | None, copies: int) -> np.ndarray:
    """A new array with a Boolean for each copy, from the option `reset_mask`. With no mask, all are reset."""
    chosen = np.ones(copies, bool) if mask is None else np.array(mask)
    if chosen.shape != (copies,) or chosen.dtype != bool:
        raise ValueError(f"reset_mask must be {copies} booleans, not {mask!r}.")
    return chosen


def seed_of_each(seed: Seeds, copies: int) -> Sequence[int | None]:
    """The `seed` of a vector env's `reset`, as one seed or None for each copy. A single seed s gives s, s + 1, ..."""
    seed = seed.tolist() if isinstance(seed, np.ndarray) else seed
    if seed is None:
        return [None] * copies
    if not isinstance(seed, list | tuple):
        first = whole("A seed", seed, 0)
        return range(first, first + copies)
    if len(seed) != copies:
        raise ValueError(f"Give one seed, or one for each of the {copies} copies; not {len(seed)}.")
    return [None if own is None else whole("A seed", own, 0) for own in seed]


def seed_copies(
    set_seed: Callable[[int, int], None], seeds: Sequence[int | None], chosen: np.ndarray, has_started: bool
) -> None:
    """Call `set_seed(seed, copy)` for the chosen copies. None keeps a copy's seed, or draws its first at random."""
    for copy in np.flatnonzero(chosen).tolist():
        if (seed := seeds[copy]) is not None:
            set_seed(seed, copy)
        elif not has_started:
            set_seed(secrets.randbits(63), copy)


def checked_actions(actions: ArrayLike, copies: int, count: int, check_one: Callable[[Any], int]) -> np.ndarray:
    """An array with one action for each copy, each below `count`. `check_one` raises the error for a bad action."""
    array = np.asarray(actions)
    if array.shape != (copies,):
        raise ValueError(f"Give one action for each of the {copies} copies, not an array of {array.shape}.")
    if array.dtype.kind in "iu":
        unsigned = array.astype(np.uint64)  # A negative action becomes a large one.
        if unsigned.item(unsigned.argmax()) < count:  # On a small array, `argmax` is several times faster than `max`.
            return array
    for action in array.tolist():
        check_one(action)
    return array


def final_infos(observations: np.ndarray, over: np.ndarray, info: Info) -> Info:
    """The keys in which Gymnasium's same-step autoreset keeps the last observation and info of a finished copy."""
    final = np.empty(len(over), object)  # filled with None
    copies = np.flatnonzero(over)
    final[copies] = np.fromiter(observations.take(copies, axis=0), object, len(copies))
    last = {name: over.copy() if name.startswith("_") else value.copy() for name, value in info.items()}
    return {"final_obs": final, "_final_obs": over.copy(), "final_info": last, "_final_info": over.copy()}
