"""What the `default` and `narca` presets share: each question and each lesson is about one object."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from berry_gym import Scene
from nars_agent.narsese import atom
from nars_agent.perceptions.body import HERE, SIDES, Body, Cell, TrackedScene, cell_of, track, within
from nars_agent.perceptions.protocol import Lesson, Percept
from nars_agent.perceptions.words import ANYTHING, Lore, Name, Situation, Words, subsets

SETBACKS = 2
"""After this many failures in a situation, with no success between, only its own name is said."""


class Wording(NamedTuple):
    """The words for one situation."""

    status: tuple[str, ...]
    name: Name
    classes: tuple[Name, ...]
    """The name again, with each of its classes in place of its kind."""
    given: tuple[Name, ...]
    """The names by which given rules know it."""
    given_status: tuple[str, ...]
    """The statuses in given rules that the agent has at least."""
    subject: str
    """Names the situation, for counting errands and setbacks."""
    shunned: bool

    @property
    def names(self) -> tuple[Name, ...]:
        return (*self.given, *self.classes, self.name)


class Spoken(NamedTuple):
    """An object in view."""

    cell: Cell
    place: str
    wording: Wording
    percept: Percept


class OneAtATime(ABC):
    """How to get to an object is learned once for all objects, and what an object is good for once for all places."""

    def __init__(self, body: Body, families: Collection[str], view_radius: int | None) -> None:
        self.body = body
        self.families = families
        self.words = Words(body, families)
        self.setbacks: Counter[str] = Counter()
        """By subject."""
        self._radius = view_radius
        self._turns = any(motion.turn for motion in body.motions)
        self._targets = {motion.target for motion in body.motions if motion.target}
        self._uses = HERE in self._targets
        self.hear(Lore())

    def hear(self, lore: Lore) -> None:
        """Describe objects by this knowledge from now on."""
        self.lore = lore
        self._spoken: dict[tuple[Situation, str, Cell | None], tuple[Wording, Percept]] = {}
        self._last: tuple[Scene, list[Spoken]] | None = None

    def decode(self, observation: Any, before: Scene | None, action: int | None) -> Scene:
        return within(self.body.decode(observation, before), self._radius)

    def percepts(self, scene: Scene) -> Sequence[Percept]:
        return [spoken.percept for spoken in self._view(scene)]

    def vocabulary(self) -> Iterator[str]:
        places = self.places()
        for name in self.words.every_name():
            yield from (event for place in places for event in self.at(name, place))
        yield from self.words.every_status()

    def review(self, before: Scene, action: int, failed: bool, achieved: bool) -> None:
        """Experience of the very situation comes to count for more than what is known of its like."""
        if not (self.lore and (failed or achieved)):
            return
        for spoken in self._view(before):
            if spoken.cell == self.body.motions[action].target:
                earlier = self.setbacks[spoken.wording.subject]
                now = self.setbacks[spoken.wording.subject] = earlier + 1 if failed else 0
                if (earlier < SETBACKS) != (now < SETBACKS):
                    self.hear(self.lore)

    @abstractmethod
    def lessons(self, before: Scene, action: int, after: Scene) -> Sequence[Lesson]: ...

    @abstractmethod
    def places(self) -> set[str]:
        """The terms for where an object is."""

    @abstractmethod
    def term(self, name: Name) -> str:
        """The term that stands for the object."""

    @abstractmethod
    def at(self, name: Name, place: str | None) -> list[str]:
        """The events that say that this object is in this place."""

    @abstractmethod
    def _place(self, cell: Cell, scene: Scene) -> str: ...

    @abstractmethod
    def _beliefs(self, wording: Wording, place: str, within_reach: bool) -> list[str]: ...

    @abstractmethod
    def _approach(self, wording: Wording) -> str:
        """The term that holds once the agent is at the object."""

    def _view(self, scene: Scene) -> list[Spoken]:
        """The nearest object of each kind and context."""
        if self._last is None or self._last[0] is not scene:
            held = self.words.held(scene)
            nearest = {}
            for seen in scene.objects:
                if (seen.kind, seen.contexts) not in nearest:
                    nearest[seen.kind, seen.contexts] = self._speak(
                        self.words.situation(seen, held), cell_of(seen), scene
                    )
            self._last = (scene, list(nearest.values()))
        return self._last[1]

    def _speak(self, situation: Situation, cell: Cell, scene: Scene) -> Spoken:
        place = self._place(cell, scene)
        key = (situation, place, cell if cell in self._targets else None)
        if key not in self._spoken:
            wording = self._wording(situation)
            percept = Percept(
                tuple(dict.fromkeys(self._beliefs(wording, place, cell in self._targets))),
                None if wording.shunned else wording.subject,
                self._approach(wording),
                self._touches(situation.kind, cell),
            )
            self._spoken[key] = (wording, percept)
        return Spoken(cell, place, *self._spoken[key])

    def _wording(self, situation: Situation) -> Wording:
        status = self.words.status(situation.status)
        name = situation.name
        subject = " ".join((*status, f"{{{self.words.of(name)}}}"))
        given, withheld, classes, shunned = self.lore.describe(situation)
        if self.setbacks[subject] >= SETBACKS:
            withheld += given
            given = classes = ()
        own_events = set(self.at(name, None))
        if any(set(self.at(other, None)) <= own_events for other in withheld):
            name = name._replace(excepted=True)
        class_names = tuple(Name(group, situation.contexts) for group in classes)
        return Wording(status, name, class_names, given, self._given_status(situation.status), subject, shunned)

    def _given_status(self, held: frozenset[str]) -> tuple[str, ...]:
        named = dict.fromkeys(claim.about.status for claim in self.lore.claims)
        return tuple(word for status in named if status <= held for word in self.words.status(status))

    def _touches(self, kind: str, cell: Cell) -> tuple[int, ...]:
        """The actions that would try an object in this cell. One that can be used is first walked onto."""
        goes_on = self._uses and kind in self.body.things
        motions = enumerate(self.body.motions)
        return tuple(action for action, motion in motions if motion.target == cell and not (goes_on and motion.walks))

    def _contacts(self, wording: Wording, place: str) -> tuple[str, ...]:
        """The whole situation as one event, for the object and for each of its classes.

        Told the parts, ONA would also learn that using anything whatever pays.
        """
        return tuple(together(*wording.status, *self.at(name, place)) for name in (wording.name, *wording.classes))

    def _gained(self, before: Scene, after: Scene) -> tuple[str, ...]:
        """The words for a change in what the agent has."""
        had = self.words.held(before)
        has = self.words.held(after)
        if had == has:
            return ()
        given = [word for word in self._given_status(has) if word not in self._given_status(had)]
        return tuple(dict.fromkeys((*self.words.status(has), *given)))


def together(first: str, *others: str) -> str:
    """One event that is a sequence of these."""
    for event in others:
        first = f"({first} &/ {event})"
    return first


# The default vocabulary: what an object is and where it is are separate events, `{key}` and `[ahead]`.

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
