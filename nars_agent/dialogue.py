"""What passes between the adapter and a reasoner, be that ONA or the table of counts that is its control."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from nars_agent.terms import Sentence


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
