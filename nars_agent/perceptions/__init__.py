"""How observations become Narsese.

A user writes a `Perception`, whose terms are strings. The agent works with an `Encoder`, whose terms have structure.
Each preset is an encoder, and `CustomEncoder` makes one of a perception.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from berry_gym.types import Observation
from nars_agent.narsese import RuleParts, Term, memoized, parse_term, property_of
from nars_agent.perceptions.grid import GridSpec
from nars_agent.perceptions.words import Words

AnyScene: TypeAlias = Any
"""Whatever a perception's `decode` returns. For a preset that is a `berry_gym.Scene`."""
TermT = TypeVar("TermT", bound=str, covariant=True)


class Percept(NamedTuple, Generic[TermT]):
    """What ONA is told in one question. The last three fields are for exploration subgoals (`errands=`).

    Attributes:
        beliefs: The Narsese terms that hold, as strings with no punctuation.
        subject: The name of an object that exploration may go and try.
        approach: The term that holds once the agent is at that object.
        touches: The actions that would try the object now.
    """

    beliefs: tuple[TermT, ...]
    subject: str | None = None
    approach: TermT | None = None
    touches: tuple[int, ...] = ()


class Lesson(NamedTuple, Generic[TermT]):
    """What ONA is told of one step: `before` held, the operation ran, and `after` came about.

    Attributes:
        before: The Narsese terms that held, as strings with no punctuation.
        after: The terms that hold now.
        decisive: Whether the goals that the step achieved or failed belong to this lesson.
        exact: Whether the result depends on `before` alone. A promised result that does not come is then denied.
            Leave it false where chance plays a part, since ONA abandons a rule that fails half of the time.
    """

    before: tuple[TermT, ...]
    after: tuple[TermT, ...]
    decisive: bool = True
    exact: bool = False


class EventSequence(Lesson[Term]):
    """A lesson with no operation in it, like `<<{key} --> [reached]> =/> GOT_KEY>`."""


class Perception(Protocol):
    """The way in which an env's observations become Narsese, for `NarsAgent(env, perception=...)`.

    A perception may also have a method `vocabulary()`, which lists the terms that it can say. Knowledge is checked
    against those. `nars_agent.atom` turns a name of any spelling into a word that is safe in Narsese.
    """

    def decode(self, observation: Observation, before: AnyScene, action: int | None) -> AnyScene:
        """Turn an observation into a scene.

        Args:
            observation: The env's observation.
            before: The same body's last scene, or None at the start of an episode.
            action: The action that was taken in that scene, or None.

        Returns:
            Any value. The other methods and the goals' tests are given it.
        """

    def percepts(self, scene: AnyScene) -> Sequence[Percept[str]]:
        """Describe a scene.

        Args:
            scene: What `decode` returned.

        Returns:
            The questions to put to ONA, in order. The first that it answers firmly decides the action.
        """

    def lessons(self, before: AnyScene, action: int, after: AnyScene) -> Sequence[Lesson[str]]:
        """Describe a step.

        Args:
            before: The scene before the step.
            action: The action that was taken.
            after: The scene after the step.

        Returns:
            What ONA is to learn from. Each lesson is reported apart from the others.
        """


@dataclass(frozen=True)
class Labels:
    """A `Perception` that gives each observation one name, such as `[state_5]`. Its scenes are the observations.

    Attributes:
        name: A function of an observation. The `str` of its result is the name, in any spelling.
    """

    name: Callable[[Observation], object]

    def decode(self, observation: Observation, before: Observation, action: int | None) -> Observation:
        """A copy of the observation."""
        return observation.copy() if hasattr(observation, "copy") else observation

    def percepts(self, scene: Observation) -> Sequence[Percept[str]]:
        """One question, with the observation's name."""
        return [Percept(self._beliefs(scene))]

    def lessons(self, before: Observation, action: int, after: Observation) -> Sequence[Lesson[str]]:
        """One lesson, from the first observation's name to the second's."""
        return [Lesson(self._beliefs(before), self._beliefs(after))]

    def _beliefs(self, scene: Observation) -> tuple[Term, ...]:
        return (property_of(str(self.name(scene))),)


class Encoder(ABC):
    """A perception as the agent uses it. The presets derive from `ObjectEncoder`."""

    grid: GridSpec | None = None
    has_vocabulary = True
    names_states = False
    """Whether each observation is one state with a name, and there are no objects."""
    says_labels = False
    """Whether it says the compact labels of NARCA's manual, which are joined by `&&`."""
    supports_causes = False
    """Whether `nars_agent.causes` can read the rules that ONA learns in its terms."""
    compares_statements = True
    """Whether ONA may draw conclusions from two statements, beyond what follows what."""

    def __init__(self) -> None:
        self.words = Words()
        self.failures: Counter[str] = Counter()
        """Failures in a row, by a percept's subject."""
        self.deaths: Counter[str] = Counter()
        """By kind, the steps onto it that were fatal, less those that were not."""

    @abstractmethod
    def decode(self, observation: Observation, before: AnyScene, action: int | None) -> AnyScene: ...

    @abstractmethod
    def percepts(self, scene: AnyScene) -> Sequence[Percept[Term]]: ...

    @abstractmethod
    def lessons(self, before: AnyScene, action: int, after: AnyScene) -> Sequence[Lesson[Term]]: ...

    @abstractmethod
    def vocabulary(self) -> Iterable[Term]: ...

    def searches(self, scene: AnyScene) -> Sequence[Percept[Term]]:
        """The questions about what is out of view, for when there is nothing to do about what is in view."""
        return ()

    def changes(self, before: AnyScene, action: int | None, after: AnyScene) -> Sequence[Term]:
        """The beliefs that only lessons hold, and not the next question. With no step, there is no `action`."""
        return ()

    def lessons_may_omit(self, condition: Sequence[Term]) -> bool:
        """Whether these events of a given rule can hold without being a condition of any lesson."""
        return len(condition) > 1

    def rule_fault(self, rule: RuleParts) -> str | None:
        """Why ONA could never act on a given rule in these terms."""
        return None


class CustomEncoder(Encoder):
    """A user's `Perception`. Its strings are parsed here, and nowhere else."""

    def __init__(self, perception: Perception) -> None:
        super().__init__()
        self._perception = perception
        self.has_vocabulary = hasattr(perception, "vocabulary")
        self.names_states = isinstance(perception, Labels)

    def decode(self, observation: Observation, before: AnyScene, action: int | None) -> AnyScene:
        return self._perception.decode(observation, before, action)

    def percepts(self, scene: AnyScene) -> Sequence[Percept[Term]]:
        percepts = []
        for percept in self._perception.percepts(scene):
            beliefs = _terms("A Percept's beliefs", percept.beliefs)
            approach = None if percept.approach is None else _term(percept.approach)
            percepts.append(Percept(beliefs, percept.subject, approach, percept.touches))
        return percepts

    def lessons(self, before: AnyScene, action: int, after: AnyScene) -> Sequence[Lesson[Term]]:
        what = "A Lesson's before and after"
        return [
            Lesson(_terms(what, lesson.before), _terms(what, lesson.after), lesson.decisive, lesson.exact)
            for lesson in self._perception.lessons(before, action, after)
        ]

    def vocabulary(self) -> Iterable[Term]:
        return map(_term, getattr(self._perception, "vocabulary", list)())


def _terms(what: str, texts: Iterable[str]) -> tuple[Term, ...]:
    if isinstance(texts, str):
        raise TypeError(f"{what} are tuples of terms, not one string: write ({texts!r},) with the comma.")
    return tuple(map(_term, texts))


@memoized
def _term(text: str) -> Term:
    return text if isinstance(text, Term) else parse_term(text, "The belief")
