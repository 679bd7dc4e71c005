"""The rule model's search: a posterior over the rules that may decide one outcome.

A rule splits situations into *cells*. `baselines.causal.rules` defines the rules, and gives their prior.

Within a cell, a *likelihood* gives the probability of each level of the outcome. As in the parent-set model the outcome
is constant or noisy, but here the likelihoods lie on a grid. So a trial may be uncertain, as one is whose reward came
amid noise, or whose object a teacher might or might not have wanted. A *prior family* says which likelihoods a
mechanism's cells may have.

A hypothesis is a rule r, a prior family f, and the value η of one *nuisance* parameter: the lag of a late reward, or
the slip rate of an immediate one. Let θ be a likelihood, v a level, and w_i the probability that a teacher wants the
object of trial i. That is known in the teacher's trials, and summed out in the agent's own. Then

    P(D | r, f, η) = Π_cells Σ_θ P(θ | f) Π_i Σ_v [w_i θ_wanted(v) + (1 - w_i) θ_unwanted(v)] P(y_i | v, η)

An immediate reward y has P(y | v, η) = (1 - η) b(y - v) + η / K, where K is the number of the kind's levels, and b the
distribution of rewards in ticks with no use. The slip rate is 0.002 or 0.1, and kinds tend to share it.

A mechanism changes with a hazard rate of 0.001, 0.01 or 0.1, which it learns.

The search is not exhaustive. Two terms are tried only with one of the best few as the first. Where there are many
variables, only the best few lags are tried. `rule_mechanisms` and `rule_fitting` run this search for each outcome: the
reward, a late reward, and each variable's next value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from baselines.causal.rules import CELLS, Rules, single_terms, two_terms
from baselines.causal.space import CHANGE_PRIOR, CONSTANT_PRIOR, best_partition

NEXT = "next_"
"""Before a variable's name, it stands for its value after the same step."""
PLAIN, WANTED_IS_BETTER, WANTED_IS_WORSE, MIXED = range(4)
"""The prior families."""

SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""The probabilities of one level, in a likelihood that draws between two."""
TILTS = (-2, -1, 0, 1, 2)
"""How far a likelihood that draws from all the levels leans to the low ones or the high."""

MAX_FIRST_TERMS = 12
MAX_PAIRS = 1500
"""Two terms are tried only with one of the best few as the first."""
MAX_SCORES = 300_000
MIN_LAGS = 3
"""If a search would compute more than `MAX_SCORES` scores, it keeps only the lags that fit best with no parent."""
MAX_KEPT = 12_000
MIN_KEPT_LOG_RATIO = math.log(1e-7)
"""The least posterior, relative to the best, of a hypothesis that is kept. Same-step searches have no such floor."""

HAZARDS = {CHANGE_PRIOR: 0.9, 0.01: 0.09, 0.1: 0.01}
"""The probabilities of a change at a trial that a mechanism may have, with their prior."""
LATEST_CUTS = 8
EARLIER_CUTS = 6
SHORTEST_RULES = 72
BEST_RULES = 24
"""Limits on the change points ("cuts") that are tried, and on the rules fitted to the segments between them."""
LOOK_BACK = 3
"""A change point is moved back by at most this multiple of the number of trials that follow it."""


class Likelihoods(NamedTuple):
    """The grid of distributions that an outcome may have in a cell. The constant ones come first."""

    levels: np.ndarray
    probabilities: np.ndarray
    """[likelihood, whether a teacher would want the object, level]"""
    priors: np.ndarray
    """[prior family, likelihood]"""

    def log_likelihood(self, emissions: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[nuisance, trial, likelihood], from P(what was seen | level), [nuisance, trial, level], and P(wanted)."""
        if_unwanted = emissions @ self.probabilities[:, 0].T
        if_wanted = emissions @ self.probabilities[:, 1].T
        return np.log((1 - wanted[:, None]) * if_unwanted + wanted[:, None] * if_wanted)

    def log_evidence(self, scores: np.ndarray) -> np.ndarray:
        """[..., prior family], from [..., cell, likelihood]: the product over cells of Σ P(θ) P(trials | θ)."""
        top = scores.max(axis=-1, keepdims=True)
        return (top + np.log(np.exp(scores - top) @ self.priors.T + 1e-300)).sum(axis=-2)


class SearchData(NamedTuple):
    """The trials of one outcome."""

    names: Sequence[str]
    situations: np.ndarray
    """[trial, variable]"""
    log_likelihood: np.ndarray
    """[nuisance, trial, likelihood]"""
    nuisance_priors: np.ndarray
    likelihoods: Likelihoods

    def since(self, start: int) -> SearchData:
        return self._replace(situations=self.situations[start:], log_likelihood=self.log_likelihood[:, start:])

    def log_joint(self, scores: np.ndarray, rules: Rules, nuisance_priors: np.ndarray) -> np.ndarray:
        """[..., nuisance, rule, prior family], from the log likelihoods [..., nuisance, rule, cell, likelihood]."""
        log_priors = np.log(nuisance_priors[:, None] / len(self.likelihoods.priors)) + rules.log_prior
        return self.likelihoods.log_evidence(scores) + log_priors[..., None]


class Hypotheses(NamedTuple):
    """Each array has a row for each hypothesis."""

    rules: Rules
    nuisances: np.ndarray
    families: np.ndarray
    log_joint: np.ndarray
    predictive: np.ndarray
    """[hypothesis, cell, wanted, level]: the probability of the next outcome."""
    squares: np.ndarray
    """[hypothesis, cell, wanted]: the expected square of the cell's true mean."""

    @property
    def forms(self) -> np.ndarray:
        """A number for what kinds may have in common: the rule's shape, and the prior family."""
        return _forms(self.rules.shapes, self.families)

    def take(self, index: np.ndarray) -> Hypotheses:
        return Hypotheses(self.rules.take(index), *(field[index] for field in self[1:]))

    def joined(self, others: Hypotheses) -> Hypotheses:
        arrays = zip(self[1:], others[1:], strict=True)
        return Hypotheses(self.rules.joined(others.rules), *map(np.concatenate, arrays))


class Posterior(NamedTuple):
    """The result of a search. It is not normalised."""

    names: Sequence[str]
    levels: np.ndarray
    hypotheses: Hypotheses
    form_priors: dict[int, float]
    start: int = 0
    """The first trial since the mechanism last changed."""
    hazard: float = 0.0
    """The probability of a change at a trial, if there has been one."""

    def reweighted(self, log_factors: np.ndarray) -> Posterior:
        """The same, with each hypothesis' probability multiplied by its factor."""
        return self._replace(hypotheses=self.hypotheses._replace(log_joint=self.hypotheses.log_joint + log_factors))


def search(data: SearchData, may_have_two_terms: bool = True) -> Posterior:
    """The most probable hypotheses, given all the trials, with the best one first."""
    situations, log_likelihood = _pooled(data)
    rules = single_terms(len(data.names))
    is_short = (rules.sizes() == 1) | (rules.sizes() == 2)
    first_terms = 0
    if may_have_two_terms and len(data.names) > 1:
        first_terms = min(MAX_FIRST_TERMS, math.ceil(MAX_PAIRS / is_short.sum()))

    nuisances = np.arange(len(log_likelihood))
    scores_of_each = (len(rules.terms) + 2 * first_terms * is_short.sum()) * CELLS * len(data.likelihoods.probabilities)
    max_lags = max(MIN_LAGS, MAX_SCORES // scores_of_each)
    if len(nuisances) > max_lags:
        in_one_cell = log_likelihood.sum(axis=1)[:, None, None]
        with_no_parent = data.log_joint(in_one_cell, rules.take(slice(1)), data.nuisance_priors)
        nuisances = np.argsort(-with_no_parent.max(axis=(1, 2)), kind="stable")[:max_lags]

    scores = _cell_scores(rules, situations, log_likelihood[nuisances])
    log_joint = data.log_joint(scores, rules, data.nuisance_priors[nuisances])
    if first_terms:
        best = np.argsort(-log_joint[:, is_short].max(axis=(0, 2)), kind="stable")[:first_terms]
        pairs = two_terms(rules.take(is_short), best)
        pair_scores = _cell_scores(pairs, situations, log_likelihood[nuisances])
        pair_log_joint = data.log_joint(pair_scores, pairs, data.nuisance_priors[nuisances])
        rules = rules.joined(pairs)
        scores = np.concatenate([scores, pair_scores], axis=1)
        log_joint = np.concatenate([log_joint, pair_log_joint], axis=1)

    flat = log_joint.ravel()
    is_unordered = any(name.startswith(NEXT) for name in data.names)
    (kept,) = np.nonzero((flat > flat.max() + MIN_KEPT_LOG_RATIO) | is_unordered)
    kept = kept[np.argsort(-flat[kept], kind="stable")[:MAX_KEPT]]
    nuisance, rule, family = np.unravel_index(kept, log_joint.shape)
    predictive, squares = _predictive(scores[nuisance, rule], family, data.likelihoods)
    hypotheses = Hypotheses(rules.take(rule), nuisances[nuisance], family, flat[kept], predictive, squares)
    return Posterior(data.names, data.likelihoods.levels, hypotheses, _form_priors(rules, data))


def search_since_change(data: SearchData, may_have_two_terms: bool) -> Posterior:
    """As `search`, given the trials since the mechanism last changed. It also learns how often that happens."""
    whole = search(data, may_have_two_terms)
    cuts = _candidate_cuts(data, whole)
    if len(cuts) == 2:
        return whole
    evidence = _segment_evidence(data, whole, cuts)

    def partition(hazard: float) -> tuple[float, int, float]:
        """A partition's probability is h^changes (1 - h)^(trials - changes), times the evidence of its segments."""
        penalty = hazard / (1 - hazard)
        score, last = best_partition(evidence, penalty)
        return score - math.log(penalty) + cuts[-1] * math.log1p(-hazard) + math.log(HAZARDS[hazard]), last, hazard

    _, last, hazard = max(map(partition, HAZARDS))
    if not last:
        return whole
    start = _earliest_start(_observed(data, whole), cuts[last])
    return search(data.since(start), may_have_two_terms)._replace(start=start, hazard=hazard)


def likelihood_grid(levels: np.ndarray, counts: np.ndarray, has_intent: bool) -> Likelihoods:
    """`counts` is how often each level was seen. With `has_intent`, the level may go by what a teacher would want."""
    constant = np.eye(len(levels))
    commonest = np.argsort(-counts, kind="stable")[:3]
    noisy = [
        share * constant[one] + (1 - share) * constant[other]
        for one, other in combinations(commonest, 2)
        for share in SHARES
    ]
    if np.count_nonzero(counts) > 2:
        tilted = counts * np.exp(np.outer(TILTS, (levels - levels.mean()) / levels.std()))
        noisy += list(tilted / tilted.sum(axis=1, keepdims=True))
    probabilities = [(each, each) for each in (*constant, *noisy)]
    plain = [CONSTANT_PRIOR / len(levels)] * len(levels) + [(1 - CONSTANT_PRIOR) / len(noisy) for _ in noisy]
    if not has_intent or len(levels) == 1:
        return Likelihoods(levels, np.array(probabilities), np.array([plain]) / sum(plain))

    pairs = list(permutations(range(len(levels)), 2))
    probabilities += [(constant[unwanted], constant[wanted]) for unwanted, wanted in pairs]
    is_better = np.array([levels[wanted] > levels[unwanted] for unwanted, wanted in pairs])
    priors = np.zeros((4, len(probabilities)))
    priors[PLAIN, : len(plain)] = plain
    priors[WANTED_IS_BETTER, len(plain) :] = is_better / is_better.sum()
    priors[WANTED_IS_WORSE, len(plain) :] = ~is_better / is_better.sum()
    priors[MIXED] = (0.5, 0.25, 0.25) @ priors[:MIXED]
    return Likelihoods(levels, np.array(probabilities), priors)


def _forms(shapes: np.ndarray, families: np.ndarray | int) -> np.ndarray:
    return 4 * shapes + families


def _pooled(data: SearchData) -> tuple[np.ndarray, np.ndarray]:
    """The distinct situations, and the log likelihood of all the trials in each."""
    hashes = data.situations @ np.random.default_rng(0).integers(2**56, size=len(data.names))
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return data.situations[first], (group == np.arange(len(first))[:, None]) @ data.log_likelihood


def _cell_scores(rules: Rules, situations: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
    """[nuisance, rule, cell, likelihood]: the log likelihood of the trials in each cell."""
    scores = rules.membership(situations).reshape(-1, len(situations)) @ log_likelihood
    return scores.reshape(len(log_likelihood), len(rules.terms), CELLS, -1)


def _predictive(scores: np.ndarray, families: np.ndarray, likelihoods: Likelihoods) -> tuple[np.ndarray, np.ndarray]:
    """The `predictive` and `squares` of hypotheses, from the posterior over each cell's likelihoods."""
    priors = likelihoods.priors[families][:, None]
    scores = np.where(priors > 0, scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True)) * priors
    weights /= weights.sum(axis=-1, keepdims=True)
    means = likelihoods.probabilities @ likelihoods.levels
    return np.tensordot(weights, likelihoods.probabilities, 1), weights @ means**2


def _form_priors(rules: Rules, data: SearchData) -> dict[int, float]:
    shapes, group = np.unique(rules.shapes, return_inverse=True)
    priors = np.bincount(group, np.exp(rules.log_prior))
    families = len(data.likelihoods.priors)
    priors *= data.nuisance_priors.sum() / priors.sum() / families
    return {
        form: prior
        for family in range(families)
        for form, prior in zip(_forms(shapes, family).tolist(), priors.tolist(), strict=True)
    }


def _observed(data: SearchData, whole: Posterior) -> list[tuple[bytes, int | None]]:
    """Each trial's situation, and its likeliest level by the best hypothesis. That is None if it shows nothing."""
    by_level = data.log_likelihood[whole.hypotheses.nuisances[0], :, : len(whole.levels)]
    levels = np.where(np.ptp(by_level, axis=1) > 0, by_level.argmax(axis=1), np.array(None)).tolist()
    return list(zip(map(np.ndarray.tobytes, data.situations), levels, strict=True))


def _candidate_cuts(data: SearchData, whole: Posterior) -> list[int]:
    """The change points to try, with 0 and the end.

    A candidate is a trial whose outcome differs from the previous one in the same situation or, if there is none, from
    the best rule's prediction.
    """
    best = whole.hypotheses.take(np.arange(1))
    expected = best.predictive[0, best.rules.cells(data.situations)[0], 1].argmax(axis=1)
    last_level: dict[bytes, int] = {}
    surprises = []
    for trial, (situation, level) in enumerate(_observed(data, whole)):
        if level is not None:
            if trial and level != last_level.get(situation, expected[trial]):
                surprises.append(trial)
            last_level[situation] = level
    earlier = surprises[:-LATEST_CUTS]
    stride = math.ceil(len(earlier) / EARLIER_CUTS) or 1
    return [0, *earlier[::stride], *surprises[-LATEST_CUTS:], len(expected)]


def _segment_evidence(data: SearchData, whole: Posterior, cuts: list[int]) -> np.ndarray:
    """[first cut, last cut]: the log evidence for the trials between them, under one mechanism."""
    shortest = single_terms(len(data.names)).take(slice(SHORTEST_RULES))
    rules = shortest.joined(whole.hypotheses.rules.take(slice(BEST_RULES)))
    _, distinct = np.unique(np.c_[rules.terms.reshape(len(rules.terms), -1), rules.is_table], axis=0, return_index=True)
    rules = rules.take(distinct)
    nuisances = list(dict.fromkeys(whole.hypotheses.nuisances.tolist()))[:2]
    priors = data.nuisance_priors[nuisances] / data.nuisance_priors[nuisances].sum()

    membership = rules.membership(data.situations)
    up_to_cut = np.array([membership[..., :cut] @ data.log_likelihood[nuisances, None, :cut] for cut in cuts])
    first, last = np.triu_indices(len(cuts), 1)
    log_joint = data.log_joint(up_to_cut[last] - up_to_cut[first], rules, priors)
    evidence = np.zeros((len(cuts), len(cuts)))
    evidence[first, last] = np.logaddexp.reduce(log_joint.reshape(len(first), -1), axis=1)
    return evidence


def _earliest_start(trials: list[tuple[bytes, int | None]], cut: int) -> int:
    """Move a change point back to just after the last trial that the trials after the cut contradict.

    The trials in between fit both the old rule and the new one. They may be the only data on their situations.
    """
    level_since = dict(trials[cut:])
    for n in reversed(range(max(0, cut - LOOK_BACK * (len(trials) - cut)), cut)):
        situation, level = trials[n]
        if level_since.get(situation, level) != level:
            return n + 1
    return cut
