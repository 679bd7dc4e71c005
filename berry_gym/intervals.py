"""The bootstrap, behind every interval that is not a formula's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def bootstrap(strata: Sequence[Any], statistic: Callable[..., Any], resamples: int = 4000, seed: int = 0) -> Interval:
    """`statistic(values, axis=-1)` of all values, with its 95% percentile interval. Each stratum is resampled apart."""
    rng = np.random.default_rng(seed)
    samples = np.concatenate([rng.choice(stratum, (resamples, len(stratum))) for stratum in strata], axis=-1)
    low, high = np.percentile(statistic(samples, axis=-1), (2.5, 97.5))
    return Interval(float(statistic(np.concatenate(strata), axis=-1)), float(low), float(high))
