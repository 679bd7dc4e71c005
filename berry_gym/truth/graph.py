"""The true causal graph, and the grading of a learned graph against it.

The rules give the candidate links, and contexts that seeded play produces confirm them. An edge that is not marked
`possible` is real. `Truth.graph` defines the nodes and the edges, and lists the dependencies that get no edge.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import combinations, compress
from typing import NamedTuple

import networkx as nx
import numpy as np

from berry_gym.engine.explorer import Samples, explore
from berry_gym.engine.legend import Legend
from berry_gym.language.transition_model import Facts, TransitionModel
from berry_gym.truth.contexts import TICK_REWARD, phases, reward_name, use_name
from berry_gym.truth.mechanisms import ARRIVAL, Attributes, Mechanism, mark_links, mechanisms_at
from berry_gym.validation import unknown

Link = tuple[str, str]
"""A parent and a child."""


class Grade(NamedTuple):
    """How well a learned graph's links match the true ones. `grade` says which links are scored.

    Attributes:
        precision: The share of the claimed links that are true. It is 1 if none is claimed.
        recall: The share of the true links that are claimed. It is 1 if there is none.
        f1: The harmonic mean of those two.
        shd: The structural Hamming distance: how many links must be added, removed or reversed.
    """

    precision: float
    recall: float
    f1: float
    shd: int


def grade(learned: nx.DiGraph | Iterable[Link], true: nx.DiGraph | Iterable[Link]) -> Grade:
    """Score a learned causal graph against the true one.

    Against a log's `data.graph`, or a graph of your own, every edge counts.

    Against a world's `truth.graph()`, only *context links* count: the edges that neither start nor end at a use. That
    score does not check confounding, because edges into a use depend on the policy. The true edges in
    `graph.graph["mark_links"]` count neither for nor against a claim.

    An edge that the true graph marks as `possible` is never scored.

    Args:
        learned: A networkx DiGraph, or a list of (cause, effect) pairs of names.
        true: The true graph, such as `data.graph` or `env.unwrapped.truth.graph()`.

    Returns:
        The precision, recall, F1 score and structural Hamming distance.

    Raises:
        TypeError: If a graph is undirected, or is neither a graph nor a list of pairs.
        ValueError: If a list of pairs names a node that the true graph lacks.
    """
    is_of_a_world = isinstance(true, nx.DiGraph) and "mark_links" in true.graph
    scored_links = context_links if is_of_a_world else _all_links
    unscored = set()
    if isinstance(true, nx.DiGraph):
        unscored = scored_links([*true.graph.get("mark_links", ()), *possible_links(true)])
    claimed = scored_links(learned) - unscored
    real = scored_links(true) - unscored
    if isinstance(true, nx.DiGraph) and not hasattr(learned, "nodes"):  # A list of pairs is typed by hand.
        nodes = {*map(_variable_of, true), TICK_REWARD} if is_of_a_world else set(true)
        if misspelt := {name for link in claimed for name in link} - nodes:
            raise ValueError(unknown("node", min(misspelt), true))
    right = len(claimed & real)
    reversed_links = sum((effect, cause) in real - claimed for cause, effect in claimed - real)
    return Grade(
        precision=right / len(claimed) if claimed else 1.0,
        recall=right / len(real) if real else 1.0,
        f1=2 * right / (len(claimed) + len(real)) if claimed or real else 1.0,
        shd=len(claimed ^ real) - reversed_links,
    )


def context_links(graph: nx.DiGraph | Iterable[Link]) -> set[Link]:
    """The edges that neither start at a use, which are easy to guess, nor end at one, which depend on the policy."""
    edges = {(cause, _variable_of(effect)) for cause, effect in _all_links(graph)}
    return {edge for edge in edges if edge[0] != edge[1] and not any(n.startswith(("use_", "enter_")) for n in edge)}


def _all_links(graph: nx.DiGraph | Iterable[Link]) -> set[Link]:
    if hasattr(graph, "is_directed") and not graph.is_directed():
        raise TypeError("A graph to grade is directed. To claim each of its links both ways, give graph.to_directed().")
    with suppress(TypeError, ValueError):
        links = {(cause, effect) for cause, effect in getattr(graph, "edges", graph)}
        if all(isinstance(name, str) for link in links for name in link):
            return links
    raise TypeError("A graph to grade is a networkx DiGraph, or a list of (cause, effect) pairs of names.")


def possible_links(true: nx.DiGraph) -> set[Link]:
    """The edges of a true graph that may never occur."""
    return {(parent, child) for parent, child, is_possible in true.edges(data="possible") if is_possible}


def causal_graph(dynamics: TransitionModel, legend: Legend, tick: int | None, hidden: bool) -> nx.DiGraph:
    """As `Truth.graph`."""
    world = dynamics.world
    latent = dynamics.network.hidden
    ticks = tuple(phases(world, tick))
    # A visible mark is no outcome, so a link to it is left out, and `grade` passes over a claim of one.
    left_out = [link for link in mark_links(world) if latent.isdisjoint(link)]
    graph = nx.DiGraph(mark_links=mark_links(world))
    for act in dynamics.acts:
        graph.add_nodes_from([use_name(dynamics, act), reward_name(dynamics, act)])
    graph.add_nodes_from(legend.variables)
    graph.add_nodes_from(sorted(latent), hidden=True)
    for at in ticks:
        graph.add_edges_from(link for link in links_at(dynamics, at).edges(data=True) if link[:2] not in left_out)
    for link in graph.edges - _confirmed_links(dynamics, legend, ticks):
        graph.edges[link]["possible"] = True
    return graph if hidden else latent_projection(graph, latent)


@lru_cache(maxsize=256)
def links_at(dynamics: TransitionModel, tick: int) -> nx.MultiDiGraph:
    """Every link that may hold in a tick, hidden ones included. An edge's key is the timing of its mechanism."""
    graph = nx.MultiDiGraph()
    for mechanism in mechanisms_at(dynamics, tick):
        for parent, child in sorted(_links(mechanism, mechanism.parents)):
            attributes: Attributes = dict(mechanism.children[child])
            if mechanism.timing == "step" and child in dynamics.world.timers:
                known = graph.get_edge_data(parent, child, "step", {}).get("duration", 0)
                attributes["duration"] = max([known, *mechanism.values_changed_by(parent)])
            graph.add_edge(parent, child, mechanism.timing, **attributes)
    return graph


def latent_projection(graph: nx.DiGraph, latent: frozenset[str]) -> nx.DiGraph:
    """The graph without its latent nodes. A path through them becomes an edge, `possible` if each such path has one.

    Its attribute `confounded` lists the pairs that may have a hidden common cause.
    """
    certain = nx.subgraph_view(graph, filter_edge=lambda *link: "possible" not in graph.edges[link])
    projected = graph.copy()
    new_links = [link for link in _projected_links(graph, latent) if link not in graph.edges]
    projected.add_edges_from(new_links, possible=True)
    for link in _projected_links(certain, latent):
        projected.edges[link].pop("possible", None)
    projected.remove_nodes_from(latent)
    siblings = (combinations(_visible_children(graph, latent, name), 2) for name in latent.intersection(graph))
    projected.graph["confounded"] = sorted({pair for pairs in siblings for pair in pairs})
    return projected


def _variable_of(column: str) -> str:
    """An outcome column of collected data counts as the variable that it updates."""
    return column.removeprefix("next_").removeprefix("started_")


def _projected_links(graph: nx.DiGraph, latent: frozenset[str]) -> Iterator[Link]:
    for name in sorted(latent.intersection(graph)):
        children = _visible_children(graph, latent, name)
        for parent in (parent for parent in graph.predecessors(name) if parent not in latent):
            yield from ((parent, child) for child in children if child != parent)


def _visible_children(graph: nx.DiGraph, latent: frozenset[str], name: str) -> list[str]:
    """The visible nodes that a latent one reaches through latent nodes alone."""
    from_latent = nx.subgraph_view(graph, filter_edge=lambda parent, _: parent in latent)
    return sorted(nx.descendants(from_latent, name) - latent)


def _links(mechanism: Mechanism, parents: Iterable[str]) -> set[Link]:
    return {(parent, child) for parent in parents for child in mechanism.children if parent != child}


@lru_cache(maxsize=64)
def _confirmed_links(dynamics: TransitionModel, legend: Legend, ticks: tuple[int, ...]) -> frozenset[Link]:
    """The links for which play gives two contexts that differ only in the parent, with an effect on the child.

    Where objects will be is not in the rules, so no link through the map is among them.
    """
    unconfirmed = [
        _Evidence(dynamics, legend, mechanism, tick)
        for tick in ticks
        for mechanism in mechanisms_at(dynamics, tick)
        if _links(mechanism, mechanism.parents) and not mechanism.is_only_possible
    ]
    if not unconfirmed:
        return frozenset()
    names = sorted({name for evidence in unconfirmed for name in evidence.names})
    confirmed: set[Link] = set()
    for samples in explore(dynamics.world, legend, names):
        for evidence in unconfirmed:
            confirmed |= evidence.add(samples, names)
        unconfirmed = [evidence for evidence in unconfirmed if not evidence.links <= confirmed]
        if not unconfirmed:
            break
    return frozenset(confirmed)


class _Evidence:
    """The contexts of one mechanism that play has produced so far."""

    def __init__(self, dynamics: TransitionModel, legend: Legend, mechanism: Mechanism, tick: int) -> None:
        self.links = _links(mechanism, mechanism.parents)
        self.names = {name for each in (mechanism, *mechanism.arrivals) for name in each.reads}
        self._arrivals = [_Evidence(dynamics, legend, arrival, tick) for arrival in mechanism.arrivals]
        self._dynamics = dynamics
        self._legend = legend
        self._mechanism = mechanism
        self._tick = tick
        self._seen: set[Facts] = set()
        self._confirmed: set[Link] = set()
        self._has_arrived = not mechanism.arrivals

    def add(self, samples: Samples, names: list[str]) -> set[Link]:
        """Take in more play, whose columns are `names`. Returns the links that all of it has confirmed."""
        mechanism = self._mechanism
        if not self._has_arrived:
            parents = {parent for arrival in self._arrivals for parent, _ in arrival.add(samples, names)}
            self._has_arrived = ARRIVAL in parents
        bits = np.arange(len(mechanism.reads))
        codes = np.unique(self._rows(samples, names) @ 2**bits)  # One number for each distinct row.
        seen = {frozenset(compress(mechanism.reads, row)) for row in (codes[:, None] >> bits & 1).tolist()}
        if not seen <= self._seen:
            self._seen |= seen
            self._confirmed = _links(mechanism, mechanism.parents_shown_by(self._seen))
        return self._confirmed if self._has_arrived else set()

    def _rows(self, samples: Samples, names: list[str]) -> np.ndarray:
        """[sample, variable that the mechanism reads], of the samples in which the mechanism applies."""
        dynamics, mechanism = self._dynamics, self._mechanism
        act, about = mechanism.act, mechanism.about
        rules = dynamics.deciding(act, self._tick, about)
        ticks = [tick for tick in np.unique(samples.ticks).tolist() if dynamics.deciding(act, tick, about) == rules]
        applies = np.isin(samples.ticks, ticks)
        for delay in (*mechanism.due, *mechanism.not_due):
            applies &= samples.arrivals[:, dynamics.world.delays.index(delay)] == (delay in mechanism.due)
        cells = samples.ahead if act and act.enters else samples.underfoot
        if act:
            applies &= cells.kinds == self._legend.kinds.index(act.kind) + 1
        values = cells.values.copy()
        of_object = dynamics.nearness_of_object(act, self._tick, about)
        for name in dynamics.nearness_of_agent(act, self._tick, about).intersection(mechanism.reads):
            column = names.index(name)
            values[:, column] = samples.underfoot.values[:, column]
            if name in of_object:  # It is read at both cells, so only samples in which they agree count.
                applies &= values[:, column] == cells.values[:, column]
        return values[applies][:, [names.index(name) for name in mechanism.reads]]
