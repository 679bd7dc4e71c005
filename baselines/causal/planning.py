"""What items and timers are worth, by the model's own forecasts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np

from baselines.causal.kind import KindModel
from baselines.walking.observer import Situation

MOST_ITEMS = 10
"""With more, it makes no plan."""
ERRAND = 0.75
"""The discount in a plan for walking to one more object."""
PATIENCE = 0.95
"""The discount for a tick, in what a timer is worth."""


def item_values(kinds: Sequence[KindModel], items: Sequence[str], contexts: Sequence[str]) -> dict[Situation, float]:
    """For each set of these items, the reward that holding it opens the way to: value iteration.

    A use counts if it changes the items, or by what it pays more with them than without. Each kind is taken to be in
    the context of its last trial.
    """
    holdings = [frozenset(compress(items, held)) for held in product((0, 1), repeat=len(items))]
    number = {held: n for n, held in enumerate(holdings)}
    rewards = np.zeros((len(holdings), len(kinds)))
    leads_to = np.zeros(rewards.shape, int)
    for k, kind in enumerate(kinds):
        around = kind.trials[kind.fitted - 1].situation.intersection(contexts)
        for n, held in enumerate(holdings):
            use = kind.forecasts[around | held]
            leads_to[n, k] = number[held ^ use.changed.intersection(items)]
            rewards[n, k] = use.reward.mean - (max(kind.forecasts[around].reward.mean, 0) if leads_to[n, k] == n else 0)
    moves_on = leads_to != np.arange(len(holdings))[:, None]
    values = np.zeros(len(holdings))
    for _ in range(8 * (len(items) + 1)):
        values = (ERRAND * (rewards + moves_on * values[leads_to])).max(axis=1, initial=0)
    return dict(zip(holdings, values.tolist(), strict=True))


@dataclass
class Timer:
    """An observation shows the share of its time that a timer has left."""

    full: float = 0.0
    """The share that it shows when it starts."""
    drop: float = 0.0
    """The share that it loses in a tick."""
    gain: float = 0.0
    """The reward that it adds in a tick."""

    @property
    def duration(self) -> int | None:
        return round(self.full / self.drop) if self.drop > 0 else None

    def worth(self, left: Any) -> Any:
        """The discounted reward that starting it adds, when it has the share `left` still to run."""
        if self.drop <= 0:
            return 0.0 * left
        return self.gain * (PATIENCE ** (left / self.drop) - PATIENCE ** (self.full / self.drop)) / (1 - PATIENCE)


def timer_gain(timer: str, uses: Sequence[Any], kinds: Mapping[str, KindModel], now: int) -> float:
    """What these uses would have paid with the timer running, less without, for each step since the first."""

    def reward(kind: str, situation: Situation) -> float:
        return max(kinds[kind].forecasts[situation].reward.mean, 0.0)

    gains = [reward(use.kind, use.situation | {timer}) - reward(use.kind, use.situation - {timer}) for use in uses]
    return sum(gains) / (now - uses[0].step + 1)
