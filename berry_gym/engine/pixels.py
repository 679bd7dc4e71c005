"""The `pixels` observation: what a body sees, turned so that it faces up, over a strip with its status."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from berry_gym.engine.arrays import Program, State
from berry_gym.engine.legend import Legend
from berry_gym.engine.maps import cell_at, east, kind_in, on_map, south
from berry_gym.jit import entry, inlined

TILE = 4
"""Pixels along a cell. A row of a tile is then three 32-bit words."""
WORDS = 3
LEAST_VISION = 7
"""A shorter sight is drawn as large, as the usual convolutional networks need 36 pixels or more."""
UNSEEN = (0, 0, 0)
FLOOR = (24, 24, 24)
UNDERFOOT = (48, 48, 48)
EDGE = (64, 48, 32)
MARKS = ((255, 255, 255), (0, 255, 255), (255, 0, 255))
"""Of a pixel on a tile's rim: for mark n alone, for mark n + 12 alone, and for both."""
RIM = ((0, 1), (1, 3), (3, 2), (2, 0), (0, 2), (2, 3), (3, 1), (1, 0), (0, 0), (0, 3), (3, 3), (3, 0))
"""The row and column of each mark's pixel."""
RESERVED = (UNSEEN, FLOOR, UNDERFOOT, EDGE, *MARKS)


class Canvas(NamedTuple):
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
    middle = max(legend.vision, LEAST_VISION)
    side = 2 * middle + 1
    status = np.array([legend.sensed.columns[name] for name in legend.strip])
    cells = np.zeros((side + math.ceil(len(status) / (side + 1)), side + 1, 3), np.uint8)
    rows, columns = np.ogrid[:side, :side]
    cells[:side, :side][abs(rows - middle) + abs(columns - middle) <= legend.vision] = FLOOR
    cells[middle, middle] = UNDERFOOT
    tiles = np.tile(np.array([EDGE, *legend.colours], np.uint8)[:, None], (1, TILE, TILE))
    blank = cells.repeat(TILE, axis=0).repeat(TILE, axis=1)
    return Canvas(blank, tiles.view(np.uint32), status, np.array(RIM), np.array(MARKS, np.uint8), middle)


def paint(program: Program, state: State, canvas: Canvas, first: int, images: np.ndarray) -> None:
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
            for i in range(2 * settings.vision * (settings.vision + 1) + 1):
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
