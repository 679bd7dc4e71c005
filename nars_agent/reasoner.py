"""The dialogue with ONA: questions, lessons, and reading its rules back.

Each question and each lesson is a moment of its own. The clock jumps between them, so that ONA links no event of one
to an event of another.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from berry_gym.validation import unknown
from nars_agent.dialogue import Answer, Decision, Report
from nars_agent.narsese import Atom, NarseseError, Sentence, Term, parse, parse_term, subterms
from nars_agent.ona import Ona, OnaError

OPERATIONS = 9
"""ONA holds ten, but cannot list the rules of the tenth, so they could be neither saved nor explained."""
ATOMS = 65_000
"""ONA dies at 65,536, its own included."""
_JUMP = 100  # ONA links events up to 20 ticks apart.
_STAMPS = 10**12  # Far above the numbers that ONA gives its own evidence.
# Not 0: ONA grows surer of a rule of frequency 0 whenever its operation runs, in any situation.
_DENIED = " {0.001 0.9}"
# ONA empties its queue of subgoals only when it acts, and left-over ones would answer the next question.
# So it is made to babble once, in a moment in which there is nothing to learn from.
_CLEAR_GOALS = "*motorbabbling=2\nclear.goals! :|:\n*motorbabbling=0\n"
_DECISION = re.compile(r"decision expectation=(\S+) implication: (.+?)\. Stamp=\S+ Truth: \w+=(\S+) \w+=(\S+)")
_EXECUTED = re.compile(r"^(\S+) executed with args", re.MULTILINE)
_ANSWER = re.compile(r"^Answer: (.+?)\. (?::\|: |creationTime).* frequency=(\S+), confidence=(\S+)", re.MULTILINE)
_CYCLE = "*concurrent\n\n"
_PAUSES = (2, 8, 24)  # After these cycles a thrifty question ends, if ONA has answered or has no subgoal left.
_NO_SUBGOALS = "//*cycling_goal_events\n//*done"
_IDLE_AT_START = 1500  # The threshold rises with the square of their number, and these take it to 1.
_QUERY_CYCLES = 20  # Between two looks for the answer to a query.


class Reasoner:
    """Nothing reaches ONA through this class without passing the parser."""

    def __init__(
        self, operations: Sequence[str], transcript: TextIO | None = None, thrift: bool = False, compares: bool = True
    ) -> None:
        """Unless it `compares`, ONA learns what follows what, and draws no other conclusion from two statements."""
        self._operations = operations
        self._pauses = _PAUSES if thrift else ()
        self._compares = compares
        self._checked: dict[str, str] = {}
        self._atoms: set[str] = set()
        self._clock = 0
        self._asking = False
        self.ona = Ona(transcript)
        self._configure()

    @property
    def versions(self) -> dict[str, str]:
        return {"ona": self.ona.version}

    def ask(self, beliefs: Sequence[str], goals: Sequence[str], ticks: int) -> Decision | None:
        """State what holds and what is wanted, and let ONA think for `ticks` cycles with its clock stopped."""
        events = [f"{self._term(belief)}. :|:" for belief in beliefs]
        lines = self._jump() + self._together(events)
        for goal in goals:
            lines += f"*concurrent\n{self._term(goal)}! :|:\n"
        if self._asking:  # Ctrl-C broke off the last question, and its answer is still to come.
            self.ona.exchange(self._jump() + _CLEAR_GOALS)
            self._asking = False
            return self.ask(beliefs, goals, ticks)
        self._asking = True
        decision = self._think(lines, ticks)
        if decision is None or len(goals) > 1:
            self.ona.send(self._jump() + _CLEAR_GOALS)
        self._asking = False
        return decision

    def tell(self, report: Report) -> None:
        before = [f"{self._term(term)}. :|:" for term in report.before]
        after = [f"{self._term(term)}. :|:" for term in report.after]
        denied = [f"{self._term(term)}. :|:{_DENIED}" for term in report.denied]
        operation = f"{report.operation}. :|:\n" if report.operation else ""
        self.ona.send(self._jump() + self._together(before) + operation + self._together(after + denied, stamp=1))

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
        return Answer(found[1], float(found[2]), float(found[3])) if found else None

    def note(self, text: str) -> None:
        self.ona.send(f"// {text[:900]}\n")

    def rules(self) -> list[Sentence]:
        found = []
        for line in self.ona.exchange("*concepts\n").splitlines():
            if line.startswith("dt="):
                try:
                    found.append(parse(line))
                except NarseseError:
                    continue  # ONA can derive what it would not take back, such as a rule of almost no confidence.
        return sorted(found, key=str)

    def forget(self) -> None:
        self.ona.exchange("*reset\n", timeout=30)
        self._checked, self._atoms, self._clock, self._asking = {}, set(), 0, False
        self._configure()

    def close(self) -> None:
        self.ona.close()

    def _think(self, lines: str, ticks: int) -> Decision | None:
        done = 0
        for pause in (pause for pause in self._pauses if pause < ticks):
            printed = self.ona.exchange(lines + _CYCLE * (pause - done) + "*cycling_goal_events\n")
            if (decision := _decision(printed)) or _NO_SUBGOALS in printed:
                return decision
            lines = ""
            done = pause
        return _decision(self.ona.exchange(lines + _CYCLE * (ticks - done)))

    def _configure(self) -> None:
        names = "".join(f"*setopname {slot} {name}\n" for slot, name in enumerate(self._operations, 1))
        self.ona.exchange(f"*volume=0\n*motorbabbling=0\n*babblingops=1\n{names}")
        if not self._compares:
            self.ona.exchange(f"{_idle(2)}{_idle(1) * _IDLE_AT_START}")

    def _jump(self) -> str:
        self._clock += _JUMP
        jump = f"*currenttime={self._clock}\n"
        return jump if self._compares else _idle(1) + jump

    def _together(self, events: list[str], stamp: int = 0) -> str:
        """Events of one instant.

        ONA draws no conclusion from two beliefs that share a stamp. Without one it would learn that each event leads
        to the others, and fill its memory with analogies between all that it has ever seen.
        """
        shared = f"*stampimport=[{_STAMPS + stamp}]\n"
        return "*concurrent\n".join([f"{shared}{event}\n" for event in events])

    def _term(self, text: str) -> str:
        if text not in self._checked:
            term = parse_term(text, "The belief")
            parse(f"{term}. :|:{_DENIED}", "The belief")
            self._admit(term)
            self._checked[text] = str(term)
        return self._checked[text]

    def _admit(self, term: Term) -> None:
        new = {part.name for part in subterms(term) if isinstance(part, Atom)} - self._atoms
        for name in sorted(new):
            if name.startswith("^") and name not in self._operations:
                raise NarseseError(f"In {term}: {unknown('operation', name, self._operations)}")
        if len(self._atoms) + len(new) > ATOMS:
            raise OnaError(
                f"ONA's table of {ATOMS:,} names is full, so it cannot hear of {term}. "
                "Use a perception with fewer names, for example by rounding numbers into bands."
            )
        self._atoms |= new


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
    desire, rule, frequency, confidence = max(
        reversed(_DECISION.findall(printed, start, executed.start())), key=lambda found: float(found[0])
    )
    return Decision(executed[1], rule, float(frequency), float(confidence), float(desire))
