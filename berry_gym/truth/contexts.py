"""The contexts that a world can produce (its support), and the names that uses and rewards have in graphs and tables.

A context is given as `Facts`: the names of the variables that are true in it. A *nearness* is a `near_<kind>` variable.
An *act* is a use of an object, or walking into one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from itertools import compress, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from berry_gym.language import rules as r
from berry_gym.language.analysis import can_be, kinds_lost, kinds_made, reach, satisfiable
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import Act, Facts, TransitionModel
from berry_gym.language.variables import changed_by, holding, name_of, tested_by, turns_on
from berry_gym.language.world import Drawn, Flag, Landmark, Mark, Rooms, World
from berry_gym.validation import whole

if TYPE_CHECKING:
    import pandas as pd

MAX_VARIABLES = 14
"""The most variables that one outcome may depend on, since every assignment of them is tried."""
MAX_SEARCHED = 8
"""The most state variables whose joint values are searched. The search takes twice as long with each."""
TICK_REWARD = "reward_on_ticks"
Nearnesses = frozenset[tuple[r.Near, bool]]
"""The `Near` conditions whose truth value at a cell is known, each with that value."""


@lru_cache(maxsize=32)
def transition_model_of(world: World, is_shared: bool = False) -> TransitionModel:
    """One model for each world, so that the caches which are keyed on it are shared."""
    return TransitionModel(world, is_shared=is_shared)


def use_name(dynamics: TransitionModel, act: Act) -> str:
    """The variable of a use. Walking into a kind counts as its use, unless it can be both walked into and used."""
    return f"enter_{act.kind}" if act.enters and Act(act.kind, False) in dynamics.acts else f"use_{act.kind}"


def reward_name(dynamics: TransitionModel, act: Act | None) -> str:
    """The variable of the reward of a step at the act's object, or at none."""
    return f"reward_{use_name(dynamics, act).removeprefix('use_')}" if act else TICK_REWARD


def state_variables(world: World) -> list[str]:
    """The variables that last from step to step: items, timers, and flags other than wires."""
    return [*sorted(holding(world.items)), *world.timers, *(flag.name for flag in world.find(Flag))]


def phases(world: World, tick: int | None) -> list[int]:
    """The tick; or without one, the first tick of each stretch of an episode in which the same rules hold."""
    if tick is not None:
        return [whole(f"A tick of {world.name}", tick, 0, world.ticks - 1)]
    starts = [rule.window[0] for rule in world.rules]
    ends = [rule.window[1] for rule in world.rules if rule.name not in world.ambient]  # What has spawned stays.
    changes = {0, *starts, *ends, *(mark.until or 0 for mark in world.marks)}
    return sorted(int(at) for at in changes if at < world.ticks)


def table_of(rows: Sequence[Sequence[object]], columns: Sequence[str]) -> pd.DataFrame:
    """A table with a column for each variable. Only a stored world can have one with the name of another column."""
    import pandas as pd

    for name in columns:
        if columns.count(name) > 1:
            raise ValueError(f"The table has a column {name!r} of its own, so the world's variable needs another name.")
    return pd.DataFrame(rows, columns=columns)


@lru_cache(maxsize=256)
def support_at(dynamics: TransitionModel, tick: int) -> Support:
    return Support(dynamics, tick)


class Support:
    """An upper bound on the contexts that a world can produce by a tick: one that it does not allow never occurs."""

    def __init__(self, dynamics: TransitionModel, tick: int) -> None:
        world = dynamics.world
        self.dynamics = dynamics
        self.world = world
        self.tick = tick
        self.reach = reach(world, tick + 1)
        self.nears = {name_of("nearness", kind.name): r.Near(kind.name) for kind in world.kinds} | dynamics.nears
        self._rules = [rule for rule in world.rules if rule.name in self.reach.rules]
        self._made = kinds_made(self._rules)
        self._lost = kinds_lost(world, self._rules)
        self._marks = {mark.name: mark for mark in world.marks}
        self._flags = {flag.name for flag in world.flags}
        self._state = frozenset(state_variables(world))
        self._exact_copies = list(filter(self._is_exact_copy, world.marks))
        self._places_of = cache(self._lasting_places)
        self._joint_values = cache(self._search_joint_values)

    def acts(self) -> list[Act]:
        """The uses of the kinds that can be on the map."""
        return [act for act in self.dynamics.acts if act.kind in self.reach.kinds]

    def contexts(self, act: Act | None, names: Sequence[str], anywhere: Sequence[str] = ()) -> list[Facts]:
        """The possible assignments of `names` at the act's object or at the agent. `anywhere` are unconstrained."""
        if len(names) > MAX_VARIABLES:
            raise NoExactAnswer(f"An outcome depends on {len(names)} variables, and the limit is {MAX_VARIABLES}.")
        assignments = (frozenset(compress(names, values)) for values in product((0, 1), repeat=len(names)))
        constrained = [name for name in names if name not in anywhere]
        return [facts for facts in assignments if self.allows(act, constrained, facts)]

    def allows(self, act: Act | None, names: Sequence[str], facts: Facts) -> bool:
        """Whether these variables can be as `facts` has them."""
        values = {name: name in facts for name in names}
        for mark in reversed(self._exact_copies):
            if mark.name in values and act and act.kind in mark.on and mark.follows is not None:
                implied = values[mark.name] == mark.agreement
                if values.setdefault(tested_by(self.world, mark.follows), implied) != implied:
                    return False
        if not all(self._can_be(act, name, value) for name, value in values.items()):
            return False
        state = (self._state | self._flags).intersection(values)
        joint_values = self._joint_values(state)
        if joint_values is not None and frozenset(filter(values.get, state)) not in joint_values:
            return False
        nearness = {(self.nears[name], value) for name, value in values.items() if name in self.nears}
        places = self._places_of(act.kind) if act else [frozenset()]
        return any(self._is_consistent(place | nearness) for place in places)

    def _can_be(self, act: Act | None, name: str, value: bool) -> bool:
        """Whether one variable, taken alone, can have this value."""
        if name in self.dynamics.held:
            return bool(self.dynamics.held[name]) == value
        if name in self._flags:
            return can_be(self.world, (), r.On(name), value, self.reach)
        if (mark := self._marks.get(name)) and act and act.kind in mark.on:
            return mark.follows is not None or mark.chance != (0 if value else 1)
        if (near := self.nears.get(name)) is not None:
            if act and (near.kind == act.kind or self.world.radius(near) == 0):
                return value == (near.kind == act.kind)  # An object is near itself, and alone in its cell.
            return not value or near.kind in self.reach.kinds
        return not value or name in self.reach.timers or name in holding(self.reach.items)

    def _search_joint_values(self, names: Facts) -> set[Facts] | None:
        """The assignments of these items, timers, flags and wires. None if they depend on too many for the search."""
        network = self.dynamics.network
        roots = frozenset(network.ancestors(names) & self._state)
        searched = self._state if len(self._state) <= MAX_SEARCHED else roots
        if len(searched) > MAX_SEARCHED:
            return None
        states = {state & roots for state in _reachable_states(self.dynamics, searched, frozenset(self.reach.rules))}
        distributions = (network.distribution(None, state, self.tick, names, fixed=self._state) for state in states)
        return {facts & names for distribution in distributions for facts in distribution}

    def _is_exact_copy(self, mark: Mark) -> bool:
        """Whether the mark always equals something that never changes, or always equals its opposite."""
        if mark.follows is None or mark.until is not None or mark.agreement not in (0, 1):
            return False
        match mark.follows:
            case r.Near(kind):
                return kind in {each.name for each in self.world.find(Landmark)} - self._made - self._lost
            case r.On(flag):
                return flag in self._state - self.world.settable
        return True

    def _is_consistent(self, place: Nearnesses) -> bool:
        """Whether these can hold together. What is within one radius is also within each wider one."""
        radius = self.world.radius
        nears = [near for near, holds in place if holds]
        fars = [near for near, holds in place if not holds]
        return not any(near.kind == far.kind and radius(near) <= radius(far) for near, far in product(nears, fars))

    def _lasting_places(self, kind: str) -> set[Nearnesses]:
        """For each place where this kind appears, the `Near` conditions whose value there can never change."""
        return {
            frozenset((near, holds) for near, holds in place if near.kind not in (self._lost if holds else self._made))
            for place in self._first_places(kind)
        }

    def _first_places(self, name: str) -> Iterator[Nearnesses]:
        """The `Near` conditions in each place where this kind appears, at the time when it does."""
        kind = next(kind for kind in self.world.kinds if kind.name == name)
        layout = self.world.layout
        effects = [effect for rule in self._rules for effect in rule.effects]
        sources = [effect.where for effect in effects if isinstance(effect, r.Spawn) and effect.kind == name]
        if isinstance(layout, Drawn):
            yield from self._drawn_places(layout, kind.letter)
        elif kind.counts[1]:
            sources.append(kind.where)
        is_part_of_rooms = isinstance(layout, Rooms) and name in (layout.wall, layout.door)
        may_be_anywhere = is_part_of_rooms or r.Replace(name) in effects or not all(sources)
        if may_be_anywhere or name not in self.reach.kinds:
            yield frozenset()
        for place in (place for where in sources for place in where):
            yield frozenset(map(r.signed, r.conditions_of(place)))  # type: ignore[arg-type]

    def _drawn_places(self, drawn: Drawn, letter: str) -> Iterator[Nearnesses]:
        from scipy.ndimage import distance_transform_cdt

        grid = np.array([list(row) for row in drawn.rows])
        letters = {kind.name: kind.letter for kind in self.world.kinds}
        nears = list(self.nears.values())
        distances = [distance_transform_cdt(grid != letters[near.kind], "taxicab")[grid == letter] for near in nears]
        radii = [self.world.radius(near) for near in nears]
        for row in np.unique(np.transpose(distances), axis=0).tolist():
            # The distance is -1 where the map has none of the kind.
            yield frozenset((near, 0 <= d <= radius) for near, d, radius in zip(nears, row, radii, strict=True))


class _Update(NamedTuple):
    """What a rule does to the searched state variables."""

    when: Sequence[r.Condition]
    turns_on: Facts
    turns_off: Facts
    is_certain: bool
    """Whether it fires whenever its conditions hold."""
    is_of_another_agent: bool = False


@lru_cache(maxsize=256)
def _reachable_states(dynamics: TransitionModel, names: Facts, rules: frozenset[str]) -> frozenset[Facts]:
    """Every assignment of these state variables that an agent may be in, where only the named rules can fire.

    It is an upper bound: any object that exists is assumed to be within reach, and a timer may run out, at any time.
    """
    steps = set(_updates_by_step(dynamics, names, rules))
    timers = names.intersection(dynamics.world.timers) - dynamics.held.keys()
    found = set(_initial_states(dynamics, names))
    frontier = list(found)
    while frontier:
        state = frontier.pop()
        successors = {state - {timer} for timer in timers}
        for updates in steps:
            successors |= _states_after(dynamics, names, state, updates)
        frontier += successors - found
        found |= successors
    return frozenset(found)


def _initial_states(dynamics: TransitionModel, names: Facts) -> Iterator[Facts]:
    chances = {flag.name: flag.chance for flag in dynamics.world.find(Flag)}
    chances |= {name: bool(value) for name, value in dynamics.held.items()}
    choices = [[bool(chance)] if chance in (0, 1) else [False, True] for chance in (chances.get(n, 0) for n in names)]
    return (frozenset(compress(names, values)) for values in product(*choices))


def _updates_by_step(dynamics: TransitionModel, names: Facts, rules: Collection[str]) -> Iterator[tuple[_Update, ...]]:
    """For each act, and for a step with none, the updates that may come together in it."""
    world = dynamics.world
    cancelled = {name for rule in dynamics.rules for name in rule.cancels}
    flags = {flag.name for flag in world.flags}

    def update_of(rule: r.Rule, is_certain: bool) -> _Update:
        effects = [effect for effect in rule.then if dynamics.subject_of(effect) in names]
        ons = frozenset(changed_by(effect) for effect in effects if turns_on(effect))
        offs = frozenset(changed_by(effect) for effect in effects if not turns_on(effect))
        return _Update(rule.when, turns_on=ons, turns_off=offs, is_certain=is_certain)

    def is_always_in_force(rule: r.Rule) -> bool:
        return rule.name not in cancelled and rule.window[0] <= 0 and rule.window[1] >= world.ticks

    own = {rule: update_of(rule, is_always_in_force(rule)) for rule in dynamics.rules if rule.name in rules}
    at_any_time = [update_of(delay.arrival, is_certain=False) for delay in world.delays if delay.cause in rules]
    if dynamics.is_shared:  # Another agent changes the flags, but not this one's items and timers.
        at_any_time += [
            _Update(each.when, each.turns_on & flags, each.turns_off & flags, False, is_of_another_agent=True)
            for each in (*own.values(), *at_any_time)
        ]
    for act in [*dynamics.acts, None]:
        triggered = [update for rule, update in own.items() if dynamics.is_triggered(rule, act)]
        yield tuple(update for update in (*triggered, *at_any_time) if update.turns_on or update.turns_off)


def _states_after(dynamics: TransitionModel, names: Facts, state: Facts, updates: Sequence[_Update]) -> set[Facts]:
    wires = {wire.name: wire for wire in dynamics.world.wires if wire.name not in dynamics.held}

    def condition_can_be(update: _Update, wanted: bool) -> bool:
        def test_can_be(test: r.Test, value: bool) -> bool:
            name = tested_by(dynamics.world, test)
            if name in wires:
                return satisfiable(wires[name].when, value, test_can_be)
            is_known = name in names and (isinstance(test, r.On) or not update.is_of_another_agent)
            return not is_known or (name in state) == value

        return satisfiable(update.when, wanted, test_can_be)

    changes: set[tuple[Facts, Facts]] = {(frozenset(), frozenset())}
    for update in updates:
        if condition_can_be(update, True):
            fired = {(ons | update.turns_on, offs | update.turns_off) for ons, offs in changes}
            must_fire = update.is_certain and not condition_can_be(update, False)
            changes = fired if must_fire else changes | fired
    return {(state | (ons - offs)) - (offs - ons) for ons, offs in changes}
