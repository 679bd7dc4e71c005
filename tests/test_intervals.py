"""Seeded simulations of how often each interval holds the truth. `pytest -s --slow` prints the docs' figures."""

import math

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from berry_gym.benchmark import statistics
from berry_gym.benchmark.abilities import abilities_of, compare_agents, score_agent
from berry_gym.intervals import half_width, mean_interval
from tests.benchmark.test_tables import samples_of

ENOUGH = 0.92
SEEDS = [n if n in (3, 8) else pytest.param(n, marks=pytest.mark.slow) for n in range(3, 33)]


def holds(interval, truth):
    return interval[1] - 1e-9 <= truth <= interval[2] + 1e-9


def both(values, levels=()):
    """The intervals of the mean, and of the IQM, which the scorecard shows."""
    of_mean = mean_interval(values, levels)
    return of_mean, statistics.iqm_interval(values, of_mean)


@pytest.mark.parametrize("seeds", SEEDS)
def test_normal_scores_are_covered_by_an_interval_that_is_little_wider_than_students(seeds):
    samples = np.random.default_rng(seeds).normal(0.5, 0.1, (1000, seeds))
    found = np.array([both(values, (-1, 0, 1)) for values in samples])
    coverage = ((found[..., 1] <= 0.5) & (found[..., 2] >= 0.5)).mean(axis=0)
    students = 2 * stats.t.ppf(0.975, seeds - 1) * stats.sem(samples, axis=1)
    widths = (found[..., 2] - found[..., 1]) / students[:, None]
    print(f"normal, {seeds} seeds: {coverage}, width {widths.mean(axis=0).round(2)}, at most {widths.max():.2f}")
    assert coverage.min() >= ENOUGH
    assert widths[:, 0] == approx(1)
    assert widths[:, 1].max() <= 1.5


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize(("miss", "levels"), [(0, (0, 1)), (0, (-1, 0, 1)), (-1, (-1, 0, 1))])
def test_all_or_nothing_scores_always_get_an_interval_that_covers(seeds, miss, levels):
    found = [both([1.0] * passes + [miss] * (seeds - passes), levels) for passes in range(seeds + 1)]
    assert all(each.low < each.high for pair in found for each in pair)
    for p in np.linspace(0.01, 0.99, 99):
        chances = stats.binom.pmf(range(seeds + 1), seeds, p)
        mean, iqm = (miss + (1 - miss) * share for share in (p, np.clip(2 * p - 0.5, 0, 1)))
        assert chances @ [holds(of_mean, mean) for of_mean, _ in found] >= 0.95
        assert chances @ [holds(of_iqm, mean) for _, of_iqm in found] >= 0.95
        assert chances @ [holds(of_iqm, iqm) for _, of_iqm in found] >= ENOUGH


@pytest.mark.parametrize("passes", [0, 1, 5, 8])
def test_passes_and_failures_get_clopper_and_pearsons_interval(passes):
    found = mean_interval([1] * passes + [0] * (8 - passes), (0, 1))
    assert found[1:] == approx(tuple(stats.binomtest(passes, 8).proportion_ci(method="exact")))


def test_one_value_and_equal_values_on_no_known_scale_get_no_interval():
    assert all(math.isnan(mean_interval(values).low) for values in ([], [3], [3, 3, 3]))
    assert math.isnan(statistics.mean_interval([7, 7, 7]).low)
    assert statistics.mean_interval([1, 1, 1]).low == approx(0.025 ** (1 / 3))


def card_rows(task, metric, **by_role):
    role_of = {"floor": "floor", "ceiling": "ceiling"}
    return [
        (name, task, role_of.get(name, "agent"), seed, metric, value)
        for name, values in by_role.items()
        for seed, value in enumerate(values)
    ]


def test_the_noise_of_the_scales_ends_counts():
    ceiling = [8, 10, 12]
    samples = samples_of(*card_rows("W", "reward", a=[4.99, 5, 5.01], floor=[0, 0, 0], ceiling=ceiling))
    score = score_agent(samples, "a", abilities_of(["W"]))["W"]
    assert score.high - score.value == approx(0.5 * half_width(ceiling) / 10, rel=0.02)


def test_an_all_or_nothing_ability_widens_the_overall_interval_too():
    rows = card_rows("BerrySmall", "reward", a=[5, 5.01, 4.99], floor=[0] * 3, ceiling=[10] * 3)
    scores = score_agent(
        samples_of(*rows, *card_rows("BerrySmall", "probe", a=[1] * 3)), "a", abilities_of(["BerrySmall"])
    )
    assert scores["context"].low == approx(2 * 0.025 ** (1 / 3) - 1)
    assert scores["overall"].low == approx((0.5 + scores["context"].low) / 2, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_a_scorecard_with_noisy_ends_covers_each_ability_the_overall_score_and_a_lead(seeds):
    rng = np.random.default_rng(seeds)
    abilities = abilities_of(["BerrySmall"])
    hits = []
    for _ in range(400):
        a, b, floor, ceiling, probe = rng.normal(
            [[22], [7], [2], [27], [0.8]], [[1], [1], [2], [2], [0.04]], (5, seeds)
        )
        rows = card_rows("BerrySmall", "reward", a=a, b=b, floor=floor, ceiling=ceiling)
        samples = samples_of(*rows, *card_rows("BerrySmall", "probe", a=probe))
        scores = score_agent(samples, "a", abilities).values()
        lead, _, _ = compare_agents(samples, ("a", "b"), abilities[0], range(seeds))
        found = [*((score.value, score.low, score.high) for score in scores), lead]
        hits.append(list(map(holds, found, (0.8, 0.6, 0.7, 0.6))))
    print(f"foraging, context, overall and a lead at {seeds} seeds: {np.mean(hits, axis=0)}")
    assert np.mean(hits, axis=0).min() >= ENOUGH


SKEWED = {
    "exponential": lambda rng, size: 1 - rng.exponential(0.1, size),
    "log-normal": lambda rng, size: 1 - rng.lognormal(-3, 1, size),
    "one run in five fails": lambda rng, size: rng.normal(0.9 * (rng.random(size) > 0.2), 0.03),
    "24 answers, each right by 0.95": lambda rng, size: 2 * rng.binomial(24, 0.95, size) / 24 - 1,
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), list(zip(SKEWED, (0.87, 0.82, 0.47, 0.93), strict=True)))
def test_skewed_scores_are_covered_as_often_as_the_docs_say(name, least):
    rng = np.random.default_rng(0)
    many = SKEWED[name](rng, 10**6)
    truths = many.mean(), stats.trim_mean(many, 0.25)
    coverage = {
        seeds: np.mean(
            [list(map(holds, both(each, (-1, 0, 1)), truths)) for each in SKEWED[name](rng, (2000, seeds))], 0
        )
        for seeds in (3, 5, 10, 32)
    }
    print(name, pd.DataFrame(coverage, ["mean", "IQM"]).round(2), sep="\n")
    assert np.min(list(coverage.values())) >= least
