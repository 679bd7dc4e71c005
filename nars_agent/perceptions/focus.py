"""The default vocabulary: what an object is and where it is are separate events, `{key}` and `[ahead]`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

from berry_gym import Scene
from nars_agent.perception import Lesson
from nars_agent.perceptions.body import HERE, SIDES, Body, Cell
from nars_agent.perceptions.objects import OneAtATime, Wording
from nars_agent.perceptions.tracking import TrackedScene, cell_of, track
from nars_agent.perceptions.words import ANYTHING, Name, subsets
from nars_agent.terms import atom

FAMILIES = ("direction", "reached", "blocked", "contexts", "status", "orientation", "distance", "change")
_REACHED, _FACING = "[reached]", "[facing]"
_FAR = 3  # `distance` counts cells up to this many.


class Focus(OneAtATime):
    def __init__(self, body: Body, families: Collection[str], view_radius: int | None) -> None:
        super().__init__(body, families, view_radius)
        self._places: dict[object, str] = {}

    def decode(self, observation: Any, before: Scene | None, action: int | None) -> Scene:
        scene = super().decode(observation, before, action)
        if "change" in self.families:
            return track(before, None if action is None else self.body.motions[action], scene)
        return scene

    def lessons(self, before: Scene, action: int, after: Scene) -> Sequence[Lesson]:
        motion = self.body.motions[action]
        still_there = set(map(cell_of, after.objects))
        found = []
        for cell, place, wording, _ in self._view(before):
            if cell == motion.target:
                found.append(Lesson(self._contacts(wording, place), self._gained(before, after), exact=True))
            now = motion.moves(cell, before.blocked)
            if now == HERE or now in still_there:
                bumped = motion.walks and now == cell
                found.append(Lesson((place,), (self._place(now, after),), decisive=False, exact=bumped))
        return list(dict.fromkeys(found))

    def places(self) -> set[str]:
        cells = [(f, s) for f in range(-_FAR, _FAR + 1) for s in range(-_FAR, _FAR + 1)]
        headings = ("north", "east", "south", "west") if "orientation" in self.families else (None,)
        changes = (None, "new", "closer", "further") if "change" in self.families else (None,)
        return {self._place_term(*case) for case in product(cells, subsets(list(SIDES.values())), headings, changes)}

    def term(self, name: Name) -> str:
        word = self.words.of(name)
        return f"{{{word}}}" if name.kind in (*self.body.kinds, ANYTHING) else word

    def at(self, name: Name, place: str | None) -> list[str]:
        return [self.term(name), place] if place else [self.term(name)]

    def _beliefs(self, wording: Wording, place: str, within_reach: bool) -> list[str]:
        contacts = self._contacts(wording, place) if within_reach else ()
        return [*wording.status, *wording.given_status, *map(self.term, wording.names), place, *contacts]

    def _approach(self, wording: Wording) -> str:
        return _REACHED if self._uses else _FACING

    def _place(self, cell: Cell, scene: Scene) -> str:
        heading = scene.heading if "orientation" in self.families else None
        case = (cell, scene.blocked, heading, scene.changes.get(cell) if isinstance(scene, TrackedScene) else None)
        if case not in self._places:
            self._places[case] = self._place_term(*case)
        return self._places[case]

    def _place_term(self, cell: Cell, blocked: frozenset[str], heading: str | None, change: str | None) -> str:
        forward, sideways = cell
        if cell == HERE:
            return _REACHED if "reached" in self.families else "[somewhere]"
        side = "leftward" if sideways < 0 else "rightward" if sideways > 0 else ""
        depth = "ahead" if forward > 0 else "behind" if forward < 0 else ""
        in_the_way = [SIDES[way] for way in SIDES if way[0] * forward + way[1] * sideways > 0 and way != cell]
        shut = [way for way in in_the_way if way in blocked and "blocked" in self.families]
        if cell in self._targets:
            words = ["facing"] if self._turns else [depth or side, "adjacent"]
        elif not self._turns:
            words = [depth, side, "blocked" if shut and shut == in_the_way else f"no_{shut[0]}" if shut else ""]
        elif (first := "ahead" if forward > 0 else side.removesuffix("ward")) in shut:
            # More than the rough direction matters only when there is something to walk around.
            second = side.removesuffix("ward") if first == "ahead" else "ahead"
            words = [depth if forward > 0 else "", side, "cornered" if second in blocked else "blocked"]
        elif not side and shut:
            words = [depth, "blocked", *(f"no_{way}" for way in ("left", "right") if way in blocked)][:3]
        else:
            words = [depth if forward > 0 else side or depth]
        if "direction" not in self.families:
            words = ["blocked" if shut else "somewhere"]
        if "distance" in self.families and cell not in self._targets:
            words.append(f"f{min(abs(forward), _FAR)}s{min(abs(sideways), _FAR)}")
        if cell not in self._targets:
            words += [heading or "", change or ""]
        return f"[{atom(*filter(None, words))}]"
