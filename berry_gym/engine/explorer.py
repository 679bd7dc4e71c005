"""Random exploration of many copies of a world, which samples the states that it can reach.

A sample proves that the world can produce that state. A state that is never sampled may still be possible.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from berry_gym.engine.compiler import diamond
from berry_gym.engine.legend import STEPS, Legend
from berry_gym.engine.simulation import Simulation, get_variable
from berry_gym.language import rules as r
from berry_gym.language.variables import tested_by
from berry_gym.language.world import World, WorldError

COPIES = 128
MAX_CELLS = 20_000_000
"""The cells of all copies together. A large map gets fewer copies."""
ROUND = 12
"""Ticks between two reports."""
MIN_STEPS, MAX_STEPS = 600, 6000
"""Bounds on the steps of each copy, which otherwise plays three episodes' worth."""
SEARCH_RADIUS = 12
PATIENCE = 40
"""Steps after which a copy gives up the way to a cell."""
EPSILON = 0.15
"""The chance of a step in a random direction, which gets a copy round what blocks."""
_EAST, _SOUTH = np.transpose(STEPS)


class Cells(NamedTuple):
    """One cell for each sample."""

    kinds: np.ndarray
    """As numbers from 1, in the order of `legend.kinds`. 0 is an empty cell."""
    values: np.ndarray
    """[sample, variable]: whether it holds of that cell's object, of the agent, or of the world."""


class Samples(NamedTuple):
    """A sample for each step that a living agent took, from just before the step."""

    ticks: np.ndarray
    underfoot: Cells
    ahead: Cells
    arrivals: np.ndarray
    """[sample, delay]: whether its effects arrived in the step."""


def explore(world: World, legend: Legend, names: list[str]) -> Iterator[Samples]:
    """Yield the samples of each round of play, with the values of the named variables. The seed is fixed."""
    explorer = _Explorer(world, legend, names)
    for _ in range(int(np.clip(3 * world.ticks, MIN_STEPS, MAX_STEPS)) // ROUND):
        yield _joined([explorer.step() for _ in range(ROUND)])
        explorer.branch_from_rare_states()


def _joined(steps: list[Samples]) -> Samples:
    ticks, underfoot, ahead, arrivals = zip(*steps, strict=True)
    return Samples(
        np.concatenate(ticks),
        Cells(*map(np.concatenate, zip(*underfoot, strict=True))),
        Cells(*map(np.concatenate, zip(*ahead, strict=True))),
        np.concatenate(arrivals),
    )


class _Explorer:
    """Each copy picks an object of a random kind, walks to it, and mostly uses it."""

    def __init__(self, world: World, legend: Legend, names: list[str]) -> None:
        self._width, self._height = world.size
        copies = int(np.clip(MAX_CELLS // (self._width * self._height), 8, COPIES))
        self._simulation = Simulation(world, replace(legend.vector_legend, observation="blind"), copies)
        self._names = names
        self._nears = {tested_by(world, near): near for near in world.find(r.Near)}
        self._copies = np.arange(copies)
        self._rng = np.random.default_rng(0)
        self._targets = np.zeros((copies, 2), int)
        self._patience = np.zeros(copies, int)
        self._visits: Counter[tuple[int, ...]] = Counter()
        kinds = {kind for rule in world.rules for kind in rule.kinds} | {near.kind for near in self._nears.values()}
        self._wanted = [0, *map(self._simulation.number_of, sorted(kinds))]  # An empty cell is a target too.
        spans = (range(1 - side, side) for side in (min(side, SEARCH_RADIUS + 1) for side in world.size))
        self._offsets = np.array([(dx, dy) for dx, dy in product(*spans) if abs(dx) + abs(dy) <= SEARCH_RADIUS])
        for copy in range(copies):
            self._simulation.seed(copy, copy)

    def step(self) -> Samples:
        simulation = self._simulation
        bodies = simulation.state.bodies[:, 0]
        if (is_over := simulation.state.copies["living"] <= 0).any():
            with suppress(WorldError):  # A map with no room. The next step draws another.
                simulation.reset(is_over)
            self._patience[is_over] = 0
        alive = np.flatnonzero(simulation.state.copies["living"] > 0)
        x, y = bodies["x"].copy(), bodies["y"].copy()
        direction = self._choose_actions(x, y, bodies["heading"])
        ticks = simulation.state.copies["tick"][alive]
        underfoot = self._describe(alive, x[alive], y[alive])
        ahead = self._describe(alive, (x + _EAST[direction])[alive], (y + _SOUTH[direction])[alive])
        simulation.step()
        fired = np.unpackbits(np.ascontiguousarray(simulation.events[alive, 0]), axis=1, bitorder="little")
        first = len(simulation.world.ordered_rules)
        return Samples(ticks, underfoot, ahead, fired[:, first : first + len(simulation.world.delays)] > 0)

    def branch_from_rare_states(self) -> None:
        """Replace the quarter of the copies in the most common states by clones of the rarest, with new seeds."""
        state = self._simulation.state
        bodies = state.bodies[:, 0]
        stage_of_episode = 8 * state.copies["tick"].astype(int) // int(self._simulation.world.ticks)
        running = (bodies["timers"] > 0) @ 2 ** np.arange(bodies["timers"].shape[1])
        columns = bodies["items"], running, state.copies["flags"], state.copies["appeared"], stage_of_episode
        keys = list(zip(*(column.tolist() for column in columns), strict=True))
        self._visits.update(keys)
        living = np.flatnonzero(state.copies["living"] > 0)
        by_rarity = sorted(living, key=lambda copy: (self._visits[keys[copy]], -bodies["health"][copy]))
        count = len(by_rarity) // 4
        rare, common = by_rarity[:count], by_rarity[len(by_rarity) - count :]
        own_seeds = state.copies[["run_seed", "episode"]][common].copy()
        for array in state:
            array[common] = array[rare]
        state.copies[["run_seed", "episode"]][common] = own_seeds
        state.copies["seed"][common] = self._rng.integers(2**63, size=count)
        self._patience[common] = 0

    def _choose_actions(self, x: np.ndarray, y: np.ndarray, heading: np.ndarray) -> np.ndarray:
        """Writes the actions. Returns the direction in which each copy could walk in this step."""
        rng, copies = self._rng, len(self._copies)
        self._choose_targets(np.flatnonzero(self._patience <= 0), x, y)
        east, south = self._targets[:, 0] - x, self._targets[:, 1] - y
        is_turning = self._simulation.legend.movement == "turn"
        closer = (east[:, None] * _EAST + south[:, None] * _SOUTH > 0) * 2.0
        keeps_heading = (np.arange(4) == heading[:, None]) * is_turning * 0.9
        direction = (closer + keeps_heading + rng.random((copies, 4))).argmax(axis=1)
        direction = np.where(rng.random(copies) < EPSILON, rng.integers(4, size=copies), direction)
        actions = np.array([0, 2, 2, 1])[(direction - heading) % 4] if is_turning else direction
        faced = heading.copy() if is_turning else direction
        has_arrived = (east == 0) & (south == 0)
        touches_target = (_EAST[faced] == east) & (_SOUTH[faced] == south) & (direction == faced)
        uses = has_arrived & (rng.random(copies) < 0.8)
        self._simulation.actions[:, 0] = np.where(uses, self._simulation.legend.actions.index("use"), actions)
        self._patience -= 1
        blocks = self._simulation.program.kinds["blocks"][self._kinds_at(self._copies, *self._targets.T)] > 0
        self._patience[has_arrived | (touches_target & blocks)] = 0
        return faced

    def _choose_targets(self, copies: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        """Mostly a near object of the kind. With none of it in range, any cell."""
        xs = np.clip(x[copies, None] + self._offsets[:, 0], 0, self._width - 1)
        ys = np.clip(y[copies, None] + self._offsets[:, 1], 0, self._height - 1)
        is_wanted = self._kinds_at(copies[:, None], xs, ys) == self._rng.choice(self._wanted, (len(copies), 1))
        noise = self._rng.random(xs.shape)
        distance = 1 + np.abs(self._offsets).sum(axis=1)
        best = np.where(is_wanted, 1 + noise / distance, noise).argmax(axis=1)
        rows = np.arange(len(copies))
        self._targets[copies] = np.stack([xs[rows, best], ys[rows, best]], axis=1)
        self._patience[copies] = PATIENCE

    def _cell_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        settings = self._simulation.program.settings[0]
        return (y + settings["pad"]) * settings["stride"] + x + settings["pad"]

    def _kinds_at(self, copies: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._kinds_in(copies, self._cell_at(x, y))

    def _kinds_in(self, copies: np.ndarray, cells: np.ndarray) -> np.ndarray:
        state = self._simulation.state
        return state.grid[copies, cells] * (state.objects["expires"][copies, cells] > state.copies["tick"][copies])

    def _describe(self, copies: np.ndarray, x: np.ndarray, y: np.ndarray) -> Cells:
        is_on_map = (x >= 0) & (x < self._width) & (y >= 0) & (y < self._height)
        cells = self._cell_at(np.clip(x, 0, self._width - 1), np.clip(y, 0, self._height - 1))
        values = np.zeros((len(copies), len(self._names)), bool)
        for column, name in enumerate(self._names):
            values[:, column] = self._values_of(name, copies, cells)
        return Cells(self._kinds_in(copies, cells) * is_on_map, values)

    def _values_of(self, name: str, copies: np.ndarray, cells: np.ndarray) -> np.ndarray:
        simulation = self._simulation
        variable = simulation.variables[name]
        if variable.sort == "nearness":
            near = self._nears[name]
            around = cells[:, None] + simulation.program.sight["offset"][0, : diamond(simulation.world.radius(near))]
            return (self._kinds_in(copies[:, None], around) == simulation.number_of(near.kind)).any(axis=1)
        if variable.sort == "mark":
            return simulation.state.objects["marks"][copies, cells] >> variable.slot & 1
        return get_variable(simulation, name).reshape(-1)[copies] > 0
