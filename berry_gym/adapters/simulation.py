"""Episodes that are played straight on a simulation, from its present state. They need no env, and are the fastest."""

from __future__ import annotations

import math

import numpy as np

from berry_gym.adapters.envs import checked_action, checked_actions
from berry_gym.agents.protocol import Transition
from berry_gym.engine.simulation import Simulation
from berry_gym.play import Action, EnvAdapter
from berry_gym.types import Observation


def simulated(simulation: Simulation, limit: float = math.inf) -> EnvAdapter:
    """The rest of the episode that `simulation` is in."""
    return FirstBody(simulation, limit) if simulation.bodies == 1 else AllBodies(simulation, limit)


class AllBodies(EnvAdapter):
    """An episode of all living bodies in a simulation."""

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

    def observe(self) -> tuple[Observation, ...]:
        (self._bodies,) = self._alive.nonzero()
        self._seen = self._observations.take(self._bodies, axis=0)
        return self._seen, self._bodies

    def step(self, actions: Action) -> Transition:
        bodies = self._bodies
        self._actions[bodies] = chosen = checked_actions(actions, len(bodies), self._choices)
        is_at_limit = self._advance()
        reward, terminated, truncated = (column[bodies] for column in self._outcomes)
        following = self._observations.take(bodies, axis=0)
        return Transition._make((self._seen, chosen, reward, following, terminated, truncated | is_at_limit, bodies))

    def _advance(self) -> bool:
        """Run one tick. Returns whether it reached the limit."""
        self._simulation.step()
        self.steps += 1
        is_at_limit = self.steps >= self.limit
        self.is_over = is_at_limit or not np.count_nonzero(self._alive)
        return is_at_limit


class FirstBody(AllBodies):
    """An episode in a simulation in which no other body lives."""

    is_single = True

    def observe(self) -> tuple[Observation, ...]:
        self._seen = self._observations[:1].copy()[0]
        return (self._seen,)

    def step(self, action: Action) -> Transition:
        self._actions[0] = chosen = checked_action(action, self._choices)
        is_at_limit = self._advance()
        reward, terminated, truncated = (column.item(0) for column in self._outcomes)
        following = self._observations[:1].copy()[0]
        return Transition(self._seen, chosen, reward, following, terminated, truncated or is_at_limit)
