"""The variables that bear on the use of an object, and the mixes of them that a world can produce."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress, product

from berry_gym.engine import rules as r
from berry_gym.engine.reach import can_be, reach
from berry_gym.engine.reading import Act, Facts, Reading
from berry_gym.engine.variables import holding, name_of, read_by
from berry_gym.engine.world import Drawn, World, WorldError

MOST_VARIABLES = 14
_reach = lru_cache(maxsize=64)(reach)


def use_name(reading: Reading, act: Act) -> str:
    """Walking into a kind counts as its use, unless it can be both walked into and used."""
    return f"enter_{act.kind}" if act.enters and Act(act.kind, False) in reading.acts else f"use_{act.kind}"


def reward_name(reading: Reading, act: Act | None) -> str:
    return f"reward_{use_name(reading, act).removeprefix('use_')}" if act else "reward_on_ticks"


def phases(world: World, tick: int | None) -> list[int]:
    """The tick; or without one, the first tick of each stretch of an episode in which the same rules hold."""
    if tick is not None:
        if not (isinstance(tick, int) or hasattr(tick, "__index__")) or tick < 0:
            raise ValueError(f"A tick is a whole number from 0 up, not {tick!r}.")
        return [int(tick)]
    ends = [rule.window[1] for rule in world.rules if rule.name not in world.ambient]  # what has grown stays
    changes = {0, *(rule.window[0] for rule in world.rules), *ends, *(mark.until or 0 for mark in world.marks)}
    return sorted(int(at) for at in changes if at < world.ticks)


def mixes(names: Sequence[str]) -> Iterator[Facts]:
    if len(names) > MOST_VARIABLES:
        raise WorldError(f"One outcome depends on {len(names)} variables; exact truth stops at {MOST_VARIABLES}.")
    return (frozenset(compress(names, values)) for values in product((0, 1), repeat=len(names)))


class Possible:
    """What a world can produce by a tick.

    It reads hopefully: items, timers and flags that can each be had can be had together, and so can landmarks be near.
    """

    def __init__(self, reading: Reading, tick: int) -> None:
        self.reading = reading
        self.world = reading.world
        self.reach = _reach(reading.world, tick + 1)
        self._known_places: dict[Act | None, list[list]] = {}
        self._of_the_object = read_by(self.world, [rule.when for rule in reading.rules if rule.kinds])
        self.nears = {name_of("nearness", kind.name): r.Near(kind.name) for kind in self.world.kinds} | reading.nears

    def acts(self) -> list[Act]:
        return [act for act in self.reading.acts if act.kind in self.reach.kinds]

    def contexts(self, act: Act | None, names: Sequence[str]) -> list[Facts]:
        return [facts for facts in mixes(names) if self.allows(act, names, facts)]

    def allows(self, act: Act | None, names: Sequence[str], facts: Facts) -> bool:
        """Whether these variables can be as `facts` has them."""
        if act not in self._known_places:
            self._known_places[act] = self._places(act.kind) if act else [[]]
        nearness = [(self.nears[name], name in facts) for name in names if name in self.nears]
        return all(self._can_be(act, name, name in facts) for name in names) and any(
            self._fit([*place, *nearness]) for place in self._known_places[act]
        )

    def _can_be(self, act: Act | None, name: str, value: bool) -> bool:
        if name in self.reading.held:
            return bool(self.reading.held[name]) == value
        if any(flag.name == name for flag in self.world.flags):
            return can_be(self.world, (), r.On(name), value, self.reach)
        for mark in self.world.marks:
            if mark.name == name and act and act.kind in mark.on:
                return mark.follows is not None or mark.chance != (0 if value else 1)
        if name in self.nears and act and self.nears[name].kind == act.kind and name in self._of_the_object:
            return value  # An object is near itself.
        if name in self.nears:
            return not value or self.nears[name].kind in self.reach.kinds
        return not value or name in self.reach.timers or name in holding(self.reach.items)

    def _fit(self, asked: list[tuple[r.Near, bool]]) -> bool:
        radius = self.world.radius
        return not any(
            near.kind == far.kind and radius(near) <= radius(far)
            for (near, holds), (far, other) in product(asked, asked)
            if holds and not other
        )

    def _places(self, name: str) -> list[list]:
        """The conditions of each place where this kind appears."""
        kind = next(kind for kind in self.world.kinds if kind.name == name)
        effects = [effect for rule in self.world.rules if rule.name in self.reach.rules for effect in rule.effects]
        sources = [effect.where for effect in effects if isinstance(effect, r.Spawn) and effect.kind == name]
        sources += [kind.where] if kind.counts[1] else []
        if isinstance(self.world.layout, Drawn) or r.Replace(name) in effects or not sources or not all(sources):
            return [[]]
        return [[r.signed(condition) for condition in r.conditions_of(place)] for where in sources for place in where]
