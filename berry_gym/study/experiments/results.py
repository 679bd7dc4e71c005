"""A study's folder as tables."""

from __future__ import annotations

from functools import cached_property

import pandas as pd

from berry_gym.study.experiments.measures import MEASURES
from berry_gym.study.report import Report

TIMINGS = ("seconds", "cpu_seconds")


class Results(Report):
    """`results` has a row for each run, `curves` one for each point, and `failures` the runs that raised or died."""

    KIND = "study"
    WHO = "group"

    @cached_property
    def results(self) -> pd.DataFrame:
        rows = []
        for run in self.outcomes:
            value = run.value or {}
            who = {
                "agent": self.plan[f"group {run.condition['group']}"]["name"],
                "privileged": (value.get("agent") or {}).get("privileged"),
            }
            timings = {name: value.get(name) for name in ("seconds", "cpu_seconds")}
            rows.append(
                {**run.condition, **who, "seed": run.seed, "error": run.error, **value.get("metrics", {}), **timings}
            )
        table, first = pd.DataFrame(rows), ["world", "group", "agent", "privileged", "seed", "error"]
        named = [column for name in MEASURES for column in (name, f"{name}_censored") if column in table]
        numbers = [*named, *(c for c in table if c not in (*first, *named, *TIMINGS)), *TIMINGS]
        table = table.reindex(columns=[*first, *numbers]).astype(dict.fromkeys(numbers, float))
        return table.sort_values(["world", "group", "seed"], ignore_index=True)

    @cached_property
    def curves(self) -> pd.DataFrame:
        rows = [
            (run.condition["world"], run.condition["group"], run.seed, name, int(tick), value)
            for run in self.outcomes
            for name, points in (run.value or {}).get("curves", {}).items()
            for tick, value in points.items()
        ]
        return pd.DataFrame(rows, columns=["world", "group", "seed", "curve", "tick", "value"]).astype({"value": float})

    @property
    def failures(self) -> pd.DataFrame:
        return self.results.loc[self.results.error.notna(), ["world", "group", "agent", "seed", "error"]]

    def label(self, group: str) -> str:
        return f"{group} (privileged)" if group in self._privileged else group

    @cached_property
    def _privileged(self) -> set[str]:
        return set(self.results.group[self.results.privileged.eq(True)])
