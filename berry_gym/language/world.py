"""A world: a frozen description of a map, its objects and its rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from graphlib import TopologicalSorter
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from berry_gym.language import rules as language
from berry_gym.language.rules import (
    After,
    Chance,
    Condition,
    Const,
    Formula,
    Give,
    Marked,
    Near,
    On,
    Part,
    Place,
    Rule,
    Set,
    Spawn,
    Start,
    Succeed,
    Test,
    Tick,
    tests_in,
)
from berry_gym.validation import unknown

STARTS = "^>v<@"
"""In a drawn map, an agent's start: facing north, east, south, west, or a way drawn from the seed."""
NUMBERS = ("width", "height", "ticks", "hunger", "vision", "near", "warmup", "reward_per_health")
_GROUPS = ("kinds", "rules", "marks", "flags")
P = TypeVar("P")
Cell = tuple[int, int]
"""x and y."""


class WorldError(ValueError):
    """A world, or an argument of one, that cannot be played."""


@dataclass(frozen=True)
class Kind(Part):
    name: str
    count: float | tuple[float, float] = 0
    """How many stand on a new map, or the least and the most."""
    where: Sequence[Place] = ()
    """Places that those take in turn."""
    char: str = ""
    """Its letter in drawn maps and text pictures; by default the first of its name."""
    shape: str = ""
    colour: str = ""

    @property
    def counts(self) -> tuple[float, float]:
        return self.count if isinstance(self.count, tuple) else (self.count, self.count)

    @property
    def letter(self) -> str:
        return self.char or self.name[:1]


@dataclass(frozen=True)
class Thing(Kind):
    """A kind that an agent can stand on and use: a berry, a key, a bench."""

    lasts: float | None = None
    """Ticks until one vanishes."""


@dataclass(frozen=True)
class Obstacle(Kind):
    """A kind that blocks."""


@dataclass(frozen=True)
class Landmark(Kind):
    """A kind that blocks and gives context: observations say which objects are near one."""


@dataclass(frozen=True)
class Mark(Part):
    """An attribute that each object of these kinds has or lacks, drawn once when it appears."""

    name: str
    on: Sequence[str]
    chance: float = 0.5
    hidden: bool = False
    follows: Near | Marked | On | None = None
    """Before tick `until`, the mark is not drawn by `chance`: it equals this condition, `agreement` of the time."""
    agreement: float = 1.0
    until: float | None = None
    tempts: float | None = None
    """What it adds to the chance that the scripted forager of `collect` uses the object. The forager senses it."""


@dataclass(frozen=True)
class Flag(Part):
    """A variable of the world, on or off, which rules set. At the start of each episode it is on by `chance`."""

    name: str
    chance: float = 0.0
    hidden: bool = False
    shows_on: Sequence[str] = ()
    """The kinds that are drawn lit while it is on."""


@dataclass(frozen=True)
class Wire(Part):
    """A variable of the world that is on while these conditions hold. It follows them within the step."""

    name: str
    when: Sequence[Condition]
    hidden: bool = False
    shows_on: Sequence[str] = ()

    @property
    def tests(self) -> list[Test]:
        """The plain tests in its conditions, from left to right, without `Not` and `Or`."""
        return tests_in(self.when)

    @property
    def parents(self) -> list[str]:
        """The flags and wires that it reads."""
        return list(dict.fromkeys(test.flag for test in self.tests if isinstance(test, On)))


class Delay(NamedTuple):
    """One `After` of a world."""

    cause: str
    ticks: int
    arrival: Rule
    """Its effects, as a rule that fires when they are due."""


@dataclass(frozen=True)
class Rooms(Part):
    """A map of two walled rooms with one door between them. What blocks never cuts a room in two."""

    wall: str
    door: str
    before: Sequence[str] = ()
    """Kinds that stand on the agent's side of the door."""
    behind: Sequence[str] = ()


@dataclass(frozen=True)
class Drawn(Part):
    """A map typed as text: `.` is floor, one of `^>v<@` a start, and any other letter a kind's."""

    text: str

    @cached_property
    def rows(self) -> tuple[str, ...]:
        return tuple("".join(line.split()) for line in self.text.lstrip("\ufeff").splitlines() if line.strip())

    def cells(self) -> list[tuple[int, int, str]]:
        return [(x, y, char) for y, row in enumerate(self.rows) for x, char in enumerate(row) if char != "."]

    @property
    def starts(self) -> list[Cell]:
        """The cells where agents start."""
        return [(x, y) for x, y, char in self.cells() if char in STARTS]

    def objects(self, kinds: Iterable[Kind]) -> dict[Cell, str]:
        """The name of the kind in each cell that holds an object."""
        names = {kind.letter: kind.name for kind in kinds}
        return {(x, y): names[char] for x, y, char in self.cells() if char not in STARTS}


@dataclass(frozen=True)
class World(Part):
    """Without a `layout`, objects are scattered over an open map."""

    name: str
    kinds: Sequence[Kind]
    rules: Sequence[Rule]
    marks: Sequence[Mark] = ()
    layout: Rooms | Drawn | None = None
    width: float = 12
    height: float = 12
    ticks: float = 200
    """The time limit of an episode."""
    hunger: float = 0
    """Health lost in each tick."""
    vision: float = 7
    near: float = 2
    warmup: float = 0
    """Ticks' worth of spawning that a new map starts with."""
    reward_per_health: float = 0.1
    spare_timers: Sequence[str] = ()
    """Timers that observations show though no rule need start them, so that showing one gives no rule away."""
    about: str = ""
    flags: Sequence[Flag | Wire] = ()
    hidden: Sequence[str] = ()
    """Items and timers that observations do not show."""
    held: Sequence[tuple[str, float]] = ()
    """Variables that an intervention holds, with their values."""
    spawns_find_room: bool = True
    """If not, a spawn after a use or an entry is dropped on a taken cell. Older folders were played so."""
    is_stored: bool = field(default=False, compare=False, repr=False)
    """Whether it was read from a stored folder. It was played once, so it opens even if it holds a mistake."""

    def extend(self, name: str, *, without: Sequence[str] = (), **changes: Any) -> World:
        """A new world, less the kinds, rules, marks and flags named in `without`.

        `kinds`, `rules`, `marks` and `flags` are added, each in place of one with its name. Other arguments replace
        fields.
        """
        names = [each.name for each in fields(self) if each.compare]
        for argument in (argument for argument in changes if argument not in names):
            hint = f" To set that constant, use .configure({argument}=...)." * (argument in self.constants)
            raise WorldError(unknown("field of a world", argument, names) + hint)
        known = [part.name for group in _GROUPS for part in getattr(self, group)]
        dropped = list(without) if isinstance(without, Iterable) and not isinstance(without, str) else [without]
        for missing in (part for part in dropped if part not in known):
            raise WorldError(unknown(f"part of {self.name}", missing, known))
        for group in _GROUPS:
            kept = {part.name: part for part in getattr(self, group) if part.name not in dropped}
            changes[group] = tuple((kept | _by_name(group, changes.get(group, ()))).values())
        return replace(self, name=name, **changes)

    @property
    def constants(self) -> dict[str, Any]:
        """Every argument of `configure`, with its present value."""
        found: dict[str, Any] = {name: getattr(self, name) for name in NUMBERS}
        if isinstance(self.layout, Drawn):
            del found["width"], found["height"]
        else:
            found |= {f"{kind.name}_count": kind.count for kind in self.kinds}
        named = {number.name: float(number) for number in self.find(Const)}
        return found | {name: int(value) if value.is_integer() else value for name, value in named.items()}

    def configure(self, **constants: Any) -> World:
        """The same world with other constants."""
        known = self.constants
        for name, value in constants.items():
            if name not in known:
                raise WorldError(unknown(f"argument of {self.name}", name, known))
            ranged = name.endswith("_count") and isinstance(value, list | tuple) and len(value) == 2
            if not all(isinstance(n, Real) and not isinstance(n, bool) for n in (value if ranged else [value])):
                raise WorldError(f"{name} must be a number, such as {known[name]!r}, not {value!r}.")

        def rebind(leaf: Any) -> Any:
            return Const(leaf.name, constants.get(leaf.name, leaf)) if isinstance(leaf, Const) else leaf

        try:
            world = _rebuilt(self, rebind)
        except (ArithmeticError, TypeError) as error:
            raise WorldError(f"With {constants}, a formula of {self.name} has no value: {error}.") from None

        def value_of(name: str, present: Any) -> Any:
            """A field that holds the constant of its own name has followed it already."""
            return present if holds_constant(present, name) else constants.get(name, present)

        kinds = [replace(kind, count=value_of(f"{kind.name}_count", kind.count)) for kind in world.kinds]
        return replace(world, kinds=kinds, **{name: value_of(name, getattr(world, name)) for name in NUMBERS})

    def find(self, sort: type[P]) -> list[P]:
        """Every part of this class, at any depth."""
        if sort not in self._parts:
            self._parts[sort] = [part for part in self._parts[object] if isinstance(part, sort)]
        return list(self._parts[sort])

    @cached_property
    def _parts(self) -> dict[type, list[Any]]:
        """By the class that was asked for."""
        return {object: list(walk(self))}

    @property
    def size(self) -> tuple[int, int]:
        if isinstance(self.layout, Drawn):
            return len(self.layout.rows[0]), len(self.layout.rows)
        return int(self.width), int(self.height)

    @property
    def items(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(effect.item for effect in self.find(Give)))

    @property
    def timers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.spare_timers, *(effect.timer for effect in self.find(Start))]))

    def longest(self, timer: str) -> int:
        """The most ticks for which a rule starts this timer."""
        return int(max((start.ticks for start in self.find(Start) if start.timer == timer), default=1))

    @property
    def has_goal(self) -> bool:
        return bool(self.find(Succeed))

    def radius(self, near: Near) -> int:
        return int(self.near if near.radius is None else near.radius)

    @cached_property
    def ordered_rules(self) -> tuple[Rule, ...]:
        """Each rule after those that cancel it, and otherwise by name, so the order of the list decides nothing."""
        by_name = {rule.name: rule for rule in sorted(self.rules, key=lambda rule: rule.name)}
        cancellers = {name: [rule.name for rule in by_name.values() if name in rule.cancels] for name in by_name}
        return tuple(by_name[name] for name in TopologicalSorter(cancellers).static_order())

    @cached_property
    def wires(self) -> tuple[Wire, ...]:
        """Each after those that it follows."""
        by_name = {flag.name: flag for flag in self.flags if isinstance(flag, Wire)}
        order = TopologicalSorter({name: wire.parents for name, wire in by_name.items()}).static_order()
        return tuple(by_name[name] for name in order if name in by_name)

    @cached_property
    def settable(self) -> frozenset[str]:
        """The flags that some rule sets."""
        return frozenset(effect.flag for effect in self.find(Set))

    @cached_property
    def delays(self) -> tuple[Delay, ...]:
        return tuple(
            Delay(rule.name, int(after.ticks), Rule(f"{rule.name}, delay {n}", Tick(), then=after.then))
            for rule in self.ordered_rules
            for n, after in enumerate(rule.each(After))
        )

    @cached_property
    def ambient(self) -> frozenset[str]:
        """The names of the rules that run once a tick for the whole world, not for each agent."""
        names: set[str] = set()
        for rule in reversed(self.ordered_rules):
            spawns = all(isinstance(effect, Spawn) for effect in rule.then) and names.issuperset(rule.cancels)
            if spawns and not rule.kinds and all(isinstance(test, Chance) for test in tests_in(rule.when)):
                names.add(rule.name)
        return frozenset(names)

    @property
    def spawns_by_use(self) -> bool:
        """Whether a rule on a use or an entry spawns, at once or later."""
        return any(isinstance(effect, Spawn) for rule in self.rules if rule.kinds for effect in rule.effects)

    def to_json(self) -> dict[str, Any]:
        data = _encoded(self)
        del data["is_stored"]
        if not self.spawns_by_use:
            del data["spawns_find_room"]
        return data

    @staticmethod
    def from_json(data: dict[str, Any]) -> World:
        if not isinstance(data, dict):
            raise WorldError(f"from_json takes what to_json gave, not {str(data)[:60]!r}. For text, use json.loads.")
        world = decoded(data)
        if not isinstance(world, World):
            raise WorldError(f"from_json takes the JSON of a World, and this is of a {type(world).__name__}.")
        check_types(world, "In the JSON, world")
        return world


def _by_name(group: str, parts: Any) -> dict[str, Any]:
    """The parts that `extend` adds to a group."""
    if not isinstance(parts, Iterable) or isinstance(parts, str):
        raise WorldError(f"extend takes a list for {group}, as in {group}=[...]; not {parts!r}.")
    named: dict[str, Any] = {}
    for part in parts:
        if not isinstance(part, Part) or not isinstance(name := getattr(part, "name", None), str):
            raise WorldError(f"Each of the {group} given to extend must be a {group[:-1]} with a name, not {part!r}.")
        if name in named:
            raise WorldError(f"Two {group} given to extend are named {name!r}; rename one.")
        named[name] = part
    return named


def holds_constant(part: Any, name: str) -> bool:
    return any(isinstance(each, Const) and each.name == name for each in walk(part))


def walk(part: Any) -> Iterator[Any]:
    """A part and everything in it."""
    yield part
    inside = [getattr(part, f.name) for f in fields(part)] if isinstance(part, Part) else part
    if isinstance(part, Formula):
        inside = part.operands
    if isinstance(inside, list | tuple):
        for child in inside:
            yield from walk(child)


def _rebuilt(part: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(part, Part):
        return replace(part, **{f.name: _rebuilt(getattr(part, f.name), change) for f in fields(part)})
    if isinstance(part, Formula):
        return Formula(part.operation, _rebuilt(part.operands, change))
    return tuple(_rebuilt(child, change) for child in part) if isinstance(part, tuple) else change(part)


def _encoded(part: Any) -> Any:
    if isinstance(part, Part):
        given = (f.name for f in fields(part) if f.default not in (None, (), "") or getattr(part, f.name) != f.default)
        return {"type": type(part).__name__} | {name: _encoded(getattr(part, name)) for name in given}
    if isinstance(part, Const):
        return {"type": "Const", "name": part.name, "value": float(part)}
    if isinstance(part, Formula):
        return {"type": "Formula", "operation": part.operation, "operands": _encoded(part.operands)}
    if isinstance(part, tuple):
        return [_encoded(child) for child in part]
    return part.item() if hasattr(part, "item") else part  # numpy's numbers are not JSON


def decoded(data: Any, place: str = "world") -> Any:
    """The part that some JSON stands for. `place` is where that JSON stands, for errors."""
    if isinstance(data, list):
        return [decoded(child, f"{place}[{n}]") for n, child in enumerate(data)]
    if not isinstance(data, dict):
        return data
    if "type" not in data:
        raise WorldError(f"In the JSON, {place} lacks the key 'type'.")
    if str(data["type"]) not in _CLASSES:
        raise WorldError(f"In the JSON, {place}: {unknown('part of a stored world', data['type'], _CLASSES)}")
    sort = _CLASSES[data["type"]]
    parameters = inspect.signature(sort).parameters
    keys = [each.name for each in fields(sort) if each.compare] if issubclass(sort, Part) else list(parameters)
    for key in (key for key in data if key not in ("type", *keys)):
        raise WorldError(f"In the JSON, {place}: {unknown(f'key of a {sort.__name__}', key, keys)}")
    for key in (key for key in keys if key not in data and parameters[key].default is inspect.Parameter.empty):
        raise WorldError(f"In the JSON, {place} lacks the key {key!r}, which a {sort.__name__} needs.")
    arguments = {key: decoded(data[key], f"{place}.{key}") for key in keys if key in data}
    try:
        return sort(**arguments)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise WorldError(f"In the JSON, {place} is not a valid {sort.__name__}: {error}") from None


def check_types(part: Any, place: str, declared: str = "") -> None:
    """Refuse a value that is not of the type that its field declares, at any depth."""
    if declared in _PLAIN_TYPES:
        wanted, fits = _PLAIN_TYPES[declared]
        if not fits(part):
            raise WorldError(f"{place} must be {wanted}, not {list(part) if isinstance(part, tuple) else part!r}.")
    elif isinstance(part, tuple):
        for n, child in enumerate(part):
            check_types(child, f"{place}[{n}]")
    elif isinstance(part, Part):
        for each in fields(part):
            check_types(getattr(part, each.name), f"{place}.{each.name}", str(each.type))
    elif part is not None or not declared.endswith("| None"):
        raise WorldError(f"{place} must be a part of the rule language, not {part!r}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_pair(value: Any, first: type) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], first) and isinstance(value[1], Real)


_PLAIN_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {  # annotation: its words, its test
    "str": ("text", lambda value: isinstance(value, str)),
    "bool": ("True or False", lambda value: isinstance(value, int | np.bool_) and value in (0, 1)),
    "float": ("a number", _is_number),
    "float | None": ("a number or None", lambda value: value is None or _is_number(value)),
    "float | tuple[float, float]": (
        "a number or (least, most)",
        lambda value: _is_number(value) or (_is_pair(value, Real) and all(map(_is_number, value))),
    ),
    "Sequence[str]": ("a name or a list of names", lambda names: all(isinstance(name, str) for name in names)),
    "Sequence[tuple[str, float]]": ("a list of (name, value)", lambda pairs: all(_is_pair(p, str) for p in pairs)),
}
_CLASSES = {
    name: part
    for name, part in (vars(language) | globals()).items()
    if isinstance(part, type) and issubclass(part, Part | Const | Formula)
}
