"""The scorecard's figures."""

from __future__ import annotations

import math
from typing import Any

import networkx as nx
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, MaxNLocator

from berry_gym.spelling import unknown
from berry_gym.study.figures import COLOURS, GREY, style
from berry_gym.study.scorecard.abilities import TASKS
from berry_gym.study.scorecard.scores import Scores
from berry_gym.study.statistics import estimate


def colour_of(card: Scores, agent: str) -> str:
    return COLOURS[list(card.agents).index(agent) % len(COLOURS)]


def plot_curves(card: Scores, ax: Any, task: str) -> Any:
    if task not in card.tasks:
        raise ValueError(unknown("task", task, card.tasks))
    with style():
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        lines = _draw_curves(card, ax, task)
        ax.legend(lines.values(), lines.keys())
    return ax


def curves_figure(card: Scores) -> Figure:
    figure, axes = _panels(len(card.tasks), columns=3, height=3.6 if len(card.tasks) < 3 else 2.7)
    lines: dict[str, Any] = {}
    for ax, task in zip(axes, card.tasks, strict=True):
        lines |= _draw_curves(card, ax, task)
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=max(1, min(len(lines), 6)))
    return figure


def scores_figure(card: Scores) -> Figure:
    abilities = card.scores.groupby("ability", sort=False)
    figure, axes = _panels(abilities.ngroups, columns=3, height=0.8 + 0.24 * len(card.agents))
    for index, (ax, (ability, rows)) in enumerate(zip(axes, abilities, strict=True)):
        for end in (0, 1):
            ax.axvline(end, color=GREY, linewidth=0.8, linestyle=":")
        for place, row in enumerate(rows.itertuples()):
            colour = colour_of(card, str(row.agent))
            ax.plot([row.low, row.high], [place, place], color=colour, linewidth=5, alpha=0.35, solid_capstyle="butt")
            ax.plot(row.score, place, "o", color=colour, markersize=5)
        ax.set(title=ability, ylim=(len(rows) - 0.4, -0.6))
        ax.set_yticks(range(len(rows)), [card.label(agent) if index % 3 == 0 else "" for agent in rows.agent])
        ax.tick_params(axis="y", length=0)
        ax.spines.left.set_visible(False)
    return figure


def graph_figure(edges: list[Any]) -> Figure:
    from berry_gym.render.graph import draw_graph

    figure = Figure(figsize=(4.2, 3.2), layout="constrained")
    graph: Any = nx.DiGraph()
    graph.add_edges_from(edges)
    draw_graph(graph, figure.subplots())
    return figure


def _panels(count: int, columns: int, height: float) -> tuple[Figure, list[Any]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(10.5, height * rows + 0.3), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _draw_curves(card: Scores, ax: Any, task: str) -> dict[str, Any]:
    lines, steps = {}, card.plan["steps"]
    for index, agent in enumerate(card.agents):
        rows = card.curves[(card.curves.task == task) & (card.curves.agent == agent)]
        points = [(step, *estimate([group.reward])) for step, group in rows.groupby("step")]
        if points:
            step, middle, low, high = zip(*points, strict=True)
            look = {"linestyle": "-" if index < len(COLOURS) else "--", "marker": "o" if len(points) < 4 else ""}
            (lines[card.label(agent)],) = ax.plot(step, middle, color=colour_of(card, agent), linewidth=1.6, **look)
            ax.fill_between(step, low, high, color=colour_of(card, agent), alpha=0.15, linewidth=0)
    anchors = card.results[(card.results.task == task) & (card.results.role != "agent")].dropna(subset="reward")
    for (role, name), rows in anchors.groupby(["role", "agent"]):
        ax.axhline(rows.reward.mean(), color=GREY, linewidth=0.9, linestyle=":")
        # The floor may lie just under the ceiling, so its name goes below its line.
        above = role == "ceiling"
        look = {"textcoords": "offset points", "va": "bottom" if above else "top", "ha": "right", "color": GREY}
        ax.annotate(name, (steps, rows.reward.mean()), (0, 2 if above else -2), fontsize=8, **look)
    if task in TASKS and TASKS[task].first_half:
        ax.axvline(steps / 2, color=GREY, linewidth=0.9)
    ax.set(title=task, xlabel="training steps", ylabel="reward an episode", xlim=(0, steps))
    ax.margins(y=0.1)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines
