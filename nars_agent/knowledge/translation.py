"""Puts knowledge into the words of a perception that speaks of one object at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from nars_agent.knowledge import manual
from nars_agent.knowledge.meaning import Lexicon, Meaning
from nars_agent.knowledge.reading import Line
from nars_agent.parser import SEQUENCE_LENGTH, parse_term
from nars_agent.perceptions.descriptions import Claim, Fact, Lore
from nars_agent.perceptions.focus import Focus
from nars_agent.perceptions.objects import OneAtATime
from nars_agent.perceptions.words import ANYTHING, Situation
from nars_agent.terms import Compound, Sentence, Term, has_variable, is_rule, join_rule, split_rule, subterms


class Translation:
    def __init__(self, lines: Sequence[Line], seeing: OneAtATime, goals: Collection[str]) -> None:
        self._seeing = seeing
        self._lexicon = Lexicon(seeing.words, [line.sentence for line in lines], goals)
        self._facts: list[Fact] = []
        self._claims: list[Claim] = []
        self.lines: list[Line] = []
        """For ONA. Facts about classes are not among them: it would spend its cycles on combining those."""
        self.problems: list[str] = []
        self._written_facts: list[str] = []
        for line in lines:
            self._add(line)
        self.lines += self._bridges()
        self.lore = Lore(seeing.body.kinds, self._facts, self._claims)

    def question(self, line: Line) -> Term:
        """A question about a rule, in the words in which that rule would have been given."""
        return self._rule(self._in_preset(line)[0])

    def vocabulary(self) -> set[str]:
        """What holds for the sake of this knowledge, beyond the perception's own vocabulary."""
        terms = set(self._written_facts)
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
        return manual.for_default(line) if isinstance(self._seeing, Focus) else [line]

    def _rule(self, line: Line) -> Term:
        written = line.sentence.term
        events, operation, result = split_rule(written)
        condition = self._lexicon.read(events)
        outcome = self._lexicon.read([result])
        if len(condition.kinds) > 1 or len(condition.places) > 1:
            self.problems.append(f"{line.where} needs two objects or places at once, and the agent speaks of one.")
            return written
        if not self._seeing.words.can_hold(condition.situation):
            self.problems.append(f"{line.where} joins words that exclude each other, which the agent never says.")
            return written
        if outcome.places and not (condition.kinds or condition.contexts):
            self._mention(written)
            return written  # A rule about walking, which holds for any object.
        if not (operation or condition.places or condition.status or condition.others):
            if not has_variable(written):
                self.problems.append(f"{line.where} has no operation, and no place such as [reached] to walk to.")
            return written
        if outcome.places and not outcome.kinds:
            outcome.kinds = condition.kinds
            outcome.contexts = condition.contexts
        if outcome.status or (outcome.places and not isinstance(self._seeing, Focus)):
            result = self._events(outcome)[-1]
        self._claims.append(Claim(condition.situation, f"{operation} {result}", line.sentence.frequency > 0.5))
        self._mention(result)
        return join_rule(self._events(condition), operation, result)

    def _events(self, meaning: Meaning) -> list[Term]:
        """In the order in which ONA pursues them: goals, what the agent has, the object, and its place."""
        about = meaning.situation
        said = [*self._seeing.words.status(about.status)]
        is_named = about.kind != ANYTHING or about.contexts
        if is_named or meaning.places:
            events = self._seeing.at(about.name, meaning.places[0] if meaning.places else None)
            # Even a rule about any object names it, so that an exception has a name to leave unsaid.
            has_room = len(meaning.others) + len(said) + len(events) <= SEQUENCE_LENGTH
            said += events if is_named or has_room else events[-1:]
        return [*meaning.others, *map(parse_term, said)]

    def _mention(self, term: Term) -> None:
        """Have the perception say the names and statuses in a term that is left as it was written."""
        for part in subterms(term):
            meaning = self._lexicon.read([part])
            if meaning.status or (meaning.kinds and isinstance(part, Compound) and part.connector == "{"):
                self._claims.append(Claim(meaning.situation))

    def _bridges(self) -> Iterator[Line]:
        """`(has.stone &/ has.wood) =/> has.stone.wood`, where the rules give each item and need them together."""
        words = self._seeing.words
        results = {str(split_rule(line.sentence.term)[2]) for line in self.lines if is_rule(line.sentence)}
        for status in dict.fromkeys(claim.about.status for claim in list(self._claims)):
            items = [words.status([item])[0] for item in sorted(status)]
            if 1 < len(items) <= SEQUENCE_LENGTH and results & set(items) and words.status(status)[0] not in results:
                self._claims += [Claim(Situation(ANYTHING, status=frozenset([item]))) for item in status]
                rule = join_rule([parse_term(item) for item in items], None, parse_term(words.status(status)[0]))
                yield Line("The knowledge", Sentence(rule))


def _class_rule(sentence: Sentence) -> Sentence:
    """`<<$x --> fruit> ==> <(a &/ ^op) =/> b>>` becomes `<((<$x --> fruit> &/ a) &/ ^op) =/> b>`."""
    match sentence.term:
        case Compound("==>", (Compound("-->", _) as membership, Compound("=/>", _) as rule)):
            events, operation, result = split_rule(rule)
            return replace(sentence, term=join_rule([membership, *events], operation, result))
    return sentence
