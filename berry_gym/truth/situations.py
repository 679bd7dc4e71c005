"""The situations that a probe lays out, and whether a use is worth making in each."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from berry_gym.engine.access import Cell, arrange, set_variable
from berry_gym.engine.futures import WAIT
from berry_gym.engine.legend import Legend
from berry_gym.engine.odds import Odds
from berry_gym.engine.reading import OBJECT, REWARD, Act, Facts, Reading, firing, mean_reward
from berry_gym.engine.rules import Give, Health, Succeed, Take
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.variables import changed_by, read_by
from berry_gym.engine.view import View
from berry_gym.engine.world import Mark, World
from berry_gym.truth.causes import causal_graph, reading_of
from berry_gym.truth.contexts import Possible, reward_name, use_name
from berry_gym.truth.prospects import changes_the_map, helpful, set_by

TICKS = 10
"""An object counts as left if it is not used in this many."""
REPEATS = 24
"""Situations for each context of an object whose worth depends on it; a third as many for other objects."""
HEALTH = 80
REPLAYS = 512
"""With the use and without it, where it may have later effects."""
LONGEST_WAIT = 2000
_APPROACHES = [(dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if 0 < abs(dx) + abs(dy) <= 2]


class Value(NamedTuple):
    reward: float
    """What the use adds: in its step, and afterwards if the agent only waits."""
    worth: bool
    is_settled: bool
    """False if it comes to nothing, within noise; or if it costs, and a later use might repay that."""


class Situation(NamedTuple):
    act: Act
    facts: Facts
    value: Value
    scored: bool
    objects: dict[Cell, str]
    """Around the object, which is at (0, 0)."""
    start: Cell
    heading: int


def stage(world: World, tick: int) -> World:
    """The same rules on an open map where nothing grows."""
    rules = [replace(rule, until=0) if rule.name in world.ambient else rule for rule in world.rules]
    reach = int(max([world.near, *map(world.radius, reading_of(world).nears.values())]))
    width, height = (max(side, 2 * reach + 7) for side in world.size)
    kinds = [replace(kind, count=0) for kind in world.kinds]
    ticks = max(world.ticks, tick + TICKS)
    return replace(world, rules=rules, kinds=kinds, layout=None, width=width, height=height, ticks=ticks)


def lay_out(game: Simulation, facts: Facts, objects: Mapping[Cell, str], start: Cell, heading: int, tick: int) -> None:
    x, y = (side // 2 for side in game.world.size)
    holds = [variable for variable in game.variables.values() if variable.name in facts]
    marks = [variable.name for variable in holds if variable.sort == "mark"]
    placed = {(x + dx, y + dy): (kind, marks if dx == dy == 0 else []) for (dx, dy), kind in objects.items()}
    status: dict[str, float] = {"health": HEALTH}
    for variable in holds:
        if variable.sort in ("item", "flag"):
            status[variable.name] = 1
        if variable.sort == "timer":
            status[variable.name] = max(TICKS, game.world.longest(variable.subject) // 2)
    arrange(game, placed, (x + start[0], y + start[1]), heading, status | dict(game.world.held), tick)


@lru_cache(maxsize=16)
def situations_of(world: World, legend: Legend, tick: int) -> list[Situation]:
    """The contexts that bear on a use are covered equally. The rest, which do nothing, vary at random."""
    judge = _Judge(world, legend, tick)
    possible = judge.possible
    read = {act: judge.bearing_on(act) for act in possible.acts()}
    values = {act: judge.values(act, names) for act, names in read.items()}
    signs = {act: {np.sign(v.reward) for v in found.values() if v.is_settled} for act, found in values.items()}
    mixed = [act for act in values if signs[act] >= {1, -1}]
    found = []
    for act, by_context in values.items():
        counts = act in mixed or not mixed
        idle = [name for name in legend.contexts if name not in read[act]]
        for facts, value in by_context.items():
            can_be = {
                name: [possible.allows(act, [*read[act], name], each) for each in (facts, facts | {name})]
                for name in idle
            }
            # Each context gets the same approaches and the same idle variables, so that it alone differs.
            draws = random.Random(0)
            for n in range(REPEATS if counts else REPEATS // 3):
                wishes = {name: draws.random() < 0.5 for name in idle}
                every = facts.union(name for name, (off, on) in can_be.items() if on and (wishes[name] or not off))
                every |= judge.idle_flags(every, read[act], random.Random(n))
                start = _APPROACHES[n * 5 % len(_APPROACHES)]
                if objects := _surroundings(possible, legend, act, every, start, random.Random(n)):
                    scored = counts and value.is_settled
                    found.append(Situation(act, every, value, scored, objects, start, draws.randrange(4)))
    return found


class _Judge:
    def __init__(self, world: World, legend: Legend, tick: int) -> None:
        self.world = world
        self.legend = legend
        self.tick = tick
        self.reading: Reading = reading_of(world)
        self.possible = Possible(self.reading, tick)
        self._graph = causal_graph(self.reading, legend, None, hidden=True)
        self._helpful = helpful(self.reading)

    def bearing_on(self, act: Act) -> list[str]:
        """The visible variables that the use's worth depends on, with those that tell of hidden ones, and lures."""
        odds = self.reading.odds
        rules = self.reading.rules_of(act, self.tick)
        if self._lingers(act):
            rules += [rule for rule in self.reading.rules if not rule.kinds]
        names = read_by(self.world, [rule.when for rule in rules])
        items = [changed_by(effect) for rule in rules for effect in rule.each(Give | Take)]
        lures = [mark.name for mark in self.world.marks if mark.follows is not None and act.kind in mark.on]
        flags = sorted(odds.ancestors(names) & {flag.name for flag in self.world.flags})
        every = [*names, *odds.witnesses([*names, *flags]), *flags, *items, *lures]
        return [name for name in dict.fromkeys(every) if name not in odds.hidden]

    def values(self, act: Act, names: list[str]) -> dict[Facts, Value]:
        odds = self.reading.odds
        wires = [wire.name for wire in self.world.wires if wire.name in names]
        others = [name for name in names if name not in wires]
        return {
            facts: self._value(act, facts)
            for facts in self.possible.contexts(act, names)
            if not wires or odds.situations(act.kind, facts, self.tick, (), others, wires)
        }

    def idle_flags(self, facts: Facts, read: list[str], draws: random.Random) -> Facts:
        """Those that bear on nothing are as at the start of an episode, and wires follow."""
        odds = Odds(self.world, at_start=True)
        for name in (name for name in odds.parts if name not in read and not isinstance(odds.parts[name], Mark)):
            if draws.random() < odds.chance(name, None, facts, self.tick):
                facts |= {name}
        return facts - odds.hidden

    def _value(self, act: Act, facts: Facts) -> Value:
        def outcomes(each: Act | None, about: str) -> dict[Any, float]:
            return self.reading.outcomes(each, facts, self.tick, about=[about])

        reward = round(mean_reward(outcomes(act, REWARD)) - mean_reward(outcomes(None, REWARD)), 12)
        noise = 0.0
        if self._lingers(act):
            later = self._replayed(act, facts)
            reward = round(reward + float(later.mean()), 9)
            noise = 3 * float(later.std()) / len(later) ** 0.5
        effects = [effect for rule in self.reading.rules_of(act, self.tick) for effect in rule.then]
        subjects = {OBJECT, *map(changed_by, effects)} - {""}
        new = [outcome for about in subjects for outcome in outcomes(act, about).keys() - outcomes(None, about).keys()]
        gains = any(outcome.starts or outcome.succeeds or outcome.turns_on - facts for outcome in new)
        may_repay = reward < 0 and self._enables(act, facts)
        return Value(reward, reward > 0 or (reward == 0 and gains), abs(reward) > noise and not may_repay)

    def _lingers(self, act: Act) -> bool:
        """Whether the use can pay or cost later, with no further use."""
        use = use_name(self.reading, act)
        on_ticks = reward_name(self.reading, None)
        if on_ticks in self._graph and any(
            rule.each(Health | Succeed) for rule in self.reading.rules_of(act, self.tick)
        ):
            return True  # It may change how long the agent lives to be paid.
        return on_ticks in nx.descendants(self._graph, use)

    def _enables(self, act: Act, facts: Facts) -> bool:
        """Whether the use changes something here that may make a later use pay."""
        reading = self.reading
        for rule in (rule for rule in reading.rules_of(act, self.tick) if rule.kinds):
            changes = {
                (name, value) for name, value in set_by(rule) if name in reading.odds.hidden or (name in facts) != value
            }
            if changes & self._helpful or changes_the_map(reading, rule):
                outcomes = reading.outcomes(act, facts, self.tick, about=[firing(rule)])
                if any(outcome.fired for outcome in outcomes):
                    return True
        return False

    def _replayed(self, act: Act, facts: Facts) -> np.ndarray:
        """In each pair of replays, what comes after the step with the use, less what comes after one without."""
        legend = self.legend
        odds = self.reading.odds
        start = (0, 1) if act.enters else (0, 0)  # An agent that faces north enters from the south.
        objects = _surroundings(self.possible, legend, act, facts, start, random.Random(0)) or {(0, 0): act.kind}
        game = Simulation(replace(stage(self.world, self.tick), hunger=0), legend)
        action = 0 if act.enters else legend.actions.index("use")
        hidden = odds.unseen(act.kind, facts, self.tick, odds.hidden, frozenset())
        drawn = Counter(random.Random(0).choices(list(hidden), list(hidden.values()), k=REPLAYS))
        differences = []
        for seed, (situation, count) in enumerate(drawn.items()):
            lay_out(
                game,
                situation | self.idle_flags(situation, self.bearing_on(act), random.Random(0)),
                objects,
                start,
                0,
                self.tick,
            )
            for wire in self.world.wires:
                if wire.name in (*self.bearing_on(act), *odds.hidden):
                    set_variable(game, wire.name, wire.name in situation)
            futures = View(game).futures(count, seed).take(np.tile(np.arange(count), 2))
            futures.play(np.repeat([[action], [WAIT]], count, axis=0), np.ones(2 * count, int))
            used, left = futures.wait(min(int(game.world.ticks), self.tick + LONGEST_WAIT)).reshape(2, count)
            differences.append(used - left)
        return np.concatenate(differences)


def _surroundings(
    possible: Possible, legend: Legend, act: Act, facts: Facts, start: Cell, draws: random.Random
) -> dict[Cell, Any] | None:
    """One of each landmark, near or far as the facts say, and never between the agent and the object."""
    world, objects = possible.world, {(0, 0): act.kind}
    nears = {
        name: near for name, near in possible.nears.items() if near.kind in legend.landmarks
    } | possible.reading.nears
    for kind in sorted({near.kind for near in nears.values()} & possible.reach.kinds - {act.kind}):
        radii = {world.radius(near): name in facts for name, near in nears.items() if near.kind == kind}
        least = 1 + max((radius for radius, holds in radii.items() if not holds), default=0)
        most = min((radius for radius, holds in radii.items() if holds), default=least + 2)
        cells = [
            (dx, dy)
            for dx in range(-most, most + 1)
            for dy in range(-most, most + 1)
            if least <= abs(dx) + abs(dy) <= most
            and (dx, dy) not in objects
            and not (min(0, start[0]) <= dx <= max(0, start[0]) and min(0, start[1]) <= dy <= max(0, start[1]))
        ]
        if not cells:
            return None
        if any(radii.values()) or kind not in legend.things:
            objects[draws.choice(cells)] = kind
    return objects
