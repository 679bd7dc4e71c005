"""`World`, which holds a world's declarations, rules and settings as frozen data, and the layouts of its map."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeVar

from berry_gym.language import rules as r
from berry_gym.language.declarations import Choice, Flag, Kind, Landmark, Mark, Thing, Wire
from berry_gym.language.parts import Const, Part, holds_constant, rebuilt, walk
from berry_gym.language.parts import WorldError as WorldError
from berry_gym.language.rules import Near, Rule
from berry_gym.language.serialisation import check_types, decoded, encoded
from berry_gym.types import Json
from berry_gym.validation import is_number, unknown

STARTS = "^>v<@"
"""In a drawn map, an agent's start: facing north, east, south, west, or a way drawn from the seed."""
NUMBERS = ("width", "height", "ticks", "hunger", "vision", "near", "warmup", "reward_per_health")
"""The fields of a world that are arguments of `gym.make`."""
P = TypeVar("P")
Cell = tuple[int, int]
"""x and y."""
Count = float | tuple[float, float]


class Delay(NamedTuple):
    """One `After` of a world.

    Attributes:
        cause: The name of the rule that has it.
        ticks: Its length.
        arrival: Its effects, as a rule that fires when they are due.
    """

    cause: str
    ticks: int
    arrival: Rule


@dataclass(frozen=True)
class Rooms(Part):
    """A layout of two walled rooms with one door between them. Objects that block never cut a room in two.

    Args:
        wall: The name of the `Obstacle` of which the walls are made.
        door: The name of the `Obstacle` that is the door.
        before: The names of the kinds that stand on the agent's side of the door.
        behind: The names of the kinds that stand on the other side.
    """

    wall: str
    door: str
    before: Sequence[str] = ()
    behind: Sequence[str] = ()


@dataclass(frozen=True)
class Drawn(Part):
    """A layout typed as text, with a line for each row. The kinds' `count` and `where` are then not used.

    Args:
        text: The map. `.` is floor, `^ > v <` an agent's start with its heading, `@` a start with a random heading,
            and any other letter a kind's `char`. Spaces may set all cells apart evenly.
    """

    text: str

    @cached_property
    def rows(self) -> tuple[str, ...]:
        """The rows of the map, without spaces."""
        return tuple("".join(line.split()) for line in self.text.lstrip("\ufeff").splitlines() if line.strip())

    def cells(self) -> list[tuple[int, int, str]]:
        """The x, y and letter of each cell that is not floor, row by row."""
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
    """A grid world as data: its objects, its map and its causal rules. `berry_gym.register_world` makes it an env.

    Args:
        name: Its name, which goes into its Gymnasium id.
        kinds: Its kinds of object: each a `Thing`, an `Obstacle` or a `Landmark`.
        rules: Its rules. Their order decides nothing.
        marks: The attributes that its objects can have.
        layout: `Rooms` or `Drawn`. The default is an open map, with the objects scattered over it.
        width: The map's width in cells, unless it is `Drawn`.
        height: The map's height in cells, unless it is `Drawn`.
        ticks: The time limit of an episode.
        hunger: The health that an agent loses in each tick.
        vision: How many cells an agent sees, by Manhattan distance.
        near: The default radius of `Near`, and the one that observations report.
        warmup: The ticks' worth of spawning that a new map starts with.
        reward_per_health: The reward for each point of a `Health` effect.
        spare_timers: Timers that observations show even if no rule starts them, so that they give no rule away.
        about: A sentence or two on what the world tests.
        flags: Its flags and wires.
        hidden: The names of the items and timers that observations leave out.
        held: The variables that an intervention holds fixed, each with its value.
        spawns_find_room: If False, a spawn after a `Use` or an `Enter` is dropped when it falls on a taken cell.
            A stored run that was played this way keeps the setting, so that it replays exactly.
        choices: Its choices, which are drawn anew for each episode.
        split: The draws from which a reset picks one at random: "train"; "test", which has other draws of the same
            values; "ood", whose draws each have a held-out value; or "all".
        chosen: The choices that are fixed, each with its value: by an intervention, or in the plain world of a draw.
        is_stored: Whether it was read from a stored folder. Such a world opens even if a new one would be refused.
    """

    name: str
    kinds: Sequence[Kind]
    rules: Sequence[Rule]
    marks: Sequence[Mark] = ()
    layout: Rooms | Drawn | None = None
    width: float = 12
    height: float = 12
    ticks: float = 200
    hunger: float = 0
    vision: float = 7
    near: float = 2
    warmup: float = 0
    reward_per_health: float = 0.1
    spare_timers: Sequence[str] = ()
    about: str = ""
    flags: Sequence[Flag | Wire] = ()
    hidden: Sequence[str] = ()
    held: Sequence[tuple[str, float]] = ()
    spawns_find_room: bool = True
    choices: Sequence[Choice] = ()
    split: str = "all"
    chosen: Sequence[tuple[str, str]] = ()
    is_stored: bool = field(default=False, compare=False, repr=False)

    def extend(
        self,
        name: str,
        *,
        kinds: Iterable[Kind] = (),
        rules: Iterable[Rule] = (),
        marks: Iterable[Mark] = (),
        flags: Iterable[Flag | Wire] = (),
        choices: Iterable[Choice] = (),
        without: Sequence[str] = (),
        **changes: Any,
    ) -> World:
        """Make a new world from this one. A new part takes the place of an old one with its name.

        Args:
            name: The new world's name.
            kinds: Kinds to add.
            rules: Rules to add.
            marks: Marks to add.
            flags: Flags and wires to add.
            choices: Choices to add.
            without: The names of kinds, rules, marks, flags and choices to leave out.
            **changes: New values of other fields, such as `hunger` or `about`.

        Returns:
            The new world. This one is unchanged.

        Raises:
            WorldError: If a field or a name in `without` is unknown, or two added parts have one name.
        """
        own_fields = [each.name for each in fields(self) if each.compare]
        for argument in changes:
            if argument not in own_fields:
                hint = f" To set that constant, use .configure({argument}=...)." if argument in self.constants else ""
                raise WorldError(unknown("field of a world", argument, own_fields) + hint)
        added = {"kinds": kinds, "rules": rules, "marks": marks, "flags": flags, "choices": choices}
        known = [part.name for group in added for part in getattr(self, group)]
        dropped = list(without) if isinstance(without, Iterable) and not isinstance(without, str) else [without]
        for each in dropped:
            if each not in known:
                raise WorldError(unknown(f"part of {self.name}", each, known))
        for group, parts in added.items():
            kept = {part.name: part for part in getattr(self, group) if part.name not in dropped}
            changes[group] = tuple((kept | _by_name(group, parts)).values())
        return replace(self, name=name, **changes)

    @property
    def constants(self) -> dict[str, Count]:
        """Every argument of `configure`, with its present value."""
        found: dict[str, Count] = {name: getattr(self, name) for name in NUMBERS}
        if isinstance(self.layout, Drawn):
            del found["width"], found["height"]
        else:
            found |= {f"{kind.name}_count": kind.count for kind in self.kinds}
        named = {number.name: float(number) for number in self.find(Const)}
        return found | {name: int(value) if value.is_integer() else value for name, value in named.items()}

    def configure(self, **constants: Any) -> World:
        """Make the same world with other constants.

        Args:
            **constants: New values for any of those that `World.constants` lists: each `Const`, each numeric field,
                and `<kind>_count`, which can also be `(least, most)`.

        Returns:
            The new world. This one is unchanged.

        Raises:
            WorldError: If a name is unknown, a value is not a number, or a formula then has no value.
        """
        known = self.constants
        for name, value in constants.items():
            if name not in known:
                raise WorldError(unknown(f"argument of {self.name}", name, known))
            is_range = name.endswith("_count") and isinstance(value, list | tuple) and len(value) == 2
            if not all(map(is_number, value if is_range else [value])):
                raise WorldError(f"{name} must be a number, such as {known[name]!r}, not {value!r}.")

        def rebind(leaf: object) -> object:
            return Const(leaf.name, constants.get(leaf.name, leaf)) if isinstance(leaf, Const) else leaf

        try:
            world = rebuilt(self, rebind)
        except (ArithmeticError, TypeError) as error:
            raise WorldError(f"With {constants}, a formula of {self.name} has no value: {error}.") from None

        def value_of(name: str, present: Count) -> Any:
            """A field's new value. If the field holds a `Const` of the same name, `rebind` has already set it."""
            return present if holds_constant(present, name) else constants.get(name, present)

        kinds = [replace(kind, count=value_of(f"{kind.name}_count", kind.count)) for kind in world.kinds]
        return replace(world, kinds=kinds, **{name: value_of(name, getattr(world, name)) for name in NUMBERS})

    def find(self, cls: type[P]) -> list[P]:
        """Every part of this class in the world, at any depth."""
        if cls not in self._parts:
            self._parts[cls] = [part for part in self._parts[object] if isinstance(part, cls)]
        return list(self._parts[cls])

    @cached_property
    def _parts(self) -> dict[type, list[Any]]:
        """The cache of `find`, by class."""
        return {object: list(walk(self))}

    @property
    def size(self) -> tuple[int, int]:
        """The map's width and height."""
        if isinstance(self.layout, Drawn):
            return len(self.layout.rows[0]), len(self.layout.rows)
        return int(self.width), int(self.height)

    @property
    def things(self) -> tuple[str, ...]:
        """The names of the kinds that an agent can stand on and use."""
        return tuple(kind.name for kind in self.find(Thing))

    @property
    def landmarks(self) -> tuple[str, ...]:
        """The names of the kinds whose nearness observations show."""
        return tuple(kind.name for kind in self.find(Landmark))

    @property
    def items(self) -> tuple[str, ...]:
        """The names of the items that rules give."""
        return tuple(dict.fromkeys(effect.item for effect in self.find(r.Give)))

    @property
    def timers(self) -> tuple[str, ...]:
        """The names of the spare timers, and of those that rules start."""
        return tuple(dict.fromkeys([*self.spare_timers, *(effect.timer for effect in self.find(r.Start))]))

    @property
    def choice_flags(self) -> tuple[str, ...]:
        """The names of the flags by which observations show the visible choices."""
        return tuple(flag for choice in self.choices for flag in choice.flags)

    def longest(self, timer: str) -> int:
        """The most ticks for which a rule starts this timer."""
        return int(max((start.ticks for start in self.find(r.Start) if start.timer == timer), default=1))

    @cached_property
    def has_goal(self) -> bool:
        """Whether some rule can end an episode as a success."""
        return bool(self.find(r.Succeed))

    def radius(self, near: Near) -> int:
        """The radius that this condition has in this world."""
        return int(self.near if near.radius is None else near.radius)

    @cached_property
    def ordered_rules(self) -> tuple[Rule, ...]:
        """The rules, each after those that cancel it and otherwise by name. The kernel runs them in this order."""
        by_name = {rule.name: rule for rule in sorted(self.rules, key=lambda rule: rule.name)}
        cancellers = {name: [rule.name for rule in by_name.values() if name in rule.cancels] for name in by_name}
        return tuple(by_name[name] for name in TopologicalSorter(cancellers).static_order())

    @cached_property
    def wires(self) -> tuple[Wire, ...]:
        """The wires, each after those that it reads."""
        by_name = {flag.name: flag for flag in self.flags if isinstance(flag, Wire)}
        order = TopologicalSorter({name: wire.parents for name, wire in by_name.items()}).static_order()
        return tuple(by_name[name] for name in order if name in by_name)

    @cached_property
    def settable(self) -> frozenset[str]:
        """The flags that some rule sets."""
        return frozenset(effect.flag for effect in self.find(r.Set))

    @cached_property
    def delays(self) -> tuple[Delay, ...]:
        """Each `After` of the rules, in the order of `ordered_rules`."""
        return tuple(
            Delay(rule.name, int(after.ticks), Rule(f"{rule.name}, delay {n}", r.Tick(), then=after.then))
            for rule in self.ordered_rules
            for n, after in enumerate(rule.each(r.After))
        )

    @cached_property
    def ambient(self) -> frozenset[str]:
        """The names of the rules that run once a tick for the whole world, such as those that make berries grow."""
        names: set[str] = set()
        for rule in reversed(self.ordered_rules):
            only_spawns = all(isinstance(effect, r.Spawn) for effect in rule.then) and names.issuperset(rule.cancels)
            ignores_agents = not rule.kinds and all(isinstance(test, r.Chance | r.Is) for test in rule.tests)
            if only_spawns and ignores_agents:
                names.add(rule.name)
        return frozenset(names)

    @property
    def spawns_by_use(self) -> bool:
        """Whether a rule on a use or an entry spawns, at once or later."""
        return any(isinstance(effect, r.Spawn) for rule in self.rules if rule.kinds for effect in rule.effects)

    def to_json(self) -> Json:
        """Convert the world to plain data.

        Returns:
            A dict that `json.dumps` takes, and from which `World.from_json` makes an equal world.
        """
        data = encoded(self)
        del data["is_stored"]
        if not self.spawns_by_use:
            del data["spawns_find_room"]
        if not self.choices and self.split == World.split:
            del data["split"]
        return data

    @staticmethod
    def from_json(data: Json) -> World:
        """Make a world from plain data.

        Args:
            data: What `to_json` returned.

        Returns:
            The world.

        Raises:
            WorldError: If a key is missing, unknown or of the wrong type. The message gives its place, such as
                `world.rules[0].then[1]`.
        """
        if not isinstance(data, dict):
            raise WorldError(f"from_json takes what to_json gave, not {str(data)[:60]!r}. For text, use json.loads.")
        world = decoded(data)
        if not isinstance(world, World):
            raise WorldError(f"from_json takes the JSON of a World, and this is of a {type(world).__name__}.")
        check_types(world, "In the JSON, world")
        return world


def _by_name(group: str, parts: object) -> dict[str, Part]:
    """The parts that `extend` adds to a group."""
    if not isinstance(parts, Iterable) or isinstance(parts, str):
        raise WorldError(f"extend takes a list for {group}, as in {group}=[...]; not {parts!r}.")
    named: dict[str, Part] = {}
    for part in parts:
        if not isinstance(part, Part) or not isinstance(name := getattr(part, "name", None), str):
            raise WorldError(f"Each of the {group} given to extend must be a {group[:-1]} with a name, not {part!r}.")
        if name in named:
            raise WorldError(f"Two {group} given to extend are named {name!r}; rename one.")
        named[name] = part
    return named
