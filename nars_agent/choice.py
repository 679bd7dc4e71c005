"""An action, and why it was taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Choice:
    action: int
    operation: str
    source: str
    """`goal`: ONA chose it for the agent's goals. `errand`: it served an errand, on which ONA walks to an object that
    exploration picked, and a script then tries it. `random`: exploration drew it."""
    rule: str | None = None
    """The implication by which ONA chose."""
    frequency: float | None = None
    confidence: float | None = None
    beliefs: tuple[str, ...] = ()
    """What ONA had been told."""
    reused: bool = False
    """Whether this is ONA's earlier answer to the same question."""
    goals: tuple[str, ...] = ()
    """What ONA had been asked to achieve."""

    @property
    def scripted(self) -> bool:
        """Whether this is the last action of an errand."""
        return self.source == "errand" and self.rule is None

    def respelled(self, spell: Callable[[str], str]) -> Choice:
        if self.rule is None:
            return self
        return replace(
            self, rule=spell(self.rule), beliefs=tuple(map(spell, self.beliefs)), goals=tuple(map(spell, self.goals))
        )

    def __str__(self) -> str:
        if self.scripted:
            return f"{self.operation}: exploration, the scripted end of an errand"
        if self.rule is None:
            return f"{self.operation}: exploration, at random"
        purpose = "exploration, on an errand" if self.source == "errand" else "for a goal"
        if self.reused:
            purpose += ", as answered earlier"
        return f"{self.operation}: {purpose}, by {self.rule} {{{self.frequency:.2f} {self.confidence:.2f}}}"
