"""The words for an object and for what the agent has, and which of them background knowledge lets the agent say.

Words are such as `blue.near_water` and `has.key`. ONA acts on the best rule that promises its goal, even if another
rule denies that. So an exception works by omission. If `{blue}` pays except near water, a blue berry near water is not
called `{blue}`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice
from typing import NamedTuple

from berry_gym import Scene, Sighting
from nars_agent.narsese import Atom, Term, atom, substitute

STATUS = "has"
NOTHING = "nothing"
"""The one status of an agent that has no other."""
PLAIN = "plain"
"""The one context of an object that has no other."""
ANYTHING = "it"
"""The name of any object, whatever its kind."""
EXCEPTED = "excepted"
"""Is added to the name of an object that would otherwise meet the condition of a rule which does not hold for it."""
LIKE = "like"
"""Kinds that are alike form a class, `like.apple`, which is named after the first of them."""
_MAX_SUBSETS = 1024  # Sets of contexts, or of items, in a vocabulary.


class Name(NamedTuple):
    """What an object is called: a kind or a class, in some contexts."""

    kind: str
    contexts: frozenset[str] = frozenset()
    excepted: bool = False


class ObjectState(NamedTuple):
    """An object, and what the agent has. In knowledge, `kind` may be a class and the sets mean "at least these"."""

    kind: str
    contexts: frozenset[str] = frozenset()
    status: frozenset[str] = frozenset()

    @property
    def name(self) -> Name:
        return Name(self.kind, self.contexts)


@dataclass
class Words:
    """Makes words from an env's names, and remembers what each stands for."""

    kinds: tuple[str, ...] = ()
    contexts: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    one_context: bool = False
    meanings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names behind each word that has been made."""
    _full_words: dict[Term, Term] = field(default_factory=dict)  # By the digests that stand for them.
    _spelled_out: dict[Term, Term] = field(default_factory=dict)

    def word(self, *names: str) -> Atom:
        word = atom(*names)
        if word not in self.meanings:
            self.define(word, names)
        return word

    def define(self, word: Atom, names: tuple[str, ...]) -> None:
        self.meanings[word] = names
        full = Atom(".".join(names))
        if word != full and all(atom(name) == name for name in names):
            self._full_words[word] = full
            self._spelled_out.clear()

    def spell_out(self, term: Term) -> Term:
        """Put back each word that ONA knows by a digest, as it keeps only 31 characters."""
        if not self._full_words:
            return term
        if term not in self._spelled_out:
            self._spelled_out[term] = substitute(term, self._full_words)
        return self._spelled_out[term]

    def of(self, name: Name) -> Atom:
        parts = [name.kind] if name.kind in self.kinds else name.kind.split(".")  # A class is Narsese already.
        return self.word(*parts, *sorted(name.contexts), *([EXCEPTED] if name.excepted else []))

    def status(self, held: Collection[str]) -> tuple[Term, ...]:
        """The one word for all that is held. No word if that is nothing."""
        return (self.word(STATUS, *sorted(held)),) if held else ()

    def held(self, scene: Scene) -> frozenset[str]:
        if not self.statuses:
            return frozenset()
        return frozenset({*scene.items, *scene.timers, *scene.appeared, *scene.flags} or [NOTHING])

    def state(self, seen: Sighting, held: frozenset[str]) -> ObjectState:
        contexts = frozenset(seen.contexts or [PLAIN]) if self.contexts else frozenset()
        return ObjectState(seen.kind, contexts, held)

    def is_possible(self, state: ObjectState) -> bool:
        contexts_clash = len(state.contexts) > 1 and (self.one_context or PLAIN in state.contexts)
        statuses_clash = len(state.status) > 1 and NOTHING in state.status
        return not (contexts_clash or statuses_clash)

    def every_name(self) -> Iterator[Name]:
        for kind in self.kinds:
            yield Name(kind)
            for contexts in subsets(self.contexts) if self.contexts else ():
                if len(contexts) == 1 or not self.one_context:
                    yield Name(kind, contexts or frozenset([PLAIN]))

    def every_status(self) -> Iterator[Term]:
        for held in subsets(self.statuses) if self.statuses else ():
            yield from self.status(held or [NOTHING])


class Claim(NamedTuple):
    """What a given rule says, and of which states."""

    about: ObjectState
    effect: tuple[Term | None, Term] | None = None
    """The operation and the result. None where knowledge only mentions the state, which must then be said."""
    promises: bool = True
    """False for a rule that denies the result."""


class Fact(NamedTuple):
    """That `member` is one of `group`, which is a class, or a kind that it is like."""

    member: ObjectState
    group: str
    holds: bool = True


class Description(NamedTuple):
    """What background knowledge says about one object."""

    given: tuple[Name, ...]
    """The names under which given rules promise something of the object."""
    withheld: tuple[Name, ...]
    """Names that are true of it and not said, since a more specific rule denies the promise."""
    classes: tuple[str, ...]
    """The classes under which ONA learns about it too."""
    is_avoided: bool
    """Whether the given rules only warn of it."""


@dataclass
class Background:
    """The facts and rules that the agent has been told about the objects of its world."""

    kinds: Sequence[str] = ()
    facts: Sequence[Fact] = ()
    claims: Sequence[Claim] = ()
    untranslated: Sequence[Term] = ()
    """The events in the conditions of rules that are left as they were written."""

    def __bool__(self) -> bool:
        return bool(self.facts or self.claims)

    def describe(self, state: ObjectState) -> Description:
        fitting = [claim for claim in self.claims if self._fits(state, claim.about)]
        in_force = [claim for claim in fitting if not self._is_overruled(claim, fitting, state.kind)]
        promising = [claim for claim in fitting if claim.promises and (claim.effect or claim.about.kind != ANYTHING)]
        barred = [claim.about for claim in promising if self._is_overruled(claim, in_force, state.kind)]
        warned = any(not claim.promises for claim in in_force)
        return Description(
            given=tuple(dict.fromkeys(claim.about.name for claim in promising if claim.about not in barred)),
            withheld=tuple(about.name for about in barred),
            classes=() if warned else self.classes(state),
            is_avoided=warned and not any(claim.promises and claim.effect for claim in in_force),
        )

    def classes(self, state: ObjectState) -> tuple[str, ...]:
        groups = self._groups(state)
        classes = [group for group in groups if group not in self.kinds]
        likenesses = [f"{LIKE}.{group}" for group in groups if group in self.kinds and self._is_prototype(group)]
        return (*classes, *likenesses)

    def _is_prototype(self, kind: str) -> bool:
        """Whether some kind is like this one. Of kinds that are like each other, only the first is."""
        followers = [other for other in self.kinds if other != kind and kind in self._groups(ObjectState(other))]
        mutual = [other for other in followers if other in self._groups(ObjectState(kind))]
        return bool(followers) and all(kind < other for other in mutual)

    def _groups(self, state: ObjectState) -> list[str]:
        """The object's kind, and each group that the facts put it in, however many steps away."""
        facts = [fact for fact in self.facts if fact.member.contexts <= state.contexts]
        found = [state.kind]
        refused: set[str] = set()
        for name in found:
            said_of_it = [fact for fact in facts if fact.member.kind in (name, ANYTHING)]
            refused.update(fact.group for fact in said_of_it if not fact.holds)
            for fact in said_of_it:
                if fact.group not in found and fact.group not in refused:
                    found.append(fact.group)
        return found

    def _fits(self, state: ObjectState, pattern: ObjectState) -> bool:
        return (
            pattern.contexts <= state.contexts
            and pattern.status <= state.status
            and (pattern.kind == ANYTHING or pattern.kind in self._groups(state))
        )

    def _is_overruled(self, claim: Claim, others: Iterable[Claim], kind: str) -> bool:
        opposed = (other for other in others if other.effect == claim.effect and other.promises != claim.promises)
        return any(self._is_more_specific(other.about, claim.about, kind) for other in opposed)

    def _is_more_specific(self, one: ObjectState, other: ObjectState, kind: str) -> bool:
        narrower = self._implies(one, other)
        wider = self._implies(other, one)
        if narrower != wider:
            return narrower
        if narrower:  # They fit the same objects.
            return one.kind == kind != other.kind
        return one.contexts | one.status > other.contexts | other.status

    def _implies(self, one: ObjectState, other: ObjectState) -> bool:
        return all(self._fits(member, other) for member in self._members(one))

    def _members(self, pattern: ObjectState) -> Iterator[ObjectState]:
        """The minimal states that fit the pattern."""
        for kind in self.kinds:
            for contexts in {frozenset(), *(fact.member.contexts for fact in self.facts)}:
                member = ObjectState(kind, pattern.contexts | contexts, pattern.status)
                if self._fits(member, pattern):
                    yield member


def subsets(names: Sequence[str]) -> Iterator[frozenset[str]]:
    """The first subsets of the names, smallest first."""
    every = chain.from_iterable(combinations(names, size) for size in range(len(names) + 1))
    return map(frozenset, islice(every, _MAX_SUBSETS))
