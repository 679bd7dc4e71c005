"""Which items, timers and flags can hold together: a search over their joint values.

It is an upper bound. Any object that exists is taken to be at hand at any time, and a timer may run out at any time.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from berry_gym.engine import rules as r
from berry_gym.engine.reach import satisfiable
from berry_gym.engine.reading import Facts, Reading
from berry_gym.engine.variables import changed_by, holding, tested_by
from berry_gym.engine.world import Flag, World

MOST_SEARCHED = 8
"""Variables. The search takes twice as long with each."""


class _Update(NamedTuple):
    """What a rule does to the searched variables."""

    when: Sequence[r.Condition]
    turns_on: Facts
    turns_off: Facts
    is_certain: bool
    """Whether it fires whenever its conditions hold."""
    is_of_another_agent: bool = False


def state_variables(world: World) -> list[str]:
    """Those that last from step to step: items, timers, and flags that are no wires."""
    return [*sorted(holding(world.items)), *world.timers, *(flag.name for flag in world.find(Flag))]


@lru_cache(maxsize=256)
def reachable_states(reading: Reading, names: Facts, rules: frozenset[str]) -> frozenset[Facts]:
    """Every mix of these state variables that an agent may be in, where only the named rules can fire."""
    steps = set(_steps(reading, names, rules))
    timers = names.intersection(reading.world.timers) - reading.held.keys()
    found = set(_starts(reading, names))
    waiting = list(found)
    while waiting:
        state = waiting.pop()
        following = {state - {timer} for timer in timers}
        for updates in steps:
            following |= _after(reading, names, state, updates)
        waiting += following - found
        found |= following
    return frozenset(found)


def _starts(reading: Reading, names: Facts) -> Iterator[Facts]:
    chances = {flag.name: flag.chance for flag in reading.world.find(Flag)}
    chances |= {name: bool(value) for name, value in reading.held.items()}
    values = [[value for value in (False, True) if chances.get(name, 0) != (not value)] for name in names]
    for mix in product(*values):
        yield frozenset(name for name, value in zip(names, mix, strict=True) if value)


def _steps(reading: Reading, names: Facts, rules: Collection[str]) -> Iterator[tuple[_Update, ...]]:
    """For each act, and for a step with none, the updates that may come together in it."""
    world = reading.world
    cancelled = {name for rule in reading.rules for name in rule.cancels}
    flags = {flag.name for flag in world.flags}

    def update(rule: r.Rule, is_certain: bool) -> _Update:
        effects = [effect for effect in rule.then if reading.subject_of(effect) in names]
        offs = [e for e in effects if isinstance(e, r.Take) or (isinstance(e, r.Set) and not e.value)]
        ons = [effect for effect in effects if effect not in offs]
        return _Update(rule.when, frozenset(map(changed_by, ons)), frozenset(map(changed_by, offs)), is_certain)

    own = {
        rule: update(rule, rule.name not in cancelled and rule.window[0] <= 0 and rule.window[1] >= world.ticks)
        for rule in reading.rules
        if rule.name in rules
    }
    at_any_time = [update(delay.arrival, False) for delay in world.delays if delay.cause in rules]
    if reading.is_shared:
        at_any_time += [
            _Update(each.when, each.turns_on & flags, each.turns_off & flags, False, is_of_another_agent=True)
            for each in (*own.values(), *at_any_time)
        ]
    for act in [*reading.acts, None]:
        triggered = [each for rule, each in own.items() if reading.is_triggered(rule, act)]
        yield tuple(each for each in (*triggered, *at_any_time) if each.turns_on or each.turns_off)


def _after(reading: Reading, names: Facts, state: Facts, updates: Sequence[_Update]) -> set[Facts]:
    wires = {wire.name: wire for wire in reading.world.wires if wire.name not in reading.held}

    def may_be(update: _Update, wanted: bool) -> bool:
        def test_can_be(test: r.Test, value: bool) -> bool:
            name = tested_by(reading.world, test)
            if name in wires:
                return satisfiable(wires[name].when, value, test_can_be)
            is_known = name in names and (isinstance(test, r.On) or not update.is_of_another_agent)
            return not is_known or (name in state) == value

        return satisfiable(update.when, wanted, test_can_be)

    changes: set[tuple[Facts, Facts]] = {(frozenset(), frozenset())}
    for update in (update for update in updates if may_be(update, True)):
        fired = {(ons | update.turns_on, offs | update.turns_off) for ons, offs in changes}
        changes = fired if update.is_certain and not may_be(update, False) else changes | fired
    return {(state | (ons - offs)) - (offs - ons) for ons, offs in changes}
