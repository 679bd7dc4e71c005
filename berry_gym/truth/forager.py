"""The scripted forager, whose logs are confounded on purpose."""

from __future__ import annotations

import random
from typing import Any

from berry_gym.engine.legend import STEPS
from berry_gym.engine.mistakes import FORAGER_BASE_CHANCE, check_temptations
from berry_gym.engine.reading import Act
from berry_gym.engine.view import Object, View
from berry_gym.truth.data import within_reach


class Forager:
    """Walks from object to object. At each chance it uses one 9 times in 10, but 1 time in 10 if it has a smell.

    Where marks tempt it, hidden or not, it uses an object 1 time in 20, and each of the object's marks adds to that.
    """

    AVOIDS = "smell"

    def __init__(self, view: View, seed: int) -> None:
        check_temptations(view.world)  # A stored world has skipped it.
        self._view, self._draws = view, random.Random(seed)
        self._passed: dict[int, set[Object]] = {}
        self._tempting = [mark for mark in view.world.marks if mark.tempts is not None]
        self.heeds = [self.AVOIDS, *(mark.name for mark in self._tempting)]

    def _chance(self, thing: Object) -> float:
        if tempting := [mark for mark in self._tempting if thing.kind in mark.on]:
            return FORAGER_BASE_CHANCE + sum(mark.tempts or 0 for mark in tempting if mark.name in thing.marks)
        return 0.1 if self.AVOIDS in thing.marks else 0.9

    def __call__(self, observation: Any, body: int = 0) -> int:
        view, me, draws = self._view, self._view.body(body), self._draws
        acts, objects = view.reading().acts, {(thing.x, thing.y): thing for thing in view.objects()}
        usable = [thing for thing in objects.values() if any(act.kind == thing.kind for act in acts)]
        passed = self._passed.setdefault(body, set())
        passed.intersection_update(usable if view.tick else ())
        if passed.issuperset(usable):  # it comes back to what lasts, such as a bench
            passed -= {thing for thing in usable if thing.lasts_for_ever}
        walks = list(range(len(view.legend.actions) - 1))
        for cell, enters, action in within_reach(view.legend, me):
            if cell in objects and Act(objects[cell].kind, enters) in acts:
                passed.add(objects[cell])
                if draws.random() < self._chance(objects[cell]):
                    return action
                walks = [walk for walk in walks if walk != action]
        waiting = [thing for thing in usable if thing not in passed]
        target = min(waiting, key=lambda thing: abs(thing.x - me.x) + abs(thing.y - me.y), default=None)
        blocked = {cell for cell, thing in objects.items() if thing.kind not in view.legend.things and thing != target}
        if self._tempting:  # A second row of an object that it has left would tie the marks to each other.
            blocked |= {(thing.x, thing.y) for thing in passed}
        width, height = view.world.size
        cells = {way: (me.x + dx, me.y + dy) for way, (dx, dy) in enumerate(STEPS)}
        ways = [way for way, (x, y) in cells.items() if 0 <= x < width and 0 <= y < height and (x, y) not in blocked]
        # It does not linger on what it left, which would repeat the row; and stumbling gets it round what blocks.
        if target and (me.x, me.y) not in objects and draws.random() > 0.1:
            closer = [w for w in ways if STEPS[w][0] * (target.x - me.x) + STEPS[w][1] * (target.y - me.y) > 0]
            ways = closer or ways
        elif (me.x, me.y) not in objects:
            ways = draws.sample(ways, min(1, len(ways)))
        if view.legend.movement == "turn":
            ways = [0 if me.heading in ways else 1 if (me.heading - 1) % 4 in ways else 2]
        return draws.choice([way for way in ways if way in walks] or walks or [0])
