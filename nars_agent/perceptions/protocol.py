"""The Perception protocol: how observations become Narsese. `Labels` is the smallest one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nars_agent.narsese import atom


class Percept(NamedTuple):
    """What ONA is told in one question."""

    beliefs: tuple[str, ...]
    """Narsese terms, with no punctuation."""
    subject: str | None = None
    """The name of an object that exploration may go and try."""
    approach: str | None = None
    """The term that holds once the agent is at that object."""
    touches: tuple[int, ...] = ()
    """Once it is there, the actions that would try it."""


class Lesson(NamedTuple):
    """What ONA is told of one step: `before` held, the operation ran, and `after` came about."""

    before: tuple[str, ...]
    after: tuple[str, ...]
    decisive: bool = True
    """Whether the goals that the step achieved or failed belong to this lesson."""
    exact: bool = False
    """Whether `before` is all that the result depends on, so that a result which stays away counts against its rule."""


class Sequel(Lesson):
    """A lesson with no operation in it, like `<<{key} --> [reached]> =/> GOT_KEY>`."""


class Perception(Protocol):
    def decode(self, observation: Any, before: Any, action: int | None) -> Any:
        """The scene, which goals test. `before` is the body's last scene, or None at the start of an episode."""

    def percepts(self, scene: Any) -> Sequence[Percept]:
        """The questions to put to ONA, in order. The first that it answers decides the action."""

    def lessons(self, before: Any, action: int, after: Any) -> Sequence[Lesson]: ...


@dataclass(frozen=True)
class Labels:
    """Perception that gives each observation one name. Its scenes are the observations themselves."""

    name: Callable[[Any], object]

    def decode(self, observation: Any, before: Any, action: int | None) -> Any:
        return observation.copy() if hasattr(observation, "copy") else observation

    def percepts(self, scene: Any) -> Sequence[Percept]:
        return [Percept(self._beliefs(scene))]

    def lessons(self, before: Any, action: int, after: Any) -> Sequence[Lesson]:
        return [Lesson(self._beliefs(before), self._beliefs(after))]

    def _beliefs(self, scene: Any) -> tuple[str, ...]:
        return (f"[{atom(str(self.name(scene)))}]",)


def check_terms(what: str, *groups: Sequence[str]) -> None:
    for terms in groups:
        if isinstance(terms, str):
            raise TypeError(f"{what} are tuples of terms, not one string: write ({terms!r},) with the comma.")
