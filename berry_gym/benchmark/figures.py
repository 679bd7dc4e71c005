"""The reports' figures: each kind of plot, and how a figure is saved.

Each fits a paper's column (3.3 inches) or page, and can be read in greyscale.
"""

from __future__ import annotations

import io
import math
import textwrap
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from berry_gym.benchmark.statistics import mean_interval
from berry_gym.benchmark.tables import Score, decimal
from berry_gym.diagnosis.figure import new_axes
from berry_gym.diagnosis.verdicts import Row
from berry_gym.garbage import no_garbage_collection
from berry_gym.intervals import Interval
from berry_gym.render.style import COLOURS as COLOURS
from berry_gym.render.style import COLUMN as COLUMN
from berry_gym.render.style import GREY as GREY
from berry_gym.render.style import style as style
from berry_gym.storage import subfolder, write_whole

LineStyle = dict[str, Any]
"""Keyword arguments of `Axes.plot`."""

FORMATS = {"pdf": "CreationDate", "svg": "Date"}
"""Each format of a figure, with the name of its date. With no date, the same results give the same files."""
GREEN = COLOURS[2]
_MARKERS = "os^Dv<>PX*h"
_DASHES = ("-", "--", "-.", (0, (1, 1)))


def line_style(index: int) -> LineStyle:
    """The style of the `index`th agent. Its dashes and its marker tell it from the others in grey too."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3.5,
        "linewidth": 1.3,
    }


def column_figure(height: float = 2.3) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(COLUMN, height), layout="constrained")
    return figure, figure.add_subplot()


def draw_curve(ax: Axes, values: pd.Series, interval: Callable[[pd.Series], Interval], line: LineStyle) -> Line2D:
    """Draw one agent's curve with its band. `values` are those of all its runs, indexed by their x."""
    points = {x: interval(sample) for x, sample in values.groupby(level=0)}
    x = np.array(list(points))
    middle, low, high = np.reshape(list(points.values()), (-1, 3)).T
    (curve,) = ax.plot(x, middle, markevery=1 + len(x) // 8, **line)
    ax.fill_between(x, low, high, color=line["color"], alpha=0.15, linewidth=0)
    return curve


def draw_level(ax: Axes, name: str, x: float, y: float, is_ceiling: bool) -> None:
    """Draw an end of the scale. The floor may lie just under the ceiling, so its name goes below its line."""
    ax.axhline(y, color=GREY, linewidth=0.8, linestyle=":")
    offset, side = (2, "bottom") if is_ceiling else (-2, "top")
    ax.annotate(name, (x, y), (-4, offset), fontsize=7, color=GREY, textcoords="offset points", va=side, ha="right")


def add_legend(figure: Figure, curves: Mapping[str, Line2D]) -> None:
    """Add a legend below the axes, which keep their size."""
    columns = max(1, min(3, 40 // max((len(label) + 3 for label in curves), default=1)))
    labels = [textwrap.fill(label, 48) for label in curves]
    rows = math.ceil(sum(1 + label.count("\n") for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + 0.16 * rows + 0.1)
    figure.legend(curves.values(), labels, loc="outside lower center", ncols=columns, handlelength=2.8, columnspacing=1)


def scores_figure(title: str, scores: Mapping[str, Score]) -> Figure:
    """A row for each agent, by label: its score and interval, on the scale from 0 to 1."""
    labels = [textwrap.fill(score.named(label), 22) for label, score in scores.items()]
    figure, ax = _rows_figure(title, labels, row_height=0.08 + 0.13 * max(1 + label.count("\n") for label in labels))
    for end in (0, 1):
        ax.axvline(end, color=GREY, linewidth=0.8, linestyle=":")
    for y, score in enumerate(scores.values()):
        line = line_style(y)
        ax.plot([score.low, score.high], [y, y], color=line["color"], linewidth=5, alpha=0.35, solid_capstyle="butt")
        line["markersize"] = 5
        ax.plot(score.value, y, **line)
    ax.spines.left.set_visible(False)
    return figure


def gaps_figure(title: str, measure: str, scores: Mapping[str, tuple[Score, Score]]) -> Figure:
    """A row for each agent, by label: its scores in a shift's training world and test world, with their intervals."""
    labels = [textwrap.fill(test.named(label), 22) for label, (_, test) in scores.items()]
    figure, ax = _rows_figure(title, labels, row_height=0.2 + 0.13 * max(1 + label.count("\n") for label in labels))
    figure.set_figheight(figure.get_figheight() + 0.2)
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    points = {}
    for side, (name, marker, fill) in enumerate([("train", "o", "white"), ("test", "s", COLOURS[1])]):
        for row, pair in enumerate(scores.values()):
            y = row + 0.3 * (side - 0.5)
            ax.plot([pair[side].low, pair[side].high], [y, y], color=COLOURS[side], linewidth=1.1)
            (points[name],) = ax.plot(pair[side].value, y, marker, color=COLOURS[side], mfc=fill, markersize=4.5)
    ax.set_xlabel(f"score by {measure}")
    ax.spines.left.set_visible(False)
    add_legend(figure, points)
    return figure


def runs_figure(title: str, samples: Mapping[str, pd.Series], colours: Sequence[str]) -> Figure:
    """A row for each agent, by label: a dot for each run, and the mean with its interval."""
    figure, ax = _rows_figure(title, list(samples), row_height=0.2)
    for y, (values, colour) in enumerate(zip(samples.values(), colours, strict=True)):
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        ax.plot(values, y + jitter, "o", color=colour, markersize=3, alpha=0.5, markeredgewidth=0)
        mean, low, high = mean_interval(values)
        ax.plot([low, high], [y, y], color="black", linewidth=1.3)
        ax.plot(mean, y, "|", color="black", markersize=10, markeredgewidth=1.5)
    return figure


def heatmap_figure(scores: Mapping[str, Mapping[str, Score]], ceilings: Mapping[str, float]) -> Figure:
    """Scores by label and task, with all that qualifies each, above a row of the tasks' ceilings. Darker is better."""
    figure = Figure(figsize=(1.2 + 0.95 * len(ceilings), 0.95 + 0.6 * len(scores)), layout="constrained")
    ax = figure.add_subplot()
    for y, row in enumerate(scores.values()):
        for x, score in enumerate(row.values()):
            _draw_tile(ax, x, y, score)
    last_row = len(scores) - 0.25
    for x, ceiling in enumerate(ceilings.values()):
        ax.text(x, last_row, "none" if pd.isna(ceiling) else decimal(ceiling), ha="center", va="center")
    ax.set(xlim=(-0.5, len(ceilings) - 0.5), ylim=(len(scores), -0.5))
    ax.set_xticks(range(len(ceilings)), [textwrap.fill(task, 14) for task in ceilings], size=7)
    labels = [textwrap.fill(label, 18) for label in scores]
    ax.set_yticks([*range(len(scores)), last_row], [*labels, "shortcut's ceiling"])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    key = "0 is chance. Hatched: the control failed, so the score tells nothing."
    ax.set_xlabel(textwrap.fill(key, 18 * len(ceilings)), size=7, color=GREY)
    return figure


def graph_figure(edges: Sequence[tuple[str, str, dict[str, object]]]) -> Figure:
    """A causal graph, from its edges with their attributes."""
    import networkx as nx

    from berry_gym.render.graph import draw_graph

    figure, ax = column_figure(2.6)
    draw_graph(nx.from_edgelist(edges, nx.DiGraph), ax)
    for text in ax.texts:
        text.set_fontsize(0.8 * float(text.get_fontsize()))
    return figure


def diagnosis_figure(rows: Sequence[Row], runs: Sequence[Sequence[float]]) -> Figure:
    new_axes(rows, figure := Figure(), runs)
    return figure


def figure_files(figure: Figure) -> list[bytes]:
    """The figure as the content of a file in each of `FORMATS`."""
    contents = []
    for kind, date in FORMATS.items():
        with no_garbage_collection():
            figure.savefig(file := io.BytesIO(), format=kind, metadata={date: None})
        contents.append(file.getvalue())
        figure.set_layout_engine("none")  # It is laid out now, which takes as long as to draw it.
    return contents


def save_all(folder: Path, figures: Sequence[Figure], name: str) -> list[str]:
    """Write figures under `figures/` in `folder`, as `name`, `name-2` and so on. Returns each SVG as a data URI."""
    pictures = []
    for n, figure in enumerate(figures, 1):
        stem = f"{name}-{n}" if n > 1 else name
        for kind, content in zip(FORMATS, figure_files(figure), strict=True):
            write_whole(subfolder(folder, "figures") / f"{stem}.{kind}", content)
        pictures.append(data_uri("image/svg+xml", content))
    return pictures


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _rows_figure(title: str, labels: Sequence[str], row_height: float) -> tuple[Figure, Axes]:
    """Empty axes with a labelled row at y = 0, 1 and so on, from the top down."""
    figure, ax = column_figure(0.6 + len(labels) * row_height)
    ax.set(title=title, ylim=(len(labels) - 0.4, -0.6))
    ax.set_yticks(range(len(labels)), labels)
    ax.tick_params(axis="y", length=0)
    return figure, ax


def _draw_tile(ax: Axes, x: int, y: int, score: Score) -> None:
    box = (x - 0.47, y - 0.45), 0.94, 0.9
    hatch, colour, weight = ("", "black", "bold") if score.is_valid else ("////", GREY, "normal")
    ax.add_patch(Rectangle(*box, facecolor="#f5f6f8", edgecolor="#d5d8de", hatch=hatch, lw=0))
    if score.is_valid:
        ax.add_patch(Rectangle(*box, facecolor=GREEN, alpha=0.7 * min(1, max(0, score.value)), lw=0))
    headline, *qualifiers = score.lines(if_absent="–", number=decimal)
    ax.text(x, y - 0.24, headline, size=10, weight=weight, ha="center", va="center", color=colour)
    ax.text(x, y - 0.08, "\n".join(qualifiers), size=6, ha="center", va="top", color=colour)
