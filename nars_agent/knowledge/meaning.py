"""What a sentence says about objects, in whichever of the likely spellings it is written."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from nars_agent.perceptions.descriptions import Fact
from nars_agent.perceptions.words import ANYTHING, NOTHING, PLAIN, STATUS, Situation, Words
from nars_agent.terms import Atom, Compound, Sentence, Term, atom, has_variable, is_variable

_SELF = "SELF"


@dataclass
class Meaning:
    """Of some events."""

    kinds: set[str] = field(default_factory=set)
    """Classes too."""
    contexts: set[str] = field(default_factory=set)
    status: set[str] = field(default_factory=set)
    places: list[str] = field(default_factory=list)
    others: list[Term] = field(default_factory=list)
    """Goals, and whatever is not understood."""

    def add(self, other: Meaning) -> None:
        self.kinds |= other.kinds
        self.contexts |= other.contexts
        self.status |= other.status
        self.places += [place for place in other.places if place not in self.places]
        self.others += other.others

    @property
    def situation(self) -> Situation:
        return Situation(min(self.kinds, default=ANYTHING), frozenset(self.contexts), frozenset(self.status))


class Lexicon:
    """The words of a world, and the classes that the given sentences add to them."""

    def __init__(self, words: Words, sentences: Iterable[Sentence], goals: Collection[str], places: set[str]) -> None:
        self._goals = goals
        self._places = places
        self._kinds = {atom(kind): kind for kind in words.kinds}
        self._contexts = {atom(name): name for name in (*words.contexts, PLAIN)} if words.contexts else {}
        self._statuses = {atom(name): name for name in (*words.statuses, NOTHING)} if words.statuses else {}
        self.classes: set[str] = set()
        # A word is a class once a kind belongs to it, however many facts lie between.
        sentences = list(sentences)
        while new := {fact.group for one in sentences for fact in self.facts(one)} - self.classes - set(words.kinds):
            self.classes |= new

    def facts(self, sentence: Sentence) -> list[Fact]:
        """Empty unless the sentence puts objects of this world into a class, or likens them."""
        match sentence.term:
            case Compound("-->", (member, group)) if not sentence.tense:
                pairs = [(member, group)]
            case Compound("==>", (Compound("-->", (anyone, member)), Compound("-->", (same, group)))) if (
                anyone == same and has_variable(anyone)
            ):
                pairs = [(member, group)]
            case Compound("<->", (one, other)) if not sentence.tense:
                pairs = [(one, other), (other, one)]
            case _:
                pairs = []
        found = []
        for members, groups in pairs:
            for member_word in _words_in(members):
                named = self._name(member_word)
                if named and named.kinds | named.contexts:
                    # Braces hold the name of a kind, so an unknown one in there is a slip, and no new class.
                    names_kinds = str(groups).startswith("{")
                    new = [word for word in _words_in(groups) if self._can_be_a_group(word, names_kinds)]
                    found += [Fact(named.situation, self._kinds.get(g, g), sentence.frequency > 0.5) for g in new]
        return found

    def read(self, events: Iterable[Term]) -> Meaning:
        meaning = Meaning()
        for event in events:
            meaning.add(self._event(event) or Meaning(others=[event]))
        return meaning

    def _can_be_a_group(self, word: str, names_kinds: bool) -> bool:
        if names_kinds:
            return word in self._kinds
        is_taken = word in (*self._contexts, *self._goals, ANYTHING) or f"[{word}]" in self._places
        return not is_taken and "." not in word and word[0] not in "$#?^"

    def _event(self, event: Term) -> Meaning | None:
        match event:
            case Atom(word) if word not in self._goals and not is_variable(event):
                return self._word(word)
            case Compound("{", (Atom(word),)):
                return self._name(word)
            case Compound("[", (Atom(word),)) if not is_variable(Atom(word)):
                return self._word(word) or Meaning(places=[str(event)])
            case Compound("-->", (subject, predicate)):
                meaning = self._subject(subject)
                said = self._event(predicate)
                if meaning and said:
                    # `<{plum} --> fruit>` beside `<{plum} --> [reached]>` adds nothing to `{plum}`.
                    said.kinds = set() if meaning.kinds else said.kinds
                    meaning.add(said)
                    return meaning
        return None

    def _subject(self, subject: Term) -> Meaning | None:
        words = _words_in(subject)
        if len(words) != 1:
            return None
        return Meaning() if words[0] == _SELF else self._name(words[0])

    def _word(self, word: str) -> Meaning | None:
        """`has.wood.stone`, `holds_wood`, `near_water`, `blue.near_water` or `fruit`."""
        first, *rest = word.split(".")
        if first == STATUS and rest and all(name in self._statuses for name in rest):
            return Meaning(status={self._statuses[name] for name in rest})
        if all(name in self._contexts for name in (first, *rest)):
            return Meaning(contexts={self._contexts[name] for name in (first, *rest)})
        if named := self._name(word):
            return named
        held = word.removeprefix("holds_").removeprefix(f"{STATUS}_")
        return Meaning(status={self._statuses[held]}) if held in self._statuses else None

    def _name(self, word: str) -> Meaning | None:
        """A kind, a class, `it` or a variable, and then contexts in any order."""
        first, *rest = word.split(".")
        if not all(name in self._contexts for name in rest):
            return None
        contexts = {self._contexts[name] for name in rest}
        if first in self._kinds or first in self.classes:
            return Meaning({self._kinds.get(first, first)}, contexts)
        return Meaning(contexts=contexts) if first == ANYTHING or is_variable(Atom(first)) else None


def _words_in(term: Term) -> list[str]:
    """Of a word, or of a set of words."""
    match term:
        case Atom(word):
            return [word]
        case Compound("{" | "[", parts) if all(isinstance(part, Atom) for part in parts):
            return [str(part) for part in parts]
    return []
