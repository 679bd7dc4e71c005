"""The search for the rule that decides an outcome: hypotheses, likelihoods and the posterior."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np

from baselines.causal.parent_sets import CONSTANT, LINK_ODDS
from baselines.walking.observer import Situation

# What may hold within one cell of a rule. A *law* gives the odds of the outcome's levels.
#
# As in `posterior.py` the outcome is constant or drawn, but here the odds are on a grid. So a trial may be uncertain,
# as one is whose reward came amid noise, or whose object a teacher might or might not have wanted.

SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""Of one level, in a law that draws between two."""
TILTS = (-2, -1, 0, 1, 2)
"""Of a law that draws from all the levels, towards the low ones or the high."""
PLAIN, WANTED_IS_BETTER, WANTED_IS_WORSE, MIXED = range(4)
"""The styles of a mechanism: which laws its cells have."""


class Laws(NamedTuple):
    levels: np.ndarray
    odds: np.ndarray
    """[law, whether a teacher would want the object, level]"""
    priors: np.ndarray
    """[style, law]"""

    def log_likelihood(self, likelihood: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """[case, trial, law], from that of each level, [case, trial, level], and each trial's chance to be wanted."""
        if_unwanted = likelihood @ self.odds[:, 0].T
        if_wanted = likelihood @ self.odds[:, 1].T
        return np.log((1 - wanted[:, None]) * if_unwanted + wanted[:, None] * if_wanted)


def laws_of(levels: np.ndarray, counts: np.ndarray, has_intent: bool) -> Laws:
    """`counts` is how often each level was seen. With `has_intent`, the level may go by what a teacher would want."""
    constant = np.eye(len(levels))
    drawn = [
        share * constant[one] + (1 - share) * constant[other]
        for one, other in combinations(np.argsort(-counts, kind="stable")[:3], 2)
        for share in SHARES
    ]
    if np.count_nonzero(counts) > 2:
        tilted = counts * np.exp(np.outer(TILTS, (levels - levels.mean()) / levels.std()))
        drawn += list(tilted / tilted.sum(axis=1, keepdims=True))
    odds = [(law, law) for law in (*constant, *drawn)]
    plain = [CONSTANT / len(levels)] * len(levels) + [(1 - CONSTANT) / len(drawn) for _ in drawn]
    if not has_intent or len(levels) == 1:
        return Laws(levels, np.array(odds), np.array([plain]) / sum(plain))

    pairs = list(permutations(range(len(levels)), 2))
    odds += [(constant[unwanted], constant[wanted]) for unwanted, wanted in pairs]
    is_better = np.array([levels[wanted] > levels[unwanted] for unwanted, wanted in pairs])
    priors = np.zeros((4, len(odds)))
    priors[PLAIN, : len(plain)] = plain
    priors[WANTED_IS_BETTER, len(plain) :] = is_better / is_better.sum()
    priors[WANTED_IS_WORSE, len(plain) :] = ~is_better / is_better.sum()
    priors[MIXED] = (0.5, 0.25, 0.25) @ priors[:MIXED]
    return Laws(levels, np.array(odds), priors)


# Hypotheses that are rules. A *term* is a conjunction of up to three literals, and a rule has one term or two.
#
# A rule cuts situations into cells, as a set of parents does: where a term holds, and where none does. A *table* has a
# cell for each mix of its two terms.

CELLS = 4
LONGEST_TERM = 3
MOST_FOR_MIXED_SIGNS = 16
"""With more variables, the literals of a longest term are all plain or all negated."""
FEW = 2
"""Among few variables, the odds that one is read are this over their number."""
ALTERNATIVES = 0.7
"""The share of its prior that a longest term with no negation cedes to the one with all."""
TWO_TERMS = 0.15
TABLE = 0.05
"""The prior chances of a rule with two terms, of which either will do; and of a table."""
ALWAYS, NEVER = -2, -1
"""Beside these, literal 2v is variable v, and 2v + 1 its negation."""


class Rules(NamedTuple):
    terms: np.ndarray
    """[rule, term, literal]"""
    is_table: np.ndarray
    log_prior: np.ndarray
    shapes: np.ndarray
    """A number that is the same for rules that differ only in their variables."""

    def take(self, index: np.ndarray | slice) -> Rules:
        return Rules._make(field[index] for field in self)

    def joined(self, others: Rules) -> Rules:
        return Rules._make(map(np.concatenate, zip(self, others, strict=True)))

    def cells(self, situations: np.ndarray) -> np.ndarray:
        """[rule, situation], from whether each variable holds, [situation, variable]."""
        literals = np.zeros((2 * situations.shape[1] + 2, len(situations)), bool)
        literals[0:ALWAYS:2] = situations.T
        literals[1:ALWAYS:2] = ~situations.T
        literals[ALWAYS] = True
        holds = literals[self.terms[..., 0]] & literals[self.terms[..., 1]] & literals[self.terms[..., 2]]
        first = holds[:, 0].view(np.int8)
        second = holds[:, 1].view(np.int8)
        return np.where(self.is_table[:, None], first + 2 * second, first | second)

    def reads(self, variables: int) -> np.ndarray:
        """[rule, variable]"""
        found = np.zeros((len(self.terms), variables + 1), bool)  # The last column takes ALWAYS and NEVER.
        np.put_along_axis(found, self.terms.reshape(len(found), -1) // 2, True, axis=1)
        return found[:, :variables]

    def sizes(self) -> np.ndarray:
        """The literals of each first term."""
        return (self.terms[:, 0] >= 0).sum(axis=1)

    def words(self, rule: int, names: Sequence[str]) -> list[str]:
        """What holds in each of the rule's cells."""
        first, second = (
            " and ".join("not " * (literal % 2) + names[literal // 2] for literal in term if literal >= 0)
            for term in self.terms[rule].tolist()
        )
        if self.is_table[rule]:
            return ["otherwise", f"only {first}", f"only {second}", f"both {first}, and {second}"]
        return ["otherwise", f"{first}, or {second}" if second else first] if first else ["", "anywhere"]


@cache
def single_terms(variables: int) -> Rules:
    """The shortest come first, and rule 0 reads nothing.

    A term's variables have the prior of a set of parents. How many are negated is then drawn evenly, and then which.
    """
    terms = []
    for size in range(min(LONGEST_TERM, variables) + 1):
        signs = list(product((0, 1), repeat=size))
        if size == 1:  # A negation makes the same two cells.
            signs = [(0,)]
        elif size == LONGEST_TERM and variables > MOST_FOR_MIXED_SIGNS:
            signs = [signs[0], signs[-1]]
        for chosen, negated in product(combinations(range(variables), size), signs):
            literals = [2 * variable + sign for variable, sign in zip(chosen, negated, strict=True)]
            terms.append([literals + [ALWAYS] * (LONGEST_TERM - size), [NEVER] * LONGEST_TERM])
    array = np.array(terms)
    sizes = (array[:, 0] >= 0).sum(axis=1)
    shapes = _shapes(array[:, 0])
    shapes_of_size = np.array([len(set(shapes[sizes == size])) for size in range(sizes.max() + 1)])
    odds = max(LINK_ODDS, FEW / max(variables, 1))
    of_size = np.array([math.comb(variables, size) * odds**size for size in range(len(shapes_of_size))])
    prior = (of_size / of_size.sum() / shapes_of_size)[sizes] / np.bincount(shapes)[shapes]
    prior *= _leaning(shapes)
    return Rules(array, np.zeros(len(array), bool), np.log((1 - TWO_TERMS - TABLE) * prior), shapes)


def two_terms(singles: Rules, leaders: np.ndarray) -> Rules:
    """Each of the `leaders` beside each of `singles`, which are all the terms of one or two literals."""
    log_prior = singles.log_prior - np.logaddexp.reduce(singles.log_prior)
    is_literal = singles.sizes() == 1
    is_leader = np.isin(np.arange(len(log_prior)), leaders)
    first, second = (grid.ravel() for grid in np.meshgrid(leaders, np.arange(len(log_prior))))
    is_new = ~is_leader[second] | (first < second)
    first, second = first[is_new], second[is_new]
    terms = np.stack([singles.terms[first, 0], singles.terms[second, 0]], axis=1)
    log_prior = math.log(2) + log_prior[first] + log_prior[second]

    def rules(terms: np.ndarray, log_prior: np.ndarray, is_table: bool) -> Rules:
        shapes = np.sort(_shapes(terms), axis=1) @ (16, 256) + 4096 * is_table
        return Rules(
            terms, np.full(len(terms), is_table), log_prior + math.log(TABLE if is_table else TWO_TERMS), shapes
        )

    # "a or b" is the term "not a and not b" already. A lone literal beside a longer term comes with either sign.
    literals = is_literal[first].astype(int) + is_literal[second]
    negated = terms[literals == 1] + np.where((terms[literals == 1, :, 1:2] < 0) & (terms[literals == 1] >= 0), 1, 0)
    either = rules(terms[literals < 2], (log_prior - math.log(2) * literals)[literals < 2], False)
    return either.joined(rules(negated, log_prior[literals == 1] - math.log(2), False)).joined(
        rules(terms, log_prior, True)
    )


def _leaning(shapes: np.ndarray) -> np.ndarray:
    """Three causes are more often alternatives than all needed. "a or b or c" is "not a and not b and not c"."""
    all_plain = 4 * LONGEST_TERM
    return 1 + ALTERNATIVES * ((shapes == all_plain + LONGEST_TERM).astype(float) - (shapes == all_plain))


def _shapes(terms: np.ndarray) -> np.ndarray:
    """From the size of each term, and how many of its literals are negated."""
    return 4 * (terms >= 0).sum(axis=-1) + ((terms >= 0) & (terms % 2 == 1)).sum(axis=-1)


# The one search: a posterior over what decides an outcome.
#
# A hypothesis is a rule, a style of laws for its cells, and a *case*: a lag after the use, or a rate of slips.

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
