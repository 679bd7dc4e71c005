"""What the reasoner is told of a step: the encoder's lessons, with the goals met and the predictions that failed.

A result is denied if a goal's `failed` test holds. It is also denied if ONA predicted it and it did not come, after ONA
touched an object, walked into an obstacle or acted on a given rule. If an episode terminates with no goal and no
reward, the rule that chose the last step is denied.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nars_agent.knowledge import Knowledge
from nars_agent.narsese import Compound, Term, has_variable, memoized
from nars_agent.perceptions import EventSequence, Lesson
from nars_agent.reasoner import Report

MAX_DENIALS = 4
"""A large loss is told up to this many times."""


@dataclass(frozen=True, slots=True)
class Choice:
    """An action, and why it was taken. Each term is a string of Narsese.

    Attributes:
        action: The env's action.
        operation: Its name, such as `^use`.
        source: `"goal"` if ONA chose it for the agent's goals. `"errand"` if it served an exploration subgoal, for
            which ONA walks to an object that exploration picked, and a script then tries it. Otherwise `"random"`.
        rule: The implication by which ONA chose, or None.
        frequency: That rule's frequency.
        confidence: That rule's confidence.
        beliefs: What ONA had been told.
        reused: Whether this is ONA's cached answer to the same question.
        goals: What ONA had been asked to achieve.
        allowed_by: The rule by which ONA would touch the object, if the veto was consulted about it.
        vetoed: The nearer objects that were passed over, since ONA would not touch them.
        unanswered: Whether the action is random because ONA chose no operation.
    """

    action: int
    operation: Term
    source: str
    rule: Term | None = None
    frequency: float | None = None
    confidence: float | None = None
    beliefs: tuple[Term, ...] = ()
    reused: bool = False
    goals: tuple[Term, ...] = ()
    allowed_by: Term | None = None
    vetoed: tuple[Term, ...] = ()
    unanswered: bool = False

    @property
    def scripted(self) -> bool:
        """Whether this is the last action of an exploration subgoal, which a script chooses."""
        return self.source == "errand" and self.rule is None

    def respelled(self, spell: Callable[[Term], Term]) -> Choice:
        if self.rule is None and not self.vetoed:
            return self
        return replace(
            self,
            rule=self.rule and spell(self.rule),
            beliefs=tuple(map(spell, self.beliefs)),
            goals=tuple(map(spell, self.goals)),
            allowed_by=self.allowed_by and spell(self.allowed_by),
            vetoed=tuple(map(spell, self.vetoed)),
        )

    @property
    def label(self) -> str:
        """What kind of action this is, in the words of `why`, `watch` and the transcript."""
        if self.scripted:
            return "scripted, at the end of an exploration subgoal"
        if self.rule is None:
            return "no operation was chosen, so at random" if self.unanswered else "exploration, at random"
        purpose = "for an exploration subgoal" if self.source == "errand" else "for a goal"
        return f"{purpose}, as answered earlier" if self.reused else purpose

    def __str__(self) -> str:
        rule = f", by {self.rule} {{{self.frequency:.2f} {self.confidence:.2f}}}" if self.rule else ""
        return f"{self.operation}: {self.label}{rule}"


class StepResult(NamedTuple):
    """The operation of one step, the goals that it achieved and failed, and the choice behind it."""

    operation: Term
    achieved: Sequence[Term]
    failed: Sequence[Term]
    choice: Choice | None
    """None if the action was not the agent's own."""

    @property
    def rule(self) -> Term | None:
        return self.choice.rule if self.choice else None

    def report(self, lesson: Lesson[Term], knowledge: Knowledge, history: History) -> Report:
        conditions = lesson.before
        results = [term for term in lesson.after if term not in lesson.before]
        denied: list[Term] = []
        if lesson.decisive:
            results += self.achieved
            denied += self.failed
        if isinstance(lesson, EventSequence):
            report = Report(conditions, None, tuple(results))
            if lesson.exact:  # ONA does not name such a rule when it acts, so a coincidence would never be denied.
                denied += [term for term in history.past_results(report) if term not in (*results, *denied)]
            return report._replace(denied=tuple(denied))
        if self.choice and self.choice.rule:
            beliefs = self.choice.beliefs
            if lesson.decisive and lesson.exact and any(condition in beliefs for condition in conditions):
                # The question weakened each given rule that fitted, so each gets the evidence, acted on or not.
                conditions += tuple(term for term in beliefs if term in knowledge.conditions and term not in conditions)
            # A given rule is tested by any decisive lesson: it has too much confidence to fade by itself.
            is_tested = lesson.exact or (lesson.decisive and knowledge.has_rule(self.choice.rule))
            if is_tested and (prediction := _prediction(self.choice.rule)):
                if prediction.condition in knowledge.conditions and prediction.condition not in conditions:
                    conditions += (prediction.condition,)  # So that experience revises the knowledge that was acted on.
                if prediction.condition in conditions and prediction.result not in (*results, *denied, *self.achieved):
                    denied.append(prediction.result)
        return Report(conditions, self.operation, tuple(results), tuple(denied))

    def as_fatal(self, reports: Sequence[Report], expected: Mapping[Report, Sequence[Term]]) -> list[Report]:
        """The reports for a death. They deny the rule that chose the step, and each `expected` result they lack."""
        prediction = _prediction(self.rule) if self.rule and not has_variable(self.rule) else None
        fatal = []
        for report in reports:
            lacking = [term for term in expected.get(report, ()) if term not in report.after]
            if prediction and prediction.condition in report.before:
                lacking.append(prediction.result)
            after = tuple(term for term in report.after if term not in lacking)
            fatal.append(report._replace(after=after, denied=tuple(dict.fromkeys((*report.denied, *lacking)))))
        if prediction and not any(prediction.condition in report.before for report in reports):
            fatal.append(Report((prediction.condition,), self.operation, after=(), denied=(prediction.result,)))
        return fatal

    def has_paid(self, touch: Report, expected: Sequence[Term]) -> bool | None:
        """Whether touching an object gave something. False if it hurt, or an `expected` result did not come.

        None if nothing came and nothing was expected. Gaining an item at a cost counts as paid, unless the same touch
        has earlier achieved the goal that it now failed.
        """
        if self.achieved:
            return True
        if touch.after:
            return not any(goal in expected for goal in self.failed)
        return False if touch.denied or expected else None

    def must_tell(self, report: Report) -> bool:
        """Whether the report has the result of an uncached answer, or denies the rule that chose the step.

        ONA counts each answer slightly against its rules. If the results were not told, asking would erode the rules.
        """
        choice = self.choice
        if choice is None or choice.rule is None:
            return False
        if not choice.reused and set(report.before) <= set(choice.beliefs):
            return True
        prediction = _prediction(choice.rule) if report.denied else None
        return prediction is not None and prediction.condition in report.before and prediction.result in report.denied


class History:
    """The results and the mean reward of earlier steps."""

    def __init__(self) -> None:
        self._results: dict[tuple[tuple[Term, ...], Term | None], dict[Term, None]] = defaultdict(dict)
        self._gains = 0
        self._total_gain = 0.0

    def add(self, decisive: Iterable[Report], reward: float) -> None:
        for report in decisive:
            if report.after:
                self._results[report.before, report.operation].update(dict.fromkeys(report.after))
        if reward > 0:
            self._gains += 1
            self._total_gain += reward

    def past_results(self, report: Report) -> list[Term]:
        """All that has followed this report's conditions and operation so far."""
        return list(self._results.get((report.before, report.operation), ()))

    def most_ways(self) -> tuple[Term | None, int]:
        """The result that has followed one operation from the most conditions, and the number of those."""
        ways = Counter((result, operation) for (_, operation), results in self._results.items() for result in results)
        return next(((result, count) for (result, _), count in ways.most_common(1)), (None, 0))

    def denials(self, loss: float) -> int:
        """How often to report a loss. ONA knows no sizes of rewards, so a loss of three mean gains is told 3 times."""
        mean_gain = self._total_gain / self._gains if self._gains else 1
        return max(1, round(min(loss / mean_gain, MAX_DENIALS)))


class _Prediction(NamedTuple):
    condition: Term
    result: Term


@memoized
def _prediction(rule: Term) -> _Prediction | None:
    match rule:
        case Compound("=/>", (Compound("&/", (condition, _)), result)):
            return _Prediction(condition, result)
    return None
