"""The `manual` and `compact` presets: `narca`, plus the remaining sentences of NARCA's manual.

`beliefs=` takes `narca`'s families, `direction`, `reached` and these four. `manual` has the first three, and `compact`
has the last:

- `orientation`: `<{SELF} --> [orient-north]>`.
- `distance`: `<({key} * 2) --> delta_forward>` and `<({key} * L1) --> delta_sideways>`, for an object that is in front
  or level. Sideways is `0`, or `L` or `R` with the number of cells.
- `change`: `[new]` and `[gone]` when an object enters or leaves the view, and `[closer]` and `[further]` when its
  Manhattan distance changes.
- `labels`: side, kind and distance, as in `(Lwall1 && Awall3)`, for the nearest eight objects that are not behind.

Each of these sentences gets a report of its own. In a shared report ONA would link it with every result, and learn next
to nothing. Distances and labels are reported for the nearest object within 3 cells. ONA induces true rules from them,
though none that leads to a goal:

    <(<({$1} * 3) --> delta_forward> &/ ^move_forwards) =/> <({$1} * 2) --> delta_forward>>.

If a given rule uses these sentences or speaks of two objects, each step starts with a question about the whole view.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from berry_gym import Scene, Sighting
from nars_agent.narsese import (
    Atom,
    Compound,
    RuleParts,
    Term,
    atom,
    inheritance,
    instance,
    matches,
    memoized,
    property_of,
    subterms,
)
from nars_agent.perceptions import Lesson, Percept
from nars_agent.perceptions.grid import HEADINGS, GridSpec, Motion, TrackedScene, cell_of, distance, last_move_of
from nars_agent.perceptions.narca import CLOSER, NarcaEncoder
from nars_agent.perceptions.objects import REACHED
from nars_agent.perceptions.words import Name

_CHANGES = ("new", "gone", "closer", "further")
_DIRECTIONS = {"L": "leftward", "A": "ahead", "R": "rightward"}
_LABEL = re.compile(r"[LAR]([a-z]\w*?)\.?\d+")
_MAX_LABELS = 8  # Nested in pairs, no more fit into the condition of a rule.
_MAX_REPORTED = 3  # Distances are reported up to this many cells. Each further term slows every decision.


class ManualEncoder(NarcaEncoder):
    FAMILIES = ("direction", "reached", *NarcaEncoder.FAMILIES, "orientation", "distance", "change", "labels")

    def __init__(self, grid: GridSpec, families: Collection[str], view_radius: int | None) -> None:
        super().__init__(grid, {*families, "closer"} if "change" in families else families, view_radius)
        self.says_labels = "labels" in families
        self._tracks_objects = True
        self._unsaid: set[Term] = set() if "reached" in families else {REACHED}
        if "direction" not in families:
            self._unsaid |= self.places() - {REACHED, CLOSER}

    def percepts(self, scene: TrackedScene) -> Sequence[Percept[Term]]:  # type: ignore[override]
        """`narca`'s questions. Before them comes one about the whole view, if a given rule needs it."""
        percepts = list(super().percepts(scene))
        if self._unsaid:
            percepts = [one._replace(beliefs=tuple(filter(self._is_said, one.beliefs))) for one in percepts]
        if not (named := self.background.untranslated):
            return percepts
        # Other places stay unsaid, or ONA would follow its learned rules to an object that it has vetoed.
        places = [place for place in self._places(scene) if any(matches(event, place) for event in named)]
        status = self._status(self.words.held(scene))
        return [Percept((*status, *places, *self._further(scene))), *percepts]

    def lessons(self, before: TrackedScene, action: int, after: TrackedScene) -> Sequence[Lesson[Term]]:  # type: ignore[override]
        lessons = super().lessons(before, action, after)
        steps = self._further_steps(before, self.grid.motions[action], after)
        further = [Lesson((was,), (now,), decisive=False) for was, now in steps]
        return [lesson for lesson in (*lessons, *further) if all(map(self._is_said, (*lesson.before, *lesson.after)))]

    def changes(self, before: Scene | None, action: int | None, after: TrackedScene) -> Sequence[Term]:  # type: ignore[override]
        asked = {belief for percept in self.percepts(after) for belief in percept.beliefs}
        return [belief for belief in (*self._places(after), *self._further(after)) if belief not in asked]

    def vocabulary(self) -> Iterator[Term]:
        """Every belief. Compact labels are listed one by one, though a question has them together."""
        yield from filter(self._is_said, super().vocabulary())
        if "orientation" in self.families:
            yield from map(_orientation, HEADINGS)
        reach = self.grid.vision if self.radius is None else min(self.radius, self.grid.vision)
        cells = [(ahead, right) for ahead in range(reach + 1) for right in range(ahead - reach, reach - ahead + 1)]
        for kind in self.grid.kinds:
            if "change" in self.families:
                yield from (_statement(kind, word) for word in _CHANGES)
            for seen in (Sighting(kind, *cell) for cell in cells):
                if "distance" in self.families and seen.distance:
                    yield from _distances(seen)
                if self.says_labels:
                    yield _label(seen)

    def leaves_untranslated(self, rule: RuleParts) -> bool:
        """Whether it has a further sentence, acts on `[closer]`, or speaks of two places at once."""
        parts = [part for event in (*rule.events, rule.result) for part in subterms(event)]
        has_further = any(presets_for(part) == ("manual",) or is_label(part, self.grid.kinds) for part in parts)
        has_two_places = sum(bool(presets_for(event)) for event in rule.events) > 1
        return has_further or has_two_places or super().rule_fault(rule) is not None

    def rule_fault(self, rule: RuleParts) -> str | None:
        return None

    def _is_said(self, term: Term) -> bool:
        return not self._unsaid or self._unsaid.isdisjoint(subterms(term))

    def _places(self, scene: TrackedScene) -> list[Term]:
        """The manual's directions and `[reached]`, of everything in view."""
        said = [_statement(seen.kind, _DIRECTIONS[_side(seen)]) for seen in scene.objects if seen.forward > 0]
        underfoot = [seen.kind for seen in scene.objects if not seen.distance]
        said += [_statement(kind, "reached") for kind in (*underfoot, scene.walked_into) if kind]
        return list(filter(self._is_said, dict.fromkeys(said)))

    def _further(self, scene: TrackedScene) -> list[Term]:
        """The manual's other sentences, of everything in view."""
        said = [_orientation(scene.heading)] if "orientation" in self.families and scene.heading else []
        for seen in scene.objects:
            if "distance" in self.families and seen.forward >= 0 and seen.distance:
                said += _distances(seen)
            if "change" in self.families and cell_of(seen) in scene.changes:
                said.append(_statement(seen.kind, scene.changes[cell_of(seen)]))
        if "change" in self.families:
            said += [_statement(kind, "gone") for kind in scene.gone]
        if self.says_labels:
            nearest = list(dict.fromkeys(_label(seen) for seen in scene.objects if seen.forward >= 0))[:_MAX_LABELS]
            if nearest:
                said.append(_conjunction(*sorted(nearest, key=lambda label: ("LAR".index(label[0]), label))))
        return list(dict.fromkeys(said))

    def _further_steps(self, before: Scene, motion: Motion, after: Scene) -> Iterator[tuple[Term, Term]]:
        """A sentence that held before the step, and the one that it led to, for each report of its own."""
        if "orientation" in self.families and before.heading and after.heading and motion.turn:
            yield _orientation(before.heading), _orientation(after.heading)
        if "change" in self.families and motion.moves(before.blocked):
            yield from self._changes(before, motion, after)
        for old in before.objects[:1]:  # The nearest is enough to learn from.
            new = Sighting(old.kind, *motion.shift(cell_of(old), before.blocked))
            is_near = all(seen.forward >= 0 and 0 < seen.distance <= _MAX_REPORTED for seen in (old, new))
            if not is_near or cell_of(new) == cell_of(old) or cell_of(new) not in map(cell_of, after.objects):
                continue
            if "distance" in self.families:
                # A turn swaps the two axes.
                pairs = zip(_distances(old), _distances(new)[:: -1 if motion.turn else 1], strict=True)
                yield from (pair for pair in pairs if pair[0] != pair[1])
            if self.says_labels:
                yield _label(old), _label(new)

    def _changes(self, before: Scene, motion: Motion, after: Scene) -> Iterator[tuple[Term, Term]]:
        """What led to `[further]`, `[gone]` and `[new]`. The lessons of `narca` have `[closer]`."""
        for visible in self._view(before):
            kind = visible.wording.state.kind
            new = Sighting(kind, *motion.shift(visible.cell, before.blocked))
            if new.distance > distance(visible.cell):
                change = "further" if after.nearest(kind) else "gone"
                yield self.events(Name(kind), visible.place)[-1], _statement(kind, change)
        for kind in filter(after.nearest, self._unseen_kinds(before)):
            unseen = self._unseen_place(last_move_of(before), before.blocked)
            yield self.events(Name(kind), unseen)[-1], _statement(kind, "new")


def is_label(term: Term, kinds: Collection[str]) -> bool:
    """Whether a word that the user wrote is a compact label, such as `Lwall1`, of one of these kinds."""
    found = _LABEL.fullmatch(term) if isinstance(term, Atom) else None
    return found is not None and found[1] in kinds


def presets_for(term: Term) -> tuple[str, ...]:
    """The presets that say or translate one of the manual's statements. Empty for any other term."""
    match term:
        case Compound("-->", (_, Compound("[", ("ahead" | "leftward" | "rightward" | "reached",)))):
            return "narca", "manual", "compact", "default"
        case Compound("-->", (_, Compound("[", ("closer",)))):
            return "narca", "manual", "compact"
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
