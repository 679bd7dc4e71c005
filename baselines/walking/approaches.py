"""The shortest ways to the nearest objects of each kind, on many whole maps at once."""

from __future__ import annotations

import numpy as np

from baselines.walking.perception import east, south
from baselines.walking.records import NONE
from berry_gym.jit import compiled, entry

LEFT, RIGHT = 1, 2


@entry
def approach(
    grids: np.ndarray,
    poses: np.ndarray,
    blocks: np.ndarray,
    acts: np.ndarray,
    compass: bool,
    search: np.ndarray,
    actions: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Fill `actions[map, act, rank]` with the way to the object that is so near, and its use; and `lengths`, from 0.

    `acts[kind]` has the numbers of its use and of walking into it, or NONE. A way leads over no kind that `blocks`.
    """
    _, height, width = grids.shape
    came_from = search[0]
    came_by = search[1]
    queue = search[2]
    taken = search[3]
    for n in range(len(grids)):
        for node in range(4 * height * width):
            came_from[node] = NONE
            taken[node] = 0
        start = 4 * (poses[n, 1] * width + poses[n, 0]) + poses[n, 2]
        came_from[start] = start
        queue[0] = start
        head = 0
        tail = 1
        while head < tail:
            node = queue[head]
            head += 1
            cell, heading = divmod(node, 4)
            y, x = divmod(cell, width)
            if acts[grids[n, y, x], 0] != NONE and not taken[4 * cell]:
                taken[4 * cell] = 1
                act = acts[grids[n, y, x], 0]
                _write(came_from, came_by, node, 3 + compass, actions[n, act], lengths[n, act])
            for action in range(3 + compass):
                if compass or action == 0:
                    direction = action if compass else heading
                    to_x = x + east(direction)
                    to_y = y + south(direction)
                    if not (0 <= to_x < width and 0 <= to_y < height):
                        continue
                    following = 4 * (to_y * width + to_x) + heading
                    act = acts[grids[n, to_y, to_x], 1]
                    if act != NONE and not taken[following - heading + 1]:
                        taken[following - heading + 1] = 1
                        _write(came_from, came_by, node, action, actions[n, act], lengths[n, act])
                    if blocks[grids[n, to_y, to_x]]:
                        continue
                else:
                    following = 4 * cell + (heading + (1 if action == RIGHT else 3)) % 4
                if came_from[following] == NONE:
                    came_from[following] = node
                    came_by[following] = action
                    queue[tail] = following
                    tail += 1


@compiled
def _write(
    came_from: np.ndarray, came_by: np.ndarray, end: int, last: int, ways: np.ndarray, lengths: np.ndarray
) -> None:
    """Into the first free rank, if there is one and the way fits."""
    length = 1
    node = end
    while came_from[node] != node:
        node = came_from[node]
        length += 1
    for rank in range(len(lengths)):
        if lengths[rank] == 0 and length <= ways.shape[1]:
            lengths[rank] = length
            ways[rank, length - 1] = last
            node = end
            for step in range(length - 2, -1, -1):
                ways[rank, step] = came_by[node]
                node = came_from[node]
            return
