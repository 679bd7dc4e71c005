"""The table of variables: all that a rule can read, an agent can see, or an intervention can set."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from berry_gym.language import rules as r
from berry_gym.language.world import World

MAX_TICKS = 10**9  # two of these still fit the kernel's 32-bit clocks
Owner = Literal["object", "body", "world"]
Sort = Literal["nearness", "mark", "health", "item", "timer", "appearance", "flag"]
"""The types of variable. An appearance says that a `Replace` has made an object of some kind."""


class Range(NamedTuple):
    """The values that a variable can take."""

    least: float
    most: float
    is_whole: bool = False


class _SortSpec(NamedTuple):
    owner: Owner
    pattern: str
    """Makes a variable's name from its subject."""
    range: Range = Range(0, 1, is_whole=True)


# A new type of variable needs a row here. If it is stored, add it to `simulation._store_of`; if it is visible, to
# `Legend.features`.
_SORTS: dict[Sort, _SortSpec] = {
    "nearness": _SortSpec("object", "near_{}"),
    "mark": _SortSpec("object", "{}"),
    "health": _SortSpec("body", "{}", Range(1e-6, 100)),
    "item": _SortSpec("body", "holds_{}"),
    "timer": _SortSpec("body", "{}", Range(0, MAX_TICKS, is_whole=True)),
    "appearance": _SortSpec("world", "any_{}"),
    "flag": _SortSpec("world", "{}"),
}


@dataclass(frozen=True)
class Variable:
    """One variable of a world.

    Attributes:
        name: Its name in causal graphs, tables and interventions, such as `near_water` or `holds_key`.
        sort: Its type, such as "mark" or "item".
        subject: The landmark, mark, item, timer, kind or flag that it is about.
        slot: Its index among the variables of its sort.
        visible: Whether observations show it.
    """

    name: str
    sort: Sort
    subject: str
    slot: int
    visible: bool = True

    @property
    def owner(self) -> Owner:
        """Whose variable it is: an "object"'s, a "body"'s (an agent's) or the "world"'s."""
        return _SORTS[self.sort].owner

    @property
    def range(self) -> Range:
        """The least and the most value that it can take, and whether that is a whole number."""
        return _SORTS[self.sort].range

    def feature(self, kind: str = "") -> str:
        """The name of its entry in an `objects` observation. An object's variable has one for each `kind`."""
        return f"{kind}_{self.name}" if self.owner == "object" else self.name


class Table(dict[str, Variable]):
    """Variables by name."""

    def add(self, sort: Sort, subjects: Iterable[str], visible: bool = True) -> None:
        """Add a variable of this sort for each subject."""
        for subject in subjects:
            name = name_of(sort, subject)
            self[name] = Variable(name, sort, subject, len(self.of(sort)), visible)

    def of(self, *sorts: Sort) -> list[Variable]:
        """The variables of these sorts, sort by sort."""
        return [variable for sort in sorts for variable in self.values() if variable.sort == sort]

    def names(self, *sorts: Sort) -> tuple[str, ...]:
        """The names of the variables of these sorts."""
        return tuple(variable.name for variable in self.of(*sorts))

    def with_unseen(self, world: World) -> Table:
        """A copy that also has the world's variables which no observation shows."""
        table = Table(self)
        table.add("mark", (mark.name for mark in world.marks if mark.hidden), visible=False)
        table.add("item", (item for item in world.items if item in world.hidden), visible=False)
        table.add("timer", (timer for timer in world.timers if timer in world.hidden), visible=False)
        table.add("flag", (flag.name for flag in world.flags if flag.hidden), visible=False)
        for near in world.find(r.Near):
            name = tested_by(world, near)
            table.setdefault(name, Variable(name, "nearness", near.kind, len(table.of("nearness")), visible=False))
        return table


def name_of(sort: Sort, subject: str) -> str:
    """The name of a variable, such as `holds_key` for the item `key`."""
    return _SORTS[sort].pattern.format(subject)


def holding(items: Iterable[str]) -> frozenset[str]:
    """The names of the variables that are true of an agent who holds these items."""
    return frozenset(name_of("item", item) for item in items)


def tested_by(world: World, condition: r.Condition) -> str:
    """The name of the variable that a plain test, or its `Not`, reads. It is "" for any other condition."""
    match plain := r.signed(condition)[0]:
        case r.Near(kind) if world.radius(plain) != world.near:
            return f"within_{world.radius(plain)}_of_{kind}"
        case r.Near(kind):
            return name_of("nearness", kind)
        case r.Marked(mark):
            return name_of("mark", mark)
        case r.Running(timer):
            return name_of("timer", timer)
        case r.Holds(item):
            return name_of("item", item)
        case r.On(flag):
            return name_of("flag", flag)
    return ""


def read_by(world: World, conditions: r.Conditions) -> list[str]:
    """The names of the variables that a condition, or a list of them, reads."""
    return [name for name in dict.fromkeys(tested_by(world, test) for test in r.tests_in(conditions)) if name]


def changed_by(effect: r.Effect) -> str:
    """The name of the item, timer or flag variable that an effect changes, or "" if there is none."""
    match effect:
        case r.Give(item) | r.Take(item):
            return name_of("item", item)
        case r.Start(timer):
            return name_of("timer", timer)
        case r.Set(flag):
            return name_of("flag", flag)
    return ""


def turns_on(effect: r.Effect) -> bool:
    """The value that an effect gives the variable that it changes."""
    return bool(effect.value) if isinstance(effect, r.Set) else not isinstance(effect, r.Take)


def hidden_in(world: World) -> frozenset[str]:
    """The marks, flags, items and timers that no observation shows."""
    names = [part.name for part in (*world.marks, *world.flags) if part.hidden]
    names += [timer for timer in world.timers if timer in world.hidden]
    return holding(item for item in world.items if item in world.hidden).union(names)
