"""Whether a change may make a later use pay more. It is read hopefully, from the signs in the rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from berry_gym.engine import rules as r
from berry_gym.engine.reading import Act, Reading
from berry_gym.engine.variables import changed_by, tested_by
from berry_gym.truth.objects import reached_through_objects

Literal = tuple[str, bool]
"""A variable and a value."""


def helpful(reading: Reading) -> set[Literal]:
    """The values that may raise what some use pays, by any chain of rules and wires."""
    world = reading.world
    helps: set[Literal] = set()
    verdicts: set[tuple[str, bool]] = set()  # Each rule that may be good to fire, and each that may be bad.
    while True:
        known = len(helps) + len(verdicts)
        for rule in reading.rules:
            for is_good in (True, False):
                cancels = any((name, not is_good) in verdicts for name in rule.cancels)
                changes = any((name, value == is_good) in helps for name, value in set_by(rule))
                if cancels or changes or _pays(rule, is_good) or changes_the_map(reading, rule):
                    verdicts.add((rule.name, is_good))
                    helps.update(_literals(reading, rule.when, is_good))
        for value in (True, False):
            for wire in (wire for wire in world.wires if (wire.name, value) in helps):
                helps.update(_literals(reading, wire.when, value))
            for mark in (mark for mark in world.marks if mark.follows is not None and (mark.name, value) in helps):
                helps.update(_literals(reading, mark.follows, value == (mark.agreement > 0.5)))
        if len(helps) + len(verdicts) == known:
            return helps


def set_by(rule: r.Rule) -> Iterator[Literal]:
    for effect in rule.effects:
        if name := changed_by(effect):
            yield name, effect.value if isinstance(effect, r.Set) else not isinstance(effect, r.Take)


def changes_the_map(reading: Reading, rule: r.Rule) -> bool:
    acts: list[Act | None] = [Act(kind, isinstance(rule.on, r.Enter)) for kind in rule.kinds]
    return any(reached_through_objects(reading, rule, act) for act in acts or [None])


def _pays(rule: r.Rule, is_good: bool) -> bool:
    """What a rule on ticks pays comes without a use, so a replay sees it."""
    amounts = [effect.amount for effect in rule.effects if isinstance(effect, r.Health | r.Reward) and rule.kinds]
    amounts += [effect.factor - 1 for effect in rule.each(r.Scale)]
    return any(amount > 0 if is_good else amount < 0 for amount in amounts) or bool(is_good and rule.each(r.Succeed))


def _literals(reading: Reading, condition: Any, value: bool) -> Iterator[Literal]:
    """Those that push a condition, or a list of them, toward this truth value."""
    match condition:
        case tuple(parts) | r.Or(parts):
            for part in parts:
                yield from _literals(reading, part, value)
        case r.Not(inner):
            yield from _literals(reading, inner, not value)
        case _:
            yield tested_by(reading.world, condition), value
