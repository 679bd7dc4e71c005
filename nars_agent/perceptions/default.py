"""The `default` preset: what an object is and where it is are separate events, `{key}` and `[ahead]`.

So ONA learns to walk once for all objects. When an action could touch the object, the whole situation is also one
event, such as `((has.key &/ {door}) &/ [facing])`. The families for `beliefs=` are:

- `direction`: `[ahead]` is anywhere in front, `[leftward]` and `[rightward]` are any other cell to that side,
  `[behind]` is straight behind, and `[facing]` is the cell in front. With compass moves north is ahead, and the terms
  are such as `[ahead.leftward]` and `[rightward.adjacent]`.
- `reached`: `[reached]` is underfoot, or just walked into.
- `blocked`: `[ahead.leftward.blocked]` has an obstacle in the way. `[leftward.cornered]` has one ahead and one on
  that side.
- `contexts`: `is.blue.near_water` is a feature for the veto. Without the veto, and in knowledge, the kind is named with
  every context that holds: `{blue.near_water}`, or `{blue.plain}` for none.
- `status`: `has.stone.wood` or `has.nothing` lists items, running timers, visible flags and opened doors.
- `detours`: finer terms for walking around an obstacle, such as `[ahead.blocked.no_left]`. With compass moves,
  `[ahead.leftward]` does not tell a doorway from open ground, and ONA would get stuck at the wall. So in the step after
  the way north has become free, the object is just `[ahead]`. The other sides are treated alike.
- `unseen`: `[unseen]` or `[unseen.blocked]` is a kind that is out of view. With compass moves the term has the
  direction of the last move, as in `[unseen.going_left]`.
- `change` (off by default): `[ahead.closer]`, `further` or `new`, since the last step.
- `distance` (off by default): `[ahead.f2s1]` counts cells forward and sideways, up to 3.
- `orientation` (off by default): `[ahead.north]` has the agent's heading.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from itertools import product

from berry_gym import Scene
from nars_agent.narsese import Atom, Compound, Term, atoms, has_variable, instance, property_of, sequence, steps
from nars_agent.perceptions import Lesson
from nars_agent.perceptions.grid import (
    HEADINGS,
    HERE,
    SIDES,
    Cell,
    GridSpec,
    TrackedScene,
    cell_of,
    distance,
    opening_toward,
    sides_toward,
)
from nars_agent.perceptions.objects import FACING, REACHED, ObjectEncoder, Wording
from nars_agent.perceptions.words import ANYTHING, Name, subsets

_MAX_DISTANCE = 3  # The family `distance` counts cells up to this many.
_MANUAL_PLACES = ("ahead", "leftward", "rightward", "behind", "reached")


class DefaultEncoder(ObjectEncoder):
    FAMILIES = (
        *("direction", "reached", "blocked", "contexts", "status", "detours", "unseen"),
        *("orientation", "distance", "change"),
    )
    IN_FRONT_PLACE = FACING
    PLACES_NAME_THE_OBJECT = False
    supports_causes = True

    def __init__(self, grid: GridSpec, families: Collection[str], view_radius: int | None) -> None:
        super().__init__(grid, families, view_radius)
        self._cached_place_term = cache(self._place_term)

    def lessons(self, before: Scene, action: int, after: Scene) -> Sequence[Lesson[Term]]:
        motion = self.grid.motions[action]
        occupied = set(map(cell_of, after.objects))
        lessons = []
        for cell, place, wording, _ in self._view(before):
            if cell == motion.target:
                lessons.append(Lesson(self._contacts(wording, place), self._gained(before, after), exact=True))
            now = motion.shift_or_reach(cell, before.blocked)
            # With compass moves, half of all steps lead away. Rules about those would only slow ONA down.
            strays = (
                not self._can_turn and distance(now) > distance(cell) and before.blocked.isdisjoint(sides_toward(cell))
            )
            if now == cell:
                # The agent stayed put. If a door opened and so changed the place, walls will not do the same.
                lessons.append(Lesson((place,), (), decisive=False, exact=motion.walks))
            elif (now == HERE or now in occupied) and not strays:
                lessons.append(Lesson((place,), (self._place(now, after),), decisive=False))
        return list(dict.fromkeys([*lessons, *self._search_lessons(before, motion, after)]))

    def places(self) -> set[Term]:
        cells = product(range(-_MAX_DISTANCE, _MAX_DISTANCE + 1), range(-_MAX_DISTANCE, _MAX_DISTANCE + 1))
        headings = HEADINGS if "orientation" in self.families else (None,)
        changes = (None, "new", "closer", "further") if "change" in self.families else (None,)
        keys = product(cells, subsets(list(SIDES.values())), headings, changes)
        return {self._place_term(*key) for key in keys} | self._unseen_places()

    def term(self, name: Name) -> Term:
        word = self.words.of(name)
        is_class = name.kind != ANYTHING and name.kind not in self.grid.kinds
        return word if is_class else instance(word)

    def events(self, name: Name, place: Term | None) -> list[Term]:
        return [self.term(name), place] if place else [self.term(name)]

    def from_manual(self, term: Term) -> list[Term]:
        """In a rule, `<{key} --> [reached]>` becomes `({key} &/ [reached])`, and `<$x --> [reached]>` `[reached]`."""
        match term:
            case Compound("=/>", (condition, result)):
                new_places = [events[-1] for events in self._ways_to_say(result, with_kind=False)]
                # A rule about moving holds for every object.
                options = [self._ways_to_say(event, not new_places) or [[event]] for event in steps(condition)]
                conditions = [sequence(*dict.fromkeys(e for way in ways for e in way)) for ways in product(*options)]
                return [Compound("=/>", parts) for parts in product(conditions, new_places or [result])]
        return [term]

    def _ways_to_say(self, term: Term, with_kind: bool) -> list[list[Term]]:
        """The sequences of events that mean one of the manual's statements of place. None for any other term."""
        match term:
            case Compound("-->", (subject, Compound("[", (Atom(word),)) as place)) if word in _MANUAL_PLACES:
                kind = subject if isinstance(subject, Compound) else instance(subject)
                has_contexts = any("." in name for name in atoms(kind))
                is_anything = has_variable(kind) and not has_contexts
                named = [kind] if with_kind and not is_anything else []
                # This preset has words of its own for an object in the very next cell.
                next_cell = [property_of(word, "adjacent"), *([FACING] if word == "ahead" else [])]
                said = self.places()
                return [[*named, place], *([*named, one] for one in next_cell if one in said)]
        return []

    def _beliefs(self, wording: Wording, place: Term, within_reach: bool) -> list[Term]:
        contacts = self._contacts(wording, place) if within_reach else ()
        return [*map(self.term, wording.names), place, *contacts]

    def _approach(self, wording: Wording) -> Term:
        return REACHED if self._can_use else FACING

    def _place(self, cell: Cell, scene: Scene) -> Term:
        heading = scene.heading if "orientation" in self.families else None
        change = scene.changes.get(cell) if "change" in self.families and isinstance(scene, TrackedScene) else None
        opening = opening_toward(cell, scene) if "detours" in self.families and not self._can_turn else None
        return self._cached_place_term(cell, scene.blocked, heading, change, opening)

    def _place_term(
        self, cell: Cell, blocked: frozenset[str], heading: str | None, change: str | None, opening: str | None = None
    ) -> Term:
        if cell == HERE:
            return REACHED if "reached" in self.families else property_of("somewhere")
        if "blocked" not in self.families:
            blocked = frozenset()
        forward, sideways = cell
        toward = [] if cell in SIDES else sides_toward(cell)
        obstacles = [way for way in toward if way in blocked]
        if "direction" not in self.families:
            words = ["blocked" if obstacles else "somewhere"]
        elif cell in self._targets:
            words = ["facing"] if self._can_turn else [*_directions(cell), "adjacent"]
        elif self._can_turn:
            words = _words_for_turning(cell, blocked, obstacles, "detours" in self.families)
        elif obstacles:
            words = [*_directions(cell), "blocked" if obstacles == toward else f"no_{obstacles[0]}"]
        else:
            words = [word for word in _directions(cell) if word.startswith(opening or "")]
        if cell not in self._targets:
            if "distance" in self.families:
                words.append(f"f{min(abs(forward), _MAX_DISTANCE)}s{min(abs(sideways), _MAX_DISTANCE)}")
            words += filter(None, (heading, change))
        return property_of(*words)


def _directions(cell: Cell) -> list[str]:
    """`ahead` or `behind`, and then `leftward` or `rightward`, where they apply."""
    forward, sideways = cell
    applies = {"ahead": forward > 0, "behind": forward < 0, "leftward": sideways < 0, "rightward": sideways > 0}
    return [word for word in applies if applies[word]]


def _words_for_turning(cell: Cell, blocked: frozenset[str], obstacles: Collection[str], detours: bool) -> list[str]:
    """The rough direction. More than that matters only when there is something to walk around."""
    forward, sideways = cell
    side = SIDES[0, 1 if sideways > 0 else -1] if sideways else None
    beside = [f"no_{way}" for way in ("left", "right") if way in blocked][:1]
    if forward > 0:
        if "ahead" in obstacles and detours and not side:
            return ["ahead", "blocked", *beside]
        if "ahead" in obstacles:
            return [*_directions(cell), "cornered" if side in blocked else "blocked"]
        return ["ahead"]
    if side:
        if side in obstacles:
            depth = ["behind"] if forward and detours else []
            return [*depth, f"{side}ward", "cornered" if "ahead" in blocked else "blocked"]
        return [f"{side}ward"]
    if obstacles:
        return ["behind", "blocked", *beside]
    return ["behind"]
