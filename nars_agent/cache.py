"""The answer cache (`cache=`): which of the reasoner's answers are reused, and which reports are sent again.

- A cached answer is dropped when ONA gets new evidence about its object, when ONA learns a new way to some result, or
  when the number of reports has grown by half. Until then ONA would seldom answer differently.
- A body that is in a loop gets fresh answers. Each answer weakens its rule a little, and that is how ONA leaves a loop.
- After 16 times, a report is sent less and less often, until it is contradicted. So no rule becomes too confident to
  follow a change in the world.
- The result of a fresh answer is always reported. Otherwise the answers of a long run would erode the rules.
- A verdict of the veto is reused until a verdict on that kind proves wrong.

`cache=False` changes nothing else, so it is a control for the cache.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from nars_agent.narsese import Term, is_compound, memoized, subterms
from nars_agent.reasoner import Decision, Question, Report

EXPIRY_GROWTH = 1.5
"""An answer expires once the number of reports has grown by this factor."""
STATE_EXPIRY_GROWTH = 1.1
"""The same for "no operation" among states, where long chains of rules come within reach as their links grow surer."""
NEW_EVIDENCE = 2
"""The first this many times, a report drops the cached answers about its objects."""
ALWAYS_TOLD = 16
"""The first this many times, a report is told."""
RETELL_GROWTH = 1.15
"""After that it is told whenever its count has grown by this factor, until it is contradicted."""
LOOP_STEPS = 12
LOOP_PERIODS = (1, 2, 3, 4)
"""A body is in a loop if its last `LOOP_STEPS` states repeat with one of these periods."""


class RecentStates:
    """What one body was asked about in its last steps.

    Each question that ONA answers weakens its rule a little, and that is how it leaves a loop. So a body that is in
    a loop is given no cached answers.
    """

    def __init__(self) -> None:
        self._states: deque[Hashable] = deque(maxlen=LOOP_STEPS)

    def add(self, state: Hashable) -> None:
        self._states.append(state)

    def is_looping(self) -> bool:
        states = list(self._states)
        return len(states) == LOOP_STEPS and any(states[period:] == states[:-period] for period in LOOP_PERIODS)


@dataclass
class _ReportCount:
    """How often one report has come since it was last contradicted, and at which count it was last told."""

    count: int = 0
    told_at: int = 0


class AnswerCache:
    """Keeps each answer until it expires, or until the reasoner gets new evidence about its object."""

    def __init__(self, among_states: bool) -> None:
        self._among_states = among_states
        self._answers: dict[Question, Decision | None] = {}  # "No operation" is an answer too.
        self._expiries: dict[Question, float] = {}  # After this many reports.
        self._by_topic: dict[Term, set[Question]] = defaultdict(set)
        self._counts: dict[tuple[tuple[Term, ...], Term | None], dict[Report, _ReportCount]] = defaultdict(dict)
        self._reports = 0

    def is_valid(self, question: Question, recent_states: RecentStates) -> bool:
        """Whether the last answer to this question can be used again."""
        if self._reports > self._expiries.get(question, -1):
            return False
        return self._answers[question] is None or not recent_states.is_looping()

    def get(self, question: Question) -> Decision | None:
        return self._answers[question]

    def put(self, question: Question, decision: Decision | None) -> None:
        self._answers[question] = decision
        growth = STATE_EXPIRY_GROWTH if self._among_states and decision is None else EXPIRY_GROWTH
        self._expiries[question] = self._reports * growth
        for belief in question.beliefs:
            for topic in _topics(belief):
                self._by_topic[topic].add(question)

    def clear(self) -> None:
        """Drop every answer."""
        self._expiries.clear()

    def add_report(self, report: Report, decisive: bool, must_tell: bool) -> bool:
        """Count a report, and drop the answers that it may change.

        Args:
            report: The report.
            decisive: Whether the step's goals belong to it.
            must_tell: Whether it is told however often it has been.

        Returns:
            Whether to tell it to the reasoner.
        """
        self._reports += 1
        counts = self._counts[report.before, report.operation]
        is_first = report not in counts
        for other in counts:
            if _contradicts(report, other):
                counts[other] = _ReportCount()
        seen = counts.setdefault(report, _ReportCount())
        seen.count += 1
        if ALWAYS_TOLD < seen.count < seen.told_at * RETELL_GROWTH and not must_tell:
            return False
        seen.told_at = seen.count
        if is_first and decisive and not report.denied:
            self.clear()  # A new way to something may be a step in the plan for any object.
        elif seen.count <= NEW_EVIDENCE or report.denied:
            self._drop_answers_about(report)
        return True

    def _drop_answers_about(self, report: Report) -> None:
        for condition in report.before:
            for topic in _topics(condition):
                for question in self._by_topic.pop(topic, ()):
                    self._expiries.pop(question, None)


@memoized
def _topics(term: Term) -> tuple[Term, ...]:
    """The objects that a term names, or else the term itself."""
    return tuple(part for part in subterms(term) if is_compound(part, "{")) or (term,)


def _contradicts(one: Report, other: Report) -> bool:
    return any(term in other.after for term in one.denied) or any(term in other.denied for term in one.after)
