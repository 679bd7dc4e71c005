"""Background knowledge: all that an agent has been told, in the form in which its reasoner holds it.

docs/reference/nars-knowledge.md shows the usual forms. These spellings are accepted too:

- An object and its place as two events: `({red} &/ [reached])`. The default preset translates NARCA's
  `<{red} --> [reached]>` into this form. A rule about moving then holds for every object.
- Contexts in any order, or as events of their own: `[near_water]`, `<{blue} --> [near_water]>`, `{it.near_water}`.
- Items and running timers: `(has.wood &/ has.stone)`, `holds_wood`, `has.nothing`.
- Classes: `<{apple pear} --> fruit>.`, `<{blue.near_water} --> poison>.`, or a denial: `<{sloe} --> food>. {0.0 0.9}`.
- A rule for a class: `<<$x --> fruit> ==> <(<$x --> [reached]> &/ ^use) =/> GOT_REWARD>>.`
- In MiniGrid, `[reached]` and `[facing]` before an operation both mean the cell in front.

A file may have a byte-order mark and any line ends.

One rule is more specific than another if everything that fits the first also fits the second. Failing that, it is more
specific if it asks for the other's contexts and items, and more. Of two rules that differ only in their truth values,
the more confident one holds. The veto cannot resolve given exceptions, since it follows the surest rule.

The adapter does the following with knowledge:

- It adds linking rules, which `explain` lists as given. Rules that give `has.wood` and `has.stone` lead on to a rule
  that needs both, for up to three items. A rule that gives `has.sword` serves a goal named `GOT_SWORD`.
- It puts kinds that are alike into a class, such as `like.apple`. When a class is told in mid-run, what ONA has learned
  about the members is told again about the class.
- It calls an object by its full name, such as `{blue.near_water}`, if a given rule warns of the object or promises
  something of it in a context. Such an object is not put to the veto. If an overruled rule has the object's own name as
  its condition, the name gets the ending `.excepted`.
- It keeps a copy of each given rule, since ONA holds only 20 rules for a result and an operation. The copy is listed
  and saved, and is given back to ONA when experience bears on it. An exception holds even while ONA has dropped it.
  A rule that promises a result has no effect while 20 stronger rules fill the table.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from nars_agent import narsese
from nars_agent.knowledge import sources
from nars_agent.knowledge.sources import Line
from nars_agent.knowledge.translation import Translation
from nars_agent.narsese import ATOM_LENGTH, Compound, NarseseError, Sentence, Term, normal_form
from nars_agent.perceptions import Encoder
from nars_agent.perceptions.objects import ObjectEncoder
from nars_agent.perceptions.words import Background, Name, ObjectState
from nars_agent.reasoner import Answer, Reasoner, Report


class KnowledgeWarning(UserWarning):
    """A sentence that the agent was told is kept, but has no effect in this world, or none until more is told."""


class Knowledge:
    """The given sentences: checked, put into the encoder's terms, and kept even if ONA drops them."""

    def __init__(self, encoder: Encoder, preset: str, goals: Collection[Term], operations: Collection[Term]) -> None:
        self._encoder = encoder
        self._objects = encoder if isinstance(encoder, ObjectEncoder) else None  # Only for these is it translated.
        self._preset = preset
        self._goals = goals
        self._operations = operations
        self.written: list[Line] = []
        self.sentences: list[Sentence] = []
        """What the reasoner is given."""
        self.background = Background()
        self.conditions: set[Term] = set()
        """The conditions of given rules that lessons may omit."""
        self._sequences: dict[Term, frozenset[Term]] = {}  # The events in each condition that has several.
        self._rules: dict[Term, Sentence] = {}  # By normal form, each with the truth value that it was last seen with.
        self._links: dict[tuple[Term, Term], list[Term]] = {}  # Their normal forms, by condition and result.
        self._withdrawn: set[Term] = set()  # Put into other words by a later fact. ONA keeps the old ones, idle.
        self._warned: list[str] = []

    def add(self, lines: Sequence[Line], is_saved: bool = False) -> list[Sentence]:
        """Add the lines, and return the sentences that are new to the reasoner. After an error nothing has changed.

        A rule that can never apply is refused, unless it `is_saved`: a saved agent opens with all that it was told.
        """
        if not lines:
            return []
        written = [*self.written, *lines]
        sources.refuse_other_presets(lines, self._encoder, self._preset)
        # A new fact can give a meaning to an earlier rule, so all is translated again.
        translation = Translation(written, self._objects, self._goals) if self._objects else None
        ready = [self._for_reasoner(line) for line in (translation.lines if translation else written)]
        self._facts_among(lines)  # Refuses now what `ask` could not pass on later.
        faults = [*(translation.faults if translation else ()), *sources.unusable_rules(ready, self._encoder)]
        for fault in faults:
            if not is_saved and fault not in self._warned:
                raise NarseseError(fault)
        messages = list(dict.fromkeys([*faults, *self._warnings(ready, translation)]))
        for message in messages:
            if message not in self._warned:
                warnings.warn(message, KnowledgeWarning, stacklevel=3)
        self._warned = messages
        self.written = written
        if translation and self._objects:
            self.background = translation.background
            self._objects.set_background(self.background)
        return self._replace_sentences([line.sentence for line in ready])

    def generalise(self, rules: Iterable[Sentence], earlier: Background) -> list[Sentence]:
        """Each learned rule about a kind, said again of each class that the kind has joined since `earlier`.

        ONA adds up their evidence, as it would have if the class had been named in those lessons.
        """
        assert self._objects is not None
        renamings: dict[tuple[str, str], dict[Term, Term]] = defaultdict(dict)
        for name in self._objects.words.every_name():
            state = ObjectState(name.kind, name.contexts)
            for group in self.background.classes(state):
                if group not in earlier.classes(state):
                    class_term = self._objects.term(Name(group, name.contexts))
                    renamings[name.kind, group][self._objects.term(name)] = class_term
        general = []
        for rule, renaming in product(rules, renamings.values()):
            term = narsese.substitute(rule.term, renaming)
            if term != rule.term and not self.has_rule(rule.term):
                general.append(replace(rule, term=term))
        return general

    def question(self, line: Line) -> Sentence:
        """A user's question, in the reasoner's words."""
        if line.sentence.is_rule and self._objects:
            line = line.with_term(Translation(self.written, self._objects, self._goals).question(line))
        return self._as_fact(line)

    def facts(self) -> list[Sentence]:
        """The given sentences that are no rules."""
        return self._facts_among(self.written)

    def has_rule(self, rule: Term) -> bool:
        return bool(self._rules) and normal_form(rule) in self._rules

    def with_sequences(self, beliefs: tuple[Term, ...]) -> tuple[Term, ...]:
        """The beliefs, and each given condition of several events that they meet.

        ONA matches such a condition only to an event of that very term.
        """
        met = (term for term, events in self._sequences.items() if term not in beliefs and events <= set(beliefs))
        return (*beliefs, *met)

    def restore(self, reasoner: Reasoner, report: Report) -> None:
        """Put back a given rule that has fallen out of ONA's table, once experience bears on it.

        Evidence only adds to confidence. So a rule with less than before is a new one, made from the report alone.
        """
        for link in product(report.before, (*report.after, *report.denied)) if self._links else ():
            for key in self._links.get(link, ()):
                kept = self._rules[key]
                held = reasoner.query(Sentence(kept.term, "?"))
                if held is None or held.confidence < kept.confidence:
                    reasoner.believe([kept])
                else:
                    self._rules[key] = replace(kept, truth=(held.frequency, held.confidence))

    def with_dropped(self, rules: Sequence[Sentence]) -> list[Sentence]:
        """The reasoner's rules, and the given ones that it has dropped."""
        held = {normal_form(rule.term) for rule in rules}
        dropped = [rule for key, rule in self._rules.items() if key not in held]
        return [rule for rule in (*rules, *dropped) if normal_form(rule.term) not in self._withdrawn]

    def look_up(self, question: Sentence) -> Answer | None:
        """A given rule, for when the reasoner no longer holds it."""
        rule = self._rules.get(normal_form(question.term))
        return Answer(rule.term, rule.frequency, rule.confidence) if rule else None

    def load(self, rules: Sequence[Sentence]) -> list[Sentence]:
        """Take the given rules' truth values from a saved agent's rules. Returns all that its reasoner is to hold."""
        saved = {normal_form(rule.term): rule for rule in rules}
        self._rules.update({key: rule for key, rule in saved.items() if key in self._rules})
        return [*(sentence for sentence in self.sentences if normal_form(sentence.term) not in saved), *rules]

    def _facts_among(self, lines: Iterable[Line]) -> list[Sentence]:
        return [self._as_fact(line) for line in lines if not line.sentence.is_rule]

    def _as_fact(self, line: Line) -> Sentence:
        """The sentence with each kind in braces. To ONA, `plum` and `{plum}` would be two things."""
        sentence = self._shortened(line)
        match sentence.term:
            case Compound("-->" | "<->" as copula, parts):
                kinds = self._encoder.words.kinds
                braced = tuple(narsese.instance(part) if part in kinds else part for part in parts)
                return replace(sentence, term=Compound(copula, braced))
        return sentence

    def _for_reasoner(self, line: Line) -> Line:
        # With no delay, ONA would keep a rule apart from its experience of the same.
        if line.sentence.is_rule:
            line = Line(line.where, replace(line.sentence, delay=line.sentence.delay or 1))
        return Line(line.where, self._shortened(line))

    def _shortened(self, line: Line) -> Sentence:
        """The sentence with a digest for each dotted word that is too long for ONA, checked against ONA's limits."""
        if self._objects:
            term = line.sentence.term
            long = [word for word in narsese.atoms(term) if len(word) > ATOM_LENGTH and "." in word]
            digests: dict[Term, Term] = {word: self._objects.words.word(*word.split(".")) for word in long}
            line = line.with_term(narsese.substitute(term, digests))
        return narsese.parse(str(line.sentence), line.where)

    def _warnings(self, lines: Sequence[Line], translation: Translation | None) -> Iterator[str]:
        vocabulary = {*self._goals, *self._operations, *self._encoder.vocabulary()}
        if translation and self._objects:
            grid = self._objects.grid
            yield from translation.warnings
            vocabulary |= translation.vocabulary()
            premises = vocabulary if self._objects.compares_statements else ()
            yield from sources.idle_sentences(lines, premises, grid.kinds)
            if grid.acts_in_front:
                yield from sources.idle_reaching(lines, obstacles=set(grid.kinds) - set(grid.walkable))
        yield from sources.unknown_terms(lines, vocabulary, self._encoder)
        yield from sources.crowded_tables(lines)

    def _replace_sentences(self, sentences: list[Sentence]) -> list[Sentence]:
        """Hold these from now on, and return the new ones."""
        new = list(sentences)
        for old in self.sentences:
            if old in new:
                new.remove(old)
            elif old.is_rule:
                self._withdrawn.add(normal_form(old.term))
        self.sentences = sentences
        for sentence in new:
            if sentence.is_rule:
                self._keep(sentence)
        return new

    def _keep(self, rule: Sentence) -> None:
        key = normal_form(rule.term)
        self._withdrawn.discard(key)
        self._rules[key] = replace(rule, truth=(rule.frequency, rule.confidence), delay=rule.delay or 0)
        events, operation, result = narsese.split_rule(rule.term)
        if not events:
            return
        condition = narsese.sequence(*events)
        if rule.delay:  # One with no delay is never merged with experience.
            self._links.setdefault((condition, result), []).append(key)
        if operation and len(events) > 1:
            self._sequences[condition] = frozenset(events)
        if operation and self._encoder.lessons_may_omit(events):
            self.conditions.add(condition)
