import gc
import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from berry_gym.benchmark import statistics as s

# R's PlantGrowth (Dobson, 1983). The figures below are R's own output for it.
PLANTS = {
    "ctrl": [4.17, 5.58, 5.18, 6.11, 4.50, 4.61, 5.17, 4.53, 5.33, 5.14],
    "trt1": [4.81, 4.17, 4.41, 3.59, 5.87, 3.83, 6.03, 4.89, 4.32, 4.69],
    "trt2": [6.31, 5.12, 5.54, 5.50, 5.37, 5.29, 4.92, 6.15, 5.80, 5.26],
}
PAIRS = [("ctrl", "trt1"), ("ctrl", "trt2"), ("trt1", "trt2")]
BELL = stats.norm.ppf(np.linspace(0.02, 0.98, 30))


def pair_ps(analysis):
    return [analysis.pairs[frozenset(pair)] for pair in PAIRS]


def test_plant_growth_takes_anova_and_gives_the_results_of_aov_and_tukeyhsd():
    found = s.analyse(PLANTS)
    assert found.test == s.ANOVA
    assert (found.statistic, found.p) == approx((4.8461, 0.01591), rel=1e-3)
    assert found.eta_squared == approx(3.7663 / (3.7663 + 10.4921), rel=1e-4)
    assert pair_ps(found) == approx([0.3908711, 0.1979960, 0.0120064], abs=1e-6)


def test_the_rank_branch_gives_the_results_of_kruskal_test_and_dunn_test():
    found = s.analyse(PLANTS, s.KRUSKAL)
    assert (found.statistic, found.p) == approx((7.9882, 0.01842), rel=1e-3)
    assert pair_ps(found) == approx([0.2636843, 0.1823279, 0.0150009], abs=1e-6)


def test_the_welch_branch_gives_the_results_of_oneway_test_and_of_games_and_howells_formula():
    found = s.analyse(PLANTS, s.WELCH)
    assert (found.statistic, found.p) == approx((5.181, 0.01739), rel=1e-3)
    tests = [stats.ttest_ind(PLANTS[one], PLANTS[other], equal_var=False) for one, other in PAIRS]
    expected = [stats.studentized_range.sf(abs(test.statistic) * 2**0.5, 3, test.df) for test in tests]
    assert pair_ps(found) == approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("second", "test", "why"),
    [
        (BELL + 1, s.ANOVA, "equal variances"),
        (BELL * 4, s.WELCH, "unequal variances"),
        (np.exp(2 * BELL), s.KRUSKAL, "b is not normal"),
        (np.ones(30), s.KRUSKAL, "b is constant"),
    ],
)
def test_shapiro_and_levene_choose_the_branch(second, test, why):
    found = s.analyse({"a": BELL, "b": second})
    assert found.test == test and f" {why}" in f" {found.why}"


def test_missing_values_and_small_groups_are_left_out():
    gappy = {name: [*values, math.nan] for name, values in PLANTS.items()} | {"few": [1, 2, math.nan]}
    assert s.analyse(gappy) == s.analyse(PLANTS)
    assert s.analyse({"a": BELL, "few": [1, 2]}) is None


def test_groups_with_one_value_between_them_do_not_differ():
    assert s.analyse({"a": [0.1 + 0.2] * 5, "b": [0.3] * 5}).p == 1
    assert s.effect(pd.Series([1.0] * 5), pd.Series([1.0] * 5)).d.mean == 0
    assert s.effect(pd.Series([1.0] * 5), pd.Series([2.0] * 5)).d.mean == -math.inf


def test_an_effect_pairs_runs_by_seed():
    found = s.effect(pd.Series([2.0, 4, 6], [7, 8, 9]), pd.Series([5.0, 3, 1], [9, 8, 7]))
    assert (found.difference, found.d.mean, found.superiority) == approx((1, 0.5, 6 / 9))
    assert found.paired.mean == 1 and found.paired.low < 0
    assert found.d.low < 0 < 1 < found.d.high


def test_the_interquartile_mean_ignores_the_tails():
    values = [-100, 0, 1, 2, 3, 6, 7, 100]
    assert s.iqm_interval(values, s.mean_interval(values)).mean == 3


def test_the_margins_of_an_average_add_in_squares_unless_the_seeds_go_together():
    up = pd.Series([1.0, 2, 3])
    part = s.mean_interval(up)
    assert s.average([part, part], [up, 4 - up]).high == approx(2 + (part.high - 2) / 2**0.5)
    assert s.average([part, part], [up, up]) == approx(part)


def test_the_studys_mean_has_students_interval_from_three_runs():
    assert s.mean_interval([1, 2, 4])[1:] == approx(stats.ttest_1samp([1, 2, 4], 0).confidence_interval())
    assert math.isnan(s.mean_interval([1, 2, math.nan]).low)


def test_a_large_p_is_not_equivalence():
    noise = pd.Series(BELL)
    assert s.one_sample_p(noise, 0) > 0.99 and s.equivalence_p(noise, noise * 0, 0.02) > 0.4
    assert s.equivalence_p(noise / 100, noise * 0, 0.02) < 1e-6
    assert s.equivalence_p(noise / 100 + 0.03, noise * 0, 0.02) > 0.99


def test_a_constant_sample_takes_the_sign_test():
    assert (s.one_sample_p([1] * 5, 0.5), s.one_sample_p([0.5] * 5, 0.5)) == approx((1 / 16, 1))


def test_a_covariate_removes_only_the_lead_that_it_explains():
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 30))
    behind = pd.DataFrame({"value": BELL + noise[0], "covariate": BELL})
    lead, p = s.ancova(pd.DataFrame({"value": BELL + 1 + noise[1], "covariate": BELL + 1}), behind)
    assert abs(lead) < 0.1 and p > 0.05
    lead, p = s.ancova(pd.DataFrame({"value": BELL + 1 + noise[1], "covariate": BELL}), behind)
    assert lead == approx(1, abs=0.1) and p < 1e-6


def test_holm_counts_comparisons_that_were_not_made():
    assert s.holm([0.01, math.nan, 0.02]) == approx([0.03, math.nan, 0.04], nan_ok=True)


def test_80_percent_power_needs_64_runs_and_not_50():
    assert s.power(50) == approx(0.697, abs=1e-3) and s.power(63) < 0.8 < s.power(64)


@pytest.mark.slow
def test_identical_groups_raise_a_false_alarm_in_at_most_one_study_of_twenty():
    rng = np.random.default_rng(0)
    metrics = (lambda: rng.normal(size=64), lambda: rng.exponential(size=64), lambda: rng.binomial(30, 0.95, 64) / 30)
    studies = [[s.analyse({"B": draw(), "C": draw()}).p for draw in metrics] for _ in range(1000)]
    gc.freeze()  # statsmodels collects garbage in each call, which with a large heap takes half a second
    corrected = sum(min(s.holm(ps)) < s.ALPHA for ps in studies)
    gc.unfreeze()
    uncorrected = sum(min(ps) < s.ALPHA for ps in studies)
    print(f"false alarms in 1,000 studies: {corrected} corrected, {uncorrected} uncorrected")
    assert corrected <= stats.binom.ppf(0.975, 1000, s.ALPHA) < uncorrected
