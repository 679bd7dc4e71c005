"""What a world may hold, and is most likely a slip. Each gets a warning, since the world can still be played."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from berry_gym.engine.rules import Const
from berry_gym.engine.world import NUMBERS, Drawn, World, walk

ENV_ARGUMENTS = ("observation", "movement", "pad_to", "render_mode", "info", "marks", "map")
_COLUMNS = ("kind", "reward", "worth", "scored", "used", "episode", "tick")
"""Of the tables of probes and of collected data."""


def warn_of_slips(world: World) -> None:
    for doubt in (*_of_constants(world), *_of_names(world), *_of_the_map(world), *_of_looks(world)):
        warnings.warn(f"In {world.name}: {doubt}", stacklevel=4)


def warn_of_options(options: Mapping[str, Any] | None, known: tuple[str, ...] = ()) -> None:
    if ignored := [name for name in options or () if name not in known]:
        warnings.warn(f"reset ignores the option {ignored[0]!r}. A world's arguments go to gym.make.", stacklevel=3)


def _of_constants(world: World) -> Iterator[str]:
    owners = {name: getattr(world, name) for name in NUMBERS} | {f"{k.name}_count": k.count for k in world.kinds}
    for name in dict.fromkeys(constant.name for constant in world.find(Const)):
        if name in owners and not any(getattr(part, "name", None) == name for part in walk(owners[name])):
            yield f"{name}= sets both the constant of that name and the world's own {name}. Rename the constant."
        if name in ENV_ARGUMENTS:
            yield f"{name}= is an argument of every env, so it cannot set the constant of that name. Rename that."


def _of_names(world: World) -> Iterator[str]:
    for name in (*(mark.name for mark in world.marks), *(flag.name for flag in world.flags), *world.timers):
        if name in _COLUMNS:
            yield f"tables have a column {name!r} of their own, so they call this variable {name}_. Rename it."


def _of_the_map(world: World) -> Iterator[str]:
    if isinstance(world.layout, Drawn):
        gaps = {len(gap) for line in world.layout.text.splitlines() for gap in re.findall(r"(?<=\S) +(?=\S)", line)}
        if max(gaps, default=0) > 1 and (len(gaps) > 1 or "." not in world.layout.text):
            yield "spaces in a map are passed over, so this one is {}×{}. Write floor as a dot.".format(*world.size)


def _of_looks(world: World) -> Iterator[str]:
    from berry_gym.render.tiles import unknown_looks

    return unknown_looks(world)
