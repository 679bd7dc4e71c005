"""Finds a body's way, on the map of blocked cells that it remembers."""

from __future__ import annotations

from functools import cache
from itertools import permutations

import numpy as np

from baselines.walking.perception import NONE, east, south, uniform
from berry_gym.jit import Record, compiled, entry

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


# The first step to the closest thing on a whole map.


@entry
def chase(
    grid: np.ndarray, poses: np.ndarray, is_thing: np.ndarray, compass: bool, search: np.ndarray, actions: np.ndarray
) -> None:
    """Set the action of each body that has a thing to walk to. A pose is x, y and heading."""
    for i in range(len(actions)):
        if not is_thing[grid[poses[i, 1], poses[i, 0]]]:
            direction = _first_step(grid, is_thing, poses[i], search[0], search[1])
            if direction != NONE:
                actions[i] = action_for(compass, poses[i, 2], direction)


@compiled
def _first_step(grid: np.ndarray, is_thing: np.ndarray, pose: np.ndarray, first: np.ndarray, queue: np.ndarray) -> int:
    """By breadth-first search. `first` is all NONE before and after."""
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


# The best order in which to visit a few objects, with the timers that they start.

MOST_STOPS = 3
DISCOUNT = 0.98
"""For a tick of a tour."""
PATIENCE = 0.97
"""For a tick that a timer still runs after it."""
STOP = np.dtype([("x", "i8"), ("y", "i8"), ("chance", "f8"), ("worth", "f8")])
"""The `chance` that it is still there, and its `worth` with no timer running."""
TIMER = np.dtype([("left", "f8"), ("duration", "f8"), ("gain", "f8"), ("ends", "f8")])
"""In ticks, and the reward that it adds in a tick. `ends` is scratch space."""
WALK = np.dtype([("x", "i8"), ("y", "i8"), ("heading", "i8"), ("ticks", "i8")])


@cache
def orders(stops: int) -> np.ndarray:
    return np.array(list(permutations(range(stops), min(stops, MOST_STOPS))))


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
    """Of the best tour, or -1 if it is best to wait. A tour may end at any of its stops.

    `gains[stop, timer]` is what a running timer adds to a stop's worth, and `starts` whether the stop starts it.
    `start` holds the body's `WALK`, and room for another.
    """
    for t in range(len(timers)):
        timers[t].ends = timers[t].left
    best = _still_to_come(timers, 0)
    first = -1
    walk = start[1]
    for n in range(len(tours)):
        start[1] = start[0]
        for t in range(len(timers)):
            timers[t].ends = timers[t].left
        earned = 0.0
        for s in tours[n]:
            _go_and_use(walk, stops[s].x, stops[s].y, compass)
            reward = stops[s].worth
            for t in range(len(timers)):
                reward += gains[s, t] * (walk.ticks <= timers[t].ends)
                if starts[s, t]:
                    timers[t].ends = walk.ticks + timers[t].duration
            earned += DISCOUNT**walk.ticks * stops[s].chance * reward
            value = earned + _still_to_come(timers, walk.ticks)
            if value > best:
                best = value
                first = tours[n, 0]
    return first


@compiled
def _still_to_come(timers: np.ndarray, ticks: int) -> float:
    """What the timers add from this tick on."""
    total = 0.0
    for t in range(len(timers)):
        total += timers[t].gain * (1 - PATIENCE ** max(timers[t].ends - ticks, 0)) / (1 - PATIENCE)
    return DISCOUNT**ticks * total


@compiled
def _go_and_use(walk: Record, x: int, y: int, compass: bool) -> None:
    """If nothing is in the way: ahead, then to the side, then back."""
    right = (walk.heading + 1) % 4
    forward = (x - walk.x) * east(walk.heading) + (y - walk.y) * south(walk.heading)
    sideways = (x - walk.x) * east(right) + (y - walk.y) * south(right)
    turns = 2 if forward < 0 else int(sideways != 0)
    walk.ticks += abs(forward) + abs(sideways) + (0 if compass else turns) + 1
    walk.heading = (walk.heading + (turns if sideways > 0 else 4 - turns)) % 4
    walk.x = x
    walk.y = y
