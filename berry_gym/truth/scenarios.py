"""The cases of a probe: one object, in one context, a step or two from the agent; and the `Scenario` of each."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

from berry_gym.engine.compiler import stream
from berry_gym.engine.legend import Legend
from berry_gym.engine.scenario import Scenario
from berry_gym.engine.simulation import Simulation
from berry_gym.language import rules as r
from berry_gym.language.network import BayesianNetwork, NoExactAnswer
from berry_gym.language.transition_model import Act, Facts, TransitionModel
from berry_gym.language.world import Cell, Landmark, Mark, World
from berry_gym.truth.contexts import Support
from berry_gym.truth.labels import HEALTH, TICKS, Label, Labeller, ticks_left

REPEATS = 24
"""By default, the cases for each context of an object whose value depends on it; a third as many for other objects."""
_STARTS = [(dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if 0 < abs(dx) + abs(dy) <= 2]


class Layout(NamedTuple):
    """Where things stand. Cells are counted from the probed object, which is at (0, 0)."""

    objects: dict[Cell, str]
    start: Cell
    heading: int


class ProbeCase(NamedTuple):
    """One row of a probe."""

    act: Act
    relevant: list[str]
    """The visible variables that the value of the use depends on."""
    facts: Facts
    """The visible variables that hold."""
    label: Label
    scored: bool
    layout: Layout
    repeat: int
    """Its number within its context. Cases with the same number have the same start and distractors."""
    health: float = HEALTH


@lru_cache(maxsize=16)
def probe_cases(
    dynamics: TransitionModel, legend: Legend, tick: int, n: int = REPEATS, seed: int | None = None
) -> list[ProbeCase]:
    """Every case of a probe. The contexts that are relevant to a use are covered equally, and the rest are random."""
    labeller, labels = _labelled(dynamics, tick)
    first = 0 if seed is None else stream("probe", seed) % 2**48
    signs = {act: {label.is_good for label in found.values() if label.is_scorable} for act, found in labels.items()}
    context_dependent = [act for act in labels if len(signs[act]) == 2]
    cases = []
    for act, by_context in labels.items():
        is_scored = act in context_dependent or not context_dependent
        relevant = labeller.relevant_to(act)
        sampler = LayoutSampler(labeller.support, legend, act, relevant)
        repeats = range(first, first + (n if is_scored else math.ceil(n / 3)))
        for context, label in by_context.items():
            for repeat, (facts, layout) in enumerate(sampler.sample(context, repeats)):
                cases.append(ProbeCase(act, relevant, facts, label, is_scored and label.is_scorable, layout, repeat))
    return cases


@lru_cache(maxsize=16)
def _labelled(dynamics: TransitionModel, tick: int) -> tuple[Labeller, dict[Act, dict[Facts, Label]]]:
    """The label of each act in each context, which is the same for every seed."""
    labeller = Labeller(dynamics, tick)
    return labeller, {act: labeller.labels(act) for act in labeller.support.acts()}


def prepare(simulation: Simulation, dynamics: TransitionModel, case: ProbeCase, tick: int) -> Scenario:
    """Give the simulation the rules under which a case is played. Returns the scenario to start it from."""
    flags_on = case.facts.intersection(flag.name for flag in dynamics.world.flags)
    world = _probe_world(dynamics, case.act, tick, flags_on)
    if simulation.world is not world:
        simulation.stage(world)
    marks = []
    variables: dict[str, float] = {"health": case.health}
    for variable in (variable for variable in simulation.variables.values() if variable.name in case.facts):
        if variable.sort == "mark":
            marks.append(variable.name)
        elif variable.sort in ("item", "flag"):
            variables[variable.name] = 1
        elif variable.sort == "timer":
            variables[variable.name] = ticks_left(world, variable.subject)
    x, y = (side // 2 for side in world.size)
    objects, start, heading = case.layout
    return Scenario(
        objects={(x + dx, y + dy): kind for (dx, dy), kind in objects.items()},
        start=(x + start[0], y + start[1]),
        heading=heading,
        marks={(x, y): marks},
        variables=variables | dict(world.held),
        tick=tick,
    )


@lru_cache(maxsize=256)
def _probe_world(dynamics: TransitionModel, act: Act, tick: int, flags_on: Facts) -> World:
    """The same rules on an open map, where the context of the act stays as it is while the agent decides."""
    world = dynamics.world
    scenery = {near.kind for near in dynamics.nears.values()} | {kind.name for kind in world.find(Landmark)}
    rules = [_without_side_effects(world, rule, scenery - {act.kind}) for rule in world.rules]
    radius = int(max([world.near, *map(world.radius, dynamics.nears.values())]))
    width, height = (max(side, 2 * radius + 7) for side in world.size)
    kinds = [replace(kind, count=0) for kind in world.kinds]
    ticks = max(world.ticks, tick + TICKS)
    harms = [effect.amount for rule in dynamics.rules if not rule.kinds for effect in rule.each(r.Health)]
    may_die = TICKS * (world.hunger - sum(harm for harm in harms if harm < 0)) >= HEALTH
    values = {flag.name: float(flag.name in flags_on) for flag in world.flags if not flag.hidden}
    if may_die:
        values["health"] = HEALTH
    held = tuple((values | dict(world.held)).items())
    return replace(world, rules=rules, kinds=kinds, layout=None, width=width, height=height, ticks=ticks, held=held)


def _without_side_effects(world: World, rule: r.Rule, scenery: set[str]) -> r.Rule:
    """Nothing spawns, the `scenery` kinds do nothing, and rules on ticks only pay until the probe is over."""
    if rule.name in world.ambient or (rule.kinds and scenery.issuperset(rule.kinds)):
        return replace(rule, until=0)
    if isinstance(rule.on, r.Use | r.Enter):
        return replace(rule, on=type(rule.on)([kind for kind in rule.kinds if kind not in scenery]))
    payments = rule.each(r.Health | r.Reward | r.Scale)
    changes = [effect for effect in rule.then if effect not in payments and not isinstance(effect, r.After)]
    delays = [replace(after, ticks=max(after.ticks, TICKS)) for after in rule.each(r.After)]
    if changes:
        delays.append(r.After(TICKS, changes))
    return replace(rule, then=[*payments, *delays])


class LayoutSampler:
    """Lays out the contexts of one act.

    The object's variables that are not `relevant` to it are distractors, and so are those named in `varied`.
    """

    def __init__(
        self, support: Support, legend: Legend, act: Act, relevant: list[str], varied: Sequence[str] = ()
    ) -> None:
        self._support = support
        self._legend = legend
        self._act = act
        self._relevant = relevant
        self._network = BayesianNetwork(support.world, at_start=True)
        self._nears = {name: near for name, near in support.nears.items() if near.kind in legend.landmarks}
        self._nears |= support.dynamics.nears
        names = dict.fromkeys([*legend.contexts, *self._nears, *varied])
        self._distractors = [name for name in names if name not in relevant]
        self._scenery = sorted({near.kind for near in self._nears.values()} & support.reach.kinds - {act.kind})
        self._with_distractors = cache(self._add_distractors)
        # To use an object one must first walk into it. Where that has rules too, the agent starts on the object.
        starts_on_it = not act.enters and Act(act.kind, True) in support.dynamics.acts
        self._starts = [(0, 0)] if starts_on_it else _STARTS

    def sample(self, context: Facts, repeats: range) -> Iterator[tuple[Facts, Layout]]:
        """For each repeat, all the variables that hold, and the layout.

        Each context gets the same starts and the same distractors, so that it alone differs.
        """
        rng = random.Random(repeats.start)
        for repeat in repeats:
            wanted = frozenset(name for name in self._distractors if rng.random() < 0.5)
            facts, objects, start = self._fit(context, wanted, repeat)
            facts |= self._with_random_flags(facts, random.Random(repeat))
            yield facts, Layout(objects=objects, start=start, heading=rng.randrange(4))

    def twin(self, facts: Facts, layout: Layout, name: str, rng: random.Random) -> Layout | None:
        """The layout in which only this variable has the other value. None if its landmark then finds no room."""
        if name not in self._nears:
            return layout
        kind = self._nears[name].kind
        objects = {cell: other for cell, other in layout.objects.items() if other != kind}
        has_room = self._place(kind, objects, facts ^ {name}, layout.start, rng)
        return layout._replace(objects=objects) if has_room else None

    def _fit(self, context: Facts, wanted: Facts, repeat: int) -> tuple[Facts, dict[Cell, str], Cell]:
        """Where the landmarks find no room, try other starts, and then do without the distractors."""
        for distractors in (wanted, frozenset[str]()):
            facts = self._with_distractors(context, distractors)
            for attempt in range(len(_STARTS)):
                start = self._starts[(repeat * 5 + attempt) % len(self._starts)]
                if objects := self._place_objects(facts, start, random.Random(repeat + REPEATS * attempt)):
                    return facts, objects, start
        nearness = {name: int(name in context) for name in self._relevant if name in self._nears}
        raise NoExactAnswer(
            f"A probe cannot lay out a {self._act.kind} with {nearness}: the cells around it do not hold all of those "
            "and a way for the agent. Widen a radius."
        )

    def _add_distractors(self, context: Facts, wanted: Facts) -> Facts:
        """Each distractor in turn is as `wanted`, if the world can produce that beside those before it."""
        names, facts = list(self._relevant), context
        for name in self._distractors:
            names.append(name)
            tried = facts | {name} if name in wanted else facts
            facts = tried if self._support.allows(self._act, names, tried) else tried ^ {name}
        return facts

    def _with_random_flags(self, facts: Facts, rng: random.Random) -> Facts:
        """The flags that are not set yet are drawn as at the start of an episode, and wires follow."""
        for name, part in self._network.parts.items():
            is_drawn = name not in self._relevant and name not in self._distractors and not isinstance(part, Mark)
            if is_drawn and rng.random() < self._network.chance(name, None, facts, self._support.tick):
                facts |= {name}
        return facts - self._network.hidden

    def _place_objects(self, facts: Facts, start: Cell, rng: random.Random) -> dict[Cell, str] | None:
        """One of each landmark, near or far as the facts say, and never between the agent and the object."""
        objects = {(0, 0): self._act.kind}
        return objects if all(self._place(kind, objects, facts, start, rng) for kind in self._scenery) else None

    def _place(self, kind: str, objects: dict[Cell, str], facts: Facts, start: Cell, rng: random.Random) -> bool:
        """Add the landmark to `objects`. Returns whether there was room."""
        world = self._support.world
        radii = {world.radius(near): name in facts for name, near in self._nears.items() if near.kind == kind}
        least = 1 + max((radius for radius, holds in radii.items() if not holds), default=0)
        most = min((radius for radius, holds in radii.items() if holds), default=least + 2)
        cells = [cell for cell in _ring(least, most, start) if cell not in objects]
        if cells and (any(radii.values()) or kind not in self._legend.things):
            objects[rng.choice(cells)] = kind
        return bool(cells)


@lru_cache(maxsize=256)
def _ring(least: int, most: int, start: Cell) -> list[Cell]:
    """The cells at these distances from the object that are not on a shortest way to it from `start`."""
    xs, ys = (range(min(0, end), max(0, end) + 1) for end in start)
    span = range(-most, most + 1)
    ring = [(dx, dy) for dx in span for dy in span if least <= abs(dx) + abs(dy) <= most]
    return [(dx, dy) for dx, dy in ring if not (dx in xs and dy in ys)]
