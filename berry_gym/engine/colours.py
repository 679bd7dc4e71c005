"""The colour of each kind."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from berry_gym.engine.world import World

Rgb = tuple[int, ...]
SPARE = ("#e69f00", "#0072b2", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#f0e442")  # Okabe and Ito's


def rgb(colour: str) -> Rgb | None:
    """None for what is no colour."""
    from PIL import ImageColor

    try:
        return ImageColor.getrgb(colour)[:3]
    except (ValueError, TypeError):
        return None


def colours_of(world: World) -> dict[str, str]:
    return {kind.name: kind.colour if rgb(kind.colour) else SPARE[n % len(SPARE)] for n, kind in enumerate(world.kinds)}


def distinct_colours(kinds: Sequence[str], worlds: Sequence[World], reserved: Collection[Rgb]) -> tuple[Rgb, ...]:
    """A tile of four pixels has no shape, so a kind whose colour is taken gets another."""
    named = {kind: colour for world in reversed(worlds) for kind, colour in colours_of(world).items()}
    chosen: list[Rgb] = []
    for kind in kinds:
        colour = rgb(named[kind]) or ()
        while colour in chosen or colour in reserved:
            colour = tuple((part + shift) % 256 for part, shift in zip(colour, (37, 71, 101), strict=True))
        chosen.append(colour)
    return tuple(chosen)
