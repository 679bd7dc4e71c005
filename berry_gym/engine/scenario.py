"""`Scenario`: the first state of an episode, as data. The exam's scenes and the truth's probes both start from one."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from berry_gym.engine.arrays import DRAWING, NEVER
from berry_gym.engine.simulation import Simulation, set_variable
from berry_gym.language.world import Cell, Drawn, WorldError
from berry_gym.validation import unknown


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """The objects, the agent and the variables at the start of an episode. The world gives the rules and map size.

    Vary one with `dataclasses.replace`. Start one with `start_scenario`, or through an env's wrappers with
    `env.reset(options={"scenario": scenario})`.

    Attributes:
        objects: The kind in each cell that has an object.
        start: The agent's cell.
        heading: The agent's heading: 0 north, 1 east, 2 south, 3 west.
        marks: For some of the objects' cells, all the marks that the object has.
        variables: Values of `health`, items, timers, flags and choices. A mark here is set on each object that can
            have it.
        tick: The tick of the first step.
        is_random: Whether all that is not stated here is drawn from the env's seed, as in any episode. If not, other
            marks and flags are off, other choices are as in the first draw of the split, `health` must be given,
            objects last for ever, and the noise is always the same.
    """

    objects: Mapping[Cell, str]
    start: Cell
    heading: int = 0
    marks: Mapping[Cell, Collection[str]] = field(default_factory=dict)
    variables: Mapping[str, float | str] = field(default_factory=dict)
    tick: int = 0
    is_random: bool = False


def start_scenario(simulation: Simulation, scenario: Scenario) -> None:
    """Start an episode of the simulation's first copy from a scenario, in place of a reset.

    Raises:
        WorldError: If the scenario does not fit the simulation's map.
    """
    _check_fits(simulation, scenario)
    if scenario.is_random:
        chosen: dict[str, Any] = {name: scenario.variables[name] for name in simulation.choices & {*scenario.variables}}
        simulation.reset(drawing=_drawing_of(simulation, scenario), chosen=chosen)
    else:
        _clear_and_place(simulation, scenario)
    simulation.state.copies["tick"] = scenario.tick
    for (x, y), marks in scenario.marks.items():
        simulation.area(simulation.state.objects)["marks"][0, y, x] = sum(
            1 << simulation.variables[mark].slot for mark in marks
        )
    for name, value in scenario.variables.items():
        set_variable(simulation, name, value)
    simulation.observe()


def _check_fits(simulation: Simulation, scenario: Scenario) -> None:
    """The kernel checks no bounds, so this must."""
    if not isinstance(scenario, Scenario):
        raise TypeError(f"An episode starts from a Scenario, not from {scenario!r}.")
    width, height = simulation.world.size
    for x, y in (scenario.start, *scenario.objects):
        if not (0 <= x < width and 0 <= y < height):
            raise WorldError(f"The scenario's cell {(x, y)} is outside the map of {width}×{height}.")
    if scenario.heading not in range(4):
        raise WorldError(f"A heading is 0, 1, 2 or 3, not {scenario.heading!r}.")
    kinds = [kind.name for kind in simulation.world.kinds]
    for kind in scenario.objects.values():
        if kind not in kinds:
            raise WorldError(unknown("kind in a scenario", kind, kinds))


def _drawing_of(simulation: Simulation, scenario: Scenario) -> np.ndarray:
    """The objects and then the start, as the kernel reads them. Landmarks come first, since marks may follow them."""
    world, landmarks = simulation.world, simulation.legend.landmarks
    placed = list(scenario.objects.values())
    for kind in world.kinds:
        # The kernel keeps a list of each landmark's cells, whose length is fixed when the world is compiled.
        room = 0 if isinstance(world.layout, Drawn) else kind.counts[1]
        if kind.name in landmarks and placed.count(kind.name) > room:
            raise WorldError(f"The scenario needs an open map whose {kind.name}_count is {placed.count(kind.name)}.")
    in_order = sorted(
        (kind not in landmarks, simulation.number_of(kind), y, x) for (x, y), kind in scenario.objects.items()
    )
    rows = [(x, y, number, 0) for _, number, y, x in in_order]
    return np.array([*rows, (*scenario.start, 0, scenario.heading)], DRAWING)


def _clear_and_place(simulation: Simulation, scenario: Scenario) -> None:
    """Empty the map, and put the objects and the first body on it."""
    state = simulation.state
    for array in (state.grid, state.bodies, state.copies, state.pending):
        array.view(np.uint8).fill(0)
    grid, objects = simulation.area(state.grid)[0], simulation.area(state.objects)[0]
    for (x, y), kind in scenario.objects.items():
        grid[y, x] = simulation.number_of(kind)
        objects[y, x] = NEVER, 0, 0
    body = state.bodies[0, 0]
    body["x"], body["y"] = scenario.start
    body["heading"] = scenario.heading if simulation.legend.movement == "turn" else 0
    body["alive"] = 1
    state.copies["living"] = 1
    state.copies["episode"] = 1
    settings = simulation.program.settings[0]
    first_draw = simulation.program.agenda[settings["first_draw"]]
    state.copies["draw"] = first_draw & ~settings["chosen_bits"] | settings["chosen_values"]
