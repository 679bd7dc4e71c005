"""Chooses an experiment: which objects to use first, so that the use of another teaches the most (Lindley, 1956)."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from baselines.causal.trials import LATE, REWARD
from baselines.causal.wide.knowledge import WideKnowledge
from baselines.causal.wide.outcomes import SLIPS
from baselines.causal.wide.same_step import settled
from baselines.causal.wide.search import as_array
from baselines.memo import Memo
from baselines.walking.observer import Situation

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

    def reconsider(self) -> None:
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
