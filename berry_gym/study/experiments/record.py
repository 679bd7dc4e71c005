"""Plays one episode straight on the simulation, and keeps all of it as arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from berry_gym.agents.protocol import Agent
from berry_gym.arenas.simulated import AllBodies
from berry_gym.engine.legend import Legend
from berry_gym.engine.world import World
from berry_gym.play import play


@dataclass(frozen=True)
class Record:
    """Arrays by tick and body. They span the world's whole time, even if every body dies early."""

    world: World
    legend: Legend
    observations: np.ndarray
    """Those on which the actions were chosen."""
    actions: np.ndarray
    states: np.ndarray
    """The engine's record of each body before each step, and after the last."""
    maps: np.ndarray
    """By tick as `states` is, then y and x: the kind in each cell, counted from 1."""

    @property
    def before(self) -> np.ndarray:
        return self.states[:-1]

    @property
    def after(self) -> np.ndarray:
        return self.states[1:]

    @property
    def alive(self) -> np.ndarray:
        return self.before["alive"] > 0

    def feature(self, name: str) -> np.ndarray:
        return self.observations[..., self.legend.features.index(name)]

    def used(self, kind: str) -> np.ndarray:
        return self.after["used"] == self.legend.kinds.index(kind) + 1

    def fired(self, rule: str) -> np.ndarray:
        word, bit = divmod([each.name for each in self.world.ordered_rules].index(rule), 64)
        return self.after["fired"][..., word] >> bit & 1 == 1

    def offset(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The cells east and south from each body to the nearest object of a kind that it sees; 0, 0 if none."""
        forward, right = (self.feature(f"{kind}_{way}") * self.legend.vision for way in ("forward", "sideways"))
        east, south = np.array([0, 1, 0, -1])[self.before["heading"]], np.array([-1, 0, 1, 0])[self.before["heading"]]
        return np.rint(forward * east - right * south).astype(int), np.rint(forward * south + right * east).astype(int)


def play_recorded(
    env: Any,
    agent: Agent,
    listeners: Sequence[Agent],
    seed: int,
    stops: Mapping[int, Callable[[], object]] | None = None,
) -> Record:
    """`stops` are called before the step of their tick, and must leave the game and the agent as they were."""
    game = env.truth.simulation
    game.seed(seed)
    game.reset()
    stops = stops or {}
    ticks = int(game.world.ticks)
    bodies = game.state.bodies[0]
    seen = game.state.observations[0]
    kept = Record(
        game.world,
        game.legend,
        observations=np.zeros((ticks + 1, *seen.shape), seen.dtype),
        actions=np.zeros((ticks + 1, len(bodies)), np.uint8),
        states=np.zeros((ticks + 1, len(bodies)), bodies.dtype),
        maps=np.zeros((ticks + 1, *game.world.size[::-1]), np.uint8),
    )
    # Copying bytes, and looking each field up once, halves the cost of a tick.
    kept_bytes = kept.states.view(np.uint8)
    body_bytes = bodies.view(np.uint8)
    for tick, _ in enumerate(chain(["reset"], play(AllBodies(game), agent, listeners))):
        if tick in stops:
            stops[tick]()
        if tick in stops or not tick:  # A probe gives the game new arrays for its map.
            grid = game.area(game.state.grid)[0]
            expires = game.area(game.state.objects)[0]["expires"]
        kept_bytes[tick] = body_bytes
        kept.observations[tick] = seen
        kept.actions[tick] = game.state.actions[0]
        np.multiply(grid, expires > tick, out=kept.maps[tick])
    return replace(kept, observations=kept.observations[:-1], actions=kept.actions[1:])
