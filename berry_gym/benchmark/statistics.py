"""The statistical protocol. The libraries do every test; this chooses between them.

A sample is one value for each run, indexed by its seed. Missing values are left out of every test.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from berry_gym.intervals import Interval, bootstrap
from berry_gym.validation import require

ALPHA = 0.05
FEWEST = 3
"""Runs that Shapiro-Wilk needs."""
ANOVA, KRUSKAL, WELCH = "ANOVA and Tukey", "Kruskal-Wallis and Dunn", "Welch and Games-Howell"
IQM_RESAMPLES = 2000


@dataclass(frozen=True)
class Analysis:
    test: str
    why: str
    statistic: float
    p: float
    eta_squared: float
    pairs: Mapping[frozenset[str], float]
    """The p of each pair of groups, corrected within this analysis."""


class Effect(NamedTuple):
    """The first sample less the second. Intervals are at 95%."""

    difference: float
    d: float
    d_low: float
    d_high: float
    paired: float
    paired_low: float
    paired_high: float
    superiority: float
    """The chance that a run of the first is above a run of the second, ties counting half."""


def analyse(samples: Mapping[str, Any], test: str | None = None) -> Analysis | None:
    """Of the groups that have three values; None unless two have. `test` overrides the protocol's choice."""
    groups = {name: values for name, sample in samples.items() if len(values := _known(sample)) >= FEWEST}
    if len(groups) < 2:
        return None
    arrays, pooled = list(groups.values()), np.concatenate(list(groups.values()))
    pairs = [frozenset(pair) for pair in combinations(groups, 2)]
    if not np.ptp(pooled):
        return Analysis("none", "every run gave the same value", math.nan, 1.0, 0.0, dict.fromkeys(pairs, 1.0))
    test, why = (test, "asked for") if test else _choose(groups)
    if test == WELCH:
        statistic, p = require("statsmodels.stats.oneway", "study").anova_oneway(arrays, use_var="unequal")
    else:
        statistic, p = (_scipy().f_oneway if test == ANOVA else _scipy().kruskal)(*arrays)
    between = sum(len(array) * (array.mean() - pooled.mean()) ** 2 for array in arrays)
    # With two groups, each post hoc test is the omnibus test.
    by_pair = {pairs[0]: float(p)} if len(groups) == 2 else _post_hoc(test, groups)
    return Analysis(test, why, float(statistic), float(p), between / (len(pooled) * pooled.var()), by_pair)


def _choose(groups: Mapping[str, np.ndarray]) -> tuple[str, str]:
    if constant := [name for name, values in groups.items() if not np.ptp(values)]:
        return KRUSKAL, f"{constant[0]} is constant, so not normal"
    normality, name = min((_scipy().shapiro(values).pvalue, name) for name, values in groups.items())
    if normality < ALPHA:
        return KRUSKAL, f"{name} is not normal (Shapiro-Wilk p = {normality:.2g})"
    evenness = _scipy().levene(*groups.values()).pvalue
    test, variances = (ANOVA, "equal") if evenness >= ALPHA else (WELCH, "unequal")
    return test, f"normal (least Shapiro-Wilk p = {normality:.2g}), {variances} variances (Levene p = {evenness:.2g})"


def _post_hoc(test: str, groups: Mapping[str, np.ndarray]) -> dict[frozenset[str], float]:
    names, arrays = list(groups), list(groups.values())
    if test == WELCH:
        table = pd.DataFrame({"group": np.repeat(names, list(map(len, arrays))), "value": np.concatenate(arrays)})
        found = require("pingouin", "study").pairwise_gameshowell(table, "value", "group")
        return {frozenset((row.A, row.B)): float(row.pval) for row in found.itertuples()}
    if test == ANOVA:
        matrix = _scipy().tukey_hsd(*arrays).pvalue
    else:
        matrix = require("scikit_posthocs", "study").posthoc_dunn(arrays, p_adjust="holm").to_numpy()
    return {frozenset((names[i], names[j])): float(matrix[i, j]) for i, j in combinations(range(len(names)), 2)}


def effect(first: pd.Series, second: pd.Series) -> Effect:
    one, other, pingouin = _known(first), _known(second), require("pingouin", "study")
    difference, differences = float(one.mean() - other.mean()), _known(first - second)
    if np.ptp(one) or np.ptp(other):
        d = float(pingouin.compute_effsize(one, other, eftype="cohen"))
        low, high = pingouin.compute_esci(d, len(one), len(other), eftype="cohen", decimals=6)
    else:
        d, low, high = math.copysign(math.inf, difference) if difference else 0.0, math.nan, math.nan
    superiority = float(np.sign(one[:, None] - other).mean() + 1) / 2
    return Effect(difference, d, float(low), float(high), *mean_interval(differences), superiority)


def mean_interval(sample: Any) -> Interval:
    """The mean, and its 95% bootstrap interval if there are three values."""
    values = _known(sample)
    if len(values) < FEWEST:
        return Interval(float(values.mean()) if len(values) else math.nan, math.nan, math.nan)
    return bootstrap([values], np.mean)


def half_width(sample: Any) -> float:
    """Of the mean's 95% interval by Student's t."""
    return float(_scipy().t.ppf(0.975, len(sample) - 1) * _scipy().sem(sample))


def paired(first: pd.Series, second: pd.Series) -> tuple[Interval, float]:
    """The mean difference over the seeds that both have, with its 95% t interval and its two-sided p."""
    differences = _known(first - second)
    if len(differences) < 2:
        return Interval(differences[0] if len(differences) else math.nan, math.nan, math.nan), math.nan
    mean = float(differences.mean())
    return Interval(mean, mean - half_width(differences), mean + half_width(differences)), against(differences, 0)


def interquartile_mean(values: Any, axis: int = -1) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down to whole values."""
    count = np.shape(values)[axis]
    return np.sort(values, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


def estimate(strata: Sequence[Any]) -> Interval:
    """The interquartile mean and its stratified interval, which Agarwal et al. (2021) advise for few runs.

    A stratum is one task's runs. The interval is NaN where no stratum has two of them.
    """
    found = bootstrap([np.asarray(stratum, float) for stratum in strata], interquartile_mean, IQM_RESAMPLES)
    return found if max(map(len, strata)) > 1 else Interval(found.mean, math.nan, math.nan)


def mean_of_estimates(groups: Sequence[Sequence[Any]]) -> Interval:
    """The mean of the groups' interquartile means, with its stratified interval. Each group is a list of strata."""
    strata = [np.asarray(stratum, float) for group in groups for stratum in group]
    ends = np.cumsum([sum(map(len, group)) for group in groups])[:-1]

    def statistic(values: np.ndarray, axis: int) -> Any:
        return np.mean([interquartile_mean(part, axis) for part in np.split(values, ends, axis)], axis=0)

    found = bootstrap(strata, statistic, IQM_RESAMPLES)
    return found if max(map(len, strata)) > 1 else Interval(found.mean, math.nan, math.nan)


def against(sample: Any, threshold: float) -> float:
    """The two-sided p that the mean is the threshold: a t test, or a sign test where every run gave one value."""
    values = _known(sample)
    if np.ptp(values):
        return float(_scipy().ttest_1samp(values, threshold).pvalue)
    return 1.0 if values[0] == threshold else float(_scipy().binomtest(0, len(values)).pvalue)


def equivalence(first: pd.Series, second: pd.Series, margin: float) -> float:
    """The p of two one-sided paired tests that the means differ by the margin or more."""
    differences = _known(first - second)
    if np.ptp(differences):
        weightstats = require("statsmodels.stats.weightstats", "study")
        return float(weightstats.DescrStatsW(differences).ttost_mean(-margin, margin)[0])
    return 0.5 ** len(differences) if abs(differences[0]) < margin else 1.0


def adjusted(first: pd.DataFrame, second: pd.DataFrame) -> tuple[float, float]:
    """The difference in the first column with the second as a covariate, and its p: ANCOVA with robust errors."""
    rows = np.concatenate([table.dropna().assign(first=float(table is first)).to_numpy() for table in (first, second)])
    design = np.column_stack([rows[:, 2], rows[:, 1], np.ones(len(rows))])
    if not np.ptp(rows[:, 0]):
        return 0.0, 1.0
    fit = require("statsmodels.regression.linear_model", "study").OLS(rows[:, 0], design).fit("pinv", "HC3", use_t=True)
    return float(fit.params[0]), float(fit.pvalues[0])


def holm(ps: Sequence[float]) -> list[float]:
    """A comparison that was not made (NaN) counts as p = 1, so running fewer experiments makes none easier to pass."""
    corrected = require("statsmodels.stats.multitest", "study").multipletests(np.nan_to_num(ps, nan=1), method="holm")
    return np.where(np.isnan(ps), np.nan, corrected[1]).tolist()


def power(runs: int, alpha: float = ALPHA) -> float:
    """Of a two-sided two-sample t test at d = 0.5."""
    if runs < FEWEST:
        return 0.0
    return float(require("statsmodels.stats.power", "study").TTestIndPower().power(0.5, runs, alpha))


def _known(sample: Any) -> np.ndarray:
    """Rounded, so that sums which differ in their last bit are ties."""
    values = np.asarray(sample, float)
    return values[~np.isnan(values)].round(12)


def _scipy() -> Any:
    """It takes a second to import."""
    return import_module("scipy.stats")
