"""Whether a use is worth making in a context. A label is exact, or it says why the rules do not settle it."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from berry_gym.engine import rules as r
from berry_gym.engine.odds import NoExactAnswer
from berry_gym.engine.reading import OBJECT, REWARD, Act, Facts, Reading, firing
from berry_gym.engine.variables import changed_by, read_by
from berry_gym.engine.world import Thing, World
from berry_gym.truth.contexts import possible_at
from berry_gym.truth.course import DEATH, TOTAL_HEALTH, TOTAL_REWARD, Course
from berry_gym.truth.paths import flags_told_by
from berry_gym.truth.prospects import changes_the_map, helpful, set_by
from berry_gym.truth.states import state_variables

TICKS = 10
"""A probe's object counts as left if it is not used in this many."""
HEALTH = 80
"""The agent's, at the start of a probe."""
LONGEST_WAIT = 2000
"""Ticks after the longest delay for which a use's later rewards count."""


class Label(NamedTuple):
    reward: float
    """What the use adds: in its step, and afterwards if the agent only waits. NaN where that is not one number."""
    worth: bool
    doubt: str = ""
    """Why the rules do not settle whether the use is good. It is empty if they do."""

    @property
    def is_scorable(self) -> bool:
        return not self.doubt and self.reward != 0


def ticks_left(world: World, timer: str) -> int:
    """Of a timer that runs at the start of a probe."""
    return max(TICKS, world.longest(timer) // 2)


class Labeller:
    """Labels the uses of one world, under the rules of one tick, on a map where nothing grows or withers."""

    def __init__(self, reading: Reading, tick: int) -> None:
        world = reading.world
        self.reading = reading
        self.tick = tick
        self.possible = possible_at(reading, tick)
        self._helpful = helpful(reading)
        self._latent = reading.odds.hidden.intersection(state_variables(world))
        """What is hidden and lasts. Unlike a hidden mark, an agent can come to know it by what happens."""
        later = [*(rule for rule in reading.rules if not rule.kinds), *(delay.arrival for delay in world.delays)]
        self._pays_later = any(rule.each(r.Health | r.Reward) for rule in later)
        longest = max((delay.ticks for delay in world.delays), default=0) + LONGEST_WAIT
        self._waits = min(int(world.ticks) - tick - 1, longest) if self._pays_later else 0
        still = replace(
            world,
            rules=[replace(rule, until=0) if rule.name in world.ambient else rule for rule in world.rules],
            kinds=[replace(kind, lasts=None) if isinstance(kind, Thing) else kind for kind in world.kinds],
        )
        # An agent that waits would starve, and one that eats might not. A label must hold either way.
        hungers = {0, world.hunger} if self._pays_later else {0}
        self._readings = [Reading(replace(still, hunger=hunger)) for hunger in sorted(hungers)]
        self._courses = cache(self._courses_of)

    def bearing_on(self, act: Act) -> list[str]:
        """The visible variables that the use's worth depends on, with those that tell of hidden ones, and lures."""
        return [name for name in self._variables_of(act) if name not in self.reading.odds.hidden]

    def labels(self, act: Act) -> dict[Facts, Label]:
        """For each mix of `bearing_on` that the world may produce."""
        visible = self.bearing_on(act)
        latent = [name for name in self._variables_of(act) if name in self._latent]
        cases: dict[Facts, list[Facts]] = {}
        for facts in self.possible.contexts(act, [*visible, *latent]):
            cases.setdefault(facts.intersection(visible), []).append(facts)
        return {seen: self._label(act, seen, latent, each) for seen, each in cases.items()}

    def _variables_of(self, act: Act) -> list[str]:
        world, odds = self.reading.world, self.reading.odds
        rules = self.reading.rules_of(act, self.tick)
        if self._pays_later:
            rules += [rule for rule in self.reading.rules if not rule.kinds and rule.window[1] > self.tick]
        names = read_by(world, [rule.when for rule in rules])
        items = [changed_by(effect) for rule in rules for effect in rule.each(r.Give | r.Take)]
        lures = [mark.name for mark in world.marks if mark.follows is not None and act.kind in mark.on]
        flags = sorted(odds.ancestors(names) & {flag.name for flag in world.flags})
        return list(dict.fromkeys([*names, *odds.witnesses([*names, *flags]), *flags, *items, *lures]))

    def _label(self, act: Act, seen: Facts, latent: list[str], cases: list[Facts]) -> Label:
        """`cases` are the context with each mix of the `latent` variables that may go with it."""
        try:
            self._check_map_is_steady(act, seen)
            gains = np.array(
                [[self._gain(act, facts, TOTAL_REWARD, n) for n in range(len(self._readings))] for facts in cases]
            )
            later = [self._gain(act, facts, TOTAL_REWARD, waited=n) for facts in cases for n in self._lags(facts)]
            kills = any(self._gain(act, facts, DEATH) > 0 for facts in cases)
            feeds = any(self._gain(act, f, DEATH) < 0 or self._gain(act, f, TOTAL_HEALTH) > 0 for f in cases)
        except NoExactAnswer as error:
            return Label(math.nan, False, str(error))
        reward = self._mean_gain(act, seen, latent, gains[:, 0])
        if gains.min() < 0 < gains.max():
            cause = " and ".join(latent) + ", which is hidden" if np.ptp(gains[:, 0]) else "how long the agent lives"
            return Label(reward, False, f"Whether it pays depends on {cause}.")
        if min([*later, gains.min()]) < 0 < max([*later, gains.max()]):
            return Label(reward, False, "Whether it pays depends on how long a timer still runs.")
        if gains.max() > 0:
            return Label(reward, True, "It pays, and may kill." if kills else "")
        if gains.min() < 0:
            may_repay = feeds or any(self._enables(act, facts) for facts in cases)
            return Label(reward, False, "It costs, and may make a later use pay." if may_repay else "")
        return Label(reward, any(self._brings_something(act, facts) for facts in cases))

    def _courses_of(self, act: Act, subject: str, number: int) -> tuple[Course, Course]:
        """With the use, and without it. `number` is that of the reading."""
        reading = self._readings[number]
        marks = [mark.name for mark in reading.world.marks if not mark.hidden]
        waiting = [None] * self._waits
        used, left = (
            Course(reading, [first, *waiting], self.tick, subject, marks, (), HEALTH) for first in (act, None)
        )
        return used, left

    def _check_map_is_steady(self, act: Act, seen: Facts) -> None:
        stated = {name: name in seen for name in self.bearing_on(act)}
        for subject in (TOTAL_REWARD, DEATH):
            for course in self._courses(act, subject, 0):
                course.check_map_is_steady(stated)
                steps = enumerate(zip(course.steps, course.abouts, strict=True)) if act.enters else ()
                for number, (step, about) in steps:
                    if nears := course.reading.nearness_of_agent(step, self.tick + number, about):
                        raise NoExactAnswer(f"Walking in moves the agent, and a rule on ticks reads {min(nears)}.")

    def _lags(self, facts: Facts) -> range:
        """The ticks that the agent may take before the use, where a timer runs down meanwhile."""
        return range(1, TICKS) if self._pays_later and facts.intersection(self.reading.world.timers) else range(0)

    def _gain(
        self, act: Act, facts: Facts, subject: str, number: int = 0, known: Facts | None = None, waited: int = 0
    ) -> float:
        """What the use adds to the subject. The hidden variables that are not `known` are left to their probability."""
        world, odds = self.reading.world, self.reading.odds
        # A probe draws a short timer out, so that the context lasts. The label is of a timer as the world makes it.
        left = {timer: max(1, min(world.longest(timer), ticks_left(world, timer) - waited)) for timer in world.timers}
        means = []
        for course in self._courses(act, subject, number):
            situations = odds.unseen(act.kind, facts, self.tick, course.needs, self._latent if known is None else known)
            means.append(course.mean(situations, left))
        return round(means[0] - means[1], 9)

    def _mean_gain(self, act: Act, seen: Facts, latent: list[str], gains: np.ndarray) -> float:
        """Only a flag that is drawn, and of which nothing else tells, has a probability to weigh the gains by."""
        if not np.ptp(gains):
            return float(gains[0])
        odds = self.reading.odds
        if odds.parts.keys() >= set(latent) and not flags_told_by(
            self.reading, self.tick, self.bearing_on(act), latent
        ):
            return self._gain(act, seen, TOTAL_REWARD, known=frozenset())
        return math.nan

    def _enables(self, act: Act, facts: Facts) -> bool:
        """Whether the use changes something that may make a later use pay."""
        reading = self.reading
        if act.enters and self._may_pay(Act(act.kind, False)):  # Walking in is the only way to use the object.
            return True
        for rule in (rule for rule in reading.rules_of(act, self.tick) if rule.kinds):
            changes = {
                (name, value) for name, value in set_by(rule) if name in self._latent or (name in facts) != value
            }
            if changes & self._helpful or changes_the_map(reading, rule):
                outcomes = reading.outcomes(act, facts, self.tick, self._latent, [firing(rule)])
                if any(outcome.fired for outcome in outcomes):
                    return True
        return False

    def _may_pay(self, use: Act) -> bool:
        labels = self.labels(use).values() if use in self.reading.acts else ()
        return any(label.worth or label.doubt for label in labels)

    def _brings_something(self, act: Act, facts: Facts) -> bool:
        """Whether the use may start a timer, give an item, turn a flag on, or succeed."""
        effects = [effect for rule in self.reading.rules_of(act, self.tick) for effect in rule.then]
        for subject in {OBJECT, *map(changed_by, effects)} - {"", REWARD}:
            used, left = (
                self.reading.outcomes(each, facts, self.tick, self._latent, [subject]) for each in (act, None)
            )
            if any(new.starts or new.succeeds or new.turns_on - facts for new in used.keys() - left.keys()):
                return True
        return False
