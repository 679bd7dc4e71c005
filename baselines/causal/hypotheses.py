"""Hypotheses about what decides an outcome. Each cuts situations into cells, within which the outcome is alike."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import combinations

import numpy as np

from baselines.memo import Memo
from baselines.walking.observer import Situation

MOST_PARENTS = 4
MOST_SETS = 2000
LINK_ODDS = 0.25
"""The prior odds that a variable is a parent."""


class ParentSets:
    """Every small set of the `live` variables. A set's cells are the mixes of its variables' values.

    Cells are numbered through all the sets, so an array by cell holds each set's cells side by side.
    """

    def __init__(self, variables: Sequence[str], live: Collection[str], most_parents: int) -> None:
        self.variables = [name for name in variables if name in live]
        sizes = range(largest_set(len(variables), most_parents) + 1)
        self.sets = [frozenset(parents) for size in sizes for parents in combinations(self.variables, size)]
        self.members = np.array([[name in parents for name in self.variables] for parents in self.sets], int)
        """[set, variable]"""
        size = self.members.sum(axis=1)
        self.log_prior = size * math.log(LINK_ODDS) - math.log((LINK_ODDS**size).sum())
        self.cell_count = int((2**size).sum())
        self._first_cells = (2**size).cumsum() - 2**size
        self._place_values = self.members * 2 ** self.members.cumsum(axis=1) // 2
        self.cells = Memo(self._cells, most=4096)
        """For a situation, the cell of each set that it falls into."""

    def sum_over_cells(self, by_cell: np.ndarray) -> np.ndarray:
        """[..., cell] to [..., set]."""
        return np.add.reduceat(by_cell, self._first_cells, axis=-1)

    def exceptions_to(self, index: int) -> np.ndarray:
        """[set]: whether it is this set, or this set and one more variable."""
        extra = self.members - self.members[index]
        return (extra >= 0).all(axis=1) & (extra.sum(axis=1) <= 1)

    def _cells(self, situation: Situation) -> np.ndarray:
        return self._first_cells + self._place_values @ np.array([name in situation for name in self.variables], int)


def largest_set(variables: int, most_parents: int) -> int:
    """The most parents for which there are at most `MOST_SETS` sets."""
    sets = np.cumsum([math.comb(variables, size) for size in range(most_parents + 1)])
    return int((sets <= MOST_SETS).sum()) - 1
