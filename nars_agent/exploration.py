"""Exploration, with its own seeded generator, since ONA's babbling cannot be seeded."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nars_agent.perception import Percept

ERRAND_CHANCE = 0.2
"""In each step, of setting out for an object that has never been tried."""
IDLE_FACTOR = 50
"""How much likelier an errand is when ONA has no plan."""
ERRAND_STEPS = 20
"""After this many steps an errand is given up: its object may be out of reach."""


@dataclass
class Errand:
    """Of one body: an object is drawn, ONA walks there, and a script tries an action on it."""

    subject: str | None = None
    steps: int = 0


class Explorer:
    def __init__(self, weights: Mapping[int, float], seed: object) -> None:
        """`weights` are those of the actions in a random draw."""
        self._weights = weights
        self.random = random.Random(str(seed))
        self.tries: Counter[str] = Counter()
        """Errands run, by subject."""
        self._drawn: Counter[tuple[tuple[str, ...], int]] = Counter()

    def draw(self) -> int:
        return self.random.choices(list(self._weights), list(self._weights.values()))[0]

    def draw_least_drawn(self, state: tuple[str, ...]) -> int:
        """Where there are states and no objects, this covers the ground far sooner than a random walk."""
        fewest = min(self._drawn[state, action] for action in self._weights)
        action = self.random.choice([action for action in self._weights if self._drawn[state, action] == fewest])
        self._drawn[state, action] += 1
        return action

    def follow(self, errand: Errand, percepts: Sequence[Percept], idle: bool) -> Percept | None:
        """The object of the errand in this step, which may be a new one. None if there is no errand."""
        percept = next((p for p in percepts if p.subject == errand.subject), None) if errand.subject else None
        if percept is None or errand.steps >= ERRAND_STEPS:
            percept = self._draw_object(percepts, idle)
            errand.subject = percept.subject if percept else None
            errand.steps = 0
        if percept is None or percept.subject is None or percept.approach is None:
            return None
        if errand.steps == 0:
            self.tries[percept.subject] += 1
        errand.steps += 1
        return percept

    def _draw_object(self, percepts: Sequence[Percept], idle: bool) -> Percept | None:
        """The less often an object has been tried, the likelier it is drawn."""
        objects = [percept for percept in percepts if percept.subject]
        chances = [ERRAND_CHANCE / (1 + self.tries[percept.subject or ""]) ** 3 for percept in objects]
        if objects and self.random.random() < sum(chances) * (IDLE_FACTOR if idle else 1):
            return self.random.choices(objects, chances)[0]
        return None
