"""What each action does to the agent's point of view, by which an object is recognised from step to step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from berry_gym import Legend, Scene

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
