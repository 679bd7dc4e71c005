"""What may hold within one cell of a rule. A *law* gives the odds of the outcome's levels.

As in `posterior.py` the outcome is constant or drawn, but here the odds are on a grid. So a trial may be uncertain,
as one is whose reward came amid noise, or whose object a teacher might or might not have wanted.
"""

from __future__ import annotations

from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from baselines.causal.posterior import CONSTANT

SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""Of one level, in a law that draws between two."""
TILTS = (-2, -1, 0, 1, 2)
"""Of a law that draws from all the levels, towards the low ones or the high."""
PLAIN, WANTED_IS_BETTER, WANTED_IS_WORSE, MIXED = range(4)
"""The styles of a mechanism: which laws its cells have."""


class Laws(NamedTuple):
    levels: np.ndarray
    odds: np.ndarray
    """[law, whether a teacher would want the object, level]"""
    priors: np.ndarray
    """[style, law]"""

    def log_likelihood(self, likelihood: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[case, trial, law], from that of each level, [case, trial, level], and each trial's chance to be wanted."""
        if_unwanted = likelihood @ self.odds[:, 0].T
        if_wanted = likelihood @ self.odds[:, 1].T
        return np.log((1 - wanted[:, None]) * if_unwanted + wanted[:, None] * if_wanted)


def laws_of(levels: np.ndarray, counts: np.ndarray, has_intent: bool) -> Laws:
    """`counts` is how often each level was seen. With `has_intent`, the level may go by what a teacher would want."""
    constant = np.eye(len(levels))
    drawn = [
        share * constant[one] + (1 - share) * constant[other]
        for one, other in combinations(np.argsort(-counts, kind="stable")[:3], 2)
        for share in SHARES
    ]
    if np.count_nonzero(counts) > 2:
        tilted = counts * np.exp(np.outer(TILTS, (levels - levels.mean()) / levels.std()))
        drawn += list(tilted / tilted.sum(axis=1, keepdims=True))
    odds = [(law, law) for law in (*constant, *drawn)]
    plain = [CONSTANT / len(levels)] * len(levels) + [(1 - CONSTANT) / len(drawn) for _ in drawn]
    if not has_intent or len(levels) == 1:
        return Laws(levels, np.array(odds), np.array([plain]) / sum(plain))

    pairs = list(permutations(range(len(levels)), 2))
    odds += [(constant[unwanted], constant[wanted]) for unwanted, wanted in pairs]
    is_better = np.array([levels[wanted] > levels[unwanted] for unwanted, wanted in pairs])
    priors = np.zeros((4, len(odds)))
    priors[PLAIN, : len(plain)] = plain
    priors[WANTED_IS_BETTER, len(plain) :] = is_better / is_better.sum()
    priors[WANTED_IS_WORSE, len(plain) :] = ~is_better / is_better.sum()
    priors[MIXED] = (0.5, 0.25, 0.25) @ priors[:MIXED]
    return Laws(levels, np.array(odds), priors)
