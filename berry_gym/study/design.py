"""The parts from which an experiment is declared."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from berry_gym.agents.registry import Maker
from berry_gym.benchmark import statistics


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


# Runs, as the samples that the tests take.


class Samples:
    def __init__(self, results: pd.DataFrame) -> None:
        """`results` has a row for each run."""
        self._runs: dict[Any, pd.DataFrame] = {
            condition: rows.set_index("seed") for condition, rows in results.groupby(["world", "group"])
        }
        self._analyses: dict[tuple[Any, ...], statistics.Analysis | None] = {}

    def sample(self, panel: Panel, group: str, metric: str) -> pd.Series:
        """By seed. A run that failed, or in which the metric had no value, is NaN."""
        runs = self._runs.get((panel.setting.name, group), pd.DataFrame())
        return runs[metric] if metric in runs else pd.Series(math.nan, runs.index, float)

    def analysis(self, panel: Panel, metric: str, *pair: str) -> statistics.Analysis | None:
        """Of the panel's groups together; but of a pair alone, if one of the two is not among them."""
        together = tuple(group.label for group in panel.groups)
        key = panel, metric, (groups := together if set(pair) <= set(together) else pair)
        if key not in self._analyses:
            self._analyses[key] = statistics.analyse({group: self.sample(panel, group, metric) for group in groups})
        return self._analyses[key]

    def groups_in(self, panel: Panel) -> list[str]:
        """All that have runs in its setting."""
        return [group for world, group in self._runs if world == panel.setting.name]

    def runs(self, panels: Iterable[Panel]) -> int:
        """The fewest finished runs in any of the panels' own groups that has one."""
        counts = (self.sample(panel, group.label, "seconds").count() for panel in panels for group in panel.groups)
        return int(min(filter(None, counts), default=0))
