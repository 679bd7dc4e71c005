"""95% confidence intervals that keep their level with few values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # It imports scipy.special only on first use.
from numpy.typing import ArrayLike

ALPHA = 0.05


class Interval(NamedTuple):
    """An estimate with its 95% confidence interval. `low` and `high` are NaN where the data give none."""

    mean: float
    low: float = math.nan
    high: float = math.nan


def mean_interval(sample: ArrayLike, levels: Sequence[float] = (), alpha: float = ALPHA) -> Interval:
    """The mean, with Student's interval or, where the values pile up, that of `_bounded_interval`.

    There is no interval for one value, nor for equal values without `levels`: nothing says how far another may lie.

    Args:
        sample: Independent values.
        levels: The values that an all-or-nothing score takes, among them both ends of its scale.
        alpha: The share of samples whose interval may miss.
    """
    values = np.asarray(sample, float)
    if len(values) < 2:
        return Interval(float(values[0]) if len(values) else math.nan)
    mean = float(values.mean())
    if not piles_up(values, levels):
        margin = half_width(values, alpha)
        return Interval(mean, mean - margin, mean + margin)
    if len(levels) and np.ptp([*levels, *values]):
        return _bounded_interval(values, min(*levels, *values), max(*levels, *values), alpha)
    return Interval(mean)


def piles_up(values: np.ndarray, levels: Sequence[float]) -> bool:
    """Whether all values are equal, or half of them are among the `levels`. Their spread then understates the noise."""
    is_at_a_level = np.isclose(values[:, None], np.asarray(levels, float), rtol=0, atol=1e-9).any(axis=1)
    return bool(np.ptp(values) < 1e-9 or is_at_a_level.mean() >= 0.5)


def half_width(sample: ArrayLike, alpha: float = ALPHA) -> float:
    """Half the width of the mean's interval by Student's t. NaN for fewer than two values."""
    values = np.asarray(sample, float)
    if len(values) < 2:
        return math.nan
    return float(scipy.special.stdtrit(len(values) - 1, 1 - alpha / 2) * values.std(ddof=1) / math.sqrt(len(values)))


def clipped(interval: Interval, levels: Sequence[float]) -> Interval:
    """The interval within the ends of a scale that no value can leave. With no `levels` it stays as it is."""
    if not levels:
        return interval
    low, high = np.clip(interval[1:], min(levels), max(levels)).tolist()
    return Interval(interval.mean, low, high)


def _bounded_interval(values: np.ndarray, bottom: float, top: float, alpha: float) -> Interval:
    """Clopper and Pearson's interval, extended to values between the two ends of the scale.

    Each bound allows for one more value, at its end of the scale. It is a quantile of the mean of all under uniformly
    random weights. That mean is taken to be beta distributed, which is exact if there are only two distinct values.
    """

    def bound(unseen: float, quantile: float) -> float:
        points = np.append(values, unseen)
        if np.ptp(points) < 1e-9:
            return float(unseen)
        shares = (points - points.min()) / np.ptp(points)
        mean = shares.mean()
        size = mean * (1 - mean) * (len(shares) + 1) / shares.var() - 1
        return float(points.min() + np.ptp(points) * scipy.special.betaincinv(mean * size, (1 - mean) * size, quantile))

    return Interval(float(values.mean()), bound(bottom, alpha / 2), bound(top, 1 - alpha / 2))
