"""The `narca` preset: NARCA's sentences, such as `<{key} --> [ahead]>`, about one object at a time.

From these ONA induces rules about any object, and chains them to what it has learned of one that is reached:

    <(<{$1} --> [leftward]> &/ ^move_forwards) =/> <{$1} --> [closer]>>.
    <<{$1} --> [closer]> =/> <{$1} --> [reached]>>.

The second rule has no operation, like the manual's `<<{key} --> [reached]> =/> GOT_KEY>`. So walking into an object is
reported with no operation. A result that once followed and now does not is denied, or a coincidence would stand for
ever. With compass moves, north is ahead and anything to the west is `[leftward]`, except at a gap in a wall.

`[behind]` and `[behind.leftward]` are always said, or ONA could not turn to an object that is level with it or behind
it. The families for `beliefs=` are:

- `closer`: `[closer]`, as the result of a move.
- `blocked`: `[leftward.blocked]` and `[leftward.cornered]`. Without them ONA walks into obstacles.
- `contexts`: the veto's features, or `{blue.near_water}`. Without them ONA cannot tell safe berries from toxic ones.
- `status`: `has.key`. Without it ONA cannot learn a sequence of steps by itself.
- `unseen`: `[unseen]`. Without it ONA does not search.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import ClassVar

from berry_gym import Scene
from nars_agent.narsese import RuleParts, Term, inheritance, instance, property_of, subterms
from nars_agent.perceptions import EventSequence, Lesson
from nars_agent.perceptions.grid import HERE, IN_FRONT, SIDES, Cell, Motion, cell_of, distance, opening_toward
from nars_agent.perceptions.objects import REACHED, ObjectEncoder, VisibleObject, Wording
from nars_agent.perceptions.words import Name, subsets

CLOSER = property_of("closer")
_DIRECTIONS = (property_of("ahead"), property_of("leftward"), property_of("rightward"))


class NarcaEncoder(ObjectEncoder):
    FAMILIES: ClassVar[tuple[str, ...]] = ("closer", "blocked", "contexts", "status", "unseen")
    IN_FRONT_PLACE = REACHED
    PLACES_NAME_THE_OBJECT = True
    compares_statements = False

    def lessons(self, before: Scene, action: int, after: Scene) -> Sequence[Lesson[Term]]:
        motion = self.grid.motions[action]
        occupied = set(map(cell_of, after.objects))
        lessons: list[Lesson[Term]] = []
        for visible in self._view(before):
            if visible.cell == motion.target:
                lessons += self._contact_lessons(visible, motion, self._gained(before, after))
            now = motion.shift_or_reach(visible.cell, before.blocked)
            if visible.place != REACHED and (now == HERE or now in occupied):
                lessons += self._movement_lessons(visible, motion, now, after)
        return list(dict.fromkeys([*lessons, *self._search_lessons(before, motion, after)]))

    def changes(self, before: Scene | None, action: int | None, after: Scene) -> Sequence[Term]:
        lessons = () if before is None or action is None else self.lessons(before, action, after)
        return [result for lesson in lessons for result in lesson.after if CLOSER in subterms(result)]

    def lessons_may_omit(self, condition: Sequence[Term]) -> bool:
        """Even one event may be a statement about a more general name than a lesson's."""
        return bool(condition)

    def rule_fault(self, rule: RuleParts) -> str | None:
        if rule.operation and any(CLOSER in subterms(event) for event in rule.events):
            return "acts on [closer], which is said only as the result of a move. Use [ahead] or [reached]"
        return None

    def places(self) -> set[Term]:
        cells = [cell for cell in product(range(-2, 3), range(-2, 3)) if cell != HERE]
        places = {self._direction(cell, blocked) for cell in cells for blocked in subsets(list(SIDES.values()))}
        places.update([REACHED, CLOSER] if "closer" in self.families else [REACHED])
        return places | self._unseen_places()

    def term(self, name: Name) -> Term:
        """Even a class is in braces, or it would not match ONA's rules about `{$1}`."""
        return instance(self.words.of(name))

    def events(self, name: Name, place: Term | None) -> list[Term]:
        """Contexts are an event of their own, `{blue.near_water}`, so that ONA has few names to learn to walk to."""
        contexts = [self.term(Name(name.kind, name.contexts))] if name.contexts else []
        return [*contexts, inheritance(self._subject(name), place or REACHED)]

    def _subject(self, name: Name) -> Term:
        return self.term(Name(name.kind, excepted=name.excepted))

    def _beliefs(self, wording: Wording, place: Term, within_reach: bool) -> list[Term]:
        events = [event for name in wording.names for event in self.events(name, place)]
        contacts = self._contacts(wording, place) if place == REACHED else ()
        return [*events, *contacts]

    def _approach(self, wording: Wording) -> Term:
        return inheritance(self._subject(wording.name), REACHED)

    def _touches(self, kind: str, cell: Cell) -> tuple[int, ...]:
        touches = super()._touches(kind, cell)
        if kind in self.grid.walkable and cell != HERE:
            return tuple(action for action in touches if self.grid.motions[action].walks)
        return touches

    def _contact_lessons(
        self, visible: VisibleObject, motion: Motion, gained: tuple[Term, ...]
    ) -> Iterator[Lesson[Term]]:
        contacts = self._contacts(visible.wording, REACHED)
        if visible.place == REACHED:
            yield Lesson(contacts, gained, exact=True)
        elif motion.walks:
            yield EventSequence(contacts, gained, exact=True)

    def _movement_lessons(
        self, visible: VisibleObject, motion: Motion, now: Cell, after: Scene
    ) -> Iterator[Lesson[Term]]:
        place = self._place(now, after)
        is_nearer = distance(now) < distance(visible.cell)
        says_closer = is_nearer and "closer" in self.families
        results = [] if now == visible.cell else self._results(visible, motion, place, says_closer)
        walked_in_vain = motion.walks and not is_nearer
        for subject in map(self._subject, visible.wording.names):
            if says_closer and place == REACHED:
                yield EventSequence((inheritance(subject, CLOSER),), (inheritance(subject, REACHED),), decisive=False)
            said = tuple(inheritance(subject, result) for result in results)
            yield Lesson((inheritance(subject, visible.place),), said, decisive=False, exact=walked_in_vain)

    def _results(self, visible: VisibleObject, motion: Motion, place: Term, says_closer: bool) -> list[Term]:
        """Only the manual's five properties are results. Told of every change of place, ONA turns to and fro."""
        if place == REACHED:
            return [CLOSER, REACHED] if says_closer else [REACHED]
        if says_closer:
            return [CLOSER]
        # Nor is it told of a step back, or of leaving a place from which one move brings the object closer.
        steps_back = motion.walks and motion.target is not None and _dot(motion.target, visible.cell) < 0
        leaves_the_way = "closer" in self.families and visible.place in _DIRECTIONS
        return [place] if place in _DIRECTIONS and not (steps_back or leaves_the_way) else []

    def _place(self, cell: Cell, scene: Scene) -> Term:
        # MiniGrid's actions work on the cell in front, so an object that cannot be walked onto is reached there.
        at_hand = not self._can_use and cell == IN_FRONT and "ahead" in scene.blocked
        if cell == HERE or at_hand:
            return REACHED
        if not self._can_turn and "blocked" in self.families and opening_toward(cell, scene) in ("ahead", "behind"):
            return property_of("ahead" if cell[0] > 0 else "behind")
        return self._direction(cell, scene.blocked)

    def _direction(self, cell: Cell, blocked: frozenset[str]) -> Term:
        forward, sideways = cell
        if "blocked" not in self.families or cell in self._targets:
            blocked = frozenset()
        depth = "ahead" if forward > 0 else "behind"
        side = "left" if sideways < 0 else "right"
        # The agent would go one way first, and the other way if the first is blocked.
        if not sideways:
            words = [depth]
            first, second = (None if self._can_turn and forward < 0 else depth), None
        elif not self._can_turn:
            words = [depth, f"{side}ward"] if forward and side in blocked else [f"{side}ward"]
            first, second = side, (depth if forward else None)
        elif forward > 0:
            words = [f"{side}ward"]
            first, second = "ahead", side
        else:
            words = ["behind", f"{side}ward"]
            first, second = side, "ahead"
        if first in blocked:
            words.append("cornered" if second in blocked else "blocked")
        return property_of(*words)


def _dot(one: Cell, other: Cell) -> int:
    return one[0] * other[0] + one[1] * other[1]
