"""The exact mean of an outcome of a few steps: a Markov chain over just the variables that it depends on.

The chain's state is the agent's items, timers, health and pending delayed effects, and the world's flags. It has no
map, so it is exact only if what the rules read of the map stays as it is. `check_map_is_steady` says whether it does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from berry_gym.language import rules as r
from berry_gym.language.analysis import kinds_lost, kinds_made
from berry_gym.language.network import MAX_CASES, NoExactAnswer, check_cases
from berry_gym.language.transition_model import REWARD, SURVIVAL, Act, Facts, Outcome, TransitionModel, firing

FULL_HEALTH = 100.0
TOTAL_REWARD = "the sum of all rewards"
TOTAL_HEALTH = "the sum of all changes of health"
DEATH = "whether the agent dies"
MAX_STATES = 10 * MAX_CASES
"""The most states of all steps together."""


class _State(NamedTuple):
    facts: Facts
    timers: frozenset[tuple[str, int]]
    """The running timers, with their ticks left."""
    health: float
    pending: frozenset[tuple[int, int]] = frozenset()
    """For each delayed effect on its way: the step in which it is due, and its index in `world.delays`."""


class _Step(NamedTuple):
    gain: float
    """The mean of what the step itself adds to the outcome."""
    successors: Mapping[_State, float]
    """The probability of each next state. What is missing to 1 is the chance that the episode or the chain ends."""


class MarkovChain:
    """A few steps of one agent, each with an object to use or with none.

    Each later object is a new one. Once the episode has ended, rewards are 0 and variables keep their values.

    Args:
        dynamics: The world's rules.
        steps: What is used in each step.
        tick: The tick of the first step.
        subject: REWARD, of the last step; TOTAL_REWARD; TOTAL_HEALTH; DEATH; or a variable, after the last step.
        held: Variables that keep their values, and do not follow their parents.
        observed: Marks whose values on a later object are evidence of its hidden marks.
        health: The agent's health at the start.

    Attributes:
        needs: The variables whose values at the start the outcome depends on.
        about: For each step, what `dynamics.step` is asked about.
        reads: For each step, the variables that it reads, with their ancestors.
    """

    def __init__(
        self,
        dynamics: TransitionModel,
        steps: Sequence[Act | None],
        tick: int,
        subject: str,
        held: Collection[str] = (),
        observed: Collection[str] = (),
        health: float = FULL_HEALTH,
    ) -> None:
        self.dynamics = dynamics
        self.steps = steps
        self.tick = tick
        self.subject = subject
        self._held = frozenset(held)
        self._observed = frozenset(observed)
        self._health = health
        self._delays = dynamics.world.delays
        self._is_about_timer_start = len(steps) == 1 and subject in dynamics.world.timers
        self._tracks_health = self._may_end_early()
        self._values: list[dict[_State, float]] = [{} for _ in range(len(steps) + 1)]
        self._with_wires: dict[tuple[Facts, Facts], dict[Facts, float]] = {}
        self.about: list[frozenset[str]] = [frozenset()] * len(steps)
        self.reads: list[Facts] = [frozenset()] * len(steps)
        self._relevant_delays: list[list[int]] = [[] for _ in steps]
        """For each step, the delays that would affect the outcome if the step set them off."""
        self._needs: list[Facts] = [frozenset()] * (len(steps) + 1)
        """What must be known before each step, and after the last."""
        self._trace_dependencies()
        self.needs = self._needs[0]

    def mean(self, starts: Mapping[Facts, float], ticks_left: Mapping[str, int] | None = None) -> float:
        """The outcome's mean over a distribution of first contexts.

        A running timer has its `ticks_left`, or else has just begun. For a timer, the outcome of one step is whether
        the step starts it.
        """
        if not self.steps:
            return sum(weight for facts, weight in starts.items() if self.subject in facts)
        world = self.dynamics.world
        left = {timer: world.longest(timer) for timer in world.timers if timer in self.needs} | dict(ticks_left or {})
        states: dict[_State, float] = defaultdict(float)
        for facts, weight in starts.items():
            timers = frozenset((timer, ticks) for timer, ticks in left.items() if timer in facts)
            states[_State(facts & self.needs, timers, self._health)] += weight
        self._evaluate(states)
        return sum(weight * self._values[0][state] for state, weight in states.items())

    def check_map_is_steady(self, stated: Mapping[str, float]) -> None:
        """Refuse a chain that reads a nearness which an earlier step may have changed.

        Args:
            stated: Known values at the start. A nearness that holds is not changed by more objects, nor one that does
                not hold by fewer.
        """
        dynamics, world = self.dynamics, self.dynamics.world
        made = kinds_made(rule for rule in world.rules if rule.name in world.ambient and rule.window[1] > self.tick)
        lost = kinds_lost(world, ())
        for number, act in enumerate(self.steps):
            if number and act:  # Its object takes the place of the first one.
                made.add(act.kind)
                if (first := self.steps[0]) and first != act:
                    lost.add(first.kind)
            for name in sorted(self.reads[number].intersection(dynamics.nears)) if number else ():
                kind = dynamics.nears[name].kind
                may_turn_on = kind in made and stated.get(name) != 1
                may_turn_off = kind in lost and stated.get(name) != 0
                if may_turn_on or may_turn_off:
                    raise NoExactAnswer(
                        f"The outcome depends on {name} in later steps, through the map: a {kind} may come or go "
                        "meanwhile, and the rules do not say where. episode_effect estimates it by replay."
                    )
            rules = dynamics.rules_of(act, self.tick + number)
            made |= kinds_made(rules)
            if act and any(rule.each(r.Remove | r.Replace) for rule in rules):
                lost.add(act.kind)

    def nearness_of_agent(self, number: int) -> set[str]:
        """The nearnesses that rules on ticks read in this step. They are the agent's, and not the object's."""
        return self.dynamics.nearness_of_agent(self.steps[number], self.tick + number, self.about[number])

    def _may_end_early(self) -> bool:
        """Whether a death or a success can come soon enough to matter."""
        steps = self.steps if self.subject == DEATH else self.steps[:-1]
        rules = [rule for number, act in enumerate(steps) for rule in self.dynamics.rules_of(act, self.tick + number)]
        effects = [effect for rule in rules for effect in rule.effects]
        losses = sum(-effect.amount for effect in effects if isinstance(effect, r.Health) and effect.amount < 0)
        may_die = round(self._health - losses - self.dynamics.world.hunger * len(steps), 9) <= 0
        return r.Succeed() in effects or (may_die and "health" not in self.dynamics.held)

    def _trace_dependencies(self) -> None:
        """From the last step back to the first, work out what each must compute, and so what it reads."""
        dynamics, network = self.dynamics, self.dynamics.network
        last = len(self.steps) - 1
        firings = {rule.name: firing(rule) for rule in dynamics.rules}
        if self.subject not in (REWARD, TOTAL_REWARD, TOTAL_HEALTH, DEATH):
            self._needs[-1] = frozenset(network.ancestors([self.subject], self._held))
        for number in range(last, -1, -1):
            about = set(self._needs[number + 1] - self._held)
            for index, delay in enumerate(self._delays):
                due = number + delay.ticks
                if due <= last and any(dynamics.bears_on(effect, self.about[due]) for effect in delay.arrival.then):
                    self._relevant_delays[number].append(index)
                    about.add(firings[delay.cause])
            if self.subject == TOTAL_REWARD or (self.subject == REWARD and number == last):
                about.add(REWARD)
            end_matters = self._tracks_health and (number < last or self.subject == DEATH)
            if self.subject == TOTAL_HEALTH or end_matters:
                about.add(SURVIVAL)
            act = self.steps[number]
            self.about[number] = frozenset(about)
            reads = dynamics.reads(act, self.tick + number, self.about[number])
            evidence = self._observed if number and act else ()
            self.reads[number] = frozenset(network.ancestors([*reads, *evidence], self._held))
            self._needs[number] = self._needs[number + 1] | self.reads[number]

    def _evaluate(self, starts: Collection[_State]) -> None:
        """Backward induction: go forwards to find the states that have no value yet, and backwards to give them one."""
        layers: list[dict[_State, _Step]] = []
        states = set(starts)
        count = 0
        while states := states - self._values[len(layers)].keys():
            count += len(states)
            check_cases(states)
            if count > MAX_STATES:
                raise NoExactAnswer(
                    f"An exact answer would follow more than {MAX_STATES:,} states, which is the limit. "
                    "Estimate it by replay, with episode_effect."
                )
            layers.append({state: self._step(state, len(layers)) for state in states})
            states = {state for step in layers[-1].values() for state in step.successors}
        for number, layer in reversed(list(enumerate(layers))):
            later = self._values[number + 1]
            for state, (gain, successors) in layer.items():
                self._values[number][state] = gain + sum(chance * later[each] for each, chance in successors.items())

    def _step(self, state: _State, number: int) -> _Step:
        is_last = number == len(self.steps) - 1
        gain = 0.0
        successors: dict[_State, float] = defaultdict(float)
        for outcome, chance in self._outcomes(state, number):
            # A step that is not asked about its reward has none.
            gain += chance * (outcome.health if self.subject == TOTAL_HEALTH else outcome.reward)
            health = self._health_after(state, outcome)
            if self.subject == DEATH and health <= 0 and not outcome.succeeds:
                gain += chance
            if self._is_about_timer_start:
                gain += chance if outcome.starts else 0
                continue
            goes_on = not is_last and health > 0 and not outcome.succeeds
            for after, weight in self._states_after(state, outcome, health, number):
                if goes_on:
                    successors[after] += chance * weight
                elif self.subject in after.facts:
                    gain += chance * weight
        return _Step(gain, successors)

    def _outcomes(self, state: _State, number: int) -> Iterator[tuple[Outcome, float]]:
        act = self.steps[number]
        due = [self._delays[index].arrival for step, index in sorted(state.pending) if step == number]
        contexts = self._with_new_object(state.facts, act, number) if number and act else {state.facts: 1.0}
        for facts, weight in contexts.items():
            for outcome, chance in self.dynamics.step(act, facts, self.tick + number, self.about[number], due).items():
                yield outcome, weight * chance

    def _with_new_object(self, facts: Facts, act: Act, number: int) -> dict[Facts, float]:
        """The distribution of the context once a later object's hidden marks are drawn."""
        network = self.dynamics.network
        marks = {mark.name for mark in self.dynamics.world.marks if act.kind in mark.on}
        observed = marks & self._observed
        drawn = (marks & network.hidden) - self._held - observed
        fixed = network.parts.keys() - drawn
        tick, wanted = self.tick + number, self.reads[number]
        found = network.distribution(act.kind, facts, tick, wanted, fixed - observed, observed)
        # Observed marks that never go together are set.
        return found or network.distribution(act.kind, facts, tick, wanted, fixed)

    def _health_after(self, state: _State, outcome: Outcome) -> float:
        if not self._tracks_health or "health" in self.dynamics.held:
            return state.health
        return round(min(FULL_HEALTH, state.health + outcome.health - self.dynamics.world.hunger), 9)

    def _states_after(
        self, state: _State, outcome: Outcome, health: float, number: int
    ) -> Iterator[tuple[_State, float]]:
        """The next states, with their probabilities. There are several where a wire follows by chance."""
        world, network = self.dynamics.world, self.dynamics.network
        needs = self._needs[number + 1]
        timers = {timer: left if timer in self.dynamics.held else left - 1 for timer, left in state.timers}
        timers.update(outcome.starts)
        timers = {timer: left for timer, left in timers.items() if left and timer in needs}
        facts = (state.facts - outcome.turns_off).difference(world.timers).union(outcome.turns_on, timers) & needs
        pending = {(due, index) for due, index in state.pending if due > number}
        for index in self._relevant_delays[number]:
            if self._delays[index].cause in outcome.fired:
                pending.add((number + self._delays[index].ticks, index))
        if (facts, needs) not in self._with_wires:
            fixed = self._held | (network.parts.keys() - {wire.name for wire in world.wires})
            self._with_wires[facts, needs] = network.distribution(None, facts, self.tick, needs, fixed)
        for settled, chance in self._with_wires[facts, needs].items():
            yield _State(settled, frozenset(timers.items()), health, frozenset(pending)), chance
