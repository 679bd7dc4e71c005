"""Plans several uses ahead with the wide model: value iteration over items, flags and the objects that are left."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from baselines.causal.trials import LATE, REWARD
from baselines.causal.wide.knowledge import WideKnowledge
from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.search import NEXT
from baselines.causal.wide.supply import Stock, chance_of_removal
from baselines.learner import WORTHWHILE
from baselines.memo import Memo
from baselines.walking.observer import WHO_ACTS, Situation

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
        self._lasting = frozenset(known.legend.table.names("item", "flag")) - WHO_ACTS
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
        self._values = Memo(_no_values, most=1024)
        self._gains = Memo(self._gain, most=4096)

    def gain(self, kind: str, situation: Situation, stock: Stock) -> float:
        """What the use adds to the worth of later ones: E[V(after)] - V(before).

        The stock decides whether a use is worth making. One that is gets at least its gain with objects without end,
        as other episodes follow. Else the end of a short plan would make its order count for more than the walks.
        """
        if kind not in self._kinds:
            return 0.0
        gain = self._gains[kind, situation, stock]
        if stock and self._kinds[kind].forecasts[situation].reward.mean + gain > WORTHWHILE:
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
