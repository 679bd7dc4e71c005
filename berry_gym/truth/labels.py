"""Whether a use is worth making in a context. A label is exact, or it says why the rules do not settle it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from berry_gym.language import rules as r
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import OBJECT, REWARD, Act, Facts, TransitionModel, firing
from berry_gym.language.variables import changed_by, read_by, tested_by
from berry_gym.language.world import Thing, World
from berry_gym.truth.contexts import state_variables, support_at
from berry_gym.truth.effects import flags_told_by
from berry_gym.truth.markov_chain import DEATH, TOTAL_HEALTH, TOTAL_REWARD, Course
from berry_gym.truth.mechanisms import reached_through_objects

# Whether a change may make a later use pay more. It is read hopefully, from the signs in the rules.

Literal = tuple[str, bool]
"""A variable and a value."""


def helpful(dynamics: TransitionModel) -> set[Literal]:
    """The values that may raise what some use pays, by any chain of rules and wires."""
    world = dynamics.world
    helps: set[Literal] = set()
    verdicts: set[tuple[str, bool]] = set()  # Each rule that may be good to fire, and each that may be bad.
    while True:
        known = len(helps) + len(verdicts)
        for rule in dynamics.rules:
            for is_good in (True, False):
                cancels = any((name, not is_good) in verdicts for name in rule.cancels)
                changes = any((name, value == is_good) in helps for name, value in set_by(rule))
                if cancels or changes or _pays(rule, is_good) or changes_the_map(dynamics, rule):
                    verdicts.add((rule.name, is_good))
                    helps.update(_literals(dynamics, rule.when, is_good))
        for value in (True, False):
            for wire in (wire for wire in world.wires if (wire.name, value) in helps):
                helps.update(_literals(dynamics, wire.when, value))
            for mark in (mark for mark in world.marks if mark.follows is not None and (mark.name, value) in helps):
                helps.update(_literals(dynamics, mark.follows, value == (mark.agreement > 0.5)))
        if len(helps) + len(verdicts) == known:
            return helps


def set_by(rule: r.Rule) -> Iterator[Literal]:
    for effect in rule.effects:
        if name := changed_by(effect):
            yield name, effect.value if isinstance(effect, r.Set) else not isinstance(effect, r.Take)


def changes_the_map(dynamics: TransitionModel, rule: r.Rule) -> bool:
    acts: list[Act | None] = [Act(kind, isinstance(rule.on, r.Enter)) for kind in rule.kinds]
    return any(reached_through_objects(dynamics, rule, act) for act in acts or [None])


def _pays(rule: r.Rule, is_good: bool) -> bool:
    """What a rule on ticks pays comes without a use, so a replay sees it."""
    amounts = [effect.amount for effect in rule.effects if isinstance(effect, r.Health | r.Reward) and rule.kinds]
    amounts += [effect.factor - 1 for effect in rule.each(r.Scale)]
    return any(amount > 0 if is_good else amount < 0 for amount in amounts) or bool(is_good and rule.each(r.Succeed))


def _literals(dynamics: TransitionModel, condition: Any, value: bool) -> Iterator[Literal]:
    """Those that push a condition, or a list of them, toward this truth value."""
    match condition:
        case tuple(parts) | r.Or(parts):
            for part in parts:
                yield from _literals(dynamics, part, value)
        case r.Not(inner):
            yield from _literals(dynamics, inner, not value)
        case _:
            yield tested_by(dynamics.world, condition), value


TICKS = 10
"""A probe's object counts as left if it is not used in this many."""
HEALTH = 80
"""The agent's, at the start of a probe."""
LONGEST_WAIT = 2000
"""Ticks after the longest delay for which a use's later rewards count."""


class Label(NamedTuple):
    reward: float
    """What the use adds: in its step, and afterwards if the agent only waits. NaN where that is not one number."""
    is_good: bool
    why_undecided: str = ""
    """Why the rules do not settle whether the use is good. It is empty if they do."""

    @property
    def is_scorable(self) -> bool:
        return not self.why_undecided and self.reward != 0


def ticks_left(world: World, timer: str) -> int:
    """Of a timer that runs at the start of a probe."""
    return max(TICKS, world.longest(timer) // 2)


class Labeller:
    """Labels the uses of one world, under the rules of one tick, on a map where nothing grows or withers."""

    def __init__(self, dynamics: TransitionModel, tick: int) -> None:
        world = dynamics.world
        self.dynamics = dynamics
        self.tick = tick
        self.support = support_at(dynamics, tick)
        self._helpful = helpful(dynamics)
        self._latent = dynamics.network.hidden.intersection(state_variables(world))
        """What is hidden and lasts. Unlike a hidden mark, an agent can come to know it by what happens."""
        later = [*(rule for rule in dynamics.rules if not rule.kinds), *(delay.arrival for delay in world.delays)]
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
        self._transition_models = [TransitionModel(replace(still, hunger=hunger)) for hunger in sorted(hungers)]
        self._courses = cache(self._courses_of)

    def relevant_to(self, act: Act) -> list[str]:
        """The visible variables that the use's worth depends on, with those that tell of hidden ones, and lures."""
        return [name for name in self._variables_of(act) if name not in self.dynamics.network.hidden]

    def labels(self, act: Act) -> dict[Facts, Label]:
        """For each mix of `relevant_to` that the world may produce."""
        visible = self.relevant_to(act)
        latent = [name for name in self._variables_of(act) if name in self._latent]
        cases: dict[Facts, list[Facts]] = {}
        for facts in self.support.contexts(act, [*visible, *latent]):
            cases.setdefault(facts.intersection(visible), []).append(facts)
        return {seen: self._label(act, seen, latent, each) for seen, each in cases.items()}

    def _variables_of(self, act: Act) -> list[str]:
        world, network = self.dynamics.world, self.dynamics.network
        rules = self.dynamics.rules_of(act, self.tick)
        if self._pays_later:
            rules += [rule for rule in self.dynamics.rules if not rule.kinds and rule.window[1] > self.tick]
        names = read_by(world, [rule.when for rule in rules])
        items = [changed_by(effect) for rule in rules for effect in rule.each(r.Give | r.Take)]
        lures = [mark.name for mark in world.marks if mark.follows is not None and act.kind in mark.on]
        flags = sorted(network.ancestors(names) & {flag.name for flag in world.flags})
        return list(dict.fromkeys([*names, *network.markov_blanket([*names, *flags]), *flags, *items, *lures]))

    def _label(self, act: Act, seen: Facts, latent: list[str], cases: list[Facts]) -> Label:
        """`cases` are the context with each mix of the `latent` variables that may go with it."""
        try:
            self._check_map_is_steady(act, seen)
            gains = np.array(
                [
                    [self._gain(act, facts, TOTAL_REWARD, n) for n in range(len(self._transition_models))]
                    for facts in cases
                ]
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
        dynamics = self._transition_models[number]
        marks = [mark.name for mark in dynamics.world.marks if not mark.hidden]
        waiting = [None] * self._waits
        used, left = (
            Course(dynamics, [first, *waiting], self.tick, subject, marks, (), HEALTH) for first in (act, None)
        )
        return used, left

    def _check_map_is_steady(self, act: Act, seen: Facts) -> None:
        stated = {name: name in seen for name in self.relevant_to(act)}
        for subject in (TOTAL_REWARD, DEATH):
            for course in self._courses(act, subject, 0):
                course.check_map_is_steady(stated)
                steps = enumerate(zip(course.steps, course.abouts, strict=True)) if act.enters else ()
                for number, (step, about) in steps:
                    if nears := course.dynamics.nearness_of_agent(step, self.tick + number, about):
                        raise NoExactAnswer(f"Walking in moves the agent, and a rule on ticks reads {min(nears)}.")

    def _lags(self, facts: Facts) -> range:
        """The ticks that the agent may take before the use, where a timer runs down meanwhile."""
        return range(1, TICKS) if self._pays_later and facts.intersection(self.dynamics.world.timers) else range(0)

    def _gain(
        self, act: Act, facts: Facts, subject: str, number: int = 0, known: Facts | None = None, waited: int = 0
    ) -> float:
        """What the use adds to the subject. The hidden variables that are not `known` are left to their probability."""
        world, network = self.dynamics.world, self.dynamics.network
        # A probe draws a short timer out, so that the context lasts. The label is of a timer as the world makes it.
        left = {timer: max(1, min(world.longest(timer), ticks_left(world, timer) - waited)) for timer in world.timers}
        means = []
        for course in self._courses(act, subject, number):
            situations = network.posterior(
                act.kind, facts, self.tick, course.needs, self._latent if known is None else known
            )
            means.append(course.mean(situations, left))
        return round(means[0] - means[1], 9)

    def _mean_gain(self, act: Act, seen: Facts, latent: list[str], gains: np.ndarray) -> float:
        """Only a flag that is drawn, and of which nothing else tells, has a probability to weigh the gains by."""
        if not np.ptp(gains):
            return float(gains[0])
        network = self.dynamics.network
        if network.parts.keys() >= set(latent) and not flags_told_by(
            self.dynamics, self.tick, self.relevant_to(act), latent
        ):
            return self._gain(act, seen, TOTAL_REWARD, known=frozenset())
        return math.nan

    def _enables(self, act: Act, facts: Facts) -> bool:
        """Whether the use changes something that may make a later use pay."""
        dynamics = self.dynamics
        if act.enters and self._may_pay(Act(act.kind, False)):  # Walking in is the only way to use the object.
            return True
        for rule in (rule for rule in dynamics.rules_of(act, self.tick) if rule.kinds):
            changes = {
                (name, value) for name, value in set_by(rule) if name in self._latent or (name in facts) != value
            }
            if changes & self._helpful or changes_the_map(dynamics, rule):
                outcomes = dynamics.outcomes(act, facts, self.tick, self._latent, [firing(rule)])
                if any(outcome.fired for outcome in outcomes):
                    return True
        return False

    def _may_pay(self, use: Act) -> bool:
        labels = self.labels(use).values() if use in self.dynamics.acts else ()
        return any(label.is_good or label.why_undecided for label in labels)

    def _brings_something(self, act: Act, facts: Facts) -> bool:
        """Whether the use may start a timer, give an item, turn a flag on, or succeed."""
        effects = [effect for rule in self.dynamics.rules_of(act, self.tick) for effect in rule.then]
        for subject in {OBJECT, *map(changed_by, effects)} - {"", REWARD}:
            used, left = (
                self.dynamics.outcomes(each, facts, self.tick, self._latent, [subject]) for each in (act, None)
            )
            if any(new.starts or new.succeeds or new.turns_on - facts for new in used.keys() - left.keys()):
                return True
        return False
