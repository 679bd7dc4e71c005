"""Copies of a game to be played ahead by the real kernel, each with noise of its own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import numpy as np

from berry_gym.engine.access import get_variable
from berry_gym.engine.arrays import State
from berry_gym.engine.legend import Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.world import World

WAIT = 255
"""No action at all. Agents have none, but they can turn, or use an empty cell."""


class Futures:
    """Each has one body. Every array has an entry for each copy."""

    def __init__(self, template: Simulation, state: State) -> None:
        self._game = Simulation.__new__(Simulation)
        vars(self._game).update(vars(template))  # Its program, and none of its views of the state, are used here.
        self._game.copies = len(state.copies)
        self._game.take(state)
        self._bodies = state.bodies[:, 0]

    @classmethod
    def of(cls, game: Simulation, copy: int, body: int, copies: int, seed: int, ignore: tuple[str, ...]) -> Futures:
        template = _blind(game.world, game.legend, ignore)
        one = State(*(array[copy : copy + 1] for array in game.state))
        own = slice(body, body + 1)
        one = one._replace(bodies=one.bodies[:, own], pending=one.pending[:, own], actions=template.actions)
        one = one._replace(observations=template.observations)
        futures = cls(template, State(*(np.repeat(array, copies, axis=0) for array in one)))
        futures._game.state.copies["living"] = futures._bodies["alive"]
        futures._game.state.copies["seed"] = np.random.default_rng(seed).integers(2**63, size=copies)
        return futures

    def take(self, copies: np.ndarray) -> Futures:
        """New ones, as these are now. Two that are taken from one copy share its noise."""
        # Records are copied many times faster as bytes.
        arrays = (array.reshape(len(array), -1).view(np.uint8)[copies] for array in self._game.state)
        shaped = (
            new.view(old.dtype).reshape(len(copies), *old.shape[1:])
            for new, old in zip(arrays, self._game.state, strict=True)
        )
        return Futures(self._game, State(*shaped))

    def play(self, actions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Each copy takes the first `lengths` of its row of `actions`, and then waits. Returns its total reward."""
        state = self._game.state
        living = state.copies["living"]
        rewards = np.zeros(len(lengths))
        for tick in range(lengths.max(initial=0)):
            living *= lengths > tick  # The kernel passes over a copy in which nobody lives.
            is_playing = living > 0
            state.actions[:, 0] = actions[:, tick] if tick < actions.shape[1] else WAIT
            self._game.step()
            rewards += self._bodies["reward"] * is_playing
        living[:] = self._bodies["alive"]
        return rewards

    def wait(self, until: int | np.ndarray) -> np.ndarray:
        """Do nothing up to this tick. Returns each copy's total reward."""
        return self.play(np.zeros((len(self._bodies), 0), np.uint8), until - self.ticks)

    @property
    def ticks(self) -> np.ndarray:
        return self._game.state.copies["tick"].astype(np.int64)

    @property
    def succeeded(self) -> np.ndarray:
        return self._bodies["succeeded"]

    @property
    def alive(self) -> np.ndarray:
        return self._bodies["alive"] > 0

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """As `View.arrays`: each copy's map, and its body's x, y and heading."""
        game = self._game
        is_present = game.area(game.state.objects)["expires"] > self.ticks[:, None, None]
        poses = np.stack([self._bodies[name] for name in ("x", "y", "heading")], axis=1)
        return game.area(game.state.grid) * is_present, poses.astype(np.int64)

    def values(self, names: Collection[str]) -> np.ndarray:
        """[copy, name]: whether each of these items, timers and flags holds."""
        columns = [get_variable(self._game, name).reshape(-1) > 0 for name in names]
        return np.array(columns, bool).reshape(len(names), len(self._bodies)).T


@lru_cache(maxsize=16)
def _blind(world: World, legend: Legend, ignore: tuple[str, ...]) -> Simulation:
    """Observations are most of a step's cost, and nobody reads these."""
    rules = [replace(rule, until=0) if rule.name in ignore else rule for rule in world.rules]
    return Simulation(replace(world, rules=rules), replace(legend, observation="blind"))
