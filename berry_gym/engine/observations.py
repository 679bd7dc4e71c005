"""Writes observations, in the columns that the compiler has read from the legend."""

from __future__ import annotations

import math

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine.arrays import Program, State
from berry_gym.engine.maps import cell_at, east, is_blocked, kind_in, on_map, south
from berry_gym.jit import Record, compiled, inlined

UNSEEN = -1


@inlined
def observe(program: Program, state: State, n: int, b: int) -> None:
    settings, body, out = program.settings[0], state.bodies[n, b], state.observations[n, b]
    for i in range(len(out)):
        out[i] = 0
    out[settings.health_column] = body.health / 100
    if settings.observation == a.OBJECTS:
        _status(program, state, n, body, out)
        _objects(program, state, n, body, out)
    elif settings.observation == a.GRID:
        _status(program, state, n, body, out)
        _grid(program, state, n, b)
    else:
        out[0] = body.x / settings.width
        out[1] = body.y / settings.height
        if settings.observation == a.POLAR:
            _polar(program, state, n, b)


@inlined
def _status(program: Program, state: State, n: int, body: Record, out: np.ndarray) -> None:
    settings = program.settings[0]
    for i in range(settings.visible_timers):
        out[settings.timer_column + i] = min(1.0, body.timers[i] / settings.timer_ticks[i])
    for i in range(settings.visible_items):
        out[settings.item_column + i] = body.items >> i & 1
    out[settings.heading_column + body.heading] = 1
    for side in range(4):
        heading = (body.heading + side) & 3
        blocked = is_blocked(program, state, n, body.x + east(heading), body.y + south(heading))
        out[settings.blocked_column + side] = blocked
    for i in range(settings.announced):
        out[settings.appearance_column + i] = state.copies[n].appeared >> i & 1
    for i in range(settings.visible_flags):
        out[settings.flag_column + i] = state.copies[n].flags >> i & 1


@inlined
def _cells_in_view(settings: Record) -> int:
    return 2 * settings.vision * (settings.vision + 1) + 1


@inlined
def _find_nearest(program: Program, state: State, n: int, here: int, heading: int) -> None:
    """Fill the copy's `nearest` with each kind's first index in `sight`."""
    nearest, sight, grid = state.copies[n].nearest, program.sight[heading], state.grid[n]
    cells = _cells_in_view(program.settings[0])
    for kind in range(len(program.kinds)):
        nearest[kind] = UNSEEN
    for back in range(
        np.uint64(cells)
    ):  # from far to near, so that there is no branch for the processor to guess wrongly
        i = np.uint64(cells - 1) - back
        nearest[grid[np.uint64(here + sight[i].offset)]] = i
    for kind in range(1, len(program.kinds)):
        while nearest[kind] != UNSEEN and not kind_in(state, n, here + sight[nearest[kind]].offset):
            grid[here + sight[nearest[kind]].offset] = 0  # it has expired: look on from there
            further = nearest[kind] + 1
            while further < cells and grid[np.uint64(here + sight[np.uint64(further)].offset)] != kind:
                further += 1
            nearest[kind] = further if further < cells else UNSEEN


@inlined
def _landmarks_near(program: Program, grid: np.ndarray, cell: int) -> int:
    """A bit for each kind of landmark."""
    around, kinds, near = program.sight[0], program.kinds, 0
    for j in range(np.uint64(program.settings[0].near)):
        near |= kinds[grid[np.uint64(cell + around[j].offset)]].landmark_bit
        if near == -1:  # having a way out keeps LLVM from gather instructions, which are slower here
            break
    return near


@inlined
def _objects(program: Program, state: State, n: int, body: Record, out: np.ndarray) -> None:
    settings, grid = program.settings[0], state.grid[n]
    here, scale = cell_at(settings, body.x, body.y), 1 / settings.vision
    _find_nearest(program, state, n, here, body.heading)
    for number in range(1, len(program.kinds)):
        kind, i = program.kinds[number], state.copies[n].nearest[number]
        contexts = settings.landmarks - (kind.landmark >= 0)
        marks = 0 if kind.blocks else settings.visible_marks
        if i != UNSEEN:
            step, entries = program.sight[body.heading, i], out[kind.column :]
            cell = here + step.offset
            entries[0], entries[1] = 1, i == 0
            entries[2], entries[3] = step.forward * scale, step.sideways * scale
            entries[4], entries[5] = max(-1, min(1, step.forward)), max(-1, min(1, step.sideways))
            if contexts:
                near = _landmarks_near(program, grid, cell)
                for j in range(contexts):  # its own kind has no entry
                    out[kind.nearness_column + j] = near >> (j + ((kind.landmark >= 0) & (kind.landmark <= j))) & 1
            for j in range(marks):
                out[kind.mark_column + j] = state.objects[n, cell].marks >> j & 1


@compiled
def _grid(program: Program, state: State, n: int, b: int) -> None:
    settings, body, out = program.settings[0], state.bodies[n, b], state.observations[n, b]
    side, kinds, right = 2 * settings.vision + 1, len(program.kinds) - 1, (body.heading + 1) & 3
    for i in range(_cells_in_view(settings)):
        step = program.sight[body.heading, i]
        entry = settings.plane_column + (settings.vision - step.forward) * side + settings.vision + step.sideways
        x = body.x + step.forward * east(body.heading) + step.sideways * east(right)
        y = body.y + step.forward * south(body.heading) + step.sideways * south(right)
        if not on_map(settings, x, y):
            out[entry + (kinds + settings.visible_marks) * side * side] = 1
        elif kind_in(state, n, cell_at(settings, x, y)):
            out[entry + (state.grid[n, cell_at(settings, x, y)] - 1) * side * side] = 1
            for j in range(settings.visible_marks):
                out[entry + (kinds + j) * side * side] = state.objects[n, cell_at(settings, x, y)].marks >> j & 1


@compiled
def _polar(program: Program, state: State, n: int, b: int) -> None:
    settings, body, out = program.settings[0], state.bodies[n, b], state.observations[n, b]
    _find_nearest(program, state, n, cell_at(settings, body.x, body.y), 0)
    for kind in range(1, len(program.kinds)):
        if not program.kinds[kind].blocks:
            at = program.kinds[kind].column
            out[at] = 1
            if state.copies[n].nearest[kind] != UNSEEN:
                step = program.sight[0, state.copies[n].nearest[kind]]
                out[at] = (abs(step.forward) + abs(step.sideways)) / settings.vision
                out[at + 1] = math.atan2(float(-step.forward), float(step.sideways)) / math.pi
