"""A control for ONA: the same adapter over a table of counts, with a search back from the goal."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TextIO

from nars_agent.agent import NarsAgent
from nars_agent.dialogue import Answer, Decision, Reasoning, Report
from nars_agent.narsese import Sentence, is_rule, join_rule, operator, parse_term, sequence, split_rule, steps

HORIZON = 3.0
"""Confidence is n / (n + HORIZON), about as in ONA."""
_ANY = "{$1}"
_SUBJECT = re.compile(r"<(\{[^{}]+\}|\$\w+) -->")


@dataclass
class _Count:
    came: float = 0
    total: float = 0

    @property
    def frequency(self) -> float:
        return self.came / self.total

    @property
    def confidence(self) -> float:
        return min(self.total / (self.total + HORIZON), 0.99)


class CountingAgent(NarsAgent):
    """A control for `nars`: the same adapter and settings, with a table of counts in ONA's place."""

    _REASONER = "the table"

    def stats(self) -> dict[str, float]:
        return {name.replace("ona_share", "table_share"): value for name, value in super().stats().items()}

    def _new_reasoner(self, transcript: TextIO | None = None, for_facts: bool = False) -> Reasoning:
        return Counts()


class Counts:
    def __init__(self) -> None:
        self._table: dict[str, dict[tuple[str, str | None], _Count]] = defaultdict(lambda: defaultdict(_Count))
        """By result, and then by condition and operation."""
        self._facts: dict[str, Sentence] = {}
        self.versions: dict[str, str] = {}

    def ask(self, beliefs: Sequence[str], goals: Sequence[str], ticks: int) -> Decision | None:
        """The first operation of the shortest chain of rules that ends in a goal, and of those the likeliest."""
        wanted = dict.fromkeys(goals, 1.0)
        seen: set[str] = set()
        while wanted:
            seen.update(wanted)
            decisions = []
            subgoals: dict[str, float] = {}
            for goal, goal_worth in wanted.items():
                for condition, operation, count in self._ways_to(goal):
                    worth = goal_worth * count.frequency * count.confidence
                    missing = [event for event in _events(condition) if event not in beliefs]
                    if missing and missing[0] not in seen:
                        subgoals[missing[0]] = max(worth, subgoals.get(missing[0], 0))
                    elif operation and not missing:
                        rule = f"<({condition} &/ {operation}) =/> {goal}>"
                        decisions.append(Decision(operation, rule, count.frequency, count.confidence, 0.5 + worth / 2))
            if decisions:
                return max(decisions, key=lambda decision: decision.desire)
            wanted = subgoals
        return None

    def tell(self, report: Report) -> None:
        for condition in report.before:
            for result in (*report.after, *report.denied):
                self._add(condition, report.operation, result, result in report.after, 1)

    def believe(self, sentences: Iterable[Sentence]) -> None:
        for sentence in sentences:
            if not is_rule(sentence):
                self._facts[str(sentence.term)] = sentence
                continue
            events, operation, result = split_rule(sentence.term)
            weight = HORIZON * sentence.confidence / (1 - sentence.confidence)
            if events:
                action = operator(operation) if operation else None
                self._add(str(sequence(*events)), action, str(result), sentence.frequency, weight)

    def query(self, question: Sentence, ticks: int = 0) -> Answer | None:
        """It only looks up, and infers nothing."""
        for sentence in (*self.rules(), *self._facts.values()):
            if sentence.term == question.term:
                return Answer(str(sentence.term), sentence.frequency, sentence.confidence)
        return None

    def rules(self) -> list[Sentence]:
        found = []
        for result, ways in self._table.items():
            for (condition, operation), count in ways.items():
                action = parse_term(operation) if operation else None
                term = join_rule([parse_term(condition)], action, parse_term(result))
                found.append(Sentence(term, truth=(count.frequency, count.confidence), delay=1))
        return sorted(found, key=str)

    def note(self, text: str) -> None:
        """There is no transcript."""

    def forget(self) -> None:
        self._table.clear()
        self._facts.clear()

    def close(self) -> None:
        """There is no process."""

    def _add(self, condition: str, operation: str | None, result: str, frequency: float, weight: float) -> None:
        # As in ONA, what is learned of walking to one object holds for all.
        name = _subject(result)
        if name and name == _subject(condition):
            condition = condition.replace(name, _ANY)
            result = result.replace(name, _ANY)
        count = self._table[result][condition, operation]
        count.came += frequency * weight
        count.total += weight

    def _ways_to(self, goal: str) -> Iterator[tuple[str, str | None, _Count]]:
        name = _subject(goal) or _ANY
        for result in dict.fromkeys([goal, goal.replace(name, _ANY)]):
            for (condition, operation), count in self._table.get(result, {}).items():
                if count.frequency > 0.5:
                    yield condition.replace(_ANY, name), operation, count


def _subject(statement: str) -> str | None:
    found = _SUBJECT.match(statement)
    return found[1] if found else None


@lru_cache(maxsize=65536)
def _events(condition: str) -> list[str]:
    return [str(event) for event in steps(parse_term(condition))]
