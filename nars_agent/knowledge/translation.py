"""Puts knowledge into the words of a perception that speaks of one object at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

from nars_agent.knowledge import manual
from nars_agent.knowledge.meaning import Lexicon, Meaning
from nars_agent.knowledge.reading import Line
from nars_agent.parser import SEQUENCE_LENGTH, parse_term
from nars_agent.perceptions.descriptions import Claim, Fact, Lore
from nars_agent.perceptions.focus import Focus
from nars_agent.perceptions.minigrid import MINIGRID
from nars_agent.perceptions.objects import OneAtATime
from nars_agent.perceptions.words import ANYTHING, Name, Situation
from nars_agent.terms import (
    Atom,
    Compound,
    Sentence,
    Term,
    has_variable,
    is_rule,
    join_rule,
    operator,
    split_rule,
    subterms,
)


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
        return manual.for_default(line, self._seeing.places()) if isinstance(self._seeing, Focus) else [line]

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
