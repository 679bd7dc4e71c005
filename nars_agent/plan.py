"""How an agent plays, settled once from its settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nars_agent.goals import Goal
from nars_agent.knowledge import Knowledge
from nars_agent.perception import Labels, Perception

ENDED = "ended.early"
"""The event of an episode that terminates with no goal achieved. No goal's name becomes this word."""


@dataclass(frozen=True)
class Plan:
    perception: Perception
    goals: Sequence[Goal]
    knowledge: Knowledge
    operations: Mapping[int, str]
    """By action."""
    weights: Mapping[int, float]
    """Of each action in a random draw."""
    think_ticks: int
    exploration: float
    errands: bool
    shuffle_operations: bool
    thrift: bool
    avoids_ending: bool
    """Whether ONA is told to avoid `ENDED`. Not among objects, where it would be blamed on whichever is nearest.

    Nor with thrift, which denies the fatal rule instead: ONA also shuns each state from which an ending is possible,
    such as those beside a hole, even where the only way to the goal leads through them.
    """

    @property
    def among_states(self) -> bool:
        """Whether the agent tells whole states apart, and knows of no objects."""
        return isinstance(self.perception, Labels)
