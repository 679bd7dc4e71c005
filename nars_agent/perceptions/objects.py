"""What the `default` and `narca` presets share: each question and each lesson is about one object."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from berry_gym import Scene
from nars_agent.perception import Lesson, Percept
from nars_agent.perceptions.body import HERE, Body, Cell
from nars_agent.perceptions.descriptions import Lore
from nars_agent.perceptions.tracking import cell_of, within
from nars_agent.perceptions.words import Name, Situation, Words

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
