"""What the adapter knows of a grid env, ours or MiniGrid's: its names, and how each action moves the agent's view.

The adapter uses that motion to recognise an object from one step to the next.

MiniGrid's kinds are `wall`, `door`, `open_door`, `key`, `ball`, `box`, `goal` and `lava`, and an object's colour is its
context. MiniGrid's operations act on the cell in front. It reports no `is_success`, so judge a run by its reward.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from berry_gym import Legend, Scene, Sighting
from berry_gym.types import Observation, Space

Cell = tuple[int, int]
"""Cells ahead of the agent, and to its right."""
HERE: Cell = (0, 0)
IN_FRONT: Cell = (1, 0)
SIDES: dict[Cell, str] = {IN_FRONT: "ahead", (0, 1): "right", (-1, 0): "behind", (0, -1): "left"}
HEADINGS = ("north", "east", "south", "west")

# MiniGrid's numbers, from minigrid.core.constants. Unseen and empty cells, floor and the agent are no objects.
_MINIGRID_KINDS = {2: "wall", 4: "door", 5: "key", 6: "ball", 7: "box", 8: "goal", 9: "lava"}
_MINIGRID_COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
_MINIGRID_HEADINGS = ("east", "south", "west", "north")
_MINIGRID_OPEN = 0
_MINIGRID_WALKABLE = ("open_door", "goal", "lava")
_MINIGRID_ITEMS = ("key", "ball", "box")


class Motion(NamedTuple):
    """What one action does to the agent's point of view."""

    operation: str
    target: Cell | None = None
    """The cell that the action walks into or works on."""
    walks: bool = False
    turn: int = 0
    """1 to the right, -1 to the left."""

    def moves(self, blocked: frozenset[str]) -> bool:
        """Whether it takes the agent to another cell."""
        return self.walks and self.target is not None and SIDES[self.target] not in blocked

    def shift(self, cell: Cell, blocked: frozenset[str]) -> Cell:
        """Where an object that stays put should be seen after the action."""
        if self.turn:
            return cell[1] * self.turn, -cell[0] * self.turn
        if self.target and self.moves(blocked):
            return cell[0] - self.target[0], cell[1] - self.target[1]
        return cell

    def shift_or_reach(self, cell: Cell, blocked: frozenset[str]) -> Cell:
        """As `shift`, but walking into an object reaches it, even if it blocks or vanishes."""
        return HERE if self.walks and cell == self.target else self.shift(cell, blocked)


FORWARD = Motion("^move_forwards", IN_FRONT, walks=True)
_MOTIONS = {
    "forward": FORWARD,
    "left": Motion("^rotate_left", turn=-1),
    "right": Motion("^rotate_right", turn=1),
    "use": Motion("^use", HERE),
    **{heading: Motion(f"^move_{heading}", cell, walks=True) for heading, cell in zip(HEADINGS, SIDES, strict=True)},
}


class GridSpec(NamedTuple):
    """An env in which an agent walks among objects on a grid."""

    motions: tuple[Motion, ...]
    """One for each action."""
    decode: Callable[[Observation, Scene | None], Scene]
    """The scene, from an observation and the scene before it."""
    kinds: tuple[str, ...]
    walkable: tuple[str, ...]
    """The kinds that can be stood on."""
    contexts: tuple[str, ...]
    items: tuple[str, ...]
    statuses: tuple[str, ...]
    """What the agent can have: items, timers, announced kinds and flags."""
    vision: int
    sees_sides: bool = True
    """Whether a scene places objects by the agent's heading."""
    one_context: bool = False
    """Whether each object has exactly one of the contexts."""
    acts_in_front: bool = False
    """Whether operations work on the cell in front, and walking into an obstacle does nothing."""


@dataclass(frozen=True, slots=True)
class TrackedScene(Scene):
    """A scene, with what has changed since the last step."""

    changes: Mapping[Cell, str] = field(default_factory=dict)
    """`new`, `closer` or `further`, by where the object is now."""
    gone: tuple[str, ...] = ()
    walked_into: str | None = None
    last_move: Cell = IN_FRONT
    """The way in which the agent last walked, or tried to. Only with compass moves is that not always ahead."""
    opened: frozenset[str] = frozenset()
    """The sides that were blocked before the step, and are free now."""


def find_grid(observations: Space, action_count: int, legend: Legend | None) -> GridSpec | None:
    """The grid of one of our worlds or of MiniGrid. None for any other env."""
    if legend is not None:
        return _legend_grid(legend)
    if isinstance(observations, spaces.Dict) and {"image", "direction"} <= set(observations) and action_count == 7:
        return _minigrid()
    return None


def cell_of(seen: Sighting) -> Cell:
    return seen.forward, seen.sideways


def distance(cell: Cell) -> int:
    return abs(cell[0]) + abs(cell[1])


def track(before: Scene | None, motion: Motion | None, scene: Scene) -> TrackedScene:
    """Add to `scene` what has changed since `before`, apart from the agent's own `motion`."""
    values = [getattr(scene, part.name) for part in fields(Scene)]
    if before is None or motion is None:
        return TrackedScene(*values)
    now = {(seen.kind, cell_of(seen)): seen for seen in scene.objects}
    changes = {}
    gone = []
    walked_into = None
    for old in before.objects:
        if motion.walks and cell_of(old) == motion.target:
            walked_into = old.kind
        same = now.pop((old.kind, motion.shift(cell_of(old), before.blocked)), None)
        if same is None:
            gone.append(old.kind)
        elif same.distance != old.distance:
            changes[cell_of(same)] = "closer" if same.distance < old.distance else "further"
    changes |= {cell: "new" for _, cell in now}
    last_move = motion.target if motion.walks else last_move_of(before)
    opened = before.blocked - scene.blocked
    return TrackedScene(*values, changes, tuple(gone), walked_into, last_move, opened)  # type: ignore[call-arg]


def last_move_of(scene: Scene) -> Cell:
    return scene.last_move if isinstance(scene, TrackedScene) else IN_FRONT


def sides_toward(cell: Cell) -> list[str]:
    """The one or two sides on which a step would bring this cell closer."""
    return [side for way, side in SIDES.items() if way[0] * cell[0] + way[1] * cell[1] > 0]


def opening_toward(cell: Cell, scene: Scene) -> str | None:
    """The side toward this cell that has just become free, if there is exactly one. It is for compass moves."""
    opened = [side for side in sides_toward(cell) if isinstance(scene, TrackedScene) and side in scene.opened]
    return opened[0] if len(opened) == 1 else None


def _legend_grid(legend: Legend) -> GridSpec:
    return GridSpec(
        motions=tuple(_MOTIONS[action] for action in legend.actions),
        decode=lambda observation, before: legend.decode(observation),
        kinds=legend.kinds,
        walkable=legend.things,
        contexts=legend.contexts,
        items=legend.items,
        statuses=(*legend.items, *legend.timers, *legend.announced, *legend.flags),
        vision=legend.vision,
        sees_sides=legend.observation != "blind" and (legend.observation, legend.movement) != ("polar", "turn"),
    )


def _minigrid() -> GridSpec:
    handling = [Motion(name, IN_FRONT) for name in ("^pickup", "^drop", "^toggle")]
    return GridSpec(
        motions=(_MOTIONS["left"], _MOTIONS["right"], FORWARD, *handling, Motion("^done")),
        decode=_decode_minigrid,
        kinds=(*_MINIGRID_KINDS.values(), "open_door"),
        walkable=_MINIGRID_WALKABLE,
        contexts=_MINIGRID_COLOURS,
        items=_MINIGRID_ITEMS,
        statuses=(*_MINIGRID_ITEMS, "open_door"),
        vision=9,
        one_context=True,
        acts_in_front=True,
    )


def _decode_minigrid(observation: Observation, before: Scene | None) -> Scene:
    image = observation["image"]
    middle, bottom = image.shape[0] // 2, image.shape[1] - 1
    objects, items, blocked = [], set(), set()
    for x, y in np.argwhere(image[:, :, 0] > 1).tolist():
        number, colour, state = image[x, y].tolist()
        if number not in _MINIGRID_KINDS:
            continue
        kind = _MINIGRID_KINDS[number]
        if kind == "door" and state == _MINIGRID_OPEN:
            kind = "open_door"
        cell = (bottom - y, x - middle)
        if cell == HERE:  # The agent's own cell shows what it carries.
            items.add(kind)
            continue
        objects.append(Sighting(kind, *cell, frozenset([_MINIGRID_COLOURS[colour]])))
        if cell in SIDES and kind not in _MINIGRID_WALKABLE:
            blocked.add(SIDES[cell])
    # The view ends at the agent's back, so it is remembered that a door has been open.
    is_open = any(seen.kind == "open_door" for seen in objects) or (before is not None and bool(before.appeared))
    return Scene(
        health=100,
        objects=tuple(sorted(objects, key=lambda seen: (seen.distance, -seen.forward, seen.sideways))),
        heading=_MINIGRID_HEADINGS[int(observation["direction"])],
        blocked=frozenset(blocked),
        items=frozenset(items),
        appeared=frozenset(["open_door"] if is_open else []),
    )
