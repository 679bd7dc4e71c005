"""The first step to the closest thing on a whole map."""

from __future__ import annotations

import numpy as np

from baselines.walking.perception import east, south
from baselines.walking.records import NONE
from baselines.walking.routes import TURNS, action_for
from berry_gym.jit import compiled, entry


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
