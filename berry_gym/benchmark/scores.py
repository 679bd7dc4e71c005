"""From stored outcomes to the scorecard's tables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from berry_gym.benchmark.abilities import Ability, abilities_of
from berry_gym.benchmark.measures import SCORES
from berry_gym.benchmark.report import Report
from berry_gym.benchmark.statistics import against, estimate, mean_of_estimates, paired
from berry_gym.benchmark.store import Outcome
from berry_gym.validation import unknown

# Whether the oracle marks the top of a task's scale.

ALPHA = 0.001
"""Two-sided. An agent that is level with the oracle is taken to lead it in about one comparison of 2,000."""
_PLURALS = {"reward": "rewards", "success_rate": "success rates"}


def why_unscaled(outcomes: Sequence[Outcome], task: str, metric: str) -> str | None:
    """Why the oracle is no ceiling for a metric of a task, as a sentence. None if it is one, or was not run.

    An agent and the oracle play the same held-out episodes, so a t test pairs them episode by episode. No trained
    agent should lead a ceiling, whatever its seed, so the episodes of all seeds are pooled.

    Args:
        outcomes: All runs of a comparison.
        task: The task's name.
        metric: "reward" or "success_rate".
    """
    runs = [run for run in outcomes if run.condition["task"] == task and run.error is None]
    not_scaled = f"so {_PLURALS[metric]} there are not scaled"
    for run in runs:
        if "cannot_plan" in run.value:
            return f"The oracle cannot plan in {task}, {not_scaled}: {run.value['cannot_plan']}."
    oracle = _samples(runs, metric, anchor="ceiling")
    if oracle.empty:
        return None
    for agent in dict.fromkeys(run.condition["agent"] for run in runs if "agent" in run.condition):
        own, oracles = _samples(runs, metric, agent=agent).align(oracle, join="inner")
        if len(own) > 1 and own.mean() > oracles.mean() and (p := against(own - oracles, 0)) < ALPHA:
            return (
                f"The oracle is beaten in {task}, {not_scaled}: on the same episodes {agent} gets {own.mean():.3g}, "
                f"and the oracle {oracles.mean():.3g} (p = {p:.1g})."
            )
    floor = _samples(runs, metric, anchor="floor").mean()
    if floor >= oracle.mean():
        return (
            f"The oracle does not lead the scale's 0 in {task}, {not_scaled}: "
            f"it gets {oracle.mean():.3g}, and the agent that marks the 0 gets {floor:.3g}."
        )
    return None


def _samples(runs: Sequence[Outcome], metric: str, **condition: str) -> pd.Series:
    """The known values of the runs with this condition, indexed by seed and episode."""
    values = {
        f"{run.seed}/{episode}": value
        for run in runs
        if condition.items() <= run.condition.items()
        for episode, value in enumerate(run.value["samples"][metric])
    }
    return pd.Series(values, dtype=float).dropna()


OVERALL = "overall"
METRICS = ["reward", "success_rate", "probe", "probe_after_change", "probe_confounded", "f1"]
_PAIRS = ["first", "second", "ability", "difference", "low", "high", "p", "seeds"]
_SCORES = ["agent", "ability", "score", "low", "high", "raw", "runs"]


class Scores(Report):
    KIND = "comparison"
    AGENT_KEY = "agent"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.agents = self.defined("agent")
        self.tasks = self.defined("task")
        redefined = self.defined("ability")
        self.abilities = [replace(each, **redefined.get(each.name, {})) for each in abilities_of(list(self.tasks))]

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row a run, as in `results.csv`."""
        metrics = dict.fromkeys([*METRICS, *(ability.metric for ability in self.abilities)])
        return results_table(self.outcomes, self.tasks, list(metrics))

    @cached_property
    def _unscaled(self) -> dict[tuple[str, str], str]:
        """By task and metric, why the oracle does not mark the top of its scale."""
        found = {}
        for ability in self.abilities:
            for task in () if ability.metric.startswith("probe") else ability.tasks:
                if why := why_unscaled(self.outcomes, task, ability.metric):
                    found[task, ability.metric] = why
        return found

    @cached_property
    def _scalable(self) -> pd.DataFrame:
        """`results`, without the oracle's values where they are no ceiling."""
        table = self.results.copy()
        for task, metric in self._unscaled:
            table.loc[(table.task == task) & (table.role == "ceiling"), metric] = math.nan
        return table

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row an agent and ability, as in `scores.csv`."""
        table = scores_table(self._scalable, list(self.agents), self.abilities)
        return table.assign(label=table.agent.map({agent: self.label(agent) for agent in self.agents}))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The learning curves, as in `curves.csv`."""
        return curves_table(self.outcomes)

    @cached_property
    def checkpoints(self) -> pd.DataFrame:
        """One row a run and checkpoint, with the frozen agent's unscaled scores, as in `checkpoints.csv`."""
        rows = [
            {**run.condition, "seed": run.seed, **row}
            for run in self.outcomes
            for row in (run.value or {}).get("checkpoints", ())
        ]
        return pd.DataFrame(rows, columns=["task", "agent", "seed", "step", *SCORES]).astype(
            dict.fromkeys(SCORES, float)
        )

    @cached_property
    def logs(self) -> pd.DataFrame:
        """Where each tracker logged each run: a folder, or an id on its server."""
        rows = [
            {**run.condition, "seed": run.seed, "tracker": tracker, "place": place}
            for run in self.outcomes
            for tracker, place in (run.value or {}).get("logs", {}).items()
        ]
        return pd.DataFrame(rows, columns=["task", "agent", "seed", "tracker", "place"])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """`paired` of every two agents, as in `pairs.csv`."""
        tables = [self.paired(*pair) for pair in combinations(self.agents, 2)]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_PAIRS)

    def paired(self, first: str, second: str) -> pd.DataFrame:
        """For each ability, the first agent's mean score less the second's, by a t test that pairs their seeds.

        `low` and `high` are the 95% interval. No `p` is corrected for the others.
        """
        for agent in (first, second):
            if agent not in self.agents:
                raise ValueError(unknown("agent of this comparison", agent, self.agents))
        rows = []
        for ability in self.abilities:
            one, other = (self._by_seed[agent, ability.name] for agent in (first, second))
            difference, p = paired(one, other)
            rows.append((first, second, ability.name, *difference, p, (one - other).count()))
        return pd.DataFrame(rows, columns=_PAIRS)

    @cached_property
    def _by_seed(self) -> dict[tuple[str, str], pd.Series]:
        """Each agent's score on each ability, as a mean over its tasks. A task with no scale counts unscaled."""
        runs = self.results[self.results.role == "agent"].set_index("seed")
        found = {}
        for ability in self.abilities:
            ends = {task: scale(self._scalable, task, ability.metric, self.seeds) or (0, 1) for task in ability.tasks}
            for agent in self.agents:
                by_task = [
                    (runs[(runs.agent == agent) & (runs.task == task)][ability.metric] - floor) / (ceiling - floor)
                    for task, (floor, ceiling) in ends.items()
                ]
                found[agent, ability.name] = pd.concat(by_task, axis=1).mean(axis=1, skipna=False)
        return found

    @property
    def failures(self) -> pd.DataFrame:
        return self.results.dropna(subset="error")[["agent", "task", "seed", "error"]]

    def cautions(self) -> list[str]:
        refusals = {(run.value or {}).get("probe_refusal", "") for run in self.outcomes} - {""}
        return [*self._unscaled.values(), *sorted(refusals)]

    def label(self, agent: str) -> str:
        """An agent's name, marked if it reads the world's state or rules, or was trained beforehand."""
        own = self.results[(self.results.role == "agent") & (self.results.agent == agent)]
        marks = [mark for mark in ("privileged", "pretrained") if own[mark].any()]
        return f"{agent} ({', '.join(marks)})" if marks else agent


def results_table(
    outcomes: Sequence[Outcome], tasks: Mapping[str, Any], metrics: Sequence[str] = METRICS
) -> pd.DataFrame:
    """One row a run. Its `role` is `agent`, or the `floor` or `ceiling` of the task's scale."""
    rows = []
    for outcome in outcomes:
        task, role, value = outcome.condition["task"], outcome.condition.get("anchor", "agent"), outcome.value or {}
        name = outcome.condition["agent"] if role == "agent" else tasks[task][role]["name"]
        privileged = value.get("agent", {}).get("privileged", name.partition(":")[0] == "oracle")
        rows.append(
            {column: value.get(column) for column in (*metrics, "steps", "seconds")}
            | {"task": task, "agent": name, "role": role, "privileged": privileged}
            | {
                "pretrained": value.get("agent", {}).get("pretrained", False),
                "seed": outcome.seed,
                "error": outcome.error,
            }
        )
    columns = ["task", "agent", "role", "privileged", "pretrained", "seed", *metrics, "steps", "seconds", "error"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys([*metrics, "seconds"], float) | {"steps": "Int64"})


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
        by_ability: list[list[Any]] = []
        for ability in abilities:
            runs = [own[own.task == task].dropna(subset=ability.metric) for task in ability.tasks]
            strata = [_scaled(results, run, ability.metric) for run in runs]
            raw = pd.concat(runs)[ability.metric]
            rows.append((agent, ability.name, *_estimate(strata), raw.mean(), len(raw)))
            by_ability.append(strata)
        if len(abilities) > 1:
            everything = [stratum for strata in by_ability for stratum in strata]
            is_whole = all(stratum is not None for stratum in everything)
            overall = mean_of_estimates(by_ability) if is_whole else (math.nan,) * 3
            rows.append((agent, OVERALL, *overall, math.nan, int(own.error.isna().sum())))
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


# A stored comparison, as `compare` and `load` return it.
