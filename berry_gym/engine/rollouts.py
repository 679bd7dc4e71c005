"""Copies of a game to be played ahead by the real kernel, each with noise of its own."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from berry_gym.engine.arrays import State
from berry_gym.engine.legend import Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.language.world import World

WAIT = 255
"""No action at all. Agents have none, but they can turn, or use an empty cell."""


class StateArrays(NamedTuple):
    """Views that follow the state of some copies, with one body in each. The first axis is the copy.

    Marks, items and flags are bits. They and the timers are in the legend's order, and the hidden ones come last.
    """

    kinds: np.ndarray
    """By y and x, as numbers from 1. An object is gone from the tick in `expires`, though its number may stay."""
    expires: np.ndarray
    marks: np.ndarray
    tick: np.ndarray
    flags: np.ndarray
    x: np.ndarray
    y: np.ndarray
    heading: np.ndarray
    health: np.ndarray
    items: np.ndarray
    timers: np.ndarray
    alive: np.ndarray
    reward: np.ndarray
    """Of the last step."""

    @classmethod
    def of(cls, game: Simulation, copies: slice, body: int) -> StateArrays:
        state = game.state
        objects = game.area(state.objects[copies])
        return cls(
            game.area(state.grid[copies]),
            objects["expires"],
            objects["marks"],
            state.copies["tick"][copies],
            state.copies["flags"][copies],
            *(state.bodies[field][copies, body] for field in cls._fields[5:]),
        )


class Rollouts:
    """Each has one body. Every array has an entry for each copy."""

    def __init__(self, template: Simulation, state: State) -> None:
        self.game = Simulation.__new__(Simulation)
        vars(self.game).update(vars(template))  # Its program, and none of its views of the state, are used here.
        self.game.copies = len(state.copies)
        self.game.take(state)
        self._bodies = state.bodies[:, 0]
        self.actions = state.actions[:, 0]
        self.step = self.game.step
        """Play one tick with `actions`, in every copy whose episode is not over."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rollouts_of, (self.game,)

    @classmethod
    def of(cls, game: Simulation, copy: int, body: int, copies: int, seed: int, ignore: tuple[str, ...]) -> Rollouts:
        """Copies of one game as it is now, its hidden state included. `seed` gives the coins that are to come."""
        template = _blind(game.world, game.legend, ignore)
        one = State(*(array[copy : copy + 1] for array in game.state))
        own = slice(body, body + 1)
        one = one._replace(bodies=one.bodies[:, own], pending=one.pending[:, own], actions=template.actions)
        one = one._replace(observations=template.observations)
        rollouts = cls(template, State(*(_rows(array, np.zeros(copies, int)) for array in one)))
        rollouts.game.state.copies["living"] = rollouts._bodies["alive"]
        rollouts.game.state.copies["seed"] = np.random.default_rng(seed).integers(2**63, size=copies)
        return rollouts

    def take(self, copies: np.ndarray) -> Rollouts:
        """New ones, as these are now. Two that are taken from one copy share its noise."""
        return Rollouts(self.game, State(*(_rows(array, copies) for array in self.game.state)))

    @property
    def ticks(self) -> np.ndarray:
        return self.game.state.copies["tick"].astype(np.int64)

    @property
    def succeeded(self) -> np.ndarray:
        return self._bodies["succeeded"]

    @property
    def alive(self) -> np.ndarray:
        return self._bodies["alive"] > 0

    def state_arrays(self) -> StateArrays:
        return StateArrays.of(self.game, slice(None), 0)


def _rollouts_of(game: Simulation) -> Rollouts:
    return Rollouts(game, game.state)


def _rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`. Records are copied many times faster as bytes."""
    as_bytes = array.reshape(len(array), -1).view(np.uint8)
    return as_bytes[rows].view(array.dtype).reshape(len(rows), *array.shape[1:])


@lru_cache(maxsize=16)
def _blind(world: World, legend: Legend, ignore: tuple[str, ...]) -> Simulation:
    """Observations are most of a step's cost, and nobody reads these."""
    rules = [replace(rule, until=0) if rule.name in ignore else rule for rule in world.rules]
    return Simulation(replace(world, rules=rules), replace(legend, observation="blind"))
