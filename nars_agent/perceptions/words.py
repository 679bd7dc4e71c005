"""The words for an object and for what the agent has, such as `{blue.near_water}` and `has.key`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from berry_gym import Scene, Sighting
from nars_agent.narsese import atom
from nars_agent.perceptions.body import Body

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


# Which of the things that the agent has been told apply to an object.
#
# ONA acts on the best rule that promises its goal, and no other rule can veto that. So an exception works by what is
# left unsaid: an object is not called by a name under which a rule promises what a more specific rule denies.

LIKE = "like"
"""Kinds that are alike form a class, `like.apple`, which is named after the first of them."""


class Claim(NamedTuple):
    """What a given rule says, and of which situations."""

    about: Situation
    effect: str | None = None
    """Its operation and its result. None where knowledge only mentions the situation, which must then be said."""
    promises: bool = True
    """False for a rule that denies the result."""


class Fact(NamedTuple):
    """`member` is one of `group`, which is a class, or a kind that it is like."""

    member: Situation
    group: str
    holds: bool = True


class Description(NamedTuple):
    given: tuple[Name, ...] = ()
    """The names under which given rules promise something of the object."""
    withheld: tuple[Name, ...] = ()
    """Those that are true of it and not said, since a more specific rule denies the promise."""
    classes: tuple[str, ...] = ()
    """Under which ONA learns about it too."""
    shunned: bool = False
    """Whether the given rules only warn of it."""


class Lore:
    """The facts and rules that the agent has been told about the objects of its world."""

    def __init__(self, kinds: Sequence[str] = (), facts: Iterable[Fact] = (), claims: Iterable[Claim] = ()) -> None:
        self._kinds = kinds
        self._facts = list(facts)
        self.claims = list(claims)

    def __bool__(self) -> bool:
        return bool(self._facts or self.claims)

    def describe(self, situation: Situation) -> Description:
        fitting = [claim for claim in self.claims if self._fits(situation, claim.about)]
        standing = [claim for claim in fitting if not self._overruled(claim, fitting, situation.kind)]
        promising = [claim for claim in fitting if claim.promises and (claim.effect or claim.about.kind != ANYTHING)]
        barred = [claim.about for claim in promising if self._overruled(claim, standing, situation.kind)]
        warned = any(not claim.promises for claim in standing)
        return Description(
            given=tuple(dict.fromkeys(claim.about.name for claim in promising if claim.about not in barred)),
            withheld=tuple(about.name for about in barred),
            classes=() if warned else self.classes(situation),
            shunned=warned and not any(claim.promises and claim.effect for claim in standing),
        )

    def classes(self, situation: Situation) -> tuple[str, ...]:
        groups = self._groups(situation)
        classes = [group for group in groups if group not in self._kinds]
        likenesses = [f"{LIKE}.{group}" for group in groups if group in self._kinds and self._is_a_model(group)]
        return (*classes, *likenesses)

    def _is_a_model(self, kind: str) -> bool:
        """Whether some kind is like this one. Of kinds that are like each other, only the first is."""
        followers = [other for other in self._kinds if other != kind and kind in self._groups(Situation(other))]
        mutual = [other for other in followers if other in self._groups(Situation(kind))]
        return bool(followers) and all(kind < other for other in mutual)

    def _groups(self, situation: Situation) -> list[str]:
        """Its kind, and all that the facts make it, however many steps away."""
        facts = [fact for fact in self._facts if fact.member.contexts <= situation.contexts]
        found = [situation.kind]
        refused: set[str] = set()
        for name in found:
            said_of_it = [fact for fact in facts if fact.member.kind in (name, ANYTHING)]
            refused.update(fact.group for fact in said_of_it if not fact.holds)
            for fact in said_of_it:
                if fact.group not in found and fact.group not in refused:
                    found.append(fact.group)
        return found

    def _fits(self, situation: Situation, pattern: Situation) -> bool:
        return (
            pattern.contexts <= situation.contexts
            and pattern.status <= situation.status
            and (pattern.kind == ANYTHING or pattern.kind in self._groups(situation))
        )

    def _overruled(self, claim: Claim, rivals: Iterable[Claim], kind: str) -> bool:
        opposed = (rival for rival in rivals if rival.effect == claim.effect and rival.promises != claim.promises)
        return any(self._is_more_specific(rival.about, claim.about, kind) for rival in opposed)

    def _is_more_specific(self, one: Situation, other: Situation, kind: str) -> bool:
        narrower = self._implies(one, other)
        wider = self._implies(other, one)
        if narrower != wider:
            return narrower
        if narrower:  # They fit the same objects.
            return one.kind == kind != other.kind
        return one.contexts | one.status > other.contexts | other.status

    def _implies(self, one: Situation, other: Situation) -> bool:
        return all(self._fits(member, other) for member in self._members(one))

    def _members(self, pattern: Situation) -> Iterator[Situation]:
        """The leanest situations that fit the pattern."""
        for kind in self._kinds:
            for contexts in {frozenset(), *(fact.member.contexts for fact in self._facts)}:
                member = Situation(kind, pattern.contexts | contexts, pattern.status)
                if self._fits(member, pattern):
                    yield member
