"""Puts knowledge into the words of a perception that speaks of one object at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

from nars_agent.knowledge import sources
from nars_agent.knowledge.sources import Line
from nars_agent.narsese import (
    SEQUENCE_LENGTH,
    Atom,
    Compound,
    Sentence,
    Term,
    atom,
    has_variable,
    is_rule,
    is_variable,
    join_rule,
    operator,
    parse_term,
    split_rule,
    subterms,
)
from nars_agent.perceptions.body import MINIGRID
from nars_agent.perceptions.objects import Focus, OneAtATime
from nars_agent.perceptions.words import ANYTHING, NOTHING, PLAIN, STATUS, Claim, Fact, Lore, Name, Situation, Words

# What a sentence says about objects, in whichever of the likely spellings it is written.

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


class Translation:
    def __init__(self, lines: Sequence[Line], seeing: OneAtATime, goals: Collection[str]) -> None:
        self._seeing = seeing
        self._lexicon = Lexicon(seeing.words, [line.sentence for line in lines], goals, seeing.places())
        self._goals = goals
        self._evidence: dict[tuple[Claim, tuple[str, ...]], float] = {}  # For a rule, less that against.
        self._facts: list[Fact] = []
        self._claims: list[Claim] = []
        self.lines: list[Line] = []
        """For ONA. Facts about classes are not among them: it would spend its cycles on combining those."""
        self.faults: list[str] = []
        """Rules that can never apply."""
        self.problems: list[str] = []
        self._written_facts: list[str] = []
        for line in lines:
            self._add(line)
        self.lines += self._bridges()
        self.lore = Lore(seeing.body.kinds, self._facts, self._claims)

    def question(self, line: Line) -> Term:
        """A question about a rule, in the words in which that rule would have been given."""
        term = self._rule(self._in_preset(line)[0])
        asks_what = any(str(part).startswith("?") for part in subterms(line.sentence.term))
        return parse_term(str(term).replace(f"{{{ANYTHING}}}", "?what")) if asks_what else term

    def vocabulary(self) -> set[str]:
        """What holds for the sake of this knowledge, beyond the perception's own vocabulary."""
        terms = {*self._written_facts, *(self._seeing.term(Name(group)) for group in self._lexicon.classes)}
        for about in {claim.about for claim in self._claims}:
            terms.update(event for place in self._seeing.places() for event in self._seeing.at(about.name, place))
            terms.update(self._seeing.words.status(about.status))
        return terms

    def _add(self, line: Line) -> None:
        if facts := self._lexicon.facts(line.sentence):
            self._facts += facts
            self._written_facts.append(str(line.sentence.term))
            return
        for where, sentence in self._in_preset(Line(line.where, _class_rule(line.sentence))):
            if is_rule(sentence):
                sentence = replace(sentence, term=self._rule(Line(where, sentence)))
            else:
                self._mention(sentence.term)
            self.lines.append(Line(where, sentence))

    def _in_preset(self, line: Line) -> list[Line]:
        return sources.for_default(line, self._seeing.places()) if isinstance(self._seeing, Focus) else [line]

    def _rule(self, line: Line) -> Term:
        written = line.sentence.term
        events, operation, result = split_rule(written)
        condition = self._lexicon.read(events)
        outcome = self._lexicon.read([result])
        if fault := self._fault(written, condition):
            self.faults.append(f"{line.where} {fault}.")
            return written
        operation = Atom(operator(operation) or "") if operation else None  # Ours take no arguments.
        if operation and self._seeing.body is MINIGRID and not condition.kinds & set(MINIGRID.things):
            at_hand = "[facing]" if isinstance(self._seeing, Focus) else "[reached]"
            condition.places = [at_hand if place in ("[facing]", "[reached]") else place for place in condition.places]
        if outcome.places and not (condition.kinds or condition.contexts):
            self._mention(written)
            return written  # A rule about walking, which holds for any object.
        if not (operation or condition.places or condition.status or condition.others):
            if not has_variable(written):
                self.faults.append(f"{line.where} has no operation, and no place such as [reached] to walk to.")
            return written
        if outcome.places and not outcome.kinds:
            outcome.kinds = condition.kinds
            outcome.contexts = condition.contexts
        if outcome.status or (outcome.places and not isinstance(self._seeing, Focus)):
            result = self._events(outcome)[-1]
        self._claim(Claim(condition.situation, f"{operation} {result}"), condition.places, line)
        self._mention(result)
        return join_rule(self._events(condition), operation, result)

    def _fault(self, rule: Term, condition: Meaning) -> str | None:
        events, _, _ = split_rule(rule)
        if not events or any(map(operator, events)):
            return "needs a condition first, and then its operation"
        if any(isinstance(part, Compound) and part.connector == "!" for part in subterms(rule)):
            return "has a negation, which the agent never says. Write a rule that holds with {0.0 0.99}"
        if len(condition.kinds) > 1 or len(condition.places) > 1:
            return "needs two objects or places at once, and the agent speaks of one"
        if not self._seeing.words.can_hold(condition.situation):
            return "joins words that exclude each other, which the agent never says"
        return None

    def _claim(self, claim: Claim, places: list[str], line: Line) -> None:
        """Rules that differ only in their truth values are one rule to ONA, which adds up their evidence."""
        sentence = line.sentence
        key = (claim, tuple(places))
        evidence = (sentence.frequency - 0.5) * sentence.confidence / (1 - sentence.confidence)
        if key in self._evidence:
            self._claims.remove(claim._replace(promises=self._evidence[key] > 0))
            if (evidence > 0) != (self._evidence[key] > 0):
                self.problems.append(f"{line.where} contradicts an earlier rule, and the more confident one holds.")
        self._evidence[key] = self._evidence.get(key, 0) + evidence
        self._claims.append(claim._replace(promises=self._evidence[key] > 0))

    def _events(self, meaning: Meaning) -> list[Term]:
        """In the order in which ONA pursues them: goals, what the agent has, the object, and its place."""
        about = meaning.situation
        said = [*self._seeing.words.status(about.status)]
        is_named = about.kind != ANYTHING or about.contexts
        if is_named or meaning.places:
            events = self._seeing.at(about.name, meaning.places[0] if meaning.places else None)
            # Even a rule about any object names it, so that an exception has a name to leave unsaid.
            has_room = len(meaning.others) + len(said) + len(events) <= SEQUENCE_LENGTH
            is_understood = all(str(other) in self._goals for other in meaning.others)
            is_alone = isinstance(self._seeing, Focus) and not is_named and not (has_room and is_understood)
            said += events[-1:] if is_alone else events
        return [*meaning.others, *map(parse_term, said)]

    def _mention(self, term: Term) -> None:
        """Have the perception say the names and statuses in a term that is left as it was written."""
        for part in subterms(term):
            meaning = self._lexicon.read([part])
            if meaning.status or (meaning.kinds and isinstance(part, Compound) and part.connector == "{"):
                self._claims.append(Claim(meaning.situation))

    def _bridges(self) -> Iterator[Line]:
        """The rules that go without saying, where given rules lead to items.

        They are `(has.stone &/ has.wood) =/> has.stone.wood`, in each order, and `has.sword =/> GOT_SWORD`.
        """
        words = self._seeing.words
        results = {str(split_rule(line.sentence.term)[2]) for line in self.lines if is_rule(line.sentence)}
        bridges = []
        for status in dict.fromkeys(claim.about.status for claim in self._claims):
            gained = [item for item in status if words.status([item])[0] in results]
            if gained and 1 < len(status) <= SEQUENCE_LENGTH and words.status(status)[0] not in results:
                bridges += [(items, words.status(status)[0]) for items in permutations(sorted(status))]
        for item in words.statuses:
            if words.status([item])[0] in results and (goal := f"GOT_{item.upper()}") in self._goals:
                bridges.append(((item,), goal))
        for items, result in bridges:
            self._claims += [Claim(Situation(ANYTHING, status=frozenset([item]))) for item in items]
            events = [parse_term(words.status([item])[0]) for item in items]
            yield Line("The knowledge", Sentence(join_rule(events, None, parse_term(result))))


def _class_rule(sentence: Sentence) -> Sentence:
    """`<<$x --> fruit> ==> <(a &/ ^op) =/> b>>` becomes `<((<$x --> fruit> &/ a) &/ ^op) =/> b>`."""
    match sentence.term:
        case Compound("==>", (Compound("-->", _) as membership, Compound("=/>", _) as rule)):
            events, operation, result = split_rule(rule)
            return replace(sentence, term=join_rule([membership, *events], operation, result))
    return sentence
