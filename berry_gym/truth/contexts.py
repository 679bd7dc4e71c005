"""The variables that bear on the use of an object, and the mixes of them that a world can produce."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress, product

import numpy as np

from berry_gym.bounds import whole
from berry_gym.engine import rules as r
from berry_gym.engine.odds import NoExactAnswer
from berry_gym.engine.reach import can_be, kinds_lost, kinds_made, reach
from berry_gym.engine.reading import Act, Facts, Reading
from berry_gym.engine.variables import holding, name_of, tested_by
from berry_gym.engine.world import Drawn, Landmark, Mark, Rooms, World
from berry_gym.truth.states import MOST_SEARCHED, reachable_states, state_variables

MOST_VARIABLES = 14
Place = frozenset[tuple[r.Near, bool]]
"""What is known of the nearnesses at a cell."""


@lru_cache(maxsize=32)
def reading_of(world: World, is_shared: bool = False) -> Reading:
    return Reading(world, is_shared=is_shared)


def use_name(reading: Reading, act: Act) -> str:
    """Walking into a kind counts as its use, unless it can be both walked into and used."""
    return f"enter_{act.kind}" if act.enters and Act(act.kind, False) in reading.acts else f"use_{act.kind}"


def reward_name(reading: Reading, act: Act | None) -> str:
    return f"reward_{use_name(reading, act).removeprefix('use_')}" if act else "reward_on_ticks"


def phases(world: World, tick: int | None) -> list[int]:
    """The tick; or without one, the first tick of each stretch of an episode in which the same rules hold."""
    if tick is not None:
        return [whole(f"A tick of {world.name}", tick, 0, world.ticks - 1)]
    ends = [rule.window[1] for rule in world.rules if rule.name not in world.ambient]  # what has grown stays
    changes = {0, *(rule.window[0] for rule in world.rules), *ends, *(mark.until or 0 for mark in world.marks)}
    return sorted(int(at) for at in changes if at < world.ticks)


def mixes(names: Sequence[str]) -> Iterator[Facts]:
    if len(names) > MOST_VARIABLES:
        raise NoExactAnswer(f"One outcome depends on {len(names)} variables; exact truth stops at {MOST_VARIABLES}.")
    return (frozenset(compress(names, values)) for values in product((0, 1), repeat=len(names)))


@lru_cache(maxsize=256)
def possible_at(reading: Reading, tick: int) -> Possible:
    return Possible(reading, tick)


class Possible:
    """An upper bound on what a world can produce by a tick: a context that it does not allow never occurs."""

    def __init__(self, reading: Reading, tick: int) -> None:
        world = reading.world
        self.reading = reading
        self.world = world
        self.tick = tick
        self.reach = reach(world, tick + 1)
        self.nears = {name_of("nearness", kind.name): r.Near(kind.name) for kind in world.kinds} | reading.nears
        self._rules = [rule for rule in world.rules if rule.name in self.reach.rules]
        self._made = kinds_made(self._rules)
        self._lost = kinds_lost(world, self._rules)
        self._marks = {mark.name: mark for mark in world.marks}
        self._flags = {flag.name for flag in world.flags}
        self._state = frozenset(state_variables(world))
        self._copying = list(filter(self._always_copies, world.marks))
        self._places: dict[str, set[Place]] = {}
        self._mixes_of_state: dict[Facts, set[Facts] | None] = {}

    def acts(self) -> list[Act]:
        return [act for act in self.reading.acts if act.kind in self.reach.kinds]

    def contexts(self, act: Act | None, names: Sequence[str], anywhere: Sequence[str] = ()) -> list[Facts]:
        """The mixes of these variables at the act's object, or at the agent. Those `anywhere` take both values."""
        bound = [name for name in names if name not in anywhere]
        return [facts for facts in mixes(names) if self.allows(act, bound, facts)]

    def allows(self, act: Act | None, names: Sequence[str], facts: Facts) -> bool:
        """Whether these variables can be as `facts` has them."""
        values = {name: name in facts for name in names}
        for mark in reversed(self._copying):
            if mark.name in values and act and act.kind in mark.on and mark.follows is not None:
                implied = values[mark.name] == mark.agreement
                if values.setdefault(tested_by(self.world, mark.follows), implied) != implied:
                    return False
        if not all(self._can_be(act, name, value) for name, value in values.items()):
            return False
        state = (self._state | self._flags).intersection(values)
        together = self._joint_values(state)
        if together is not None and frozenset(filter(values.get, state)) not in together:
            return False
        nearness = {(self.nears[name], value) for name, value in values.items() if name in self.nears}
        return any(self._fit(place | nearness) for place in (self._places_of(act.kind) if act else [frozenset()]))

    def _can_be(self, act: Act | None, name: str, value: bool) -> bool:
        if name in self.reading.held:
            return bool(self.reading.held[name]) == value
        if name in self._flags:
            return can_be(self.world, (), r.On(name), value, self.reach)
        if (mark := self._marks.get(name)) and act and act.kind in mark.on:
            return mark.follows is not None or mark.chance != (0 if value else 1)
        if (near := self.nears.get(name)) is not None:
            if act and (near.kind == act.kind or self.world.radius(near) == 0):
                return value == (near.kind == act.kind)  # An object is near itself, and alone in its cell.
            return not value or near.kind in self.reach.kinds
        return not value or name in self.reach.timers or name in holding(self.reach.items)

    def _joint_values(self, names: Facts) -> set[Facts] | None:
        """Of items, timers, flags and wires. None if they depend on too many for the search."""
        if names not in self._mixes_of_state:
            odds = self.reading.odds
            roots = frozenset(odds.ancestors(names) & self._state)
            searched = self._state if len(self._state) <= MOST_SEARCHED else roots
            found = None
            if len(searched) <= MOST_SEARCHED:
                states = {
                    state & roots for state in reachable_states(self.reading, searched, frozenset(self.reach.rules))
                }
                settled = (odds.situations(None, state, self.tick, names, fixed=self._state) for state in states)
                found = {facts & names for situations in settled for facts in situations}
            self._mixes_of_state[names] = found
        return self._mixes_of_state[names]

    def _always_copies(self, mark: Mark) -> bool:
        """Whether the mark always equals something that never changes, or always equals its opposite."""
        if mark.follows is None or mark.until is not None or mark.agreement not in (0, 1):
            return False
        match mark.follows:
            case r.Near(kind):
                return kind in {each.name for each in self.world.find(Landmark)} - self._made - self._lost
            case r.On(flag):
                return flag in self._state - self.world.settable
        return True

    def _fit(self, place: Place) -> bool:
        """Nothing can be within a radius, and not within a wider one."""
        radius = self.world.radius
        nears = [near for near, holds in place if holds]
        fars = [near for near, holds in place if not holds]
        return not any(near.kind == far.kind and radius(near) <= radius(far) for near, far in product(nears, fars))

    def _places_of(self, name: str) -> set[Place]:
        """For each place where this kind appears, the nearnesses that go on holding there whatever happens."""
        if name not in self._places:
            self._places[name] = {
                frozenset(
                    (near, holds) for near, holds in place if near.kind not in (self._lost if holds else self._made)
                )
                for place in self._first_places(name)
            }
        return self._places[name]

    def _first_places(self, name: str) -> Iterator[Place]:
        kind = next(kind for kind in self.world.kinds if kind.name == name)
        layout = self.world.layout
        effects = [effect for rule in self._rules for effect in rule.effects]
        sources = [effect.where for effect in effects if isinstance(effect, r.Spawn) and effect.kind == name]
        if isinstance(layout, Drawn):
            yield from self._drawn_places(layout, kind.letter)
        elif kind.counts[1]:
            sources.append(kind.where)
        is_built = isinstance(layout, Rooms) and name in (layout.wall, layout.door)
        if is_built or r.Replace(name) in effects or not all(sources) or name not in self.reach.kinds:
            yield frozenset()
        for place in (place for where in sources for place in where):
            yield frozenset(map(r.signed, r.conditions_of(place)))  # type: ignore[arg-type]

    def _drawn_places(self, drawn: Drawn, letter: str) -> Iterator[Place]:
        from scipy.ndimage import distance_transform_cdt

        grid = np.array([list(row) for row in drawn.rows])
        letters = {kind.name: kind.letter for kind in self.world.kinds}
        nears = list(self.nears.values())
        distances = [distance_transform_cdt(grid != letters[near.kind], "taxicab")[grid == letter] for near in nears]
        radii = [self.world.radius(near) for near in nears]
        for row in np.unique(np.transpose(distances), axis=0).tolist():
            # The distance is -1 where the map has none of the kind.
            yield frozenset((near, 0 <= d <= radius) for near, d, radius in zip(nears, row, radii, strict=True))
