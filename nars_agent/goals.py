"""Goals: what ONA is asked to bring about, how to tell that it has, and which to state next."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise

from berry_gym import Scene, Sighting
from berry_gym.validation import unknown
from nars_agent.narsese import Term, atom
from nars_agent.perceptions import AnyScene
from nars_agent.perceptions.grid import GridSpec, TrackedScene

Test = Callable[[AnyScene, int, float, AnyScene], bool]
"""A test on a step: the scene before, the action, the reward and the scene after."""
_LONG_RUN = 500  # Steps. In fewer, it is no surprise that nothing was achieved.


class GoalWarning(UserWarning):
    """A warning at the end of a run.

    It is given if a goal was never achieved and so held up the next goal, if no goal was achieved in 500 steps or more,
    or if more situations have led to one result than ONA holds rules for.
    """


@dataclass(frozen=True)
class Goal:
    """Something for a `NarsAgent` to bring about. Its goals are pursued in order, each once an episode.

    Once all goals are achieved and none repeats, the agent pursues the last goal again. A test that asks a scene's
    `holds` or `nearest` for something that the world lacks raises `ValueError`.

    These goals are shipped:

    - `GOT_REWARD`: the reward is positive. It repeats, and a negative reward counts against it.
    - `GOT_KEY`, `DOOR_OPENED`, `COMPLETE`: the three stages of Drunk Dwarf, with the knowledge of NARCA's manual.
    - `ATE_RED`, `ATE_BLUE`, `ATE_YELLOW`: a berry of that colour pays. They repeat.
    - `GOT_HAMMER`, `GOT_SWORD`: the item is crafted.
    - `NO_GOAL`: a control that is never achieved, so that the agent only explores.

    Attributes:
        name: The goal's name in Narsese, and in `agent.stats()`.
        achieved: A function `(before, action, reward, after)` of a step and its two scenes, true if the step
            achieves the goal.
        knowledge: Narsese sentences that come with the goal.
        failed: A function like `achieved`, true if the step is evidence against the way in which the goal was tried.
        repeats: Whether the goal is always stated, however often it has been achieved.

    Raises:
        TypeError: If the name is no text, or a test does not take those four arguments.
    """

    name: str
    achieved: Test
    knowledge: str | Sequence[str] = ()
    failed: Test | None = None
    repeats: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"A goal's name is some text, not {self.name!r}.")
        if not callable(self.achieved) or not (self.failed is None or callable(self.failed)):
            raise TypeError(f"Goal {self.name!r} needs tests like `lambda before, action, reward, after: reward > 0`.")
        for test in filter(None, (self.achieved, self.failed)):
            _check_arguments(self.name, test)

    @property
    def term(self) -> Term:
        """The name as a word that is safe in Narsese."""
        return atom(self.name)


class GoalTracker:
    """Tracks which goals to state, which goals a step achieved, and whether a goal's test seems mistaken."""

    def __init__(self, goals: Sequence[Goal], grid: GridSpec | None) -> None:
        self._goals = goals
        self._grid = grid
        self._steps = 0
        self._losses = 0
        self.achievements: Counter[Term] = Counter()

    def stated(self, achieved: Collection[Term]) -> tuple[Term, ...]:
        """The first goal that the episode has not achieved, and those that repeat."""
        waiting = [goal.term for goal in self._goals if not goal.repeats and goal.term not in achieved]
        repeating = [goal.term for goal in self._goals if goal.repeats]
        return (*waiting[:1], *repeating) or (self._goals[-1].term,)

    def achieved(self, before: AnyScene, action: int, reward: float, after: AnyScene) -> list[Term]:
        terms = [goal.term for goal in self._goals if self._run(goal, goal.achieved, before, action, reward, after)]
        self.achievements.update(terms)
        self._steps += 1
        self._losses += reward < 0
        return terms

    def failed(self, before: AnyScene, action: int, reward: float, after: AnyScene) -> list[Term]:
        return [g.term for g in self._goals if g.failed and self._run(g, g.failed, before, action, reward, after)]

    def warning(self) -> str | None:
        """A warning's text, if a goal was never achieved in the run."""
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

    def _run(self, goal: Goal, test: Test, before: AnyScene, action: int, reward: float, after: AnyScene) -> bool:
        if self._grid is None or goal is GOT_REWARD:
            return test(before, action, reward, after)
        return test(_checked(before, goal, self._grid), action, reward, _checked(after, goal, self._grid))


@dataclass(frozen=True, slots=True, kw_only=True)
class _CheckedScene(TrackedScene):
    """A scene that refuses unknown names. A goal's test with a misspelt name would otherwise always be false."""

    goal: Goal = field(repr=False, compare=False)
    grid: GridSpec = field(repr=False, compare=False)

    def holds(self, item: str) -> bool:
        self._check("item", item, self.grid.items)
        return Scene.holds(self, item)

    def nearest(self, kind: str) -> Sighting | None:
        self._check("kind", kind, self.grid.kinds)
        return Scene.nearest(self, kind)

    def _check(self, what: str, name: str, choices: Collection[str]) -> None:
        if name not in choices:
            raise ValueError(f"In a test of goal {self.goal.name}: {unknown(what, name, choices)}")


def _checked(scene: Scene, goal: Goal, grid: GridSpec) -> Scene:
    return _CheckedScene(**{part.name: getattr(scene, part.name) for part in fields(scene)}, goal=goal, grid=grid)


def _check_arguments(name: str, test: Test) -> None:
    try:
        inspect.signature(test).bind("before", "action", "reward", "after")
    except ValueError:
        return  # A built-in function need not have a signature.
    except TypeError:
        raise TypeError(
            f"A test of goal {name!r} takes {inspect.signature(test)}, and it is called with four arguments. "
            "Write it like `lambda before, action, reward, after: reward > 0`."
        ) from None


def _gains(item: str) -> Test:
    return lambda before, action, reward, after: after.holds(item) and not before.holds(item)


def _eats(kind: str, sign: int) -> Test:
    def test(before: Scene, action: int, reward: float, after: Scene) -> bool:
        return reward * sign > 0 and any(seen.kind == kind and seen.distance == 0 for seen in before.objects)

    return test


def _opens_door(before: Scene, action: int, reward: float, after: Scene) -> bool:
    return "open_door" in after.appeared - before.appeared


def _goes_to_bed(before: Scene, action: int, reward: float, after: Scene) -> bool:
    """The key and the door pay too, but they change what the dwarf has."""
    return reward > 0 and (before.items, before.appeared) == (after.items, after.appeared)


GOT_REWARD = Goal(
    "GOT_REWARD",
    lambda before, action, reward, after: reward > 0,
    failed=lambda before, action, reward, after: reward < 0,
    repeats=True,
)
"""A positive reward. It repeats, and a negative reward counts against it."""

# The knowledge of these three is that of NARCA's manual.
GOT_KEY = Goal("GOT_KEY", _gains("key"), "<<{key} --> [reached]> =/> GOT_KEY>.")
"""The agent picks up a key."""
DOOR_OPENED = Goal("DOOR_OPENED", _opens_door, "<(GOT_KEY &/ <{door} --> [reached]>) =/> DOOR_OPENED>.")
"""A door opens."""
COMPLETE = Goal("COMPLETE", _goes_to_bed, "<(DOOR_OPENED &/ <{coffin_bed} --> [reached]>) =/> COMPLETE>.")
"""The dwarf reaches his bed."""

ATE_RED = Goal("ATE_RED", _eats("red", 1), failed=_eats("red", -1), repeats=True)
"""A red berry pays. It repeats."""
ATE_BLUE = Goal("ATE_BLUE", _eats("blue", 1), failed=_eats("blue", -1), repeats=True)
"""A blue berry pays. It repeats."""
ATE_YELLOW = Goal("ATE_YELLOW", _eats("yellow", 1), failed=_eats("yellow", -1), repeats=True)
"""A yellow berry pays. It repeats."""
GOT_HAMMER = Goal("GOT_HAMMER", _gains("hammer"))
"""The agent crafts a hammer."""
GOT_SWORD = Goal("GOT_SWORD", _gains("sword"))
"""The agent crafts a sword."""

NO_GOAL = Goal("NO_GOAL", lambda before, action, reward, after: False)
"""A control. It is never achieved, so the agent only explores."""

_ALL = (GOT_REWARD, GOT_KEY, DOOR_OPENED, COMPLETE, ATE_RED, ATE_BLUE, ATE_YELLOW, GOT_HAMMER, GOT_SWORD, NO_GOAL)
SHIPPED = {goal.name: goal for goal in _ALL}
