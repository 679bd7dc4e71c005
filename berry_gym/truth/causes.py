"""The causal graph, worked out from the rules.

An edge is missing only where no change of the parent can reach the child that way. Three things are passed over,
since they would join all to all: the end of an episode; that a use may use its own object up; and that objects take up
cells on which others might spawn.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import combinations
from typing import Any

import networkx as nx

from berry_gym.engine import rules as r
from berry_gym.engine.legend import Legend
from berry_gym.engine.odds import chance_of
from berry_gym.engine.reading import REWARD, Act, Facts, Outcome, Reading, firing
from berry_gym.engine.variables import changed_by, holding, read_by, tested_by
from berry_gym.engine.world import World
from berry_gym.truth.contexts import Possible, phases, reward_name, use_name
from berry_gym.truth.objects import reached_through_objects

Links = dict[tuple[str, str], dict[str, Any]]
"""Each (parent, child), with the edge's attributes."""


@lru_cache(maxsize=32)
def reading_of(world: World) -> Reading:
    return Reading(world)


def value_of(reading: Reading, subject: str, outcome: Outcome, facts: Facts) -> float:
    """After a step: its reward, whether an item or flag holds, or the ticks for which it starts a timer."""
    if subject == REWARD:
        return outcome.reward
    if subject in reading.world.timers:
        return dict(outcome.starts).get(subject, 0)
    return float(subject in outcome.turns_on or (subject in facts and subject not in outcome.turns_off))


def step_links(reading: Reading, act: Act | None, tick: int) -> Links:
    """What decides the reward and each variable in a step at this act's object. An item may be its own parent."""
    effects = [effect for rule in reading.rules_of(act, tick) for effect in rule.then]
    changed = [changed_by(effect) for effect in effects if changed_by(effect) and reading.subject_of(effect)]
    # A rule that only scales shows when there is a delayed gain to scale.
    arrivals = [[delay.arrival] for delay in reading.world.delays if any(isinstance(e, r.Scale) for e in effects)]
    found: Links = {}
    for subject in dict.fromkeys([REWARD, *changed]):
        child = reward_name(reading, act) if subject == REWARD else subject
        is_timer = subject in reading.world.timers
        own = [] if subject == REWARD or is_timer else [subject]
        for due in [[], *arrivals * (subject == REWARD)]:
            measure = partial(value_of, reading, subject)
            for parent, most in _parents(reading, act, tick, subject, measure, own, due).items():
                found[parent, child] = {"duration": int(most)} if is_timer else {}
    return found


def later_links(reading: Reading, act: Act | None, tick: int) -> Links:
    """From what makes a rule fire, to what it does later, and to what it changes through objects."""
    world = reading.world
    found: Links = {}
    for rule in (rule for rule in reading.rules_of(act, tick) if bool(rule.kinds) == bool(act)):
        children: dict[str, dict[str, Any]] = {
            child: {"delay": int(after.ticks)}
            for after in rule.each(r.After)
            for child in map(reading.subject_of, after.then)
            if child in (REWARD, *holding(world.items), *world.timers, *world.settable)
        }
        children |= {child: {"through": way} for child, way in reached_through_objects(reading, rule, act).items()}
        parents = _parents(reading, act, tick, firing(rule), lambda outcome, _: len(outcome.fired)) if children else {}
        for parent in parents:
            for child, attributes in children.items():
                found[parent, reward_name(reading, None) if child == REWARD else child] = attributes
    return found


def _parents(
    reading: Reading,
    act: Act | None,
    tick: int,
    subject: str,
    measure: Callable[[Outcome, Facts], float],
    also: Any = (),
    due: Any = (),
) -> dict[str, float]:
    """Those whose change alone changes the measure's distribution in some context, with its greatest value there."""
    about = frozenset([subject])
    names = list(dict.fromkeys([*reading.reads(act, tick, about), *also]))

    def distribution(used: bool, facts: Facts) -> dict[float, float]:
        chances: dict[float, float] = defaultdict(float)
        for outcome, chance in reading.step(act if used else None, facts, tick, about, due).items():
            chances[measure(outcome, facts)] += chance
        return {value: round(chance, 12) for value, chance in chances.items()}

    found: dict[str, float] = {}
    for facts in Possible(reading, tick).contexts(act, names):
        for used in {False, bool(act)}:
            base = distribution(used, facts)
            changed = {name: distribution(used, facts ^ {name}) for name in names}
            if act:
                changed[use_name(reading, act)] = distribution(not used, facts)
            for parent, after in changed.items():
                if after != base:
                    found[parent] = max(found.get(parent, 0), *base, *after)
    return found


def wire_links(reading: Reading, tick: int) -> Iterator[tuple[str, str]]:
    world = reading.world
    for wire in (wire for wire in world.wires if wire.name not in reading.held):
        chance = partial(chance_of, world, wire.when)
        contexts = Possible(reading, tick).contexts(None, wire.parents)
        for parent in read_by(world, wire.when):
            if any(abs(chance(facts) - chance(facts ^ {parent})) > 1e-12 for facts in contexts):
                yield parent, wire.name


def mark_links(world: World) -> list[tuple[str, str]]:
    """Each (variable, mark) in which the mark follows the variable."""
    led = [mark for mark in world.marks if mark.agreement != 0.5 and mark.until != 0]
    return [(tested_by(world, mark.follows), mark.name) for mark in led if mark.follows is not None]


@lru_cache(maxsize=256)
def links_at(reading: Reading, tick: int) -> nx.MultiDiGraph:
    """Every link of one tick, hidden ones included. Its key says how it acts: `at once`, in a `step`, or `later`."""
    graph: Any = nx.MultiDiGraph()
    for parent, child in [*wire_links(reading, tick), *mark_links(reading.world)]:
        graph.add_edge(parent, child, "at once")
    for act in [*Possible(reading, tick).acts(), None]:
        for how, links in (("step", step_links), ("later", later_links)):
            for (parent, child), attributes in sorted(links(reading, act, tick).items()):
                if parent != child:
                    graph.add_edge(parent, child, how, **attributes)
    return graph


def causal_graph(reading: Reading, legend: Legend, tick: int | None, hidden: bool) -> nx.DiGraph:
    world = reading.world
    secrets = reading.odds.hidden
    # A visible mark is no outcome, so a link to it is left out, and `grade` passes over a claim of one.
    to_marks = [link for link in mark_links(world) if link[1] not in secrets]
    graph: Any = nx.DiGraph(mark_links=mark_links(world))
    graph.add_nodes_from(name for act in reading.acts for name in (use_name(reading, act), reward_name(reading, act)))
    graph.add_nodes_from([*legend.variables, *sorted(secrets)])
    for at in phases(world, tick):
        links = links_at(reading, at).edges(data=True)
        graph.add_edges_from(link for link in links if link[:2] not in to_marks or link[0] in secrets)
    return graph if hidden else without(graph, secrets)


def without(graph: nx.DiGraph, secrets: frozenset[str]) -> nx.DiGraph:
    """The latent projection: a path through hidden nodes becomes an edge.

    `confounded` lists the pairs that have a hidden common cause.
    """
    projected: Any = graph.copy()
    confounded: set[tuple[str, str]] = set()
    for name in sorted(secrets.intersection(graph)):
        onward = nx.subgraph_view(graph, filter_edge=lambda parent, _: parent in secrets)
        children = sorted(nx.descendants(onward, name) - secrets)
        confounded.update(combinations(children, 2))
        for parent in (parent for parent in graph.predecessors(name) if parent not in secrets):
            projected.add_edges_from((parent, child) for child in children if child != parent)
    projected.remove_nodes_from(secrets)
    projected.graph["confounded"] = sorted(confounded)
    return projected
