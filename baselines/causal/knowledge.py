"""What the causal model learns from each step, and what it then expects."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import compress, islice, product
from typing import Any, NamedTuple

import numpy as np

from baselines.causal.log import MOST_TRIALS, REWARD, Trial, level_of, worth_keeping
from baselines.causal.parent_sets import Mechanism, ParentSets, Prediction, find_start
from baselines.pickling import Memo
from baselines.walking.observer import Observer, Situation, Step
from baselines.walking.perception import Transitions

# All that the model knows of one kind of object: its trials, and a mechanism for each outcome that they have shown.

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
        self.forecasts = Memo(self._forecast, max_size=4096)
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


# What items and timers are worth, by the model's own forecasts.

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


MOST_RECENT = 2048
PASS_EVERY = 13
"""Steps. A prime, so that the sample takes in every body."""
PRICED = 64
"""Uses from which a timer's gain is judged."""


class RecentUse(NamedTuple):
    kind: str
    situation: Situation
    step: int


class Knowledge:
    def __init__(self, observer: Observer, most_parents: int) -> None:
        self.observer = observer
        self.legend = legend = observer.legend
        self.kinds = {kind: KindModel() for kind in legend.kinds}
        self.timers = {timer: Timer() for timer in legend.timers}
        self.item_values: dict[Situation, float] = {}
        self.recent: deque[RecentUse] = deque(maxlen=MOST_RECENT)
        self.steps = 0
        self.uses = 0
        self.live: Situation = frozenset()
        """The variables that have ever held. Only they are tried as parents."""
        self.prize = 0.0
        """The best reward so far."""
        self.last_idle_reward = 0
        """The last step in which a reward came though nothing was used, or 0."""
        self.last_shared = 0
        """The last step in which it heard of several bodies in one world, or 0."""
        self.has_copies = False
        """Whether each body is known to be in a world of its own, as in a vector env."""
        self._most_parents = most_parents
        self._variables = frozenset(legend.variables)
        self._items = legend.table.names("item", "flag")
        self._hypotheses = ParentSets(legend.variables, self.live, most_parents)

    def forecast(self, kind: str, situation: Situation) -> Forecast:
        return self.kinds[kind].forecasts[situation & self._variables]

    def has_unexplained_rewards(self, since: int) -> bool:
        """Whether rewards that no mechanism accounts for have come from this step on."""
        return self.last_idle_reward >= max(since, 1)

    def items_gain(self, situation: Situation, changed: frozenset[str]) -> float:
        """What this change of items adds, by the plan."""
        held = situation.intersection(self._items)
        return self.item_values.get(held ^ changed.intersection(self._items), 0.0) - self.item_values.get(held, 0.0)

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> Collection[str] | None:
        """Returns the kinds whose forecasts may have changed, or None for all."""
        live = self.live
        prize = self.prize
        uses = self.uses
        due = set()
        for row, step in enumerate(steps):
            self.steps += 1
            is_sampled = self.steps % PASS_EVERY == 0
            if step.status or step.next_status:
                self.live |= (step.status | step.next_status) & self._variables
                if self.timers and (step.changed or is_sampled or not all(t.drop for t in self.timers.values())):
                    self._watch_timers(transitions, row)
            if step.kind:
                due |= self._add_trial(step.kind, step)
                continue
            if step.reward:
                self.last_idle_reward = self.steps
            if is_sampled:
                self._add_passes(step, transitions.observations[row])
        if steps and transitions.bodies[-1] and not self.has_copies:
            self.last_shared = self.steps
        if self.live != live or self.prize != prize:
            due = set(self.kinds)
        if due:
            due = self._refit(due, has_grown=self.live != live)
        if self.timers and (due or self.uses // PRICED != uses // PRICED):
            self._price_timers()
        return None if due and self.item_values else due

    def _add_trial(self, kind: str, step: Step) -> set[str]:
        situation = step.situation & self._variables
        self.live |= situation
        self.recent.append(RecentUse(kind, situation, self.steps))
        self.uses += 1
        self.prize = max(self.prize, step.reward)
        return {kind} if self._keep_trial(kind, Trial(situation, step.reward, step.changed, self.steps)) else set()

    def _keep_trial(self, kind: str, trial: Trial) -> bool:
        """Returns whether the kind is due to be fitted again."""
        was_full = self.kinds[kind].make_room(self._hypotheses, self.prize or 1.0)
        return self.kinds[kind].add(trial) or was_full

    def _refit(self, due: set[str], has_grown: bool) -> set[str]:
        """Returns the kinds that it has fitted. `has_grown` says that more variables are live."""
        if has_grown:
            self._hypotheses = ParentSets(self.legend.variables, self.live, self._most_parents)
        for kind in due:
            self.kinds[kind].fit(self._hypotheses, self.prize or 1.0)
        self._plan()
        return due

    def _add_passes(self, step: Step, observation: Any) -> None:
        for kind, contexts in self.observer.in_view(observation).items():
            situation = (contexts | step.status) & self._variables
            self.kinds[kind].passes.append(Trial(situation, step.reward, step.changed, self.steps))
            self.live |= situation

    def _watch_timers(self, transitions: Transitions, row: int) -> None:
        for name, timer in self.timers.items():
            column = self.observer.columns[name]
            before = transitions.observations[row, column]
            after = transitions.next_observations[row, column]
            if 0 < after >= before:
                timer.full = float(after)
            elif after > 0:
                timer.drop = float(before - after)

    def _plan(self) -> None:
        items = [item for item in self._items if item in self.live]
        if items and len(self._items) <= MOST_ITEMS:
            known = [kind for kind in self.kinds.values() if kind.fitted]
            self.item_values = item_values(known, items, self.legend.contexts)

    def _price_timers(self) -> None:
        uses = list(islice(reversed(self.recent), PRICED))[::-1]
        for name, timer in self.timers.items():
            if uses and name in self.live:
                timer.gain = timer_gain(name, uses, self.kinds, self.steps)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "uses": self.uses,
            "live": self.live,
            "prize": self.prize,
            "last_idle_reward": self.last_idle_reward,
            "last_shared": self.last_shared,
            "kinds": {name: kind.state_dict() for name, kind in self.kinds.items()},
            "recent": list(self.recent),
            "timers": {name: astuple(timer) for name, timer in self.timers.items()},
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.steps = stored["steps"]
        self.uses = stored["uses"]
        self.live = frozenset(stored["live"])
        self.prize = stored["prize"]
        self.last_idle_reward = stored["last_idle_reward"]
        self.last_shared = stored["last_shared"]
        self._hypotheses = ParentSets(self.legend.variables, self.live, self._most_parents)
        for name, kind in self.kinds.items():
            kind.load_state_dict(stored["kinds"][name], self._hypotheses, self.prize or 1.0)
        self.recent.extend(RecentUse(kind, frozenset(situation), step) for kind, situation, step in stored["recent"])
        self.timers = {name: Timer(*stored["timers"][name]) for name in self.timers}
        self._plan()
