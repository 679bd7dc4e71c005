"""Chooses an experiment: which objects to use first, so that the use of another teaches the most (Lindley, 1956)."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from baselines.causal.trials import REWARD
from baselines.causal.wide.knowledge import WideKnowledge
from baselines.causal.wide.outcomes import SLIPS
from baselines.causal.wide.same_step import settled
from baselines.causal.wide.search import as_array
from baselines.walking.observer import Situation

LEAST_INFORMATION = 0.01
"""In nats. No experiment is made for less."""
HOPE = 0.1
"""A use that may change a variable with this chance is counted on to do so."""
DRAWN = 48
CLIMBS = 3
"""The best of so many drawn preparations is improved so often, by one use more or fewer."""
COST = 1e-4
"""Of a use, in nats, so that the shorter of two equal preparations wins."""


class Experiment(NamedTuple):
    information: float
    preparation: frozenset[str]
    """The kinds to use first, in any order."""
    trial: str


def best_experiment(known: WideKnowledge, at_hand: Mapping[str, Situation], seed: int) -> Experiment | None:
    """`at_hand` has the situation of the nearest object of each kind."""
    lasting = known.legend.table.names("item", "flag")
    effects = {
        kind: changed
        for kind, situation in at_hand.items()
        if (changed := known.kinds[kind].likely_changes(situation, HOPE).intersection(lasting))
    }
    designs = [
        _design(known, kind, situation, {name: changed for name, changed in effects.items() if name != kind}, seed)
        for kind, situation in at_hand.items()
        if effects.keys() - {kind} and known.kinds[kind].fitted and known.kinds[kind].mechanisms[REWARD].names
    ]
    worthwhile = [each for each in designs if each.information >= LEAST_INFORMATION]
    return max(worthwhile, key=lambda each: each.information, default=None)


def _design(
    known: WideKnowledge, kind: str, situation: Situation, effects: Mapping[str, frozenset[str]], seed: int
) -> Experiment:
    """Each use of a preparation is taken to do what it would do if it were the only one."""
    mechanism = known.kinds[kind].mechanisms[REWARD]
    wanted = known.kinds[kind].wanted(situation)

    def information(preparations: np.ndarray) -> np.ndarray:
        changes = (frozenset().union(*compress(effects.values(), chosen)) for chosen in preparations.tolist())
        prepared = [settled(situation ^ changed, known.wires) for changed in changes]
        found = mechanism.information(as_array(prepared, mechanism.names), wanted, SLIPS)
        return found - COST * preparations.sum(axis=1)

    draws = np.random.default_rng(seed)
    preparations = draws.random((DRAWN, len(effects))) < np.linspace(0, 1, DRAWN)[:, None] ** 2
    for _ in range(CLIMBS + 1):
        found = information(preparations)
        best = preparations[found.argmax()]
        preparations = np.vstack([best, best ^ np.eye(len(effects), dtype=bool)])
    return Experiment(float(found.max()), frozenset(compress(effects, best)), kind)
