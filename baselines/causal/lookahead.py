"""Plans several uses ahead with the wide model: value iteration over the items and flags that uses can bring about."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from baselines.causal.trials import LATE, REWARD
from baselines.causal.wide.knowledge import WideKnowledge
from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.search import NEXT
from baselines.walking.observer import WHO_ACTS, Situation

ERRAND = 0.9
"""The discount for walking to one more object."""
SWEEPS = 60
MOST_STATUSES = 96
"""The nearest so many are planned over. Any other is worth what one use from it pays."""
RELEVANT = 0.05
"""A variable counts if it is this probable as a parent of a reward, or of a variable that counts."""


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
        self._values: dict[frozenset[str], dict[Situation, float]] = {}

    def gain(self, kind: str, situation: Situation) -> float:
        """What the use adds to the worth of later ones: E[V(after)] - V(before)."""
        if kind not in self._kinds:
            return 0.0
        before = situation & self._relevant
        afters = self._afters(kind, situation)
        if afters.keys() == {before}:
            return 0.0
        at_hand = frozenset(self._known.met_with[kind].intersection(self._kinds))
        values = self._values.setdefault(at_hand, {})
        if not values.keys() >= {before, *afters}:
            values |= self._iterate([before, *afters], sorted(at_hand))
        return sum(chance * values[after] for after, chance in afters.items()) - values[before]

    def can_wait(self, kind: str, situation: Situation) -> bool:
        """Whether the use ends a plan: what it pays goes by the status, which it leaves as it is."""
        return bool(self._payers.get(kind)) and self._afters(kind, situation).keys() == {situation & self._relevant}

    def _iterate(self, statuses: list[Situation], kinds: list[str]) -> dict[Situation, float]:
        """V(s) = max(0, γ max_k [r + Σ P(s') V(s')]). A use that leaves the status as it is ends the plan.

        Each kind is taken to be in the context of its last trial.
        """
        statuses = list(dict.fromkeys(statuses))
        contexts = [self._kinds[k].trials[-1].situation.intersection(self._known.legend.contexts) for k in kinds]
        rewards = []
        moves = []
        for n, status in enumerate(statuses):  # It grows meanwhile.
            for k, kind in enumerate(kinds):
                afters = self._afters(kind, contexts[k] | status)
                counts = self._payers[kind] or afters.keys() != {status}
                rewards.append(self._kinds[kind].forecasts[contexts[k] | status].reward.mean if counts else 0.0)
                for after, chance in afters.items():
                    if after not in statuses and len(statuses) < MOST_STATUSES:
                        statuses.append(after)
                    if after != status and after in statuses:
                        moves.append((n * len(kinds) + k, statuses.index(after), chance))
        chances = np.zeros((len(rewards), len(statuses)))
        for use, following, chance in moves:
            chances[use, following] = chance
        values = np.zeros(len(statuses))
        for _ in range(SWEEPS):
            values = ERRAND * (rewards + chances @ values).reshape(len(statuses), -1).max(axis=1, initial=0)
        return dict(zip(statuses, values.tolist(), strict=True))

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
