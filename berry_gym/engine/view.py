"""Read-only access to a simulation's whole state: `View` for the present tick, and `History` for a whole episode."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from berry_gym.engine.arrays import BODY, NEVER
from berry_gym.engine.belief import Belief, StateArrays
from berry_gym.engine.compiler import diamond, unpacked
from berry_gym.engine.legend import STEPS, Legend
from berry_gym.engine.simulation import Simulation
from berry_gym.language.choices import plain_world
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import TransitionModel
from berry_gym.language.variables import holding
from berry_gym.language.world import Cell, World, WorldError
from berry_gym.validation import unknown

_HISTORY_FIELDS = ("x", "y", "heading", "health", "reward")
_BODY_FIELDS = BODY[["x", "y", "heading", "health", "items", "timers", "alive"]]


class Body(NamedTuple):
    """The state of one agent.

    Attributes:
        x: Its column, from the west.
        y: Its row, from the north.
        heading: 0 north, 1 east, 2 south, 3 west.
        health: From 0 to 100.
        items: The items that it holds, hidden ones included.
        timers: Its running timers with the ticks that they have left, hidden ones included.
        alive: Whether its episode goes on.
    """

    x: int
    y: int
    heading: int
    health: float
    items: frozenset[str]
    timers: dict[str, int]
    alive: bool

    @property
    def facts(self) -> frozenset[str]:
        """The names of its variables that hold."""
        return holding(self.items).union(self.timers)


class Object(NamedTuple):
    """One object on the map.

    Attributes:
        kind: The name of its kind.
        x: Its column, from the west.
        y: Its row, from the north.
        marks: The marks that it has.
        expires: The first tick in which it is gone.
    """

    kind: str
    x: int
    y: int
    marks: frozenset[str]
    expires: int

    @property
    def lasts_for_ever(self) -> bool:
        return self.expires == NEVER


class View:
    """A read-only view of an env's whole state and rules: `env.unwrapped.view`.

    It is for pictures, metrics, and agents that are labelled privileged. It always shows the present tick, and what
    its methods return does not change afterwards.

    Args:
        simulation: The env's simulation.
        copy: Which copy of a batch to show.
    """

    def __init__(self, simulation: Simulation, copy: int = 0) -> None:
        self._simulation, self._copy = simulation, copy
        self._nears = simulation.legend.table.of("nearness")
        self._transition_models: dict[tuple[str, ...], TransitionModel] = {}
        self._plain: tuple[World, int, World] | None = None
        """The cache of `plain_world`: the world, the draw and the result."""

    @property
    def world(self) -> World:
        """The world, with its rules and constants as they are now."""
        return self._simulation.world

    @property
    def legend(self) -> Legend:
        """The env's legend."""
        return self._simulation.legend

    @property
    def tick(self) -> int:
        """The number of steps that this episode has had."""
        return self._simulation.state.copies["tick"].item(self._copy)

    @property
    def flags(self) -> frozenset[str]:
        """The flags and wires that are on, hidden ones included."""
        return _named(self._simulation.subjects["flag"], int(self._simulation.state.copies["flags"][self._copy]))

    @property
    def choices(self) -> dict[str, str]:
        """This episode's draw: the value of each choice by its name, hidden ones included. Empty before a reset."""
        if not self.world.choices:
            return dict(self.world.chosen)
        return self._draw("draw", since_episode=1)

    @property
    def last_choices(self) -> dict[str, str]:
        """The previous episode's draw, for use after a vector env's autoreset. Empty in a seed's first episode."""
        return self._draw("last_draw", since_episode=2)

    def _draw(self, field: str, since_episode: int) -> dict[str, str]:
        record = self._simulation.state.copies[self._copy]
        return unpacked(self.world, int(record[field])) if record["episode"] >= since_episode else {}

    @property
    def plain_world(self) -> World:
        """The rules of this episode: the world with its choices, if it has any, settled as they were drawn."""
        world = self.world
        if not world.choices:
            return world
        if not self._simulation.has_started(self._copy):
            raise NoExactAnswer(f"The rules of {world.name} are drawn at each reset, so call reset() first.")
        draw = int(self._simulation.state.copies["draw"][self._copy])
        if not self._plain or self._plain[0] is not world or self._plain[1] != draw:
            self._plain = world, draw, plain_world(world, self.choices)
        return self._plain[2]

    def belief(self, body: int = 0, ignore: tuple[str, ...] = ()) -> Belief:
        """A particle filter over the hidden state, for one body that knows all rules but those in `ignore`."""
        return Belief(self._simulation, self._copy, body, ignore)

    def state_arrays(self, body: int = 0) -> StateArrays:
        """The state as arrays for compiled code, with one copy. They follow the simulation: do not write to them."""
        return StateArrays.of(self._simulation, slice(self._copy, self._copy + 1), body)

    def body(self, body: int = 0) -> Body:
        """Read the state of one agent.

        Args:
            body: The agent's number, from 0.

        Returns:
            A record with `x`, `y`, `heading`, `health`, `items`, `timers` and `alive`.
        """
        bodies: Any = self._simulation.state.bodies.view(_BODY_FIELDS)
        subjects = self._simulation.subjects
        x, y, heading, health, items, timers, alive = bodies.item(self._copy, body)
        running = {timer: left for timer, left in zip(subjects["timer"], timers.tolist(), strict=False) if left}
        return Body(x, y, heading, health, _named(subjects["item"], items), running, bool(alive))

    def bodies(self) -> list[Body]:
        """Read the state of all agents.

        Returns:
            What `body` returns for each, in the order of their numbers.
        """
        return [self.body(body) for body in range(self._simulation.state.bodies.shape[1])]

    def objects(self, hidden: bool = True) -> list[Object]:
        """List the objects on the map.

        Args:
            hidden: Whether their `marks` include the hidden ones.

        Returns:
            A record with `kind`, `x`, `y`, `marks` and `expires` for each, row by row from the north-west.
        """
        simulation, kinds, marks = self._simulation, self.legend.kinds, self._simulation.subjects["mark"]
        marks = marks if hidden else self.legend.marks
        grid = simulation.area(simulation.state.grid)[self._copy]
        ys, xs = np.nonzero(grid)
        details = simulation.area(simulation.state.objects)[self._copy, ys, xs].tolist()
        tick = self.tick
        cells = zip(grid[ys, xs].tolist(), xs.tolist(), ys.tolist(), details, strict=True)
        return [
            Object(kinds[kind - 1], x, y, _named(marks, bits), expires)
            for kind, x, y, (expires, bits, _) in cells
            if expires > tick
        ]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The map by y and x, as numbers from 1 in the order of `legend.kinds`; and each body's x, y and heading."""
        simulation, bodies = self._simulation, self._simulation.state.bodies[self._copy]
        present = simulation.area(simulation.state.objects)["expires"][self._copy] > self.tick
        poses = np.stack([bodies["x"], bodies["y"], bodies["heading"]], axis=1)
        return simulation.area(simulation.state.grid)[self._copy] * present, poses

    def contexts(self, thing: Object) -> frozenset[str]:
        """Find the variables that hold for an object.

        Args:
            thing: One of the records that `objects` returns.

        Returns:
            The names of its marks, and of its nearness variables that a rule reads or an observation shows.
        """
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
        """The exact transition model of this episode's rules, or of another `world`, without those in `ignore`."""
        if world is not None:
            return TransitionModel(world, ignore)
        world = self.plain_world
        if ignore not in self._transition_models or self._transition_models[ignore].world is not world:
            names = [rule.name for rule in world.rules]
            for name in ignore:
                if name not in names:
                    raise WorldError(unknown(f"rule of {world.name}", name, names))
            self._transition_models[ignore] = TransitionModel(world, ignore)
        return self._transition_models[ignore]


class ObjectIndex:
    """The objects of a simulation's first copy, by cell. `update` is quick, as it reads only the cells that changed."""

    def __init__(self, simulation: Simulation) -> None:
        self.by_cell: dict[Cell, Object] = {}
        self._simulation = simulation
        self._kinds = np.zeros_like(simulation.state.grid[0])
        self._details = np.zeros(len(self._kinds), np.int64)

    def update(self) -> None:
        """Bring `by_cell` up to date. The simulation's world must not have changed."""
        simulation, objects = self._simulation, self._simulation.state.objects[0]
        kinds = simulation.state.grid[0] * (objects["expires"] > simulation.state.copies["tick"].item(0))
        details = objects.view(np.int64).copy()  # Numbers are compared many times faster than records.
        for cell in ((kinds != self._kinds) | (details != self._details)).nonzero()[0].tolist():
            x, y = simulation.place_of(cell)
            self.by_cell.pop((x, y), None)
            if number := kinds.item(cell):
                expires, bits, _ = objects.item(cell)
                marks = _named(simulation.subjects["mark"], bits)
                self.by_cell[x, y] = Object(simulation.legend.kinds[number - 1], x, y, marks, expires)
        self._kinds, self._details = kinds, details

    def still_there(self, things: Iterable[Object]) -> set[Object]:
        return {thing for thing in things if self.by_cell.get((thing.x, thing.y)) == thing}


class History:
    """One episode of the first copy, as arrays by tick and body. Call `note` after the reset and after each step.

    The arrays span the world's whole time limit, even if all agents die early.
    """

    def __init__(self, simulation: Simulation) -> None:
        self.world = simulation.world
        self.legend = simulation.legend
        states = int(simulation.world.ticks) + 1
        self._simulation = simulation
        self._tick = 0
        self._state: object = None
        self._observations = np.zeros((states, *simulation.observations[0].shape), simulation.observations.dtype)
        self._actions = np.zeros((states, simulation.bodies), np.uint8)
        self._bodies = np.zeros((states, simulation.bodies), simulation.state.bodies.dtype)
        # Bytes are copied many times faster than records.
        self._kept_bytes = self._bodies.view(np.uint8)
        self._body_bytes = simulation.state.bodies[0].view(np.uint8)
        self.maps = np.zeros((states, *simulation.world.size[::-1]), np.uint8)
        """Before each step and after the last, by y and x: the kind in each cell, counted from 1."""
        self.observations = self._observations[:-1]
        """The observations on which the actions were chosen."""
        self.actions = self._actions[1:]
        self.before = {name: self._bodies[name][:-1] for name in _HISTORY_FIELDS}
        self.after = {name: self._bodies[name][1:] for name in _HISTORY_FIELDS}

    def note(self) -> None:
        """Record the present tick."""
        simulation = self._simulation
        tick = self._tick
        if simulation.state is not self._state:  # A probe gives the simulation new arrays for its map.
            self._state = simulation.state
            self._grid = simulation.area(simulation.state.grid)[0]
            self._expires = simulation.area(simulation.state.objects)[0]["expires"]
        self._kept_bytes[tick] = self._body_bytes
        self._observations[tick] = simulation.observations[0]
        self._actions[tick] = simulation.actions[0]
        np.multiply(self._grid, self._expires > tick, out=self.maps[tick])
        self._tick += 1

    @cached_property
    def alive(self) -> np.ndarray:
        """Whether the body took the step."""
        return self._bodies["alive"][:-1] > 0

    def feature(self, name: str) -> np.ndarray:
        """One entry of the observation on which the action was chosen."""
        return self.observations[..., self.legend.columns[name]]

    def used(self, kind: str | None = None) -> np.ndarray:
        """Whether the step used this kind, or any."""
        used = self._bodies["used"][1:]
        return used > 0 if kind is None else used == self._simulation.number_of(kind)

    def fired(self, rule: str) -> np.ndarray:
        """Whether a rule fired in the step."""
        word, bit = divmod([each.name for each in self.world.ordered_rules].index(rule), 64)
        return self._bodies["fired"][1:, :, word] >> bit & 1 == 1

    def offset(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The cells east and south from each body to the nearest object of a kind that it sees; 0, 0 if none."""
        forward = self.feature(f"{kind}_forward") * self.legend.vision
        right = self.feature(f"{kind}_sideways") * self.legend.vision
        east, south = np.transpose(STEPS)[:, self.before["heading"]]
        return np.rint(forward * east - right * south).astype(int), np.rint(forward * south + right * east).astype(int)


def _named(names: tuple[str, ...], bits: int) -> frozenset[str]:
    return frozenset([name for n, name in enumerate(names) if bits >> n & 1]) if bits else frozenset()
