"""The `manual` and `compact` presets: the sentences of NARCA's manual, about everything in view at once."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from berry_gym import Sighting
from nars_agent.narsese import Atom, Compound, Term, atom, inheritance, instance, memoized, property_of
from nars_agent.perceptions import GridEncoder, Lesson, Percept
from nars_agent.perceptions.grid import HEADINGS, GridSpec, TrackedScene, cell_of

_PROPERTIES = {
    "direction": ("ahead", "leftward", "rightward"),
    "change": ("new", "gone", "closer", "further"),
    "reached": ("reached",),
}
_DIRECTIONS = {"L": "leftward", "A": "ahead", "R": "rightward"}
_LABEL = re.compile(r"[LAR]([a-z]\w*?)\.?\d+")
_MAX_LABELS = 8  # Nested in pairs, no more fit into the condition of a rule.


class ManualEncoder(GridEncoder):
    FAMILIES = ("orientation", "direction", "distance", "change", "reached", "labels")
    needs_every_object = True
    revises_given_rules = False

    def __init__(self, grid: GridSpec, families: Collection[str], view_radius: int | None) -> None:
        super().__init__(grid, families, view_radius)
        self.says_labels = "labels" in families
        self._tracks_objects = True

    def percepts(self, scene: TrackedScene) -> Sequence[Percept[Term]]:
        return [Percept(self._beliefs(scene))]

    def lessons(self, before: TrackedScene, action: int, after: TrackedScene) -> Sequence[Lesson[Term]]:
        return [Lesson(self._beliefs(before), self._beliefs(after))]

    def vocabulary(self) -> Iterator[Term]:
        """Every belief. Compact labels are listed one by one, though they are said together."""
        if "orientation" in self.families:
            yield from map(_orientation, HEADINGS)
        words = [word for family in self.families for word in _PROPERTIES.get(family, ())]
        reach = self.grid.vision if self.radius is None else min(self.radius, self.grid.vision)
        cells = [(ahead, right) for ahead in range(reach + 1) for right in range(ahead - reach, reach - ahead + 1)]
        for kind in self.grid.kinds:
            yield from (_statement(kind, word) for word in words)
            for seen in (Sighting(kind, *cell) for cell in cells):
                if "distance" in self.families and seen.distance:
                    yield from _distances(seen)
                if self.says_labels:
                    yield _label(seen)

    def _beliefs(self, scene: TrackedScene) -> tuple[Term, ...]:
        said = [_orientation(scene.heading)] if "orientation" in self.families and scene.heading else []
        for seen in scene.objects:
            if "direction" in self.families and seen.forward > 0:
                said.append(_statement(seen.kind, _DIRECTIONS[_side(seen)]))
            if "distance" in self.families and seen.forward >= 0 and seen.distance:
                said += _distances(seen)
            if "change" in self.families and cell_of(seen) in scene.changes:
                said.append(_statement(seen.kind, scene.changes[cell_of(seen)]))
        if "change" in self.families:
            said += [_statement(kind, "gone") for kind in scene.gone]
        if "reached" in self.families:
            underfoot = [seen.kind for seen in scene.objects if not seen.distance]
            said += [_statement(kind, "reached") for kind in (*underfoot, scene.walked_into) if kind]
        if self.says_labels:
            nearest = list(dict.fromkeys(_label(seen) for seen in scene.objects if seen.forward >= 0))[:_MAX_LABELS]
            if nearest:
                said.append(_conjunction(*sorted(nearest, key=lambda label: ("LAR".index(label[0]), label))))
        return tuple(dict.fromkeys(said))


def is_label(term: Term, kinds: Collection[str]) -> bool:
    """Whether a word that the user wrote is a compact label, such as `Lwall1`, of one of these kinds."""
    found = _LABEL.fullmatch(term) if isinstance(term, Atom) else None
    return found is not None and found[1] in kinds


def presets_for(term: Term) -> tuple[str, ...]:
    """The presets that say or translate one of the manual's statements. Empty for any other term."""
    match term:
        case Compound("-->", (_, Compound("[", ("ahead" | "leftward" | "rightward" | "reached",)))):
            return "manual", "narca", "default"
        case Compound("-->", (_, Compound("[", ("closer",)))):
            return "narca", "manual"
        case Compound("-->", (_, Compound("[", ("new" | "gone" | "further",)) | "delta_forward" | "delta_sideways")):
            return ("manual",)
        case Compound("-->", (_, Compound("[", (Atom(word),)))) if word.startswith("orient-"):
            return ("manual",)
    return ()


def _side(seen: Sighting) -> str:
    """The manual's letter for left, ahead or right."""
    if seen.sideways == 0:
        return "A"
    return "L" if seen.sideways < 0 else "R"


@memoized
def _orientation(heading: str) -> Term:
    return inheritance(instance(Atom("SELF")), Compound("[", (Atom(f"orient-{heading}"),)))


@memoized
def _statement(kind: str, word: str) -> Term:
    return inheritance(instance(atom(kind)), property_of(word))


@memoized
def _distances(seen: Sighting) -> tuple[Term, ...]:
    sideways = f"{_side(seen)}{abs(seen.sideways)}" if seen.sideways else "0"
    return tuple(
        inheritance(Compound("*", (instance(atom(seen.kind)), Atom(cells))), Atom(axis))
        for axis, cells in (("delta_forward", str(seen.forward)), ("delta_sideways", sideways))
    )


def _label(seen: Sighting) -> Term:
    start = _side(seen) + seen.kind
    return atom(start, str(seen.distance)) if seen.kind[-1].isdigit() else atom(f"{start}{seen.distance}")


@memoized
def _conjunction(*labels: Term) -> Term:
    """The labels joined by `&&`. The manual writes `&|`, which ONA would read as an intersection."""
    half = len(labels) // 2
    return Compound("&&", (_conjunction(*labels[:half]), _conjunction(*labels[half:]))) if half else labels[0]
