"""What an agent may know of a world: the names of its features, objects and actions, and what an observation says."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from berry_gym.language.variables import Sort, Table

VECTORS = ("objects", "grid", "polar", "blind")
OBSERVATIONS = (*VECTORS, "pixels", "text")
ACTIONS = {"turn": ("forward", "left", "right", "use"), "compass": ("north", "east", "south", "west", "use")}
HEADINGS = ("north", "east", "south", "west")
STEPS = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""The change of x and y in a step toward each heading."""
SIDES = ("ahead", "right", "behind", "left")
_POSITION = ("seen", "here", "forward", "sideways", "forward_sign", "sideways_sign")


@dataclass(frozen=True, slots=True)
class Sighting:
    """One object in view.

    Attributes:
        kind: The name of its kind.
        forward: How many cells ahead of the agent it is. Negative is behind.
        sideways: How many cells to the agent's right it is. Negative is to the left.
        contexts: The visible variables that hold for it, such as `near_water` or a mark.
    """

    kind: str
    forward: int
    sideways: int
    contexts: frozenset[str] = frozenset()

    @property
    def distance(self) -> int:
        """Its Manhattan distance from the agent."""
        return abs(self.forward) + abs(self.sideways)


@dataclass(frozen=True, slots=True)
class Scene:
    """An observation, decoded by `Legend.decode`. What the observation does not hold is empty or None.

    Attributes:
        health: The agent's health, from 0 to 100.
        objects: The objects in view, nearest first. An "objects" observation has only the nearest of each kind.
        heading: "north", "east", "south" or "west".
        blocked: The sides on which the next cell blocks, of "ahead", "right", "behind" and "left".
        items: The items that the agent holds.
        timers: The running timers, each with the share of its time that is left.
        appeared: The kinds that objects have turned into, in view or not, such as `open_door`.
        position: The agent's x and y as shares of the map, in the "polar" and "blind" observations.
        flags: The world's flags and wires that are on.
    """

    health: float
    objects: tuple[Sighting, ...] = ()
    heading: str | None = None
    blocked: frozenset[str] = frozenset()
    items: frozenset[str] = frozenset()
    timers: Mapping[str, float] = field(default_factory=dict)
    appeared: frozenset[str] = frozenset()
    position: tuple[float, float] | None = None
    flags: frozenset[str] = frozenset()

    def holds(self, item: str) -> bool:
        """Whether the agent holds an item.

        Args:
            item: The item's name.

        Returns:
            True if it is among `items`.
        """
        return item in self.items

    def nearest(self, kind: str) -> Sighting | None:
        """Find the nearest object of a kind.

        Args:
            kind: The kind's name.

        Returns:
            That object, or None if none is in view.
        """
        return next((seen for seen in self.objects if seen.kind == kind), None)


class VisibleChoice(NamedTuple):
    """A choice that observations show, by a flag for each value. Just one of those is on.

    Attributes:
        name: Its name, such as "sign".
        values: Its values, such as "plum".
        flags: The flag of each value, such as "sign_plum".
        names_kinds: Whether each value is the name of a kind of object.
    """

    name: str
    values: tuple[str, ...]
    flags: tuple[str, ...]
    names_kinds: bool


@dataclass(frozen=True)
class Legend:
    """The names of an env's observation entries, objects and actions: `env.unwrapped.legend`.

    It is all that a learner may know of a world, and it holds no rule. `decode` turns an observation into a `Scene`.

    Attributes:
        observation: The env's `observation=`, such as "objects".
        movement: The env's `movement=`: "turn" or "compass".
        vision: How many cells an agent sees.
        near: An object is `near_X` within this many cells of a landmark X.
        kinds: The names of all kinds of object.
        things: The kinds that an agent can stand on, and so use. The others block.
        landmarks: The kinds whose nearness observations report.
        marks: The visible marks.
        items: The visible items.
        timers: The visible timers.
        announced: The kinds whose appearance, by a `Replace`, is seen from anywhere.
        flags: The visible flags and wires, and those that show the `choices`. They too are seen from anywhere.
        colours: The red, green and blue of each kind in a "pixels" observation.
        choices: The visible choices. Each has a `name`, its `values`, the `flags` that show those, and `names_kinds`,
            which says whether its values are kinds.
    """

    observation: str
    movement: str
    vision: int
    near: int
    kinds: tuple[str, ...]
    things: tuple[str, ...]
    landmarks: tuple[str, ...]
    marks: tuple[str, ...]
    items: tuple[str, ...]
    timers: tuple[str, ...]
    announced: tuple[str, ...]
    flags: tuple[str, ...] = ()
    colours: tuple[tuple[int, ...], ...] = ()
    choices: tuple[VisibleChoice, ...] = ()

    @property
    def is_vector(self) -> bool:
        """Whether an observation is a row of numbers, which `features` names and `decode` reads."""
        return self.observation in VECTORS

    @cached_property
    def vector_legend(self) -> Legend:
        """The legend of the vector from which this observation is made: "objects" for pixels and text."""
        return self if self.is_vector else replace(self, observation="objects", colours=())

    @cached_property
    def strip(self) -> tuple[str, ...]:
        """The names of the status squares under the view of a "pixels" observation."""
        return tuple(name for name in self._status if name not in [f"blocked_{side}" for side in SIDES])

    @cached_property
    def plain_flags(self) -> tuple[str, ...]:
        """The `flags` that show no choice."""
        return tuple(flag for flag in self.flags if all(flag not in choice.flags for choice in self.choices))

    def values_shown(self, flags: Collection[str]) -> dict[str, str]:
        """Read the visible choices from the flags that are on.

        Args:
            flags: Those flags, such as the `flags` of a `Scene`.

        Returns:
            The value of each visible choice, as in `{"sign": "plum"}`.
        """
        return {
            choice.name: value
            for choice in self.choices
            for flag, value in zip(choice.flags, choice.values, strict=True)
            if flag in flags
        }

    @property
    def actions(self) -> tuple[str, ...]:
        """The name of each action, by its number."""
        return ACTIONS[self.movement]

    @property
    def subjects(self) -> dict[Sort, tuple[str, ...]]:
        """For each sort of variable, what its visible variables are about."""
        return {
            "nearness": self.landmarks,
            "mark": self.marks,
            "health": ("health",),
            "item": self.items,
            "timer": self.timers,
            "appearance": self.announced,
            "flag": self.flags,
        }

    @cached_property
    def table(self) -> Table:
        """The variables that observations show, by name. Each has an `owner`, a `range` and a `feature(kind)`."""
        table = Table()
        for sort, subjects in self.subjects.items():
            table.add(sort, subjects)
        return table

    @cached_property
    def contexts(self) -> tuple[str, ...]:
        """The names of the visible variables of an object: its nearness to each landmark, and its marks."""
        return self.table.names("nearness", "mark")

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of all visible variables that can be causes, as a causal graph has them."""
        return self.table.names("nearness", "mark", "item", "timer", "flag")

    @cached_property
    def planes(self) -> tuple[str, ...]:
        """The planes of the `grid` observation."""
        return (*self.kinds, *self.marks, "edge")

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The name of each entry of an observation."""
        if not self.is_vector:
            return ()
        if self.observation == "objects":
            return (*self._status, *(f"{k}_{name}" for k in self.kinds for name in (*_POSITION, *self._contexts_of[k])))
        if self.observation == "grid":
            span = range(-self.vision, self.vision + 1)
            cells = [f"[{-up},{right}]" for up in span for right in span]
            return (*self._status, *(plane + cell for plane in self.planes for cell in cells))
        located = self.things if self.observation == "polar" else ()
        return ("x", "y", "health", *(f"{kind}_{name}" for kind in located for name in ("distance", "angle")))

    @cached_property
    def columns(self) -> dict[str, int]:
        """The index of each feature in an observation, by its name."""
        return {name: column for column, name in enumerate(self.features)}

    def decode(self, observation: ArrayLike) -> Scene:
        """Turn a vector observation into named parts.

        Args:
            observation: One agent's observation.

        Returns:
            What the observation says.

        Raises:
            ValueError: If the env's observations are pixels or text, or this one has another shape.
        """
        if not self.is_vector:
            raise ValueError(f"The {self.observation} observation is not decoded. Use observation='objects' or 'grid'.")
        array = np.asarray(observation)
        if array.shape != (len(self.features),):
            raise ValueError(f"This legend reads observations of shape ({len(self.features)},), not {array.shape}.")
        if self.observation in ("polar", "blind"):
            x, y, health, *polar = array.tolist()
            return Scene(health_of(health), _nearest_first(self._decode_polar(polar)), position=(x, y))
        if self.observation == "grid":
            status = len(self._status)
            return self._decode_status(array[:status].tolist(), self._decode_grid(array[status:]))
        values = array.tolist()
        objects = [self._decode_object(kind, values[part]) for kind, part in self._object_entries.items()]
        return self._decode_status(values, [seen for seen in objects if seen])

    def _decode_status(self, entries: list[float], objects: list[Sighting]) -> Scene:
        values = iter(entries)
        return Scene(
            health=health_of(next(values)),
            timers={timer: left for timer in self.timers if (left := next(values))},
            items=frozenset([item for item in self.items if next(values)]),
            heading="".join([heading for heading in HEADINGS if next(values)]),
            blocked=frozenset([side for side in SIDES if next(values)]),
            appeared=frozenset([kind for kind in self.announced if next(values)]),
            flags=frozenset([flag for flag in self.flags if next(values)]),
            objects=_nearest_first(objects),
        )

    @cached_property
    def _status(self) -> tuple[str, ...]:
        return (
            *self.table.names("health", "timer", "item"),
            *(f"heading_{heading}" for heading in HEADINGS),
            *(f"blocked_{side}" for side in SIDES),
            *self.table.names("appearance", "flag"),
        )

    @cached_property
    def _contexts_of(self) -> dict[str, tuple[str, ...]]:
        """A landmark is not said to be near its own kind, and only things have marks."""
        return {
            kind: (
                *(near.name for near in self.table.of("nearness") if near.subject != kind),
                *(self.table.names("mark") if kind in self.things else ()),
            )
            for kind in self.kinds
        }

    @cached_property
    def _object_entries(self) -> dict[str, slice]:
        """Where an "objects" observation tells of each kind."""
        starts = {kind: self.columns[f"{kind}_seen"] for kind in self.kinds}
        return {kind: slice(at, at + len(_POSITION) + len(self._contexts_of[kind])) for kind, at in starts.items()}

    def _decode_object(self, kind: str, entries: list[float]) -> Sighting | None:
        if not entries[0]:
            return None
        holding = frozenset(compress(self._contexts_of[kind], entries[len(_POSITION) :]))
        return Sighting(kind, round(entries[2] * self.vision), round(entries[3] * self.vision), holding)

    def _decode_grid(self, array: np.ndarray) -> list[Sighting]:
        side = 2 * self.vision + 1
        planes = array.reshape(len(self.planes), side, side)
        cells = [(self.kinds[k], row, column) for k, row, column in np.argwhere(planes[: len(self.kinds)]).tolist()]
        names = {near.subject: near.name for near in self.table.of("nearness")}
        landmarks = [cell for cell in cells if cell[0] in names]
        found = []
        for kind, row, column in cells:
            near = {names[k] for k, r, c in landmarks if k != kind and abs(r - row) + abs(c - column) <= self.near}
            marks = {mark for i, mark in enumerate(self.marks, len(self.kinds)) if planes[i, row, column]}
            found.append(Sighting(kind, self.vision - row, column - self.vision, frozenset(near | marks)))
        return found

    def _decode_polar(self, values: list[float]) -> list[Sighting]:
        """Placed as if the agent faced north. A berry due east at the limit of vision reads like none."""
        found = []
        for kind, share, angle in zip(self.things, values[::2], values[1::2], strict=False):
            if (share, angle) != (1, 0):
                east, south = math.cos(angle * math.pi), math.sin(angle * math.pi)
                scale = share * self.vision / (abs(east) + abs(south))
                found.append(Sighting(kind, round(-south * scale), round(east * scale)))
        return found


def health_of(entry: float) -> float:
    """The health that an observation's entry stands for."""
    return round(entry * 100, 4)


def nearness_rank(seen: Sighting) -> tuple[int, int, int]:
    """The key that sorts sightings nearest first, and then most ahead."""
    return seen.distance, -seen.forward, seen.sideways


def _nearest_first(objects: list[Sighting]) -> tuple[Sighting, ...]:
    return tuple(sorted(objects, key=nearness_rank))
