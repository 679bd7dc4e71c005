"""The arrays that the kernel works on: a world's compiled `Program`, and the `State` of its copies.

A *copy* is one env of a batch, and a *body* is one agent in it. Kinds are numbered from 1; kind 0 is an empty cell.
A `first, last` pair is a half-open range in another table. Every world has the same array types, so the kernel is
compiled once and a world is only data to it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berry_gym.language.checks import LIMITS

NEVER = 2**31 - 1
"""A tick that never comes."""
KEEP = -1
"""In a rule's `becomes`: the object stays as it is."""
NEAR, MARKED, HOLDS, RUNNING, ON, CHANCE, IS = range(7)
"""The tests that a row of `conditions` can make."""
PASSED, FAILED = -1, -2
"""A condition is compiled into tests, each of which names the next test to run. The last one names one of these."""
EITHER, BEFORE, BEHIND = range(3)
"""The sides of the door in a layout of rooms."""
OBJECTS, GRID, POLAR, BLIND = range(4)
"""The vector observations, in the order of `legend.OBSERVATIONS`."""
POSITION_ENTRIES = 6
"""The entries for an object's place in an `objects` observation."""
RULE_WORDS = LIMITS["rules"] // 64
"""The 64-bit words in a set of rules."""


def _record(**fields: str | tuple[str, int]) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def _ints(names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "i4")


def _indices(names: str) -> dict[str, str]:
    """Indices into other arrays. They are unsigned, which spares numba's test for a negative one."""
    return dict.fromkeys(names.split(), "u4")


SETTINGS = _record(
    hunger="f8",
    reward_per_health="f8",
    held_health="f8",  # "held": fixed by an intervention. 0 if it is not.
    held_items="i8",
    held_item_values="i8",
    **_ints("width height pad stride ticks warmup vision near compass observation has_rooms wall door"),
    **_ints("timers visible_items visible_timers visible_flags visible_marks landmarks announced anchors"),
    **_indices("first_ambient last_ambient first_placed last_placed"),
    **_indices("health_column timer_column item_column appearance_column heading_column blocked_column"),
    **_indices("plane_column flag_column"),
    **_ints("agents_spawn holds first_delay pending"),  # the rules from `first_delay` on are the delays' arrivals
    **_ints("first_draw last_draw"),  # in `agenda`: the draws of the split
    **_ints("chosen_bits chosen_values"),  # the bits of a draw that are fixed, and their values
    timer_ticks=("i4", LIMITS["timers"]),
    held_timers=("i4", LIMITS["timers"]),  # -1 for one that is not held
)
KIND = _record(
    landmark_bit="i8",
    stream="i8",
    **_ints("blocks lasts least most side first_place last_place"),
    **_indices("first_anchor"),
    **_ints("landmark announced"),  # its number among those, or -1
    **_indices("column nearness_column mark_column"),
    **_indices("first_use last_use first_enter last_enter"),  # in `agenda`: the rules to try, those on ticks included
)
CONDITION = _record(stream="i8", probability="f8", **_ints("test wanted subject cells if_true if_false"))
FLAG = _record(stream="i8", chance="f8", **_ints("bit is_wire condition"))
PLACE = _record(**_indices("first_condition last_condition anchor"), cells="i4")  # anchor: a landmark that it lies near
SPAWN = _record(stream="i8", **_ints("kind count first_place last_place finds_room"))
MARK = _record(stream="i8", chance="f8", agreement="f8", **_ints("bit follows until"), on=("u1", LIMITS["kinds"] + 1))
RULE = _record(
    stream="i8",
    health="f8",
    reward="f8",
    scale="f8",
    gives="i8",
    takes="i8",
    sets="i8",
    clears="i8",
    cancellers=("i8", RULE_WORDS),
    **_ints("since until condition becomes succeeds on_object"),
    **_indices("first_spawn last_spawn"),
    **_ints("cause delay first_pending"),  # of an arrival
    starts=("i4", LIMITS["timers"]),
)
SIGHT = _record(offset="i4", forward="i2", sideways="i2")
DRAWING = _record(**_ints("x y kind heading"))

COPY = _record(
    run_seed="i8",
    episode="i8",
    seed="i8",
    appeared="i8",
    flags="i8",
    sets="i8",  # the flags that the rules of this step turn on
    clears="i8",
    **_ints("tick living"),
    **_ints("draw last_draw"),  # the choices of this episode and of the one before, as `compiler.packed` has them
    nearest=("i2", LIMITS["kinds"] + 1),  # scratch space for the observation
    fired=("i8", RULE_WORDS),
)
BODY = _record(
    reward="f8",
    fired=("i8", RULE_WORDS),
    terminated="?",
    truncated="?",
    succeeded="?",
    used="u1",
    **_ints("alive x y heading target claims"),  # claims: whether it would remove or replace the object at `target`
    health="f8",
    items="i8",
    timers=("i4", LIMITS["timers"]),
)
OBJECT = _record(expires="i4", marks="u2", claimant="u2")


class Program(NamedTuple):
    """A compiled world. Each table has a row for each part of its sort, and `settings` has one row."""

    settings: np.ndarray
    kinds: np.ndarray
    conditions: np.ndarray
    places: np.ndarray
    spawns: np.ndarray
    marks: np.ndarray
    flags: np.ndarray
    """The flags, and then the wires. Each wire comes after the wires that it reads."""
    rules: np.ndarray
    agenda: np.ndarray
    """The lists of rule numbers, kind numbers and draws that other tables point to, concatenated."""
    sight: np.ndarray
    """For each heading, the cells around an agent, sorted by distance and then by how far ahead they are."""
    positions: np.ndarray
    """For each of those cells, the entries by which an `objects` observation says that an object is there."""
    drawing: np.ndarray
    """A drawn map's objects, then its starts (kind 0)."""


class State(NamedTuple):
    """All that changes in play. The first axis of each array is the copy."""

    copies: np.ndarray
    bodies: np.ndarray
    actions: np.ndarray
    observations: np.ndarray
    grid: np.ndarray
    """The kind in each cell. A margin of empty cells lets a scan skip bounds checks. An expired object may linger."""
    objects: np.ndarray
    anchors: np.ndarray
    """For each kind of landmark, how many the map started with, then each one's x and y."""
    pending: np.ndarray
    """For each body and each delay, a ring buffer with an entry per tick: whether its effects are due then."""
