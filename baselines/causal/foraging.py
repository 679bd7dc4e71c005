"""Where no item or flag is at stake, plans ahead in space: a tour of the objects that a body knows of."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from baselines.causal.knowledge import Knowledge
from baselines.learner import WORTHWHILE
from baselines.memo import Memo
from baselines.walking import tours
from baselines.walking.observer import Situation
from baselines.walking.sights import Sight, Sights
from baselines.walking.walker import Walker

MOST_OBJECTS = 8
"""The nearest so many are toured."""


class _Use(NamedTuple):
    worth: float
    gains: list[float]
    starts: list[bool]
    """By timer: what it adds to the worth, and whether the use starts it."""
    may_pay: bool


class Forager:
    def __init__(self, walker: Walker, known: Knowledge, worth: Callable[[str, Situation], float]) -> None:
        self._walker = walker
        self._worth = worth
        self._sights: dict[int, Sights] = {}
        self._known = known
        self._uses = Memo(self._use)

    def reconsider(self) -> None:
        self._uses.clear()

    def price(self, body: int, observation: np.ndarray) -> list[float]:
        """Of the body's options: 1 for the first stop of the best tour."""
        walker = self._walker
        pose, status, nearest, errand = walker.look(body)
        if body not in self._sights or self._sights[body].pose.tick != pose.tick - 1:
            self._sights[body] = Sights(walker.observer.legend.vision, pose)
        sights = self._sights[body]
        has_changed = sights.update(pose, nearest) or not self._uses
        goal = errand if errand and not has_changed else self._first_stop(body, sights, status, observation)
        worths = [0.0] * walker.slots
        if goal:
            sights.end_patrol()
            worths[0 if goal == errand else walker.offer(body, goal)] = 1.0
        walker.patrol(body, None if goal else sights.patrol())
        return worths

    def _first_stop(self, body: int, sights: Sights, status: Situation, observation: np.ndarray) -> Sight | None:
        pose = sights.pose
        uses = {sight: self._uses[sight.kind, sight.contexts | status] for sight in sights.last_seen}
        paying = [sight for sight, use in uses.items() if use.may_pay and not self._walker.is_spent(body, sight)]
        if not paying:
            return None
        paying = sorted(paying, key=lambda sight: pose.cells_to(sight.x, sight.y))[:MOST_OBJECTS]
        stops = [(s.x, s.y, tours.DISCOUNT ** (pose.tick - sights.last_seen[s]), uses[s].worth) for s in paying]
        timers = [
            (
                observation[self._walker.observer.columns[name]] * (timer.duration or 0),
                timer.duration or 0,
                timer.gain,
                0,
            )
            for name, timer in self._known.timers.items()
        ]
        first = tours.first_stop(
            np.array([(pose.x, pose.y, pose.heading, 0)] * 2, tours.WALK),
            self._known.legend.movement == "compass",
            tours.orders(len(stops)),
            np.array(stops, tours.STOP),
            np.array(timers, tours.TIMER),
            np.array([uses[sight].gains for sight in paying], float),
            np.array([uses[sight].starts for sight in paying], bool),
        )
        return paying[first] if first >= 0 else None

    def _use(self, option: tuple[str, Situation]) -> _Use:
        kind, situation = option
        timers = self._known.timers
        worth = self._worth(kind, situation)
        gains = [self._worth(kind, situation | {name}) - worth for name in timers]
        starts = [name in self._known.forecast(kind, situation).changed for name in timers]
        return _Use(worth, gains, starts, may_pay=worth + max([0, *gains]) > WORTHWHILE or any(starts))
