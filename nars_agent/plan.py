"""How an agent plays, settled once from its settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nars_agent.goals import Goal
from nars_agent.knowledge import Knowledge
from nars_agent.perception import Labels, Perception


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

    @property
    def among_states(self) -> bool:
        """Whether the agent tells whole states apart, and knows of no objects."""
        return isinstance(self.perception, Labels)
