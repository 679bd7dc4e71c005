"""The exact mean of an outcome of a few steps: a Markov chain over just the variables that bear on it.

Its state is the agent's items, timers, health and delayed doses, and the world's flags. It has no map, so it is exact
only if what the rules read of the map stays as it is. `check_map_is_steady` says whether it does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from berry_gym.language import rules as r
from berry_gym.language.analysis import kinds_lost, kinds_made
from berry_gym.language.network import MOST_CASES, NoExactAnswer, check_cases
from berry_gym.language.transition_model import REWARD, SURVIVAL, Act, Facts, Outcome, TransitionModel, firing

FULL_HEALTH = 100.0
TOTAL_REWARD = "the sum of all rewards"
TOTAL_HEALTH = "the sum of all changes of health"
DEATH = "whether the agent dies"
MOST_STATES = 10 * MOST_CASES
"""Of all steps together."""


class State(NamedTuple):
    facts: Facts
    timers: frozenset[tuple[str, int]]
    """The running ones, with their ticks left."""
    health: float
    doses: frozenset[tuple[int, int]] = frozenset()
    """The step in which each is due, and the number of its delay."""


class Transition(NamedTuple):
    gain: float
    """The mean of what the step itself adds to the outcome."""
    following: Mapping[State, float]
    """The probability of each next state. What is missing to 1 is the chance that the episode or the course ends."""


class Course:
    """A few steps of one agent, each with an object to use or with none.

    Each later object is a new one. Once the episode has ended, rewards are 0 and variables keep their values.

    Args:
        reading: The world's rules.
        steps: What is used in each step.
        tick: That of the first step.
        subject: REWARD, of the last step; TOTAL_REWARD; TOTAL_HEALTH; DEATH; or a variable, after the last step.
        held: Variables that keep their values, and do not follow their parents.
        seen: Marks whose values on a later object are evidence of its hidden marks.
        health: The agent's, at the start.
    """

    def __init__(
        self,
        dynamics: TransitionModel,
        steps: Sequence[Act | None],
        tick: int,
        subject: str,
        held: Collection[str] = (),
        seen: Collection[str] = (),
        health: float = FULL_HEALTH,
    ) -> None:
        self.dynamics = dynamics
        self.steps = steps
        self.tick = tick
        self.subject = subject
        self._held = frozenset(held)
        self._seen = frozenset(seen)
        self._health = health
        self._delays = dynamics.world.delays
        self._is_about_a_start = len(steps) == 1 and subject in dynamics.world.timers
        self._follows_health = self._may_end_early()
        self._values: list[dict[State, float]] = [{} for _ in range(len(steps) + 1)]
        self._settled: dict[tuple[Facts, Facts], dict[Facts, float]] = {}
        self.abouts: list[frozenset[str]] = [frozenset()] * len(steps)
        """What each step is asked about."""
        self.reads: list[Facts] = [frozenset()] * len(steps)
        """The variables that each step reads, with those that they follow."""
        self._sent: list[list[int]] = [[] for _ in steps]
        """For each step, the delays whose doses would bear on the outcome."""
        self._needs: list[Facts] = [frozenset()] * (len(steps) + 1)
        """What must be known before each step, and after the last."""
        self._plan_backwards()
        self.needs = self._needs[0]
        """The variables whose values at the start it depends on."""

    def mean(self, situations: Mapping[Facts, float], ticks_left: Mapping[str, int] | None = None) -> float:
        """Over these situations at the start. A running timer has its `ticks_left`, or else has just begun.

        For a timer, the outcome of one step is whether the step starts it.
        """
        if not self.steps:
            return sum(weight for facts, weight in situations.items() if self.subject in facts)
        world = self.dynamics.world
        left = {timer: world.longest(timer) for timer in world.timers if timer in self.needs} | dict(ticks_left or {})
        starts: dict[State, float] = defaultdict(float)
        for facts, weight in situations.items():
            timers = frozenset((timer, ticks) for timer, ticks in left.items() if timer in facts)
            starts[State(facts & self.needs, timers, self._health)] += weight
        self._evaluate(starts)
        return sum(weight * self._values[0][state] for state, weight in starts.items())

    def check_map_is_steady(self, stated: Mapping[str, float]) -> None:
        """Refuse a course that reads a nearness which an earlier step may have changed.

        Args:
            stated: Known values at the start. A nearness that holds is not changed by more objects, nor one that does
                not hold by fewer.
        """
        dynamics, world = self.dynamics, self.dynamics.world
        growth = [rule for rule in world.rules if rule.name in world.ambient and rule.window[1] > self.tick]
        made = kinds_made(growth)
        lost = kinds_lost(world, ())
        for number, act in enumerate(self.steps):
            if number and act:  # It takes the place of the first object.
                made.add(act.kind)
                lost.update(first.kind for first in self.steps[:1] if first and first != act)
            for name in sorted(self.reads[number].intersection(dynamics.nears)) if number else ():
                kind = dynamics.nears[name].kind
                if (kind in made and stated.get(name) != 1) or (kind in lost and stated.get(name) != 0):
                    raise NoExactAnswer(
                        f"The outcome depends on {name} in later steps, through the map: a {kind} may come or go "
                        "meanwhile, and the rules do not say where. episode_effect estimates it by replay."
                    )
            rules = dynamics.rules_of(act, self.tick + number)
            made |= kinds_made(rules)
            if act and any(rule.each(r.Remove | r.Replace) for rule in rules):
                lost.add(act.kind)

    def _may_end_early(self) -> bool:
        """Whether a death or a success can come soon enough to matter."""
        steps = self.steps if self.subject == DEATH else self.steps[:-1]
        rules = [rule for number, act in enumerate(steps) for rule in self.dynamics.rules_of(act, self.tick + number)]
        effects = [effect for rule in rules for effect in rule.effects]
        losses = sum(-effect.amount for effect in effects if isinstance(effect, r.Health) and effect.amount < 0)
        may_die = round(self._health - losses - self.dynamics.world.hunger * len(steps), 9) <= 0
        return r.Succeed() in effects or (may_die and "health" not in self.dynamics.held)

    def _plan_backwards(self) -> None:
        dynamics, network = self.dynamics, self.dynamics.network
        last = len(self.steps) - 1
        causes = {rule.name: firing(rule) for rule in dynamics.rules}
        if self.subject not in (REWARD, TOTAL_REWARD, TOTAL_HEALTH, DEATH):
            self._needs[-1] = frozenset(network.ancestors([self.subject], self._held))
        for number in range(last, -1, -1):
            self._sent[number] = [
                index
                for index, delay in enumerate(self._delays)
                if number + delay.ticks <= last
                and any(dynamics.bears_on(effect, self.abouts[number + delay.ticks]) for effect in delay.arrival.then)
            ]
            about = {
                *self._needs[number + 1] - self._held,
                *(causes[self._delays[i].cause] for i in self._sent[number]),
            }
            if self.subject == TOTAL_REWARD or (self.subject == REWARD and number == last):
                about.add(REWARD)
            if self.subject == TOTAL_HEALTH or (self._follows_health and (number < last or self.subject == DEATH)):
                about.add(SURVIVAL)
            act = self.steps[number]
            self.abouts[number] = frozenset(about)
            reads = dynamics.reads(act, self.tick + number, self.abouts[number])
            evidence = self._seen if number and act else ()
            self.reads[number] = frozenset(network.ancestors([*reads, *evidence], self._held))
            self._needs[number] = self._needs[number + 1] | self.reads[number]

    def _evaluate(self, starts: Collection[State]) -> None:
        """Forwards to find the states that have no value yet, and backwards to give them one."""
        layers: list[dict[State, Transition]] = []
        states = set(starts)
        count = 0
        while states := states - self._values[len(layers)].keys():
            count += len(states)
            check_cases(states)
            if count > MOST_STATES:
                raise NoExactAnswer(
                    f"An exact answer would follow more than {MOST_STATES:,} states, which is the limit. "
                    "Estimate it by replay, with episode_effect."
                )
            layers.append({state: self._transition(state, len(layers)) for state in states})
            states = {state for transition in layers[-1].values() for state in transition.following}
        for number, layer in reversed(list(enumerate(layers))):
            later = self._values[number + 1]
            for state, (gain, following) in layer.items():
                self._values[number][state] = gain + sum(chance * later[each] for each, chance in following.items())

    def _transition(self, state: State, number: int) -> Transition:
        is_last = number == len(self.steps) - 1
        gain = 0.0
        following: dict[State, float] = defaultdict(float)
        for outcome, chance in self._outcomes(state, number):
            # A step that is not asked about its reward has none.
            gain += chance * (outcome.health if self.subject == TOTAL_HEALTH else outcome.reward)
            health = self._health_after(state, outcome)
            goes_on = not is_last and health > 0 and not outcome.succeeds
            if self.subject == DEATH:
                gain += chance * (health <= 0 and not outcome.succeeds)
            if self._is_about_a_start:
                gain += chance * bool(outcome.starts)
                continue
            for after, settled in self._states_after(state, outcome, health, number):
                if goes_on:
                    following[after] += chance * settled
                else:
                    gain += chance * settled * (self.subject in after.facts)
        return Transition(gain, following)

    def _outcomes(self, state: State, number: int) -> Iterator[tuple[Outcome, float]]:
        dynamics, network = self.dynamics, self.dynamics.network
        act = self.steps[number]
        tick = self.tick + number
        due = [self._delays[index].arrival for step, index in sorted(state.doses) if step == number]
        situations = {state.facts: 1.0}
        if number and act:
            marks = {mark.name for mark in dynamics.world.marks if act.kind in mark.on}
            drawn = (marks & network.hidden) - self._held - self._seen
            seen = marks & self._seen
            wanted = self.reads[number]
            situations = network.distribution(
                act.kind, state.facts, tick, wanted, network.parts.keys() - drawn - seen, seen
            )
            # Marks that never go together are set.
            situations = situations or network.distribution(
                act.kind, state.facts, tick, wanted, network.parts.keys() - drawn
            )
        for facts, weight in situations.items():
            for outcome, chance in dynamics.step(act, facts, tick, self.abouts[number], due).items():
                yield outcome, weight * chance

    def _health_after(self, state: State, outcome: Outcome) -> float:
        if not self._follows_health or "health" in self.dynamics.held:
            return state.health
        return round(min(FULL_HEALTH, state.health + outcome.health - self.dynamics.world.hunger), 9)

    def _states_after(
        self, state: State, outcome: Outcome, health: float, number: int
    ) -> Iterator[tuple[State, float]]:
        world, network = self.dynamics.world, self.dynamics.network
        needs = self._needs[number + 1]
        timers = {timer: left - (timer not in self.dynamics.held) for timer, left in state.timers} | dict(
            outcome.starts
        )
        timers = {timer: left for timer, left in timers.items() if left and timer in needs}
        facts = (state.facts - outcome.turns_off).difference(world.timers).union(outcome.turns_on, timers) & needs
        doses = {dose for dose in state.doses if dose[0] > number}
        for index in self._sent[number]:
            if self._delays[index].cause in outcome.fired:
                doses.add((number + self._delays[index].ticks, index))
        if (facts, needs) not in self._settled:
            fixed = self._held | (network.parts.keys() - {wire.name for wire in world.wires})
            self._settled[facts, needs] = network.distribution(None, facts, self.tick, needs, fixed)
        for settled, chance in self._settled[facts, needs].items():
            yield State(settled, frozenset(timers.items()), health, frozenset(doses)), chance
