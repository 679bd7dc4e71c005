"""The compiled walker, as Python sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from baselines.dice import first_draw
from baselines.walking import errands
from baselines.walking.errands import KINDS, LONGEST_WALK, MEMORY, NEVER
from baselines.walking.observer import Observer, Situation, Step
from baselines.walking.records import BODY, EVENT, NONE, PLACE, TALLY, Bodies, Transitions
from baselines.walking.routes import SIDE

MOST_BODIES = 1 << 16
_FAR = 1 << 12
"""A new episode moves a body's own coordinates so far, which forgets its old map at no cost."""


class Walker:
    """Walks any number of bodies to objects, from their observations alone."""

    def __init__(self, observer: Observer, seed: int, discount: float) -> None:
        self.observer = observer
        self.tally = np.zeros(1, TALLY)
        self.tally["draws"] = first_draw(seed)
        self._discounts = discount ** np.arange(LONGEST_WALK + 1.0)
        self._search = np.zeros((2, SIDE * SIDE), np.int64)
        self._options = 1 + len(observer.legend.kinds)
        self._walkers = self._new_bodies(1)

    def act(
        self,
        observations: Any,
        bodies: Any,
        price: Callable[[np.ndarray, np.ndarray], np.ndarray],
        epsilon: float = NEVER,
        stray: float = NEVER,
    ) -> np.ndarray:
        """`price(options, rows)` gives the worth of each body's options. `option` says what their numbers mean.

        `epsilon` is the chance that a new errand is a random one, and `stray` that an action is a random move.
        """
        rows = self.observer.rows(observations)
        numbers = np.array(bodies, np.int64)
        if numbers.shape != (len(rows),):
            raise ValueError(f"bodies holds a whole number for each of {len(rows)} observations, not {bodies!r}.")
        options = np.empty((len(rows), self._options), np.int64)
        while not errands.survey(self.observer.senses, self._walkers, rows, numbers, options):
            check_bodies(numbers, MOST_BODIES)
            more = self._new_bodies(int(numbers.max()) + 1 - len(self._walkers.bodies))
            self._walkers = Bodies(*map(np.concatenate, zip(self._walkers[:3], more, strict=False)), tally=self.tally)  # type: ignore[misc]
        actions = np.empty(len(rows), np.int64)
        layout = self.observer.senses.layout
        worths = price(options, rows)
        errands.steer(layout, self._walkers, self._search, numbers, worths, self._discounts, epsilon, stray, actions)
        return actions

    def option(self, number: int) -> tuple[str, Situation] | None:
        """The kind of an object and the situation that it is in. None where there is no such object."""
        if number == NONE:
            return None
        situation, kind = divmod(number, KINDS)
        return self.observer.legend.kinds[kind], self.observer.situations[situation]

    def hear(self, transitions: Transitions) -> list[Step]:
        events = self.observer.events(transitions)
        self.follow(transitions, events)
        return self.observer.steps(events)

    def follow(self, transitions: Transitions, events: np.ndarray | None = None) -> None:
        """As `hear`, for one that does not learn."""
        events = np.empty(len(transitions.bodies), EVENT) if events is None else events
        if errands.conclude(self._walkers, transitions, events):
            ended = transitions.bodies[transitions.terminated | transitions.truncated]
            self.end_episode(ended[(ended >= 0) & (ended < len(self._walkers.bodies))])

    def end_episode(self, numbers: Any = ...) -> None:
        bodies = self._walkers.bodies
        bodies["x"][numbers] += _FAR
        bodies["tick"][numbers] += MEMORY + 1
        bodies["direction"][numbers] = 0
        for name in ("target", "stepping", "ended_target"):
            bodies[name][numbers] = NONE

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """In here it walks other bodies. Its own, and its random numbers, are then as they were."""
        walkers = self._walkers
        tally = self.tally.copy()
        self._walkers = self._new_bodies(1)
        try:
            yield
        finally:
            self._walkers = walkers
            self.tally[:] = tally

    def state_dict(self) -> dict[str, Any]:
        return {name: self.tally[name].item() for name in TALLY.names or ()} | self.observer.state_dict()

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.tally[0] = tuple(stored[name] for name in TALLY.names or ())
        self.observer.load_state_dict(stored)

    def _new_bodies(self, count: int) -> Bodies:
        bodies = np.zeros(count, BODY)
        bodies["x"] = bodies["y"] = _FAR
        bodies["target"] = bodies["stepping"] = bodies["ended_target"] = NONE
        places = np.zeros((count, self._options - 1), PLACE)
        return Bodies(bodies, places, np.zeros((count, SIDE * SIDE), np.int64), self.tally)


def check_bodies(bodies: np.ndarray, limit: int) -> None:
    if len(bodies) and not 0 <= bodies.min() <= bodies.max() < limit:
        raise ValueError(f"Bodies are numbered from 0 to {limit - 1}, so there is none of {bodies.tolist()}.")
