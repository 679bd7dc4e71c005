"""All that the model knows of one kind of object: its trials, and a mechanism for each outcome that they have shown."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from typing import Any, NamedTuple

from baselines.causal.hypotheses import ParentSets
from baselines.causal.mechanism import Mechanism, Prediction, find_start
from baselines.causal.trials import MOST_TRIALS, REWARD, Trial, level_of, worth_keeping
from baselines.memo import Memo
from baselines.walking.observer import Situation

MOST_PASSES = 512
SURPRISE = 0.15
"""A reward that was less probable is a surprise."""
GROWTH = 1.25
"""It is fitted again, surprise or none, when its trials have grown by this factor."""


class Forecast(NamedTuple):
    """Of one use."""

    reward: Prediction
    changed: frozenset[str] = frozenset()
    """The items and timers that are more likely to change than not."""


class KindModel:
    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.passes: deque[Trial] = deque(maxlen=MOST_PASSES)
        """A sample of the steps in which it was in view and nothing was used."""
        self.levels: list[float] = []
        self.fitted = 0
        """How many of the trials the mechanisms know."""
        self.mechanisms: dict[str, Mechanism] = {}
        self.forecasts = Memo(self._forecast, most=4096)
        self._prize = 1.0

    def add(self, trial: Trial) -> bool:
        """Returns whether the mechanisms are due to be fitted again."""
        expected = self.forecasts[trial.situation]
        known_levels = len(self.levels)
        level = level_of(trial.reward, self.levels)
        surprises = expected.changed ^ trial.changed
        is_off = self.fitted and abs(expected.reward.mean - trial.reward) > 0.01 * abs(trial.reward)
        if level >= known_levels or (is_off and self.mechanisms[REWARD].chance_of(level, trial.situation) < SURPRISE):
            surprises |= {REWARD}
        self.trials.append(trial._replace(level=level, surprises=surprises))
        start = self.start_of(REWARD)
        has_grown = len(self.trials) - start >= GROWTH * (self.fitted - start)
        return bool(surprises) or expected.reward.untested > 1e-3 or has_grown

    def make_room(self, hypotheses: ParentSets, prize: float) -> bool:
        """Returns whether it had to."""
        if len(self.trials) < MOST_TRIALS:
            return False
        kept = worth_keeping(self.trials)
        self.trials = [self.trials[n] for n in kept]
        for mechanism in self.mechanisms.values():
            mechanism.start = bisect_left(kept, mechanism.start)
        self.fit(hypotheses, prize)
        return True

    def fit(self, hypotheses: ParentSets, prize: float) -> None:
        outcomes = {REWARD, *self.mechanisms}.union(*(trial.changed for trial in self.trials)) if self.trials else ()
        starts = {
            each: find_start(each, self.trials, self.start_of(each), hypotheses, self.levels) for each in outcomes
        }
        self.fitted = len(self.trials)
        self._set_mechanisms(starts, hypotheses, prize)

    def start_of(self, outcome: str) -> int:
        return self.mechanisms[outcome].start if outcome in self.mechanisms else 0

    def since_change(self, outcome: str) -> list[Trial]:
        return self.trials[self.start_of(outcome) :]

    def _set_mechanisms(self, starts: dict[str, int], hypotheses: ParentSets, prize: float) -> None:
        trials = self.trials[: self.fitted]
        self.mechanisms = {
            each: Mechanism(each, trials, starts[each], hypotheses, self.levels, prize) for each in starts
        }
        self.forecasts.clear()
        self._prize = prize

    def _forecast(self, situation: Situation) -> Forecast:
        if not self.fitted:
            return Forecast(Prediction(0.0, informed=self._prize / 2, untested=1.0))
        predictions = {outcome: mechanism.predict(situation) for outcome, mechanism in self.mechanisms.items()}
        reward = predictions.pop(REWARD)
        return Forecast(reward, frozenset(outcome for outcome, each in predictions.items() if each.mean > 0.5))

    def state_dict(self) -> dict[str, Any]:
        return {
            "trials": self.trials,
            "fitted": self.fitted,
            "levels": self.levels,
            "starts": {outcome: self.start_of(outcome) for outcome in sorted(self.mechanisms)},
            "passes": [each[:4] for each in self.passes],
        }

    def load_state_dict(self, stored: dict[str, Any], hypotheses: ParentSets, prize: float) -> None:
        self._load_log(stored)
        self.levels = list(stored["levels"])
        self.fitted = stored["fitted"]
        self._set_mechanisms(stored["starts"] if self.fitted else {}, hypotheses, prize)

    def _load_log(self, stored: dict[str, Any]) -> None:
        self.trials = list(map(_trial, stored["trials"]))
        self.passes.extend(map(_trial, stored["passes"]))


def _trial(fields: list[Any]) -> Trial:
    return Trial._make(frozenset(field) if isinstance(field, list) else field for field in Trial(*fields))
