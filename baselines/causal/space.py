"""The interface of a hypothesis space, and the priors and formulas that both spaces share.

An *outcome* of using a kind is its reward, or the change of one variable. A *mechanism* is the posterior over what
decides one outcome. Each hypothesis splits situations into *cells*. The outcome has one distribution in each cell.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from itertools import islice
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from baselines.causal.log import Log, Trial
from baselines.pickling import Memo
from baselines.walking.observer import Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.types import Json

PARENT_PENALTY = 0.25
"""The factor by which each parent lowers a hypothesis' prior."""
CONSTANT_PRIOR = 0.8
"""The prior probability that a cell's outcome is always the same."""
CHANGE_PRIOR = 1e-3
"""The prior probability that a mechanism changes at a given trial."""
MAX_LEVELS = 7
"""The number of distinct rewards that are told apart. Any other counts as the nearest."""
EXCEPTION_WEIGHT = 0.05
"""The weight that an untested exception to the best hypothesis keeps, so that the agent tests it."""
SURPRISE = 0.15
"""An outcome whose predicted probability was below this is a surprise."""
REFIT_GROWTH = 1.25
"""A kind is fitted again, even without a surprise, when its trials have grown by this factor."""
TIMER_WINDOW = 64
"""The number of recent uses from which a timer's gain is estimated."""

_erfc = np.vectorize(math.erfc, otypes=[float])


class Prediction(NamedTuple):
    """The prediction of one outcome, averaged over the hypotheses."""

    mean: float
    """The mean reward, or the probability that an item changes or a timer starts."""
    informed: float = 0.0
    """E[max(m, 0)] for the true mean reward m: what an agent that knew m would expect to earn."""
    untested: float = 0.0
    """The total weight of the hypotheses under which this situation's cell has no trials."""
    noisy_trials: float = 0.0
    """The expected number of trials in this situation's cell, counting only cells with noisy rewards."""

    @property
    def value_of_a_trial(self) -> float:
        """The expected value of perfect information, E[max(m, 0)] - max(E[m], 0), times the share that a trial gives.

        m is the true mean reward. A constant reward is known after one trial. After n trials of a noisy one, the next
        moves its estimate by only 1 / sqrt(1 + n) of the deviation that is left, so a near-even gamble is not tried
        again and again.
        """
        return (self.informed - max(self.mean, 0)) / math.sqrt(1 + self.noisy_trials)


class Forecast(NamedTuple):
    """The predicted reward and changes of one use."""

    reward: Prediction
    changed: frozenset[str] = frozenset()
    """The items, flags and timers that are more likely to change than not."""


class Mechanism(Protocol):
    """The posterior over the causes of one outcome, since its last change point."""

    start: int
    """The index of the first trial since the mechanism last changed."""
    hazard: float
    """The learned probability of a change at a trial, or 0 if none was learned."""

    @property
    def parents(self) -> dict[str, float]:
        """The posterior probability that each variable is a parent."""

    @property
    def best_parents(self) -> Situation:
        """The parents by the most probable hypothesis."""

    def sure_parents(self) -> dict[str, float]:
        """The parents that enter the causal graph, with their probabilities."""


class KindModel(ABC):
    """The mechanisms of one kind of object: one for each outcome that its trials have shown."""

    def __init__(self, trials: list[Trial], timers: Collection[str]) -> None:
        self.trials = trials
        self.mechanisms: Mapping[str, Mechanism] = {}
        self.fitted = 0
        """The number of trials at the last fit."""
        self.lag: int | None = None
        """The ticks after which a use brings a late reward, if it is known to."""
        self.forecasts = Memo(self._forecast_or_prior, max_size=4096)
        self._timers = timers
        self._max_reward = 1.0

    @abstractmethod
    def add(self, trial: Trial) -> bool:
        """Append a trial to the log. Returns whether the mechanisms are due to be fitted again."""

    @abstractmethod
    def mean(self, outcome: str, situation: Situation, fixed: Collection[str]) -> float:
        """A use's mean reward, or the probability that it changes a variable. Variables in `fixed` do not change."""

    @abstractmethod
    def describe(self, outcome: str) -> list[str]:
        """A line for each cell of the outcome's mechanism."""

    @abstractmethod
    def state_dict(self) -> Json:
        """The state to save, apart from the log."""

    @abstractmethod
    def _forecast(self, situation: Situation) -> Forecast:
        """The forecast of a kind that has been fitted."""

    def start_of(self, outcome: str) -> int:
        return self.mechanisms[outcome].start if outcome in self.mechanisms else 0

    def since_change(self, outcome: str) -> list[Trial]:
        """The trials since the outcome's mechanism last changed."""
        return self.trials[self.start_of(outcome) :]

    def sure_parents(self, outcome: str) -> dict[str, float]:
        return self.mechanisms[outcome].sure_parents() if outcome in self.mechanisms else {}

    def _forecast_or_prior(self, situation: Situation) -> Forecast:
        if not self.fitted:
            return Forecast(Prediction(mean=0.0, informed=self._max_reward / 2, untested=1.0))
        return self._forecast(situation)


class HypothesisSpace(ABC):
    """Fits a `KindModel` for each kind to a log. The defaults suit a space with no wires, lags or teachers."""

    MODELS_LATE_REWARDS: ClassVar[bool] = False
    MODELS_SAME_STEP: ClassVar[bool] = False
    """Whether a hypothesis can say that one flag follows another within a step."""

    kinds: Mapping[str, KindModel]

    def __init__(self, log: Log) -> None:
        self.log = log
        self.legend = log.legend
        self.timers = log.timers
        self.items_and_flags = log.legend.table.names("item", "flag")
        self.wires: Mapping[str, Mechanism] = {}
        """The flags that follow from other variables whatever is used, parents first."""

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> Collection[str] | None:
        """Learn from one step of each body. Returns the kinds whose forecasts may have changed, or None for all."""
        log = self.log
        seen_variables, max_reward, uses = log.seen_variables, log.max_reward, log.uses
        trials = log.record(steps, transitions)
        is_prior_new = log.seen_variables != seen_variables or log.max_reward != max_reward
        refitted = self._update(steps, transitions, trials, is_prior_new)
        if self.timers and (refitted is None or refitted or log.uses // TIMER_WINDOW != uses // TIMER_WINDOW):
            self._estimate_timer_gains()
        return refitted

    @abstractmethod
    def _update(
        self, steps: list[Step], transitions: Transitions, trials: list[tuple[str, Trial]], is_prior_new: bool
    ) -> Collection[str] | None:
        """Add the `trials` of steps that the log has just recorded, and return what `learn_steps` does.

        `is_prior_new` says that a variable has held for the first time, or that the maximum reward has risen.
        """

    def current(self) -> Self:
        """The space that answers queries. A space that fits lazily returns an up-to-date copy."""
        return self

    def forecast(self, kind: str, situation: Situation) -> Forecast:
        return self.kinds[kind].forecasts[situation & self.log.variables]

    def items_gain(self, situation: Situation, changed: frozenset[str]) -> float:
        """The later reward that this change of items makes possible, or 0 if the space does not plan."""
        return 0.0

    def settle(self, situation: Situation, fixed: Collection[str]) -> Situation:
        """The situation with no teacher in it, and with each wire that is not `fixed` set by its rule."""
        return situation

    def own_trials(self, kind: str, outcome: str) -> list[Trial]:
        """The trials from which DoWhy may estimate an effect on the outcome."""
        return self.kinds[kind].since_change(outcome)

    def has_unexplained_rewards(self, since: int) -> bool:
        """Whether rewards that no mechanism accounts for have come from this step on."""
        return self.log.last_idle_reward >= max(since, 1)

    def describe(self) -> list[str]:
        """Lines for `explain` about anything learned apart from the kinds' mechanisms."""
        return []

    def state_dict(self) -> Json:
        stored = self.log.state_dict()
        for name, kind in self.kinds.items():
            stored["kinds"][name] |= kind.state_dict()
        return stored

    @abstractmethod
    def load_state_dict(self, stored: Json) -> None:
        """Load the log and all else that `state_dict` gave, and fit to it."""

    def _estimate_timer_gains(self) -> None:
        """A timer's gain is the predicted reward of the recent uses with it, minus that without it, per step."""
        uses = list(islice(reversed(self.log.recent), TIMER_WINDOW))[::-1]

        def reward(kind: str, situation: Situation) -> float:
            return max(self.kinds[kind].forecasts[situation].reward.mean, 0.0)

        for name, timer in self.timers.items():
            if uses and name in self.log.seen_variables:
                gains = [reward(kind, each | {name}) - reward(kind, each - {name}) for kind, each, _ in uses]
                timer.gain = sum(gains) / (self.log.steps - uses[0].step + 1)


def downstream(variable: str, wires: Mapping[str, Mechanism]) -> set[str]:
    """The variable, and every wire that it leads to."""
    children = [flag for flag, wire in wires.items() if variable in wire.best_parents]
    return {variable}.union(*(downstream(child, wires) for child in children))


def expected_positive_part(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """E[max(m, 0)] for a normal m: deviation φ(z) + mean Φ(z), with z = mean / deviation."""
    z = mean / deviation
    return deviation * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) + mean * _erfc(-z / math.sqrt(2)) / 2


def best_partition(log_evidence: np.ndarray, segment_penalty: float) -> tuple[float, int]:
    """The most probable way to cut trials into segments, by optimal partitioning (Jackson et al., 2005).

    Args:
        log_evidence: [i, j] is that of the trials from cut i up to cut j, under one mechanism.
        segment_penalty: The factor by which each segment lowers a partition's score.

    Returns:
        The partition's log score, and the cut at which its last segment starts.
    """
    best = [0.0]
    for end in range(1, len(log_evidence)):
        scores = [best[start] + math.log(segment_penalty) + log_evidence[start, end] for start in range(end)]
        best.append(max(scores))
    return best[-1], scores.index(best[-1])
