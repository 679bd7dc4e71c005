"""The causal model's log: each use of an object, and the ticks with no use."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from baselines.walking.observer import Situation

# What the model keeps of each kind's uses.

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


# The rewards of the ticks in which nothing was used. They show what comes by chance, and what comes late.

LONGEST_LAG = 256
MOST_AMOUNTS = 64
"""Distinct rewards that are counted."""
DIGITS = 4
"""To which rewards are compared."""


class Ticks:
    def __init__(self) -> None:
        self.counts: Counter[float] = Counter()
        self.eventful = 0
        """How many had a reward."""
        self._tapes: list[list[float]] = []
        """For each episode of each body, every reward. That of a use is NaN."""
        self._open: dict[int, int] = {}
        """The tape that each body is on."""
        self._places: dict[int, tuple[int, int]] = {}
        """The tape and the tick of each trial, by its step."""

    def add(self, body: int, reward: float, trial: int | None) -> None:
        if body not in self._open:
            self._open[body] = len(self._tapes)
            self._tapes.append([])
        tape = self._tapes[self._open[body]]
        if trial is not None:
            self._places[trial] = self._open[body], len(tape)
            tape.append(math.nan)
            return
        if reward:
            reward = round(reward, DIGITS)
            self.eventful += 1
        if reward in self.counts or len(self.counts) < MOST_AMOUNTS:
            self.counts[reward] += 1
        if tape:  # Before the first use, nothing can be late.
            tape.append(reward)

    def end_episode(self, body: int | None = None) -> None:
        """Of one body, or all."""
        if body is None:
            self._open.clear()
        else:
            self._open.pop(body, None)

    def keep(self, trials: Collection[int], since: int) -> None:
        """Forgets the tapes that none of these is on, nor any trial from the step `since`."""
        self._places = {step: place for step, place in self._places.items() if step in trials or step >= since}
        needed = {*self._open.values(), *(tape for tape, _ in self._places.values())}
        self._tapes = [tape if n in needed else [] for n, tape in enumerate(self._tapes)]

    @property
    def has_events(self) -> bool:
        """Whether rewards come without a use, in fewer than half of the ticks. If in more, they are not modelled."""
        return 0 < self.eventful < self.counts[0.0]

    def chance(self, rewards: np.ndarray) -> np.ndarray:
        """That a tick brings each of these."""
        rewards = rewards.round(DIGITS)
        if not self.has_events:
            return (rewards == 0).astype(float)
        amounts = np.array(sorted(self.counts))
        counts = np.array([self.counts[amount] for amount in amounts.tolist()])
        place = amounts.searchsorted(rewards).clip(max=len(amounts) - 1)
        return np.where(amounts[place] == rewards, counts[place], 0.1) / counts.sum()

    def after(self, trials: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """[lag - 1, trial]: the rewards, which are NaN where there is none to read; and a number for each tick."""
        places = np.array([self._places[step] for step in trials])
        rewards = np.full((LONGEST_LAG, len(places)), math.nan)
        for n, (tape, tick) in enumerate(places.tolist()):
            later = self._tapes[tape][tick + 1 : tick + 1 + LONGEST_LAG]
            rewards[: len(later), n] = later
        return rewards, places @ (2**32, 1) + np.arange(1, LONGEST_LAG + 1)[:, None]

    def all_follow_uses(self, lags: Collection[int]) -> bool:
        """Whether each reward on the tapes came one of these numbers of ticks after a use."""
        for tape in self._tapes:
            uses = {tick for tick, reward in enumerate(tape) if math.isnan(reward)}
            rewarded = {tick for tick, reward in enumerate(tape) if reward} - uses
            if not rewarded <= {tick + lag for tick in uses for lag in lags}:
                return False
        return True

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": list(self.counts.items()),
            "eventful": self.eventful,
            "tapes": [[None if math.isnan(reward) else reward for reward in tape] for tape in self._tapes],
            "places": [(step, *place) for step, place in self._places.items()],
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.counts = Counter({float(amount): count for amount, count in stored["counts"]})
        self.eventful = stored["eventful"]
        self._tapes = [[math.nan if reward is None else reward for reward in tape] for tape in stored["tapes"]]
        self._places = {step: (tape, tick) for step, tape, tick in stored["places"]}
