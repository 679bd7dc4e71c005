"""The causal graph and exact effects, worked out from the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

import networkx as nx

from berry_gym.engine.legend import Legend
from berry_gym.engine.reading import Act, Facts, Reading
from berry_gym.engine.variables import holding, name_of, tested_by
from berry_gym.engine.world import World
from berry_gym.spelling import unknown
from berry_gym.truth.contexts import Possible, bearing, mixes, phases, reward_name, use_name

Distribution = dict[float, float]


def results(
    reading: Reading, act: Act | None, used: bool, facts: Facts, tick: int, known: Facts = frozenset()
) -> dict[str, Distribution]:
    """The distribution of each outcome of one step at an object, which is used or not.

    An item's outcome is whether it is held after the step. A timer's is the ticks for which the step starts it.
    """
    world, found = reading.world, defaultdict[str, Distribution](lambda: defaultdict(float))
    for outcome, chance in reading.outcomes(act if used else None, facts, tick, known).items():
        found[reward_name(reading, act)][outcome.reward] += chance
        for item in world.items:
            name = name_of("item", item)
            held = item in outcome.gives or (name in facts and item not in outcome.takes)
            found[name][float(held)] += chance
        for timer in world.timers:
            found[timer][dict(outcome.starts).get(timer, 0)] += chance
    return {name: {value: round(p, 12) for value, p in values.items()} for name, values in found.items()}


def mean(reading: Reading, outcome: str, distribution: Distribution) -> float:
    """The mean of an outcome; for a timer, the chance that it starts."""
    timer = outcome in reading.world.timers
    return sum((bool(value) if timer else value) * chance for value, chance in distribution.items())


def variables_of(reading: Reading, act: Act | None, tick: int, hidden: bool = False) -> list[str]:
    """All that an outcome of the act can depend on: what its rules read, and the items that they change."""
    changed = [getattr(effect, "item", "") for rule in reading.rules_of(act, tick) for effect in rule.then]
    return list(
        dict.fromkeys([*bearing(reading, act, tick, hidden), *(name_of("item", item) for item in changed if item)])
    )


def links(reading: Reading, act: Act | None, tick: int, hidden: bool = False) -> dict[tuple[str, str], float]:
    """Each (parent, child) in steps at this act's object, with the child's greatest value."""
    names = variables_of(reading, act, tick, hidden)
    known = frozenset(mark.name for mark in reading.world.marks if hidden and mark.hidden)
    found: dict[tuple[str, str], float] = {}
    for facts in Possible(reading, tick).contexts(act, names):
        for used in {False, bool(act)}:
            base = results(reading, act, used, facts, tick, known)
            changed = {name: results(reading, act, used, facts ^ {name}, tick, known) for name in names}
            changed |= {use_name(reading, act): results(reading, act, not used, facts, tick, known)} if act else {}
            for parent, after in changed.items():
                for child in (child for child in base if base[child] != after[child]):
                    found[parent, child] = max(found.get((parent, child), 0), *base[child], *after[child])
    return found


def mark_links(world: World) -> list[tuple[str, str]]:
    """Each (nearness, mark) in which the mark follows the nearness."""
    led = [mark for mark in world.marks if mark.agreement != 0.5 and mark.until != 0]
    return [(tested_by(world, mark.follows), mark.name) for mark in led if mark.follows is not None]


def causal_graph(reading: Reading, legend: Legend, tick: int | None, hidden: bool) -> nx.DiGraph:
    world, graph = reading.world, nx.DiGraph()
    graph.add_nodes_from(name for act in reading.acts for name in (use_name(reading, act), reward_name(reading, act)))
    graph.add_nodes_from([*legend.variables, *(mark.name for mark in world.marks if hidden and mark.hidden)])
    for at in phases(world, tick):
        for act in [*Possible(reading, at).acts(), None]:
            for (parent, child), most in sorted(links(reading, act, at, hidden).items()):
                if parent != child:
                    graph.add_edge(parent, child, **({"duration": int(most)} if child in world.timers else {}))
    following = {mark: cause for cause, mark in mark_links(world)}
    graph.add_edges_from(
        (following[m.name], m.name) for m in world.marks if hidden and m.hidden and m.name in following
    )
    graph.graph["mark_links"] = mark_links(world)  # true, but a mark is no outcome: `grade` passes over these
    return graph


def contrast(
    reading: Reading, act: Act | None, treatment: str, outcome: str, facts: Facts, tick: int, known: Facts
) -> float:
    """The outcome with the treatment, less without, in one situation. `facts` names the use too, if it is used."""

    def expected(now: Facts) -> float:
        used = act is not None and use_name(reading, act) in now
        distribution = results(reading, act, used, now, tick, known).get(outcome, {})
        return mean(reading, outcome, distribution)

    return round(expected(facts | {treatment}) - expected(facts - {treatment}), 12)


def exact_effect(
    reading: Reading, legend: Legend, treatment: str, outcome: str, given: Mapping[str, float], tick: int | None
) -> float:
    world, graph = reading.world, causal_graph(reading, legend, tick, hidden=True)
    uses = {use_name(reading, act): act for act in reading.acts}
    rewards = {reward_name(reading, act): act for act in (*reading.acts, None) if reward_name(reading, act) in graph}
    causes = [name for name in dict.fromkeys([*graph, *reading.nears]) if name not in rewards]
    _check_names(treatment, outcome, given, causes, [*rewards, *sorted(holding(world.items)), *world.timers])
    for cause, mark in mark_links(world):
        if cause == treatment and mark in legend.marks and mark not in given and graph.has_edge(mark, outcome):
            raise ValueError(
                f"{treatment} also acts on {outcome} through {mark}; pass given={{{mark!r}: 1}}, or with 0."
            )
    secret = frozenset(mark.name for mark in world.marks if mark.hidden and mark.name in (treatment, *given))
    # A reward belongs to one object, which is taken to be used. An item or a timer may change at any.
    named: list[Act | None] = [uses[name] for name in (treatment, *given) if name in uses and given.get(name, 1)]
    acts = [rewards[outcome]] if outcome in rewards else named[:1] or [*reading.acts, None]
    effects: dict[tuple[int, Facts], float] = {}
    for at in phases(world, tick):
        for act in acts:
            free = [name for name in variables_of(reading, act, at) if name not in (treatment, *given)]
            use = {use_name(reading, act): 1} if act else {}
            fixed = frozenset(name for name, value in (use | dict(given)).items() if value)
            for facts in Possible(reading, at).contexts(act, free) or mixes(free):
                effects[at, facts | fixed] = contrast(reading, act, treatment, outcome, facts | fixed, at, secret)
    if len(set(effects.values())) > 1:
        raise ValueError(f"The effect of {treatment} on {outcome} depends on {_deciders(effects)}.")
    value = next(iter(effects.values()))
    if not value and treatment in graph and outcome in graph and not graph.has_edge(treatment, outcome):
        way = nx.shortest_path(graph, treatment, outcome) if nx.has_path(graph, treatment, outcome) else []
        if between := [name for name in way[1:-1] if name in legend.variables and name not in given]:
            raise ValueError(
                f"{treatment} acts on {outcome} in later steps, through {between[0]}, so its effect depends on the "
                "policy. Ask for each link, or use episode_effect."
            )
    return value


def _check_names(
    treatment: str, outcome: str, given: Mapping[str, float], causes: list[str], outcomes: list[str]
) -> None:
    for what, name, choices in [("treatment", treatment, causes), ("outcome", outcome, outcomes)] + [
        ("variable", name, causes) for name in given
    ]:
        if name not in choices:
            raise ValueError(unknown(what, name, choices))
    for name, value in given.items():
        if value not in (0, 1):
            raise ValueError(f"{name} is 0 or 1, not {value!r}.")


def _deciders(effects: dict[tuple[int, Facts], float]) -> str:
    """What to give so that the effect has one value."""
    at_one_tick = [
        one ^ other
        for ((tick, one), first), ((other_tick, other), second) in combinations(effects.items(), 2)
        if tick == other_tick and first != second
    ]
    if not at_one_tick:
        return f"the tick, as the rules change at {sorted({tick for tick, _ in effects} - {0})}; pass tick="
    fewest = min(map(len, at_one_tick))
    names = sorted({name for differing in at_one_tick if len(differing) == fewest for name in differing})
    return f"{' and '.join(names)}; pass given={dict.fromkeys(names, 1)}, or with 0"
