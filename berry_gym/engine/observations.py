"""Compiled code that writes observations: the vectors, and the `pixels` images.

A vector's columns come from the legend, by way of the compiler. An image is what a body sees, turned so that it
faces up, over a strip with its status.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine.arrays import Program, State
from berry_gym.engine.legend import Legend
from berry_gym.engine.maps import cell_around, cell_at, east, has_expired, is_blocked, kind_in, on_map, south
from berry_gym.engine.references import Reference
from berry_gym.jit import Record, compiled, entry, inlined

UNSEEN = -1
"""In a copy's `nearest`: no object of the kind is in view."""
TILE = 4
"""Pixels along a cell."""
WORDS = 3
"""32-bit words in a row of a tile."""
MIN_VISION = 7
"""An image is at least as large as for this vision, since the usual convolutional networks need 36 pixels or more."""
OUT_OF_SIGHT = (0, 0, 0)
FLOOR = (24, 24, 24)
UNDERFOOT = (48, 48, 48)
EDGE = (64, 48, 32)
MARKS = ((255, 255, 255), (0, 255, 255), (255, 0, 255))
"""The colour of a pixel on a tile's rim: for mark n alone, for mark n + 12 alone, and for both."""
RIM = ((0, 1), (1, 3), (3, 2), (2, 0), (0, 2), (2, 3), (3, 1), (1, 0), (0, 0), (0, 3), (3, 3), (3, 0))
"""The row and column of each mark's pixel."""
RESERVED_COLOURS = (OUT_OF_SIGHT, FLOOR, UNDERFOOT, EDGE, *MARKS)


@inlined
def observe(program: Program, state: State, n: int, b: int) -> None:
    """Write the vector observation of body `b` in copy `n`."""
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
    x, y, facing = body.x, body.y, body.heading & 3
    out[settings.heading_column + facing] = 1
    for heading in range(4):
        side = (heading - facing) & 3
        out[settings.blocked_column + side] = is_blocked(program, state, n, x + east(heading), y + south(heading))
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
    # From far to near, so that the loop has no branch to mispredict.
    for last in range(cells - 1, 0, -4):  # The cells around a cell come in fours.
        for back in range(4):
            nearest[grid[cell_around(here, sight, last - back)]] = last - back
    nearest[grid[here]] = 0
    for kind in range(1, len(program.kinds)):
        i = nearest[kind]
        while i != UNSEEN and has_expired(program, state, n, cell_around(here, sight, i), kind):
            grid[cell_around(here, sight, i)] = 0  # Remove the expired object, and search on for the next.
            while i < cells and grid[cell_around(here, sight, i)] != kind:
                i += 1
            nearest[kind] = i = i if i < cells else UNSEEN


@inlined
def _landmarks_near(program: Program, grid: np.ndarray, cell: int) -> int:
    """A bit for each kind of landmark that is near a cell, and not in it."""
    around, kinds, near = program.sight[0], program.kinds, 0
    for first in range(1, program.settings[0].near, 4):
        for i in range(4):
            near |= kinds[grid[cell_around(cell, around, first + i)]].landmark_bit
        if near == -1:  # having a way out keeps LLVM from gather instructions, which are slower here
            break
    return near


@inlined
def _objects(program: Program, state: State, n: int, body: Record, out: np.ndarray) -> None:
    settings, grid = program.settings[0], state.grid[n]
    here, sight = cell_at(settings, body.x, body.y), program.sight[body.heading]
    _find_nearest(program, state, n, here, body.heading)
    for number in range(1, len(program.kinds)):
        kind, i = program.kinds[number], state.copies[n].nearest[number]
        contexts = settings.landmarks - (kind.landmark >= 0)
        marks = 0 if kind.blocks else settings.visible_marks
        if i != UNSEEN:
            cell, column, position = cell_around(here, sight, i), kind.column, program.positions[np.uint64(i)]
            for j in range(a.POSITION_ENTRIES):
                out[column + j] = position[j]
            if contexts:
                near, column = _landmarks_near(program, grid, cell), kind.nearness_column
                below_own = kind.landmark_bit - 1
                near = near & below_own | near >> 1 & ~below_own  # Its own kind has no entry.
                for j in range(contexts):
                    out[column + j] = near >> j & 1
            for j in range(marks):
                out[kind.mark_column + j] = state.objects[n, cell].marks >> j & 1


@compiled
def _grid(program: Program, state: State, n: int, b: int) -> None:
    settings, body, out = program.settings[0], state.bodies[n, b], state.observations[n, b]
    side = 2 * settings.vision + 1
    kinds = len(program.kinds) - 1
    right = (body.heading + 1) & 3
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


class Canvas(NamedTuple):
    """The precomputed parts of one legend's images."""

    blank: np.ndarray
    """The image of an empty view, [row, column, channel]."""
    tiles: np.ndarray
    """[kind, row, word]. Tile 0 is that of the map's edge."""
    status: np.ndarray
    """The columns of an `objects` observation that the strip shows."""
    rim: np.ndarray
    marks: np.ndarray
    middle: int
    """The body's cell, from the top and from the left."""


@lru_cache(maxsize=64)
def canvas_of(legend: Legend) -> Canvas:
    middle = max(legend.vision, MIN_VISION)
    side = 2 * middle + 1
    status = np.array([legend.vector_legend.columns[name] for name in legend.strip])
    cells = np.zeros((side + math.ceil(len(status) / (side + 1)), side + 1, 3), np.uint8)
    rows, columns = np.ogrid[:side, :side]
    cells[:side, :side][abs(rows - middle) + abs(columns - middle) <= legend.vision] = FLOOR
    cells[middle, middle] = UNDERFOOT
    tiles = np.tile(np.array([EDGE, *legend.colours], np.uint8)[:, None], (1, TILE, TILE))
    blank = cells.repeat(TILE, axis=0).repeat(TILE, axis=1)
    return Canvas(blank, tiles.view(np.uint32), status, np.array(RIM), np.array(MARKS, np.uint8), middle)


def paint(program: Reference, state: Reference, canvas: Canvas, first: int, images: np.ndarray) -> None:
    """Fill `images[copy, body]`, for the copies from `first` on."""
    words = images.reshape(*images.shape[:3], -1).view(np.uint32)
    _paint(program, state, canvas, canvas.blank.reshape(len(canvas.blank), -1).view(np.uint32), first, images, words)


@entry
def _paint(
    program: Program, state: State, canvas: Canvas, blank: np.ndarray, first: int, images: np.ndarray, words: np.ndarray
) -> None:
    """`words` is `images`, four bytes at a time."""
    settings = program.settings[0]
    visible = (1 << settings.visible_marks) - 1
    for n in range(first, first + len(images)):
        for b in range(images.shape[1]):
            body = state.bodies[n, b]
            out = words[n - first, b]
            _copy(blank, out)
            right = (body.heading + 1) & 3
            for i in range(_cells_in_view(settings)):
                step = program.sight[body.heading, i]
                x = body.x + step.forward * east(body.heading) + step.sideways * east(right)
                y = body.y + step.forward * south(body.heading) + step.sideways * south(right)
                row = canvas.middle - step.forward
                column = canvas.middle + step.sideways
                if not on_map(settings, x, y):
                    _stamp(canvas.tiles, 0, out, row, column)
                elif kind_in(state, n, cell_at(settings, x, y)):
                    _stamp(canvas.tiles, state.grid[n, cell_at(settings, x, y)], out, row, column)
                    marks = state.objects[n, cell_at(settings, x, y)].marks & visible
                    if marks:
                        _mark(canvas, marks, images[n - first, b], row, column)
            side = 2 * canvas.middle + 1
            for i in range(len(canvas.status)):
                grey = math.ceil(255 * state.observations[n, b, canvas.status[i]])
                _fill(grey, out, side + i // (side + 1), i % (side + 1))


@inlined
def _copy(blank: np.ndarray, out: np.ndarray) -> None:
    for row in range(np.uint64(blank.shape[0])):
        for word in range(np.uint64(blank.shape[1])):
            out[row, word] = blank[row, word]


@inlined
def _stamp(tiles: np.ndarray, tile: int, out: np.ndarray, row: int, column: int) -> None:
    for line in range(TILE):
        for word in range(WORDS):
            out[np.uint64(TILE * row + line), np.uint64(WORDS * column + word)] = tiles[np.uint64(tile), line, word]


@inlined
def _fill(grey: int, out: np.ndarray, row: int, column: int) -> None:
    for line in range(TILE):
        for word in range(WORDS):
            out[np.uint64(TILE * row + line), np.uint64(WORDS * column + word)] = grey * 0x01010101


@inlined
def _mark(canvas: Canvas, marks: int, image: np.ndarray, row: int, column: int) -> None:
    places = len(canvas.rim)
    for place in range(places):
        which = (marks >> place & 1) + 2 * (marks >> (place + places) & 1)
        if which:
            for channel in range(3):
                colour = canvas.marks[which - 1, channel]
                image[TILE * row + canvas.rim[place, 0], TILE * column + canvas.rim[place, 1], channel] = colour
