"""The records that the compiled walker works on, and its random numbers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berry_gym.jit import Record, compiled

NONE = -1
"""No kind, no direction, no column."""


def _record(whole: str, real: str = "") -> np.dtype:
    return np.dtype([*((name, "i8") for name in whole.split()), *((name, "f8") for name in real.split())], align=True)


LAYOUT = _record("compass use_action vision feels_bumps x y context_bits item_bits timer_bits low_bits is_wary")
"""`x` and `y` are columns. A body that `feels_bumps` sees no wall, and notices one when its position stays the same."""
KIND = _record("seen forward sideways blocks by_use by_entering entries")
"""Three columns; and how often using the kind, and walking into it, did something. The greater is how it is used.
`entries` counts each walk into it."""
STATUS = _record("column bit low_bit")
"""A variable of the body or the world. Only a timer has a `low_bit`."""


class Senses(NamedTuple):
    """Where an observation holds each thing. Compiled code has a set of variables as the bits of a number."""

    layout: np.ndarray
    kinds: np.ndarray
    status: np.ndarray
    contexts: np.ndarray
    """[kind, context]: a column, or NONE. The context's bit is its index."""
    sides: np.ndarray
    """[2, 4]: the columns of each heading from north, and of each blocked side from ahead."""


BODY = _record(
    "x y tick heading blocked status direction stepping "
    "target goal_x goal_y goal_contexts goal_status closest deadline is_exploring is_patrolling arrived "
    "ended_target ended_status failed",
    "seen_x seen_y",
)
"""A body counts its own steps in `x` and `y`. An errand is a walk to one object of the `target` kind, and its use."""
PLACE = _record("until x y contexts spent_until spent_cell spent_status")
"""Where a body last saw a kind, and one such object that is not worth another try while its status stays the same."""
TALLY = _record("draws steps", "busy")
"""Random numbers drawn, steps learned from, and the share of those that went on errands."""
EVENT = _record("kind situation status after following changed terminated errand errand_status failed", "reward")
"""The fields of a `Step`, as numbers."""


class Bodies(NamedTuple):
    bodies: np.ndarray
    places: np.ndarray
    """[body, kind]"""
    walls: np.ndarray
    """[body, slot]: the cell that is known to block there."""
    tally: np.ndarray


class Transitions(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    following: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    bodies: np.ndarray


@compiled
def uniform(tally: Record) -> float:
    """The next number from 0 up to 1. `baselines.dice` has the same generator for Python."""
    tally.draws += 1
    word = np.uint64(tally.draws) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((word ^ (word >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
