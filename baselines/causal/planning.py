"""Plans with the rule model: chains of uses, experiments, and tours of objects."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from baselines.causal.knowledge import Knowledge
from baselines.causal.log import LATE, REWARD
from baselines.causal.rule_model.knowledge import Stock, WideKnowledge, chance_of_removal
from baselines.causal.rule_model.outcomes import SLIPS, RuleMechanism, settled
from baselines.causal.rule_model.search import NEXT, as_array
from baselines.pickling import Memo
from baselines.tabular.learner import MIN_VALUE
from baselines.walking import routes
from baselines.walking.observer import TEACHER_FLAGS, Situation
from baselines.walking.walker import ObjectMemory, SeenObject, Walker

# Plans several uses ahead with the wide model: value iteration over items, flags and the objects that are left.

ERRAND = 0.9
"""The discount for walking to one more object."""
SWEEPS = 60
MOST_STATES = 96
"""The nearest so many are planned over. Any other is worth what one use from it pays."""
RELEVANT = 0.05
"""A variable counts if it is this probable as a parent of a reward, or of a variable that counts."""
Placed = tuple[str, Situation]
"""A kind, and what holds for one of its objects apart from the status that is planned over."""


class State(NamedTuple):
    status: Situation
    """The items and flags that hold, of those that count."""
    stock: Stock


def _no_values(_: tuple[frozenset[str], Placed | None]) -> dict[State, float]:
    """States are valued as they are asked for, apart for each set of kinds at hand and each placed object."""
    return {}


class Lookahead:
    """Holds for one fit of the model."""

    def __init__(self, known: WideKnowledge) -> None:
        self._known = known
        self._kinds = {name: kind for name, kind in known.kinds.items() if kind.fitted}
        self._lasting = frozenset(known.legend.table.names("item", "flag")) - TEACHER_FLAGS
        self._payers = {
            name: self._lasting.intersection(self._parents(kind.mechanisms.get(REWARD), kind.mechanisms.get(LATE)))
            for name, kind in self._kinds.items()
        }
        self._relevant = self._with_ancestors(frozenset().union(*self._payers.values()))
        self._matters = {
            name: bool(self._payers[name]) or any(trial.changed & self._relevant for trial in kind.trials)
            for name, kind in self._kinds.items()
        }
        """Whether plans go by how many of the kind are left."""
        self._values = Memo(_no_values, max_size=1024)
        self._gains = Memo(self._gain, max_size=4096)

    def gain(self, kind: str, situation: Situation, stock: Stock) -> float:
        """What the use adds to the worth of later ones: E[V(after)] - V(before).

        The stock decides whether a use is worth making. One that is gets at least its gain with objects without end,
        as other episodes follow. Else the end of a short plan would make its order count for more than the walks.
        """
        if kind not in self._kinds:
            return 0.0
        gain = self._gains[kind, situation, stock]
        if stock and self._kinds[kind].forecasts[situation].reward.mean + gain > MIN_VALUE:
            return max(gain, self._gains[kind, situation, frozenset()])
        return gain

    def can_wait(self, kind: str, situation: Situation) -> bool:
        """Whether the use ends a plan: what it pays goes by the status, which it leaves as it is."""
        return bool(self._payers.get(kind)) and self._afters(kind, situation).keys() == {situation & self._relevant}

    def _gain(self, use: tuple[str, Situation, Stock]) -> float:
        kind, situation, stock = use
        at_hand = frozenset(self._known.met_with[kind].intersection(self._kinds))
        # The object that is to be used is there, whatever was expected.
        left = {name: max(count, name == kind) for name, count in stock if name in at_hand and self._matters[name]}
        before = State(situation & self._relevant, frozenset(left.items()))
        afters = self._next_states(kind, situation, before.stock)
        if afters.keys() == {before}:
            return 0.0
        placed = self._placed(kind, situation) if kind in left else None
        values = self._values[at_hand, placed]
        if not values.keys() >= {before, *afters}:
            values |= self._iterate([before, *afters], sorted(at_hand), placed)
        return sum(chance * values[after] for after, chance in afters.items()) - values[before]

    def _placed(self, kind: str, situation: Situation) -> Placed | None:
        """To keep an object for later is worth what it would pay, and not what the last of its kind did."""
        own = situation - self._relevant if self._payers[kind] else situation.intersection(self._known.legend.contexts)
        return None if own == self._last_context(kind) else (kind, own)

    def _last_context(self, kind: str) -> Situation:
        return self._kinds[kind].trials[-1].situation.intersection(self._known.legend.contexts)

    def _iterate(self, states: list[State], kinds: list[str], placed: Placed | None) -> dict[State, float]:
        """V(s) = max(0, γ max_k [r + Σ P(s') V(s')]). A use that leaves the state as it is ends the plan.

        Each kind but the `placed` one is taken to be in the context of its last trial.
        One that has run out cannot be used.
        """
        states = list(dict.fromkeys(states))
        contexts = {kind: self._last_context(kind) for kind in kinds}
        contexts.update([placed] if placed else [])
        rewards = []
        moves = []
        for n, state in enumerate(states):  # It grows meanwhile.
            for k, kind in enumerate(kinds):
                if (kind, 0) in state.stock:
                    rewards.append(0.0)
                    continue
                situation = contexts[kind] | state.status
                afters = self._next_states(kind, situation, state.stock)
                counts = self._payers[kind] or any(after.status != state.status for after in afters)
                rewards.append(self._kinds[kind].forecasts[situation].reward.mean if counts else 0.0)
                for after, chance in afters.items():
                    if after not in states and len(states) < MOST_STATES:
                        states.append(after)
                    if after != state and after in states:
                        moves.append((n * len(kinds) + k, states.index(after), chance))
        chances = np.zeros((len(rewards), len(states)))
        for use, following, chance in moves:
            chances[use, following] = chance
        values = np.zeros(len(states))
        for _ in range(SWEEPS):
            values = ERRAND * (rewards + chances @ values).reshape(len(states), -1).max(axis=1, initial=0)
        return dict(zip(states, values.tolist(), strict=True))

    def _next_states(self, kind: str, situation: Situation, stock: Stock) -> dict[State, float]:
        """Whether the object goes is taken to be independent of what else the use does."""
        stocks = {stock: 1.0}
        if count := dict(stock).get(kind):
            goes = chance_of_removal(self._known.removals.get(kind), situation)
            stocks = {stock: 1 - goes, stock - {(kind, count)} | {(kind, count - 1)}: goes}
        return {
            State(status, after): chance * share
            for status, chance in self._afters(kind, situation).items()
            for after, share in stocks.items()
            if share
        }

    def _afters(self, kind: str, situation: Situation) -> dict[Situation, float]:
        afters: dict[Situation, float] = {}
        for changed, chance in self._kinds[kind].changes[situation].items():
            after = (situation ^ changed) & self._relevant
            afters[after] = afters.get(after, 0.0) + chance
        return afters

    def _with_ancestors(self, variables: frozenset[str]) -> frozenset[str]:
        owners = [self._known.wires, *(kind.mechanisms for kind in self._kinds.values())]
        more = self._lasting.intersection(self._parents(*(each.get(name) for each in owners for name in variables)))
        return variables if more <= variables else self._with_ancestors(variables | more)

    @staticmethod
    def _parents(*mechanisms: RuleMechanism | None) -> Iterator[str]:
        for mechanism in filter(None, mechanisms):
            yield from (name.removeprefix(NEXT) for name, chance in mechanism.parents.items() if chance >= RELEVANT)


# Chooses an experiment: which objects to use first, so that the use of another teaches the most (Lindley, 1956).

LEAST_INFORMATION = 0.005
"""In nats. No experiment is made for less."""
MOST_REPEATS = 4
REMEMBERED = 64
"""One that was made so often among the last so many is given up: it does not teach what it promises."""
HOPE = 0.1
"""A use that may change a variable with this chance is counted on to do so."""
DRAWN = 128
CLIMBS = 4
"""The best of so many drawn preparations is improved so often, by one use more or fewer."""
COST = 1e-4
"""Of a use, in nats, so that the shorter of two equal preparations wins."""
AtHand = tuple[tuple[str, Situation], ...]
"""The nearest object of each kind that a body knows of."""


class Experiment(NamedTuple):
    information: float
    preparation: frozenset[str]
    """The kinds to use first, in any order."""
    trial: str


class Experimenter:
    """Keeps each body to its experiment."""

    def __init__(self, known: WideKnowledge, seed: Callable[[], int]) -> None:
        self.under_way: dict[int, Experiment] = {}
        self.made: deque[tuple[str, frozenset[str]]] = deque(maxlen=REMEMBERED)
        self._known = known
        self._seed = seed
        self._designs = Memo(self._design)

    def invalidate(self) -> None:
        self._designs.clear()

    def next_uses(self, body: int, at_hand: AtHand) -> frozenset[str]:
        """None if no experiment is worth making."""
        kinds = {kind for kind, _ in at_hand}
        experiment = self.under_way.pop(body, None)
        if not experiment or experiment.trial not in kinds:
            experiment = self._designs[at_hand]
            if not experiment or self.made.count((experiment.trial, experiment.preparation)) >= MOST_REPEATS:
                return frozenset()
            self.made.append((experiment.trial, experiment.preparation))
        self.under_way[body] = experiment = experiment._replace(preparation=experiment.preparation & kinds)
        return experiment.preparation or frozenset([experiment.trial])

    def learn_of_use(self, body: int, kind: str) -> None:
        if experiment := self.under_way.pop(body, None):
            if kind == experiment.trial:
                self._known.is_due = self._known.awaits_late_rewards = True
            else:
                self.under_way[body] = experiment._replace(preparation=experiment.preparation - {kind})

    def _design(self, at_hand: AtHand) -> Experiment | None:
        return best_experiment(self._known, dict(at_hand), self._seed())


def best_experiment(known: WideKnowledge, at_hand: Mapping[str, Situation], seed: int) -> Experiment | None:
    lasting = known.legend.table.names("item", "flag")
    effects = {
        kind: changed
        for kind, situation in at_hand.items()
        if (changed := known.kinds[kind].likely_changes(situation, HOPE).intersection(lasting))
    }
    designs = [
        _design(known, kind, outcome, situation, {name: each for name, each in effects.items() if name != kind}, seed)
        for kind, situation in at_hand.items()
        for outcome, mechanism in known.kinds[kind].mechanisms.items()
        if outcome in (REWARD, LATE) and effects.keys() - {kind} and mechanism.parents_in_doubt
    ]
    worthwhile = [each for each in designs if each.information >= LEAST_INFORMATION]
    return max(worthwhile, key=lambda each: each.information, default=None)


def _design(
    known: WideKnowledge,
    kind: str,
    outcome: str,
    situation: Situation,
    effects: Mapping[str, frozenset[str]],
    seed: int,
) -> Experiment:
    """Each use of a preparation is taken to do what it would do if it were the only one."""
    mechanism = known.kinds[kind].mechanisms[outcome]
    wanted = known.kinds[kind].wanted(situation)

    def information(preparations: np.ndarray) -> np.ndarray:
        changes = (frozenset().union(*compress(effects.values(), chosen)) for chosen in preparations.tolist())
        prepared = [settled(situation ^ changed, known.wires) for changed in changes]
        found = mechanism.information(as_array(prepared, mechanism.names), wanted, SLIPS if outcome == REWARD else None)
        return found - COST * preparations.sum(axis=1)

    draws = np.random.default_rng(seed)
    preparations = draws.random((DRAWN, len(effects))) < np.linspace(0, 1, DRAWN)[:, None] ** 2
    for _ in range(CLIMBS + 1):
        found = information(preparations)
        best = preparations[found.argmax()]
        preparations = np.vstack([best, best ^ np.eye(len(effects), dtype=bool)])
    return Experiment(float(found.max()), frozenset(compress(effects, best)), kind)


# Where no item or flag is at stake, plans ahead in space: a tour of the objects that a body knows of.

MOST_OBJECTS = 8
"""The nearest so many are toured."""


class _Use(NamedTuple):
    worth: float
    gains: list[float]
    starts: list[bool]
    """By timer: what it adds to the worth, and whether the use starts it."""
    may_pay: bool


class Forager:
    def __init__(self, walker: Walker, known: Knowledge, worth: Callable[[str, Situation], float]) -> None:
        self._walker = walker
        self._worth = worth
        self._sights: dict[int, ObjectMemory] = {}
        self._known = known
        self._uses = Memo(self._use)

    def invalidate(self) -> None:
        self._uses.clear()

    def price(self, body: int, observation: np.ndarray) -> list[float]:
        """Of the body's options: 1 for the first stop of the best tour."""
        walker = self._walker
        pose, status, nearest, errand = walker.percept(body)
        if body not in self._sights or self._sights[body].pose.tick != pose.tick - 1:
            self._sights[body] = ObjectMemory(walker.observer.legend.vision, pose)
        sights = self._sights[body]
        has_changed = sights.update(pose, nearest) or not self._uses
        goal = errand if errand and not has_changed else self._first_stop(body, sights, status, observation)
        worths = [0.0] * walker.options_per_body
        if goal:
            sights.end_patrol()
            worths[0 if goal == errand else walker.set_option(body, goal)] = 1.0
        walker.patrol(body, None if goal else sights.patrol())
        return worths

    def _first_stop(
        self, body: int, sights: ObjectMemory, status: Situation, observation: np.ndarray
    ) -> SeenObject | None:
        pose = sights.pose
        uses = {sight: self._uses[sight.kind, sight.contexts | status] for sight in sights.last_seen}
        paying = [
            sight for sight, use in uses.items() if use.may_pay and not self._walker.was_tried_in_vain(body, sight)
        ]
        if not paying:
            return None
        paying = sorted(paying, key=lambda sight: pose.cells_to(sight.x, sight.y))[:MOST_OBJECTS]
        stops = [(s.x, s.y, routes.DISCOUNT ** (pose.tick - sights.last_seen[s]), uses[s].worth) for s in paying]
        timers = [
            (
                observation[self._walker.observer.columns[name]] * (timer.duration or 0),
                timer.duration or 0,
                timer.gain,
                0,
            )
            for name, timer in self._known.timers.items()
        ]
        first = routes.first_stop(
            np.array([(pose.x, pose.y, pose.heading, 0)] * 2, routes.WALK),
            self._known.legend.movement == "compass",
            routes.orders(len(stops)),
            np.array(stops, routes.STOP),
            np.array(timers, routes.TIMER),
            np.array([uses[sight].gains for sight in paying], float),
            np.array([uses[sight].starts for sight in paying], bool),
        )
        return paying[first] if first >= 0 else None

    def _use(self, option: tuple[str, Situation]) -> _Use:
        kind, situation = option
        timers = self._known.timers
        worth = self._worth(kind, situation)
        gains = [self._worth(kind, situation | {name}) - worth for name in timers]
        starts = [name in self._known.forecast(kind, situation).changed for name in timers]
        return _Use(worth, gains, starts, may_pay=worth + max([0, *gains]) > MIN_VALUE or any(starts))
