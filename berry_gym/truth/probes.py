"""Probes: constructed situations, one object in each, that ask a frozen agent what it would do."""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from berry_gym.agents import optional
from berry_gym.agents.protocol import Agent, wrappers_of
from berry_gym.arenas.envs import OneBody
from berry_gym.arenas.simulated import FirstBody
from berry_gym.engine.access import Cell, arrange
from berry_gym.engine.legend import Legend
from berry_gym.engine.reading import Act, Facts, Reading
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.variables import holding
from berry_gym.engine.world import World
from berry_gym.play import Arena, play
from berry_gym.truth.causes import variables_of
from berry_gym.truth.contexts import Possible
from berry_gym.truth.replay import borrowed

if TYPE_CHECKING:
    import pandas as pd

TICKS = 10
"""An object counts as left if it is not used in this many."""
REPEATS = 24
"""Situations for each context of an object whose worth depends on it; a third as many for other objects."""
HEALTH = 80
_APPROACHES = [(dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if 0 < abs(dx) + abs(dy) <= 2]


class Situation(NamedTuple):
    act: Act
    facts: Facts
    reward: float
    worth: bool
    scored: bool
    objects: dict[Cell, str]
    """Around the object, which is at (0, 0)."""
    start: Cell
    heading: int


@dataclass(frozen=True)
class Probed:
    """`table` has a row for each situation: `kind`, a 0/1 column for each variable, the mean `reward` of a use, whether
    that is `worth` it, whether it was `used`, and whether the row is `scored`.

    Scored are the kinds that pay in one context and cost in another; if there are none, all that pay or cost.
    """

    table: pd.DataFrame

    @property
    def score(self) -> float:
        """The mean of the share of good objects used and the share of bad ones left.

        Using all and using none both give 0.5. Where only one sort exists, it is that sort's share.
        """
        rows = self.table[self.table["scored"]]
        return float((rows["used"] == rows["worth"]).groupby(rows["worth"]).mean().mean())

    def where(self, query: str) -> Probed:
        """The situations that a pandas query picks, such as `"spotted != near_water"`."""
        return Probed(self.table.query(query))


def probe(simulation: Simulation, agent: Agent, between: Callable[[], object], tick: int, env: Any = None) -> Probed:
    import pandas as pd

    world = simulation.world
    legend = simulation.legend
    situations = _situations(world, legend, tick)
    names = list(dict.fromkeys([*legend.variables, *sorted({name for s in situations for name in s.facts})]))
    is_wrapped = any(wrappers_of(env))
    rows = []
    with ExitStack() as stack:
        if is_wrapped:
            if env.unwrapped.truth.simulation is not simulation:
                raise ValueError("through= takes the env whose truth this is, with its wrappers.")
            stack.callback(env.unwrapped.restore, env.unwrapped.snapshot())
            stack.enter_context(optional.frozen_wrappers(env))
        game = stack.enter_context(borrowed(simulation))
        listeners = stack.enter_context(optional.frozen(agent))
        game.stage(_stage(world, tick))
        for situation in situations:
            lay_out = partial(_arrange, game, situation, tick)
            if is_wrapped:
                arena: Arena = OneBody(env, None, TICKS, options={"arrange": lay_out})
            else:
                lay_out()
                arena = FirstBody(game, TICKS)
            used = False
            for _ in play(arena, agent, listeners):
                used = _has_used(game, situation.act)
                arena.is_over |= used
            between()
            rows.append(
                {"kind": situation.act.kind}
                | {name: int(name in situation.facts) for name in names}
                | {"reward": situation.reward, "worth": situation.worth, "scored": situation.scored, "used": used}
            )
    table = pd.DataFrame(rows, columns=["kind", *names, "reward", "worth", "scored", "used"])
    return Probed(table.astype({"worth": bool, "scored": bool, "used": bool}))


def _stage(world: World, tick: int) -> World:
    """The same rules on an open map where nothing grows."""
    rules = [replace(rule, until=0) if rule.name in world.ambient else rule for rule in world.rules]
    reach = int(max([world.near, *map(world.radius, Reading(world).nears.values())]))
    width, height = (max(side, 2 * reach + 7) for side in world.size)
    kinds, ticks = [replace(kind, count=0) for kind in world.kinds], max(world.ticks, tick + TICKS)
    return replace(world, rules=rules, kinds=kinds, layout=None, width=width, height=height, ticks=ticks)


def _arrange(game: Simulation, situation: Situation, tick: int) -> None:
    x, y = (side // 2 for side in game.world.size)
    holds = [variable for variable in game.legend.table.values() if variable.name in situation.facts]
    marks = [variable.name for variable in holds if variable.sort == "mark"]
    objects = {(x + dx, y + dy): (kind, marks if dx == dy == 0 else []) for (dx, dy), kind in situation.objects.items()}
    status = {"health": HEALTH}
    for variable in holds:
        if variable.sort == "item":
            status[variable.name] = 1
        if variable.sort == "timer":
            status[variable.name] = max(TICKS, game.world.longest(variable.subject) // 2)
    arrange(game, objects, (x + situation.start[0], y + situation.start[1]), situation.heading, status, tick)


def _has_used(game: Simulation, act: Act) -> bool:
    walked = game.actions[0, 0] != game.legend.actions.index("use")
    return bool(game.used[0, 0] == game.number_of(act.kind) and walked == act.enters)


@lru_cache(maxsize=16)
def _situations(world: World, legend: Legend, tick: int) -> list[Situation]:
    """The contexts that the rules read are covered equally. The rest, which do nothing, vary at random."""
    reading = Reading(world)
    possible = Possible(reading, tick)
    values: dict[Act, dict[Facts, tuple[float, bool]]] = {}
    read = {}
    for act in possible.acts():
        lures = [
            mark.name for mark in world.marks if mark.follows is not None and not mark.hidden and act.kind in mark.on
        ]
        read[act] = list(dict.fromkeys([*variables_of(reading, act, tick), *lures]))
        values[act] = {facts: _value(reading, act, facts, tick) for facts in possible.contexts(act, read[act])}
    mixed = [
        act for act, v in values.items() if any(x > 0 for x, _ in v.values()) and any(x < 0 for x, _ in v.values())
    ]
    situations = []
    for act, by_context in values.items():
        for facts, (reward, worth) in by_context.items():
            # Each context gets the same approaches and the same idle variables, so that it alone differs.
            draws = random.Random(0)
            for n in range(REPEATS if act in mixed or not mixed else REPEATS // 3):
                idle = {name for name in legend.contexts if name not in read[act] and draws.random() < 0.5}
                every = facts
                for name in (name for name in legend.contexts if name not in read[act]):
                    names = [*read[act], name]
                    allowed = [name in c for c in possible.contexts(act, names) if c - {name} == facts]
                    every |= {name} if all(allowed) or (any(allowed) and name in idle) else set()
                start = _APPROACHES[n * 5 % len(_APPROACHES)]
                objects = _surroundings(possible, legend, act, every, start, random.Random(n))
                scored = (act in mixed or not mixed) and reward != 0
                if objects:
                    situations.append(Situation(act, every, reward, worth, scored, objects, start, draws.randrange(4)))
    return situations


def _value(reading: Reading, act: Act, facts: Facts, tick: int) -> tuple[float, bool]:
    """What a use adds to the step's mean reward, and whether the use is worth making."""
    used, left = (reading.outcomes(each, facts, tick) for each in (act, None))
    reward = round(sum(o.reward * p for o, p in used.items()) - sum(o.reward * p for o, p in left.items()), 12)
    gains = any(o.starts or o.succeeds or holding(o.gives) - facts for o in used.keys() - left.keys())
    return reward, reward > 0 or (reward == 0 and gains)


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
