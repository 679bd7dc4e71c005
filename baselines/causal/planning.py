"""The three ways in which `causal-planner` plans with the rule model: chains of uses, experiments, and routes."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from baselines.causal.log import LATE, REWARD, ever_changed
from baselines.causal.rule_mechanisms import RuleMechanism, settled
from baselines.causal.rule_model import RuleSpace, Stock
from baselines.causal.rule_search import NEXT
from baselines.pickling import Memo
from baselines.tabular.learner import MIN_VALUE
from baselines.walking import routes
from baselines.walking.observer import TEACHER_FLAGS, Situation
from baselines.walking.walker import ObjectMemory, SeenObject, Walker

SUBGOAL_DISCOUNT = 0.9
"""The discount for walking to one more object."""
SWEEPS = 60
MAX_STATES = 96
"""Value iteration covers the first this many states of a breadth-first search. A state beyond them counts as 0."""
RELEVANT = 0.05
"""A variable is relevant if it is this probable as a parent of a reward, or of a relevant variable."""

MIN_INFORMATION = 0.005
"""The least information, in nats, for which an experiment is run."""
USE_COST = 1e-4
"""The cost of one preparing use, in nats. It makes the shorter of two equally informative preparations win."""
MAX_REPEATS = 4
RECENT_EXPERIMENTS = 64
"""An experiment that was run `MAX_REPEATS` times among the last `RECENT_EXPERIMENTS` is dropped as uninformative."""
LIKELY_ENOUGH = 0.1
"""An experiment counts on a use to change a variable if it does so with a probability above this."""
RANDOM_PREPARATIONS = 128
HILL_CLIMBS = 4
"""The best of the random preparations is improved by hill climbing. Each step adds or removes one use."""

MAX_TOURED = 8
"""The number of nearest objects that a tour is chosen from."""

Option = tuple[str, Situation]
"""A kind, and the variables that are true at one of its objects."""


class PlanState(NamedTuple):
    status: Situation
    """The relevant items and flags that hold."""
    stock: Stock


class Lookahead:
    """Value iteration over items, flags and the objects that are left. It is valid until the model is fitted again."""

    def __init__(self, space: RuleSpace) -> None:
        self._space = space
        self._kinds = {name: kind for name, kind in space.kinds.items() if kind.fitted}
        self._plannable = frozenset(space.items_and_flags) - TEACHER_FLAGS
        self._reward_parents = {
            name: self._plannable.intersection(_parents(kind.mechanisms.get(REWARD), kind.mechanisms.get(LATE)))
            for name, kind in self._kinds.items()
        }
        self._relevant = self._with_ancestors(frozenset().union(*self._reward_parents.values()))
        self._counted = {
            name
            for name, kind in self._kinds.items()
            if self._reward_parents[name] or ever_changed([kind.trials]) & self._relevant
        }
        """The kinds whose remaining number affects a plan."""
        self._values = Memo(_no_values, max_size=1024)
        self._gains = Memo(self._gain, max_size=4096)

    def gain(self, kind: str, situation: Situation, stock: Stock) -> float:
        """What the use adds to the value of later ones: E[V(after)] - V(before).

        The objects that are left (`stock`) decide whether a use pays. If it does, its gain is at least what it would be
        with an unlimited supply, since more episodes follow. Otherwise, near the end of a short plan, the order of the
        uses would outweigh the walking distances.
        """
        if kind not in self._kinds:
            return 0.0
        gain = self._gains[kind, situation, stock]
        if stock and self._kinds[kind].forecasts[situation].reward.mean + gain > MIN_VALUE:
            return max(gain, self._gains[kind, situation, frozenset()])
        return gain

    def can_wait(self, kind: str, situation: Situation) -> bool:
        """Whether the use is the last of a plan: its reward depends on items or flags, and it changes none of them."""
        if not self._reward_parents.get(kind):
            return False
        return self._next_statuses(kind, situation).keys() == {situation & self._relevant}

    def _gain(self, use: tuple[str, Situation, Stock]) -> float:
        kind, situation, stock = use
        available = frozenset(self._space.used_with[kind].intersection(self._kinds))
        left = {name: count for name, count in stock if name in available and name in self._counted}
        if left.get(kind) == 0:  # The object that is to be used is there, whatever was expected.
            left[kind] = 1
        before = PlanState(situation & self._relevant, frozenset(left.items()))
        afters = self._next_states(kind, situation, before.stock)
        if afters.keys() == {before}:
            return 0.0
        own_context = self._own_context(kind, situation) if kind in left else None
        values = self._values[available, own_context]
        if not values.keys() >= {before, *afters}:
            values |= self._iterate([before, *afters], sorted(available), own_context)
        return sum(probability * values[after] for after, probability in afters.items()) - values[before]

    def _own_context(self, kind: str, situation: Situation) -> Option | None:
        """This object's kind and context, for planning its later use. None if the kind's last trial had the same."""
        if self._reward_parents[kind]:
            context = situation - self._relevant
        else:
            context = situation.intersection(self._space.legend.contexts)
        return None if context == self._last_context(kind) else (kind, context)

    def _last_context(self, kind: str) -> Situation:
        return self._kinds[kind].trials[-1].situation.intersection(self._space.legend.contexts)

    def _iterate(self, states: list[PlanState], kinds: list[str], own_context: Option | None) -> dict[PlanState, float]:
        """V(s) = max(0, γ max_k [r + Σ P(s') V(s')]). A use that leaves the state as it is ends the plan.

        Each kind is assumed to be in the context of its last trial, unless `own_context` overrides that. A kind that
        has run out cannot be used.
        """
        states = list(dict.fromkeys(states))
        contexts = {kind: self._last_context(kind) for kind in kinds}
        contexts.update([own_context] if own_context else [])
        rewards = []
        moves = []
        for n, state in enumerate(states):  # The list grows meanwhile.
            for k, kind in enumerate(kinds):
                if (kind, 0) in state.stock:
                    rewards.append(0.0)
                    continue
                situation = contexts[kind] | state.status
                afters = self._next_states(kind, situation, state.stock)
                is_in_plan = self._reward_parents[kind] or any(after.status != state.status for after in afters)
                rewards.append(self._kinds[kind].forecasts[situation].reward.mean if is_in_plan else 0.0)
                for after, probability in afters.items():
                    if after not in states and len(states) < MAX_STATES:
                        states.append(after)
                    if after != state and after in states:
                        moves.append((n * len(kinds) + k, states.index(after), probability))
        transitions = np.zeros((len(rewards), len(states)))
        for use, next_state, probability in moves:
            transitions[use, next_state] = probability
        values = np.zeros(len(states))
        for _ in range(SWEEPS):
            values = SUBGOAL_DISCOUNT * (rewards + transitions @ values).reshape(len(states), -1).max(axis=1, initial=0)
        return dict(zip(states, values.tolist(), strict=True))

    def _next_states(self, kind: str, situation: Situation, stock: Stock) -> dict[PlanState, float]:
        """The distribution of the next state. Removal is assumed independent of the use's other effects."""
        stocks = {stock: 1.0}
        if count := dict(stock).get(kind):
            removal = self._space.removal_probability(kind, situation)
            one_fewer = (stock - {(kind, count)}) | {(kind, count - 1)}
            stocks = {stock: 1 - removal, one_fewer: removal}
        return {
            PlanState(status, next_stock): probability * share
            for status, probability in self._next_statuses(kind, situation).items()
            for next_stock, share in stocks.items()
            if share
        }

    def _next_statuses(self, kind: str, situation: Situation) -> dict[Situation, float]:
        statuses: dict[Situation, float] = defaultdict(float)
        for changed, probability in self._kinds[kind].changes[situation].items():
            statuses[(situation ^ changed) & self._relevant] += probability
        return statuses

    def _with_ancestors(self, variables: frozenset[str]) -> frozenset[str]:
        owners = [self._space.wires, *(kind.mechanisms for kind in self._kinds.values())]
        parents = self._plannable.intersection(_parents(*(each.get(name) for each in owners for name in variables)))
        return variables if parents <= variables else self._with_ancestors(variables | parents)


class Experiment(NamedTuple):
    information: float
    """In nats."""
    preparation: frozenset[str]
    """The kinds to use first, in any order."""
    trial: str
    """The kind to use last."""


class Experimenter:
    """Chooses which objects to use first, so that the trial of another object is most informative (Lindley, 1956).

    A body finishes its experiment before it gets another. The walker's random state seeds each design.
    """

    def __init__(self, walker: Walker, space: RuleSpace) -> None:
        self.under_way: dict[int, Experiment] = {}
        self.made: deque[tuple[str, frozenset[str]]] = deque(maxlen=RECENT_EXPERIMENTS)
        self._space = space
        self._walker = walker
        self._best = Memo(self._best_experiment)

    def invalidate(self) -> None:
        self._best.clear()

    def next_uses(self, body: int, options: tuple[Option, ...]) -> frozenset[str]:
        """The kinds of which the body should use one next. It is empty if no experiment is informative enough."""
        kinds = {kind for kind, _ in options}
        experiment = self.under_way.pop(body, None)
        if not experiment or experiment.trial not in kinds:
            experiment = self._best[options]
            if not experiment or self.made.count((experiment.trial, experiment.preparation)) >= MAX_REPEATS:
                return frozenset()
            self.made.append((experiment.trial, experiment.preparation))
        self.under_way[body] = experiment = experiment._replace(preparation=experiment.preparation & kinds)
        return experiment.preparation or frozenset([experiment.trial])

    def observe_use(self, body: int, kind: str) -> None:
        if experiment := self.under_way.pop(body, None):
            if kind == experiment.trial:
                self._space.is_due = self._space.awaits_late_rewards = True
            else:
                self.under_way[body] = experiment._replace(preparation=experiment.preparation - {kind})

    def _best_experiment(self, options: tuple[Option, ...]) -> Experiment | None:
        space = self._space
        effects = {
            kind: space.kinds[kind].likely_changes(situation, LIKELY_ENOUGH).intersection(space.items_and_flags)
            for kind, situation in options
        }
        designs = []
        for kind, situation in options:
            others = {name: changed for name, changed in effects.items() if changed and name != kind}
            for outcome, mechanism in space.kinds[kind].mechanisms.items():
                if outcome in (REWARD, LATE) and others and mechanism.has_uncertain_parents:
                    designs.append(self._design(kind, situation, outcome, others))
        informative = [each for each in designs if each.information >= MIN_INFORMATION]
        return max(informative, key=lambda each: each.information, default=None)

    def _design(
        self, kind: str, situation: Situation, outcome: str, effects: Mapping[str, frozenset[str]]
    ) -> Experiment:
        """Find the most informative preparation. Its uses are assumed not to interact: each flips its `effects`."""
        mechanism = self._space.kinds[kind].mechanisms[outcome]
        wanted = self._space.kinds[kind].wanted(situation)
        rng = np.random.default_rng(self._walker.rng_state)
        densities = np.linspace(0, 1, RANDOM_PREPARATIONS)[:, None] ** 2
        preparations = rng.random((RANDOM_PREPARATIONS, len(effects))) < densities
        for _ in range(HILL_CLIMBS + 1):
            changes = (frozenset().union(*compress(effects.values(), chosen)) for chosen in preparations.tolist())
            prepared = [settled(situation ^ changed, self._space.wires) for changed in changes]
            information = mechanism.information(prepared, wanted, has_slips=outcome == REWARD)
            information -= USE_COST * preparations.sum(axis=1)
            best = preparations[information.argmax()]
            preparations = np.vstack([best, best ^ np.eye(len(effects), dtype=bool)])
        return Experiment(float(information.max()), preparation=frozenset(compress(effects, best)), trial=kind)


class _Stop(NamedTuple):
    """What a tour needs to know of an option."""

    value: float
    gains: list[float]
    """For each timer, the extra value of the use while that timer runs."""
    starts: list[bool]
    """By timer, whether the use starts it."""
    may_pay: bool


class RoutePlanner:
    """Plans a route through the objects that a body remembers. It is used where no item or flag matters."""

    def __init__(self, walker: Walker, space: RuleSpace, value: Callable[[str, Situation], float]) -> None:
        self._walker = walker
        self._space = space
        self._value = value
        self._memories: dict[int, ObjectMemory] = {}
        self._stops = Memo(self._stop)

    def invalidate(self) -> None:
        self._stops.clear()

    def evaluate_options(self, body: int, observation: np.ndarray) -> list[float]:
        """For each of the body's options, 1 if it is the first stop of the best tour, and otherwise 0."""
        walker = self._walker
        pose, status, nearest, subgoal = walker.percept(body)
        if body not in self._memories or self._memories[body].pose.tick != pose.tick - 1:  # An episode has begun.
            self._memories[body] = ObjectMemory(self._space.legend.vision, pose)
        memory = self._memories[body]
        has_changed = memory.update(pose, nearest) or not self._stops
        goal = subgoal if subgoal and not has_changed else self._first_stop(body, memory, status, observation)
        values = [0.0] * walker.options_per_body
        if goal:
            memory.end_patrol()
            values[0 if goal == subgoal else walker.set_option(body, goal)] = 1.0
        walker.patrol(body, None if goal else memory.patrol())
        return values

    def _first_stop(
        self, body: int, memory: ObjectMemory, status: Situation, observation: np.ndarray
    ) -> SeenObject | None:
        pose = memory.pose
        stops = {seen: self._stops[seen.kind, seen.contexts | status] for seen in memory.last_seen}
        paying = [seen for seen in stops if stops[seen].may_pay and not self._walker.has_failed_at(body, seen)]
        if not paying:
            return None
        paying = sorted(paying, key=lambda seen: pose.cells_to(seen.x, seen.y))[:MAX_TOURED]
        places = [(s.x, s.y, routes.DISCOUNT ** (pose.tick - memory.last_seen[s]), stops[s].value) for s in paying]
        timers = []
        for name, timer in self._space.timers.items():
            duration = timer.duration or 0
            timers.append((observation[self._walker.observer.columns[name]] * duration, duration, timer.gain, 0))
        first = routes.first_stop(
            np.array([(pose.x, pose.y, pose.heading, 0)] * 2, routes.WALK),
            self._space.legend.movement == "compass",
            routes.orders(len(places)),
            np.array(places, routes.STOP),
            np.array(timers, routes.TIMER),
            np.array([stops[seen].gains for seen in paying], float),
            np.array([stops[seen].starts for seen in paying], bool),
        )
        return paying[first] if first >= 0 else None

    def _stop(self, option: Option) -> _Stop:
        kind, situation = option
        value = self._value(kind, situation)
        gains = [self._value(kind, situation | {name}) - value for name in self._space.timers]
        starts = [name in self._space.forecast(kind, situation).changed for name in self._space.timers]
        return _Stop(value, gains, starts, may_pay=value + max([0, *gains]) > MIN_VALUE or any(starts))


def _no_values(_: tuple[frozenset[str], Option | None]) -> dict[PlanState, float]:
    """An empty value table, filled on demand. There is one for each set of available kinds and each `own_context`."""
    return {}


def _parents(*mechanisms: RuleMechanism | None) -> Iterator[str]:
    """The variables that are probable enough as parents of any of these mechanisms."""
    for mechanism in filter(None, mechanisms):
        yield from (name.removeprefix(NEXT) for name, p in mechanism.parents.items() if p >= RELEVANT)
