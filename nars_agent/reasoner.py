"""The dialogue with a reasoner: questions, reports, and reading its rules back.

`Reasoner` is the interface, which ONA and the table of counts that is its control both have. To ONA, each question and
each report is a moment of its own. The clock jumps between them, so that ONA links no events across them. The clock
stands still while ONA thinks. Events of one instant share an evidential stamp, so ONA draws no analogies between them.

After a question that ONA does not answer, the adapter empties ONA's queue of subgoals by making it babble once in an
empty moment. A transcript shows this as `clear.goals!`. The babbled operation never reaches the env.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TextIO

from berry_gym.validation import unknown
from nars_agent import narsese
from nars_agent.narsese import Atom, NarseseError, Sentence, Term, atoms, is_compound, parse, parse_term, subterms
from nars_agent.ona import LATE_START, Ona, OnaError

MAX_OPERATIONS = 9
"""ONA holds ten, but cannot list the rules of the tenth, so they could be neither saved nor explained."""
TABLE_SIZE = 20
"""The rules that ONA holds for one result and operation."""
SEEK_CONFIDENCE = 0.6
AVOID_CONFIDENCE = 0.9
"""The confidences of goals to seek and to avoid. If they were equal, one poison's antidote would cancel any other."""
MAX_ATOMS = 65_000
"""ONA dies at 65,536, its own included."""
_JUMP = 100  # ONA links events up to 20 ticks apart.
_STAMPS = 10**12  # Far above the numbers that ONA gives its own evidence.
# Not 0: ONA grows surer of a rule of frequency 0 whenever its operation runs, in any situation.
_DENIED = " {0.001 0.9}"
# An answer counts against each rule that predicts something, by as much as its condition is believed.
_SUPPOSED = " {1.0 0.05}"
_USUAL_THRESHOLD = "*decisionthreshold=0.501\n"
# ONA empties its queue of subgoals only when it acts, and left-over ones would answer the next question.
# So it is made to babble once, in a moment in which there is nothing to learn from.
_CLEAR_GOALS = "*motorbabbling=2\nclear.goals! :|:\n*motorbabbling=0\n"
_DECISION = re.compile(r"decision expectation=(\S+) implication: (.+?)\. Stamp=\S+ Truth: \w+=(\S+) \w+=(\S+)")
_EXECUTED = re.compile(r"^(\S+) executed with args", re.MULTILINE)
_ANSWER = re.compile(r"^Answer: (.+?)\. (?::\|: |creationTime).* frequency=(\S+), confidence=(\S+)", re.MULTILINE)
_CYCLE = "*concurrent\n\n"
_PAUSES = (2, 8, 24)  # After these cycles a question may end early, if ONA has answered or has no subgoal left.
_NO_SUBGOALS = "//*cycling_goal_events\n//*done"
_IDLE_AT_START = 1500  # The threshold rises with the square of their number, and these take it to 1.
_UNDECIDED = (0.5, 0.01)  # Neutral evidence. It lifts a frequency of 0, of which ONA would grow ever surer.
_RETELL_EVERY = 100  # Answers. This many weaken a rule as much as three failed steps do.
_QUERY_CYCLES = 20  # Between two looks for the answer to a query.


class Question(NamedTuple):
    """These beliefs hold. Which operation serves these goals?"""

    beliefs: tuple[Term, ...]
    goals: tuple[Term, ...]


class VetoQuestion(NamedTuple):
    """These beliefs hold. Does an operation lead to what is wanted more surely than to what is to be avoided?"""

    beliefs: tuple[Term, ...]
    wanted: tuple[Term, ...]
    avoided: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Decision:
    """An operation that the reasoner chose, and the rule that it gave as its reason."""

    operation: Term
    rule: Term
    frequency: float
    confidence: float
    desire: float
    """The expectation that the operation serves the goal, above 0.5."""


class Report(NamedTuple):
    """`before` held, the operation ran, and then `after` held and `denied` did not."""

    before: tuple[Term, ...]
    operation: Term | None
    """None where one event followed from another with no operation between them."""
    after: tuple[Term, ...]
    denied: tuple[Term, ...] = ()


class Answer(NamedTuple):
    """The belief that best answers a question in Narsese.

    Attributes:
        term: The belief's term, as a string.
        frequency: The share of the evidence that is for it.
        confidence: How much evidence there is, from 0 to 1.
    """

    term: Term
    frequency: float
    confidence: float


class Reasoner(Protocol):
    @property
    def versions(self) -> dict[str, str]: ...

    def ask(self, question: Question, ticks: int) -> Decision | None:
        """Choose an operation within `ticks` cycles."""

    def ask_veto(self, question: VetoQuestion) -> Decision | None:
        """Choose an operation that leads straight to what is wanted, unless a surer rule vetoes it."""

    def tell(self, report: Report) -> None: ...

    def believe(self, sentences: Iterable[Sentence]) -> None:
        """Take in sentences that `parse` returned. A rule that is already held is revised."""

    def query(self, question: Sentence, ticks: int = 0) -> Answer | None:
        """Look up a belief, and think for up to `ticks` cycles while there is none."""

    def rules(self) -> list[Sentence]:
        """Every temporal implication that it holds, in a fixed order."""

    def note(self, text: str) -> None:
        """A comment, for the transcript."""

    def forget(self) -> None: ...

    def close(self) -> None: ...


class OnaReasoner:
    """ONA as a `Reasoner`. Nothing reaches it through this class without passing the parser.

    Args:
        operations: The operations' names, each with its caret.
        transcript: A file for every line that ONA is sent.
        compares: If false, ONA learns what follows what, and draws no other conclusion from two statements.
        has_facts: Whether it will be given facts, which ONA combines endlessly.
    """

    def __init__(
        self,
        operations: Sequence[Term],
        transcript: TextIO | None = None,
        compares: bool = True,
        has_facts: bool = False,
    ) -> None:
        self._operations = operations
        self._compares = compares
        self._is_asking = False
        # Otherwise results depend on ONA's count of matches (see `_idle`), which no reset clears.
        self._starts_late = compares and not has_facts
        self.ona = Ona.reusable() if self._starts_late and not transcript else Ona(transcript)
        self._start()

    @property
    def versions(self) -> dict[str, str]:
        return {"ona": self.ona.version}

    def ask(self, question: Question, ticks: int) -> Decision | None:
        """State what holds and what is wanted, and let ONA think for `ticks` cycles with its clock stopped."""
        self._discard_late_answer()
        events = [f"{self._checked(belief)}. :|:" for belief in question.beliefs]
        lines = self._jump() + _simultaneous(events)
        for goal in question.goals:
            lines += f"*concurrent\n{self._checked(goal)}! :|:\n"
        self._is_asking = True
        decision = self._think(lines, ticks)
        if decision is None or len(question.goals) > 1:
            self.ona.send(self._jump() + _CLEAR_GOALS)
        self._is_asking = False
        return decision

    def ask_veto(self, question: VetoQuestion) -> Decision | None:
        """State goals of frequency 0, by which ONA vetoes an operation, and then the goals to seek."""
        self._discard_late_answer()
        lines = self._jump() + _simultaneous(
            [f"{self._checked(belief)}. :|:{_SUPPOSED}" for belief in question.beliefs]
        )
        # ONA would act on a goal to avoid too, wherever a rule says that the harm is unlikely.
        lines += "*decisionthreshold=2\n"
        lines += "".join(
            f"*concurrent\n{self._checked(goal)}! :|: {{0.0 {AVOID_CONFIDENCE}}}\n" for goal in question.avoided
        )
        lines += "*decisionthreshold=0.500001\n"  # Beliefs that are only supposed give faint desires.
        lines += "".join(
            f"*concurrent\n{self._checked(goal)}! :|: {{1.0 {SEEK_CONFIDENCE}}}\n" for goal in question.wanted
        )
        self._is_asking = True
        decision = _decision(self.ona.exchange(lines + _USUAL_THRESHOLD + self._jump() + _CLEAR_GOALS))
        self._is_asking = False
        return decision

    def tell(self, report: Report) -> None:
        before = [f"{self._checked(term)}. :|:" for term in report.before]
        after = [f"{self._checked(term)}. :|:" for term in report.after]
        denied = [f"{self._checked(term)}. :|:{_DENIED}" for term in report.denied]
        operation = f"{report.operation}. :|:\n" if report.operation else ""
        self.ona.send(self._jump() + _simultaneous(before) + operation + _simultaneous(after + denied, stamp=1))

    def believe(self, sentences: Iterable[Sentence]) -> None:
        lines = self._jump()
        for sentence in sentences:
            self._admit(sentence.term)
            lines += f"{sentence}\n"
        self.ona.exchange(lines + self._jump() + _CLEAR_GOALS)

    def query(self, question: Sentence, ticks: int = 0) -> Answer | None:
        self._admit(question.term)
        found = _ANSWER.search(self.ona.exchange(f"{question}\n"))
        for _ in range(ticks // _QUERY_CYCLES):
            found = found or _ANSWER.search(self.ona.exchange(f"{_QUERY_CYCLES}\n{question}\n"))
        return Answer(_printed_term(found[1]), float(found[2]), float(found[3])) if found else None

    def note(self, text: str) -> None:
        self.ona.send(f"// {text[:900]}\n")

    def rules(self) -> list[Sentence]:
        rules = []
        for line in self.ona.exchange("*concepts\n").splitlines():
            if line.startswith("dt="):
                # ONA can derive what it would not take back, such as a rule of almost no confidence.
                with suppress(NarseseError):
                    rules.append(parse(line))
        return sorted(rules, key=str)

    def forget(self) -> None:
        self.ona.exchange("*reset\n", timeout=30)
        self._is_asking = False
        self._start()

    def close(self) -> None:
        self.ona.close()

    def _start(self) -> None:
        """Configure an ONA whose memory is empty."""
        self._checked_terms: set[Term] = set()
        self._atoms: set[Atom] = set()
        self._clock = LATE_START if self._starts_late else 0
        names = "".join(f"*setopname {slot} {name}\n" for slot, name in enumerate(self._operations, 1))
        self.ona.exchange(f"*volume=0\n*motorbabbling=0\n*babblingops=1\n{names}")
        if not self._compares:
            self.ona.exchange(f"{_idle(2)}{_idle(1) * _IDLE_AT_START}")

    def _discard_late_answer(self) -> None:
        """If Ctrl-C broke off the last question, its answer is still to come."""
        if self._is_asking:
            self.ona.exchange(_USUAL_THRESHOLD + self._jump() + _CLEAR_GOALS)
            self._is_asking = False

    def _jump(self) -> str:
        self._clock += _JUMP
        jump = f"*currenttime={self._clock}\n"
        return jump if self._compares else _idle(1) + jump

    def _think(self, lines: str, ticks: int) -> Decision | None:
        done = 0
        for pause in (pause for pause in _PAUSES if pause < ticks):
            printed = self.ona.exchange(lines + _CYCLE * (pause - done) + "*cycling_goal_events\n")
            if (decision := _decision(printed)) or _NO_SUBGOALS in printed:
                return decision
            lines = ""
            done = pause
        return _decision(self.ona.exchange(lines + _CYCLE * (ticks - done)))

    def _checked(self, term: Term) -> Term:
        if term not in self._checked_terms:
            parse(f"{term}. :|:{_DENIED}", "The belief")
            self._admit(term)
            self._checked_terms.add(term)
        return term

    def _admit(self, term: Term) -> None:
        """Count the term's new words against ONA's table of names."""
        new = set(atoms(term)) - self._atoms
        for name in sorted(new):
            if name.startswith("^") and name not in self._operations:
                raise NarseseError(f"In {term}: {unknown('operation', name, self._operations)}")
        if len(self._atoms) + len(new) > MAX_ATOMS:
            raise OnaError(
                f"ONA's table of {MAX_ATOMS:,} names is full, so it cannot take {term}. "
                "Use a perception with fewer names, for example by rounding numbers into bands."
            )
        self._atoms |= new


class RuleRefresher:
    """Tells a frozen reasoner its rules again, so that answering does not erode them.

    ONA counts each answer against its rule, until a report shows that the result came. Where the rule is an instance of
    one with a variable, it also notes that instance with frequency 0, and six answers later it stops using either.
    """

    def __init__(self, reasoner: Reasoner) -> None:
        self._reasoner = reasoner
        self._answers: Counter[Term] = Counter()
        self._rules: dict[Term, Sentence] = {}  # As each was at its first answer.

    def after_answer(self, decision: Decision) -> None:
        if not is_compound(decision.rule, "=/>"):
            return
        truth = (decision.frequency, decision.confidence)
        rule = self._rules.setdefault(decision.rule, Sentence(decision.rule, truth=truth, delay=1))
        self._answers[rule.term] += 1
        if self._answers[rule.term] == 1 and any(is_compound(part, "-->") for part in subterms(rule.term)):
            self._reasoner.believe([replace(rule, truth=_UNDECIDED)])
        elif self._answers[rule.term] % _RETELL_EVERY == 0:
            self._reasoner.believe([rule])

    def after_verdict(self, question: VetoQuestion, decision: Decision) -> None:
        """ONA names the rule with its variable here, so the instance is found among the beliefs."""
        if not narsese.has_variable(decision.rule):
            return
        events, operation, result = narsese.split_rule(decision.rule)
        for belief in question.beliefs:
            instance = narsese.join_rule([belief], operation, result)
            if narsese.matches(narsese.sequence(*events), belief) and instance not in self._rules:
                self._rules[instance] = Sentence(instance, truth=_UNDECIDED, delay=1)
                self._reasoner.believe([self._rules[instance]])


def _simultaneous(events: list[str], stamp: int = 0) -> str:
    """The lines for events of one instant.

    ONA draws no conclusion from two beliefs that share a stamp. Without one it would learn that each event leads
    to the others, and fill its memory with analogies between all that it has ever seen.
    """
    shared = f"*stampimport=[{_STAMPS + stamp}]\n"
    return "*concurrent\n".join([f"{shared}{event}\n" for event in events])


def _idle(time: int) -> str:
    """An event that makes ONA choosier about the concepts with which it compares a statement.

    From `<{key} --> [ahead]>` and then `<{key} --> [closer]>` it derives more statements, such as `<[ahead] <->
    [closer]>`, that bear on no decision and slow every cycle. It compares only concepts above a threshold of priority,
    which rises while its matches so far, divided by the time, exceed 80. So events at time 1 hold that threshold up.
    """
    return f"*currenttime={time}\n*stampimport=[{_STAMPS + 2}]\nidle.event. :|:\n"


def _decision(printed: str) -> Decision | None:
    start = printed.find("decision expectation=")
    executed = _EXECUTED.search(printed, start) if start >= 0 else None
    if executed is None:
        return None
    # With variables ONA prints a candidate for each concept that matches, and executes the last of the best.
    candidates = _DECISION.findall(printed, start, executed.start())
    desire, rule, frequency, confidence = max(reversed(candidates), key=lambda candidate: float(candidate[0]))
    return Decision(Atom(executed[1]), _printed_term(rule), float(frequency), float(confidence), float(desire))


def _printed_term(text: str) -> Term:
    """A term that ONA printed. One that it would not take back can still be shown, as a single word."""
    try:
        return parse_term(text)
    except NarseseError:
        return Atom(text)
