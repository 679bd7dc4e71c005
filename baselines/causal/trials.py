"""What the model keeps of each kind's uses."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from baselines.walking.observer import Situation

MOST_TRIALS = 384
MOST_LEVELS = 7
"""Distinct rewards that are told apart. Any other counts as the nearest."""
REWARD = "reward"
"""The first outcome of a use. The others are whether each item comes or goes, and whether each timer starts."""
LATE = "reward_on_ticks"
"""The reward that comes some ticks after a use. Only the wide hypotheses have it."""


class Trial(NamedTuple):
    """One use of an object; or, as a *pass*, a step that left it alone."""

    situation: Situation
    reward: float
    changed: frozenset[str]
    step: int
    level: int = 0
    """Of the reward."""
    surprises: frozenset[str] = frozenset()
    """The outcomes that the model did not expect."""

    def value_of(self, outcome: str) -> float:
        return self.reward if outcome in (REWARD, LATE) else outcome in self.changed

    def level_of(self, outcome: str) -> int:
        return self.level if outcome == REWARD else outcome in self.changed


def level_of(reward: float, levels: list[float]) -> int:
    """A new reward is added to `levels`, while there is room."""
    if len(levels) < MOST_LEVELS and all(abs(level - reward) > 1e-6 for level in levels):
        levels.append(reward)
    return min(range(len(levels)), key=lambda n: abs(levels[n] - reward))


def worth_keeping(trials: list[Trial]) -> list[int]:
    """The places of three quarters of the trials: all but the old ones of the commonest situations.

    So the one bite that showed a poison is kept. The choice never looks at outcomes, and so leaves their odds fair.
    """
    later = Counter(trial.situation for trial in trials)
    repeats = []
    for trial in trials:
        later[trial.situation] -= 1
        repeats.append(later[trial.situation])
    most_repeated_first = sorted(range(len(trials)), key=lambda n: -repeats[n])
    return sorted(most_repeated_first[len(trials) // 4 :])
