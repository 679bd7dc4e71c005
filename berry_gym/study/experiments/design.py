"""The parts from which an experiment is declared."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from berry_gym.agents.registry import Maker


@dataclass(frozen=True, eq=False)
class Setting:
    """A world, and how it is played. A group's runs in it are made once, however many experiments use them."""

    name: str
    world: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    bodies: int = 20
    episodes: int = 1
    change: int = 0
    """The tick at which the rule under test starts."""
    probed_at: int | None = None
    """A tick at which to probe, besides the end."""
    seeded: str | None = None
    """An argument of the world that takes the run's seed."""
    past: Setting | None = None
    """Where the agent lives first."""
    tests: tuple[str, ...] = ()
    """The rules under test. In the placebo world they never start."""


@dataclass(frozen=True)
class Group:
    label: str
    agent: str | Maker | None
    """None where nothing learns, and the metrics play for themselves."""
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """For the world, over those of the setting."""
    alone: bool = False
    """Each body has a learner of its own."""
    slow: bool = False
    """It takes the smaller number of runs."""
    placebo: bool = False
    """It lives in the placebo world, and is judged as if it lived in the real one."""


@dataclass(frozen=True, eq=False)
class Panel:
    """`groups` are tested together. Each of `others` is tested against the first group alone, to disturb no test."""

    setting: Setting
    groups: tuple[Group, ...]
    others: tuple[Group, ...]
    primary: tuple[str, ...]
    secondary: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    open: bool = True
    """Added agents join it."""
    title: str = ""
    """What tells it from the first panel in its setting."""
