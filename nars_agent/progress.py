"""An agent's goals in play: which to state, which a step met, and what suggests that one is mistaken."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any

from berry_gym import Scene, Sighting
from berry_gym.spelling import unknown
from nars_agent.goals import GOT_REWARD, NO_GOAL, Goal, Test
from nars_agent.perception import Perception
from nars_agent.perceptions.body import Body
from nars_agent.perceptions.objects import OneAtATime
from nars_agent.perceptions.panorama import Panorama
from nars_agent.perceptions.tracking import TrackedScene

_LONG_RUN = 500  # Steps. In fewer, it is no surprise that nothing was achieved.


class GoalWarning(UserWarning):
    """A goal that may be mistaken."""


@dataclass(frozen=True, slots=True)
class _CheckedScene(TrackedScene):
    """For a goal's test, which would be false for ever if it asked for something that the world lacks."""

    check: Any = field(default=None, repr=False, compare=False)

    def holds(self, item: str) -> bool:
        self.check("item", item)
        return Scene.holds(self, item)

    def nearest(self, kind: str) -> Sighting | None:
        self.check("kind", kind)
        return Scene.nearest(self, kind)


class Progress:
    def __init__(self, goals: Sequence[Goal], seeing: Perception) -> None:
        self._goals = goals
        self._body: Body | None = seeing.body if isinstance(seeing, OneAtATime | Panorama) else None
        self._steps = 0
        self._losses = 0
        self.achievements: Counter[str] = Counter()

    def stated(self, achieved: Collection[str]) -> tuple[str, ...]:
        """The first goal that the episode has not achieved, and those that repeat."""
        waiting = [goal.term for goal in self._goals if not goal.repeats and goal.term not in achieved]
        repeating = [goal.term for goal in self._goals if goal.repeats]
        return (*waiting[:1], *repeating) or (self._goals[-1].term,)

    def achieved(self, before: Any, action: int, reward: float, after: Any) -> list[str]:
        terms = [goal.term for goal in self._goals if self._test(goal, goal.achieved, before, action, reward, after)]
        self.achievements.update(terms)
        self._steps += 1
        self._losses += reward < 0
        return terms

    def failed(self, before: Any, action: int, reward: float, after: Any) -> list[str]:
        return [g.term for g in self._goals if g.failed and self._test(g, g.failed, before, action, reward, after)]

    def doubt(self) -> str | None:
        """What a user should know of a run in which a goal never came."""
        missed = [goal for goal in self._goals if not self.achievements[goal.term] and goal != NO_GOAL]
        in_order = [goal for goal in self._goals if not goal.repeats]
        for goal, following in pairwise(in_order):
            if goal in missed and self._steps:
                return (
                    f"Goal {goal.name} was never achieved in {self._steps:,} steps, so {following.name} was never "
                    "stated. Check its test, or run for longer."
                )
        if missed == [GOT_REWARD] == list(self._goals) and self._losses == self._steps > 0:
            return "Every reward was negative, so GOT_REWARD gave ONA nothing to seek. State a Goal of your own."
        if len(missed) == len(self._goals) and self._steps >= _LONG_RUN:
            names = ", ".join(goal.name for goal in missed)
            return f"No goal ({names}) was achieved in {self._steps:,} steps. Check the tests, or run for longer."
        return None

    def _test(self, goal: Goal, test: Test, before: Any, action: int, reward: float, after: Any) -> bool:
        if self._body is None or goal is GOT_REWARD:
            return test(before, action, reward, after)
        return test(self._checked(before, goal, self._body), action, reward, self._checked(after, goal, self._body))

    def _checked(self, scene: Scene, goal: Goal, body: Body) -> Scene:
        def check(what: str, name: str) -> None:
            choices = body.items if what == "item" else body.kinds
            if name not in choices:
                raise ValueError(f"In a test of goal {goal.name}: {unknown(what, name, choices)}")

        return _CheckedScene(**{part.name: getattr(scene, part.name) for part in fields(scene)}, check=check)
