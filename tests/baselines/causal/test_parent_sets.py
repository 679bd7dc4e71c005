"""The parent-set model's formulas, each against a slow reference that shares no code with it."""

import math
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from baselines.causal.log import REWARD, Trial
from baselines.causal.parent_sets import ParentSetMechanism, ParentSets, candidate_cuts, find_start

VARIABLES = ("a", "b", "c")
LEVELS = [1.0, -2.0]
N_LEVELS = 3
MAX_REWARD = 4.0
SETS = [frozenset(parents) for size in range(4) for parents in combinations(VARIABLES, size)]
HYPOTHESES = ParentSets(VARIABLES, VARIABLES, 4)
situations = st.sampled_from(SETS)
logs = st.lists(st.tuples(situations, st.integers(0, 1)), min_size=1, max_size=14)


def trials_of(log, surprising=()):
    return [
        Trial(situation, LEVELS[level], frozenset(), n, level, frozenset([REWARD] * (n in surprising)))
        for n, (situation, level) in enumerate(log)
    ]


def noisy(levels):
    """By Pólya's urn: one trial after another."""
    return math.prod((levels[:n].count(level) + 1) / (n + N_LEVELS) for n, level in enumerate(levels))


def constant(levels):
    return sum(set(levels) <= {level} for level in range(N_LEVELS)) / N_LEVELS


def cell_of(log, parents, situation):
    return [level for other, level in log if other & parents == situation & parents]


def joint(log):
    """Each parent set's prior times its likelihood."""
    cells = {parents: [cell_of(log, parents, mix) for mix in SETS if mix <= parents] for parents in SETS}
    priors = {parents: 0.25 ** len(parents) / 1.25**3 for parents in SETS}
    return {p: priors[p] * math.prod(0.8 * constant(cell) + 0.2 * noisy(cell) for cell in cells[p]) for p in SETS}


def posterior(log):
    return {parents: chance / sum(joint(log).values()) for parents, chance in joint(log).items()}


def noise_in(cell):
    return 0.2 * noisy(cell) / (0.8 * constant(cell) + 0.2 * noisy(cell))


def fitted(log):
    return ParentSetMechanism(REWARD, trials_of(log), 0, HYPOTHESES, LEVELS, MAX_REWARD)


@given(logs)
def test_the_posterior_is_prior_times_likelihood(log):
    mechanism = fitted(log)
    assert dict(zip(HYPOTHESES.sets, mechanism.probabilities, strict=True)) == pytest.approx(posterior(log))
    links = {name: sum(chance for parents, chance in posterior(log).items() if name in parents) for name in VARIABLES}
    assert mechanism.parents == pytest.approx(links)


@given(logs, situations, st.integers(0, 2))
def test_the_probability_of_the_next_level_is_the_ratio_of_evidences(log, situation, level):
    ratio = sum(joint([*log, (situation, level)]).values()) / sum(joint(log).values())
    assert fitted(log).probability_of(level, situation) == pytest.approx(ratio, abs=1e-3)


def informed_in(cell):
    if not cell:
        return np.mean([1, 0, np.mean([MAX_REWARD, 0])])
    share = stats.beta(cell.count(0) + 1, cell.count(1) + 1)
    mean = stats.norm(-2 + 3 * share.mean(), 3 * share.std())
    density = mean.pdf(grid := np.linspace(0, 8, 2001))
    plain = np.mean([LEVELS[level] for level in cell])
    return (1 - noise_in(cell)) * max(plain, 0) + noise_in(cell) * integrate.trapezoid(grid * density, grid)


ALL_BUT_ONE_MIX = [(frozenset(names), int(names in ("a", "ab"))) for names in ("", "b", "a", "ab", "c", "bc", "ac")] * 3


@example(ALL_BUT_ONE_MIX, frozenset("abc"))
@settings(max_examples=40)
@given(logs, situations)
def test_the_value_of_information_is_that_of_choosing_with_the_truth_known(log, situation):
    chances = posterior(log)
    mechanism = fitted(log)
    best = HYPOTHESES.sets[mechanism.probabilities.argmax()]
    mean = informed = noisy_trials = 0
    for parents, chance in chances.items():
        cell = cell_of(log, parents, situation)
        is_untested_exception = not cell and parents >= best and len(parents - best) <= 1
        mean += chance * np.mean([LEVELS[level] for level in cell] or [*LEVELS, 0])
        informed += (max(chance, 0.05) if is_untested_exception else chance) * informed_in(cell)
        noisy_trials += chance * noise_in(cell) * len(cell)
    found = mechanism.predict(situation)
    assert found.mean == pytest.approx(mean, abs=2e-3)
    assert found.value_of_a_trial == pytest.approx((informed - max(mean, 0)) / (1 + noisy_trials) ** 0.5, abs=2e-3)


@st.composite
def logs_that_change(draw):
    """Up to three stretches, each with a rule of its own, and an odd trial or two."""
    log = []
    for _ in range(draw(st.integers(1, 3))):
        cause, flip = draw(st.sampled_from([*VARIABLES, "none"])), draw(st.booleans())
        stretch = draw(st.lists(situations, min_size=1, max_size=4)) * draw(st.integers(1, 9))
        log += [(situation, int((cause in situation) != flip)) for situation in stretch]
    changes = [n for n in range(1, len(log)) if log[n][1] != log[n - 1][1]]
    return log, draw(st.sets(st.sampled_from(changes or [0]), max_size=3))


@settings(max_examples=150)
@given(logs_that_change())
def test_the_last_change_is_that_of_the_most_probable_partition(drawn_log):
    log, surprising = drawn_log
    inner = candidate_cuts(sorted(surprising), 0, len(log))[1:-1]

    def probability(cuts):
        segments = pairwise([0, *cuts, len(log)])
        return 0.001 ** len(cuts) * math.prod(sum(joint(log[first:last]).values()) for first, last in segments)

    best = max((cuts for size in range(len(inner) + 1) for cuts in combinations(inner, size)), key=probability)
    assert find_start(REWARD, trials_of(log, surprising), 0, HYPOTHESES, LEVELS) == (0, *best)[-1]


def test_the_candidates_are_the_last_change_the_last_three_surprises_and_the_middle():
    assert candidate_cuts([0, 3, 20, 41, 47], last_change=10, trials=50) == [0, 10, 20, 30, 41, 47, 50]
    assert candidate_cuts([0], last_change=0, trials=30) == [0, 30]
