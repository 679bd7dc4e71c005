"""What the causal model learns from each step, and what it then expects."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection
from dataclasses import astuple
from itertools import islice
from typing import Any, NamedTuple

from baselines.causal import planning
from baselines.causal.hypotheses import ParentSets
from baselines.causal.kind import Forecast, KindModel
from baselines.causal.trials import Trial
from baselines.walking.observer import Observer, Situation, Step
from baselines.walking.records import Transitions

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
        self.timers = {timer: planning.Timer() for timer in legend.timers}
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
            if step.status or step.following:
                self.live |= (step.status | step.following) & self._variables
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
            after = transitions.following[row, column]
            if 0 < after >= before:
                timer.full = float(after)
            elif after > 0:
                timer.drop = float(before - after)

    def _plan(self) -> None:
        items = [item for item in self._items if item in self.live]
        if items and len(self._items) <= planning.MOST_ITEMS:
            known = [kind for kind in self.kinds.values() if kind.fitted]
            self.item_values = planning.item_values(known, items, self.legend.contexts)

    def _price_timers(self) -> None:
        uses = list(islice(reversed(self.recent), PRICED))[::-1]
        for name, timer in self.timers.items():
            if uses and name in self.live:
                timer.gain = planning.timer_gain(name, uses, self.kinds, self.steps)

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
        self.timers = {name: planning.Timer(*stored["timers"][name]) for name in self.timers}
        self._plan()
