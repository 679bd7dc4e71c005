"""Hypotheses that are rules. A *term* is a conjunction of up to three literals, and a rule has one term or two.

A rule cuts situations into cells, as a set of parents does: where a term holds, and where none does. A *table* has a
cell for each mix of its two terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from baselines.causal.hypotheses import LINK_ODDS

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
