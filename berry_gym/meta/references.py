"""The exact scores of four ideal observers. Each knows the split's draws, and answers as Bayes' rule says is best.

They differ only in their trials. None learns from an answer's pay, so their scores hold for any number of questions.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache

import numpy as np

from berry_gym.meta.families import WATCH, Family
from berry_gym.validation import unknown

NAMES = ("endless_watching", "random_trials", "best_fixed_plan", "bayes")


class References(Mapping[str, float]):
    """Exact scores by name: `env.unwrapped.references`. Each is computed at its first use.

    - `endless_watching` runs no experiment, and is told the exact distribution of what can be watched.
    - `random_trials` draws each trial's action evenly.
    - `best_fixed_plan` has the best trials that do not depend on each other's outcomes.
    - `bayes` chooses each trial by the outcomes so far. No agent has a higher expected score.
    """

    def __init__(self, family: Family, split: str, trials: int, watched: int) -> None:
        self._arguments = family, split, trials, watched

    def __getitem__(self, name: str) -> float:
        if name not in NAMES:
            raise KeyError(unknown("reference", name, NAMES))
        return float(getattr(_solver(*self._arguments), name))

    def __iter__(self) -> Iterator[str]:
        return iter(NAMES)

    def __len__(self) -> int:
        return len(NAMES)

    def __repr__(self) -> str:
        return repr(dict(self))


class Solver:
    """Backward induction over beliefs. A belief is the likelihood of the trials so far, under each draw of the split.

    Values are not normalised: that of a belief is the expected score after it, times the belief's probability.
    So the value of an action is a plain sum over its outcomes.
    """

    def __init__(self, family: Family, split: str, trials: int, watched: int) -> None:
        probabilities = family.probabilities[family.members(split)].transpose(1, 2, 0)
        stakes = family.stakes(split)
        self._gains = stakes / stakes.size
        self._watching = probabilities[WATCH]
        self._likelihoods = [probabilities[[WATCH]] if trial < watched else probabilities for trial in range(trials)]
        """For each trial, [action, outcome, draw]."""

    @cached_property
    def endless_watching(self) -> float:
        _, groups = np.unique(self._watching.T.round(12), axis=0, return_inverse=True)
        return self._value(np.eye(groups.max() + 1)[groups].T).sum()

    @cached_property
    def random_trials(self) -> float:
        children, values = self.tree
        for following in reversed(children):
            values = values.mean(axis=1)[following].sum(axis=2)
        return values.mean()

    @cached_property
    def bayes(self) -> float:
        return self.action_values[0].max()

    @cached_property
    def best_fixed_plan(self) -> float:
        return self.best_plan[0]

    @cached_property
    def action_values(self) -> list[np.ndarray]:
        """For each trial, [belief, action]: the value of that action, if the best ones follow it."""
        children, last = self.tree
        values = [last]
        for following in reversed(children):
            values.insert(0, values[0].max(axis=1)[following].sum(axis=2))
        return values

    @cached_property
    def best_plan(self) -> tuple[float, list[int]]:
        """The best fixed plan's score, and its actions. Their order does not matter, so only sorted ones are tried."""
        children, last = self.tree
        plans = np.zeros((1, 0), int)
        beliefs = np.zeros((1, 1), np.int32)  # [plan, sequence of outcomes]
        for following in children:
            is_sorted = np.arange(following.shape[1]) >= plans.max(axis=1, initial=0)[:, None]
            extended, actions = np.nonzero(is_sorted)
            plans = np.column_stack([plans[extended], actions])
            beliefs = following[beliefs[extended], actions[:, None]].reshape(len(plans), -1)
        scores = np.column_stack([values[beliefs].sum(axis=1) for values in last.T.copy()])
        plan, action = np.unravel_index(scores.argmax(), scores.shape)
        return scores.max(), [*plans[plan].tolist(), int(action)]

    @cached_property
    def tree(self) -> tuple[list[np.ndarray], np.ndarray]:
        """For each trial but the last, the next belief's number by [belief, action, outcome]; and the last's values.

        Many sequences of trials give one belief, and merging those is what makes this quick.
        """
        beliefs = np.ones((1, len(self._gains)))
        children = []
        for likelihoods in self._likelihoods[:-1]:
            numbers: dict[bytes, int] = {}
            following = np.empty((len(beliefs), *likelihoods.shape[:2]), np.int32)
            for action, outcome in np.ndindex(likelihoods.shape[:2]):
                rows = np.multiply(beliefs, likelihoods[action, outcome], order="C")
                keys = rows.view(f"V{rows[0].nbytes}").ravel().tolist()
                following[:, action, outcome] = [numbers.setdefault(key, len(numbers)) for key in keys]
            beliefs = np.frombuffer(b"".join(numbers)).reshape(len(numbers), -1)
            children.append(following)
        last = [
            sum(self._value(beliefs, each) for each in outcomes if each.any()) for outcomes in self._likelihoods[-1]
        ]
        return children, np.column_stack(last)

    def _value(self, beliefs: np.ndarray, likelihood: np.ndarray | float = 1.0) -> np.ndarray:
        """The value of the best answers at each belief, after one more outcome with this `likelihood`."""
        return np.abs(beliefs @ (self._gains.T * likelihood).T).sum(axis=1)


_solver = lru_cache(maxsize=8)(Solver)
