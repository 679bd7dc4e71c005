"""The best order in which to visit a few objects, with the timers that they start."""

from __future__ import annotations

from functools import cache
from itertools import permutations

import numpy as np

from baselines.walking.perception import east, south
from berry_gym.jit import Record, compiled, entry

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
