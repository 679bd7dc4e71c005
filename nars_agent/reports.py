"""What the reasoner is told of a step: the perception's lessons, with the goals met and the promises broken."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from nars_agent.choice import Choice
from nars_agent.dialogue import Report
from nars_agent.knowledge import Knowledge
from nars_agent.parser import parse_term
from nars_agent.perception import Lesson, Sequel, check_terms
from nars_agent.terms import Compound, has_variable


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
