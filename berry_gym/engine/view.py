"""A read-only view of a game's whole state and rules, for pictures, metrics and privileged agents."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berry_gym.engine.arrays import NEVER
from berry_gym.engine.belief import Belief
from berry_gym.engine.compiler import diamond
from berry_gym.engine.futures import StateArrays
from berry_gym.engine.legend import Legend
from berry_gym.engine.reading import Reading
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.variables import holding
from berry_gym.engine.world import World, WorldError
from berry_gym.spelling import unknown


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
        self._readings: dict[tuple[str, ...], Reading] = {}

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
        nears |= {name: (near.kind, world.radius(near)) for name, near in self.reading().nears.items()}
        cell = (thing.y + settings["pad"]) * settings["stride"] + thing.x + settings["pad"]
        cells = cell + sight[: diamond(max((radius for _, radius in nears.values()), default=0))]
        present = simulation.state.objects["expires"][self._copy, cells] > self.tick
        around = (simulation.state.grid[self._copy, cells] * present).tolist()
        near = [name for name, (kind, radius) in nears.items() if kinds.index(kind) + 1 in around[: diamond(radius)]]
        return thing.marks.union(near)

    def reading(self, ignore: tuple[str, ...] = (), world: World | None = None) -> Reading:
        """The rules, ready to say what using an object would do; less those named in `ignore`.

        They are the game's own, unless another `world` is given.
        """
        if world is not None:
            return Reading(world, ignore)
        if ignore not in self._readings or self._readings[ignore].world is not self.world:
            names = [rule.name for rule in self.world.rules]
            for missing in (name for name in ignore if name not in names):
                raise WorldError(unknown(f"rule of {self.world.name}", missing, names))
            self._readings[ignore] = Reading(self.world, ignore)
        return self._readings[ignore]


def _named(names: tuple[str, ...], bits: int) -> frozenset[str]:
    return frozenset([name for n, name in enumerate(names) if bits >> n & 1]) if bits else frozenset()
