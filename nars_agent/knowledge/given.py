"""All that an agent has been told, as its reasoner holds it."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

from nars_agent.dialogue import Answer, Reasoning, Report
from nars_agent.knowledge import sources
from nars_agent.knowledge.sources import Line
from nars_agent.knowledge.translation import Translation
from nars_agent.narsese import (
    ATOM_LENGTH,
    Atom,
    Compound,
    NarseseError,
    Sentence,
    is_rule,
    normal_form,
    parse,
    parse_term,
    renamed,
    sequence,
    split_rule,
    subterms,
)
from nars_agent.perceptions.body import MINIGRID
from nars_agent.perceptions.narca import Narca, Panorama
from nars_agent.perceptions.objects import OneAtATime
from nars_agent.perceptions.protocol import Perception
from nars_agent.perceptions.words import Lore, Name, Situation

# Brings a class that is told in mid-run level with one that was known from the start.

_NAME = re.compile(r"(\{[^{}]+\})")


def generalised(rules: Iterable[Sentence], seeing: OneAtATime, earlier: Lore) -> list[Sentence]:
    """Each rule about a kind, said again of each class that the kind has joined since the `earlier` knowledge.

    ONA adds up their evidence, as it would have if the class had been named in those lessons.
    """
    renamings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in seeing.words.every_name():
        situation = Situation(name.kind, name.contexts)
        for group in seeing.lore.classes(situation):
            if group not in earlier.classes(situation):
                renamings[name.kind, group][seeing.term(name)] = seeing.term(Name(group, name.contexts))
    found = []
    for rule, renaming in product(rules, renamings.values()):
        text = "".join(renaming.get(piece, piece) for piece in _NAME.split(str(rule.term)))
        if text != str(rule.term):
            found.append(replace(rule, term=parse_term(text)))
    return found


class KnowledgeWarning(UserWarning):
    """A sentence that is kept, and has no effect in this world or until more is told."""


class Knowledge:
    def __init__(self, seeing: Perception, preset: str, goals: Collection[str], operations: Collection[str]) -> None:
        self._seeing = seeing
        self._preset = preset
        self._goals = goals
        self._operations = operations
        self.written: list[Line] = []
        self.sentences: list[Sentence] = []
        """What the reasoner is given."""
        self.conditions: set[str] = set()
        """Those of given rules that no lesson need hold: sequences, and statements about a more general name."""
        self._conjunctions: dict[str, frozenset[str]] = {}
        self._rules: dict[str, Sentence] = {}  # By normal form, each with the truth value that it was last seen with.
        self._links: dict[tuple[str, str], list[str]] = {}  # Their normal forms, by condition and result.
        self._withdrawn: set[str] = set()  # Put into other words by a later fact. ONA keeps the old ones, idle.
        self._problems: list[str] = []

    def add(self, lines: Sequence[Line], stacklevel: int, is_saved: bool = False) -> list[Sentence]:
        """Returns the sentences that are new to the reasoner. After an error the knowledge is as it was.

        A rule that can never apply is refused, unless it `is_saved`: a saved agent opens with all that it was told.
        """
        if not lines:
            return []
        written = [*self.written, *lines]
        seeing = self._seeing
        if isinstance(seeing, OneAtATime | Panorama):
            sources.refuse_other_presets(lines, self._preset, seeing.body.kinds, "labels" in seeing.families)
        # A new fact can give a meaning to an earlier rule, so all is translated again.
        translation = Translation(written, seeing, self._goals) if isinstance(seeing, OneAtATime) else None
        fitted = [self._checked(line) for line in (translation.lines if translation else written)]
        self.facts(lines)  # Refuses now what `ask` could not pass on later.
        faults = list(self._find_faults(fitted, translation))
        for fault in faults:
            if not is_saved and fault not in self._problems:
                raise NarseseError(fault)
        problems = list(dict.fromkeys([*faults, *self._find_problems(fitted, translation)]))
        for problem in problems:
            if problem not in self._problems:
                warnings.warn(problem, KnowledgeWarning, stacklevel=stacklevel + 1)
        self._problems = problems
        self.written = written
        if translation and isinstance(seeing, OneAtATime):
            seeing.hear(translation.lore)
        new = [line.sentence for line in fitted]
        for sentence in self.sentences:
            if sentence in new:
                new.remove(sentence)
            elif is_rule(sentence):
                self._withdrawn.add(normal_form(sentence.term))
        self.sentences = [line.sentence for line in fitted]
        for rule in filter(is_rule, new):
            self._keep(rule)
        return new

    def question(self, line: Line) -> Sentence:
        if is_rule(line.sentence) and isinstance(self._seeing, OneAtATime):
            term = Translation(self.written, self._seeing, self._goals).question(line)
            line = Line(line.where, replace(line.sentence, term=term))
        return self._as_fact(line)

    def facts(self, lines: Iterable[Line]) -> list[Sentence]:
        """The sentences that are no rules."""
        return [self._as_fact(line) for line in lines if not is_rule(line.sentence)]

    def has_rule(self, rule: str) -> bool:
        return bool(self._rules) and _normal_form(rule) in self._rules

    def with_conjunctions(self, beliefs: tuple[str, ...]) -> tuple[str, ...]:
        """ONA matches a condition of several events only to an event of that very term, so it is told those too."""
        met = (term for term, events in self._conjunctions.items() if term not in beliefs and events <= set(beliefs))
        return (*beliefs, *met)

    def restore(self, reasoner: Reasoning, report: Report) -> None:
        """Put back a given rule that has fallen out of ONA's table, once experience bears on it.

        Evidence only adds to confidence. So a rule with less than before is a new one, made from the report alone.
        """
        for link in product(report.before, (*report.after, *report.denied)):
            for key in self._links.get(link, ()):
                kept = self._rules[key]
                held = reasoner.query(Sentence(kept.term, "?"))
                if held is None or held.confidence < kept.confidence:
                    reasoner.believe([kept])
                else:
                    self._rules[key] = replace(kept, truth=(held.frequency, held.confidence))

    def among(self, rules: Iterable[Sentence]) -> list[Sentence]:
        """The reasoner's rules, and the given ones that it has dropped."""
        rules = list(rules)
        held = {normal_form(rule.term) for rule in rules}
        rules += [rule for key, rule in self._rules.items() if key not in held]
        return [rule for rule in rules if normal_form(rule.term) not in self._withdrawn]

    def dropped(self, question: Sentence) -> Answer | None:
        """A given rule, for when the reasoner no longer holds it."""
        rule = self._rules.get(normal_form(question.term))
        return Answer(str(rule.term), rule.frequency, rule.confidence) if rule else None

    def revised_as(self, rules: Iterable[Sentence]) -> None:
        """Take the truth values of the given rules from those of a saved agent."""
        for rule in rules:
            if normal_form(rule.term) in self._rules:
                self._rules[normal_form(rule.term)] = rule

    def _as_fact(self, line: Line) -> Sentence:
        """To ONA, `plum` and `{plum}` would be two things."""
        sentence = self._shortened(line)
        match sentence.term:
            case Compound("-->" | "<->" as copula, parts) if isinstance(self._seeing, OneAtATime):
                kinds = self._seeing.body.kinds
                braced = tuple(Compound("{", (part,)) if str(part) in kinds else part for part in parts)
                return replace(sentence, term=Compound(copula, braced))
        return sentence

    def _shortened(self, line: Line) -> Sentence:
        """With a digest for each dotted word that is too long for ONA."""
        term = line.sentence.term
        if isinstance(self._seeing, OneAtATime):
            long = [part.name for part in subterms(term) if isinstance(part, Atom) and len(part.name) > ATOM_LENGTH]
            term = renamed(term, {word: self._seeing.words.word(*word.split(".")) for word in long if "." in word})
        return parse(str(replace(line.sentence, term=term)), line.where)

    def _checked(self, line: Line) -> Line:
        sentence = line.sentence
        # With no delay, ONA would keep a rule apart from its experience of the same. The manual's presets leave
        # a rule as it is written.
        if is_rule(sentence) and not isinstance(self._seeing, Panorama):
            sentence = replace(sentence, delay=sentence.delay or 1)
        return Line(line.where, self._shortened(Line(line.where, sentence)))

    def _keep(self, rule: Sentence) -> None:
        key = normal_form(rule.term)
        self._withdrawn.discard(key)
        self._rules[key] = replace(rule, truth=(rule.frequency, rule.confidence), delay=rule.delay or 0)
        events, operation, result = split_rule(rule.term)
        if events and rule.delay:  # One with no delay is never merged with experience.
            self._links.setdefault((str(sequence(*events)), str(result)), []).append(key)
        if operation and len(events) > 1:
            self._conjunctions[str(sequence(*events))] = frozenset(map(str, events))
        if operation and (len(events) > 1 or (events and isinstance(self._seeing, Narca))):
            self.conditions.add(str(sequence(*events)))

    def _find_faults(self, fitted: list[Line], translation: Translation | None) -> Iterator[str]:
        """Rules that no world and no further knowledge could make ONA act on."""
        if translation:
            yield from translation.faults
        if isinstance(self._seeing, Narca):
            yield from sources.acting_on_closer(fitted)
        yield from sources.unmatched_variables(fitted)

    def _find_problems(self, fitted: list[Line], translation: Translation | None) -> Iterator[str]:
        seeing = self._seeing
        lists_its_terms = hasattr(seeing, "vocabulary")
        vocabulary = {*self._goals, *self._operations, *getattr(seeing, "vocabulary", list)()}
        if translation and isinstance(seeing, OneAtATime):
            yield from translation.problems
            vocabulary |= translation.vocabulary()
            yield from sources.idle_sentences(
                fitted, () if isinstance(seeing, Narca) else vocabulary, seeing.body.kinds
            )
            if seeing.body is MINIGRID:
                yield from sources.idle_reaching(fitted, set(MINIGRID.kinds) - set(MINIGRID.things))
        labels = isinstance(seeing, Panorama) and "labels" in seeing.families
        yield from sources.unheard_terms(fitted, vocabulary, lists_its_terms, labels)
        yield from sources.crowded_tables(fitted)


@lru_cache(maxsize=4096)
def _normal_form(term: str) -> str:
    return normal_form(parse_term(term))
