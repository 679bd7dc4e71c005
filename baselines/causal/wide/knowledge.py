"""The causal model's knowledge, with the wide hypotheses. It keeps a little more, and is fitted only when asked."""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from typing import Any

from baselines.causal.kind import GROWTH, SURPRISE
from baselines.causal.knowledge import Knowledge
from baselines.causal.trials import LATE, MOST_TRIALS, Trial
from baselines.causal.wide.fitting import Fitter, lag_of
from baselines.causal.wide.kind import WideKind
from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.supply import Episodes, Supply
from baselines.causal.wide.ticks import Ticks
from baselines.walking.observer import WHO_ACTS, Observer, Situation, Step
from baselines.walking.records import Transitions
from berry_gym.tasks import PASSED

MOST_STATUSES = 256


class WideKnowledge(Knowledge):
    kinds: dict[str, WideKind]  # type: ignore[assignment]

    def __init__(self, observer: Observer, without: Collection[str]) -> None:
        super().__init__(observer, most_parents=0)
        self.kinds = {kind: WideKind(self.legend.timers) for kind in self.legend.kinds}
        self.ticks = Ticks()
        self.statuses: dict[Situation, None] = {}
        """Each that was seen, in order."""
        self.wires: dict[str, RuleMechanism] = {}
        self.met_with: dict[str, set[str]] = {kind: {kind} for kind in self.kinds}
        """For each kind, those that were used in an episode in which it was."""
        self.supply = Supply(self.legend.variables, without)
        self.removals: dict[str, RuleMechanism] = {}
        """For each kind whose objects go, in which situations a use removes one."""
        self.episodes = Episodes(observer)
        self.is_due = False
        """Whether it has learned enough to be fitted again."""
        self.awaits_late_rewards = False
        """If so, it is due again when an episode ends."""
        self._fitter = Fitter(self.legend, without)
        self._used: dict[int, set[str]] = {}
        self._eventful = 0
        self._current: WideKnowledge | None = None

    def learn_steps(self, steps: list[Step], transitions: Transitions) -> Collection[str]:
        """No forecast changes until `fit`."""
        self._current = None
        if self._items:  # Only plans over items and flags ask what is left.
            self._learn_supply(steps, transitions)
        for row, (step, body) in enumerate(zip(steps, transitions.bodies.tolist(), strict=True)):
            self.ticks.add(body, step.reward, self.steps + row + 1 if step.kind else None)
            if step.kind:
                self._meet(step, body)
            elif PASSED in step.following and PASSED not in step.status:
                self._add_leftover(step, transitions.observations[row])
            if step.terminated or transitions.truncated[row]:
                self.end_episode(body)
        self.is_due |= self.ticks.has_events and self.ticks.eventful >= GROWTH * self._eventful
        super().learn_steps(steps, transitions)
        return ()

    def end_episode(self, body: int | None = None) -> None:
        """Of one body, or all."""
        self.ticks.end_episode(body)
        if body is None:
            for sighting in self.episodes.end(self.episodes.of_body):
                self.supply.add_sighting(sighting)
        self.is_due |= self.awaits_late_rewards and self.ticks.has_events
        self.awaits_late_rewards = False
        self._used = {each: used for each, used in self._used.items() if body not in (None, each)}

    def fit(self) -> None:
        self.wires = self._fitter.fit(self.kinds, self.ticks, list(self.statuses), self.prize or 1.0)
        self.removals = self.supply.removals()
        self._price_timers()
        self._eventful = self.ticks.eventful
        self.is_due = False

    def current(self) -> WideKnowledge:
        """A copy that is fitted to the whole log. So asking it a question never changes how learning goes on."""
        if self._current is None:
            twin = copy(self)
            twin.kinds = {name: copy(kind) for name, kind in self.kinds.items()}
            twin.timers = {name: copy(timer) for name, timer in self.timers.items()}
            twin.fit()
            self._current = twin._current = twin
        return self._current

    def has_unexplained_rewards(self, since: int) -> bool:
        late = [kind.mechanisms[LATE] for kind in self.kinds.values() if LATE in kind.mechanisms]
        lags = [lag for lag in map(lag_of, late) if lag]
        return super().has_unexplained_rewards(since) and not (lags and self.ticks.all_follow_uses(lags))

    def _keep_trial(self, kind: str, trial: Trial) -> bool:
        if len(self.kinds[kind].trials) >= MOST_TRIALS:
            self.ticks.keep({each.step for model in self.kinds.values() for each in model.trials}, since=trial.step)
        return self.kinds[kind].add(trial)

    def _refit(self, due: set[str], has_grown: bool) -> set[str]:
        self.is_due = True
        return set()

    def _learn_supply(self, steps: list[Step], transitions: Transitions) -> None:
        removed = self.observer.removed(transitions)
        for step, kind in zip(steps, removed, strict=True):
            if step.kind:
                has_gone = kind == step.kind
                self.supply.add_use(step.kind, step.situation, has_gone)
                expected = self.removals[step.kind].mean(step.situation) if step.kind in self.removals else 0.0
                self.is_due |= abs(has_gone - expected) > 1 - SURPRISE
        for sighting in self.episodes.follow(transitions, removed):
            self.supply.add_sighting(sighting)

    def _meet(self, step: Step, body: int) -> None:
        used = self._used.setdefault(body, set())
        if step.kind and step.kind not in used:
            used.add(step.kind)
            for kind in used:
                self.met_with[kind] |= used
        for status in (step.status, step.after) if len(self.statuses) < MOST_STATUSES else ():
            self.statuses[status & self._variables - WHO_ACTS] = None

    def _add_leftover(self, step: Step, observation: Any) -> None:
        if kind := self.observer.underfoot(observation):
            situation = (self.observer.in_view(observation)[kind] | step.status) & self._variables
            self.kinds[kind].choices.append((situation, False))
            self.is_due = True

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "ticks": self.ticks.state_dict(),
            "statuses": list(self.statuses),
            "met_with": self.met_with,
            "supply": self.supply.state_dict(),
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.ticks.load_state_dict(stored["ticks"])
        self.statuses = dict.fromkeys(map(frozenset, stored["statuses"]))
        self.met_with = {kind: set(stored["met_with"][kind]) for kind in self.kinds}
        self.supply.load_state_dict(stored["supply"])
        super().load_state_dict(stored)
        self.is_due = True
        self.current()  # So that damage shows at once.
