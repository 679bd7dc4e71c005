"""Static analysis: which kinds, items, timers and flags can come about in a world, and which rules can fire.

The analysis assumes that nothing is ever used up. It may therefore call an impossible thing possible, but it never
calls a possible thing impossible.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from berry_gym.language import rules as r
from berry_gym.language.declarations import Flag, Thing
from berry_gym.language.variables import name_of
from berry_gym.language.world import Cell, Drawn, Rooms, World


@dataclass
class Reach:
    """The kinds, items and timers that can exist by some tick, and the rules that can have fired."""

    kinds: set[str]
    items: set[str] = field(default_factory=set)
    timers: set[str] = field(default_factory=set)
    rules: set[str] = field(default_factory=set)
    flags: set[tuple[str, bool]] = field(default_factory=set)
    """Each flag with each value that it can have. `can_be` adds the wires as it is asked about them."""


def reach(world: World, tick: float = float("inf"), kinds: set[str] | None = None) -> Reach:
    """Find what the steps before `tick` can bring about. `kinds` are on the map at first; by default, a new map's."""
    found = Reach(starting_kinds(world) if kinds is None else set(kinds))
    for flag in world.find(Flag):
        found.flags |= {(flag.name, value) for value in (False, True) if _may_be_drawn(flag.chance, value)}
    held = dict(world.held)
    found.items |= {item for item in world.items if held.get(name_of("item", item))}
    found.timers |= {timer for timer in world.timers if held.get(timer)}
    waiting = [rule for rule in world.rules if rule.window[0] < tick or warms_up(world, rule)]
    while ready := [rule for rule in waiting if not _why_it_cannot_fire(world, rule, found)]:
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
    """The kinds that a new map can have, before its warm-up."""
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
    """Whether the rule also runs in the warm-up ticks, which come before an episode's first tick."""
    return bool(world.warmup) and rule.name in world.ambient and not isinstance(rule.on, r.At) and rule.holds_at(0)


def dead_rules(world: World) -> dict[str, str]:
    """The rules that can never fire, each with the reason."""
    ends = {rule.name: min(rule.window[1], world.ticks) for rule in world.rules}
    reach_by_end = {end: reach(world, end) for end in set(ends.values())}
    too_late = f"it starts after the episode's {world.ticks:g} ticks"
    reasons = {}
    for rule in world.rules:
        found = reach_by_end[ends[rule.name]]
        if rule.name not in found.rules:
            reasons[rule.name] = _why_it_cannot_fire(world, rule, found) or too_late
    return reasons


def satisfiable(condition: r.Conditions, wanted: bool, test_can_be: Callable[[r.Test, bool], bool]) -> bool:
    """Whether a condition can have the `wanted` truth value, if its tests can vary independently."""

    def most_favourable(test: r.Test, value: bool) -> bool:
        is_possible = _may_be_drawn(test.probability, value) if isinstance(test, r.Chance) else test_can_be(test, value)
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


def is_winnable(world: World, drawn: Drawn) -> bool:
    """Whether an agent can reach all the objects that success needs, from every start of a drawn map."""
    objects = drawn.objects(world.kinds)
    winning = {rule.name for rule in world.rules if r.Succeed() in rule.effects}
    landmarks = {near.kind for near in world.find(r.Near)} & set(objects.values())
    for start in drawn.starts:
        passable = set(world.things)
        while True:
            at_hand = {objects[cell] for cell in touched(world, objects, start, passable)}
            found = reach(world, world.ticks, at_hand | landmarks)
            opened = kinds_lost(world, (rule for rule in world.rules if rule.name in found.rules))
            if opened <= passable:
                break
            passable |= opened
        if winning.isdisjoint(found.rules):
            return False
    return True


def touched(world: World, objects: dict[Cell, str], start: Cell, passable: set[str]) -> set[Cell]:
    """The cells of the objects that an agent can walk onto or into, if only the `passable` kinds do not block."""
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


def _why_it_cannot_fire(world: World, rule: r.Rule, found: Reach) -> str:
    """The reason why a rule cannot fire with what has been `found`, or "" if it can."""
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
        if rule.name in other.cancels and _always_fires_with(world, other, rule):
            return f"{other.name!r} always cancels it"
    return ""


def _contradicts(world: World, condition: r.Condition, wanted: bool, asked: list[tuple[r.Test | r.Or, bool]]) -> bool:
    """Whether one of a rule's conditions contradicts another. `asked` has all of them, with their wanted values."""
    if isinstance(condition, r.Near) and wanted:
        fars = [other for other, holds in asked if isinstance(other, r.Near) and not holds]
        return any(far.kind == condition.kind and world.radius(far) >= world.radius(condition) for far in fars)
    if isinstance(condition, r.Is) and wanted:
        others = [other for other, holds in asked if isinstance(other, r.Is) and holds]
        if any(other.choice == condition.choice and other.value != condition.value for other in others):
            return True
    return _is_deterministic(condition) and (condition, not wanted) in asked


def _is_deterministic(condition: r.Condition) -> bool:
    return not any(isinstance(test, r.Chance) for test in r.tests_in(condition))


def _flag_can_be(world: World, name: str, wanted: bool, found: Reach) -> bool:
    if name in (held := dict(world.held)):
        return bool(held[name]) == wanted
    wire = next((wire for wire in world.wires if wire.name == name), None)
    if wire and (name, wanted) not in found.flags and can_be(world, (), wire.when, wanted, found):
        found.flags.add((name, wanted))
    return (name, wanted) in found.flags


def _always_fires_with(world: World, other: r.Rule, rule: r.Rule) -> bool:
    """Whether `other` is sure to fire whenever `rule` would."""
    is_triggered = not other.kinds or (type(other.on) is type(rule.on) and set(rule.kinds) <= set(other.kinds))
    is_implied = all(condition in rule.when and _is_deterministic(condition) for condition in other.when)
    covers_window = other.window[0] <= rule.window[0] <= rule.window[1] <= other.window[1]
    is_never_cancelled = all(other.name not in third.cancels for third in world.rules)
    return is_triggered and is_implied and covers_window and is_never_cancelled


def _may_be_drawn(probability: float, value: bool) -> bool:
    """Whether a draw that is true with this probability can have this value."""
    return probability != (0 if value else 1)
