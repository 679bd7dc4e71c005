"""`Scorecard`: a stored comparison, with its tables, its learning curves and its page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import pandas as pd

from berry_gym.benchmark import statistics
from berry_gym.benchmark.abilities import (
    LEVELS,
    TRAINING_TASKS,
    abilities_of,
    compare_agents,
    score_agent,
    why_unscaled,
)
from berry_gym.benchmark.measures import FROZEN_METRICS
from berry_gym.benchmark.report import Leaderboard
from berry_gym.benchmark.store import JobResult
from berry_gym.benchmark.tables import Samples, Score, decimal, latex
from berry_gym.intervals import Interval, clipped, mean_interval
from berry_gym.migrations import EARLIER_SCORINGS
from berry_gym.run.replay import episode_gif, watch_recording
from berry_gym.run.result import Recording
from berry_gym.storage import subfolder, write_whole
from berry_gym.types import Json
from berry_gym.validation import unknown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

METRICS = ("reward", "success_rate", "probe", "probe_after_change", "probe_confounded", "f1")
Y_LABELS = {
    "training": "reward an episode, in training",
    "reward": "reward an episode, frozen",
    "success_rate": "success rate, frozen",
    "probe": "balanced accuracy in the probe",
    "f1": "F1 of the learned graph",
}
METRIC_NAMES = {
    "reward": "reward",
    "success_rate": "success rate",
    "probe": "probe score",
    "probe_after_change": "probe score after the change",
    "probe_recovery": "probe score after the change, less its lead over chance before the change",
    "probe_confounded": "the lower of the probe scores where spots and water agree, and where they disagree",
    "probe_misleading_spots": "probe score where spots and water disagree",
}
_PAIR_COLUMNS = ["first", "second", "ability", "difference", "low", "high", "p", "seeds"]


class Scorecard(Leaderboard):
    """A comparison of agents, as `compare` and `load` return it. It prints as a Markdown table of the scores.

    Attributes:
        path: Its folder.
        abilities: The abilities that its tasks measure.
    """

    KIND = "comparison"
    TABLES = ("results", "scores", "curves", "checkpoints", "pairs")

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        redefined = self.definitions("ability")
        self.abilities = [replace(each, **redefined.get(each.name, {})) for each in abilities_of(self.tasks)]
        self._metrics = list(dict.fromkeys([*METRICS, *(each.metric for each in self.abilities), "steps", "seconds"]))

    @cached_property
    def results(self) -> pd.DataFrame:
        """A row for each run, with its unscaled metrics. Its `role` is "agent", or the task's "floor" or "ceiling"."""
        metrics = self.metric_columns(self._metrics).astype({"steps": "Int64"})
        last = ["error", "scripted_navigation", "frozen"]
        return pd.concat([self.runs.drop(columns=last), metrics, self.runs[last]], axis=1)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each agent and ability: the scaled `score`, its interval, the `raw` mean, and what qualifies it."""
        rows = [
            {"agent": agent, "ability": ability, "score": score.value, "low": score.low, "high": score.high}
            | {"raw": score.raw, "runs": score.runs, **self.qualifiers(agent, score), "scoring": self.plan["scoring"]}
            for agent, scores in self.grid.items()
            for ability, score in scores.items()
        ]
        return pd.DataFrame(rows)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each run and stretch of training: the mean `reward` of the episodes that ended up to `step`."""
        return self.stored_rows(lambda value: value.get("curve", ()), ["step", "reward"])

    @cached_property
    def checkpoints(self) -> pd.DataFrame:
        """A row for each run and checkpoint, with the frozen agent's unscaled scores at that `step`."""
        columns = ["step", *FROZEN_METRICS]
        table = self.stored_rows(lambda value: map(itemgetter(*columns), value.get("checkpoints", ())), columns)
        return table.astype(dict.fromkeys(FROZEN_METRICS, float))

    @cached_property
    def logs(self) -> pd.DataFrame:
        """A row for each run and `tracker`. The `place` where it logged is a folder, or an id on its server."""
        return self.stored_rows(lambda value: value.get("logs", {}).items(), ["tracker", "place"])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The rows of `paired` for every two agents."""
        tables = [self.paired(*pair) for pair in combinations(self.agents, 2)]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_PAIR_COLUMNS)

    def paired(self, first: str, second: str) -> pd.DataFrame:
        """Compare two agents on each ability, by a t test that pairs their seeds. No p is corrected for the others.

        Args:
            first: An agent's label.
            second: The label of the agent whose mean score is subtracted.

        Returns:
            A row for each ability: the `difference`, its 95% interval as `low` and `high`, `p`, and how many `seeds`.

        Raises:
            ValueError: If the comparison has no such agent.
        """
        for agent in (first, second):
            if agent not in self.agents:
                raise ValueError(unknown("agent of this comparison", agent, self.agents))
        rows = []
        for ability in self.abilities:
            difference, p, seeds = compare_agents(self._samples, (first, second), ability, self.seeds)
            rows.append((first, second, ability.name, *difference, p, seeds))
        return pd.DataFrame(rows, columns=_PAIR_COLUMNS)

    def plot_curves(self, ax: Axes | None = None, task: str | None = None, metric: str | None = None) -> Axes:
        """Draw each agent's learning curve on one task.

        Args:
            ax: The matplotlib axes to draw on. By default, new ones.
            task: The task's name. By default, the first.
            metric: A column of `checkpoints`, or "training" for the reward in training. By default it is the frozen
                agent's reward if there are checkpoints, and "training" if not.

        Returns:
            The axes.

        Raises:
            ValueError: If there is no such task or metric, or the metric needs checkpoints and there are none.
        """
        from berry_gym.benchmark.figures import style

        task = task or next(iter(self.tasks))
        metric = metric or ("training" if self.checkpoints.empty else "reward")
        if task not in self.tasks:
            raise ValueError(unknown("task", task, self.tasks))
        if metric not in Y_LABELS:
            raise ValueError(unknown("metric", metric, Y_LABELS))
        if metric != "training" and self.checkpoints.empty:
            raise ValueError(
                f"This comparison has no checkpoints, so no curve of {metric}. Compare with checkpoints=5."
            )
        with style():
            if ax is None:
                import matplotlib.pyplot as plt

                ax = plt.subplots(layout="constrained")[1]
            curves = _draw_curves(self, ax, task, metric)
            ax.legend(curves.values(), curves.keys())
        return ax

    def cautions(self) -> list[str]:
        """A sentence for each task whose rewards are not scaled, or whose probe has no score, that says why."""
        refusals = {run.value["probe_refusal"] for run in self.finished() if "probe_refusal" in run.value}
        knew = dict.fromkeys(run.condition["agent"] for run in self.finished() if run.value.get("knew_the_change"))
        no_recovery = [f"{agent} followed the new rule before it held. Such a run has no recovery." for agent in knew]
        return [*self._unscaled.values(), *sorted(refusals), *no_recovery]

    def notes(self) -> list[str]:
        earlier = EARLIER_SCORINGS.get(self.plan.get("scoring"))
        return [*super().notes(), earlier] if earlier else super().notes()

    @cached_property
    def grid(self) -> dict[str, dict[str, Score]]:
        tasks_of = {ability.name: ability.tasks for ability in self.abilities}
        return {
            agent: {
                name: self.with_failures(score, agent, tasks_of.get(name, self.tasks))
                for name, score in score_agent(self._samples, agent, self.abilities).items()
            }
            for agent in self.agents
        }

    def table(self) -> pd.DataFrame:
        rows = [[self.label(agent), *(score.text() for score in own.values())] for agent, own in self.grid.items()]
        return pd.DataFrame(rows, columns=["agent", *next(iter(self.grid.values()))])

    def describe_run(self, result: JobResult) -> Json:
        row = super().describe_run(result)
        if role := result.condition.get("anchor"):
            row |= {"role": role, "agent": self.tasks[row["task"]][role]["name"]}
        if row["privileged"] is None:  # A run that failed, and an end of the scale, store no description.
            row["privileged"] = row["agent"].partition(":")[0] == "oracle"
        return row | {"pretrained": bool(row["pretrained"])}

    def metrics_of(self, value: Json) -> dict[str, float | None]:
        return {metric: value.get(metric) for metric in self._metrics}

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        key = "0 is random and 1 is the oracle; for a probe, 0 is chance and 1 is all right. Intervals are at 95%."
        return f"{self.to_markdown()}\n\n{key}", {"scores": self.scores}

    def page(self) -> Mapping[str, object]:
        from berry_gym.benchmark.figures import save, save_all, scores_figure

        write_whole(self.path / "pairs.tex", latex(_pairs_table(self, self.pairs), self.notes()) + "\n")
        by_ability = [
            scores_figure(ability, {self.label(agent): scores[ability] for agent, scores in self.grid.items()})
            for ability in self.scores.dropna(subset="score").ability.unique()
        ]
        by_task = [_curves_figure(self, task, "training") for task in self.tasks]
        return {
            **super().page(),
            "scores_pictures": save_all(self.path, by_ability, "scores"),
            "curves_pictures": save_all(self.path, by_task, "curves"),
            "checkpoints_pictures": {
                f"{task}: {Y_LABELS[metric]}": save(self.path, _curves_figure(self, task, metric), f"{metric}-task{n}")
                for n, task in enumerate(self.tasks, 1)
                for metric in FROZEN_METRICS
                if self.checkpoints[self.checkpoints.task == task][metric].count()
            },
            "pairs": _pairs_table(self, self.pairs[self.pairs["first"] == next(iter(self.agents))]),
            "tasks": [_task_section(self, task, f"task{n}") for n, task in enumerate(self.tasks, 1)],
            "agents": [_agent_section(self, agent, n) for n, agent in enumerate(self.agents)],
            "metric_names": METRIC_NAMES,
        }

    @cached_property
    def _unscaled(self) -> dict[tuple[str, str], str]:
        """By task and metric, why the oracle is no ceiling."""
        scaled_by_oracle = [(task, each.metric) for each in self.abilities if not each.is_probed for task in each.tasks]
        reasons = {key: why_unscaled(self.finished(task=key[0]), *key) for key in scaled_by_oracle}
        return {key: why for key, why in reasons.items() if why}

    @cached_property
    def _samples(self) -> Samples:
        """The measurements, without the oracle's where it is no ceiling."""
        table = self.measurements
        is_unscaled = table.set_index(["task", "metric"]).index.isin(list(self._unscaled))
        return Samples(
            table[~((table.role == "ceiling") & is_unscaled)],
            self.failures[self.runs.role[self.failures.index] == "agent"],
        )


def _curves_figure(card: Scorecard, task: str, metric: str) -> Figure:
    from berry_gym.benchmark.figures import add_legend, column_figure

    figure, ax = column_figure()
    add_legend(figure, _draw_curves(card, ax, task, metric))
    return figure


def _draw_curves(card: Scorecard, ax: Axes, task: str, metric: str) -> dict[str, Line2D]:
    """Draw each agent's curve and the ends of the scale, and return the curves by label."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    from berry_gym.benchmark.figures import GREY, draw_curve, draw_level, line_style

    steps = card.plan["steps"]
    table, column = (card.curves, "reward") if metric == "training" else (card.checkpoints, metric)
    points = table[table.task == task].dropna(subset=column).set_index("step")
    levels = LEVELS.get(metric, ())

    def band(runs: pd.Series) -> Interval:
        return clipped(statistics.iqm_interval(runs, mean_interval(runs, levels)), levels)

    curves = {}
    for index, agent in enumerate(card.agents):
        if len(values := points[points.agent == agent][column]):
            line = line_style(index) | {"clip_on": False}
            runs = card.with_failures(Score(runs=len(card.finished(task=task, agent=agent))), agent, [task])
            curves[runs.named(card.label(agent))] = draw_curve(ax, values, band, line)
    if metric == "probe":
        draw_level(ax, "chance", steps, 0.5, is_ceiling=False)
    else:
        anchors = card.results[(card.results.task == task) & (card.results.role != "agent")].dropna(subset=column)
        for (role, name), runs in anchors.groupby(["role", "agent"]):
            draw_level(ax, str(name), steps, runs[column].mean(), is_ceiling=role == "ceiling")
    if task in TRAINING_TASKS and TRAINING_TASKS[task].first_half:
        ax.axvline(steps / 2, color=GREY, linewidth=0.9)
    ax.set(title=task, xlabel="training steps", ylabel=Y_LABELS[metric], xlim=(0, steps))
    ax.margins(y=0.1)
    if metric in ("probe", "f1"):
        ax.set_ylim(min(0.4 if metric == "probe" else -0.04, ax.get_ylim()[0]), 1.04)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return curves


def _pairs_table(card: Scorecard, pairs: pd.DataFrame) -> pd.DataFrame:
    """The rows of `Scorecard.pairs` that have a test, as text."""
    rows = [
        (
            f"{card.label(pair['first'])} − {card.label(pair['second'])}",
            pair["ability"],
            decimal(pair["difference"], sign="+"),
            Score(low=pair["low"], high=pair["high"]).interval_text(decimal),
            "< 0.001" if pair["p"] < 0.001 else decimal(pair["p"], 3),
            str(pair["seeds"]),
        )
        for pair in pairs[pairs.seeds > 1].to_dict("records")
    ]
    return pd.DataFrame(rows, columns=["Agents", "Ability", "Difference", "95% interval", "p", "Seeds"])


def _agent_section(card: Scorecard, agent: str, index: int) -> dict[str, object]:
    """What the page says of an agent: its description, and means over its runs."""
    from berry_gym.benchmark.figures import line_style

    values = [run.value for run in card.finished(agent=agent)]
    stats = defaultdict(list)
    for value in values:
        for name, stat in value["stats"].items():
            if isinstance(stat, int | float):
                stats[name].append(stat)
    return {
        "name": agent,
        "colour": line_style(index)["color"],
        "about": values[0]["agent"] if values else None,
        "runs": len(values),
        "steps": fmean(value["steps"] for value in values) if values else None,
        "seconds": fmean(value["seconds"] for value in values) if values else None,
        "stats": {name: fmean(column) for name, column in stats.items()},
    }


def _task_section(card: Scorecard, task: str, stem: str) -> dict[str, object]:
    """What the page shows of a task. Episodes and graphs are the lowest seed's, so none is picked for how it went."""
    runs = {agent: found for agent in card.agents if (found := card.finished(task=task, agent=agent))}
    seed = min((found[0].seed for found in runs.values()), default=None)
    shown = {agent: found[0].value for agent, found in runs.items() if found[0].seed == seed}
    played = {card.label(agent): value for agent, value in shown.items()}
    if "oracle" not in card.agents:
        for run in card.finished(task=task, anchor="ceiling"):
            if run.seed == seed and "recording" in run.value:
                played["oracle (privileged)"] = run.value
    return {
        "name": task,
        "about": card.tasks[task]["phases"][-1].get("world", {}).get("about", ""),
        "arguments": card.tasks[task]["arguments"],
        "seed": seed,
        "episodes": _episodes(card.path, played, stem),
        "graphs": _graphs(card, task, shown, stem),
        "choices": _choices({card.label(agent): found for agent, found in runs.items()}),
    }


def _episodes(folder: Path, played: Mapping[str, Json], stem: str) -> list[tuple[str, str, float, str | None]]:
    """For each label: its GIF, its mean reward, and the link to a page, written here, that steps through it."""
    from berry_gym.benchmark.figures import data_uri

    episodes = []
    for n, (label, value) in enumerate(played.items(), 1):
        recording = value["recording"] and Recording(*value["recording"])
        if not recording or not (gif := episode_gif(recording)):
            continue
        link = None
        if "world" in recording.env:
            viewer = watch_recording(f"{label} in {recording.env['name']}", recording, value.get("reasons", ()))
            viewer.save(subfolder(folder, "episodes") / f"{stem}-agent{n}.html")
            link = f"episodes/{stem}-agent{n}.html"
        episodes.append((label, data_uri("image/gif", gif), value["reward"], link))
    return episodes


def _graphs(card: Scorecard, task: str, shown: Mapping[str, Json], stem: str) -> list[tuple[str, str, float | None]]:
    """The true graph and then each learned one: its label, its picture, and its mean F1 over all seeds."""
    from berry_gym.benchmark.figures import graph_figure, save

    graphs: list[tuple[str, str, float | None]] = []
    for n, (agent, value) in enumerate(shown.items(), 1):
        if "graphs" not in value:
            continue
        if not graphs:
            truth = save(card.path, graph_figure(value["graphs"]["true"]), f"graph-{stem}-true")
            graphs.append(("the truth", truth, None))
        learned = save(card.path, graph_figure(value["graphs"]["learned"]), f"graph-{stem}-agent{n}")
        f1 = card.results.f1[(card.results.task == task) & (card.results.agent == agent)].mean()
        graphs.append((card.label(agent), learned, f1))
    return graphs


def _choices(runs: Mapping[str, list[JobResult]]) -> pd.DataFrame:
    """How often each agent used an object in the probe. A column is whether the use was bad, and the object's kind."""
    rows = [
        (label, not is_good, kind, share)
        for label, found in runs.items()
        for run in found
        for kind, is_good, share in run.value.get("choices", ())
    ]
    choices = pd.DataFrame(rows, columns=["label", "is_bad", "kind", "share"])
    return choices.pivot_table("share", "label", ["is_bad", "kind"]).reindex(choices.label.unique())
