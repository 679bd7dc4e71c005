"""A control for ONA: the same adapter over a table of counts, with a search back from the goal."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TextIO

from nars_agent import narsese
from nars_agent.agent import NarsAgent
from nars_agent.narsese import Atom, Compound, Sentence, Term, memoized
from nars_agent.reasoner import (
    AVOID_CONFIDENCE,
    SEEK_CONFIDENCE,
    Answer,
    Decision,
    Question,
    Reasoner,
    Report,
    VetoQuestion,
)

HORIZON = 3.0
"""Confidence is n / (n + HORIZON), about as in ONA."""
_ANY_OBJECT = narsese.instance(Atom("$1"))


class CountingAgent(NarsAgent):
    """A control for `nars`: the same adapter and settings, with a table of counts in ONA's place.

    The table searches back from the goal, and vetoes by ONA's formula.
    It starts no process, and its transcript stays empty. Its `ask` looks a sentence up, and infers nothing.
    """

    _REASONER_NAME = "the table"
    _TABLE_SIZE = math.inf

    def stats(self) -> dict[str, float]:
        """Statistics of the actions so far.

        Returns:
            Those of `NarsAgent.stats`, with `table_share` in place of `ona_share`.
        """
        return {name.replace("ona_share", "table_share"): value for name, value in super().stats().items()}

    def _new_reasoner(self, transcript: TextIO | None = None, for_facts: bool = False) -> Reasoner:
        return CountTable()


@dataclass
class _Count:
    successes: float = 0
    total: float = 0

    @property
    def frequency(self) -> float:
        return self.successes / self.total

    @property
    def confidence(self) -> float:
        return min(self.total / (self.total + HORIZON), 0.99)


class CountTable:
    """A `Reasoner` that counts how often each result followed each condition and operation."""

    def __init__(self) -> None:
        self._table: dict[Term, dict[tuple[Term, Term | None], _Count]] = defaultdict(lambda: defaultdict(_Count))
        """By result, and then by condition and operation."""
        self._facts: dict[Term, Sentence] = {}
        self.versions: dict[str, str] = {}

    def ask(self, question: Question, ticks: int) -> Decision | None:
        """The first operation of the shortest chain of rules that ends in a goal, and of those the likeliest."""
        wanted = dict.fromkeys(question.goals, 1.0)
        seen: set[Term] = set()
        while wanted:
            seen.update(wanted)
            decisions = []
            subgoals: dict[Term, float] = {}
            for goal, goal_value in wanted.items():
                for condition, operation, count in self._ways_to(goal):
                    value = goal_value * count.frequency * count.confidence
                    missing = [event for event in narsese.steps(condition) if event not in question.beliefs]
                    if missing and missing[0] not in seen:
                        subgoals[missing[0]] = max(value, subgoals.get(missing[0], 0))
                    elif operation and not missing:
                        rule = _rule(condition, operation, goal)
                        decisions.append(Decision(operation, rule, count.frequency, count.confidence, 0.5 + value / 2))
            if decisions:
                return max(decisions, key=lambda decision: decision.desire)
            wanted = subgoals
        return None

    def ask_veto(self, question: VetoQuestion) -> Decision | None:
        """As in ONA, the surest of an operation's rules decides for or against it."""
        against: dict[Term, float] = defaultdict(float)
        promises = []
        for goal in (*question.wanted, *question.avoided):
            is_wanted = goal in question.wanted
            for (condition, operation), count in self._table.get(goal, {}).items():
                if operation is None or condition not in question.beliefs:
                    continue
                frequency = count.frequency
                goal_confidence = SEEK_CONFIDENCE if is_wanted else AVOID_CONFIDENCE
                sureness = goal_confidence * count.confidence * frequency * max(frequency, 1 - frequency)
                if is_wanted and frequency > 0.5:
                    rule = _rule(condition, operation, goal)
                    promises.append(
                        (sureness, Decision(operation, rule, frequency, count.confidence, 0.5 + sureness / 2))
                    )
                elif is_wanted or frequency > 0.5:
                    against[operation] = max(against[operation], sureness)
        allowed = [decision for sureness, decision in promises if sureness > against[decision.operation]]
        return max(allowed, key=lambda decision: decision.desire, default=None)

    def tell(self, report: Report) -> None:
        for condition in report.before:
            for result in (*report.after, *report.denied):
                self._add(condition, report.operation, result, frequency=result in report.after, weight=1)

    def believe(self, sentences: Iterable[Sentence]) -> None:
        for sentence in sentences:
            if not sentence.is_rule:
                self._facts[sentence.term] = sentence
                continue
            events, operation, result = narsese.split_rule(sentence.term)
            weight = HORIZON * sentence.confidence / (1 - sentence.confidence)
            if events:
                operator = narsese.operator(operation) if operation else None
                self._add(narsese.sequence(*events), operator, result, sentence.frequency, weight)

    def query(self, question: Sentence, ticks: int = 0) -> Answer | None:
        """Look up exactly this sentence, and infer nothing."""
        for sentence in (*self.rules(), *self._facts.values()):
            if sentence.term == question.term:
                return Answer(sentence.term, sentence.frequency, sentence.confidence)
        return None

    def rules(self) -> list[Sentence]:
        rules = [
            Sentence(_rule(condition, operation, result), truth=(count.frequency, count.confidence), delay=1)
            for result, ways in self._table.items()
            for (condition, operation), count in ways.items()
        ]
        return sorted(rules, key=str)

    def note(self, text: str) -> None:
        """There is no transcript."""

    def forget(self) -> None:
        self._table.clear()
        self._facts.clear()

    def close(self) -> None:
        """There is no process."""

    def _add(self, condition: Term, operation: Term | None, result: Term, frequency: float, weight: float) -> None:
        # As in ONA, what is learned of walking to one object holds for all.
        subject = _subject(result)
        if subject and subject == _subject(condition):
            condition = _replace(condition, subject, _ANY_OBJECT)
            result = _replace(result, subject, _ANY_OBJECT)
        count = self._table[result][condition, operation]
        count.successes += frequency * weight
        count.total += weight

    def _ways_to(self, goal: Term) -> Iterator[tuple[Term, Term | None, _Count]]:
        subject = _subject(goal) or _ANY_OBJECT
        for result in dict.fromkeys([goal, _replace(goal, subject, _ANY_OBJECT)]):
            for (condition, operation), count in self._table.get(result, {}).items():
                if count.frequency > 0.5:
                    yield _replace(condition, _ANY_OBJECT, subject), operation, count


@memoized
def _subject(statement: Term) -> Term | None:
    """The object or the variable that a statement such as `<{key} --> [ahead]>` is about."""
    match statement:
        case Compound("-->", (subject, _)) if narsese.is_compound(subject, "{") or subject.startswith("$"):
            return subject
    return None


@memoized
def _replace(term: Term, old: Term, new: Term) -> Term:
    return narsese.substitute(term, {old: new})


@memoized
def _rule(condition: Term, operation: Term | None, result: Term) -> Term:
    return narsese.join_rule([condition], operation, result)
