"""When did a mechanism last change? By optimal partitioning (Jackson et al., 2005), over a few candidate trials."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

CHANGE = 1e-3
"""The prior chance of a change at a given trial."""
SUSPECTS = 3
"""How many of the latest surprising trials are candidates."""
LEAST_HALF = 16


def candidates(surprises: Sequence[int], last_change: int, trials: int) -> list[int]:
    """The bounds of the segments to try: 0, each trial at which a change may have come, and the number of trials."""
    cuts = {0, last_change, *[trial for trial in surprises if trial][-SUSPECTS:], trials}
    middle = (last_change + trials) // 2  # A change of odds need hold no surprise.
    if middle - last_change >= LEAST_HALF:
        cuts.add(middle)
    return sorted(cuts)


def last_change(log_evidence: np.ndarray) -> int:
    """The cut at which the last segment of the most probable partition starts.

    `log_evidence[i, j]` is that of the trials from cut i up to cut j, under one mechanism.
    """
    return best_partition(log_evidence, CHANGE)[1]


def best_partition(log_evidence: np.ndarray, change: float) -> tuple[float, int]:
    """Its log score, in which each segment costs a factor of `change`; and the cut at which its last one starts."""
    best = [0.0]
    for end in range(1, len(log_evidence)):
        scores = [best[start] + math.log(change) + log_evidence[start, end] for start in range(end)]
        best.append(max(scores))
    return best[-1], scores.index(best[-1])
