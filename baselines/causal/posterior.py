"""Bayesian inference over hypotheses, from the counts of an outcome's levels in each cell.

In a cell the outcome is either constant, or drawn with unknown odds: Dirichlet-multinomial, with a flat prior.
`counts` is always by level first. `options` is the number of levels that the outcome could take.
"""

from __future__ import annotations

import math

import numpy as np

from baselines.causal.hypotheses import ParentSets

CONSTANT = 0.8
"""The prior chance that a cell's outcome is always the same."""
_LOG_FACTORIAL = np.array([math.lgamma(n + 1) for n in range(1024)])


def log_dirichlet_multinomial(counts: np.ndarray, options: int) -> np.ndarray:
    """Of one sequence with these counts: (K - 1)! n_1! ... n_K! / (n + K - 1)!."""
    total = counts.sum(axis=0)
    return _LOG_FACTORIAL[options - 1] + _LOG_FACTORIAL[counts].sum(axis=0) - _LOG_FACTORIAL[total + options - 1]


def log_marginal_likelihood(counts: np.ndarray, options: int) -> np.ndarray:
    """Of each cell's outcomes, constant or drawn."""
    total = counts.sum(axis=0)
    drawn = math.log(1 - CONSTANT) + log_dirichlet_multinomial(counts, options)
    is_constant = counts.max(axis=0) == total
    either = np.log(CONSTANT / options + np.exp(drawn))
    return np.where(total == 0, 0.0, np.where(is_constant, either, drawn))


def chance_of_noise(counts: np.ndarray, options: int) -> np.ndarray:
    """The posterior probability that a cell's outcomes are drawn, and not constant."""
    return (1 - CONSTANT) * np.exp(
        log_dirichlet_multinomial(counts, options) - log_marginal_likelihood(counts, options)
    )


def predictive(counts: np.ndarray, options: int) -> np.ndarray:
    """[level, cell]: the chance of each level in the cell's next trial."""
    total = counts.sum(axis=0)
    noise = np.where(total == 0, 1.0, chance_of_noise(counts, options))
    return (1 - noise) * counts / np.maximum(total, 1) + noise * (counts + 1) / (total + options)


def posterior(hypotheses: ParentSets, counts: np.ndarray, options: int) -> tuple[np.ndarray, np.ndarray]:
    """From [level, ..., cell]: each hypothesis' probability, [..., set]; and the log evidence for all, [...]."""
    log_joint = hypotheses.log_prior + hypotheses.sum_over_cells(log_marginal_likelihood(counts, options))
    top = log_joint.max(axis=-1, keepdims=True)
    joint = np.exp(log_joint - top)
    evidence = joint.sum(axis=-1, keepdims=True)
    return joint / evidence, (top + np.log(evidence))[..., 0]
