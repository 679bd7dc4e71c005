"""The causal graph: the links that the rules allow, each checked against contexts that play has produced.

No real edge is left out, and an edge that is not marked `possible` is real. Three things count as no link, since they
would join all to all: the end of an episode; that a use may use its own object up; and that objects take up cells.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations, compress
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from berry_gym.engine.explorer import Samples, explore
from berry_gym.engine.legend import Legend
from berry_gym.language.transition_model import Facts, TransitionModel
from berry_gym.truth.contexts import phases, reward_name, use_name
from berry_gym.truth.mechanisms import ARRIVAL, Attributes, Mechanism, mark_links, mechanisms_at
from berry_gym.validation import unknown

Link = tuple[str, str]
"""A parent and a child."""


@lru_cache(maxsize=256)
def links_at(dynamics: TransitionModel, tick: int) -> nx.MultiDiGraph:
    """Every link that may hold in a tick, hidden ones included. Its key is the timing of its mechanism."""
    graph: nx.MultiDiGraph = nx.MultiDiGraph()
    for mechanism in mechanisms_at(dynamics, tick):
        for parent, child in sorted(_links(mechanism, mechanism.parents)):
            attributes: Attributes = dict(mechanism.children[child])
            if mechanism.timing == "step" and child in dynamics.world.timers:
                known = graph.get_edge_data(parent, child, "step", {}).get("duration", 0)
                attributes["duration"] = max([known, *mechanism.values_changed_by(parent)])
            graph.add_edge(parent, child, mechanism.timing, **attributes)
    return graph


def causal_graph(dynamics: TransitionModel, legend: Legend, tick: int | None, hidden: bool) -> nx.DiGraph:
    world = dynamics.world
    latent = dynamics.network.hidden
    ticks = tuple(phases(world, tick))
    # A visible mark is no outcome, so a link to it is left out, and `grade` passes over a claim of one.
    left_out = [link for link in mark_links(world) if latent.isdisjoint(link)]
    graph: nx.DiGraph = nx.DiGraph(mark_links=mark_links(world))
    graph.add_nodes_from(
        name for act in dynamics.acts for name in (use_name(dynamics, act), reward_name(dynamics, act))
    )
    graph.add_nodes_from([*legend.variables, *sorted(latent)])
    for at in ticks:
        graph.add_edges_from(link for link in links_at(dynamics, at).edges(data=True) if link[:2] not in left_out)
    for link in graph.edges - _shown_in_play(dynamics, legend, ticks):
        graph.edges[link]["possible"] = True
    return graph if hidden else without(graph, latent)


def without(graph: nx.DiGraph, latent: frozenset[str]) -> nx.DiGraph:
    """The latent projection: a path through hidden nodes becomes an edge, `possible` if each such path has one.

    `confounded` lists the pairs that may have a hidden common cause.
    """
    certain = nx.subgraph_view(graph, filter_edge=lambda *link: "possible" not in graph.edges[link])
    projected = graph.copy()
    projected.add_edges_from(
        (link for link in _projected_links(graph, latent) if link not in graph.edges), possible=True
    )
    for link in _projected_links(certain, latent):
        projected.edges[link].pop("possible", None)
    projected.remove_nodes_from(latent)
    siblings = (combinations(_visible_children(graph, latent, name), 2) for name in latent.intersection(graph))
    projected.graph["confounded"] = sorted({pair for pairs in siblings for pair in pairs})
    return projected


def _projected_links(graph: nx.DiGraph, latent: frozenset[str]) -> Iterator[Link]:
    for name in sorted(latent.intersection(graph)):
        children = _visible_children(graph, latent, name)
        for parent in (parent for parent in graph.predecessors(name) if parent not in latent):
            yield from ((parent, child) for child in children if child != parent)


def _visible_children(graph: nx.DiGraph, latent: frozenset[str], name: str) -> list[str]:
    onward = nx.subgraph_view(graph, filter_edge=lambda parent, _: parent in latent)
    return sorted(nx.descendants(onward, name) - latent)


def _links(mechanism: Mechanism, parents: Iterable[str]) -> set[Link]:
    return {(parent, child) for parent in parents for child in mechanism.children if parent != child}


@lru_cache(maxsize=64)
def _shown_in_play(dynamics: TransitionModel, legend: Legend, ticks: tuple[int, ...]) -> frozenset[Link]:
    """The links for which play produces two contexts that differ in the parent alone, and to the child.

    Where objects will be is not in the rules, so no link through the map is among them.
    """
    waiting = [
        _Evidence(dynamics, legend, mechanism, tick)
        for tick in ticks
        for mechanism in mechanisms_at(dynamics, tick)
        if _links(mechanism, mechanism.parents) and not mechanism.is_only_possible
    ]
    names = sorted({name for evidence in waiting for name in evidence.names})
    shown: set[Link] = set()
    for situations in explore(dynamics.world, legend, names) if waiting else ():
        for evidence in waiting:
            shown |= evidence.add(situations, names)
        waiting = [evidence for evidence in waiting if not evidence.links <= shown]
        if not waiting:
            break
    return frozenset(shown)


class _Evidence:
    """The contexts of one mechanism that play has produced so far."""

    def __init__(self, dynamics: TransitionModel, legend: Legend, mechanism: Mechanism, tick: int) -> None:
        self.links = _links(mechanism, mechanism.parents)
        self._arrivals = [_Evidence(dynamics, legend, arrival, tick) for arrival in mechanism.arrivals]
        self.names = {name for each in (mechanism, *mechanism.arrivals) for name in each.reads}
        self._dynamics = dynamics
        self._legend = legend
        self._mechanism = mechanism
        self._tick = tick
        self._seen: set[Facts] = set()
        self._shown: set[Link] = set()
        self._has_arrived = not mechanism.arrivals

    def add(self, situations: Samples, names: list[str]) -> set[Link]:
        """Take in more play, whose columns are `names`. Returns the links that all of it has shown."""
        mechanism = self._mechanism
        if not self._has_arrived:
            parents = {parent for arrival in self._arrivals for parent, _ in arrival.add(situations, names)}
            self._has_arrived = ARRIVAL in parents
        rows = self._rows(situations, names)
        codes = np.unique(rows @ 2 ** np.arange(len(mechanism.reads)))
        bits = codes[:, None] >> np.arange(len(mechanism.reads)) & 1
        seen = {frozenset(compress(mechanism.reads, row)) for row in bits.tolist()}
        if not seen <= self._seen:
            self._seen |= seen
            self._shown = _links(mechanism, mechanism.parents_shown_by(self._seen))
        return self._shown if self._has_arrived else set()

    def _rows(self, situations: Samples, names: list[str]) -> np.ndarray:
        """[situation, variable that it reads], of the situations in which the mechanism is at work."""
        dynamics, mechanism, act = self._dynamics, self._mechanism, self._mechanism.act
        deciding = dynamics.deciding(act, self._tick, mechanism.about)
        ticks = [
            t for t in np.unique(situations.ticks).tolist() if dynamics.deciding(act, t, mechanism.about) == deciding
        ]
        applies = np.isin(situations.ticks, ticks)
        for delay in (*mechanism.due, *mechanism.not_due):
            applies &= situations.arrivals[:, dynamics.world.delays.index(delay)] == (delay in mechanism.due)
        cells = situations.ahead if act and act.enters else situations.underfoot
        if act:
            applies &= cells.kinds == self._legend.kinds.index(act.kind) + 1
        values = cells.values.copy()
        of_object = dynamics.nearness_of_object(act, self._tick, mechanism.about)
        for name in dynamics.nearness_of_agent(act, self._tick, mechanism.about).intersection(mechanism.reads):
            column = names.index(name)
            values[:, column] = situations.underfoot.values[:, column]
            if name in of_object:
                applies &= values[:, column] == cells.values[:, column]
        return values[applies][:, [names.index(name) for name in mechanism.reads]]


# Holds a learned causal graph against the true one.


class Grade(NamedTuple):
    precision: float
    recall: float
    f1: float
    shd: int
    """Structural Hamming distance: the links to add, remove or turn round."""


def context_links(graph: Any) -> set[tuple[str, str]]:
    """The edges that neither start nor end at a use: the first can be guessed, and the second are a policy's.

    `graph` is a networkx graph, or its edges. The outcome columns of collected data count as the variables they update.
    """
    if hasattr(graph, "is_directed") and not graph.is_directed():
        raise TypeError("A graph to grade is directed. To claim each of its links both ways, give graph.to_directed().")
    try:
        pairs = getattr(graph, "edges", graph)
        edges = [(cause, effect.removeprefix("next_").removeprefix("started_")) for cause, effect in pairs]
    except (AttributeError, TypeError, ValueError):
        raise TypeError(
            "A graph to grade is a networkx DiGraph, or a list of (cause, effect) pairs of names."
        ) from None
    return {edge for edge in edges if edge[0] != edge[1] and not any(n.startswith(("use_", "enter_")) for n in edge)}


def unscored_links(true: Any) -> set[tuple[str, str]]:
    """Those that count neither for nor against a claim: links to marks, and edges that are only `possible`."""
    if not hasattr(true, "graph"):
        return set()
    return context_links([*true.graph.get("mark_links", ()), *possible_links(true)])


def possible_links(true: Any) -> set[tuple[str, str]]:
    """The edges of a true graph that may never occur."""
    return {(parent, child) for parent, child, is_possible in true.edges(data="possible") if is_possible}


def grade(learned: Any, true: Any) -> Grade:
    """Score the context links. Claiming none has precision 1, and a world with none gives recall 1."""
    aside = unscored_links(true)
    claimed, real = context_links(learned) - aside, context_links(true) - aside
    if hasattr(true, "nodes") and not hasattr(learned, "nodes"):  # A list of pairs is typed by hand.
        nodes = {name.removeprefix("next_").removeprefix("started_") for name in true} | {"reward_on_ticks"}
        for name in sorted({name for link in claimed for name in link} - nodes):
            raise ValueError(unknown("node", name, true))
    right = len(claimed & real)
    turned = sum((effect, cause) in real - claimed for cause, effect in claimed - real)
    return Grade(
        precision=right / len(claimed) if claimed else 1.0,
        recall=right / len(real) if real else 1.0,
        f1=2 * right / (len(claimed) + len(real)) if claimed or real else 1.0,
        shd=len(claimed ^ real) - turned,
    )
