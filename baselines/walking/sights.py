"""An observation shows the nearest object of each kind. This remembers the others, and where to look out for more."""

from __future__ import annotations

from typing import NamedTuple

from baselines.walking.errands import MEMORY, RANGE
from baselines.walking.observer import Situation

LONGEST_PATROL = 32
"""Ticks. If nothing has turned up by then, the body wanders."""
LEG = 8
"""The most ticks from one corner of a patrol to the next."""
CORNERS = ((-1, -1), (1, -1), (1, 1), (-1, 1))


class Sight(NamedTuple):
    kind: str
    x: int
    y: int
    contexts: Situation


class Pose(NamedTuple):
    """In the body's own coordinates, and by its own clock."""

    x: int
    y: int
    heading: int
    tick: int

    def cells_to(self, x: int, y: int) -> int:
        return abs(x - self.x) + abs(y - self.y)


class Sights:
    """Of one body in one episode."""

    def __init__(self, vision: int, pose: Pose) -> None:
        self.pose = pose
        self.last_seen: dict[Sight, int] = {}
        self._vision = vision
        self._xs = {pose.x}
        self._ys = {pose.y}
        self._patrolled = 0
        self._corner = 0
        self._turns_at = 0

    def update(self, pose: Pose, nearest: list[Sight]) -> bool:
        """An object has gone if it would have been the nearest. Returns whether any has come or gone."""
        self.pose = pose
        clear_up_to = {each.kind: pose.cells_to(each.x, each.y) for each in nearest}
        cells = {(each.x, each.y) for each in nearest}
        before = self.last_seen
        self.last_seen = dict.fromkeys(nearest, pose.tick)
        for sight, tick in before.items():
            may_be_there = clear_up_to.get(sight.kind, self._vision + 1) <= pose.cells_to(sight.x, sight.y) <= RANGE
            if may_be_there and pose.tick - tick <= MEMORY and (sight.x, sight.y) not in cells:
                self.last_seen[sight] = tick
        self._xs.update(x for x, _ in cells)
        self._ys.update(y for _, y in cells)
        return self.last_seen.keys() != before.keys()

    def end_patrol(self) -> None:
        self._patrolled = 0

    def patrol(self) -> tuple[int, int] | None:
        """Where to go with nothing to do: round the middle of what it has seen, if most of that shows from there."""
        west, east, north, south = min(self._xs), max(self._xs), min(self._ys), max(self._ys)
        if self._patrolled >= LONGEST_PATROL or max(east - west, south - north) > 2 * self._vision:
            return None
        corners = [((west + east) // 2 + dx, (north + south) // 2 + dy) for dx, dy in CORNERS]
        if not self._patrolled:
            self._corner = min(range(4), key=lambda n: self.pose.cells_to(*corners[n]))
            self._turns_at = self.pose.cells_to(*corners[self._corner]) + LEG
        if not self.pose.cells_to(*corners[self._corner]) or self._patrolled >= self._turns_at:
            self._corner = (self._corner + 1) % 4
            self._turns_at = self._patrolled + LEG
        self._patrolled += 1
        return corners[self._corner]
