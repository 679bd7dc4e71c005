"""Bootstrap confidence intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    """An estimate with its 95% confidence interval."""

    mean: float
    low: float
    high: float


def bootstrap(
    strata: Sequence[Sequence[float] | np.ndarray],
    statistic: Callable[..., np.ndarray],
    resamples: int = 4000,
    seed: int = 0,
) -> Interval:
    """`statistic(values, axis=-1)` of all values, with its percentile interval from a stratified bootstrap."""
    rng = np.random.default_rng(seed)
    samples = np.concatenate([rng.choice(stratum, (resamples, len(stratum))) for stratum in strata], axis=-1)
    low, high = np.percentile(statistic(samples, axis=-1), (2.5, 97.5))
    return Interval(float(statistic(np.concatenate(strata), axis=-1)), float(low), float(high))
