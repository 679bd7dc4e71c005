"""Thrifty asking: which of the reasoner's answers still stand, and which reports are worth telling again."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from nars_agent.dialogue import Decision, Question, Report

LAPSE_GROWTH = 1.5
"""An answer lapses once the number of reports has grown by this factor."""
STATE_LAPSE_GROWTH = 1.1
"""For "no operation" among states, where chains of rules are long, and come within reach as their links grow surer."""
NEWS = 2
"""A report is news the first this many times."""
HABIT = 16
"""A report is told in full this many times."""
HABIT_GROWTH = 1.15
"""After that it is told whenever its count has grown by this factor, until it is contradicted."""
MOST_DENIALS = 4
"""A large loss is told up to this many times."""
CIRCLE_STEPS = 12
CIRCLE_PERIODS = (1, 2, 3, 4)
"""A body goes in circles if what it was asked about in its last `CIRCLE_STEPS` repeats with one of these periods."""
_NAME = re.compile(r"\{[^{}]+\}")


@dataclass
class _Habit:
    """Of one report, since it was last contradicted."""

    count: int = 0
    told_at: int = 0


class Thrift:
    def __init__(self, among_states: bool) -> None:
        self._among_states = among_states
        self._answers: dict[Question, Decision | None] = {}  # "No operation" is an answer too.
        self._lapses: dict[Question, float] = {}  # After this many reports.
        self._about: dict[str, set[Question]] = defaultdict(set)
        self._habits: dict[tuple[tuple[str, ...], str | None], dict[Report, _Habit]] = defaultdict(dict)
        self._reports = 0
        self._gains = 0
        self._total_gain = 0.0

    def stands(self, question: Question, trail: Trail) -> bool:
        """Whether the last answer to this question can be used again."""
        if self._reports > self._lapses.get(question, -1):
            return False
        return self._answers[question] is None or not trail.circles()

    def answer(self, question: Question) -> Decision | None:
        return self._answers[question]

    def keep(self, question: Question, decision: Decision | None) -> None:
        self._answers[question] = decision
        growth = STATE_LAPSE_GROWTH if self._among_states and decision is None else LAPSE_GROWTH
        self._lapses[question] = self._reports * growth
        for belief in question.beliefs:
            for topic in _topics(belief):
                self._about[topic].add(question)

    def drop_answers(self) -> None:
        self._lapses.clear()

    def note_reward(self, reward: float) -> None:
        if reward > 0:
            self._gains += 1
            self._total_gain += reward

    def results_of(self, report: Report) -> list[str]:
        """All that has followed this report's conditions and operation so far."""
        earlier = self._habits.get((report.before, report.operation), ())
        return list(dict.fromkeys(result for other in earlier for result in other.after))

    def times_to_tell(self, report: Report, decisive: bool, is_due: bool, loss: float) -> int:
        """Count the report, and drop the answers that it may change.

        One that `is_due` is told however often it has been. `loss` is what a failed goal cost in its step.
        """
        self._reports += 1
        habits = self._habits[report.before, report.operation]
        is_first = report not in habits
        for other in habits:
            if _contradicts(report, other):
                habits[other] = _Habit()
        habit = habits.setdefault(report, _Habit())
        habit.count += 1
        if habit.count > HABIT and habit.count < habit.told_at * HABIT_GROWTH and not is_due:
            return 0
        habit.told_at = habit.count
        if is_first and decisive and not report.denied:
            self.drop_answers()  # A new way to something may be a step in the plan for any object.
        elif habit.count <= NEWS or report.denied:
            self._drop_answers_about(report)
        return self._weight(loss) if report.denied else 1

    def _drop_answers_about(self, report: Report) -> None:
        for condition in report.before:
            for topic in _topics(condition):
                for question in self._about.pop(topic, ()):
                    self._lapses.pop(question, None)

    def _weight(self, loss: float) -> int:
        """ONA knows no sizes of rewards, so a loss is told once for each usual gain that it cost."""
        usual_gain = self._total_gain / self._gains if self._gains else 1
        return max(1, round(min(loss / usual_gain, MOST_DENIALS)))


class Trail:
    """One body's last steps.

    Each question that ONA answers wears its rule down a little, and that is how it leaves a loop. So a body that goes
    in circles is given no earlier answers.
    """

    def __init__(self) -> None:
        self._steps: deque[Hashable] = deque(maxlen=CIRCLE_STEPS)

    def add(self, step: Hashable) -> None:
        self._steps.append(step)

    def circles(self) -> bool:
        steps = list(self._steps)
        return len(steps) == CIRCLE_STEPS and any(steps[period:] == steps[:-period] for period in CIRCLE_PERIODS)


def _topics(term: str) -> list[str]:
    """The objects that a term names, or else the term itself."""
    return _NAME.findall(term) or [term]


def _contradicts(one: Report, other: Report) -> bool:
    return any(term in other.after for term in one.denied) or any(term in other.denied for term in one.after)
