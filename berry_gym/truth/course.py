"""The exact mean of an outcome at the end of a few steps: a Markov chain over just the variables that bear on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from berry_gym.engine.odds import check_cases
from berry_gym.engine.reading import REWARD, Act, Facts, Outcome, Reading, firing
from berry_gym.engine.world import Delay


class Moment(NamedTuple):
    facts: Facts
    timers: frozenset[tuple[str, int]]
    """The running ones, with their ticks left."""
    doses: frozenset[tuple[int, int]] = frozenset()
    """The step in which each is due, and the number of its delay."""


class Course:
    """`steps` says what is used in each, from `tick` on. `subject` is REWARD, of the last step, or a variable after it.

    Objects' variables stay as they are, and so do those that are `held`. Each later object is a new one.
    """

    def __init__(
        self, reading: Reading, steps: Sequence[Act | None], tick: int, subject: str, held: Collection[str]
    ) -> None:
        self.reading = reading
        self.steps = steps
        self.tick = tick
        self.subject = subject
        self._held = held
        self._delays = reading.world.delays
        self._marks = {mark.name for mark in reading.world.marks}
        self._wires = {wire.name for wire in reading.world.wires}
        # Backwards: what must be known before each step, and what each step must be asked about.
        self._needs = [frozenset(reading.odds.ancestors([subject], held))]
        self._abouts: list[frozenset[str]] = []
        for number in reversed(range(len(steps))):
            later = self._needs[0]
            causes = {delay.cause for _, delay in self._mattering(self._abouts)}
            about = later.difference(held).union(firing(rule) for rule in reading.rules if rule.name in causes)
            reads = reading.reads(steps[number], tick + number, about)
            self._abouts.insert(0, about)
            self._needs.insert(0, frozenset(reading.odds.ancestors(later.union(reads) - {REWARD}, held)))
        self.needs = self._needs[0]
        """The variables whose values at the start it depends on."""

    def mean(self, situations: dict[Facts, float]) -> float:
        """A timer that runs at the start has just begun. For a timer, one step's outcome is whether it starts it."""
        world = self.reading.world
        moments = {
            Moment(facts, frozenset((timer, world.longest(timer)) for timer in world.timers if timer in facts)): weight
            for facts, weight in situations.items()
        }
        is_about_a_start = len(self.steps) == 1 and self.subject in world.timers
        for number in range(len(self.steps)):
            results = [(moment, *result) for moment in moments for result in self._step(moment, number)]
            if number == len(self.steps) - 1 and (self.subject == REWARD or is_about_a_start):
                return sum(
                    moments[moment] * chance * (outcome.reward if self.subject == REWARD else bool(outcome.starts))
                    for moment, outcome, chance in results
                )
            following: dict[Moment, float] = defaultdict(float)
            for moment, outcome, chance in results:
                for after, settled in self._after(moment, outcome, number):
                    following[after] += moments[moment] * chance * settled
            moments = following
            check_cases(moments)
        return sum(weight for moment, weight in moments.items() if self.subject in moment.facts)

    def _mattering(self, abouts: Sequence[frozenset[str]]) -> Iterator[tuple[int, Delay]]:
        """The delays that, set off just before these steps, would come in one that is asked about them."""
        for index, delay in enumerate(self._delays):
            if delay.ticks <= len(abouts) and not abouts[delay.ticks - 1].isdisjoint(
                map(self.reading.subject_of, delay.arrival.then)
            ):
                yield index, delay

    def _step(self, moment: Moment, number: int) -> Iterator[tuple[Outcome, float]]:
        reading = self.reading
        act = self.steps[number]
        tick = self.tick + number
        about = self._abouts[number]
        due = [self._delays[index].arrival for step, index in sorted(moment.doses) if step == number]
        situations = {moment.facts: 1.0}
        if number and act:
            drawn = (self._marks & reading.odds.hidden).difference(self._held)
            fixed = reading.odds.parts.keys() - drawn
            situations = reading.odds.situations(act.kind, moment.facts, tick, reading.reads(act, tick, about), fixed)
        for facts, weight in situations.items():
            for outcome, chance in reading.step(act, facts, tick, about, due).items():
                yield outcome, weight * chance

    def _after(self, moment: Moment, outcome: Outcome, number: int) -> Iterator[tuple[Moment, float]]:
        odds = self.reading.odds
        needs = self._needs[number + 1]
        timers = {timer: left - (timer not in self._held) for timer, left in moment.timers} | dict(outcome.starts)
        timers = {timer: left for timer, left in timers.items() if left and timer in needs}
        facts = (moment.facts - outcome.turns_off).difference(self.reading.world.timers).union(outcome.turns_on, timers)
        doses = {dose for dose in moment.doses if dose[0] > number}
        for index, delay in self._mattering(self._abouts[number + 1 :]):
            if delay.cause in outcome.fired:
                doses.add((number + delay.ticks, index))
        fixed = (odds.parts.keys() - self._wires).union(self._held)
        for settled, chance in odds.situations(None, facts & needs, self.tick, needs, fixed).items():
            yield Moment(settled, frozenset(timers.items()), frozenset(doses)), chance
