"""Gets and sets variables by name, wherever the state keeps them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from berry_gym.engine.arrays import NEVER
from berry_gym.engine.simulation import Simulation
from berry_gym.engine.variables import Variable

Cell = tuple[int, int]


def get_variable(game: Simulation, name: str) -> np.ndarray:
    """By copy; and then by body for a body's variable, or by y and x for an object's."""
    variable = game.variables[name]
    values, is_bit = _store_of(game, variable)
    return values >> variable.slot & 1 if is_bit else values.copy()


def set_variable(game: Simulation, name: str, value: float) -> None:
    """For the world, for each living body, or for each object that can have it. Call `observe` afterwards."""
    variable = game.variables[name]
    values, is_bit = _store_of(game, variable)
    where: Any = ...
    if variable.owner == "body":
        where = game.alive > 0
    if variable.owner == "object":
        bearers = [kind for mark in game.world.marks if mark.name == name for kind in mark.on]
        where = np.isin(game.area(game.state.grid), [game.number_of(kind) for kind in bearers])
    if is_bit:
        bit = values.dtype.type(1) << variable.slot
        values[where] = values[where] & ~bit | (bit if value else 0)
    else:
        values[where] = value


def _store_of(game: Simulation, variable: Variable) -> tuple[np.ndarray, bool]:
    """The array that holds the variable, and whether it is one bit of each entry."""
    match variable.sort:
        case "health":
            return game.state.bodies["health"], False
        case "timer":
            return game.state.bodies["timers"][..., variable.slot], False
        case "item":
            return game.state.bodies["items"], True
        case "mark":
            return game.area(game.state.objects)["marks"], True
        case "appearance":
            return game.state.copies["appeared"], True
        case "flag":
            return game.state.copies["flags"], True
    raise ValueError(f"{variable.name} follows from the map, so it is not stored.")


def arrange(
    game: Simulation,
    objects: Mapping[Cell, tuple[str, Collection[str]]],
    start: Cell,
    heading: int,
    status: Mapping[str, float],
    tick: int,
) -> None:
    """A map with only these objects, each a kind with its marks; and the first body, with these variables set."""
    state = game.state
    state.grid[:] = state.bodies[:] = state.copies[:] = state.pending[:] = 0
    for (x, y), (kind, marks) in objects.items():
        game.area(state.grid)[0, y, x] = game.number_of(kind)
        game.area(state.objects)[0, y, x] = NEVER, sum(1 << game.variables[mark].slot for mark in marks), 0
    body = state.bodies[0, 0]
    body["x"], body["y"] = start
    body["heading"] = heading if game.legend.movement == "turn" else 0
    body["alive"] = 1
    state.copies["tick"] = tick
    state.copies["living"] = 1
    state.copies["episode"] = 1
    for name, value in status.items():
        set_variable(game, name, value)
    game.observe()
