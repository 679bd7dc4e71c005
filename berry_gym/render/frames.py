"""A simulation as pictures: tiles, frames, a window and GIFs.

Tiles are drawn from a few strokes each, so that kinds differ in shape as well as in colour.
"""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from PIL import GifImagePlugin, Image, ImageDraw, ImageFont

from berry_gym.engine.view import View
from berry_gym.language.colours import colours_of
from berry_gym.language.world import World
from berry_gym.render.text import choice_words
from berry_gym.validation import require

INK, LEAF, LIGHT, GOLD = "#23252b", "#2e8b46", "#ffffff", "#ffd45e"
OWN, CLEAR = "own", "clear"  # the kind's colour; a hole
FLOOR, LINE, PANEL, HEALTH, TIMER, EMPTY = "#f3efe2", "#e2dcc8", "#23252b", "#4cc366", "#f77f00", "#4a4d57"
GLOW, TIMER_RUNS = "#ffe86b", "#ffd9a8"
AGENTS = ("#12a594", "#e0409a", "#7a9a01", "#6d4ad1", "#b5651d", "#444b5a")
MIN_WIDTH, ROW = 288, 18  # in pixels: of a frame, and of a line of its panel
UNCHANGED = 127
"""A GIF palette's transparent entry, and the number of its colours."""
LAST_FRAME_MS = 1000
Stroke = tuple[str, str, Sequence[float]]
"""One stroke of a tile: its form, its colour, and its coordinates from 0 to 100."""


def _star(points: int, outer: float, inner: float) -> list[float]:
    corners = ((inner if n % 2 else outer, n * math.pi / points) for n in range(2 * points))
    return [value for radius, turn in corners for value in (50 + radius * math.sin(turn), 53 - radius * math.cos(turn))]


def _wave(y: float) -> Stroke:
    return "line", LIGHT, [value for x in range(14, 90, 4) for value in (x, y + 5 * math.sin(x / 6))]


SHAPES: dict[str, list[Stroke]] = {
    "round berry": [("oval", OWN, (20, 26, 80, 86)), ("polygon", LEAF, (50, 32, 54, 12, 76, 10, 68, 28))],
    "cluster": [("oval", OWN, box) for box in ((14, 48, 52, 86), (48, 48, 86, 86), (31, 16, 69, 54))],
    "star": [("polygon", OWN, _star(5, 42, 20))],
    "ring": [("oval", OWN, (15, 15, 85, 85)), ("oval", CLEAR, (38, 38, 62, 62))],
    "waves": [("plain", OWN, (0, 0, 100, 100)), _wave(32), _wave(66)],
    "boulder": [
        ("polygon", OWN, (8, 86, 16, 42, 40, 16, 72, 24, 92, 60, 88, 86)),
        ("line", INK, (40, 16, 50, 48, 42, 66)),
    ],
    "gem": [("polygon", OWN, (50, 6, 82, 40, 50, 94, 18, 40)), ("line", LIGHT, (26, 40, 74, 40))],
    "log": [("box", OWN, (10, 34, 76, 68)), ("oval", "#e3c08d", (62, 34, 92, 68))],
    "ingot": [("polygon", OWN, (8, 72, 24, 34, 76, 34, 92, 72)), ("line", LIGHT, (32, 46, 66, 46))],
    "feather": [("polygon", OWN, (26, 74, 28, 40, 56, 16, 86, 12, 82, 44, 58, 70)), ("line", INK, (12, 90, 68, 30))],
    "anvil": [("polygon", OWN, (6, 24, 92, 24, 92, 46, 66, 52, 66, 68, 80, 84, 24, 84, 38, 68, 38, 52, 22, 44))],
    "key": [
        ("polygon", OWN, (40, 43, 92, 43, 92, 74, 80, 74, 80, 57, 40, 57)),
        ("oval", OWN, (6, 28, 50, 72)),
        ("oval", CLEAR, (20, 42, 36, 58)),
    ],
    "door": [("box", OWN, (6, 2, 94, 98)), ("box", OWN, (22, 14, 78, 42)), ("oval", GOLD, (64, 54, 82, 72))],
    "doorway": [("box", OWN, (6, 2, 94, 98)), ("box", CLEAR, (20, 16, 80, 104))],
    "bed": [("polygon", OWN, (36, 4, 64, 4, 82, 30, 68, 96, 32, 96, 18, 30)), ("box", LIGHT, (35, 16, 65, 36))],
    "bricks": [
        ("plain", OWN, (0, 0, 100, 100)),
        *(
            ("line", "#41444e", ends)
            for ends in ((0, 50, 100, 50), (0, 99, 100, 99), (30, 0, 30, 50), (70, 50, 70, 100))
        ),
    ],
    "table": [("box", OWN, box) for box in ((18, 40, 32, 88), (68, 40, 82, 88), (6, 24, 94, 44))],
    "triangle": [("polygon", OWN, (50, 12, 90, 84, 10, 84))],
    "square": [("box", OWN, (20, 20, 80, 80))],
    "burst": [("polygon", OWN, _star(9, 42, 26))],
}
_SPARE = list(reversed(SHAPES))
"""The shapes for kinds that name none. Those added below have a meaning, so they are not among them."""
SHAPES |= {
    "switch": [("box", OWN, (16, 62, 84, 86)), ("line", INK, (50, 64, 70, 24)), ("oval", OWN, (58, 10, 84, 36))],
    "lamp": [("box", "#9a9ca3", (38, 60, 62, 90)), ("oval", OWN, (22, 10, 78, 68))],
    "bell": [
        ("oval", INK, (42, 72, 58, 92)),
        ("polygon", OWN, (12, 78, 26, 62, 30, 26, 50, 10, 70, 26, 74, 62, 88, 78)),
    ],
    "candle": [("box", LIGHT, (36, 44, 64, 92)), ("polygon", OWN, (50, 6, 64, 30, 50, 44, 36, 30))],
    "chest": [("box", OWN, (10, 26, 90, 84)), ("line", INK, (10, 48, 90, 48)), ("box", GOLD, (42, 42, 58, 62))],
    "mushroom": [("box", LIGHT, (38, 50, 62, 90)), ("polygon", OWN, (8, 56, 20, 26, 50, 12, 80, 26, 92, 56))],
}
AGENT: list[Stroke] = [("polygon", OWN, (50, 8, 86, 88, 50, 70, 14, 88))]
DEAD: list[Stroke] = [("line", INK, (24, 24, 76, 76)), ("line", INK, (24, 76, 76, 24))]
_FINE = 200  # strokes are drawn this large and scaled down, which smooths their edges


def looks(world: World) -> dict[str, tuple[str, str]]:
    """Each kind's shape and colour. A kind that names no shape gets one that no other has, while there are any."""
    spare = [shape for shape in _SPARE if all(kind.shape != shape for kind in world.kinds)] or _SPARE[::-1]
    colours = colours_of(world)
    shapes = [kind.shape if kind.shape in SHAPES else spare[n % len(spare)] for n, kind in enumerate(world.kinds)]
    return {kind.name: (shape, colours[kind.name]) for kind, shape in zip(world.kinds, shapes, strict=True)}


def lit_kinds(world: World, flags: Collection[str]) -> set[str]:
    """The kinds that are drawn lit while these flags are on."""
    return {kind for flag in world.flags if flag.name in flags for kind in flag.shows_on}


@lru_cache(maxsize=1024)
def tile(shape: str, colour: str, size: int, heading: int = 0) -> Image.Image:
    """A square picture of one object or agent, `size` pixels wide, on a transparent ground."""
    image = Image.new("RGBA", (_FINE, _FINE))
    pen = ImageDraw.Draw(image)
    for form, paint, coordinates in (SHAPES | {"agent": AGENT, "dead": DEAD})[shape]:
        fill = {OWN: colour, CLEAR: "#00000000"}.get(paint, paint)
        points = [value * _FINE / 100 for value in coordinates]
        if form == "line":
            pen.line(points, fill, 12, "curve")
        elif form == "plain":
            pen.rectangle(points, fill)
        else:
            {"oval": pen.ellipse, "box": pen.rectangle, "polygon": pen.polygon}[form](points, fill, INK, 8)
    return image.rotate(-90 * heading).resize((size, size), Image.Resampling.BOX)


def frame(view: View) -> Image.Image:
    """A picture of the map, over a panel with the first agent's status. All frames of one env have one size."""
    legend = view.legend
    columns, rows = view.world.size
    side = max(columns, rows)
    size = max(384 // side, min(14, 2048 // side))  # pixels along a cell
    size = max(2, min(48, size))
    width = max(MIN_WIDTH, columns * size)
    # There is room for the lines that all flags would take.
    flag_lines = textwrap.wrap(f"on: {', '.join(legend.plain_flags)}", width // 7) if legend.plain_flags else []
    panel_rows = 1 + len(legend.timers) + bool(legend.items) + len(legend.choices) + len(flag_lines)
    image = Image.new("RGB", (width, rows * size + 8 + ROW * panel_rows), PANEL)
    left = (width - columns * size) // 2
    image.paste(_floor(columns, rows, size), (left, 0))
    _draw_map(image, view, left, size)
    _draw_panel(image, view, top=rows * size + 5)
    return image


def frames_side_by_side(frames: dict[str, Image.Image]) -> np.ndarray:
    """Several frames as one, each under its title. A single frame gets no title."""
    if len(frames) == 1:
        return np.array(next(iter(frames.values())))
    width, height = (max(each.size[axis] for each in frames.values()) for axis in (0, 1))
    image = Image.new("RGB", ((width + 8) * len(frames) - 8, height + ROW + 4), PANEL)
    for n, (title, each) in enumerate(frames.items()):
        ImageDraw.Draw(image).text((n * (width + 8) + 6, 3), title, LIGHT, _font())
        image.paste(each, (n * (width + 8), ROW + 4))
    return np.array(image)


class Window:
    """The pygame window of `render_mode="human"`."""

    def __init__(self, title: str, fps: int) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame, self._title, self._fps = require("pygame", "window"), title, fps
        self._clock = self._pygame.time.Clock()

    def show(self, image: Image.Image) -> None:
        pygame = self._pygame
        pygame.display.init()  # pygame has one window, which another env may have closed or resized
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != image.size:
            screen = pygame.display.set_mode(image.size)
        pygame.display.set_caption(self._title)
        screen.blit(pygame.image.frombytes(image.tobytes(), image.size, "RGB"), (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(self._fps)

    def close(self) -> None:
        self._pygame.display.quit()


def gif_bytes(frames: Iterable[np.ndarray | Image.Image], fps: float = 8) -> bytes:
    """A looping GIF of these frames, which rests on the last one."""
    return b"".join(gif_parts(frames, fps))


def gif_parts(frames: Iterable[np.ndarray | Image.Image], fps: float = 8) -> Iterator[bytes]:
    """The bytes of that GIF, frame by frame: Pillow's own `save` would hold all frames in memory.

    Each frame holds only the pixels that changed, in the smallest box around them.
    """
    shown = None
    for frame, following in pairwise(chain(map(np.asarray, frames), [None])):
        assert frame is not None
        rows, columns = _changed_pixels(frame, shown)
        colours = Image.fromarray(frame[rows, columns][None]).quantize(UNCHANGED)
        left, top = int(columns.min()), int(rows.min())
        indices = np.full((rows.max() - top + 1, columns.max() - left + 1), UNCHANGED, np.uint8)
        indices[rows - top, columns - left] = np.asarray(colours)[0]
        image = Image.fromarray(indices)
        image.putpalette(bytes(colours.getpalette() or ()).ljust(3 * (UNCHANGED + 1)))
        if shown is None:
            yield from GifImagePlugin.getheader(image, info={"loop": 0})[0]
        duration = LAST_FRAME_MS if following is None else round(1000 / fps)
        yield from GifImagePlugin.getdata(
            image, (left, top), duration=duration, transparency=UNCHANGED, include_color_table=True
        )
        shown = frame
    if shown is None:
        raise ValueError("A GIF needs at least one frame.")
    yield b";"


def _changed_pixels(frame: np.ndarray, shown: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and columns. If none has changed, the first one, since a palette needs a colour."""
    _, width, channels = frame.shape
    changed = np.arange(frame.size) if shown is None else np.flatnonzero(frame != shown)
    pixels = changed // channels if len(changed) else np.zeros(1, int)
    return np.divmod(pixels[np.diff(pixels, prepend=-1) > 0], width)


def _draw_map(image: Image.Image, view: View, left: int, size: int) -> None:
    legend, bodies = view.legend, view.bodies()
    pen = ImageDraw.Draw(image)
    look = looks(view.world)
    lit = lit_kinds(view.world, view.flags.intersection(legend.flags))

    def stamp(picture: Image.Image, x: int, y: int) -> None:
        image.paste(picture, (left + x * size, y * size), picture)

    def shade(colour: str, x: int, y: int) -> None:
        pen.rectangle(_box(left + x * size, y * size, size - 1, size - 1), colour)

    for number, body in enumerate(bodies):
        if not body.timers.keys().isdisjoint(legend.timers):
            shade(TIMER_RUNS, body.x, body.y)
        if not body.health:
            stamp(tile("dead", AGENTS[number % len(AGENTS)], size), body.x, body.y)
    dot = max(2, size // 6)
    for thing in view.objects():
        if thing.kind in lit:
            shade(GLOW, thing.x, thing.y)
        stamp(tile(*look[thing.kind], size), thing.x, thing.y)
        for n, mark in enumerate(legend.marks):  # Each mark has its own place along the cell's lower edge.
            if mark in thing.marks:
                x = left + thing.x * size + n % 4 * size // 4 + 1
                y = (thing.y + 1) * size - (1 + n // 4) * (dot + 2)
                pen.ellipse(_box(x, y, dot, dot), LIGHT, INK)
    for number, body in enumerate(bodies):
        if body.health:
            stamp(tile("agent", AGENTS[number % len(AGENTS)], size, body.heading), body.x, body.y)


def _draw_panel(image: Image.Image, view: View, top: int) -> None:
    legend, body = view.legend, view.body(0)
    pen = ImageDraw.Draw(image)
    bars = [("health", body.health, 100, HEALTH)]
    bars += [(timer, body.timers.get(timer, 0), view.world.longest(timer), TIMER) for timer in legend.timers]
    length = image.width - 170
    for row, (name, value, full, colour) in enumerate(bars):
        y = top + row * ROW
        _write(pen, 6, y, f"{name} {value:.0f}")
        pen.rectangle(_box(84, y + 3, length, 9), EMPTY)
        if value:
            pen.rectangle(_box(84, y + 3, round(length * min(1, value / full)), 9), colour)
    _write(pen, image.width - 6, top, f"tick {view.tick}", anchor="ra")
    lines = []
    if legend.items:
        held = ", ".join(item for item in legend.items if item in body.items)
        lines.append(f"holds {held or 'nothing'}")
    lines += choice_words(view)
    if legend.plain_flags:
        on = ", ".join(flag for flag in legend.plain_flags if flag in view.flags)
        lines += textwrap.wrap(f"on: {on or 'nothing'}", image.width // 7)
    for row, line in enumerate(lines, len(bars)):
        _write(pen, 6, top + row * ROW, line)


def _write(pen: ImageDraw.ImageDraw, x: int, y: int, text: str, anchor: str = "la") -> None:
    mask, left, top = _lettering(text, anchor)
    pen.bitmap((x + left, y + top), mask, LIGHT)


@lru_cache(maxsize=1024)
def _lettering(text: str, anchor: str) -> tuple[Image.Image, int, int]:
    """A text's mask, and where its corner lies from the anchor. To set a panel's texts takes longer than the map."""
    left, top, right, bottom = map(int, _font().getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, _font(), anchor)
    return mask, left, top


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
