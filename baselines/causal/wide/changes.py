"""Searches the trials since a mechanism last changed, and learns how often it does."""

from __future__ import annotations

import math

import numpy as np

from baselines.causal.change_points import CHANGE, best_partition
from baselines.causal.wide.rules import CELLS, single_terms
from baselines.causal.wide.search import Data, Found, log_evidence, search

HAZARDS = {CHANGE: 0.9, 0.01: 0.09, 0.1: 0.01}
"""The chances of a change at a trial that a mechanism may have, with their prior."""
LATEST_CUTS = 8
EARLIER_CUTS = 6
SHORTEST_RULES = 72
BEST_RULES = 24
"""Only these are tried on the segments."""
LOOK_BACK = 3
"""A change is dated back by at most so many times the trials since it showed."""


def search_since_change(data: Data, may_have_two_terms: bool) -> Found:
    whole = search(data, may_have_two_terms)
    cuts = _candidates(data, whole)
    if len(cuts) == 2:
        return whole
    evidence = _segment_evidence(data, whole, cuts)

    def partition(hazard: float) -> tuple[float, int, float]:
        """Its probability is h^changes (1 - h)^(trials - changes), times the evidence of its segments."""
        odds = hazard / (1 - hazard)
        score, last = best_partition(evidence, odds)
        return score - math.log(odds) + cuts[-1] * math.log1p(-hazard) + math.log(HAZARDS[hazard]), last, hazard

    _, last, hazard = max(map(partition, HAZARDS))
    if not last:
        return whole
    start = _earliest(_trials(data, whole), cuts[last])
    return search(data.since(start), may_have_two_terms)._replace(start=start, hazard=hazard)


def _trials(data: Data, whole: Found) -> list[tuple[bytes, int | None]]:
    """Each one's situation, and its likeliest level in the best case. That is None if it shows nothing."""
    by_level = data.log_likelihood[whole.hypotheses.cases[0], :, : len(whole.levels)]  # The first laws are constants.
    levels = np.where(np.ptp(by_level, axis=1) > 0, by_level.argmax(axis=1), np.array(None)).tolist()
    return list(zip(map(np.ndarray.tobytes, data.situations), levels, strict=True))


def _earliest(trials: list[tuple[bytes, int | None]], cut: int) -> int:
    """A change shows at the cut, but may have come as early as just after the last trial that later ones contradict.

    The trials between fit both rules, and may be all that there is of their situations.
    """
    since = dict(trials[cut:])
    for n in reversed(range(max(0, cut - LOOK_BACK * (len(trials) - cut)), cut)):
        situation, level = trials[n]
        if since.get(situation, level) != level:
            return n + 1
    return cut


def _candidates(data: Data, whole: Found) -> list[int]:
    """0, the end, and the trials that differ from the last in their situation, or else from the best rule."""
    best = whole.hypotheses.take(np.arange(1))
    expected = best.odds[0, best.rules.cells(data.situations)[0], 1].argmax(axis=1)
    last: dict[bytes, int] = {}
    turns = []
    for trial, (situation, level) in enumerate(_trials(data, whole)):
        if level is not None:
            if trial and level != last.get(situation, expected[trial]):
                turns.append(trial)
            last[situation] = level
    earlier = turns[:-LATEST_CUTS]
    spread = earlier[:: math.ceil(len(earlier) / EARLIER_CUTS) or 1]
    return [0, *spread, *turns[-LATEST_CUTS:], len(expected)]


def _segment_evidence(data: Data, whole: Found, cuts: list[int]) -> np.ndarray:
    """[first cut, last cut]: the log evidence for the trials between them, under one mechanism."""
    best = whole.hypotheses.take(np.arange(min(BEST_RULES, len(whole.hypotheses.cases))))
    rules = single_terms(len(data.names)).take(slice(SHORTEST_RULES)).joined(best.rules)
    _, distinct = np.unique(np.c_[rules.terms.reshape(len(rules.terms), -1), rules.is_table], axis=0, return_index=True)
    rules = rules.take(distinct)
    cases = list(dict.fromkeys(whole.hypotheses.cases.tolist()))[:2]

    is_in_cell = (rules.cells(data.situations)[:, None, :] == np.arange(CELLS)[:, None]).astype(float)
    up_to_cut = np.array([is_in_cell[..., :cut] @ data.log_likelihood[cases, None, :cut] for cut in cuts])
    first, last = np.triu_indices(len(cuts), 1)
    case_priors = data.case_priors[cases] / data.case_priors[cases].sum()
    log_priors = np.log(case_priors[:, None] / len(data.laws.priors)) + rules.log_prior
    log_joint = log_evidence(up_to_cut[last] - up_to_cut[first], data.laws) + log_priors[..., None]
    evidence = np.zeros((len(cuts), len(cuts)))
    evidence[first, last] = np.logaddexp.reduce(log_joint.reshape(len(first), -1), axis=1)
    return evidence
