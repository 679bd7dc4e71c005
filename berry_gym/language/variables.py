"""The table of variables: all that a rule can read, an agent can see, or an intervention can set."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from berry_gym.language import rules as r
from berry_gym.language.world import World

MOST_TICKS = 10**9  # two of these still fit the kernel's 32-bit clocks
Owner = Literal["object", "body", "world"]
Sort = Literal["nearness", "mark", "health", "item", "timer", "appearance", "flag"]


class Range(NamedTuple):
    least: float
    most: float
    is_whole: bool


class _Sort(NamedTuple):
    owner: Owner
    pattern: str
    """Makes a variable's name from its subject."""
    range: Range = Range(0, 1, True)


# A new sort takes a row here, a place in the state (`access.py`), and a place in observations (`Legend.features`).
_SORTS: dict[Sort, _Sort] = {
    "nearness": _Sort("object", "near_{}"),
    "mark": _Sort("object", "{}"),
    "health": _Sort("body", "{}", Range(1e-6, 100, False)),
    "item": _Sort("body", "holds_{}"),
    "timer": _Sort("body", "{}", Range(0, MOST_TICKS, True)),
    "appearance": _Sort("world", "any_{}"),
    "flag": _Sort("world", "{}"),
}


@dataclass(frozen=True)
class Variable:
    name: str
    sort: Sort
    subject: str
    """The landmark, mark, item, timer, kind or flag that it is about."""
    slot: int
    """Its number among those of its sort."""
    visible: bool = True

    @property
    def owner(self) -> Owner:
        return _SORTS[self.sort].owner

    @property
    def range(self) -> Range:
        return _SORTS[self.sort].range

    def feature(self, kind: str = "") -> str:
        """Its entry in an `objects` observation. An object's variable has one for each `kind`."""
        return f"{kind}_{self.name}" if self.owner == "object" else self.name


class Table(dict[str, Variable]):
    """Variables by name."""

    def add(self, sort: Sort, subjects: Iterable[str], visible: bool = True) -> None:
        for subject in subjects:
            name = name_of(sort, subject)
            self[name] = Variable(name, sort, subject, len(self.of(sort)), visible)

    def of(self, *sorts: Sort) -> list[Variable]:
        return [variable for sort in sorts for variable in self.values() if variable.sort == sort]

    def names(self, *sorts: Sort) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.of(*sorts))

    def with_unseen(self, world: World) -> Table:
        """Also those that the world's rules read, and no observation shows."""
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
    return _SORTS[sort].pattern.format(subject)


def holding(items: Iterable[str]) -> frozenset[str]:
    """The variables that are true of one who holds these items."""
    return frozenset(name_of("item", item) for item in items)


def tested_by(world: World, condition: r.Condition) -> str:
    """The name of the variable that a condition tests, or nothing for a coin."""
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
    """The variables that a condition, or a list of them, tests."""
    return [name for name in dict.fromkeys(tested_by(world, test) for test in r.tests_in(conditions)) if name]


def changed_by(effect: r.Effect) -> str:
    """The name of the variable that an effect changes, or nothing."""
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
