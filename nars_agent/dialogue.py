"""What passes between the adapter and a reasoner, be that ONA or the table of counts that is its control."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from nars_agent.narsese import Sentence


class Question(NamedTuple):
    """These beliefs hold. Which operation serves these goals?"""

    beliefs: tuple[str, ...]
    goals: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Decision:
    """An operation that the reasoner chose, and the rule that it gave as its reason."""

    operation: str
    rule: str
    frequency: float
    confidence: float
    desire: float
    """The expectation that the operation serves the goal, above 0.5."""


class Report(NamedTuple):
    """`before` held, the operation ran, and then `after` held and `denied` did not."""

    before: tuple[str, ...]
    operation: str | None
    """None where one event followed from another with no operation between them."""
    after: tuple[str, ...]
    denied: tuple[str, ...] = ()

    @property
    def says_something(self) -> bool:
        return bool(self.after or self.denied)


class Answer(NamedTuple):
    """The belief that best answers a question in Narsese."""

    term: str
    frequency: float
    confidence: float


class Reasoning(Protocol):
    @property
    def versions(self) -> dict[str, str]: ...

    def ask(self, beliefs: Sequence[str], goals: Sequence[str], ticks: int) -> Decision | None:
        """Answer a `Question` within `ticks` cycles."""

    def tell(self, report: Report) -> None: ...

    def believe(self, sentences: Iterable[Sentence]) -> None:
        """Take in sentences that `parse` returned. A rule that is already held is revised."""

    def query(self, question: Sentence, ticks: int = 0) -> Answer | None:
        """Look up a belief, and think for up to `ticks` cycles while there is none."""

    def rules(self) -> list[Sentence]:
        """Every temporal implication that it holds, in a fixed order."""

    def note(self, text: str) -> None:
        """A comment, for the transcript."""

    def forget(self) -> None: ...

    def close(self) -> None: ...


# An action, and why it was taken.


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
