"""All that the wide model knows of one kind, and what it expects of a use."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from baselines.causal.information import expected_positive_part
from baselines.causal.kind import GROWTH, SURPRISE, Forecast, KindModel
from baselines.causal.mechanism import LEAST_DOUBT, Prediction
from baselines.causal.trials import LATE, MOST_TRIALS, REWARD, Trial, worth_keeping
from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.same_step import settled
from baselines.causal.wide.search import NEXT
from baselines.memo import Memo
from baselines.walking.observer import WHO_ACTS, Situation
from berry_gym.tasks import GUIDED, PASSED

LEAST_CHANCE = 0.005
"""A less probable way for a use to turn out is left out of plans."""


class WideKind(KindModel):
    mechanisms: dict[str, Any]
    """`RuleMechanism`s: of variables, in the order in which they follow; of the reward; and of a late reward."""

    def __init__(self, timers: Collection[str]) -> None:
        super().__init__()
        self.choices: deque[tuple[Situation, bool]] = deque(maxlen=MOST_TRIALS)
        """Of teachers: whether they wanted an object."""
        self.intent: RuleMechanism | None = None
        """What decides that, as far as it shows. None if no teacher has left one."""
        self.unfitted = 0
        self._timers = timers
        self.believe({}, {}, 1.0)

    def add(self, trial: Trial) -> bool:
        """Returns whether the mechanisms are due to be fitted again."""
        if len(self.trials) >= MOST_TRIALS:
            self.trials = [self.trials[n] for n in worth_keeping(self.trials)]
        self.trials.append(trial)
        self.unfitted += 1
        if GUIDED in trial.situation:
            self.choices.append((trial.situation, True))
        if self.unfitted >= (GROWTH - 1) * (self.fitted - self.start_of(REWARD)):
            return True
        reward = self.mechanisms[REWARD]
        odds = reward.odds(trial.situation, self.wanted(trial.situation))
        is_surprise = odds @ np.isclose(reward.levels, trial.reward, atol=1e-3) < SURPRISE
        is_surprise |= self.changes[trial.situation].get(trial.changed, 0) < SURPRISE
        return bool(is_surprise or self.forecasts[trial.situation].reward.untested)

    def believe(self, mechanisms: dict[str, RuleMechanism], wires: Mapping[str, RuleMechanism], prize: float) -> None:
        """The mechanisms know all its trials."""
        self.mechanisms = mechanisms
        self.fitted = len(self.trials)
        self.unfitted = 0
        self.forecasts = Memo(self._forecast, most=4096)
        self.changes = Memo(self.ways, most=4096)
        self._wires = wires
        self._prize = prize
        self._tried: dict[Situation, list[Situation]] = defaultdict(list)
        for trial in self.since_change(REWARD):
            self._tried[trial.situation & self._reward_parents()].append(trial.situation - WHO_ACTS)

    def wanted(self, situation: Situation) -> float:
        """The chance that a teacher would want the object. It is known of one that a teacher has used or left."""
        if self.intent is None or GUIDED in situation:
            return 1.0
        return 0.0 if PASSED in situation else self.intent.mean(situation)

    def ways(self, situation: Situation, held: Collection[str] = ()) -> dict[frozenset[str], float]:
        """The chance of each set of items and flags that a use may change, and timers that it may start."""
        wanted = self.wanted(situation)
        branches: list[tuple[frozenset[str], float]] = [(frozenset(), 1.0)]
        for name, mechanism in self.mechanisms.items():
            if name in (REWARD, LATE) or name in held:
                continue
            grown = []
            for changed, chance in branches:
                on = mechanism.mean(situation.union(NEXT + each for each in situation ^ changed), wanted)
                turns = 1 - on if name in situation and name not in self._timers else on
                grown += [(changed | {name}, chance * turns), (changed, chance * (1 - turns))]
            least = min(LEAST_CHANCE, max(chance for _, chance in grown))
            branches = [branch for branch in grown if branch[1] >= least]
        total = sum(chance for _, chance in branches)
        ways: dict[frozenset[str], float] = defaultdict(float)
        for changed, chance in branches:
            after = situation ^ changed
            ways[situation ^ settled(after, self._wires, held) if changed else changed] += chance / total
        return dict(ways)

    def likely_changes(self, situation: Situation, least: float) -> frozenset[str]:
        ways = self.changes[situation]
        chances = {name: sum(ways[way] for way in ways if name in way) for name in frozenset().union(*ways)}
        return frozenset(name for name, chance in chances.items() if chance > least)

    def _forecast(self, situation: Situation) -> Forecast:
        if not self.fitted:
            return super()._forecast(situation)
        wanted = self.wanted(situation)
        rewards = [self.mechanisms[outcome] for outcome in (REWARD, LATE) if outcome in self.mechanisms]
        mean = sum(each.mean(situation, wanted) for each in rewards)
        variance = sum(each.variance(situation, wanted) for each in rewards)
        informed = float(expected_positive_part(np.array(mean), np.sqrt(variance + 1e-24)))
        alike = self._tried.get(situation & self._reward_parents(), [])
        untested = LEAST_DOUBT * _is_exception(situation - WHO_ACTS, alike)
        reward = Prediction(mean, informed + untested * self._prize / 2, untested, 0 if untested else len(alike))
        return Forecast(reward, self.likely_changes(situation, 0.5))

    def _reward_parents(self) -> Situation:
        rewards = (self.mechanisms[outcome] for outcome in (REWARD, LATE) if outcome in self.mechanisms)
        return frozenset().union(*(each.best_parents for each in rewards))

    def state_dict(self) -> dict[str, Any]:
        return {
            "trials": [trial[:4] for trial in self.trials],
            "passes": [each[:4] for each in self.passes],
            "choices": list(self.choices),
        }

    def load_state_dict(self, stored: dict[str, Any], *_: Any) -> None:
        self._load_log(stored)
        self.choices.extend((frozenset(situation), bool(wanted)) for situation, wanted in stored["choices"])


def _is_exception(situation: Situation, alike: list[Situation]) -> bool:
    """Whether some variable has a value that it had in none of these trials."""
    return not alike or not frozenset.intersection(*alike) <= situation <= frozenset.union(*alike)
