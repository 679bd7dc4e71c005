"""The rule model: hypotheses that are rules, with lags, a teacher's intent, wires, and objects that run out."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from baselines.causal.log import LATE, MAX_TRIALS, Log, TickLog, Trial
from baselines.causal.rule_fitting import Fitter, RuleKind
from baselines.causal.rule_mechanisms import OutcomeSearch, RuleMechanism, settled
from baselines.causal.space import REFIT_GROWTH, SURPRISE, HypothesisSpace
from baselines.walking.observer import TEACHER_FLAGS, Observer, Situation, Step
from baselines.walking.perception import Transitions
from berry_gym import Legend
from berry_gym.tasks import PASSED
from berry_gym.types import Json

MAX_STATUSES = 256
MAX_COUNTED = 8
"""A kind with more objects in an episode is taken never to run out."""
ALL_BUT_CERTAIN = 0.9
"""A removal that is this probable counts as certain, and one that is this improbable as impossible."""

Stock = frozenset[tuple[str, int]]
"""For each kind that runs out, how many of its objects are left."""


class RuleSpace(HypothesisSpace):
    """Each hypothesis is a rule. A fit is costly, so learning only sets `is_due`, and its owner calls `fit`.

    `without` names the parts of `causal-planner` that are switched off.
    """

    MODELS_LATE_REWARDS = True
    MODELS_SAME_STEP = True

    kinds: dict[str, RuleKind]
    wires: dict[str, RuleMechanism]

    def __init__(self, legend: Legend, without: Collection[str] = ()) -> None:
        super().__init__(Log(Observer(legend, expects_noise=True)))
        self.kinds = {name: RuleKind(trials, legend.timers) for name, trials in self.log.trials.items()}
        self.ticks = TickLog()
        self.statuses: dict[Situation, None] = {}
        """Each status that was seen around a use, in order."""
        self.used_with: dict[str, set[str]] = {kind: {kind} for kind in self.kinds}
        """For each kind, the kinds that have been used in the same episode as it."""
        self.supply = Supply(legend.variables, without)
        self.depletion = DepletionTracker(self.log.observer)
        self.removals: dict[str, RuleMechanism] = {}
        """For each kind whose objects go, in which situations a use removes one."""
        self.is_due = False
        """Whether enough new data have come for another fit."""
        self.awaits_late_rewards = False
        """Whether to fit again at the end of the episode, when an experiment's late rewards have arrived."""
        self._fitter = Fitter(legend, without)
        self._used_in_episode: dict[int, set[str]] = {}
        self._rewarded_ticks_at_fit = 0
        self._current: Self | None = None

    def fit(self) -> None:
        self.wires = self._fitter.fit(self.kinds, self.ticks, list(self.statuses), self.log.max_reward or 1.0)
        self.removals = self.supply.removals()
        self._estimate_timer_gains()
        self._rewarded_ticks_at_fit = self.ticks.rewarded
        self.is_due = False

    def current(self) -> Self:
        """A copy that is fitted to the whole log. Queries use the copy, so they never affect learning."""
        if self._current is None:
            fitted = copy(self)
            fitted.kinds = {name: copy(kind) for name, kind in self.kinds.items()}
            fitted.timers = {name: copy(timer) for name, timer in self.timers.items()}
            fitted.fit()
            self._current = fitted._current = fitted
        return self._current

    def end_episode(self, body: int | None = None) -> None:
        """End the episode of one body, or of all."""
        self.ticks.end_episode(body)
        if body is None:
            self.supply.add_sightings(self.depletion.end(self.depletion.of_body))
            self._used_in_episode.clear()
        else:
            self._used_in_episode.pop(body, None)
        self.is_due |= self.awaits_late_rewards and self.ticks.has_rewards
        self.awaits_late_rewards = False

    def removal_probability(self, kind: str, situation: Situation) -> float:
        """The probability that the use removes the object.

        It is rounded near 0 and 1. Otherwise a large reward that only the prior allows would outweigh a small sure one.
        """
        probability = self.removals[kind].mean(situation) if kind in self.removals else 0.0
        return round(probability) if max(probability, 1 - probability) >= ALL_BUT_CERTAIN else probability

    def settle(self, situation: Situation, fixed: Collection[str]) -> Situation:
        return settled(situation - TEACHER_FLAGS, self.wires, fixed)

    def own_trials(self, kind: str, outcome: str) -> list[Trial]:
        """The agent's own trials, since a teacher's may be confounded. For `LATE`, each carries its late reward."""
        trials = [trial for trial in super().own_trials(kind, outcome) if not trial.situation & TEACHER_FLAGS]
        if outcome != LATE:
            return trials
        lag = self.kinds[kind].lag
        if not lag or not trials:
            raise ValueError(f"The agent knows of no lag after which use_{kind} brings a reward. Run it for longer.")
        later, _ = self.ticks.after(trials)
        with_rewards = zip(trials, later[lag - 1].tolist(), strict=True)
        return [trial._replace(reward=reward) for trial, reward in with_rewards if not math.isnan(reward)]

    def has_unexplained_rewards(self, since: int) -> bool:
        lags = [kind.lag for kind in self.kinds.values() if kind.lag]
        return super().has_unexplained_rewards(since) and not (lags and self.ticks.all_follow_uses(lags))

    def describe(self) -> list[str]:
        lines = []
        stock = dict(self.supply.stock(Depletion()))
        for kind in self.kinds:
            if kind in self.removals:
                count = f"; an episode has {stock[kind]}" if kind in stock else ""
                situations = [situation for situation, _ in self.supply.uses[kind]]
                lines += [f"use_{kind} removes the object{count}", *self.removals[kind].describe(situations, "goes")]
        for flag, wire in self.wires.items():
            lines += [f"{flag}, whatever is used", *wire.describe(list(self.statuses), "on")]
        return lines

    def state_dict(self) -> Json:
        return super().state_dict() | {
            "ticks": self.ticks.state_dict(),
            "statuses": list(self.statuses),
            "met_with": self.used_with,
            "supply": self.supply.state_dict(),
        }

    def load_state_dict(self, stored: Json) -> None:
        self.log.load_state_dict(stored)
        for name, kind in self.kinds.items():
            kind.load_state_dict(stored["kinds"][name])
        self.ticks.load_state_dict(stored["ticks"])
        self.statuses = dict.fromkeys(map(frozenset, stored["statuses"]))
        self.used_with = {kind: set(stored["met_with"][kind]) for kind in self.kinds}
        self.supply.load_state_dict(stored["supply"])
        self.is_due = True
        self.current()  # So that damage shows at once.

    def _update(
        self, steps: list[Step], transitions: Transitions, trials: list[tuple[str, Trial]], is_prior_new: bool
    ) -> Collection[str]:
        """Record the steps, and note whether a fit is due. No forecast changes until `fit`."""
        self._current = None
        if self.items_and_flags:  # Only plans over items and flags ask what is left.
            self._record_removals(steps, transitions)
        first_step = self.log.steps - len(steps) + 1
        for row, (step, body) in enumerate(zip(steps, transitions.bodies.tolist(), strict=True)):
            self.ticks.add(body, step.reward, first_step + row if step.kind else None)
            if step.kind:
                self._record_use(step.kind, step, body)
            elif PASSED in step.next_status and PASSED not in step.status:
                self._record_left_by_teacher(step, transitions.observations[row])
            if step.terminated or transitions.truncated[row]:
                self.end_episode(body)
        for kind, trial in trials:
            if len(self.log.trials[kind]) >= MAX_TRIALS:
                self.ticks.keep({each.step for kept in self.log.trials.values() for each in kept}, since=trial.step)
            self.is_due |= self.kinds[kind].add(trial)
        has_grown = self.ticks.has_rewards and self.ticks.rewarded >= REFIT_GROWTH * self._rewarded_ticks_at_fit
        self.is_due |= is_prior_new or has_grown
        return ()

    def _record_removals(self, steps: list[Step], transitions: Transitions) -> None:
        removed = self.log.observer.removed(transitions)
        for step, kind in zip(steps, removed, strict=True):
            if step.kind:
                has_gone = kind == step.kind
                self.supply.add_use(step.kind, step.situation, has_gone)
                expected = self.removals[step.kind].mean(step.situation) if step.kind in self.removals else 0.0
                self.is_due |= abs(has_gone - expected) > 1 - SURPRISE
        self.supply.add_sightings(self.depletion.follow(transitions, removed))

    def _record_use(self, kind: str, step: Step, body: int) -> None:
        used = self._used_in_episode.setdefault(body, set())
        if kind not in used:
            used.add(kind)
            for each in used:
                self.used_with[each] |= used
        if len(self.statuses) < MAX_STATUSES:
            for status in (step.status, step.status_after_use):
                self.statuses[(status & self.log.variables) - TEACHER_FLAGS] = None

    def _record_left_by_teacher(self, step: Step, observation: np.ndarray) -> None:
        if kind := self.log.observer.underfoot(observation):
            situation = (self.log.observer.in_view(observation)[kind] | step.status) & self.log.variables
            self.kinds[kind].choices.append((situation, False))
            self.is_due = True


class Sighting(NamedTuple):
    """When another object of a kind was next seen, after `gone` of them had been removed in an episode."""

    kind: str
    gone: int
    when: Literal["at_once", "later", "never"]


@dataclass
class SightingCounts:
    """The number of sightings with each `when`."""

    at_once: int = 0
    later: int = 0
    never: int = 0


@dataclass
class Depletion:
    """What one body has used up so far in its episode."""

    gone: Counter[str] = field(default_factory=Counter)
    missing: set[str] = field(default_factory=set)
    """The kinds of which it has seen no object since the last one went."""


class DepletionTracker:
    """Counts the objects that each body removes in its episode. A frozen agent needs this count too."""

    def __init__(self, observer: Observer) -> None:
        self.of_body: dict[int, Depletion] = defaultdict(Depletion)
        self._columns = observer.columns

    def follow(self, transitions: Transitions, removed: list[str | None]) -> list[Sighting]:
        """`removed` has, for each transition, the kind of the object that went, or None."""
        sightings = []
        for row, (body, kind) in enumerate(zip(transitions.bodies.tolist(), removed, strict=True)):
            depletion = self.of_body[body]
            if kind:
                depletion.gone[kind] += 1
                depletion.missing.add(kind)
            for missing in list(depletion.missing):
                if transitions.next_observations[row, self._columns[f"{missing}_seen"]] > 0:
                    depletion.missing.remove(missing)
                    gone = depletion.gone[missing]
                    sightings.append(Sighting(missing, gone, "at_once" if missing == kind else "later"))
            if transitions.terminated[row] or transitions.truncated[row]:
                sightings += self.end([body])
        return sightings

    def end(self, bodies: Collection[int]) -> list[Sighting]:
        ended = [self.of_body.pop(body) for body in list(bodies)]
        return [Sighting(kind, each.gone[kind], "never") for each in ended for kind in each.missing]


class Supply:
    """In which situations a use removes a kind's object, and how many of the kind an episode has.

    An observation shows only the nearest object of a kind. So the number is learned from whether another is seen after
    the first has gone, after the second, and so on.
    """

    def __init__(self, variables: Collection[str], without: Collection[str]) -> None:
        self.uses: dict[str, deque[tuple[Situation, bool]]] = {}
        """For each kind, its latest uses: the situation, and whether the object went."""
        self._counts: dict[str, list[SightingCounts]] = {}
        """For each kind, by the number of objects gone minus 1."""
        self._variables = [name for name in variables if name not in TEACHER_FLAGS]
        self._without = without
        self._fitted: dict[str, RuleMechanism] = {}

    def add_use(self, kind: str, situation: Situation, has_gone: bool) -> None:
        uses = self.uses.setdefault(kind, deque(maxlen=MAX_TRIALS))
        uses.append((situation.intersection(self._variables), has_gone))
        self._fitted.pop(kind, None)

    def add_sightings(self, sightings: list[Sighting]) -> None:
        for kind, gone, when in sightings:
            if gone <= MAX_COUNTED:
                counts = self._counts.setdefault(kind, [])
                counts += [SightingCounts() for _ in range(gone - len(counts))]
                vars(counts[gone - 1])[when] += 1

    def stock(self, depletion: Depletion) -> Stock:
        """The objects that a body has left. A kind runs out at the count after which another was usually not seen."""
        return frozenset(self._objects_left(depletion))

    def removals(self) -> dict[str, RuleMechanism]:
        """For each kind of which a use has removed an object, the mechanism that says when it does."""
        for kind, uses in self.uses.items():
            if kind not in self._fitted and any(has_gone for _, has_gone in uses):
                situations, outcomes = zip(*uses, strict=True)
                posterior = OutcomeSearch(situations, self._variables, self._without).binary(outcomes)
                self._fitted[kind] = RuleMechanism(posterior)
        return dict(self._fitted)

    def state_dict(self) -> Json:
        return {
            kind: {"uses": list(self.uses.get(kind, ())), "sightings": list(map(asdict, self._counts.get(kind, ())))}
            for kind in sorted({*self.uses, *self._counts})
        }

    def load_state_dict(self, stored: Json) -> None:
        for kind, record in stored.items():
            for situation, has_gone in record["uses"]:
                self.add_use(kind, frozenset(situation), has_gone)
            self._counts[kind] = [SightingCounts(**counts) for counts in record["sightings"]]

    def _objects_left(self, depletion: Depletion) -> Iterator[tuple[str, int]]:
        for kind, counts in self._counts.items():
            gone = depletion.gone[kind]
            if kind in depletion.missing and gone <= len(counts) and counts[gone - 1].never > counts[gone - 1].later:
                yield kind, 0
                continue
            for left, after in enumerate(counts[gone:], start=1):
                if after.never > after.at_once + after.later:
                    yield kind, left
                    break
