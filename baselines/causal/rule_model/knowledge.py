"""The causal model's knowledge, with rules as its hypotheses."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from baselines.causal.knowledge import GROWTH, SURPRISE, Knowledge
from baselines.causal.log import LATE, MOST_TRIALS, Ticks, Trial
from baselines.causal.rule_model.fitting import Fitter, WideKind, lag_of
from baselines.causal.rule_model.outcomes import Outcomes, RuleMechanism
from baselines.walking.observer import TEACHER_FLAGS, Observer, Situation, Step
from baselines.walking.perception import Transitions
from berry_gym.tasks import PASSED

# Objects that go when they are used: in which situations, and how many of a kind an episode has.
#
# An observation shows only the nearest object of a kind. So the number is learned from whether another is seen after
# the first has gone, after the second, and so on.

MOST_COUNTED = 8
"""A kind with more objects in an episode is taken never to run out."""
ALL_BUT_CERTAIN = 0.9
"""A removal that is this probable counts as certain, and one that is this improbable as impossible."""
Stock = frozenset[tuple[str, int]]
"""For each kind that runs out, how many of its objects are left."""


@dataclass
class Sightings:
    """After an episode's n-th object of a kind has gone: in how many episodes another was seen, and when."""

    at_once: int = 0
    later: int = 0
    never: int = 0


class Sighting(NamedTuple):
    """One such case. `gone` is n."""

    kind: str
    gone: int
    when: Literal["at_once", "later", "never"]


@dataclass
class Episode:
    """What one body has used up so far."""

    gone: Counter[str] = field(default_factory=Counter)
    missing: set[str] = field(default_factory=set)
    """The kinds of which it has seen no object since the last one went."""


class Episodes:
    """Follows each body through its episode. A frozen agent does that too, and learns nothing from it."""

    def __init__(self, observer: Observer) -> None:
        self.of_body: dict[int, Episode] = defaultdict(Episode)
        self._observer = observer

    def follow(self, transitions: Transitions, removed: list[str | None]) -> list[Sighting]:
        """`removed` has, for each transition, the kind of the object that went, or None."""
        found = []
        for row, (body, kind) in enumerate(zip(transitions.bodies.tolist(), removed, strict=True)):
            episode = self.of_body[body]
            if kind:
                episode.gone[kind] += 1
                episode.missing.add(kind)
            for seen in self._in_view(episode.missing, transitions.next_observations[row]):
                episode.missing.remove(seen)
                found.append(Sighting(seen, episode.gone[seen], "at_once" if seen == kind else "later"))
            if transitions.terminated[row] or transitions.truncated[row]:
                found += self.end([body])
        return found

    def end(self, bodies: Collection[int]) -> list[Sighting]:
        ended = [self.of_body.pop(body) for body in list(bodies)]
        return [Sighting(kind, episode.gone[kind], "never") for episode in ended for kind in episode.missing]

    def _in_view(self, kinds: set[str], observation: np.ndarray) -> list[str]:
        return [kind for kind in kinds if observation[self._observer.columns[f"{kind}_seen"]] > 0]


class Supply:
    """What has been learned of each kind's objects."""

    def __init__(self, variables: Collection[str], without: Collection[str]) -> None:
        self.uses: dict[str, deque[tuple[Situation, bool]]] = {}
        """For each kind, its latest uses: the situation, and whether the object went."""
        self.sightings: dict[str, list[Sightings]] = {}
        """For each kind, by the number of objects gone, less 1."""
        self._variables = [name for name in variables if name not in TEACHER_FLAGS]
        self._without = without
        self._fitted: dict[str, RuleMechanism] = {}

    def add_use(self, kind: str, situation: Situation, has_gone: bool) -> None:
        self.uses.setdefault(kind, deque(maxlen=MOST_TRIALS)).append(
            (situation.intersection(self._variables), has_gone)
        )
        self._fitted.pop(kind, None)

    def add_sighting(self, sighting: Sighting) -> None:
        kind, gone, when = sighting
        if gone <= MOST_COUNTED:
            counts = self.sightings.setdefault(kind, [])
            counts += [Sightings() for _ in range(gone - len(counts))]
            vars(counts[gone - 1])[when] += 1

    def stock(self, episode: Episode) -> Stock:
        """A kind runs out where it is more probable than not that no other object will be seen."""
        return frozenset(self._objects_left(episode))

    def removals(self) -> dict[str, RuleMechanism]:
        """For each kind of which a use has removed an object, the mechanism that says when it does."""
        for kind, uses in self.uses.items():
            if kind not in self._fitted and any(has_gone for _, has_gone in uses):
                situations, outcomes = zip(*uses, strict=True)
                found = Outcomes(situations, self._variables, None, self._without).of_truth(outcomes)
                self._fitted[kind] = RuleMechanism(found)
        return dict(self._fitted)

    def _objects_left(self, episode: Episode) -> Iterator[tuple[str, int]]:
        for kind, counts in self.sightings.items():
            gone = episode.gone[kind]
            if kind in episode.missing and gone <= len(counts) and counts[gone - 1].never > counts[gone - 1].later:
                yield kind, 0
                continue
            for left, after in enumerate(counts[gone:], start=1):
                if after.never > after.at_once + after.later:
                    yield kind, left
                    break

    def state_dict(self) -> dict[str, Any]:
        return {
            kind: {
                "uses": list(self.uses.get(kind, ())),
                "sightings": list(map(asdict, self.sightings.get(kind, ()))),
            }
            for kind in sorted({*self.uses, *self.sightings})
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for kind, known in stored.items():
            for situation, has_gone in known["uses"]:
                self.add_use(kind, frozenset(situation), has_gone)
            self.sightings[kind] = [Sightings(**counts) for counts in known["sightings"]]


def chance_of_removal(mechanism: RuleMechanism | None, situation: Situation) -> float:
    """Rounded where it is all but certain. Else the prior's doubt of a great reward would outweigh a small sure one."""
    chance = mechanism.mean(situation) if mechanism else 0.0
    return round(chance) if max(chance, 1 - chance) >= ALL_BUT_CERTAIN else chance


# The causal model's knowledge, with the wide hypotheses. It keeps a little more, and is fitted only when asked.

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
            elif PASSED in step.next_status and PASSED not in step.status:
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
        for status in (step.status, step.status_after_use) if len(self.statuses) < MOST_STATUSES else ():
            self.statuses[status & self._variables - TEACHER_FLAGS] = None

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
