"""Frames as a GIF, written one at a time: Pillow's own `save` would hold them all in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

UNCHANGED = 127
"""The palette's transparent entry, and the number of its colours."""
LAST_FRAME_MS = 1000


def gif_bytes(frames: Iterable[Any], fps: float = 8) -> bytes:
    return b"".join(gif_parts(frames, fps))


def gif_parts(frames: Iterable[Any], fps: float = 8) -> Iterator[bytes]:
    """A looping GIF that rests on its last frame. Each frame holds only the pixels that changed."""
    shown = None
    for frame, following in pairwise(chain(map(np.asarray, frames), [None])):
        assert frame is not None
        changed = np.ones(frame.shape[:2], bool) if shown is None else (frame != shown).any(axis=2)
        changed[0, 0] = True  # A palette needs a colour.
        colours = Image.fromarray(frame[changed][None]).quantize(UNCHANGED)
        indices = np.full(changed.shape, UNCHANGED, np.uint8)
        indices[changed] = np.asarray(colours)[0]
        image = Image.fromarray(indices)
        image.putpalette(bytes(colours.getpalette() or ()).ljust(3 * (UNCHANGED + 1)))
        if shown is None:
            yield from GifImagePlugin.getheader(image, info={"loop": 0})[0]
        duration = LAST_FRAME_MS if following is None else round(1000 / fps)
        yield from GifImagePlugin.getdata(image, duration=duration, transparency=UNCHANGED, include_color_table=True)
        shown = frame
    if shown is None:
        raise ValueError("A GIF needs at least one frame.")
    yield b";"
