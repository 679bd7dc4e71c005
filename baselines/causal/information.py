"""The value of information, for the choice between using an object and leaving it. m is the use's true mean reward."""

from __future__ import annotations

import math

import numpy as np

from baselines.causal.posterior import chance_of_noise

_erfc = np.vectorize(math.erfc, otypes=[float])


def value_of_a_trial(mean: float, informed: float, noisy_trials: float) -> float:
    """The expected value of perfect information, E[max(m, 0)] - max(E[m], 0), times the share that one trial gives.

    A constant reward is known after one trial. After n trials of a noisy one, the next moves its estimate by only
    1 / sqrt(1 + n) of the deviation that is left, so a gamble near even odds is not tried again and again.
    """
    return (informed - max(mean, 0)) / math.sqrt(1 + noisy_trials)


def expected_positive_part(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """E[max(m, 0)] for a normal m: deviation φ(z) + mean Φ(z), with z = mean / deviation."""
    z = mean / deviation
    return deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) + mean * _erfc(-z / math.sqrt(2)) / 2


def informed_reward(counts: np.ndarray, rewards: np.ndarray, mean: np.ndarray, options: int) -> np.ndarray:
    """E[max(m, 0)] for each cell with trials. `rewards` is by level, and `mean` is each cell's mean reward so far.

    Where rewards are drawn, m has the mean and the variance of its Dirichlet posterior, and is taken as normal.
    """
    concentration = counts.sum(axis=0) + len(rewards)
    odds = (counts + 1) / concentration
    posterior_mean = rewards @ odds
    variance = np.maximum(rewards**2 @ odds - posterior_mean**2, 1e-24) / (concentration + 1)
    noise = chance_of_noise(counts, options)
    return (1 - noise) * np.maximum(mean, 0) + noise * expected_positive_part(posterior_mean, np.sqrt(variance))


def informed_reward_untried(rewards: np.ndarray, prize: float) -> float:
    """For a cell with no trial: any known reward, or a new one, which is as likely to be `prize` as its opposite."""
    return float(np.maximum(rewards, 0).sum() + prize / 2) / (len(rewards) + 1)
