"""What each action does to the agent's point of view, by which an object is recognised from step to step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from berry_gym import Legend, Scene, Sighting

Cell = tuple[int, int]
"""Cells ahead of the agent, and to its right."""
HERE: Cell = (0, 0)
SIDES: dict[Cell, str] = {(1, 0): "ahead", (0, 1): "right", (-1, 0): "behind", (0, -1): "left"}


class Motion(NamedTuple):
    operation: str
    target: Cell | None = None
    """The cell that the action walks into or works on."""
    walks: bool = False
    turn: int = 0
    """1 to the right, -1 to the left."""

    def shift(self, cell: Cell, blocked: frozenset[str]) -> Cell:
        """Where an object that stays put should be seen after the action."""
        if self.turn:
            return cell[1] * self.turn, -cell[0] * self.turn
        if self.walks and self.target and SIDES[self.target] not in blocked:
            return cell[0] - self.target[0], cell[1] - self.target[1]
        return cell

    def moves(self, cell: Cell, blocked: frozenset[str]) -> Cell:
        """As `shift`, but walking into an object reaches it, even if it blocks or vanishes."""
        return HERE if self.walks and cell == self.target else self.shift(cell, blocked)


FORWARD = Motion("^move_forwards", (1, 0), walks=True)
LEFT, RIGHT = Motion("^rotate_left", turn=-1), Motion("^rotate_right", turn=1)
_MOTIONS = {
    "forward": FORWARD,
    "left": LEFT,
    "right": RIGHT,
    "use": Motion("^use", HERE),
    **{
        heading: Motion(f"^move_{heading}", cell, walks=True)
        for heading, cell in zip(("north", "east", "south", "west"), SIDES, strict=True)
    },
}


class Body(NamedTuple):
    """An env in which an agent walks among objects on a grid."""

    motions: tuple[Motion, ...]
    """By action."""
    decode: Callable[[Any, Scene | None], Scene]
    """From an observation and the scene before it."""
    kinds: tuple[str, ...]
    things: tuple[str, ...]
    """The kinds that can be stood on."""
    contexts: tuple[str, ...]
    items: tuple[str, ...]
    status: tuple[str, ...]
    """The items, timers and announced kinds."""
    vision: int
    sees_all: bool
    """Whether a scene has every object in view, and not just the nearest of each kind."""
    one_context: bool = False
    """Whether each object has exactly one of the contexts."""
    sees_sides: bool = True
    """Whether a scene places objects by the agent's heading."""


def body_of(legend: Legend) -> Body:
    return Body(
        tuple(_MOTIONS[action] for action in legend.actions),
        lambda observation, before: legend.decode(observation),
        legend.kinds,
        legend.things,
        legend.contexts,
        legend.items,
        (*legend.items, *legend.timers, *legend.announced, *legend.flags),
        legend.vision,
        sees_all=legend.observation == "grid",
        sees_sides=legend.observation != "blind" and (legend.observation, legend.movement) != ("polar", "turn"),
    )


# Follows objects from one scene to the next by the agent's own motion.


@dataclass(frozen=True, slots=True)
class TrackedScene(Scene):
    """A scene, with what has changed since the last step."""

    changes: Mapping[Cell, str] = field(default_factory=dict)
    """`new`, `closer` or `further`, by where the object is now."""
    gone: tuple[str, ...] = ()
    walked_into: str | None = None


def within(scene: Scene, radius: int | None) -> Scene:
    if radius is None:
        return scene
    return replace(scene, objects=tuple(seen for seen in scene.objects if seen.distance <= radius))


def cell_of(seen: Sighting) -> Cell:
    return seen.forward, seen.sideways


def track(before: Scene | None, motion: Motion | None, scene: Scene) -> TrackedScene:
    values = [getattr(scene, part.name) for part in fields(Scene)]
    if before is None or motion is None:
        return TrackedScene(*values)
    now = {(seen.kind, cell_of(seen)): seen for seen in scene.objects}
    changes, gone, walked_into = {}, [], None
    for old in before.objects:
        if motion.walks and cell_of(old) == motion.target:
            walked_into = old.kind
        same = now.pop((old.kind, motion.shift(cell_of(old), before.blocked)), None)
        if same is None:
            gone.append(old.kind)
        elif same.distance != old.distance:
            changes[cell_of(same)] = "closer" if same.distance < old.distance else "further"
    changes |= {cell: "new" for _, cell in now}
    return TrackedScene(*values, changes, tuple(gone), walked_into)  # type: ignore[call-arg]


# MiniGrid's observations, decoded into the scenes of our own worlds.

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
