"""An episode as a text or a picture. Both show only what the agent has seen: the trials, and the question."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from berry_gym.meta.episodes import DrawView
from berry_gym.render.frames import FLOOR, GLOW, LIGHT, MIN_WIDTH, PANEL, ROW, lit_kinds, looks, tile

CELL = 36
"""In pixels."""


def text(view: DrawView) -> str:
    """A line for each trial so far, and one for the question."""
    lines = [f"trial {number}: {', '.join(flags) or 'all off'}" for number, flags in enumerate(view.trials, 1)]
    if view.question:
        lines.append(view.question)
    return "\n".join(lines or ["no trial yet"]) + "\n"


def picture(view: DrawView, trials: int) -> np.ndarray:
    """A row for each of the `trials`, with the inputs and then the outputs. What was off is pale."""
    world = view.world
    kinds = looks(world)
    image = Image.new("RGB", (max(MIN_WIDTH, CELL * len(kinds)), CELL * trials + ROW + 8), PANEL)
    for row, flags in enumerate(view.trials):
        lit = lit_kinds(world, flags)
        for column, (kind, (shape, colour)) in enumerate(kinds.items()):
            cell = Image.new("RGBA", (CELL, CELL), GLOW if kind in lit else FLOOR)
            drawn = Image.alpha_composite(cell, tile(shape, colour, CELL))
            image.paste(drawn if kind in lit else Image.blend(cell, drawn, 0.25), (column * CELL, row * CELL))
    ImageDraw.Draw(image).text((6, CELL * trials + 5), view.question or "", LIGHT, ImageFont.load_default(13))
    return np.array(image)
