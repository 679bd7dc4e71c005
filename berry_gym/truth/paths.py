"""Paths in the causal graph that an exact answer has not taken in."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

import networkx as nx

from berry_gym.engine.reading import Reading
from berry_gym.engine.world import Flag
from berry_gym.truth.causes import links_at
from berry_gym.truth.contexts import phases, reward_name, use_name

Link = tuple[str, str, str, dict[str, Any]]
"""Its parent, its child, how it acts, and its attributes."""


def flags_told_by(reading: Reading, tick: int, clues: Collection[str], names: Collection[str]) -> set[str]:
    """The drawn flags among `names` that earlier steps may have let act on one of the `clues`.

    Such a clue is evidence of the flag, and how strong it is depends on what the agent did. So the flag's own
    probability does not hold beside it. What follows a flag at once, as a wire or a mark does, is not such a clue.
    """
    parts = reading.odds.parts
    drawn = [name for name in names if isinstance(parts.get(name), Flag) and name not in reading.held]
    if not drawn:
        return set()
    graph = nx.compose_all(
        links_at(reading, at) for at in [*(t for t in phases(reading.world, None) if t < tick), tick]
    )
    clues = reading.odds.ancestors(clues) - parts.keys()
    return {flag for flag in drawn if flag in graph and not clues.isdisjoint(nx.descendants(graph, flag))}


class Paths:
    def __init__(self, reading: Reading, tick: int | None, treatment: str, outcome: str, held: Collection[str]) -> None:
        world = reading.world
        now = phases(world, tick)
        self._first = [links_at(reading, at) for at in now]
        self._later = self._first + [links_at(reading, at) for at in phases(world, None) if at > now[-1]]
        self._treatment = treatment
        self._outcome = outcome
        self._held = held
        self._on_ticks = reward_name(reading, None)
        self._own_use = {reward_name(reading, act): use_name(reading, act) for act in reading.acts}
        self._uses = set(self._own_use.values())

    def not_taken(self, steps: int, waits: bool) -> str | None:
        """In words, a shortest path that takes more than so many steps.

        Where the agent `waits` for the outcome, the answer has taken in every path but those through objects.
        """
        queue: deque[tuple[str, int, bool, list[Link]]] = deque([(self._treatment, 0, False, [])])
        seen = set()
        while queue:
            name, taken, is_indirect, way = queue.popleft()
            if name == self._outcome and way:
                if is_indirect if waits else is_indirect or taken > steps:
                    return self._words(way, waits)
                continue
            for link in self._links_from(name, self._later if taken else self._first):
                _, child, how, attributes = link
                needs_another_use = child in self._uses and child != self._own_use.get(self._outcome)
                is_barred = child in (self._treatment, *self._held) and child != self._outcome
                if is_barred or (waits and needs_another_use):
                    continue
                state = (
                    child,
                    min(2, taken + {"at once": 0, "step": 1, "later": 2}[how]),
                    is_indirect or "through" in attributes,
                )
                if state not in seen:
                    seen.add(state)
                    queue.append((*state, [*way, link]))
        return None

    def _links_from(self, name: str, graphs: list[Any]) -> Iterator[Link]:
        for graph in graphs:
            for link in graph.out_edges(name, keys=True, data=True) if name in graph else ():
                yield link
                if link[1] == self._on_ticks and link[2] == "later" and self._outcome in self._own_use:
                    # A delayed payment comes in whatever step is then made.
                    yield name, self._outcome, "later", link[3]

    def _words(self, way: list[Link], waits: bool) -> str:
        stations = []
        for _, child, _, attributes in way:
            if "through" in attributes:
                stations.append(attributes["through"])
            if "delay" in attributes:
                stations.append(f"a delay of {attributes['delay']} ticks")
            stations.append(child)
        is_by_objects = any("through" in link[3] for link in way)
        return (
            f"{self._treatment} acts on {self._outcome} in later steps, through {', then '.join(stations[:-1])}. "
            "So its effect depends on what the agent does meanwhile, and episode_effect estimates it by replay."
            + ("" if waits or is_by_objects else " For an agent that waits so many ticks, pass after=.")
            + ("" if waits else " For this step alone, pass after=0.")
        )
