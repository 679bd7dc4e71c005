"""The situations that a probe lays out: one object, in one context, a step or two from the agent."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from berry_gym.engine.legend import Legend
from berry_gym.engine.simulation import Cell, Simulation, arrange
from berry_gym.language import rules as r
from berry_gym.language.network import BayesianNetwork, NoExactAnswer
from berry_gym.language.transition_model import Act, Facts, TransitionModel
from berry_gym.language.world import Landmark, Mark, World
from berry_gym.truth.contexts import Possible
from berry_gym.truth.labels import HEALTH, TICKS, Label, Labeller, ticks_left

REPEATS = 24
"""Situations for each context of an object whose worth depends on it; a third as many for other objects."""
_APPROACHES = [(dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if 0 < abs(dx) + abs(dy) <= 2]


class Situation(NamedTuple):
    act: Act
    bearing: list[str]
    """The visible variables that bear on the use."""
    facts: Facts
    """The visible variables that hold."""
    label: Label
    scored: bool
    objects: dict[Cell, str]
    """Around the object, which is at (0, 0)."""
    start: Cell
    heading: int


def set_stage(game: Simulation, dynamics: TransitionModel, situation: Situation, tick: int) -> Callable[[], None]:
    """Gives the game the probe's rules. Returns the function that lays the situation out."""
    flags_on = situation.facts.intersection(flag.name for flag in dynamics.world.flags)
    world = _staged(dynamics, situation.act, tick, flags_on)
    if game.world is not world:
        game.stage(world)
    return partial(lay_out, game, situation.facts, situation.objects, situation.start, situation.heading, tick)


def has_used(game: Simulation, act: Act) -> bool:
    """Whether the last step made this use."""
    walked = game.actions[0, 0] != game.legend.actions.index("use")
    return bool(game.used[0, 0] == game.number_of(act.kind) and walked == act.enters)


@lru_cache(maxsize=256)
def _staged(dynamics: TransitionModel, act: Act, tick: int, flags_on: Facts) -> World:
    """The same rules on an open map, where the context of the act stays as it is while the agent makes up its mind."""
    world = dynamics.world
    around = {near.kind for near in dynamics.nears.values()} | {kind.name for kind in world.find(Landmark)}
    rules = [_without_side_effects(world, rule, around - {act.kind}) for rule in world.rules]
    reach = int(max([world.near, *map(world.radius, dynamics.nears.values())]))
    width, height = (max(side, 2 * reach + 7) for side in world.size)
    kinds = [replace(kind, count=0) for kind in world.kinds]
    ticks = max(world.ticks, tick + TICKS)
    harms = [effect.amount for rule in dynamics.rules if not rule.kinds for effect in rule.each(r.Health)]
    may_die = TICKS * (world.hunger - sum(harm for harm in harms if harm < 0)) >= HEALTH
    values = {flag.name: float(flag.name in flags_on) for flag in world.flags if not flag.hidden}
    if may_die:
        values["health"] = HEALTH
    held = tuple((values | dict(world.held)).items())
    return replace(world, rules=rules, kinds=kinds, layout=None, width=width, height=height, ticks=ticks, held=held)


def _without_side_effects(world: World, rule: r.Rule, around: set[str]) -> r.Rule:
    """Nothing grows, what stands around does nothing, and rules on ticks only pay until the probe is over."""
    if rule.name in world.ambient or (rule.kinds and around.issuperset(rule.kinds)):
        return replace(rule, until=0)
    if isinstance(rule.on, r.Use | r.Enter):
        return replace(rule, on=type(rule.on)([kind for kind in rule.kinds if kind not in around]))
    payments = rule.each(r.Health | r.Reward | r.Scale)
    changes = [effect for effect in rule.then if effect not in payments and not isinstance(effect, r.After)]
    delays = [replace(after, ticks=max(after.ticks, TICKS)) for after in rule.each(r.After)]
    return replace(rule, then=[*payments, *delays, *([r.After(TICKS, changes)] if changes else [])])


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
            status[variable.name] = ticks_left(game.world, variable.subject)
    arrange(game, placed, (x + start[0], y + start[1]), heading, status | dict(game.world.held), tick)


@lru_cache(maxsize=16)
def situations_of(dynamics: TransitionModel, legend: Legend, tick: int) -> list[Situation]:
    """The contexts that bear on a use are covered equally. The rest, which do nothing, vary at random."""
    labeller = Labeller(dynamics, tick)
    labels = {act: labeller.labels(act) for act in labeller.possible.acts()}
    verdicts = {act: {label.worth for label in found.values() if label.is_scorable} for act, found in labels.items()}
    mixed = [act for act in labels if len(verdicts[act]) == 2]
    found = []
    for act, by_context in labels.items():
        counts = act in mixed or not mixed
        bearing = labeller.bearing_on(act)
        director = _Director(labeller.possible, legend, act, bearing)
        for facts, label in by_context.items():
            for every, objects, start, heading in director.layouts(facts, REPEATS if counts else REPEATS // 3):
                found.append(
                    Situation(act, bearing, every, label, counts and label.is_scorable, objects, start, heading)
                )
    return found


class _Director:
    """Lays out the contexts of one act. `read` names the variables that bear on it, and the others are idle."""

    def __init__(self, possible: Possible, legend: Legend, act: Act, read: list[str]) -> None:
        self._possible = possible
        self._legend = legend
        self._act = act
        self._read = read
        self._odds = BayesianNetwork(possible.world, at_start=True)
        self._nears = {name: near for name, near in possible.nears.items() if near.kind in legend.landmarks}
        self._nears |= possible.dynamics.nears
        self._idle = [name for name in dict.fromkeys([*legend.contexts, *self._nears]) if name not in read]
        self._completed: dict[tuple[Facts, Facts], Facts] = {}
        # To use an object one must first walk into it. Where that has rules too, the agent starts on the object.
        self._approaches = [(0, 0)] if not act.enters and Act(act.kind, True) in possible.dynamics.acts else _APPROACHES

    def layouts(self, facts: Facts, repeats: int) -> Iterator[tuple[Facts, dict[Cell, str], Cell, int]]:
        """The variables that hold, the objects, and the agent's start and heading, for each repeat.

        Each context gets the same approaches and the same idle variables, so that it alone differs.
        """
        rng = random.Random(0)
        for repeat in range(repeats):
            wishes = frozenset(name for name in self._idle if rng.random() < 0.5)
            every, objects, start = self._layout(facts, wishes, repeat)
            yield every | self._idle_flags(every, random.Random(repeat)), objects, start, rng.randrange(4)

    def _layout(self, facts: Facts, wishes: Facts, repeat: int) -> tuple[Facts, dict[Cell, str], Cell]:
        """Where the landmarks find no room, it tries other approaches, and then does without the idle ones."""
        for wished in (wishes, frozenset[str]()):
            every = self._with_idle(facts, wished)
            for attempt in range(len(_APPROACHES)):
                start = self._approaches[(repeat * 5 + attempt) % len(self._approaches)]
                if objects := self._surroundings(every, start, random.Random(repeat + REPEATS * attempt)):
                    return every, objects, start
        context = {name: int(name in facts) for name in self._read if name in self._nears}
        raise NoExactAnswer(
            f"A probe cannot lay out a {self._act.kind} with {context}: the cells around it do not hold all of those "
            "and a way for the agent. Widen a radius."
        )

    def _with_idle(self, facts: Facts, wishes: Facts) -> Facts:
        """Each idle variable in turn is as wished, if the world can produce that beside those before it."""
        if (facts, wishes) not in self._completed:
            names, every = list(self._read), facts
            for name in self._idle:
                names.append(name)
                wished = every | {name} if name in wishes else every
                every = wished if self._possible.allows(self._act, names, wished) else wished ^ {name}
            self._completed[facts, wishes] = every
        return self._completed[facts, wishes]

    def _idle_flags(self, facts: Facts, rng: random.Random) -> Facts:
        """They are as at the start of an episode, and wires follow."""
        for name, part in self._odds.parts.items():
            if name not in self._read and not isinstance(part, Mark):
                facts |= {name} if rng.random() < self._odds.chance(name, None, facts, self._possible.tick) else set()
        return facts - self._odds.hidden

    def _surroundings(self, facts: Facts, start: Cell, rng: random.Random) -> dict[Cell, str] | None:
        """One of each landmark, near or far as the facts say, and never between the agent and the object."""
        world = self._possible.world
        objects = {(0, 0): self._act.kind}
        for kind in sorted(
            {near.kind for near in self._nears.values()} & self._possible.reach.kinds - {self._act.kind}
        ):
            radii = {world.radius(near): name in facts for name, near in self._nears.items() if near.kind == kind}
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
            if any(radii.values()) or kind not in self._legend.things:
                objects[rng.choice(cells)] = kind
        return objects
