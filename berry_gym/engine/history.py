"""All of one episode, as arrays by tick and body."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from berry_gym.engine.legend import STEPS
from berry_gym.engine.simulation import Simulation

_FIELDS = ("x", "y", "heading", "health", "reward")


class History:
    """Call `note` after the reset and after each step. It spans the world's whole time, even if all die early."""

    def __init__(self, game: Simulation) -> None:
        self.world = game.world
        self.legend = game.legend
        moments = int(game.world.ticks) + 1
        self._game = game
        self._tick = 0
        self._state: object = None
        self._observations = np.zeros((moments, *game.observations[0].shape), game.observations.dtype)
        self._actions = np.zeros((moments, game.bodies), np.uint8)
        self._bodies = np.zeros((moments, game.bodies), game.state.bodies.dtype)
        # Bytes are copied many times faster than records.
        self._kept_bytes = self._bodies.view(np.uint8)
        self._body_bytes = game.state.bodies[0].view(np.uint8)
        self.maps = np.zeros((moments, *game.world.size[::-1]), np.uint8)
        """Before each step and after the last, by y and x: the kind in each cell, counted from 1."""
        self.observations = self._observations[:-1]
        """Those on which the actions were chosen."""
        self.actions = self._actions[1:]
        self.before = {name: self._bodies[name][:-1] for name in _FIELDS}
        self.after = {name: self._bodies[name][1:] for name in _FIELDS}

    def note(self) -> None:
        game = self._game
        tick = self._tick
        if game.state is not self._state:  # A probe gives the game new arrays for its map.
            self._state = game.state
            self._grid = game.area(game.state.grid)[0]
            self._expires = game.area(game.state.objects)[0]["expires"]
        self._kept_bytes[tick] = self._body_bytes
        self._observations[tick] = game.observations[0]
        self._actions[tick] = game.actions[0]
        np.multiply(self._grid, self._expires > tick, out=self.maps[tick])
        self._tick += 1

    @cached_property
    def alive(self) -> np.ndarray:
        return self._bodies["alive"][:-1] > 0

    def feature(self, name: str) -> np.ndarray:
        return self.observations[..., self.legend.columns[name]]

    def used(self, kind: str | None = None) -> np.ndarray:
        """Whether the step used this kind, or any."""
        used = self._bodies["used"][1:]
        return used > 0 if kind is None else used == self._game.number_of(kind)

    def fired(self, rule: str) -> np.ndarray:
        word, bit = divmod([each.name for each in self.world.ordered_rules].index(rule), 64)
        return self._bodies["fired"][1:, :, word] >> bit & 1 == 1

    def offset(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The cells east and south from each body to the nearest object of a kind that it sees; 0, 0 if none."""
        forward = self.feature(f"{kind}_forward") * self.legend.vision
        right = self.feature(f"{kind}_sideways") * self.legend.vision
        east, south = np.transpose(STEPS)[:, self.before["heading"]]
        return np.rint(forward * east - right * south).astype(int), np.rint(forward * south + right * east).astype(int)
