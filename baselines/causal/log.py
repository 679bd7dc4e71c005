"""The data that a causal model is fitted to: each use of an object, and the ticks with no use.

The log keeps 384 trials of each kind. When it is full, it drops the oldest trials of the commonest situations, whatever
their outcomes. Every 13th step that uses nothing is kept as a *control*, up to 512 for each kind in view. Controls give
the distribution of situations over which effects are averaged, and DoWhy's untreated rows.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from baselines.walking.observer import Observer, Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.types import Json

REWARD = "reward"
"""The first outcome of a use. The others are whether each item or flag changes, and whether each timer starts."""
LATE = "reward_on_ticks"
"""The reward that comes some ticks after a use. Only the rule model has this outcome."""

MAX_TRIALS = 384
MAX_CONTROLS = 512
"""The numbers of trials and of controls that are kept for each kind."""
CONTROL_EVERY = 13
"""The steps between two samples of controls. It is prime, so that every body gets sampled."""
MAX_RECENT_USES = 2048
MAX_LAG = 256
"""In ticks, from a use to its late reward."""
MAX_AMOUNTS = 64
"""The number of distinct rewards that are counted on ticks."""
DIGITS = 4
"""The decimals to which rewards are compared."""
TIMER_DISCOUNT = 0.95
"""The discount for a tick, in the value of a timer."""


class Trial(NamedTuple):
    """One use of an object. A *control* has the same fields, for a step that left the object alone."""

    situation: Situation
    reward: float
    changed: frozenset[str]
    """The items and flags that changed, and the timers that started."""
    step: int
    level: int = 0
    """The reward's index among the kind's distinct rewards. Only the parent-set model sets this and `surprises`."""
    surprises: frozenset[str] = frozenset()
    """The outcomes that the model did not expect."""

    def value_of(self, outcome: str) -> float:
        return self.reward if outcome in (REWARD, LATE) else outcome in self.changed

    def level_of(self, outcome: str) -> int:
        return self.level if outcome == REWARD else outcome in self.changed


class RecentUse(NamedTuple):
    kind: str
    situation: Situation
    step: int


@dataclass
class Timer:
    """What is known of a timer. An observation shows the share of its time that a timer has left."""

    full: float = 0.0
    """The observed value when the timer starts."""
    drop: float = 0.0
    """The fall of the observed value in one tick."""
    gain: float = 0.0
    """The reward that the running timer adds per tick."""

    @property
    def duration(self) -> int | None:
        return round(self.full / self.drop) if self.drop > 0 else None

    def value(self, left: float) -> float:
        """The discounted reward that starting the timer adds, when it has the share `left` still to run."""
        if self.drop <= 0:
            return 0.0
        added = TIMER_DISCOUNT ** (left / self.drop) - TIMER_DISCOUNT ** (self.full / self.drop)
        return self.gain * added / (1 - TIMER_DISCOUNT)


class Log:
    """The trials, controls and timers of one agent. Variables and kinds have the legend's names."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self.legend = legend = observer.legend
        self.variables = frozenset(legend.variables)
        self.trials: dict[str, list[Trial]] = {kind: [] for kind in legend.kinds}
        """The trials of each kind. The kind's model shares the list, so only change it in place."""
        self.controls: dict[str, deque[Trial]] = {kind: deque(maxlen=MAX_CONTROLS) for kind in legend.kinds}
        """By kind, a sample of the steps in which it was in view and nothing was used."""
        self.recent: deque[RecentUse] = deque(maxlen=MAX_RECENT_USES)
        self.timers = {timer: Timer() for timer in legend.timers}
        self.steps = 0
        self.uses = 0
        self.seen_variables: Situation = frozenset()
        """The variables that have ever held."""
        self.max_reward = 0.0
        """The highest reward of any use."""
        self.last_idle_reward = 0
        """The last step in which a reward came though nothing was used, or 0."""
        self.last_shared = 0
        """The last step in which several bodies were in one world, or 0."""
        self.has_copies = False
        """Whether each body is known to be in a world of its own, as in a vector env."""

    def record(self, steps: list[Step], transitions: Transitions) -> list[tuple[str, Trial]]:
        """Record one step of each body, and return the new trials with their kinds.

        The caller passes each trial to `KindModel.add`, which compares it with the forecast and then stores it.
        """
        trials = []
        for row, step in enumerate(steps):
            self.steps += 1
            is_sampled = self.steps % CONTROL_EVERY == 0
            if step.status or step.next_status:
                self.seen_variables |= (step.status | step.next_status) & self.variables
                if step.changed or is_sampled or not all(timer.drop for timer in self.timers.values()):
                    self._measure_timers(transitions, row)
            if step.kind:
                trials.append((step.kind, self._record_use(step.kind, step)))
                continue
            if step.reward:
                self.last_idle_reward = self.steps
            if is_sampled:
                self._record_controls(step, transitions.observations[row])
        if steps and transitions.bodies[-1] and not self.has_copies:
            self.last_shared = self.steps
        return trials

    def state_dict(self) -> Json:
        kinds = {
            kind: {"trials": [each[:4] for each in trials], "passes": [each[:4] for each in self.controls[kind]]}
            for kind, trials in self.trials.items()
        }
        return {
            "steps": self.steps,
            "uses": self.uses,
            "live": self.seen_variables,
            "prize": self.max_reward,
            "last_idle_reward": self.last_idle_reward,
            "last_shared": self.last_shared,
            "kinds": kinds,
            "recent": list(self.recent),
            "timers": {name: astuple(timer) for name, timer in self.timers.items()},
        }

    def load_state_dict(self, stored: Json) -> None:
        self.steps = stored["steps"]
        self.uses = stored["uses"]
        self.seen_variables = frozenset(stored["live"])
        self.max_reward = stored["prize"]
        self.last_idle_reward = stored["last_idle_reward"]
        self.last_shared = stored["last_shared"]
        for kind, trials in self.trials.items():
            trials[:] = map(_stored_trial, stored["kinds"][kind]["trials"])
            self.controls[kind].extend(map(_stored_trial, stored["kinds"][kind]["passes"]))
        self.recent.extend(RecentUse(kind, frozenset(situation), step) for kind, situation, step in stored["recent"])
        self.timers |= {name: Timer(*stored["timers"][name]) for name in self.timers}

    def _record_use(self, kind: str, step: Step) -> Trial:
        situation = step.situation & self.variables
        self.seen_variables |= situation
        self.recent.append(RecentUse(kind, situation, self.steps))
        self.uses += 1
        self.max_reward = max(self.max_reward, step.reward)
        return Trial(situation, step.reward, step.changed, self.steps)

    def _record_controls(self, step: Step, observation: np.ndarray) -> None:
        for kind, contexts in self.observer.in_view(observation).items():
            situation = (contexts | step.status) & self.variables
            self.controls[kind].append(Trial(situation, step.reward, step.changed, self.steps))
            self.seen_variables |= situation

    def _measure_timers(self, transitions: Transitions, row: int) -> None:
        for name, timer in self.timers.items():
            column = self.observer.columns[name]
            before = transitions.observations[row, column]
            after = transitions.next_observations[row, column]
            if after > 0 and after >= before:
                timer.full = float(after)
            elif after > 0:
                timer.drop = float(before - after)


class TickLog:
    """The rewards of the ticks in which nothing was used. They reveal chance rewards and delayed rewards."""

    def __init__(self) -> None:
        self.counts: Counter[float] = Counter()
        """The number of ticks with each reward."""
        self.rewarded = 0
        """The number of ticks with a reward other than 0."""
        self._episodes: list[list[float]] = []
        """For each episode of each body, every reward from its first use on. A tick with a use holds NaN."""
        self._episode_of: dict[int, int] = {}
        """The index of each body's running episode."""
        self._positions: dict[int, tuple[int, int]] = {}
        """The episode and the tick of each trial, by its step."""

    def add(self, body: int, reward: float, trial_step: int | None) -> None:
        """Record one tick. `trial_step` is the number of the step if it used something, and otherwise None."""
        if body not in self._episode_of:
            self._episode_of[body] = len(self._episodes)
            self._episodes.append([])
        episode = self._episodes[self._episode_of[body]]
        if trial_step is not None:
            self._positions[trial_step] = self._episode_of[body], len(episode)
            episode.append(math.nan)
            return
        if reward:
            reward = round(reward, DIGITS)
            self.rewarded += 1
        if reward in self.counts or len(self.counts) < MAX_AMOUNTS:
            self.counts[reward] += 1
        if episode:  # Before the first use, nothing can be late.
            episode.append(reward)

    def end_episode(self, body: int | None = None) -> None:
        """End the episode of one body, or of all."""
        if body is None:
            self._episode_of.clear()
        else:
            self._episode_of.pop(body, None)

    def keep(self, steps: Collection[int], since: int) -> None:
        """Drop each finished episode, unless it has a trial from one of these `steps` or from step `since` on."""
        self._positions = {step: at for step, at in self._positions.items() if step in steps or step >= since}
        needed = {*self._episode_of.values(), *(episode for episode, _ in self._positions.values())}
        self._episodes = [episode if n in needed else [] for n, episode in enumerate(self._episodes)]

    @property
    def has_rewards(self) -> bool:
        """Whether some ticks with no use are rewarded. False if half or more are, which the model does not cover."""
        return 0 < self.rewarded < self.counts[0.0]

    def probability(self, rewards: np.ndarray) -> np.ndarray:
        """The probability that a tick brings each of these rewards."""
        rewards = rewards.round(DIGITS)
        if not self.has_rewards:
            return (rewards == 0).astype(float)
        amounts = np.array(sorted(self.counts))
        counts = np.array([self.counts[amount] for amount in amounts.tolist()])
        index = amounts.searchsorted(rewards).clip(max=len(amounts) - 1)
        return np.where(amounts[index] == rewards, counts[index], 0.1) / counts.sum()

    def after(self, trials: Iterable[Trial]) -> tuple[np.ndarray, np.ndarray]:
        """The reward and a unique id of each tick after each trial, as two arrays [lag - 1, trial].

        The reward is NaN if that tick had a use, or came after the end of the episode.
        """
        positions = np.array([self._positions[trial.step] for trial in trials])
        rewards = np.full((MAX_LAG, len(positions)), math.nan)
        for n, (episode, tick) in enumerate(positions.tolist()):
            later = self._episodes[episode][tick + 1 : tick + 1 + MAX_LAG]
            rewards[: len(later), n] = later
        return rewards, positions @ (2**32, 1) + np.arange(1, MAX_LAG + 1)[:, None]

    def all_follow_uses(self, lags: Collection[int]) -> bool:
        """Whether each reward came one of these numbers of ticks after a use."""
        for episode in self._episodes:
            uses = {tick for tick, reward in enumerate(episode) if math.isnan(reward)}
            rewarded = {tick for tick, reward in enumerate(episode) if reward} - uses
            if not rewarded <= {tick + lag for tick in uses for lag in lags}:
                return False
        return True

    def state_dict(self) -> Json:
        return {
            "counts": list(self.counts.items()),
            "eventful": self.rewarded,
            "tapes": [[None if math.isnan(reward) else reward for reward in episode] for episode in self._episodes],
            "places": [(step, *position) for step, position in self._positions.items()],
        }

    def load_state_dict(self, stored: Json) -> None:
        self.counts = Counter({float(amount): count for amount, count in stored["counts"]})
        self.rewarded = stored["eventful"]
        self._episodes = [[math.nan if reward is None else reward for reward in each] for each in stored["tapes"]]
        self._positions = {step: (episode, tick) for step, episode, tick in stored["places"]}


def thin(trials: list[Trial]) -> list[int]:
    """Drop a quarter of the trials in place: the oldest of the commonest situations. Returns the indices that stay.

    Rare situations survive, such as the only trial that showed a poison. Outcomes are ignored, to avoid bias.
    """
    later = Counter(trial.situation for trial in trials)
    repeats = []
    for trial in trials:
        later[trial.situation] -= 1
        repeats.append(later[trial.situation])
    most_repeated_first = sorted(range(len(trials)), key=lambda n: -repeats[n])
    kept = sorted(most_repeated_first[len(trials) // 4 :])
    trials[:] = [trials[n] for n in kept]
    return kept


def ever_changed(trial_lists: Iterable[list[Trial]]) -> frozenset[str]:
    """The variables that any of these trials has changed."""
    return frozenset().union(*(trial.changed for trials in trial_lists for trial in trials))


def _stored_trial(fields: Sequence[object]) -> Trial:
    """A trial from its JSON fields, in which sets are lists. The fields that have defaults may be missing."""
    values = (frozenset(field) if isinstance(field, list) else field for field in fields)
    return Trial(*values)  # type: ignore[arg-type]
