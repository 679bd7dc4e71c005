"""Holds a learned causal graph against the true one."""

from __future__ import annotations

from typing import Any, NamedTuple

from berry_gym.spelling import unknown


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
