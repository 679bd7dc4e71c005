"""The scorecard's figures. Each has one panel, and fits a paper's column."""

from __future__ import annotations

import textwrap
from typing import Any

import networkx as nx
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from berry_gym.spelling import unknown
from berry_gym.study.figures import GREY, add_legend, column_figure, look, style
from berry_gym.study.scorecard.abilities import TASKS
from berry_gym.study.scorecard.scores import Scores
from berry_gym.study.statistics import estimate

AXES = {
    "training": "reward an episode, in training",
    "reward": "reward an episode, frozen",
    "success_rate": "success rate, frozen",
    "probe": "probe score",
    "f1": "F1 of the learned graph",
}


def look_of(card: Scores, agent: str) -> dict[str, Any]:
    return look(list(card.agents).index(agent))


def plot_curves(card: Scores, ax: Any, task: str, metric: str) -> Any:
    if task not in card.tasks:
        raise ValueError(unknown("task", task, card.tasks))
    if metric not in AXES:
        raise ValueError(unknown("metric", metric, AXES))
    if metric != "training" and card.checkpoints.empty:
        raise ValueError(f"This comparison has no checkpoints, so no curve of {metric}. Compare with checkpoints=5.")
    with style():
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        lines = _draw_curves(card, ax, task, metric)
        ax.legend(lines.values(), lines.keys())
    return ax


def curves_figure(card: Scores, task: str, metric: str) -> Figure:
    figure, ax = column_figure(2.3)
    add_legend(figure, _draw_curves(card, ax, task, metric))
    return figure


def scores_figure(card: Scores, ability: str) -> Figure:
    rows = card.scores[card.scores.ability == ability]
    labels = [textwrap.fill(label, 22) for label in rows.label]
    figure, ax = column_figure(0.6 + len(rows) * (0.08 + 0.13 * max(1 + label.count("\n") for label in labels)))
    for end in (0, 1):
        ax.axvline(end, color=GREY, linewidth=0.8, linestyle=":")
    for place, row in enumerate(rows.itertuples()):
        own = look_of(card, str(row.agent))
        ax.plot([row.low, row.high], [place, place], color=own["color"], linewidth=5, alpha=0.35, solid_capstyle="butt")
        ax.plot(row.score, place, **own | {"markersize": 5})
    ax.set(title=ability, ylim=(len(rows) - 0.4, -0.6))
    ax.set_yticks(range(len(rows)), labels)
    ax.tick_params(axis="y", length=0)
    ax.spines.left.set_visible(False)
    return figure


def graph_figure(edges: list[Any]) -> Figure:
    from berry_gym.render.graph import draw_graph

    figure, ax = column_figure(2.6)
    graph: Any = nx.DiGraph()
    graph.add_edges_from(edges)
    draw_graph(graph, ax)
    for text in ax.texts:
        text.set_fontsize(0.8 * text.get_fontsize())
    return figure


def points_of(card: Scores, task: str, metric: str) -> pd.DataFrame:
    """With the columns `agent`, `step` and `value`."""
    table = card.curves.rename(columns={"reward": metric}) if metric == "training" else card.checkpoints
    return table[table.task == task].rename(columns={metric: "value"}).dropna(subset="value")


def _draw_curves(card: Scores, ax: Any, task: str, metric: str) -> dict[str, Any]:
    steps = card.plan["steps"]
    table = points_of(card, task, metric)
    lines = {}
    for agent in card.agents:
        points = [(step, *estimate([runs.value])) for step, runs in table[table.agent == agent].groupby("step")]
        if points:
            step, middle, low, high = zip(*points, strict=True)
            own = look_of(card, agent)
            (lines[card.label(agent)],) = ax.plot(step, middle, markevery=1 + len(step) // 8, clip_on=False, **own)
            ax.fill_between(step, low, high, color=own["color"], alpha=0.15, linewidth=0)
    for name, level, is_ceiling in _levels(card, task, metric):
        ax.axhline(level, color=GREY, linewidth=0.8, linestyle=":")
        # The floor may lie just under the ceiling, so its name goes below its line.
        offset, side = (2, "bottom") if is_ceiling else (-2, "top")
        place = {"textcoords": "offset points", "va": side, "ha": "right"}
        ax.annotate(name, (steps, level), (-4, offset), fontsize=7, color=GREY, **place)
    if task in TASKS and TASKS[task].first_half:
        ax.axvline(steps / 2, color=GREY, linewidth=0.9)
    ax.set(title=task, xlabel="training steps", ylabel=AXES[metric], xlim=(0, steps))
    ax.margins(y=0.1)
    if metric in ("probe", "f1"):
        ax.set_ylim(min(0.4 if metric == "probe" else -0.04, ax.get_ylim()[0]), 1.04)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _levels(card: Scores, task: str, metric: str) -> list[tuple[str, float, bool]]:
    """The ends of the scale: each one's name, its value, and whether it is the upper."""
    if metric == "probe":
        return [("chance", 0.5, False)]
    column = "reward" if metric == "training" else metric
    anchors = card.results[(card.results.task == task) & (card.results.role != "agent")].dropna(subset=column)
    return [
        (str(name), runs[column].mean(), role == "ceiling") for (role, name), runs in anchors.groupby(["role", "agent"])
    ]
