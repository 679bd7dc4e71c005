"""A read-only view of a game's whole state and rules, for pictures, metrics and privileged agents."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from berry_gym.engine.arrays import NEVER
from berry_gym.engine.belief import Belief
from berry_gym.engine.compiler import diamond
from berry_gym.engine.legend import STEPS, Legend
from berry_gym.engine.rollouts import StateArrays
from berry_gym.engine.simulation import Simulation
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.variables import holding
from berry_gym.language.world import World, WorldError
from berry_gym.validation import unknown


class Body(NamedTuple):
    x: int
    y: int
    """Counted from the north."""
    heading: int
    """0 north, 1 east, 2 south, 3 west."""
    health: float
    items: frozenset[str]
    """Hidden ones included, as with the timers."""
    timers: dict[str, int]
    """The running ones, with the ticks that they have left."""
    alive: bool

    @property
    def facts(self) -> frozenset[str]:
        """The names of its variables that hold."""
        return holding(self.items).union(self.timers)


class Object(NamedTuple):
    kind: str
    x: int
    y: int
    marks: frozenset[str]
    """Hidden ones included."""
    expires: int
    """The first tick in which it is gone."""

    @property
    def lasts_for_ever(self) -> bool:
        return self.expires == NEVER


class View:
    """It follows the game, and each answer is a copy."""

    def __init__(self, simulation: Simulation, copy: int = 0) -> None:
        self._simulation, self._copy = simulation, copy
        self._nears = simulation.legend.table.of("nearness")
        self._transition_models: dict[tuple[str, ...], TransitionModel] = {}

    @property
    def world(self) -> World:
        return self._simulation.world

    @property
    def legend(self) -> Legend:
        return self._simulation.legend

    @property
    def tick(self) -> int:
        return int(self._simulation.state.copies["tick"][self._copy])

    @property
    def flags(self) -> frozenset[str]:
        """The flags and wires that are on, hidden ones included."""
        return _named(self._simulation.subjects["flag"], int(self._simulation.state.copies["flags"][self._copy]))

    def belief(self, body: int = 0, ignore: tuple[str, ...] = ()) -> Belief:
        """What this body can know of the hidden state, if it knows all rules but those in `ignore`."""
        return Belief(self._simulation, self._copy, body, ignore)

    def state_arrays(self, body: int = 0) -> StateArrays:
        """The state for compiled code, as one copy. These are views and no copies: do not write to them."""
        return StateArrays.of(self._simulation, slice(self._copy, self._copy + 1), body)

    def body(self, body: int = 0) -> Body:
        record = self._simulation.state.bodies[self._copy, body]
        subjects = self._simulation.subjects
        x, y, heading, health, items, alive = (
            record[f].item() for f in ("x", "y", "heading", "health", "items", "alive")
        )
        timers = {
            timer: left for timer, left in zip(subjects["timer"], record["timers"].tolist(), strict=False) if left
        }
        return Body(x, y, heading, health, _named(subjects["item"], items), timers, bool(alive))

    def bodies(self) -> list[Body]:
        return [self.body(body) for body in range(self._simulation.state.bodies.shape[1])]

    def objects(self, hidden: bool = True) -> list[Object]:
        """Row by row, from the north-west. With `hidden=False` they have only their visible marks."""
        simulation, kinds, marks = self._simulation, self.legend.kinds, self._simulation.subjects["mark"]
        marks = marks if hidden else self.legend.marks
        grid = simulation.area(simulation.state.grid)[self._copy]
        ys, xs = np.nonzero(grid)
        details = simulation.area(simulation.state.objects)[self._copy, ys, xs].tolist()
        tick = self.tick
        return [
            Object(kinds[kind - 1], x, y, _named(marks, bits), expires)
            for kind, x, y, (expires, bits, _) in zip(
                grid[ys, xs].tolist(), xs.tolist(), ys.tolist(), details, strict=True
            )
            if expires > tick
        ]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The map by y and x, as numbers from 1 in the order of `legend.kinds`; and each body's x, y and heading."""
        simulation, bodies = self._simulation, self._simulation.state.bodies[self._copy]
        present = simulation.area(simulation.state.objects)["expires"][self._copy] > self.tick
        poses = np.stack([bodies["x"], bodies["y"], bodies["heading"]], axis=1)
        return simulation.area(simulation.state.grid)[self._copy] * present, poses

    def contexts(self, thing: Object) -> frozenset[str]:
        """What holds of an object: its marks, hidden ones included, and each nearness that a rule or agent looks at."""
        simulation, world, kinds = self._simulation, self.world, self.legend.kinds
        settings, sight = simulation.program.settings[0], simulation.program.sight["offset"][0]
        nears = {near.name: (near.subject, self.legend.near) for near in self._nears}
        nears |= {name: (near.kind, world.radius(near)) for name, near in self.dynamics().nears.items()}
        cell = (thing.y + settings["pad"]) * settings["stride"] + thing.x + settings["pad"]
        cells = cell + sight[: diamond(max((radius for _, radius in nears.values()), default=0))]
        present = simulation.state.objects["expires"][self._copy, cells] > self.tick
        around = (simulation.state.grid[self._copy, cells] * present).tolist()
        near = [name for name, (kind, radius) in nears.items() if kinds.index(kind) + 1 in around[: diamond(radius)]]
        return thing.marks.union(near)

    def dynamics(self, ignore: tuple[str, ...] = (), world: World | None = None) -> TransitionModel:
        """The rules, ready to say what using an object would do; less those named in `ignore`.

        They are the game's own, unless another `world` is given.
        """
        if world is not None:
            return TransitionModel(world, ignore)
        if ignore not in self._transition_models or self._transition_models[ignore].world is not self.world:
            names = [rule.name for rule in self.world.rules]
            for missing in (name for name in ignore if name not in names):
                raise WorldError(unknown(f"rule of {self.world.name}", missing, names))
            self._transition_models[ignore] = TransitionModel(self.world, ignore)
        return self._transition_models[ignore]


def _named(names: tuple[str, ...], bits: int) -> frozenset[str]:
    return frozenset([name for n, name in enumerate(names) if bits >> n & 1]) if bits else frozenset()


# All of one episode, as arrays by tick and body.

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
