"""The vocabulary of NARCA's manual: everything in view at once."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from berry_gym import Scene, Sighting
from nars_agent.perception import Lesson, Percept
from nars_agent.perceptions.body import Body
from nars_agent.perceptions.tracking import TrackedScene, cell_of, track, within
from nars_agent.terms import atom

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
