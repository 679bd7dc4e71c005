"""The actions that a drill or a teacher takes in a scene's corridor."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

import numpy as np

from berry_gym.tasks.parts import Scene

FORWARD, LEFT, RIGHT, USE = range(4)
NORTH, EAST, SOUTH, WEST = range(4)
GAP = 2
"""Empty cells before each object that is reached at a set tick."""
MOST_DRAWN = 4
"""Actions that a drill draws at random at each turn of its way. A learner must also see what other actions do."""


class Cue(NamedTuple):
    action: int
    has_passed: bool = False
    """Whether, after it, a teacher has left the object underfoot."""


def cells_of(scene: Scene) -> list[int]:
    """Of its objects. The agent starts in cell 0, facing east, and there is one more cell after the last."""
    return [(1 + GAP * bool(scene.at)) * n for n in range(1, len(scene.objects) + 1)]


def script_of(scene: Scene, draws: np.random.Generator, hands_over: bool) -> list[Cue]:
    walk = _Walk(cells_of(scene), draws)
    is_drill = scene.who == "drilled" and not hands_over
    for n, (cell, uses) in enumerate(zip(walk.objects, scene.uses, strict=False)):
        way = walk.branch()
        for _ in range(2 * is_drill):
            way.stray(cell + 1)
            way.go_to(cell)
        if not is_drill or (scene.at and len(way.cues) > scene.at[n]):
            way = walk.branch()
            way.go_to(cell)
        if scene.at:
            way.wait_from(len(walk.cues), scene.at[n] - len(way.cues))
        walk = way
        if uses:
            walk.take(USE)
        elif scene.who == "watched":  # A teacher stops, and thinks better of it.
            walk.cues += [Cue(LEFT, True), Cue(RIGHT, True)]
    if scene.uses and not hands_over:
        walk.go_to(walk.objects[-1] + 1)
        if is_drill:
            walk.stray(walk.cell)
        walk.cues += [Cue(LEFT)] * (scene.ticks - len(walk.cues))
    return walk.cues


class _Walk:
    def __init__(self, objects: list[int], draws: np.random.Generator) -> None:
        self.objects = objects
        self.cues: list[Cue] = []
        self.cell = 0
        self._heading = EAST
        self._draws = draws

    def branch(self) -> _Walk:
        other = copy(self)
        other.cues = list(self.cues)
        return other

    def take(self, action: int) -> None:
        self.cues.append(Cue(action))
        self._heading = (self._heading + (action == RIGHT) - (action == LEFT)) % 4
        if action == FORWARD:
            self.cell = max(0, self.cell + (self._heading == EAST) - (self._heading == WEST))

    def stray(self, furthest: int) -> None:
        """It uses no object, and does not go past this cell."""
        for action in self._draws.integers(4, size=self._draws.integers(MOST_DRAWN + 1)).tolist():
            goes_too_far = action == FORWARD and self._heading == EAST and self.cell >= furthest
            if not goes_too_far and not (action == USE and self.cell in self.objects):
                self.take(action)

    def go_to(self, cell: int) -> None:
        while self.cell != cell:
            wanted = EAST if cell > self.cell else WEST
            self.take(FORWARD if self._heading == wanted else LEFT if (self._heading - 1) % 4 == wanted else RIGHT)

    def wait_from(self, place: int, ticks: int) -> None:
        """Puts up to so many ticks before the cue at `place`: an even number, as it turns aside and back."""
        self.cues[place:place] = [Cue(LEFT), Cue(RIGHT)] * (ticks // 2)
