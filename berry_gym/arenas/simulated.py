"""Episodes played straight on the simulation, from its present state. They need no env, and cost least."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from berry_gym.agents.protocol import Transition
from berry_gym.arenas.actions import all_checked, checked
from berry_gym.engine.simulation import Simulation
from berry_gym.play import Arena


class AllBodies(Arena):
    def __init__(self, simulation: Simulation, limit: float = math.inf) -> None:
        super().__init__(limit)
        self._simulation = simulation
        self.legend = simulation.legend
        self._choices = range(len(simulation.legend.actions))
        self._vectors = simulation.observations[0] if simulation.legend.is_vector else None
        self._actions = simulation.actions[0]
        self._alive = simulation.alive[0]
        self._outcomes = simulation.rewards[0], simulation.terminated[0], simulation.truncated[0]

    @property
    def _observations(self) -> np.ndarray:
        return self._simulation.seen()[0] if self._vectors is None else self._vectors

    def observe(self) -> tuple[Any, ...]:
        (self._bodies,) = self._alive.nonzero()
        self._seen = self._observations.take(self._bodies, axis=0)
        return self._seen, self._bodies

    def step(self, actions: Any) -> Transition:
        bodies = self._bodies
        self._actions[bodies] = chosen = all_checked(actions, len(bodies), self._choices)
        is_late = self._advance()
        reward, terminated, truncated = (column[bodies] for column in self._outcomes)
        following = self._observations.take(bodies, axis=0)
        return Transition._make((self._seen, chosen, reward, following, terminated, truncated | is_late, bodies))

    def _advance(self) -> bool:
        self._simulation.step()
        self.steps += 1
        is_late = self.steps >= self.limit
        self.is_over = is_late or not np.count_nonzero(self._alive)
        return is_late


class FirstBody(AllBodies):
    """For a simulation in which no other body lives."""

    is_single = True

    def observe(self) -> tuple[Any, ...]:
        self._seen = self._observations[:1].copy()[0]
        return (self._seen,)

    def step(self, action: Any) -> Transition:
        self._actions[0] = chosen = checked(action, self._choices)
        is_late = self._advance()
        reward, terminated, truncated = (column.item(0) for column in self._outcomes)
        return Transition(
            self._seen, chosen, reward, self._observations[:1].copy()[0], terminated, truncated or is_late
        )


def simulated(simulation: Simulation, limit: float = math.inf) -> Arena:
    return FirstBody(simulation, limit) if simulation.bodies == 1 else AllBodies(simulation, limit)
