"""The causal graph: the links that the rules allow, each checked against contexts that play has produced.

No real edge is left out, and an edge that is not marked `possible` is real. Three things count as no link, since they
would join all to all: the end of an episode; that a use may use its own object up; and that objects take up cells.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations, compress

import networkx as nx
import numpy as np

from berry_gym.engine.explorer import Situations, explore
from berry_gym.engine.legend import Legend
from berry_gym.engine.reading import Facts, Reading
from berry_gym.truth.contexts import phases, reward_name, use_name
from berry_gym.truth.mechanisms import ARRIVAL, Attributes, Mechanism, mark_links, mechanisms_at

Link = tuple[str, str]
"""A parent and a child."""


@lru_cache(maxsize=256)
def links_at(reading: Reading, tick: int) -> nx.MultiDiGraph:
    """Every link that may hold in a tick, hidden ones included. Its key is the timing of its mechanism."""
    graph: nx.MultiDiGraph = nx.MultiDiGraph()
    for mechanism in mechanisms_at(reading, tick):
        for parent, child in sorted(_links(mechanism, mechanism.parents)):
            attributes: Attributes = dict(mechanism.children[child])
            if mechanism.timing == "step" and child in reading.world.timers:
                known = graph.get_edge_data(parent, child, "step", {}).get("duration", 0)
                attributes["duration"] = max([known, *mechanism.values_changed_by(parent)])
            graph.add_edge(parent, child, mechanism.timing, **attributes)
    return graph


def causal_graph(reading: Reading, legend: Legend, tick: int | None, hidden: bool) -> nx.DiGraph:
    world = reading.world
    latent = reading.odds.hidden
    ticks = tuple(phases(world, tick))
    # A visible mark is no outcome, so a link to it is left out, and `grade` passes over a claim of one.
    left_out = [link for link in mark_links(world) if latent.isdisjoint(link)]
    graph: nx.DiGraph = nx.DiGraph(mark_links=mark_links(world))
    graph.add_nodes_from(name for act in reading.acts for name in (use_name(reading, act), reward_name(reading, act)))
    graph.add_nodes_from([*legend.variables, *sorted(latent)])
    for at in ticks:
        graph.add_edges_from(link for link in links_at(reading, at).edges(data=True) if link[:2] not in left_out)
    for link in graph.edges - _shown_in_play(reading, legend, ticks):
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
def _shown_in_play(reading: Reading, legend: Legend, ticks: tuple[int, ...]) -> frozenset[Link]:
    """The links for which play produces two contexts that differ in the parent alone, and to the child.

    Where objects will be is not in the rules, so no link through the map is among them.
    """
    waiting = [
        _Evidence(reading, legend, mechanism, tick)
        for tick in ticks
        for mechanism in mechanisms_at(reading, tick)
        if _links(mechanism, mechanism.parents) and not mechanism.is_only_possible
    ]
    names = sorted({name for evidence in waiting for name in evidence.names})
    shown: set[Link] = set()
    for situations in explore(reading.world, legend, names) if waiting else ():
        for evidence in waiting:
            shown |= evidence.add(situations, names)
        waiting = [evidence for evidence in waiting if not evidence.links <= shown]
        if not waiting:
            break
    return frozenset(shown)


class _Evidence:
    """The contexts of one mechanism that play has produced so far."""

    def __init__(self, reading: Reading, legend: Legend, mechanism: Mechanism, tick: int) -> None:
        self.links = _links(mechanism, mechanism.parents)
        self._arrivals = [_Evidence(reading, legend, arrival, tick) for arrival in mechanism.arrivals]
        self.names = {name for each in (mechanism, *mechanism.arrivals) for name in each.reads}
        self._reading = reading
        self._legend = legend
        self._mechanism = mechanism
        self._tick = tick
        self._seen: set[Facts] = set()
        self._shown: set[Link] = set()
        self._has_arrived = not mechanism.arrivals

    def add(self, situations: Situations, names: list[str]) -> set[Link]:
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

    def _rows(self, situations: Situations, names: list[str]) -> np.ndarray:
        """[situation, variable that it reads], of the situations in which the mechanism is at work."""
        reading, mechanism, act = self._reading, self._mechanism, self._mechanism.act
        deciding = reading.deciding(act, self._tick, mechanism.about)
        ticks = [
            t for t in np.unique(situations.ticks).tolist() if reading.deciding(act, t, mechanism.about) == deciding
        ]
        applies = np.isin(situations.ticks, ticks)
        for delay in (*mechanism.due, *mechanism.not_due):
            applies &= situations.arrivals[:, reading.world.delays.index(delay)] == (delay in mechanism.due)
        cells = situations.ahead if act and act.enters else situations.underfoot
        if act:
            applies &= cells.kinds == self._legend.kinds.index(act.kind) + 1
        values = cells.values.copy()
        of_object = reading.nearness_of_object(act, self._tick, mechanism.about)
        for name in reading.nearness_of_agent(act, self._tick, mechanism.about).intersection(mechanism.reads):
            column = names.index(name)
            values[:, column] = situations.underfoot.values[:, column]
            if name in of_object:
                applies &= values[:, column] == cells.values[:, column]
        return values[applies][:, [names.index(name) for name in mechanism.reads]]
