"""The words for an object and for what the agent has, such as `{blue.near_water}` and `has.key`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from berry_gym import Scene, Sighting
from nars_agent.perceptions.body import Body
from nars_agent.terms import atom

STATUS = "has"
NOTHING = "nothing"
"""The one status of an agent that has no other."""
PLAIN = "plain"
"""The one context of an object that has no other."""
ANYTHING = "it"
"""The name of any object, whatever its kind."""
EXCEPTED = "excepted"
"""Is added to the name of an object that would otherwise meet the condition of a rule which does not hold for it."""
_LISTED = 1024  # Sets of contexts, or of items, in a vocabulary.
_SHORTENED = re.compile(r"[\w.]+-[0-9a-f]{10}\b")


class Situation(NamedTuple):
    """An object, and what the agent has. In knowledge, `kind` may be a class and the sets mean "at least these"."""

    kind: str
    contexts: frozenset[str] = frozenset()
    status: frozenset[str] = frozenset()

    @property
    def name(self) -> Name:
        return Name(self.kind, self.contexts)


class Name(NamedTuple):
    """What an object is called: a kind or a class, in some contexts."""

    kind: str
    contexts: frozenset[str] = frozenset()
    excepted: bool = False


class Words:
    def __init__(self, body: Body, families: Collection[str]) -> None:
        self.kinds = body.kinds
        self.contexts = body.contexts if "contexts" in families else ()
        self.statuses = body.status if "status" in families else ()
        self._one_context = body.one_context
        self.meanings: dict[str, tuple[str, ...]] = {}
        """The names behind each word that has been made."""

    def word(self, *names: str) -> str:
        word = atom(*names)
        self.meanings[word] = names
        return word

    def of(self, name: Name) -> str:
        parts = [name.kind] if name.kind in self.kinds else name.kind.split(".")  # A class is Narsese already.
        return self.word(*parts, *sorted(name.contexts), *([EXCEPTED] if name.excepted else []))

    def status(self, held: Collection[str]) -> tuple[str, ...]:
        """No word, or one."""
        return (self.word(STATUS, *sorted(held)),) if held else ()

    def held(self, scene: Scene) -> frozenset[str]:
        if not self.statuses:
            return frozenset()
        return frozenset({*scene.items, *scene.timers, *scene.appeared, *scene.flags} or [NOTHING])

    def situation(self, seen: Sighting, held: frozenset[str]) -> Situation:
        contexts = frozenset(seen.contexts or [PLAIN]) if self.contexts else frozenset()
        return Situation(seen.kind, contexts, held)

    def can_hold(self, situation: Situation) -> bool:
        alone = self._one_context or PLAIN in situation.contexts
        return not (alone and len(situation.contexts) > 1) and not (situation.status > {NOTHING})

    def every_name(self) -> Iterator[Name]:
        for kind in self.kinds:
            yield Name(kind)
            for contexts in subsets(self.contexts) if self.contexts else ():
                if len(contexts) == 1 or not self._one_context:
                    yield Name(kind, contexts or frozenset([PLAIN]))

    def every_status(self) -> Iterator[str]:
        for held in subsets(self.statuses) if self.statuses else ():
            yield from self.status(held or [NOTHING])

    def spelled_out(self, text: str) -> str:
        """ONA keeps 31 characters of a word, so it knows a longer one by a digest. This puts the word back."""
        return _SHORTENED.sub(self._spelling, text)

    def _spelling(self, word: re.Match[str]) -> str:
        names = self.meanings.get(word[0], ())
        return ".".join(names) if names and all(atom(name) == name for name in names) else word[0]


def subsets(names: Sequence[str]) -> Iterator[frozenset[str]]:
    """Smallest first."""
    every = chain.from_iterable(combinations(names, size) for size in range(len(names) + 1))
    return map(frozenset, islice(every, _LISTED))
