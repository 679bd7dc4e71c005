"""Finds a body's way, on the map of blocked cells that it remembers."""

from __future__ import annotations

import numpy as np

from baselines.walking.perception import east, south
from baselines.walking.records import NONE, uniform
from berry_gym.jit import Record, compiled

SIDE = 32
"""Of the remembered map, which wraps round."""
TURNS = (0, 1, 3, 2)
"""Ahead, right, left, behind: the order in which equal ways are preferred."""
_KEEPS_ON = 0.9
"""The chance that a wandering body keeps its direction."""


@compiled
def cell(x: int, y: int) -> int:
    return (x << 24) + y


@compiled
def _slot(x: int, y: int) -> int:
    return y % SIDE * SIDE + x % SIDE


@compiled
def _blocks(walls: np.ndarray, x: int, y: int) -> bool:
    return walls[_slot(x, y)] == cell(x, y)


@compiled
def note_cell(walls: np.ndarray, x: int, y: int, blocks: bool) -> None:
    walls[_slot(x, y)] = cell(x, y) if blocks else 0


@compiled
def ticks_to(compass: int, body: Record, x: int, y: int) -> int:
    """If nothing is in the way."""
    dx = x - body.x
    dy = y - body.y
    distance = abs(dx) + abs(dy)
    forward = dx * east(body.heading) + dy * south(body.heading)
    if compass or forward == distance:
        return distance
    return distance + (2 if forward < 0 else 1)


@compiled
def way_to_goal(walls: np.ndarray, search: np.ndarray, body: Record, facing: int) -> int:
    """The first step of a shortest way that nothing known blocks, or NONE. `search` is scratch space."""
    for turn in TURNS:
        direction = (facing + turn) % 4
        nears = (body.goal_x - body.x) * east(direction) + (body.goal_y - body.y) * south(direction) > 0
        if nears and _is_clear(walls, body, direction):
            return direction

    # Breadth first, over a square with the body in its middle.
    first_step = search[0]
    queue = search[1]
    middle = SIDE // 2
    for slot in range(SIDE * SIDE):
        first_step[slot] = NONE
    queue[0] = _slot(middle, middle)
    head = 0
    tail = 1
    while head < tail:
        for turn in TURNS:
            direction = (facing + turn) % 4
            step = direction if head == 0 else first_step[queue[head]]
            column = queue[head] % SIDE + east(direction)
            row = queue[head] // SIDE + south(direction)
            x = body.x + column - middle
            y = body.y + row - middle
            if x == body.goal_x and y == body.goal_y:
                return step
            slot = _slot(column, row)
            is_new = 0 <= column < SIDE and 0 <= row < SIDE and first_step[slot] == NONE and slot != queue[0]
            if is_new and not _blocks(walls, x, y):
                first_step[slot] = step
                queue[tail] = slot
                tail += 1
        head += 1
    return NONE


@compiled
def _is_clear(walls: np.ndarray, body: Record, direction: int) -> bool:
    """Of the way that goes in this direction until it is level with the goal, and then turns to it."""
    x = body.x
    y = body.y
    while True:
        if y == body.goal_y or (east(direction) and x != body.goal_x):
            x += 1 if body.goal_x > x else -1
        else:
            y += 1 if body.goal_y > y else -1
        if x == body.goal_x and y == body.goal_y:
            return True
        if _blocks(walls, x, y):
            return False


@compiled
def wander(walls: np.ndarray, body: Record, tally: Record) -> int:
    """Long straight runs, which cover more ground than a random walk."""
    if uniform(tally) < _KEEPS_ON and not _blocks(walls, body.x + east(body.direction), body.y + south(body.direction)):
        return body.direction
    turn = 1 if uniform(tally) < 0.5 else 3
    for way in (turn, -turn, 0):
        direction = (body.direction + way) % 4
        if not _blocks(walls, body.x + east(direction), body.y + south(direction)):
            return direction
    return (body.direction + 2) % 4


@compiled
def action_for(compass: int, heading: int, direction: int) -> int:
    if compass:
        return direction
    if direction == heading:
        return 0
    return 2 if direction == (heading + 1) % 4 else 1
