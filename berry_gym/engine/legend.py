"""What an agent may know of a world: the names of its features, objects and actions. No rule is in here."""

from __future__ import annotations

import math
import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from berry_gym.language.variables import Table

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
    """One object in view, placed by cells ahead of the agent and to its right (negative: behind, left)."""

    kind: str
    forward: int
    sideways: int
    contexts: frozenset[str] = frozenset()
    """Those of `Legend.contexts` that hold for this object, such as `near_water` or a mark."""

    @property
    def distance(self) -> int:
        return abs(self.forward) + abs(self.sideways)


@dataclass(frozen=True, slots=True)
class Scene:
    """An observation, decoded. What the observation does not hold is empty or None."""

    health: float
    objects: tuple[Sighting, ...] = ()
    """Nearest first."""
    heading: str | None = None
    blocked: frozenset[str] = frozenset()
    """Of `ahead`, `right`, `behind` and `left`."""
    items: frozenset[str] = frozenset()
    timers: Mapping[str, float] = field(default_factory=dict)
    """The running ones, with the share of their time that is left."""
    appeared: frozenset[str] = frozenset()
    """Kinds that objects have turned into, in view or not: `open_door`."""
    position: tuple[float, float] | None = None
    flags: frozenset[str] = frozenset()
    """The world's flags and wires that are on."""

    def holds(self, item: str) -> bool:
        return item in self.items

    def nearest(self, kind: str) -> Sighting | None:
        return next((seen for seen in self.objects if seen.kind == kind), None)


@dataclass(frozen=True)
class Legend:
    """Names each entry of an observation and each action, and decodes an observation into a `Scene`."""

    observation: str
    movement: str
    vision: int
    near: int
    """An object is `near_X` within this many cells of a landmark X."""
    kinds: tuple[str, ...]
    things: tuple[str, ...]
    """The kinds that an agent can stand on, and so use. The others block."""
    landmarks: tuple[str, ...]
    marks: tuple[str, ...]
    items: tuple[str, ...]
    timers: tuple[str, ...]
    announced: tuple[str, ...]
    """Kinds whose appearance is seen from anywhere."""
    flags: tuple[str, ...] = ()
    """The world's flags and wires. They too are seen from anywhere."""
    colours: tuple[tuple[int, ...], ...] = ()
    """Of each kind in a `pixels` observation, as red, green and blue."""

    @property
    def is_vector(self) -> bool:
        """Whether an observation is a row of numbers, which `features` names and `decode` reads."""
        return self.observation in VECTORS

    @cached_property
    def sensed(self) -> Legend:
        """Of the vector from which an observation is made."""
        return self if self.is_vector else replace(self, observation="objects", colours=())

    @cached_property
    def strip(self) -> tuple[str, ...]:
        """The squares under the view of a `pixels` observation."""
        return tuple(name for name in self._status if name not in [f"blocked_{side}" for side in SIDES])

    @property
    def actions(self) -> tuple[str, ...]:
        return ACTIONS[self.movement]

    @cached_property
    def table(self) -> Table:
        """The variables that observations show."""
        table = Table()
        table.add("nearness", self.landmarks)
        table.add("mark", self.marks)
        table.add("health", ["health"])
        table.add("item", self.items)
        table.add("timer", self.timers)
        table.add("appearance", self.announced)
        table.add("flag", self.flags)
        return table

    @cached_property
    def contexts(self) -> tuple[str, ...]:
        """Everything that can be seen to hold of an object."""
        return self.table.names("nearness", "mark")

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """Every possible cause but the use itself, by its name in a causal graph."""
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
            return (
                *self._status,
                *(f"{plane}[{-up},{right}]" for plane in self.planes for up in span for right in span),
            )
        sensed = self.things if self.observation == "polar" else ()
        return ("x", "y", "health", *(f"{kind}_{name}" for kind in sensed for name in ("distance", "angle")))

    @cached_property
    def columns(self) -> dict[str, int]:
        """Where each feature stands in an observation."""
        return {name: column for column, name in enumerate(self.features)}

    def decode(self, observation: Any) -> Scene:
        if not self.is_vector:
            raise ValueError(f"The {self.observation} observation is not decoded. Use observation='objects' or 'grid'.")
        array = np.asarray(observation)
        if array.shape != (len(self.features),):
            raise ValueError(f"This legend reads observations of shape ({len(self.features)},), not {array.shape}.")
        if self.observation in ("polar", "blind"):
            x, y, health, *polar = array.tolist()
            return Scene(round(health * 100, 4), _nearest_first(self._decode_polar(polar)), position=(x, y))
        values = iter(array[: len(self._status)].tolist())
        rest = array[len(self._status) :]
        return Scene(
            health=round(next(values) * 100, 4),
            timers={timer: left for timer in self.timers if (left := next(values))},
            items=frozenset([item for item in self.items if next(values)]),
            heading="".join([heading for heading in HEADINGS if next(values)]),
            blocked=frozenset([side for side in SIDES if next(values)]),
            appeared=frozenset([kind for kind in self.announced if next(values)]),
            flags=frozenset([flag for flag in self.flags if next(values)]),
            objects=_nearest_first(
                self._decode_grid(rest) if self.observation == "grid" else self._decode_objects(rest)
            ),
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

    def _decode_objects(self, array: np.ndarray) -> list[Sighting]:
        values, at, found = array.tolist(), 0, []
        for kind, contexts in self._contexts_of.items():
            if values[at]:
                holding = frozenset([name for i, name in enumerate(contexts, at + len(_POSITION)) if values[i]])
                forward, sideways = round(values[at + 2] * self.vision), round(values[at + 3] * self.vision)
                found.append(Sighting(kind, forward, sideways, holding))
            at += len(_POSITION) + len(contexts)
        return found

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


def _nearest_first(objects: list[Sighting]) -> tuple[Sighting, ...]:
    return tuple(sorted(objects, key=lambda seen: (seen.distance, -seen.forward, seen.sideways)))


# The `text` observation: what an `objects` observation holds, and the last outcome, in sentences.

_SIDES = dict(zip(SIDES, ("ahead", "to your right", "behind you", "to your left"), strict=True))
_LONGEST_SENTENCE = 100
"""In characters, without its names."""


def narrate(legend: Legend, scene: Scene, used: str | None, by_walking: bool, reward: float) -> str:
    lines = []
    if used and reward:  # Otherwise it would tell which kinds have rules.
        lines.append(f"You {'walked into' if by_walking else 'used'} the {used}.")
    lines.append(f"Your last reward was {reward + 0:g}.")
    lines.append(f"Your health is {scene.health:g} of 100.")
    lines.append(f"You face {scene.heading}.")
    lines += [f"The way {_SIDES[side]} is blocked." for side in SIDES if side in scene.blocked]
    lines += [f"You hold {item}." for item in _among(legend.items, scene.items)]
    lines += [
        f"The {timer} is running, with {100 * left:.4g}% of its time left." for timer, left in scene.timers.items()
    ]
    lines += [f"Somewhere there is now a new {kind}." for kind in _among(legend.announced, scene.appeared)]
    lines += [f"The flag {flag} is on." for flag in _among(legend.flags, scene.flags)]
    lines += [_sighting(legend, seen) for seen in scene.objects] or ["You see nothing."]
    return "\n".join(lines)


def _sighting(legend: Legend, seen: Sighting) -> str:
    ways = []
    if seen.forward:
        ways.append(f"{_cells(seen.forward)} {_SIDES['ahead' if seen.forward > 0 else 'behind']}")
    if seen.sideways:
        ways.append(f"{_cells(seen.sideways)} {_SIDES['right' if seen.sideways > 0 else 'left']}")
    contexts = (legend.table[name] for name in _among(legend.contexts, seen.contexts))
    facts = "".join(f" It is {'near ' * (each.sort == 'nearness')}{each.subject}." for each in contexts)
    return f"The nearest {seen.kind} is {' and '.join(ways) or 'under you'}.{facts}"


def _cells(count: int) -> str:
    return "1 cell" if abs(count) == 1 else f"{abs(count)} cells"


def _among(names: Sequence[str], holding: Collection[str]) -> list[str]:
    return [name for name in names if name in holding]


def bounds(legend: Legend) -> tuple[int, str]:
    """The most characters that a text can have, and all that it can be made of."""
    status = (*legend.items, *legend.timers, *legend.announced, *legend.flags)
    contexts = sum(len(f" It is {name}.") for name in legend.contexts)
    length = (4 + len(SIDES)) * _LONGEST_SENTENCE + sum(_LONGEST_SENTENCE + len(name) for name in status)
    length += sum(_LONGEST_SENTENCE + 2 * len(kind) + contexts for kind in legend.kinds)
    letters = string.ascii_letters + string.digits + " \n.,%+-" + "".join((*status, *legend.kinds, *legend.contexts))
    return length, "".join(sorted(set(letters)))
