"""The records of the compiled walker, and how it reads observations into them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from berry_gym.jit import Record, compiled, entry

# The records that the compiled walker works on, and its random numbers.

NONE = -1
"""No kind, no direction, no column."""


def _record(whole: str, real: str = "") -> np.dtype:
    return np.dtype([*((name, "i8") for name in whole.split()), *((name, "f8") for name in real.split())], align=True)


LAYOUT = _record("compass use_action vision feels_bumps x y context_bits item_bits timer_bits low_bits expects_noise")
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
"""A body counts its own steps in `x` and `y`. A subgoal is a walk to one object of the `target` kind, and its use."""
PLACE = _record("until x y contexts spent_until spent_cell spent_status")
"""Where a body last saw a kind, and one such object that is not worth another try while its status stays the same."""
TALLY = _record("draws steps", "busy")
"""Random numbers drawn, steps learned from, and the share of those that went on subgoals."""
EVENT = _record(
    "kind situation status status_after_use next_status changed terminated subgoal subgoal_status failed", "reward"
)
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
    next_observations: np.ndarray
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


# Reads the nearest object of each kind from an observation, and the use of an object from a transition.

LOW = 1 / 3
"""A timer with less than this share left is running low."""


@compiled
def east(direction: int) -> int:
    """The step in x of a direction: 0 north, 1 east, 2 south, 3 west."""
    return int(direction == 1) - int(direction == 3)


@compiled
def south(direction: int) -> int:
    return int(direction == 2) - int(direction == 0)


@compiled
def direction_of(layout: Record, heading: int, action: int) -> int:
    """Where the action walks, or NONE."""
    if layout.compass:
        return action if 0 <= action < 4 else NONE
    return heading if action == 0 else NONE


@compiled
def heading_of(sides: np.ndarray, observation: np.ndarray) -> int:
    for heading in range(4):
        if observation[sides[0, heading]] > 0:
            return heading
    return 0


@compiled
def status_of(variables: np.ndarray, observation: np.ndarray) -> int:
    status = 0
    for i in range(len(variables)):
        value = observation[variables[i].column]
        if value > 0:
            status |= variables[i].bit
        if 0 < value < LOW:
            status |= variables[i].low_bit
    return status


@compiled
def contexts_of(columns: np.ndarray, observation: np.ndarray) -> int:
    contexts = 0
    for context in range(len(columns)):
        if columns[context] != NONE and observation[columns[context]] > 0:
            contexts |= 1 << context
    return contexts


@compiled
def offset_of(kind: Record, vision: int, heading: int, observation: np.ndarray) -> tuple[int, int]:
    """The cells east and south to the nearest object of a kind that is seen."""
    forward = _cells(observation[kind.forward], vision)
    sideways = _cells(observation[kind.sideways], vision)
    right = (heading + 1) % 4
    return forward * east(heading) + sideways * east(right), forward * south(heading) + sideways * south(right)


@compiled
def _cells(share: float, vision: int) -> int:
    return math.floor(share * vision + 0.5) if -1.01 < share < 1.01 else vision


@entry
def notice(senses: Senses, steps: Transitions, events: np.ndarray) -> None:
    """Fill `events` with what each step used, and what came of it."""
    layout = senses.layout[0]
    for i in range(len(events)):
        event = events[i]
        before = steps.observations[i]
        event.reward = steps.rewards[i]
        event.terminated = steps.terminated[i]
        event.subgoal = NONE
        event.subgoal_status = event.failed = 0
        event.status = status_of(senses.status, before)
        event.next_status = status_of(senses.status, steps.next_observations[i])
        event.changed = (event.status ^ event.next_status) & layout.item_bits
        clocks = layout.timer_bits | layout.low_bits
        event.status_after_use = (event.next_status & ~clocks) | (event.status & clocks)
        for v in range(len(senses.status)):
            timer = senses.status[v]
            if timer.low_bit and 0 < steps.next_observations[i, timer.column] >= before[timer.column]:
                event.changed |= timer.bit
                event.status_after_use = (event.status_after_use | timer.bit) & ~timer.low_bit
        heading = heading_of(senses.sides, before)
        event.kind = _kind_used(layout, senses.kinds, before, heading, steps.actions[i], _did_something(event))
        event.situation = event.status
        if event.kind != NONE:
            event.situation |= contexts_of(senses.contexts[event.kind], before)

    # If another body got the object first, a use says nothing of what the object does.
    for i in range(len(events)):
        event = events[i]
        if event.kind != NONE and not _did_something(event) and _another_succeeded(events, event, layout.context_bits):
            kind = senses.kinds[event.kind]
            after = steps.next_observations[i]
            dx, dy = offset_of(kind, layout.vision, 0, after)
            if not after[kind.seen] > 0 or abs(dx) + abs(dy) > kind.blocks:
                event.kind = NONE


@compiled
def _did_something(event: Record) -> bool:
    return event.reward != 0 or event.changed != 0


@compiled
def _kind_used(layout: Record, kinds: np.ndarray, seen: np.ndarray, heading: int, action: int, worked: bool) -> int:
    direction = direction_of(layout, heading, action)
    enters = direction != NONE
    if not enters and action != layout.use_action:
        return NONE
    for k in range(len(kinds)):
        kind = kinds[k]
        dx, dy = offset_of(kind, layout.vision, heading, seen)
        if seen[kind.seen] > 0 and dx == east(direction) and dy == south(direction):
            if enters:
                kind.entries += 1
                kind.by_entering += worked
            else:
                kind.by_use += worked
            may_be_chance = layout.expects_noise and kind.by_entering <= max(1, kind.entries / 2)
            is_used_by_entering = kind.blocks == 1 or (kind.by_entering > kind.by_use and not may_be_chance)
            return k if enters == is_used_by_entering else NONE
    return NONE


@compiled
def _another_succeeded(events: np.ndarray, mine: Record, context_bits: int) -> bool:
    for i in range(len(events)):
        other = events[i]
        if other.kind == mine.kind and _did_something(other) and not (other.situation ^ mine.situation) & context_bits:
            return True
    return False


@entry
def find_removed(senses: Senses, steps: Transitions, removed: np.ndarray) -> None:
    """Fill `removed` with the kind of the object that each step used or walked into, if it has gone; else NONE."""
    layout = senses.layout[0]
    for i in range(len(removed)):
        removed[i] = NONE
        before = steps.observations[i]
        after = steps.next_observations[i]
        heading = heading_of(senses.sides, before)
        direction = direction_of(layout, heading, steps.actions[i])
        if direction == NONE and steps.actions[i] != layout.use_action:
            continue
        target = east(direction), south(direction)
        for k in range(len(senses.kinds)):
            kind = senses.kinds[k]
            if before[kind.seen] > 0 and offset_of(kind, layout.vision, heading, before) == target:
                # The body now stands on the object's cell, unless the kind blocks.
                place = target if kind.blocks else (0, 0)
                if not (after[kind.seen] > 0 and offset_of(kind, layout.vision, heading, after) == place):
                    removed[i] = k
