"""The rules that the rule model considers, and their prior.

A *literal* is a variable or its negation. A *term* is a conjunction of up to three literals, and a *rule* has one term
or two. A rule splits situations into two *cells*: those where a term holds, and those where none does. A *table* is a
rule with four cells, one for each combination of its two terms.

The prior favours short rules. It favours "a or b or c" over "a and b and c". `rule_mechanisms` also penalises a rule by
which something happens with no cause present.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from baselines.causal.space import PARENT_PENALTY
from baselines.walking.observer import Situation

CELLS = 4
MAX_LITERALS = 3
ALWAYS, NEVER = -2, -1
"""Two constant literals. Beside these, literal 2v is variable v, and 2v + 1 its negation."""

MAX_VARIABLES_FOR_MIXED_SIGNS = 16
"""With more variables, the literals of a longest term are all plain or all negated."""
EXPECTED_PARENTS = 2
"""Among few variables, this over their number takes the place of `PARENT_PENALTY`."""
DISJUNCTION_BIAS = 0.7
"""The share of its prior that "a and b and c" cedes to "a or b or c"."""
TWO_TERMS_PRIOR = 0.15
TABLE_PRIOR = 0.05
"""The prior probabilities of a rule with two terms, of which either will do; and of a table."""


class Rules(NamedTuple):
    """Each array has a row for each rule."""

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

    def membership(self, situations: np.ndarray) -> np.ndarray:
        """[rule, cell, situation]: 1 where the situation falls into the cell, and otherwise 0."""
        return (self.cells(situations)[:, None, :] == np.arange(CELLS)[:, None]).astype(float)

    def reads(self, variables: int) -> np.ndarray:
        """[rule, variable]: whether the rule has a literal of the variable."""
        reads = np.zeros((len(self.terms), variables + 1), bool)  # The last column takes ALWAYS and NEVER.
        np.put_along_axis(reads, self.terms.reshape(len(reads), -1) // 2, True, axis=1)
        return reads[:, :variables]

    def sizes(self) -> np.ndarray:
        """The number of literals in each first term."""
        return (self.terms[:, 0] >= 0).sum(axis=1)

    def describe(self, rule: int, names: Sequence[str]) -> list[str]:
        """What holds in each of the rule's cells."""

        def in_words(literal: int) -> str:
            return f"not {names[literal // 2]}" if literal % 2 else names[literal // 2]

        first, second = (" and ".join(map(in_words, term[term >= 0])) for term in self.terms[rule])
        if self.is_table[rule]:
            return ["otherwise", f"only {first}", f"only {second}", f"both {first}, and {second}"]
        if not first:
            return ["", "anywhere"]
        return ["otherwise", f"{first}, or {second}" if second else first]


@cache
def single_terms(variables: int) -> Rules:
    """Every rule of one term. The shortest come first, and rule 0 reads nothing.

    A term's variables have the prior of a set of parents. How many are negated is then drawn evenly, and then which.
    """
    terms = []
    for size in range(min(MAX_LITERALS, variables) + 1):
        signs = list(product((0, 1), repeat=size))
        if size == 1:  # A negation makes the same two cells.
            signs = [(0,)]
        elif size == MAX_LITERALS and variables > MAX_VARIABLES_FOR_MIXED_SIGNS:
            signs = [signs[0], signs[-1]]
        for chosen, negated in product(combinations(range(variables), size), signs):
            literals = [2 * variable + sign for variable, sign in zip(chosen, negated, strict=True)]
            terms.append([literals + [ALWAYS] * (MAX_LITERALS - size), [NEVER] * MAX_LITERALS])
    array = np.array(terms)
    sizes = (array[:, 0] >= 0).sum(axis=1)
    shapes = _shapes(array[:, 0])
    shapes_of_size = np.array([len(set(shapes[sizes == size])) for size in range(sizes.max() + 1)])
    penalty = max(PARENT_PENALTY, EXPECTED_PARENTS / max(variables, 1))
    size_prior = np.array([math.comb(variables, size) * penalty**size for size in range(len(shapes_of_size))])
    prior = (size_prior / size_prior.sum() / shapes_of_size)[sizes] / np.bincount(shapes)[shapes]
    # Three causes are more often alternatives than all needed. "a or b or c" is the term "not a and not b and not c".
    all_plain = 4 * MAX_LITERALS
    prior[shapes == all_plain] *= 1 - DISJUNCTION_BIAS
    prior[shapes == all_plain + MAX_LITERALS] *= 1 + DISJUNCTION_BIAS
    return Rules(array, np.zeros(len(array), bool), np.log((1 - TWO_TERMS_PRIOR - TABLE_PRIOR) * prior), shapes)


def as_array(situations: Sequence[Situation], names: Sequence[str]) -> np.ndarray:
    """[situation, variable]: whether it holds."""
    return np.array([[name in situation for name in names] for situation in situations], bool)


def two_terms(singles: Rules, first_terms: np.ndarray) -> Rules:
    """Each of `first_terms` beside each of `singles`, which are all the terms of one or two literals."""
    log_prior = singles.log_prior - np.logaddexp.reduce(singles.log_prior)
    first, second = (grid.ravel() for grid in np.meshgrid(first_terms, np.arange(len(log_prior))))
    is_new = ~np.isin(second, first_terms) | (first < second)
    first, second = first[is_new], second[is_new]
    terms = np.stack([singles.terms[first, 0], singles.terms[second, 0]], axis=1)
    log_prior = math.log(2) + log_prior[first] + log_prior[second]

    def rules(terms: np.ndarray, log_prior: np.ndarray, is_table: bool) -> Rules:
        shapes = np.sort(_shapes(terms), axis=1) @ (16, 256) + 4096 * is_table  # A term's own shape is below 16.
        log_prior = log_prior + math.log(TABLE_PRIOR if is_table else TWO_TERMS_PRIOR)
        return Rules(terms, np.full(len(terms), is_table), log_prior, shapes)

    # "a or b" is the term "not a and not b" already. A lone literal beside a longer term comes with either sign.
    is_lone = singles.sizes() == 1
    lone = is_lone[first].astype(int) + is_lone[second]
    with_one = terms[lone == 1]
    is_lone_literal = (with_one >= 0) & (with_one[:, :, 1:2] < 0)
    either = rules(terms[lone < 2], (log_prior - math.log(2) * lone)[lone < 2], is_table=False)
    negated = rules(with_one + is_lone_literal, log_prior[lone == 1] - math.log(2), is_table=False)
    return either.joined(negated).joined(rules(terms, log_prior, is_table=True))


def _shapes(terms: np.ndarray) -> np.ndarray:
    """A number for the size of each term, and for how many of its literals are negated."""
    return 4 * (terms >= 0).sum(axis=-1) + ((terms >= 0) & (terms % 2 == 1)).sum(axis=-1)
