"""Holds each agent to the legend that it was made for, also one that does not state its `made_for`."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from berry_gym.agents.protocol import Interface, check_legend
from berry_gym.engine.legend import Legend

_FIRST_LEGENDS: dict[int, Legend] = {}
"""By the id of a living agent. It is kept here because a user's agent may save all of its own attributes."""


def hold_to_legend(agent: object, offered: Legend | None) -> None:
    """Refuse a legend other than the agent's own.

    That is the one in its `made_for`. Without that member, it is the first one that the agent was offered, if its class
    takes an env. An agent that is made from no env, such as a script, may play any world.
    """
    expected = None
    if hasattr(agent, "made_for"):
        expected = agent.made_for.legend if isinstance(agent.made_for, Interface) else None
    elif id(agent) in _FIRST_LEGENDS:
        expected = _FIRST_LEGENDS[id(agent)]
    elif offered is not None and _takes_an_env(type(agent).__init__):
        with suppress(TypeError):  # A class with __slots__ may allow no weak reference.
            weakref.finalize(agent, _FIRST_LEGENDS.pop, id(agent), None)
            _FIRST_LEGENDS[id(agent)] = offered
    check_legend(type(agent).__name__, expected, offered)


@lru_cache(maxsize=256)
def _takes_an_env(constructor: Callable[..., None]) -> bool:
    return list(inspect.signature(constructor).parameters)[1:2] == ["env"]
