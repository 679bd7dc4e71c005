"""What the presets share: each question and each lesson is about one object on a grid.

So ONA learns how to get to an object once for all objects, and what an object is good for once for all places.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

from berry_gym import Legend, Scene, Sighting
from berry_gym.types import Observation
from nars_agent.narsese import RuleParts, Term, instance, property_of, sequence
from nars_agent.perceptions import Encoder, Lesson, Percept
from nars_agent.perceptions.features import Features
from nars_agent.perceptions.grid import HERE, SIDES, Cell, GridSpec, Motion, cell_of, last_move_of, track
from nars_agent.perceptions.words import ANYTHING, NOTHING, Background, Name, ObjectState, Words, subsets

REACHED = property_of("reached")
FACING = property_of("facing")
MAX_FAILURES = 2
"""After this many failures in a row in one state, the object is called by its own name only."""
_OUT_OF_VIEW: Cell = (1000, 0)
_MAX_DEATHS = 3  # The count of deaths stays this close to 0, so that it can follow a change in the world.


class Wording(NamedTuple):
    """The words for one `ObjectState`."""

    state: ObjectState
    status: tuple[Term, ...]
    name: Name
    """With the veto it has no contexts, unless knowledge makes an exception of the object."""
    classes: tuple[Name, ...]
    """The name again, with each of the object's classes in place of its kind."""
    given: tuple[Name, ...]
    """The names by which given rules know the object."""
    given_status: tuple[Term, ...]
    """The statuses in given rules that the agent has at least."""
    subject: str
    """The key under which the state's subgoals and failures are counted."""
    is_avoided: bool

    @property
    def names(self) -> tuple[Name, ...]:
        return (*self.given, *self.classes, self.name)


class VisibleObject(NamedTuple):
    """An object in view, and what is said of it."""

    cell: Cell
    place: Term
    wording: Wording
    percept: Percept[Term]


class ObjectEncoder(Encoder):
    """Describes the nearest object of each kind and context, by the names that background knowledge allows."""

    grid: GridSpec
    FAMILIES: ClassVar[tuple[str, ...]]
    """The families of beliefs that it can say."""
    IN_FRONT_PLACE: ClassVar[Term]
    """The place of an obstacle in the cell in front, where operations work on that cell."""
    PLACES_NAME_THE_OBJECT: ClassVar[bool]
    """Whether the event for a place has the object in it."""

    def __init__(self, grid: GridSpec, families: Collection[str], view_radius: int | None) -> None:
        super().__init__()
        self.grid = grid
        self.families = families
        self.radius = view_radius
        self.words = Words(
            kinds=grid.kinds,
            contexts=grid.contexts if "contexts" in families else (),
            statuses=grid.statuses if "status" in families else (),
            one_context=grid.one_context,
        )
        self._targets = {motion.target for motion in grid.motions if motion.target}
        self._can_use = HERE in self._targets
        self._can_turn = any(motion.turn for motion in grid.motions)
        self._tracks_objects = "change" in families or not self._can_turn
        self.features: Features | None = None
        """The words for the veto, if it is in use."""
        self.set_background(Background())

    def use_veto(self, legend: Legend | None) -> None:
        """Call objects by their kind alone, and leave contexts and signs to the veto. With neither, nothing changes."""
        features = Features(self.words, legend)
        if self.words.contexts or features.signs:
            self.features = features
        if features.signs:  # A rule with a variable is no edge between two of the legend's variables.
            self.supports_causes = False

    def set_background(self, background: Background) -> None:
        """Describe objects by this knowledge from now on."""
        self.background = background
        self._described: dict[tuple[ObjectState, Term, Cell | None], tuple[Wording, Percept[Term]]] = {}
        self.vetoable: dict[str | None, ObjectState] = {}
        """By a percept's subject, the state of each object that is left to the veto."""
        self._last_view: tuple[Scene, list[VisibleObject]] | None = None

    def decode(self, observation: Observation, before: Scene | None, action: int | None) -> Scene:
        """The scene within the radius. A kind that has mostly been fatal to step on blocks, as a wall does."""
        scene = self.grid.decode(observation, before)
        if deadly := [cell_of(seen) for seen in scene.objects if seen.distance == 1 and self.deaths[seen.kind] > 0]:
            scene = replace(scene, blocked=scene.blocked | {SIDES[cell] for cell in deadly})
        if self.radius is not None:
            scene = replace(scene, objects=tuple(seen for seen in scene.objects if seen.distance <= self.radius))
        if self._tracks_objects:
            return track(before, None if action is None else self.grid.motions[action], scene)
        return scene

    def percepts(self, scene: Scene) -> Sequence[Percept[Term]]:
        percepts = []
        for visible in self._view(scene):
            is_deadly = self.deaths[visible.wording.state.kind] > 0
            percepts.append(visible.percept._replace(approach=None) if is_deadly else visible.percept)
        return percepts

    def searches(self, scene: Scene) -> Sequence[Percept[Term]]:
        held = self.words.held(scene)
        place = self._unseen_place(last_move_of(scene), scene.blocked)
        states = [self.words.state(Sighting(kind, *_OUT_OF_VIEW), held) for kind in self._unseen_kinds(scene)]
        return [Percept(self._describe(state, _OUT_OF_VIEW, place).percept.beliefs) for state in states]

    def vocabulary(self) -> Iterator[Term]:
        places = self.places()
        for name in self.words.every_name():
            for place in places:
                yield from self.events(name, place)
        yield from self.words.every_status()

    def count_failure(self, before: Scene, action: int, failed: bool, achieved: bool) -> None:
        """Count failures in a row. After `MAX_FAILURES`, given rules and classes no longer apply to the state."""
        if not (self.background and (failed or achieved)):
            return
        if visible := self.touched(before, action):
            earlier = self.failures[visible.wording.subject]
            now = self.failures[visible.wording.subject] = earlier + 1 if failed else 0
            if (earlier < MAX_FAILURES) != (now < MAX_FAILURES):
                self.set_background(self.background)

    def count_death(self, before: Scene, action: int, is_fatal: bool) -> None:
        """Count a step onto a kind, for or against the kind being deadly."""
        motion = self.grid.motions[action]
        for seen in before.objects if motion.walks else ():
            if cell_of(seen) == motion.target and seen.kind in self.grid.walkable:
                count = self.deaths[seen.kind] + (1 if is_fatal else -1)
                self.deaths[seen.kind] = max(-_MAX_DEATHS, min(count, _MAX_DEATHS))

    def touched(self, scene: Scene, action: int) -> VisibleObject | None:
        """The object that the action walks into or works on."""
        return next((seen for seen in self._view(scene) if seen.cell == self.grid.motions[action].target), None)

    def full_contact(self, visible: VisibleObject) -> Term:
        """The object's whole state as one event, with its contexts even where ONA is not told them."""
        return sequence(*visible.wording.status, *self.events(visible.wording.state.name, visible.place))

    def from_manual(self, term: Term) -> list[Term]:
        """The terms that say in this preset what `term` says in the words of NARCA's manual."""
        return [term]

    def leaves_untranslated(self, rule: RuleParts) -> bool:
        """Whether a given rule goes to ONA as it was written, since it is not about one object in one place."""
        return False

    @abstractmethod
    def places(self) -> set[Term]:
        """Every term for where an object is."""

    @abstractmethod
    def term(self, name: Name) -> Term:
        """The term that stands for the object."""

    @abstractmethod
    def events(self, name: Name, place: Term | None) -> list[Term]:
        """The events that say that this object is in this place."""

    @abstractmethod
    def _place(self, cell: Cell, scene: Scene) -> Term: ...

    @abstractmethod
    def _beliefs(self, wording: Wording, place: Term, within_reach: bool) -> list[Term]:
        """What a question says of the object, after what the agent has."""

    @abstractmethod
    def _approach(self, wording: Wording) -> Term:
        """The term that holds once the agent is at the object."""

    def _view(self, scene: Scene) -> list[VisibleObject]:
        if self._last_view is None or self._last_view[0] is not scene:
            held = self.words.held(scene)
            nearest = {}
            for seen in scene.objects:
                key = (seen.kind, seen.contexts)
                if key not in nearest:
                    cell = cell_of(seen)
                    nearest[key] = self._describe(self.words.state(seen, held), cell, self._place(cell, scene))
            self._last_view = (scene, list(nearest.values()))
        return self._last_view[1]

    def _describe(self, state: ObjectState, cell: Cell, place: Term) -> VisibleObject:
        within_reach = cell in self._targets
        key = (state, place, cell if within_reach else None)
        if key not in self._described:
            wording = self._wording(state)
            beliefs = [*wording.status, *wording.given_status, *self._beliefs(wording, place, within_reach)]
            percept = Percept(
                beliefs=tuple(dict.fromkeys(beliefs)),
                subject=None if wording.is_avoided else wording.subject,
                approach=self._approach(wording),
                touches=self._touches(state.kind, cell),
            )
            self._described[key] = (wording, percept)
        return VisibleObject(cell, place, *self._described[key])

    def _wording(self, state: ObjectState) -> Wording:
        name = state.name
        subject = " ".join((*self.words.status(state.status), instance(self.words.of(name))))
        given, withheld, classes, is_avoided = self.background.describe(state)
        if self.failures[subject] >= MAX_FAILURES:
            withheld += given
            given = classes = ()
        is_exception = withheld or is_avoided or any(other.contexts for other in given)
        if self.features and not is_exception:
            self.vetoable[subject] = state
            name = Name(state.kind)
            if self.features.pooled_kind(state.kind) == ANYTHING:
                classes += (ANYTHING,)
        own_events = set(self.events(name, None))
        if any(set(self.events(other, None)) <= own_events for other in withheld):
            name = name._replace(excepted=True)
        return Wording(
            state=state,
            status=self._status(state.status),
            name=name,
            classes=tuple(Name(group, name.contexts) for group in classes),
            given=given,
            given_status=self._given_status(state.status),
            subject=subject,
            is_avoided=is_avoided,
        )

    def _status(self, held: frozenset[str]) -> tuple[Term, ...]:
        """The word for what the agent has. What a sign shows is left to the veto."""
        if self.features and held:
            return self.words.status(held - self.features.sign_flags or [NOTHING])
        return self.words.status(held)

    def _given_status(self, held: frozenset[str]) -> tuple[Term, ...]:
        named = dict.fromkeys(claim.about.status for claim in self.background.claims)
        return tuple(word for status in named if status <= held for word in self.words.status(status))

    def _touches(self, kind: str, cell: Cell) -> tuple[int, ...]:
        """The actions that would try an object in this cell. One that can be used is first walked onto."""
        is_usable = self._can_use and kind in self.grid.walkable
        motions = enumerate(self.grid.motions)
        return tuple(action for action, motion in motions if motion.target == cell and not (is_usable and motion.walks))

    def _contacts(self, wording: Wording, place: Term) -> tuple[Term, ...]:
        """The whole state as one event, for the object and for each of its classes.

        If ONA were told the parts, it would also learn that using any object pays.
        """
        return tuple(sequence(*wording.status, *self.events(name, place)) for name in (wording.name, *wording.classes))

    def _gained(self, before: Scene, after: Scene) -> tuple[Term, ...]:
        """The words for a change in what the agent has."""
        had = self.words.held(before)
        has = self.words.held(after)
        # A timer runs out whatever the agent touches.
        if had - {NOTHING} - (before.timers.keys() - has) == has - {NOTHING}:
            return ()
        given = [word for word in self._given_status(has) if word not in self._given_status(had)]
        return tuple(dict.fromkeys((*self._status(has), *given)))

    def _unseen_kinds(self, scene: Scene) -> list[str]:
        in_view = {seen.kind for seen in scene.objects}
        return [kind for kind in self.grid.kinds if kind not in in_view] if "unseen" in self.families else []

    def _unseen_place(self, last_move: Cell, blocked: frozenset[str]) -> Term:
        """The place of whatever is out of view. It says only how the agent is going, and what is in its way."""
        words = ["unseen"] if self._can_turn else ["unseen", f"going_{SIDES[last_move]}"]
        if SIDES[last_move] in blocked:
            words.append("blocked")
            words += [f"no_{side}" for side in ("left", "right") if side in blocked and self._can_turn][:1]
        return property_of(*words)

    def _unseen_places(self) -> set[Term]:
        if "unseen" not in self.families:
            return set()
        moves = [motion.target for motion in self.grid.motions if motion.walks and motion.target]
        return {
            self._unseen_place(last_move, blocked) for last_move in moves for blocked in subsets(list(SIDES.values()))
        }

    def _search_lessons(self, before: Scene, motion: Motion, after: Scene) -> Iterator[Lesson[Term]]:
        """The lessons that a step brought a kind into view, or that a turn led out of a corner.

        A turn from any other obstacle is left to chance. ONA would always turn the same way, and walk in a circle.
        """
        was = self._unseen_place(last_move_of(before), before.blocked)
        in_corner = "ahead" in before.blocked and not before.blocked.isdisjoint(("left", "right"))
        for kind in self._unseen_kinds(before):
            if motion.moves(before.blocked) and (seen := after.nearest(kind)):
                now = self._place(cell_of(seen), after)
            elif motion.turn and in_corner and "ahead" not in after.blocked:
                now = self._unseen_place(last_move_of(after), after.blocked)
            else:
                continue
            condition, result = (self.events(Name(kind), place)[-1] for place in (was, now))
            yield Lesson((condition,), (result,), decisive=False)
