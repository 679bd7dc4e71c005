"""What can come to be in a world, read from its rules: which kinds, items, timers and flags, and which rules can fire.

It is an upper bound, since it takes nothing to be used up. So what it calls impossible is impossible.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from berry_gym.language import rules as r
from berry_gym.language.variables import name_of
from berry_gym.language.world import Cell, Drawn, Flag, Rooms, Thing, World


@dataclass
class Reach:
    kinds: set[str]
    items: set[str] = field(default_factory=set)
    timers: set[str] = field(default_factory=set)
    rules: set[str] = field(default_factory=set)
    flags: set[tuple[str, bool]] = field(default_factory=set)
    """Each value that a flag can have. `can_be` answers for wires too."""


def reach(world: World, tick: float = float("inf"), kinds: set[str] | None = None) -> Reach:
    """What the steps before `tick` can bring about, from these kinds (by default, those of a new map)."""
    found = Reach(starting_kinds(world) if kinds is None else set(kinds))
    for flag in world.find(Flag):
        found.flags |= {(flag.name, value) for value in (False, True) if flag.chance != (not value)}
    found.items |= {item for item in world.items if dict(world.held).get(name_of("item", item))}
    found.timers |= {timer for timer in world.timers if dict(world.held).get(timer)}
    waiting = [rule for rule in world.rules if rule.window[0] < tick or warms_up(world, rule)]
    while ready := [rule for rule in waiting if not _hindrance(world, rule, found)]:
        waiting = [rule for rule in waiting if rule not in ready]
        found.rules |= {rule.name for rule in ready}
        for effect in (effect for rule in ready for effect in rule.effects):
            match effect:
                case r.Replace(kind) | r.Spawn(kind) if getattr(effect, "count", 1):
                    found.kinds.add(kind)
                case r.Give(item):
                    found.items.add(item)
                case r.Start(timer):
                    found.timers.add(timer)
                case r.Set(flag_name, value):
                    found.flags.add((flag_name, bool(value)))
    return found


def starting_kinds(world: World) -> set[str]:
    if isinstance(world.layout, Drawn):
        return {kind.name for kind in world.kinds if kind.letter in world.layout.text}
    built = {world.layout.wall, world.layout.door} if isinstance(world.layout, Rooms) else set()
    return built | {kind.name for kind in world.kinds if kind.counts[1]}


def kinds_made(rules: Iterable[r.Rule]) -> set[str]:
    """The kinds of which these rules may put a new object on the map, at once or later."""
    return {effect.kind for rule in rules for effect in rule.effects if isinstance(effect, r.Spawn | r.Replace)}


def kinds_lost(world: World, rules: Iterable[r.Rule]) -> set[str]:
    """The kinds of which an object may leave the map: by these rules, or when it has lasted its time."""
    removed = {kind for rule in rules if rule.each(r.Remove | r.Replace) for kind in rule.kinds}
    return removed | {kind.name for kind in world.find(Thing) if kind.lasts is not None}


def warms_up(world: World, rule: r.Rule) -> bool:
    """Whether the rule also runs in the ticks before a new map's first."""
    return bool(world.warmup) and rule.name in world.ambient and not isinstance(rule.on, r.At) and rule.holds_at(0)


def dead_rules(world: World) -> dict[str, str]:
    """The rules that can never fire, each with the reason."""
    ends = {rule.name: min(rule.window[1], world.ticks) for rule in world.rules}
    found = {end: reach(world, end) for end in set(ends.values())}
    by_its_end = [(rule, found[ends[rule.name]]) for rule in world.rules]
    dead = {rule.name: _hindrance(world, rule, then) for rule, then in by_its_end if rule.name not in then.rules}
    late = f"it starts after the episode's {world.ticks:g} ticks"
    return {name: reason or late for name, reason in dead.items()}


def _hindrance(world: World, rule: r.Rule, found: Reach) -> str:
    if rule.window[0] >= rule.window[1]:
        return "it ends before it starts"
    if rule.kinds and found.kinds.isdisjoint(rule.kinds):
        return f"no {' or '.join(rule.kinds)} ever appears"
    asked = [r.signed(condition) for condition in rule.when]
    for condition, wanted in asked:
        if _contradicts(world, condition, wanted, asked):
            return f"it needs {condition} both to hold and not to"
        if not can_be(world, rule.kinds, condition, wanted, found):
            return f"{condition} is never {'true' if wanted else 'false'}"
    for other in world.rules:
        if rule.name in other.cancels and _always_with(world, other, rule):
            return f"{other.name!r} always cancels it"
    return ""


def _contradicts(world: World, condition: r.Condition, wanted: bool, asked: list) -> bool:
    if isinstance(condition, r.Near) and wanted:
        far = [c for c, holds in asked if isinstance(c, r.Near) and c.kind == condition.kind and not holds]
        return any(world.radius(c) >= world.radius(condition) for c in far)
    return _is_sure(condition) and (condition, not wanted) in asked


def _is_sure(condition: r.Condition) -> bool:
    return not any(isinstance(test, r.Chance) for test in r.tests_in(condition))


def satisfiable(condition: r.Conditions, wanted: bool, test_can_be: Callable[[r.Test, bool], bool]) -> bool:
    """Whether a condition can have the `wanted` truth value, if its tests can vary independently."""

    def most_favourable(test: r.Test, value: bool) -> bool:
        is_possible = test.probability != (not value) if isinstance(test, r.Chance) else test_can_be(test, value)
        return value if is_possible else not value

    return r.fold(condition, most_favourable, all, any, operator.not_, wanted) == wanted


def can_be(world: World, kinds: Sequence[str], condition: r.Conditions, wanted: bool, found: Reach) -> bool:
    """Whether a condition, or a list of them, can have this truth value at an object of these kinds."""

    def test_can_be(test: r.Test, value: bool) -> bool:
        match test:
            case r.On(name):
                return _flag_can_be(world, name, value, found)
            case r.Marked(name) if value:
                mark = next(mark for mark in world.marks if mark.name == name)
                return bool(set(mark.on) & set(kinds)) and (mark.chance > 0 or mark.follows is not None)
            case r.Near(kind) if value:
                return kind in found.kinds
            case r.Holds(item) if value:
                return item in found.items
            case r.Running(timer) if value:
                return timer in found.timers
        return True

    return satisfiable(condition, wanted, test_can_be)


def _flag_can_be(world: World, name: str, wanted: bool, found: Reach) -> bool:
    if name in (held := dict(world.held)):
        return bool(held[name]) == wanted
    wire = next((wire for wire in world.wires if wire.name == name), None)
    if wire and (name, wanted) not in found.flags and can_be(world, (), wire.when, wanted, found):
        found.flags.add((name, wanted))
    return (name, wanted) in found.flags


def _always_with(world: World, other: r.Rule, rule: r.Rule) -> bool:
    """Whether `other` is sure to fire whenever `rule` would."""
    triggered = not other.kinds or (type(other.on) is type(rule.on) and set(rule.kinds) <= set(other.kinds))
    implied = all(c in rule.when and _is_sure(c) for c in other.when)
    ticks = (other.window[0], *rule.window, other.window[1])
    uncancelled = all(other.name not in third.cancels for third in world.rules)
    return triggered and implied and uncancelled and all(a <= b for a, b in pairwise(ticks))


def is_winnable(world: World, drawn: Drawn) -> bool:
    """Whether, from every start, an agent can get at all that success needs."""
    objects = drawn.objects(world.kinds)
    winning = {rule.name for rule in world.rules if r.Succeed() in rule.effects}
    landmarks = {near.kind for near in world.find(r.Near)} & set(objects.values())
    for start in drawn.starts:
        passable = {kind.name for kind in world.find(Thing)}
        while True:
            at_hand = {objects[cell] for cell in touched(world, objects, start, passable)}
            found = reach(world, world.ticks, at_hand | landmarks)
            clearing = [rule for rule in world.rules if any(isinstance(e, r.Remove | r.Replace) for e in rule.then)]
            opened = {kind for rule in clearing if rule.name in found.rules for kind in rule.kinds}
            if opened <= passable:
                break
            passable |= opened
        if winning.isdisjoint(found.rules):
            return False
    return True


def touched(world: World, objects: dict[Cell, str], start: Cell, passable: set[str]) -> set[Cell]:
    """The cells of the objects that an agent can get at."""
    width, height = world.size
    seen, frontier = {start}, [start]
    while frontier:
        x, y = frontier.pop()
        for cell in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
            if cell not in seen and 0 <= cell[0] < width and 0 <= cell[1] < height:
                seen.add(cell)
                if cell not in objects or objects[cell] in passable:
                    frontier.append(cell)
    return seen & objects.keys()
