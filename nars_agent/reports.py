"""What the reasoner is told of each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from berry_gym import Scene, Sighting
from berry_gym.validation import unknown
from nars_agent.dialogue import Choice, Report
from nars_agent.goals import GOT_REWARD, NO_GOAL, Goal, Test
from nars_agent.knowledge import Knowledge
from nars_agent.narsese import Compound, has_variable, parse_term
from nars_agent.perceptions.body import Body, TrackedScene
from nars_agent.perceptions.narca import Panorama
from nars_agent.perceptions.objects import OneAtATime
from nars_agent.perceptions.protocol import Lesson, Perception, Sequel, check_terms

# An agent's goals in play: which to state, which a step met, and what suggests that one is mistaken.

_LONG_RUN = 500  # Steps. In fewer, it is no surprise that nothing was achieved.


class GoalWarning(UserWarning):
    """A goal that may be mistaken."""


@dataclass(frozen=True, slots=True)
class _CheckedScene(TrackedScene):
    """For a goal's test, which would be false for ever if it asked for something that the world lacks."""

    check: Any = field(default=None, repr=False, compare=False)

    def holds(self, item: str) -> bool:
        self.check("item", item)
        return Scene.holds(self, item)

    def nearest(self, kind: str) -> Sighting | None:
        self.check("kind", kind)
        return Scene.nearest(self, kind)


class Progress:
    def __init__(self, goals: Sequence[Goal], seeing: Perception) -> None:
        self._goals = goals
        self._body: Body | None = seeing.body if isinstance(seeing, OneAtATime | Panorama) else None
        self._steps = 0
        self._losses = 0
        self.achievements: Counter[str] = Counter()

    def stated(self, achieved: Collection[str]) -> tuple[str, ...]:
        """The first goal that the episode has not achieved, and those that repeat."""
        waiting = [goal.term for goal in self._goals if not goal.repeats and goal.term not in achieved]
        repeating = [goal.term for goal in self._goals if goal.repeats]
        return (*waiting[:1], *repeating) or (self._goals[-1].term,)

    def achieved(self, before: Any, action: int, reward: float, after: Any) -> list[str]:
        terms = [goal.term for goal in self._goals if self._test(goal, goal.achieved, before, action, reward, after)]
        self.achievements.update(terms)
        self._steps += 1
        self._losses += reward < 0
        return terms

    def failed(self, before: Any, action: int, reward: float, after: Any) -> list[str]:
        return [g.term for g in self._goals if g.failed and self._test(g, g.failed, before, action, reward, after)]

    def doubt(self) -> str | None:
        """What a user should know of a run in which a goal never came."""
        missed = [goal for goal in self._goals if not self.achievements[goal.term] and goal != NO_GOAL]
        in_order = [goal for goal in self._goals if not goal.repeats]
        for goal, following in pairwise(in_order):
            if goal in missed and self._steps:
                return (
                    f"Goal {goal.name} was never achieved in {self._steps:,} steps, so {following.name} was never "
                    "stated. Check its test, or run for longer."
                )
        if missed == [GOT_REWARD] == list(self._goals) and self._losses == self._steps > 0:
            return "Every reward was negative, so GOT_REWARD gave ONA nothing to seek. State a Goal of your own."
        if len(missed) == len(self._goals) and self._steps >= _LONG_RUN:
            names = ", ".join(goal.name for goal in missed)
            return f"No goal ({names}) was achieved in {self._steps:,} steps. Check the tests, or run for longer."
        return None

    def _test(self, goal: Goal, test: Test, before: Any, action: int, reward: float, after: Any) -> bool:
        if self._body is None or goal is GOT_REWARD:
            return test(before, action, reward, after)
        return test(self._checked(before, goal, self._body), action, reward, self._checked(after, goal, self._body))

    def _checked(self, scene: Scene, goal: Goal, body: Body) -> Scene:
        def check(what: str, name: str) -> None:
            choices = body.items if what == "item" else body.kinds
            if name not in choices:
                raise ValueError(f"In a test of goal {goal.name}: {unknown(what, name, choices)}")

        return _CheckedScene(**{part.name: getattr(scene, part.name) for part in fields(scene)}, check=check)


# What the reasoner is told of a step: the perception's lessons, with the goals met and the promises broken.


class Outcome(NamedTuple):
    """Of one step."""

    operation: str
    achieved: Sequence[str]
    failed: Sequence[str]
    choice: Choice | None
    """None if the action was not the agent's own."""


def of_lesson(lesson: Lesson, outcome: Outcome, knowledge: Knowledge) -> Report:
    check_terms("A Lesson's before and after", lesson.before, lesson.after)
    conditions = tuple(lesson.before)
    results = [term for term in lesson.after if term not in lesson.before]
    denied: list[str] = []
    if lesson.decisive:
        results += outcome.achieved
        denied += outcome.failed
    rule = outcome.choice.rule if outcome.choice else None
    beliefs = outcome.choice.beliefs if outcome.choice else ()
    if lesson.decisive and lesson.exact and any(condition in beliefs for condition in conditions):
        # The question wore down each given rule that fitted, so each gets the evidence, whichever of them was acted on.
        conditions += tuple(said for said in beliefs if said in knowledge.conditions and said not in conditions)
    # A given rule is held to its word in any lesson: it has too much confidence to fade by itself.
    if rule and (lesson.exact or (lesson.decisive and knowledge.has_rule(rule))) and not isinstance(lesson, Sequel):
        condition, promised = _condition_and_result(rule)
        if condition in knowledge.conditions and condition not in conditions:
            conditions += (condition,)  # So that experience revises the knowledge that was acted on.
        if condition in conditions and promised not in (*results, *denied):
            denied.append(promised)
    operation = None if isinstance(lesson, Sequel) else outcome.operation
    return Report(conditions, operation, tuple(results), tuple(denied))


def with_death(reports: Sequence[Report], outcome: Outcome, hoped_for: Mapping[Report, Sequence[str]]) -> list[Report]:
    """Of a fatal step. The rule that chose it is denied, and so is whatever else a report `hoped_for` and lacks."""
    rule = outcome.choice.rule if outcome.choice else None
    condition, promised = _condition_and_result(rule) if rule and not has_variable(parse_term(rule)) else (None, None)
    found = []
    for report in reports:
        lacking = [term for term in hoped_for.get(report, ()) if term not in report.after]
        if promised and condition in report.before:
            lacking.append(promised)
        after = tuple(term for term in report.after if term not in lacking)
        found.append(report._replace(after=after, denied=tuple(dict.fromkeys((*report.denied, *lacking)))))
    if condition and promised and not any(condition in report.before for report in reports):
        found.append(Report((condition,), outcome.operation, (), (promised,)))
    return found


def breaks_promise(report: Report, outcome: Outcome) -> bool:
    """Whether the report denies the rule that chose the step."""
    if not (report.denied and outcome.choice and outcome.choice.rule):
        return False
    condition, promised = _condition_and_result(outcome.choice.rule)
    return condition in report.before and promised in report.denied


def follows_fresh_answer(report: Report, outcome: Outcome) -> bool:
    """Whether it tells what came of an answer that ONA has just given.

    ONA counts each answer slightly against its rules. Without this report, asking would in time wear them away.
    """
    choice = outcome.choice
    return bool(choice and choice.rule and not choice.reused and set(report.before) <= set(choice.beliefs))


@lru_cache(maxsize=4096)
def _condition_and_result(rule: str) -> tuple[str, str]:
    match parse_term(rule):
        case Compound("=/>", (Compound("&/", (condition, _)), result)):
            return str(condition), str(result)
    return "", ""
