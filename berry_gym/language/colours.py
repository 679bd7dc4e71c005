"""The colours of a world's kinds."""

from __future__ import annotations

from itertools import cycle

from berry_gym.language.world import World

SPARE_COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#f0e442")  # Okabe and Ito's
Rgb = tuple[int, ...]


def rgb(colour: str) -> Rgb | None:
    """The red, green and blue of a CSS colour, or None if it is no colour."""
    from PIL import ImageColor

    try:
        return ImageColor.getrgb(colour)[:3]
    except (ValueError, TypeError):
        return None


def colours_of(world: World) -> dict[str, str]:
    """Each kind's colour. A kind that names none gets a spare one."""
    spares = cycle(SPARE_COLOURS)
    return {
        kind.name: kind.colour if rgb(kind.colour) else spare for kind, spare in zip(world.kinds, spares, strict=False)
    }
