"""Every interval and every test that a report shows. The libraries do the tests, and this module chooses among them.

A sample is one value for each run, indexed by its seed. Missing values are left out. Intervals are at 95%.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # It imports scipy.stats, which takes a second, only on first use.
from numpy.typing import ArrayLike

from berry_gym import intervals
from berry_gym.intervals import ALPHA, Interval, half_width
from berry_gym.validation import require

MIN_RUNS = 3
"""The smallest sample that the Shapiro-Wilk test takes."""
MAX_IQM_WIDENING = 1.4
"""Of normal values, the IQM's standard error is 1.09 times the mean's. A much larger ratio is mostly noise."""
ANOVA = "ANOVA and Tukey"
KRUSKAL = "Kruskal-Wallis and Dunn"
WELCH = "Welch and Games-Howell"


@dataclass(frozen=True)
class Analysis:
    """An omnibus test of several groups, and `why` it was chosen.

    `pairs` has the post hoc p of each pair of groups, corrected within this analysis.
    """

    test: str
    why: str
    statistic: float
    p: float
    eta_squared: float
    pairs: Mapping[frozenset[str], float]


class Effect(NamedTuple):
    """How far a first sample lies above a second.

    Attributes:
        difference: Of their means.
        d: Cohen's d.
        paired: The mean difference, seed by seed.
        superiority: The probability that a run of the first is above a run of the second, ties counting half.
    """

    difference: float
    d: Interval
    paired: Interval
    superiority: float


def mean_interval(sample: ArrayLike, is_difference: bool = False) -> Interval:
    """The mean of a metric whose scale is not known, and its interval if there are three values.

    Values from 0 to 1 are taken for shares, and differences from -1 to 1 for differences of shares.
    """
    values = _known(sample)
    levels = (-1, 0, 1) if is_difference else (0, 1)
    is_share = np.all((levels[0] <= values) & (values <= 1))
    found = intervals.mean_interval(values, levels if is_share else ())
    return found if len(values) >= MIN_RUNS else Interval(found.mean)


def iqm_interval(sample: ArrayLike, of_mean: Interval) -> Interval:
    """The interquartile mean (IQM), which Agarwal et al. (2021) advise for few runs, and its interval.

    The margins of the mean's interval are put around the IQM, and widened by the ratio of the two standard errors. The
    IQM's is Tukey and McLaughlin's, from winsorised values. Where the runs give just two values, the IQM is a function
    of the mean, which maps the interval. The result holds the mean's interval too.

    Args:
        sample: At least one value.
        of_mean: The interval of their mean.
    """
    values = np.sort(_known(sample))
    cut = len(values) // 4
    middle = values[cut : len(values) - cut]
    iqm = float(middle.mean())
    mean, *ends = of_mean
    if len(set(values)) == 2:
        low, high = np.clip(2 * np.array(ends) - (values[0] + values[-1]) / 2, values[0], values[-1])
    else:
        winsorised = values.clip(middle[0], middle[-1])
        ratio = winsorised.std() / values.std() * len(values) / len(middle) if np.ptp(values) else 1
        low, high = iqm + np.clip(ratio, 1, MAX_IQM_WIDENING) * (np.array(ends) - mean)
    return Interval(iqm, float(min(of_mean.low, low, iqm)), float(max(of_mean.high, high, iqm)))


def average(parts: Sequence[Interval], by_seed: Sequence[pd.Series]) -> Interval:
    """The mean of several estimates, and its interval.

    Their margins add in squares, as for independent estimates. Estimates from the same seeds may correlate,
    so no margin is less than that of Student's interval of each seed's mean.

    Args:
        parts: The estimates.
        by_seed: The sample of each.
    """
    means, lows, highs = np.transpose(parts)
    margins = np.linalg.norm([means - lows, highs - means], axis=1) / len(parts)
    if len(parts) > 1 and len(of_seeds := seed_means(by_seed)) > 1:
        margins = np.maximum(margins, half_width(of_seeds))
    mean = float(means.mean())
    return Interval(mean, mean - float(margins[0]), mean + float(margins[1]))


def seed_means(samples: Sequence[pd.Series]) -> pd.Series:
    """The mean of the samples, for each seed that all of them have."""
    return pd.concat(samples, axis=1).dropna().mean(axis=1)


def paired(first: pd.Series, second: pd.Series) -> tuple[Interval, float]:
    """The mean difference over the seeds that both have, with its t interval, and its two-sided p."""
    differences = _known(first - second)
    return intervals.mean_interval(differences), one_sample_p(differences, 0) if len(differences) > 1 else math.nan


def effect(first: pd.Series, second: pd.Series) -> Effect:
    one, other = _known(first), _known(second)
    difference = float(one.mean() - other.mean())
    if np.ptp(one) or np.ptp(other):
        pingouin = require("pingouin", "study")
        size = float(pingouin.compute_effsize(one, other, eftype="cohen"))
        d = Interval(size, *map(float, pingouin.compute_esci(size, len(one), len(other), eftype="cohen", decimals=6)))
    else:
        d = Interval(math.copysign(math.inf, difference) if difference else 0.0, math.nan, math.nan)
    superiority = float(np.sign(one[:, None] - other).mean() + 1) / 2
    by_seed = mean_interval(first - second, is_difference=True)
    return Effect(difference=difference, d=d, paired=by_seed, superiority=superiority)


def analyse(samples: Mapping[str, ArrayLike], test: str | None = None) -> Analysis | None:
    """Test whether the groups that have three values differ. None unless two have.

    Args:
        samples: By the group's name.
        test: `ANOVA`, `KRUSKAL` or `WELCH`. By default the tests of Shapiro-Wilk and Levene choose.
    """
    groups = {name: values for name, sample in samples.items() if len(values := _known(sample)) >= MIN_RUNS}
    if len(groups) < 2:
        return None
    arrays = list(groups.values())
    pooled = np.concatenate(arrays)
    pairs = [frozenset(pair) for pair in combinations(groups, 2)]
    if not np.ptp(pooled):
        why = "every run gave the same value"
        return Analysis("none", why, statistic=math.nan, p=1.0, eta_squared=0.0, pairs=dict.fromkeys(pairs, 1.0))
    test, why = (test, "asked for") if test else _choose_test(groups)
    if test == WELCH:
        statistic, p = require("statsmodels.stats.oneway", "study").anova_oneway(arrays, use_var="unequal")
    else:
        statistic, p = (scipy.stats.f_oneway if test == ANOVA else scipy.stats.kruskal)(*arrays)
    between_groups = sum(len(array) * (array.mean() - pooled.mean()) ** 2 for array in arrays)
    eta_squared = between_groups / (len(pooled) * pooled.var())
    # With two groups, each post hoc test is the omnibus test.
    by_pair = {pairs[0]: float(p)} if len(groups) == 2 else _post_hoc(test, groups)
    return Analysis(test, why, statistic=float(statistic), p=float(p), eta_squared=eta_squared, pairs=by_pair)


def one_sample_p(sample: ArrayLike, threshold: float) -> float:
    """The two-sided p that the mean is the threshold: a t test, or a sign test where every run gave one value."""
    values = _known(sample)
    if np.ptp(values):
        return float(scipy.stats.ttest_1samp(values, threshold).pvalue)
    return 1.0 if values[0] == threshold else float(scipy.stats.binomtest(0, len(values)).pvalue)


def equivalence_p(first: pd.Series, second: pd.Series, margin: float) -> float:
    """The p of two one-sided paired tests that the means differ by the margin or more."""
    differences = _known(first - second)
    if np.ptp(differences):
        weightstats = require("statsmodels.stats.weightstats", "study")
        return float(weightstats.DescrStatsW(differences).ttost_mean(-margin, margin)[0])
    return 0.5 ** len(differences) if abs(differences[0]) < margin else 1.0


def ancova(first: pd.DataFrame, second: pd.DataFrame) -> tuple[float, float]:
    """The difference in the column `value`, adjusted for the column `covariate`, and its p with robust errors."""
    rows = pd.concat([first.assign(is_first=1.0), second.assign(is_first=0.0)]).dropna().assign(intercept=1.0)
    if not np.ptp(rows.value):
        return 0.0, 1.0
    design = rows[["is_first", "covariate", "intercept"]].to_numpy()
    model = require("statsmodels.regression.linear_model", "study").OLS(rows.value.to_numpy(), design)
    fit = model.fit("pinv", "HC3", use_t=True)
    return float(fit.params[0]), float(fit.pvalues[0])


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's correction. A test that was not made (NaN) counts as p = 1, so that leaving one out helps no other."""
    corrected = require("statsmodels.stats.multitest", "study").multipletests(np.nan_to_num(ps, nan=1), method="holm")
    return np.where(np.isnan(ps), np.nan, corrected[1]).tolist()


def power(runs: int, alpha: float = ALPHA) -> float:
    """The power of a two-sided two-sample t test at d = 0.5."""
    if runs < MIN_RUNS:
        return 0.0
    return float(require("statsmodels.stats.power", "study").TTestIndPower().power(0.5, runs, alpha))


def _choose_test(groups: Mapping[str, np.ndarray]) -> tuple[str, str]:
    """The test, and why."""
    if constant := [name for name, values in groups.items() if not np.ptp(values)]:
        return KRUSKAL, f"{constant[0]} is constant, so not normal"
    shapiro_p, name = min((scipy.stats.shapiro(values).pvalue, name) for name, values in groups.items())
    if shapiro_p < ALPHA:
        return KRUSKAL, f"{name} is not normal (Shapiro-Wilk p = {shapiro_p:.2g})"
    levene_p = scipy.stats.levene(*groups.values()).pvalue
    test, variances = (ANOVA, "equal") if levene_p >= ALPHA else (WELCH, "unequal")
    return test, f"normal (least Shapiro-Wilk p = {shapiro_p:.2g}), {variances} variances (Levene p = {levene_p:.2g})"


def _post_hoc(test: str, groups: Mapping[str, np.ndarray]) -> dict[frozenset[str], float]:
    names, arrays = list(groups), list(groups.values())
    if test == WELCH:
        table = pd.DataFrame({"group": np.repeat(names, list(map(len, arrays))), "value": np.concatenate(arrays)})
        found = require("pingouin", "study").pairwise_gameshowell(table, "value", "group")
        return {frozenset((row.A, row.B)): float(row.pval) for row in found.itertuples()}
    if test == ANOVA:
        matrix = scipy.stats.tukey_hsd(*arrays).pvalue
    else:
        matrix = require("scikit_posthocs", "study").posthoc_dunn(arrays, p_adjust="holm").to_numpy()
    return {frozenset((names[i], names[j])): float(matrix[i, j]) for i, j in combinations(range(len(names)), 2)}


def _known(sample: ArrayLike) -> np.ndarray:
    """The values that are not missing, rounded so that sums which differ in their last bit are ties."""
    values = np.asarray(sample, float)
    return values[~np.isnan(values)].round(12)
