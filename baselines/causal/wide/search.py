"""The one search: a posterior over what decides an outcome.

A hypothesis is a rule, a style of laws for its cells, and a *case*: a lag after the use, or a rate of slips.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from baselines.causal.wide.laws import Laws
from baselines.causal.wide.rules import CELLS, Rules, single_terms, two_terms
from baselines.walking.observer import Situation

MOST_LEADERS = 12
MOST_PAIRS = 1500
"""Two terms are tried only with one of the best few as the first."""
MOST_SCORES = 300_000
LEAST_CASES = 3
"""Where there are more scores to work out, only the cases that fit best with no parent are searched."""
MOST_KEPT = 12_000
LEAST_KEPT = math.log(1e-7)
"""Of a hypothesis, against the best. All are kept that may yet be held to an order within the step."""
NEXT = "next_"
"""Before a variable's name, it stands for its value after the same step."""


class Data(NamedTuple):
    """The trials of one outcome."""

    names: Sequence[str]
    situations: np.ndarray
    """[trial, variable]"""
    log_likelihood: np.ndarray
    """[case, trial, law]"""
    case_priors: np.ndarray
    laws: Laws

    def since(self, start: int) -> Data:
        return self._replace(situations=self.situations[start:], log_likelihood=self.log_likelihood[:, start:])


class Hypotheses(NamedTuple):
    """Each array has a row for each hypothesis."""

    rules: Rules
    cases: np.ndarray
    styles: np.ndarray
    log_joint: np.ndarray
    odds: np.ndarray
    """[hypothesis, cell, wanted, level]: of the next outcome."""
    squares: np.ndarray
    """[hypothesis, cell, wanted]: the expected square of the cell's true mean."""

    @property
    def forms(self) -> np.ndarray:
        return form_of(self.rules.shapes, self.styles)

    def take(self, index: np.ndarray) -> Hypotheses:
        return Hypotheses(self.rules.take(index), *(field[index] for field in self[1:]))

    def joined(self, others: Hypotheses) -> Hypotheses:
        arrays = zip(self[1:], others[1:], strict=True)
        return Hypotheses(self.rules.joined(others.rules), *map(np.concatenate, arrays))


class Found(NamedTuple):
    names: Sequence[str]
    levels: np.ndarray
    hypotheses: Hypotheses
    form_priors: dict[int, float]
    start: int = 0
    """The first trial since the mechanism last changed."""
    hazard: float = 0.0
    """The chance of a change at a trial, if there has been one."""

    def with_log_joint(self, log_joint: np.ndarray) -> Found:
        return self._replace(hypotheses=self.hypotheses._replace(log_joint=log_joint))


def form_of(shapes: np.ndarray, styles: np.ndarray | int) -> np.ndarray:
    """What kinds may have in common: the shape of the rule, and the style of its laws."""
    return 4 * shapes + styles


def varying(situations: Sequence[Situation], variables: Sequence[str]) -> list[str]:
    """Only these can explain why outcomes differ."""
    distinct = set(situations)
    some = frozenset().union(*distinct)
    return [name for name in variables if name in some and not all(name in each for each in distinct)]


def as_array(situations: Sequence[Situation], names: Sequence[str]) -> np.ndarray:
    return np.array([[name in situation for name in names] for situation in situations], bool)


def search(data: Data, may_have_two_terms: bool = True) -> Found:
    situations, log_likelihood = _pooled(data)
    rules = single_terms(len(data.names))
    is_short = (rules.sizes() == 1) | (rules.sizes() == 2)
    leaders = min(MOST_LEADERS, math.ceil(MOST_PAIRS / is_short.sum())) if len(data.names) > 1 else 0
    leaders *= may_have_two_terms

    def log_joint_of(scores: np.ndarray, rules: Rules, cases: np.ndarray) -> np.ndarray:
        """[case, rule, style]"""
        log_priors = np.log(data.case_priors[cases, None] / len(data.laws.priors)) + rules.log_prior
        return log_evidence(scores, data.laws) + log_priors[..., None]

    cases = np.arange(len(log_likelihood))
    scores_of_a_case = (len(rules.terms) + 2 * leaders * is_short.sum()) * CELLS * len(data.laws.odds)
    if len(cases) > (most := max(LEAST_CASES, MOST_SCORES // scores_of_a_case)):
        blind = log_joint_of(log_likelihood.sum(axis=1)[:, None, None], rules.take(slice(1)), cases)
        cases = np.argsort(-blind.max(axis=(1, 2)), kind="stable")[:most]

    scores = cell_scores(rules, situations, log_likelihood[cases])
    log_joint = log_joint_of(scores, rules, cases)
    if leaders:
        best = np.argsort(-log_joint[:, is_short].max(axis=(0, 2)), kind="stable")[:leaders]
        pairs = two_terms(rules.take(is_short), best)
        more = cell_scores(pairs, situations, log_likelihood[cases])
        rules = rules.joined(pairs)
        scores = np.concatenate([scores, more], axis=1)
        log_joint = np.concatenate([log_joint, log_joint_of(more, pairs, cases)], axis=1)

    flat = log_joint.ravel()
    is_unordered = any(name.startswith(NEXT) for name in data.names)
    (kept,) = np.nonzero((flat > flat.max() + LEAST_KEPT) | is_unordered)
    kept = kept[np.argsort(-flat[kept], kind="stable")[:MOST_KEPT]]
    case, rule, style = np.unravel_index(kept, log_joint.shape)
    odds, squares = _predictive(scores[case, rule], data.laws.priors[style], data.laws)
    hypotheses = Hypotheses(rules.take(rule), cases[case], style, flat[kept], odds, squares)
    return Found(data.names, data.laws.levels, hypotheses, _form_priors(rules, data))


def cell_scores(rules: Rules, situations: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
    """[case, rule, cell, law]: the log likelihood of the trials in each cell."""
    is_in_cell = rules.cells(situations)[:, None, :] == np.arange(CELLS)[:, None]
    scores = is_in_cell.reshape(-1, len(situations)).astype(float) @ log_likelihood
    return scores.reshape(len(log_likelihood), len(is_in_cell), CELLS, -1)


def log_evidence(scores: np.ndarray, laws: Laws) -> np.ndarray:
    """[..., style], from `cell_scores`: the product over cells of Σ P(law) P(trials | law)."""
    top = scores.max(axis=-1, keepdims=True)
    return (top + np.log(np.exp(scores - top) @ laws.priors.T + 1e-300)).sum(axis=-2)


def _pooled(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The distinct situations, and the log likelihood of all the trials in each."""
    codes = data.situations @ np.random.default_rng(0).integers(2**56, size=len(data.names))
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
    return data.situations[first], (group == np.arange(len(first))[:, None]) @ data.log_likelihood


def _predictive(scores: np.ndarray, priors: np.ndarray, laws: Laws) -> tuple[np.ndarray, np.ndarray]:
    """The `odds` and `squares` of hypotheses, from the posterior over each cell's laws."""
    scores = np.where(priors[:, None] > 0, scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True)) * priors[:, None]
    weights /= weights.sum(axis=-1, keepdims=True)
    return np.tensordot(weights, laws.odds, 1), weights @ (laws.odds @ laws.levels) ** 2


def _form_priors(rules: Rules, data: Data) -> dict[int, float]:
    shapes, group = np.unique(rules.shapes, return_inverse=True)
    priors = np.bincount(group, np.exp(rules.log_prior))
    styles = len(data.laws.priors)
    priors *= data.case_priors.sum() / priors.sum() / styles
    return {
        form: prior
        for style in range(styles)
        for form, prior in zip(form_of(shapes, style).tolist(), priors.tolist(), strict=True)
    }
