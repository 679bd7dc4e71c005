"""Puts knowledge into the words of a preset that speaks of one object at a time.

A `Lexicon` reads what a sentence says about objects, in whichever of the likely spellings it is written. A
`Translation` then writes that in the preset's terms.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from nars_agent import narsese
from nars_agent.knowledge.sources import Line
from nars_agent.narsese import SEQUENCE_LENGTH, Atom, Compound, Sentence, Term, atom, is_compound, is_variable
from nars_agent.perceptions.objects import FACING, REACHED, ObjectEncoder
from nars_agent.perceptions.words import ANYTHING, NOTHING, PLAIN, STATUS, Background, Claim, Fact, Name, ObjectState


class Translation:
    """The given lines in a preset's terms, and what they say about objects."""

    def __init__(self, lines: Sequence[Line], encoder: ObjectEncoder, goals: Collection[Term]) -> None:
        self._encoder = encoder
        self._lexicon = Lexicon(encoder, [line.sentence for line in lines], goals)
        self._goals = goals
        self._evidence: dict[tuple[Claim, tuple[Term, ...]], float] = {}  # For a rule, less that against.
        self._facts: list[Fact] = []
        self._fact_terms: list[Term] = []
        self._claims: list[Claim] = []
        self._untranslated: list[Term] = []
        self.lines: list[Line] = []
        """What ONA is given. That leaves out facts about classes, which it would spend its cycles on combining."""
        self.faults: list[str] = []
        """A message for each rule that can never apply."""
        self.warnings: list[str] = []
        for line in lines:
            self._add(line)
        self.lines += self._implied_rules()
        self.background = Background(encoder.grid.kinds, self._facts, self._claims, self._untranslated)

    def question(self, line: Line) -> Term:
        """A question about a rule, in the words in which that rule would have been given."""
        term = self._rule(self._from_manual(line)[0])
        if any(word.startswith("?") for word in narsese.atoms(line.sentence.term)):
            return narsese.substitute(term, {narsese.instance(atom(ANYTHING)): Atom("?what")})
        return term

    def vocabulary(self) -> set[Term]:
        """The terms that hold for the sake of this knowledge, beyond the preset's own vocabulary."""
        terms = {*self._fact_terms, *(self._encoder.term(Name(group)) for group in self._lexicon.classes)}
        places = self._encoder.places()
        for about in {claim.about for claim in self._claims}:
            terms.update(event for place in places for event in self._encoder.events(about.name, place))
            terms.update(self._encoder.words.status(about.status))
        return terms

    def _add(self, line: Line) -> None:
        if facts := self._lexicon.facts(line.sentence):
            self._facts += facts
            self._fact_terms.append(line.sentence.term)
            return
        for one in self._from_manual(line.with_term(_class_rule(line.sentence.term))):
            if one.sentence.is_rule:
                self.lines.append(one.with_term(self._rule(one)))
            else:
                self._mention(one.sentence.term)
                self.lines.append(one)

    def _from_manual(self, line: Line) -> list[Line]:
        return [line.with_term(term) for term in self._encoder.from_manual(line.sentence.term)]

    def _rule(self, line: Line) -> Term:
        written = line.sentence.term
        events, operation, result = parts = narsese.split_rule(written)
        if self._encoder.leaves_untranslated(parts):
            self._untranslated += events
            return written
        condition = self._lexicon.read(events)
        effect = self._lexicon.read([result])
        if fault := self._fault(written, condition):
            self.faults.append(f"{line.where} {fault}.")
            return written
        operation = narsese.operator(operation) if operation else None  # Its argument can only repeat the object.
        grid = self._encoder.grid
        if operation and grid.acts_in_front and condition.kinds.isdisjoint(grid.walkable):
            in_front = self._encoder.IN_FRONT_PLACE
            condition.places = [in_front if place in (FACING, REACHED) else place for place in condition.places]
        if effect.places and not (condition.kinds or condition.contexts):
            self._mention(written)
            return written  # A rule about walking, which holds for any object.
        if not (operation or condition.places or condition.status or condition.others):
            if not narsese.has_variable(written):
                self.faults.append(f"{line.where} has no operation, and no place such as [reached] to walk to.")
            return written
        if effect.places and not effect.kinds:
            effect.kinds = condition.kinds
            effect.contexts = condition.contexts
        if effect.status or (effect.places and self._encoder.PLACES_NAME_THE_OBJECT):
            result = self._events(effect)[-1]
        self._claim(Claim(condition.state, effect=(operation, result)), condition.places, line)
        self._mention(result)
        return narsese.join_rule(self._events(condition), operation, result)

    def _fault(self, rule: Term, condition: Meaning) -> str | None:
        events, operation, _ = narsese.split_rule(rule)
        if not events or any(map(narsese.operator, events)):
            return "needs a condition first, and then its operation"
        if any(is_compound(part, "!") for part in narsese.subterms(rule)):
            return "has a negation, which the agent never says. Write a rule that holds with {0.0 0.99}"
        if len(condition.kinds) > 1 or len(condition.places) > 1:
            return "needs two objects or places at once, and the agent speaks of one"
        if not self._encoder.words.is_possible(condition.state):
            return "joins words that exclude each other, which the agent never says"
        for word in narsese.atoms(operation) if operation else ():
            is_the_object = is_variable(word) or self._lexicon.read([word]).kinds & condition.kinds
            if not (is_the_object or word == "SELF" or narsese.operator(word)):
                return f"gives its operation the argument {word}, and the agent's operations take none. Remove it"
        return None

    def _claim(self, claim: Claim, places: list[Term], line: Line) -> None:
        """Rules that differ only in their truth values are one rule to ONA, which adds up their evidence."""
        sentence = line.sentence
        key = (claim, tuple(places))
        evidence = (sentence.frequency - 0.5) * sentence.confidence / (1 - sentence.confidence)
        if key in self._evidence:
            self._claims.remove(claim._replace(promises=self._evidence[key] > 0))
            if (evidence > 0) != (self._evidence[key] > 0):
                self.warnings.append(f"{line.where} contradicts an earlier rule, and the more confident one holds.")
        self._evidence[key] = self._evidence.get(key, 0) + evidence
        self._claims.append(claim._replace(promises=self._evidence[key] > 0))

    def _events(self, meaning: Meaning) -> list[Term]:
        """The events in the order in which ONA pursues them: goals, what the agent has, the object, and its place."""
        about = meaning.state
        events = [*meaning.others, *self._encoder.words.status(about.status)]
        is_named = about.kind != ANYTHING or about.contexts
        if not (is_named or meaning.places):
            return events
        of_object = self._encoder.events(about.name, meaning.places[0] if meaning.places else None)
        # Even a rule about any object names it if it can, so that an exception has a name to leave unsaid.
        has_room = len(events) + len(of_object) <= SEQUENCE_LENGTH
        is_understood = all(other in self._goals for other in meaning.others)
        if is_named or (has_room and is_understood):
            return events + of_object
        return events + of_object[-1:]

    def _mention(self, term: Term) -> None:
        """Have the preset say the names and statuses in a term that is left as it was written."""
        for part in narsese.subterms(term):
            meaning = self._lexicon.read([part])
            if meaning.status or (meaning.kinds and is_compound(part, "{")):
                self._claims.append(Claim(meaning.state))

    def _implied_rules(self) -> Iterator[Line]:
        """The linking rules that are needed where given rules lead to items.

        They are `(has.stone &/ has.wood) =/> has.stone.wood`, in each order, and `has.sword =/> GOT_SWORD`.
        """
        words = self._encoder.words

        def has(*items: str) -> Term:
            return words.status(items)[0]

        results = {narsese.split_rule(line.sentence.term).result for line in self.lines if line.sentence.is_rule}
        implied = []
        for status in dict.fromkeys(claim.about.status for claim in self._claims):
            gained = [item for item in status if has(item) in results]
            if gained and 1 < len(status) <= SEQUENCE_LENGTH and has(*status) not in results:
                implied += [(items, has(*status)) for items in permutations(sorted(status))]
        for item in words.statuses:
            goal = Atom(f"GOT_{item.upper()}")
            if has(item) in results and goal in self._goals:
                implied.append(((item,), goal))
        for items, result in implied:
            self._claims += [Claim(ObjectState(ANYTHING, status=frozenset([item]))) for item in items]
            yield Line("The knowledge", Sentence(narsese.join_rule([has(item) for item in items], None, result)))


@dataclass
class Meaning:
    """What some events say about an object and about what the agent has."""

    kinds: set[str] = field(default_factory=set)
    """Kinds and classes."""
    contexts: set[str] = field(default_factory=set)
    status: set[str] = field(default_factory=set)
    places: list[Term] = field(default_factory=list)
    others: list[Term] = field(default_factory=list)
    """Goals, and whatever is not understood."""

    def add(self, other: Meaning) -> None:
        self.kinds |= other.kinds
        self.contexts |= other.contexts
        self.status |= other.status
        self.places += [place for place in other.places if place not in self.places]
        self.others += other.others

    @property
    def state(self) -> ObjectState:
        return ObjectState(min(self.kinds, default=ANYTHING), frozenset(self.contexts), frozenset(self.status))


class Lexicon:
    """The words of a world, and the classes that the given sentences add to them."""

    def __init__(self, encoder: ObjectEncoder, sentences: Sequence[Sentence], goals: Collection[Term]) -> None:
        words = encoder.words
        self._goals = goals
        self._places = encoder.places()
        self._kinds = _by_word(words.kinds)
        self._contexts = _by_word([*words.contexts, PLAIN] if words.contexts else [])
        self._statuses = _by_word([*words.statuses, NOTHING] if words.statuses else [])
        self.classes: set[str] = set()
        # A word is a class once a kind belongs to it, however many facts lie between.
        while new := {fact.group for one in sentences for fact in self.facts(one)} - self.classes - set(words.kinds):
            self.classes |= new

    def facts(self, sentence: Sentence) -> list[Fact]:
        """The facts in a sentence that puts objects of this world into a class, or likens them. Or none."""
        facts = []
        for members, groups in _memberships(sentence):
            # Braces hold the name of a kind, so an unknown one in there is a typo, and not a new class.
            if is_compound(groups, "{"):
                names = [self._kinds[word] for word in _words_in(groups) if word in self._kinds]
            else:
                names = [self._kinds.get(word, str(word)) for word in _words_in(groups) if self._can_be_a_class(word)]
            for member in map(self._name, _words_in(members)):
                if member and (member.kinds or member.contexts):
                    facts += [Fact(member.state, name, holds=sentence.frequency > 0.5) for name in names]
        return facts

    def read(self, events: Iterable[Term]) -> Meaning:
        meaning = Meaning()
        for event in events:
            meaning.add(self._event(event) or Meaning(others=[event]))
        return meaning

    def _can_be_a_class(self, word: Atom) -> bool:
        is_taken = word in (*self._contexts, *self._goals, ANYTHING) or Compound("[", (word,)) in self._places
        return not (is_taken or "." in word or is_variable(word) or narsese.operator(word))

    def _event(self, event: Term) -> Meaning | None:
        match event:
            case Atom(word) if word not in self._goals and not is_variable(event):
                return self._word(word)
            case Compound("{", (Atom(word),)):
                return self._name(word)
            case Compound("[", (Atom(word),)) if not is_variable(word):
                return self._word(word) or Meaning(places=[event])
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
        return Meaning() if words[0] == "SELF" else self._name(words[0])

    def _word(self, word: str) -> Meaning | None:
        """Read `has.wood.stone`, `holds_wood`, `near_water`, `blue.near_water` or `fruit`."""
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
        """Read a kind, a class, `it` or a variable, and then contexts in any order."""
        first, *rest = word.split(".")
        if not all(name in self._contexts for name in rest):
            return None
        contexts = {self._contexts[name] for name in rest}
        if first in self._kinds or first in self.classes:
            return Meaning({self._kinds.get(first, first)}, contexts)
        return Meaning(contexts=contexts) if first == ANYTHING or is_variable(Atom(first)) else None


def _by_word(names: Iterable[str]) -> dict[str, str]:
    return {atom(name): name for name in names}


def _memberships(sentence: Sentence) -> list[tuple[Term, Term]]:
    """Each pair of members and groups that the sentence states."""
    match sentence.term:
        case Compound("-->", (member, group)) if not sentence.tense:
            return [(member, group)]
        case Compound("<->", (one, other)) if not sentence.tense:
            return [(one, other), (other, one)]
        case Compound("==>", (Compound("-->", (anyone, member)), Compound("-->", (same, group)))):
            return [(member, group)] if anyone == same and narsese.has_variable(anyone) else []
    return []


def _words_in(term: Term) -> list[Atom]:
    """The words of a term that is one word, or a set of words."""
    match term:
        case Atom():
            return [term]
        case Compound("{" | "[", parts) if all(isinstance(part, Atom) for part in parts):
            return narsese.atoms(term)
    return []


def _class_rule(term: Term) -> Term:
    """`<<$x --> fruit> ==> <(a &/ ^op) =/> b>>` becomes `<((<$x --> fruit> &/ a) &/ ^op) =/> b>`."""
    match term:
        case Compound("==>", (Compound("-->", _) as membership, Compound("=/>", _) as rule)):
            events, operation, result = narsese.split_rule(rule)
            return narsese.join_rule([membership, *events], operation, result)
    return term
