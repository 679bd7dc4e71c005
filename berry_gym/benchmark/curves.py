"""A comparison's learning curves on one task: their data, and how they are drawn."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from berry_gym.benchmark.abilities import LEVELS, TRAINING_TASKS
from berry_gym.benchmark.figures import GREY, add_legend, column_figure, draw_curve, draw_level, line_style
from berry_gym.benchmark.scores import ScoreTables
from berry_gym.benchmark.statistics import iqm_interval
from berry_gym.intervals import Interval, clipped, mean_interval
from berry_gym.truth.probes import CHANCE

Y_LABELS = {
    "training": "episode reward in training",
    "reward": "episode reward, frozen",
    "success_rate": "success rate, frozen",
    "probe": "balanced accuracy in the probe",
    "f1": "F1 of the learned graph",
}


class Curves(NamedTuple):
    """All that one figure shows.

    Attributes:
        task: The task's name.
        metric: A key of `Y_LABELS`.
        steps: The steps of training.
        agents: For each agent's label, its place among the agents, and its runs' values indexed by step.
        levels: The horizontal lines: each one's name, its height, and whether it is a ceiling.
    """

    task: str
    metric: str
    steps: int
    agents: dict[str, tuple[int, pd.Series]]
    levels: list[tuple[str, float, bool]]


def curves_of(card: ScoreTables, task: str, metric: str) -> Curves:
    table, column = (card.curves, "reward") if metric == "training" else (card.checkpoints, metric)
    points = table[table.task == task].dropna(subset=column).set_index("step")
    agents = {
        card.runs_of(agent, task).named(card.label(agent)): (index, values)
        for index, agent in enumerate(card.agents)
        if len(values := points[points.agent == agent][column])
    }
    if metric == "probe":
        levels = [("chance", CHANCE, False)]
    else:
        anchors = card.results[(card.results.task == task) & card.results.role.isin(["floor", "ceiling"])]
        ends = anchors.dropna(subset=column).groupby(["role", "agent"])
        levels = [(str(name), runs[column].mean(), role == "ceiling") for (role, name), runs in ends]
        levels += [(name, score, name == "bayes") for name, score in card.tasks[task].get("references", {}).items()]
    return Curves(task, metric, card.plan["steps"], agents, levels)


def curves_figure(curves: Curves) -> Figure:
    figure, ax = column_figure()
    add_legend(figure, draw_curves(curves, ax))
    return figure


def draw_curves(curves: Curves, ax: Axes) -> dict[str, Line2D]:
    """Draw each agent's curve and the ends of the scale, and return the curves by label."""
    task, metric, steps, agents, levels = curves
    bounds = LEVELS.get(metric, ())

    def band(runs: pd.Series) -> Interval:
        return clipped(iqm_interval(runs, mean_interval(runs, bounds)), bounds)

    lines = {
        label: draw_curve(ax, values, band, line_style(index) | {"clip_on": False})
        for label, (index, values) in agents.items()
    }
    for name, height, is_ceiling in levels:
        draw_level(ax, name, steps, height, is_ceiling)
    if task in TRAINING_TASKS and TRAINING_TASKS[task].first_half:
        ax.axvline(steps / 2, color=GREY, linewidth=0.9)
    ax.set(title=task, xlabel="training steps", ylabel=Y_LABELS[metric], xlim=(0, steps or 1))
    ax.margins(y=0.1)
    if metric in ("probe", "f1"):
        ax.set_ylim(min(0.4 if metric == "probe" else -0.04, ax.get_ylim()[0]), 1.04)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines
