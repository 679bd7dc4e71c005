"""Compiled path finding: on the map that a body remembers, on a whole map, and through several objects in turn."""

from __future__ import annotations

from functools import cache
from itertools import permutations

import numpy as np

from baselines.walking.perception import NONE, east, south, uniform
from berry_gym.jit import Record, compiled, entry

SIDE = 32
"""The width and height of the remembered map, which wraps round."""
TURNS = (0, 1, 3, 2)
"""Ahead, right, left, behind: the order in which equal paths are preferred."""
KEEP_DIRECTION = 0.9
"""The chance that a wandering body keeps its direction."""
MAX_STOPS = 3
"""The number of objects in a tour."""
DISCOUNT = 0.98
"""The discount factor for a tick of a tour."""
TIMER_DISCOUNT = 0.97
"""The discount factor for a tick that a timer still runs after the tour."""
STOP = np.dtype([("x", "i8"), ("y", "i8"), ("chance", "f8"), ("value", "f8")])
"""An object: the `chance` that it is still there, and its `value` with no timer running."""
TIMER = np.dtype([("left", "f8"), ("duration", "f8"), ("gain", "f8"), ("ends", "f8")])
"""A timer: its ticks, and the reward that it adds in a tick. `ends` is scratch space."""
WALK = np.dtype([("x", "i8"), ("y", "i8"), ("heading", "i8"), ("ticks", "i8")])
"""A body's pose, and the ticks since the tour began."""


@compiled
def cell(x: int, y: int) -> int:
    """One number for a position."""
    return (x << 24) + y


@compiled
def _slot(x: int, y: int) -> int:
    """The index of a position in the remembered map. Far positions share one, so the map stores which cell it is."""
    return y % SIDE * SIDE + x % SIDE


@compiled
def _blocks(walls: np.ndarray, x: int, y: int) -> bool:
    return walls[_slot(x, y)] == cell(x, y)


@compiled
def note_cell(walls: np.ndarray, x: int, y: int, blocks: bool) -> None:
    walls[_slot(x, y)] = cell(x, y) if blocks else 0


@compiled
def ticks_to(compass: int, body: Record, x: int, y: int) -> int:
    """The moves and turns that take the body to a cell, if nothing is in the way."""
    dx = x - body.x
    dy = y - body.y
    distance = abs(dx) + abs(dy)
    forward = dx * east(body.heading) + dy * south(body.heading)
    if compass or forward == distance:
        return distance
    return distance + (2 if forward < 0 else 1)


@compiled
def direction_to_goal(walls: np.ndarray, scratch: np.ndarray, body: Record, facing: int) -> int:
    """The first step of a shortest path that nothing known blocks, or NONE."""
    for turn in TURNS:
        direction = (facing + turn) % 4
        gets_closer = (body.goal_x - body.x) * east(direction) + (body.goal_y - body.y) * south(direction) > 0
        if gets_closer and _is_clear(walls, body, direction):
            return direction

    # Breadth first, over a square with the body in its middle.
    first_step = scratch[0]
    queue = scratch[1]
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
    """Whether nothing blocks the L-shaped path to the goal that starts in this direction."""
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
def wander(walls: np.ndarray, body: Record, counters: Record) -> int:
    """A direction for a body with no subgoal. Long straight runs cover more ground than a random walk."""
    is_blocked = _blocks(walls, body.x + east(body.direction), body.y + south(body.direction))
    if uniform(counters) < KEEP_DIRECTION and not is_blocked:
        return body.direction
    side = 1 if uniform(counters) < 0.5 else 3
    for turn in (side, -side, 0):
        direction = (body.direction + turn) % 4
        if not _blocks(walls, body.x + east(direction), body.y + south(direction)):
            return direction
    return (body.direction + 2) % 4


@compiled
def action_for(compass: int, heading: int, direction: int) -> int:
    """The action that moves in this direction, or turns toward it: 0 is forward, 1 left and 2 right."""
    if compass:
        return direction
    if direction == heading:
        return 0
    return 2 if direction == (heading + 1) % 4 else 1


@entry
def chase(
    grid: np.ndarray, poses: np.ndarray, is_thing: np.ndarray, compass: bool, scratch: np.ndarray, actions: np.ndarray
) -> None:
    """Set each body's action to its first step to the closest thing, if it has to walk. A pose is x, y and heading."""
    for i in range(len(actions)):
        if not is_thing[grid[poses[i, 1], poses[i, 0]]]:
            direction = _first_step(grid, is_thing, poses[i], scratch[0], scratch[1])
            if direction != NONE:
                actions[i] = action_for(compass, poses[i, 2], direction)


@compiled
def _first_step(grid: np.ndarray, is_thing: np.ndarray, pose: np.ndarray, first: np.ndarray, queue: np.ndarray) -> int:
    """The direction to the closest thing, by breadth-first search, or NONE. `first` is all NONE before and after."""
    height, width = grid.shape
    queue[0] = pose[1] * width + pose[0]
    first[queue[0]] = 0
    head = 0
    tail = 1
    found = NONE
    while head < tail and found == NONE:
        for turn in TURNS:
            direction = (pose[2] + turn) % 4
            x = queue[head] % width + east(direction)
            y = queue[head] // width + south(direction)
            if found == NONE and 0 <= x < width and 0 <= y < height and first[y * width + x] == NONE:
                step = direction if head == 0 else first[queue[head]]
                if is_thing[grid[y, x]]:
                    found = step
                elif not grid[y, x]:
                    first[y * width + x] = step
                    queue[tail] = y * width + x
                    tail += 1
        head += 1
    for n in range(tail):
        first[queue[n]] = NONE
    return found


@cache
def orders(stops: int) -> np.ndarray:
    """[tour, stop]: every order in which to visit up to MAX_STOPS out of `stops` objects."""
    return np.array(list(permutations(range(stops), min(stops, MAX_STOPS))))


@entry
def first_stop(
    start: np.ndarray,
    compass: bool,
    tours: np.ndarray,
    stops: np.ndarray,
    timers: np.ndarray,
    gains: np.ndarray,
    starts: np.ndarray,
) -> int:
    """The first stop of the best tour, or NONE if it is best to wait. A tour may end at any of its stops.

    `gains[stop, timer]` is what a running timer adds to a stop's value, and `starts` whether the stop starts it.
    `start` holds the body's `WALK`, and room for another.
    """
    for t in range(len(timers)):
        timers[t].ends = timers[t].left
    best = _timers_value(timers, 0)
    first = NONE
    walk = start[1]
    for n in range(len(tours)):
        start[1] = start[0]
        for t in range(len(timers)):
            timers[t].ends = timers[t].left
        earned = 0.0
        for s in tours[n]:
            _go_and_use(walk, stops[s].x, stops[s].y, compass)
            reward = stops[s].value
            for t in range(len(timers)):
                reward += gains[s, t] * (walk.ticks <= timers[t].ends)
                if starts[s, t]:
                    timers[t].ends = walk.ticks + timers[t].duration
            earned += DISCOUNT**walk.ticks * stops[s].chance * reward
            value = earned + _timers_value(timers, walk.ticks)
            if value > best:
                best = value
                first = tours[n, 0]
    return first


@compiled
def _timers_value(timers: np.ndarray, ticks: int) -> float:
    """What the timers add from this tick on."""
    total = 0.0
    for t in range(len(timers)):
        total += timers[t].gain * (1 - TIMER_DISCOUNT ** max(timers[t].ends - ticks, 0)) / (1 - TIMER_DISCOUNT)
    return DISCOUNT**ticks * total


@compiled
def _go_and_use(walk: Record, x: int, y: int, compass: bool) -> None:
    """Move `walk` to a cell and use it, as if nothing were in the way: ahead, then to the side, then back."""
    right = (walk.heading + 1) % 4
    forward = (x - walk.x) * east(walk.heading) + (y - walk.y) * south(walk.heading)
    sideways = (x - walk.x) * east(right) + (y - walk.y) * south(right)
    turns = 2 if forward < 0 else int(sideways != 0)
    walk.ticks += abs(forward) + abs(sideways) + (0 if compass else turns) + 1
    walk.heading = (walk.heading + (turns if sideways > 0 else 4 - turns)) % 4
    walk.x = x
    walk.y = y
