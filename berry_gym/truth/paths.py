"""Finds a path from a treatment to an outcome that an exact answer has not taken in."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from berry_gym.engine.reading import Reading
from berry_gym.truth.causes import links_at
from berry_gym.truth.contexts import phases, reward_name, use_name

Link = tuple[str, str, str, dict[str, Any]]
"""Its parent, its child, how it acts, and its attributes."""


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

    @property
    def has_direct_link(self) -> bool:
        return any(graph.has_edge(self._treatment, self._outcome, "step") for graph in self._first)

    def leads_on(self, name: str) -> bool:
        """Whether the step's outcome reads this variable."""
        return any(graph.has_edge(name, self._outcome) for graph in self._first)

    def not_taken(self, steps: int, waits: bool, avoiding: Collection[str] = ()) -> str | None:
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
                is_barred = child in (self._treatment, *self._held, *avoiding) and child != self._outcome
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
                    yield (
                        name,
                        self._outcome,
                        "later",
                        link[3],
                    )  # A delayed payment comes in whatever step is then made.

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
            + " For an agent that waits so many ticks, pass after=."
            * (not waits and not is_by_objects)
        )
