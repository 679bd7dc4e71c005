"""MiniGrid's observations, decoded into the scenes of our own worlds."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from berry_gym import Scene, Sighting
from nars_agent.perceptions.body import FORWARD, HERE, LEFT, RIGHT, SIDES, Body, Motion

# MiniGrid's numbers, from minigrid.core.constants. Unseen and empty cells, floor and the agent are no objects.
_KINDS = {2: "wall", 4: "door", 5: "key", 6: "ball", 7: "box", 8: "goal", 9: "lava"}
_COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
_HEADINGS = ("east", "south", "west", "north")
_OPEN = 0
_THINGS = ("open_door", "goal", "lava")
_ITEMS = ("key", "ball", "box")


def is_minigrid(observations: spaces.Space[Any], actions: spaces.Discrete[Any]) -> bool:
    return isinstance(observations, spaces.Dict) and {"image", "direction"} <= set(observations) and actions.n == 7


def _decode(observation: Any, before: Scene | None) -> Scene:
    image = observation["image"]
    middle, bottom = image.shape[0] // 2, image.shape[1] - 1
    objects, items, blocked = [], set(), set()
    for x, y in np.argwhere(image[:, :, 0] > 1).tolist():
        number, colour, state = image[x, y].tolist()
        if number not in _KINDS:
            continue
        kind, cell = _KINDS[number], (bottom - y, x - middle)
        kind = "open_door" if kind == "door" and state == _OPEN else kind
        if cell == HERE:  # The agent's own cell shows what it carries.
            items.add(kind)
            continue
        objects.append(Sighting(kind, *cell, frozenset([_COLOURS[colour]])))
        if cell in SIDES and kind not in _THINGS:
            blocked.add(SIDES[cell])
    # The view ends at the agent's back, so it is remembered that a door has been open.
    is_open = any(seen.kind == "open_door" for seen in objects) or (before is not None and bool(before.appeared))
    return Scene(
        health=100,
        objects=tuple(sorted(objects, key=lambda seen: (seen.distance, -seen.forward, seen.sideways))),
        heading=_HEADINGS[int(observation["direction"])],
        blocked=frozenset(blocked),
        items=frozenset(items),
        appeared=frozenset(["open_door"] if is_open else []),
    )


MINIGRID = Body(
    (LEFT, RIGHT, FORWARD, *(Motion(name, (1, 0)) for name in ("^pickup", "^drop", "^toggle")), Motion("^done")),
    _decode,
    (*_KINDS.values(), "open_door"),
    _THINGS,
    _COLOURS,
    _ITEMS,
    (*_ITEMS, "open_door"),
    vision=9,
    sees_all=True,
    one_context=True,
)
