"""The rule model's search, against a slow reference."""

from itertools import product

import numpy as np
import pytest

from baselines.causal.rule_mechanisms import RuleMechanism
from baselines.causal.rule_search import SearchData, likelihood_grid, search
from baselines.causal.rules import single_terms


def test_the_search_equals_a_sum_over_every_rule_prior_family_and_likelihood():
    rng = np.random.default_rng(0)
    situations = rng.random((9, 2)) < 0.5
    emissions = rng.random((2, 9, 2))
    wanted = rng.choice([0.3, 1], 9)
    grid = likelihood_grid(np.array([-1.0, 1.0]), np.array([4, 5]), has_intent=True)
    data = SearchData(["a", "b"], situations, grid.log_likelihood(emissions, wanted), np.array([0.2, 0.8]), grid)
    terms = [lambda a, b: True, lambda a, b: a, lambda a, b: b]
    terms += [lambda a, b, x=x, y=y: a == x and b == y for x, y in product((1, 0), repeat=2)]
    priors = np.array([1, 1, 1, 1 / 3, 1 / 6, 1 / 6, 1 / 3]) / 4
    assert np.exp(single_terms(2).log_prior) == pytest.approx(0.8 * priors)

    total = mean = 0
    for nuisance, (term, prior), family in product(range(2), zip(terms, priors, strict=True), grid.priors):
        for outside, inside in product(np.flatnonzero(family), repeat=2):
            weight = data.nuisance_priors[nuisance] * prior * family[outside] * family[inside]
            for trial, situation in enumerate(situations):
                probabilities = grid.probabilities[inside if term(*situation) else outside]
                weight *= (1 - wanted[trial], wanted[trial]) @ probabilities @ emissions[nuisance, trial]
            total += weight
            mean += weight * grid.probabilities[inside if term(1, 0) else outside][0] @ grid.levels
    posterior = search(data, may_have_two_terms=False)
    assert np.exp(posterior.hypotheses.log_joint).sum() == pytest.approx(0.8 * total / 4, rel=1e-5)
    assert RuleMechanism(posterior).mean(frozenset("a"), wanted=0) == pytest.approx(mean / total, abs=2e-3)
