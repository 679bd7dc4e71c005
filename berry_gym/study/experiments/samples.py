"""Runs, as the samples that the tests take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from berry_gym.study import statistics
from berry_gym.study.experiments.design import Panel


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
