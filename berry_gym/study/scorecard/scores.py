"""From stored outcomes to the scorecard's tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from berry_gym.study.report import Report
from berry_gym.study.scorecard.abilities import Ability, abilities_of
from berry_gym.study.statistics import estimate
from berry_gym.study.store import Outcome

OVERALL = "overall"
METRICS = ["reward", "success_rate", "probe", "probe_after_change", "probe_confounded", "f1"]
_RESULTS = ["task", "agent", "role", "privileged", "pretrained", "seed", *METRICS, "steps", "seconds", "error"]
_SCORES = ["agent", "ability", "score", "low", "high", "raw", "runs"]


class Scores(Report):
    KIND = "comparison"
    WHO = "agent"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.agents = self.defined("agent")
        self.tasks = self.defined("task")
        self.abilities = abilities_of(list(self.tasks))

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row a run, as in `results.csv`."""
        return results_table(self.outcomes, self.tasks)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row an agent and ability, as in `scores.csv`."""
        table = scores_table(self.results, list(self.agents), self.abilities)
        return table.assign(label=table.agent.map({agent: self.label(agent) for agent in self.agents}))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The learning curves, as in `curves.csv`."""
        return curves_table(self.outcomes)

    @property
    def failures(self) -> pd.DataFrame:
        return self.results.dropna(subset="error")[["agent", "task", "seed", "error"]]

    def label(self, agent: str) -> str:
        """An agent's name, marked if it reads the world's state or rules, or was trained beforehand."""
        own = self.results[(self.results.role == "agent") & (self.results.agent == agent)]
        marks = [mark for mark in ("privileged", "pretrained") if own[mark].any()]
        return f"{agent} ({', '.join(marks)})" if marks else agent


def results_table(outcomes: Sequence[Outcome], tasks: Mapping[str, Any]) -> pd.DataFrame:
    """One row a run. Its `role` is `agent`, or the `floor` or `ceiling` of the task's scale."""
    rows = []
    for outcome in outcomes:
        task, role, value = outcome.condition["task"], outcome.condition.get("anchor", "agent"), outcome.value or {}
        name = outcome.condition["agent"] if role == "agent" else tasks[task][role]["name"]
        privileged = value.get("agent", {}).get("privileged", name.partition(":")[0] == "oracle")
        rows.append(
            {column: value.get(column) for column in (*METRICS, "steps", "seconds")}
            | {"task": task, "agent": name, "role": role, "privileged": privileged}
            | {
                "pretrained": value.get("agent", {}).get("pretrained", False),
                "seed": outcome.seed,
                "error": outcome.error,
            }
        )
    return pd.DataFrame(rows, columns=_RESULTS).astype(dict.fromkeys([*METRICS, "seconds"], float) | {"steps": "Int64"})


def scale(results: pd.DataFrame, task: str, metric: str, seeds: Iterable[int]) -> tuple[float, float] | None:
    """The values of `metric` that count as 0 and 1 over these seeds. None where there is no oracle above the floor."""
    if metric.startswith("probe"):
        return 0.5, 1.0
    rows = results[(results.task == task) & results.seed.isin(list(seeds))]
    floor, ceiling = (float(rows[rows.role == role][metric].mean()) for role in ("floor", "ceiling"))
    return (floor, ceiling) if ceiling > floor else None


def scores_table(results: pd.DataFrame, agents: Sequence[str], abilities: Sequence[Ability]) -> pd.DataFrame:
    """One row an agent and ability. `score` is scaled, with its interval; `raw` is the plain mean of the metric.

    A score takes a run on each of the ability's tasks, and an overall score takes every ability.
    """
    rows = []
    for agent in agents:
        own = results[(results.role == "agent") & (results.agent == agent)]
        everything: list[Any] = []
        for ability in abilities:
            runs = [own[own.task == task].dropna(subset=ability.metric) for task in ability.tasks]
            strata = [_scaled(results, run, ability.metric) for run in runs]
            raw = pd.concat(runs)[ability.metric]
            rows.append((agent, ability.name, *_estimate(strata), raw.mean(), len(raw)))
            everything += strata
        if len(abilities) > 1:
            rows.append((agent, OVERALL, *_estimate(everything), math.nan, int(own.error.isna().sum())))
    return pd.DataFrame(rows, columns=_SCORES)


def curves_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """One row a run and stretch of training: the mean reward of the episodes that ended in the stretch up to `step`."""
    rows = [
        (outcome.condition["task"], outcome.condition["agent"], outcome.seed, step, reward)
        for outcome in outcomes
        for step, reward in (outcome.value or {}).get("curve", ())
    ]
    return pd.DataFrame(rows, columns=["task", "agent", "seed", "step", "reward"])


def _scaled(results: pd.DataFrame, runs: pd.DataFrame, metric: str) -> Any | None:
    ends = scale(results, runs.task.iloc[0], metric, runs.seed) if len(runs) else None
    return None if ends is None else (runs[metric].to_numpy() - ends[0]) / (ends[1] - ends[0])


def _estimate(strata: Sequence[Any | None]) -> tuple[float, float, float]:
    return (math.nan,) * 3 if any(stratum is None for stratum in strata) else estimate(strata)
