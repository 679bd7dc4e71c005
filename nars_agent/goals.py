"""Goals: what ONA is asked to bring about, and how to tell that it has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from berry_gym import Scene
from nars_agent.narsese import atom

Test = Callable[[Any, int, float, Any], bool]
"""Of a step: the scene before, the action, the reward and the scene after."""


@dataclass(frozen=True)
class Goal:
    """An agent's goals are pursued in order, each once an episode, except that one which `repeats` always is."""

    name: str
    achieved: Test
    knowledge: str | Sequence[str] = ()
    """Narsese sentences that come with the goal."""
    failed: Test | None = None
    """A step that is evidence against the way in which it was tried."""
    repeats: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"A goal's name is some text, not {self.name!r}.")
        if not callable(self.achieved) or not (self.failed is None or callable(self.failed)):
            raise TypeError(f"Goal {self.name!r} needs tests like `lambda before, action, reward, after: reward > 0`.")
        for test in filter(None, (self.achieved, self.failed)):
            _check_arguments(self.name, test)

    @property
    def term(self) -> str:
        return atom(self.name)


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

# The knowledge of these three is that of NARCA's manual.
GOT_KEY = Goal("GOT_KEY", _gains("key"), "<<{key} --> [reached]> =/> GOT_KEY>.")
DOOR_OPENED = Goal("DOOR_OPENED", _opens_door, "<(GOT_KEY &/ <{door} --> [reached]>) =/> DOOR_OPENED>.")
COMPLETE = Goal("COMPLETE", _goes_to_bed, "<(DOOR_OPENED &/ <{coffin_bed} --> [reached]>) =/> COMPLETE>.")

ATE_RED = Goal("ATE_RED", _eats("red", 1), failed=_eats("red", -1), repeats=True)
ATE_BLUE = Goal("ATE_BLUE", _eats("blue", 1), failed=_eats("blue", -1), repeats=True)
ATE_YELLOW = Goal("ATE_YELLOW", _eats("yellow", 1), failed=_eats("yellow", -1), repeats=True)
GOT_HAMMER = Goal("GOT_HAMMER", _gains("hammer"))
GOT_SWORD = Goal("GOT_SWORD", _gains("sword"))

NO_GOAL = Goal("NO_GOAL", lambda before, action, reward, after: False)
"""A control. It is never achieved, so the agent only runs errands and draws actions."""

_ALL = (GOT_REWARD, GOT_KEY, DOOR_OPENED, COMPLETE, ATE_RED, ATE_BLUE, ATE_YELLOW, GOT_HAMMER, GOT_SWORD, NO_GOAL)
SHIPPED = {goal.name: goal for goal in _ALL}
