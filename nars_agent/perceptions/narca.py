"""NARCA's sentences, one object at a time: `<{key} --> [ahead]>`, and leftward, rightward, closer and reached.

From these ONA induces rules about any object, and chains them to what it has learned of one that is reached:

    <(<{$1} --> [leftward]> &/ ^move_forwards) =/> <{$1} --> [closer]>>.
    <<{$1} --> [closer]> =/> <{$1} --> [reached]>>.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Any

from berry_gym import Scene, Sighting
from nars_agent.narsese import atom
from nars_agent.perceptions.body import HERE, SIDES, Body, Cell, Motion, TrackedScene, cell_of, track, within
from nars_agent.perceptions.objects import OneAtATime, Spoken, Wording
from nars_agent.perceptions.protocol import Lesson, Percept, Sequel
from nars_agent.perceptions.words import Name, subsets

FAMILIES_NARCA = ("closer", "blocked", "contexts", "status")
REACHED = "[reached]"
CLOSER = "[closer]"
_DIRECTIONS = ("[ahead]", "[leftward]", "[rightward]")
_IN_FRONT: Cell = (1, 0)


class Narca(OneAtATime):
    def lessons(self, before: Scene, action: int, after: Scene) -> Sequence[Lesson]:
        motion = self.body.motions[action]
        still_there = set(map(cell_of, after.objects))
        found: list[Lesson] = []
        for spoken in self._view(before):
            now = motion.moves(spoken.cell, before.blocked)
            if spoken.cell == motion.target:
                found += self._of_contact(spoken, motion, self._gained(before, after))
            if spoken.place != REACHED and (now == HERE or now in still_there):
                found += self._of_moving(spoken, motion, now, after)
        return list(dict.fromkeys(found))

    def came_closer(self, before: Scene, action: int, after: Scene) -> list[str]:
        """ONA hears these in the lessons of a step, and not in the next question."""
        lessons = self.lessons(before, action, after)
        return [result for lesson in lessons for result in lesson.after if CLOSER in result]

    def places(self) -> set[str]:
        cells = [cell for cell in product(range(-2, 3), range(-2, 3)) if cell != HERE]
        places = {self._direction(cell, blocked) for cell in cells for blocked in subsets(list(SIDES.values()))}
        places.update([REACHED, CLOSER] if "closer" in self.families else [REACHED])
        return places

    def term(self, name: Name) -> str:
        """Even a class is in braces, or it would not match ONA's rules about `{$1}`."""
        return f"{{{self.words.of(name)}}}"

    def at(self, name: Name, place: str | None) -> list[str]:
        """Contexts are an event of their own, `{blue.near_water}`, so that ONA has few names to learn to walk to."""
        contexts = [self.term(name._replace(excepted=False))] if name.contexts else []
        return [*contexts, _is_narca(self._subject(name), place or REACHED)]

    def _subject(self, name: Name) -> str:
        return self.term(name._replace(contexts=frozenset()))

    def _beliefs(self, wording: Wording, place: str, within_reach: bool) -> list[str]:
        events = [event for name in wording.names for event in self.at(name, place)]
        contacts = self._contacts(wording, place) if place == REACHED else ()
        return [*wording.status, *wording.given_status, *events, *contacts]

    def _approach(self, wording: Wording) -> str:
        return _is_narca(self._subject(wording.name), REACHED)

    def _touches(self, kind: str, cell: Cell) -> tuple[int, ...]:
        touches = super()._touches(kind, cell)
        if kind in self.body.things and cell != HERE:
            return tuple(action for action in touches if self.body.motions[action].walks)
        return touches

    def _of_contact(self, spoken: Spoken, motion: Motion, gained: tuple[str, ...]) -> Iterator[Lesson]:
        contacts = self._contacts(spoken.wording, REACHED)
        if spoken.place == REACHED:
            yield Lesson(contacts, gained, exact=True)
        elif motion.walks:
            yield Sequel(contacts, gained)

    def _of_moving(self, spoken: Spoken, motion: Motion, now: Cell, after: Scene) -> Iterator[Lesson]:
        place = self._place(now, after)
        came_closer = "closer" in self.families and _distance(now) < _distance(spoken.cell)
        results = self._results(spoken, motion, place, came_closer)
        in_vain = motion.walks and _distance(now) >= _distance(spoken.cell)
        for name in map(self._subject, spoken.wording.names):
            if came_closer and place == REACHED:
                yield Sequel((_is_narca(name, CLOSER),), (_is_narca(name, REACHED),), decisive=False)
            said = tuple(_is_narca(name, result) for result in results)
            yield Lesson((_is_narca(name, spoken.place),), said, decisive=False, exact=in_vain)

    def _results(self, spoken: Spoken, motion: Motion, place: str, came_closer: bool) -> list[str]:
        """Only the manual's five properties are results. Told of every change of place, ONA turns to and fro."""
        if place == REACHED:
            return [CLOSER, REACHED] if came_closer else [REACHED]
        if came_closer:
            return [CLOSER]
        # Nor is it told of a step back, or of leaving a place from which one move brings the object closer.
        steps_back = motion.walks and motion.target is not None and _dot(motion.target, spoken.cell) < 0
        leaves_the_way = "closer" in self.families and spoken.place in _DIRECTIONS
        return [place] if place in _DIRECTIONS and not (steps_back or leaves_the_way) else []

    def _place(self, cell: Cell, scene: Scene) -> str:
        # MiniGrid's actions work on the cell in front, so an object that cannot be walked onto is reached there.
        at_hand = not self._uses and cell == _IN_FRONT and "ahead" in scene.blocked
        return REACHED if cell == HERE or at_hand else self._direction(cell, scene.blocked)

    def _direction(self, cell: Cell, blocked: frozenset[str]) -> str:
        forward, sideways = cell
        side = "left" if sideways < 0 else "right" if sideways > 0 else None
        depth = "ahead" if forward > 0 else "behind" if forward < 0 else None
        if "blocked" not in self.families or cell in self._targets:
            blocked = frozenset()
        toward = [f"{side}ward"] if side else []
        if self._turns:
            words = (toward or ["ahead"]) if forward > 0 else ["behind", *toward]
            first, second = ("ahead", side) if forward > 0 else (side, "ahead")
        else:
            words = toward or [depth or ""]
            first, second = (side, depth) if side else (depth, None)
            if first in blocked and second:
                words = [second, *words]
        if first in blocked:
            words.append("cornered" if second in blocked else "blocked")
        return f"[{'.'.join(filter(None, words))}]"


def _is_narca(name: str, place: str) -> str:
    return f"<{name} --> {place}>"


def _distance(cell: Cell) -> int:
    return abs(cell[0]) + abs(cell[1])


def _dot(one: Cell, other: Cell) -> int:
    return one[0] * other[0] + one[1] * other[1]


# The vocabulary of NARCA's manual: everything in view at once.

FAMILIES = ("orientation", "direction", "distance", "change", "reached", "labels")
_PROPERTIES = {
    "direction": ("ahead", "leftward", "rightward"),
    "change": ("new", "gone", "closer", "further"),
    "reached": ("reached",),
}
_LABELS = 8  # Nested in pairs, no more fit into the condition of a rule.


class Panorama:
    def __init__(self, body: Body, families: Collection[str], view_radius: int | None) -> None:
        self.body, self.families, self._radius = body, families, view_radius

    def decode(self, observation: Any, before: Scene | None, action: int | None) -> TrackedScene:
        scene = within(self.body.decode(observation, before), self._radius)
        return track(before, None if action is None else self.body.motions[action], scene)

    def percepts(self, scene: TrackedScene) -> Sequence[Percept]:
        return [Percept(self._beliefs(scene))]

    def lessons(self, before: TrackedScene, action: int, after: TrackedScene) -> Sequence[Lesson]:
        return [Lesson(self._beliefs(before), self._beliefs(after))]

    def vocabulary(self) -> Iterator[str]:
        """With compact labels one by one, though they are said together."""
        if "orientation" in self.families:
            yield from map(_orientation, ("north", "east", "south", "west"))
        reach = self.body.vision if self._radius is None else min(self._radius, self.body.vision)
        cells = [(f, s) for f in range(reach + 1) for s in range(f - reach, reach - f + 1)]
        for kind in self.body.kinds:
            yield from (_is(kind, word) for name in _PROPERTIES if name in self.families for word in _PROPERTIES[name])
            for seen in (Sighting(kind, *cell) for cell in cells):
                yield from _distances(seen) if "distance" in self.families and seen.distance else ()
                yield from [_label(seen)] if "labels" in self.families else ()

    def _beliefs(self, scene: TrackedScene) -> tuple[str, ...]:
        said = [_orientation(scene.heading)] if "orientation" in self.families and scene.heading else []
        for seen in scene.objects:
            if "direction" in self.families and seen.forward > 0:
                said.append(_is(seen.kind, ("ahead", "rightward", "leftward")[_sign(seen.sideways)]))
            if "distance" in self.families and seen.forward >= 0 and seen.distance:
                said += _distances(seen)
            if "change" in self.families and cell_of(seen) in scene.changes:
                said.append(_is(seen.kind, scene.changes[cell_of(seen)]))
        if "change" in self.families:
            said += [_is(kind, "gone") for kind in scene.gone]
        if "reached" in self.families:
            underfoot = [seen.kind for seen in scene.objects if not seen.distance]
            said += [_is(kind, "reached") for kind in (*underfoot, scene.walked_into) if kind]
        if "labels" in self.families:
            nearest = list(dict.fromkeys(_label(seen) for seen in scene.objects if seen.forward >= 0))[:_LABELS]
            if nearest:
                said.append(_together(sorted(nearest, key=lambda label: ("LAR".index(label[0]), label))))
        return tuple(dict.fromkeys(said))


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def _orientation(heading: str) -> str:
    return f"<{{SELF}} --> [orient-{heading}]>"


def _is(kind: str, word: str) -> str:
    return f"<{{{atom(kind)}}} --> [{word}]>"


def _distances(seen: Sighting) -> list[str]:
    sideways = f"{('', 'R', 'L')[_sign(seen.sideways)]}{abs(seen.sideways)}"
    name = atom(seen.kind)
    return [f"<({{{name}}} * {seen.forward}) --> delta_forward>", f"<({{{name}}} * {sideways}) --> delta_sideways>"]


def _label(seen: Sighting) -> str:
    start = "ARL"[_sign(seen.sideways)] + seen.kind
    return atom(start, str(seen.distance)) if seen.kind[-1].isdigit() else atom(f"{start}{seen.distance}")


def _together(labels: list[str]) -> str:
    """The manual writes `&|`, which ONA would read as an intersection."""
    half = len(labels) // 2
    return f"({_together(labels[:half])} && {_together(labels[half:])})" if half else labels[0]
