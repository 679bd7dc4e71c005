"""A game as a picture: the map, and under it the first agent's health, timers and inventory."""

from __future__ import annotations

import textwrap
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from berry_gym.engine.view import View
from berry_gym.render.tiles import INK, LIGHT, lit_kinds, looks, tile

FLOOR, LINE, PANEL, HEALTH, TIMER, EMPTY = "#f3efe2", "#e2dcc8", "#23252b", "#4cc366", "#f77f00", "#4a4d57"
GLOW = "#ffe86b"
AGENTS = ("#12a594", "#e0409a", "#7a9a01", "#6d4ad1", "#b5651d", "#444b5a")
LEAST_WIDTH, ROW = 288, 18


def frame(view: View) -> Image.Image:
    """Frames of one env all have one size, so that they make a film."""
    world, legend, bodies = view.world, view.legend, view.bodies()
    columns, rows = world.size
    size = max(2, min(48, max(384 // max(columns, rows), min(14, 2048 // max(columns, rows)))))
    width = max(LEAST_WIDTH, columns * size)
    left, top = (width - columns * size) // 2, rows * size
    flags = [flag for flag in legend.flags if flag in view.flags]
    lit = lit_kinds(world, flags)
    # There is room for the lines that all flags would take.
    flag_lines = textwrap.wrap(f"on: {', '.join(legend.flags)}", width // 7) if legend.flags else []
    image = Image.new(
        "RGB", (width, top + 8 + ROW * (1 + len(legend.timers) + bool(legend.items) + len(flag_lines))), PANEL
    )
    image.paste(_floor(columns, rows, size), (left, 0))
    pen, look = ImageDraw.Draw(image), looks(world)

    def stamp(picture: Image.Image, x: int, y: int) -> None:
        image.paste(picture, (left + x * size, y * size), picture)

    for number, body in enumerate(bodies):
        if not body.timers.keys().isdisjoint(legend.timers):
            pen.rectangle(_box(left + body.x * size, body.y * size, size - 1, size - 1), "#ffd9a8")
        if not body.health:
            stamp(tile("dead", AGENTS[number % len(AGENTS)], size), body.x, body.y)
    for thing in view.objects():
        if thing.kind in lit:
            pen.rectangle(_box(left + thing.x * size, thing.y * size, size - 1, size - 1), GLOW)
        stamp(tile(*look[thing.kind], size), thing.x, thing.y)
        dot = max(2, size // 6)
        for n, mark in enumerate(legend.marks):  # each mark has its own place along the cell's edge
            if mark in thing.marks:
                x, y = left + thing.x * size + n % 4 * size // 4 + 1, (thing.y + 1) * size - (1 + n // 4) * (dot + 2)
                pen.ellipse(_box(x, y, dot, dot), LIGHT, INK)
    for number, body in enumerate(bodies):
        if body.health:
            stamp(tile("agent", AGENTS[number % len(AGENTS)], size, body.heading), body.x, body.y)

    first = bodies[0]
    bars = [("health", first.health, 100, HEALTH)]
    bars += [(timer, first.timers.get(timer, 0), world.longest(timer), TIMER) for timer in legend.timers]
    for row, (name, value, full, colour) in enumerate(bars):
        y, length = top + 5 + row * ROW, width - 170
        pen.text((6, y), f"{name} {value:.0f}", LIGHT, _font())
        pen.rectangle(_box(84, y + 3, length, 9), EMPTY)
        if value:
            pen.rectangle(_box(84, y + 3, round(length * min(1, value / full)), 9), colour)
    pen.text((width - 6, top + 5), f"tick {view.tick}", LIGHT, _font(), anchor="ra")
    if legend.items:
        held = ", ".join(item for item in legend.items if item in first.items)
        pen.text((6, top + 5 + len(bars) * ROW), f"holds {held or 'nothing'}", LIGHT, _font())
    if legend.flags:
        lines = textwrap.wrap(f"on: {', '.join(flags) or 'nothing'}", width // 7)
        for row, line in enumerate(lines, len(bars) + bool(legend.items)):
            pen.text((6, top + 5 + row * ROW), line, LIGHT, _font())
    return image


def frames_side_by_side(frames: dict[str, Image.Image]) -> np.ndarray:
    """Each under its title; one alone needs none."""
    if len(frames) == 1:
        return np.array(next(iter(frames.values())))
    width, height = (max(each.size[axis] for each in frames.values()) for axis in (0, 1))
    image = Image.new("RGB", ((width + 8) * len(frames) - 8, height + ROW + 4), PANEL)
    for n, (title, each) in enumerate(frames.items()):
        ImageDraw.Draw(image).text((n * (width + 8) + 6, 3), title, LIGHT, _font())
        image.paste(each, (n * (width + 8), ROW + 4))
    return np.array(image)


def _box(x: int, y: int, width: int, height: int) -> tuple[int, int, int, int]:
    return x, y, x + width, y + height


@lru_cache(maxsize=8)
def _floor(columns: int, rows: int, size: int) -> Image.Image:
    floor = Image.new("RGB", (columns * size, rows * size), FLOOR)
    pen = ImageDraw.Draw(floor)
    if size >= 8:
        for x in range(size, floor.width, size):
            pen.line((x, 0, x, floor.height), LINE)
        for y in range(size, floor.height, size):
            pen.line((0, y, floor.width, y), LINE)
    return floor


@lru_cache(maxsize=1)
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)
