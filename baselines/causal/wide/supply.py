"""Objects that go when they are used: in which situations, and how many of a kind an episode has.

An observation shows only the nearest object of a kind. So the number is learned from whether another is seen after
the first has gone, after the second, and so on.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from baselines.causal.trials import MOST_TRIALS
from baselines.causal.wide.mechanism import RuleMechanism
from baselines.causal.wide.outcomes import Outcomes
from baselines.walking.observer import WHO_ACTS, Observer, Situation
from baselines.walking.records import Transitions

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
            for seen in self._in_view(episode.missing, transitions.following[row]):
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
        self._variables = [name for name in variables if name not in WHO_ACTS]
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
