"""The records that the compiled walker works on, and how it reads observations and transitions into them.

Compiled code holds a set of variables as the bits of a number. A direction is 0 north, 1 east, 2 south or 3 west.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from berry_gym.jit import Record, compiled, entry

NONE = -1
"""No kind, no direction, no column."""
LOW = 1 / 3
"""A timer with less than this share left is running low."""


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


LAYOUT = _record(
    "compass use_action vision is_blind_to_walls x y context_bits item_bits timer_bits low_bits expects_noise"
)
"""Constants of an env. `x` and `y` are the columns of the body's position, and each `_bits` is a set of variables.
A body that `is_blind_to_walls` notices one only when a step leaves its position the same."""
KIND = _record("seen forward sideways blocks by_use by_entering entries")
"""One kind of object. `seen`, `forward` and `sideways` are columns. `entries` counts the walks into it. `by_use` and
`by_entering` count how often using it, and walking into it, had an effect: the greater tells how the kind is used."""
STATUS = _record("column bit low_bit")
"""A variable of the body or the world. Only a timer has a `low_bit`."""
BODY = _record(
    "x y tick heading blocked status direction stepping "
    "target goal_x goal_y goal_contexts goal_status closest deadline is_exploring is_patrolling arrived "
    "ended_target ended_status failed",
    "seen_x seen_y",
)
"""What one body knows and intends. A subgoal is a walk to one object, and its use.

x, y, tick: Its position and its clock, by dead reckoning. `seen_x` and `seen_y` are the last observed position.
blocked: The directions that are blocked, as bits.
direction, stepping: The direction that it wants to go, and the one in which its last action moved it, or NONE.
target, goal_x, goal_y, goal_contexts: The kind of its subgoal's object, or NONE, and that object's cell and contexts.
goal_status: The body's status, without timers, when the subgoal began.
closest, deadline: The fewest ticks that it has been from the object, and the tick after which it gives up.
is_exploring, arrived: Whether the subgoal was drawn at random, and whether the last action used its object.
ended_target, ended_status, failed: A subgoal that has ended, and that the learner has not yet been told of.
"""
PLACE = _record("until x y contexts tried_until tried_cell tried_status")
"""A body's memory of one kind of object.

x, y, contexts, until: The object that it last saw, and the tick at which it forgets that.
tried_cell, tried_status, tried_until: An object that it failed to reach or to use, and skips while it has that status.
"""
COUNTERS = _record("draws steps", "busy")
"""Random numbers drawn, steps observed, and the share of steps spent on subgoals. Saved agents hold these names."""
EVENT = _record(
    "kind situation status status_after_use next_status changed terminated subgoal subgoal_status failed", "reward"
)
"""The fields of an `observer.Step`, as numbers."""


class FeatureIndex(NamedTuple):
    """Where an observation holds each feature. The first three are arrays of LAYOUT, KIND and STATUS."""

    layout: np.ndarray
    kinds: np.ndarray
    status: np.ndarray
    contexts: np.ndarray
    """[kind, context]: a column, or NONE. The context's bit is its index."""
    sides: np.ndarray
    """[2, 4]: the columns of each heading from north, and of each blocked side from ahead."""


class WalkerState(NamedTuple):
    """All that the walker remembers: arrays of BODY, PLACE, cells and COUNTERS."""

    bodies: np.ndarray
    places: np.ndarray
    """[body, kind]"""
    walls: np.ndarray
    """[body, slot]: the cell that is known to block there."""
    counters: np.ndarray


class Transitions(NamedTuple):
    """The transitions of several bodies in one tick, in the array types that compiled code takes."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    bodies: np.ndarray


@compiled
def uniform(counters: Record) -> float:
    """The next random number in [0, 1). `berry_gym.randomness.CountingRng` is the same generator for Python."""
    counters.draws += 1
    word = np.uint64(counters.draws) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((word ^ (word >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@compiled
def east(direction: int) -> int:
    """The change in x of one step in this direction."""
    return int(direction == 1) - int(direction == 3)


@compiled
def south(direction: int) -> int:
    """The change in y of one step in this direction."""
    return int(direction == 2) - int(direction == 0)


@compiled
def direction_of(layout: Record, heading: int, action: int) -> int:
    """The direction in which the action moves a body, or NONE."""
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
    """An offset in cells, from one in units of `vision`. NaN and other bad input count as far away."""
    return math.floor(share * vision + 0.5) if -1.01 < share < 1.01 else vision


@entry
def read_events(index: FeatureIndex, steps: Transitions, events: np.ndarray) -> None:
    """Fill `events` with the object that each step used, and the step's results."""
    layout = index.layout[0]
    for i in range(len(events)):
        event = events[i]
        before = steps.observations[i]
        event.reward = steps.rewards[i]
        event.terminated = steps.terminated[i]
        event.subgoal = NONE
        event.subgoal_status = event.failed = 0
        event.status = status_of(index.status, before)
        event.next_status = status_of(index.status, steps.next_observations[i])
        event.changed = (event.status ^ event.next_status) & layout.item_bits
        timer_bits = layout.timer_bits | layout.low_bits
        event.status_after_use = (event.next_status & ~timer_bits) | (event.status & timer_bits)
        for v in range(len(index.status)):
            timer = index.status[v]
            left = steps.next_observations[i, timer.column]
            if timer.low_bit and left > 0 and left >= before[timer.column]:  # It did not run down, so it was started.
                event.changed |= timer.bit
                event.status_after_use = (event.status_after_use | timer.bit) & ~timer.low_bit
        k = _kind_touched(layout, index.kinds, before, heading_of(index.sides, before), steps.actions[i])
        enters = steps.actions[i] != layout.use_action
        event.kind = NONE
        event.situation = event.status
        if k != NONE and _count_touch(layout, index.kinds[k], enters, _had_effect(event)):
            event.kind = k
            event.situation |= contexts_of(index.contexts[k], before)

    # If another body got the object first, a use says nothing of what the object does.
    for i in range(len(events)):
        event = events[i]
        if event.kind != NONE and not _had_effect(event) and _another_succeeded(events, event, layout.context_bits):
            kind = index.kinds[event.kind]
            after = steps.next_observations[i]
            dx, dy = offset_of(kind, layout.vision, 0, after)
            if not after[kind.seen] > 0 or abs(dx) + abs(dy) > kind.blocks:
                event.kind = NONE


@compiled
def _had_effect(event: Record) -> bool:
    return event.reward != 0 or event.changed != 0


@compiled
def _kind_touched(layout: Record, kinds: np.ndarray, observation: np.ndarray, heading: int, action: int) -> int:
    """The kind that the action walks into, or that lies underfoot if the action is `use`. Otherwise NONE."""
    direction = direction_of(layout, heading, action)
    if direction == NONE and action != layout.use_action:
        return NONE
    for k in range(len(kinds)):
        dx, dy = offset_of(kinds[k], layout.vision, heading, observation)
        if observation[kinds[k].seen] > 0 and dx == east(direction) and dy == south(direction):
            return k
    return NONE


@compiled
def _count_touch(layout: Record, kind: Record, enters: bool, had_effect: bool) -> bool:
    """Count the evidence on how the kind is used. Returns whether this touch was the way to use it."""
    if enters:
        kind.entries += 1
        kind.by_entering += had_effect
    else:
        kind.by_use += had_effect
    may_be_chance = layout.expects_noise and kind.by_entering <= max(1, kind.entries / 2)
    is_used_by_entering = kind.blocks == 1 or (kind.by_entering > kind.by_use and not may_be_chance)
    return enters == is_used_by_entering


@compiled
def _another_succeeded(events: np.ndarray, mine: Record, context_bits: int) -> bool:
    for i in range(len(events)):
        other = events[i]
        has_same_contexts = not (other.situation ^ mine.situation) & context_bits
        if other.kind == mine.kind and has_same_contexts and _had_effect(other):
            return True
    return False


@entry
def find_removed(index: FeatureIndex, steps: Transitions, removed: np.ndarray) -> None:
    """Fill `removed` with the kind of the object that each step used or walked into, if it has gone; else NONE."""
    layout = index.layout[0]
    for i in range(len(removed)):
        before = steps.observations[i]
        after = steps.next_observations[i]
        heading = heading_of(index.sides, before)
        removed[i] = _kind_touched(layout, index.kinds, before, heading, steps.actions[i])
        if removed[i] != NONE:
            kind = index.kinds[removed[i]]
            # The body now stands on the object's cell, unless the kind blocks.
            place = offset_of(kind, layout.vision, heading, before) if kind.blocks else (0, 0)
            if after[kind.seen] > 0 and offset_of(kind, layout.vision, heading, after) == place:
                removed[i] = NONE
