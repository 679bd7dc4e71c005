"""The figure of a diagnosis: a row for each kind and variable. It can be read in grey."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from berry_gym.diagnosis.verdicts import FAULTS, RELIES, Row
from berry_gym.render.style import COLOURS, COLUMN, GREY, style

_IDEAL: dict[str, Any] = {
    "marker": "D",
    "markersize": 6.5,
    "markerfacecolor": "none",
    "color": "black",
    "markeredgewidth": 0.6,
}
_POLICY: dict[str, Any] = {"marker": "o", "markersize": 3.5, "markeredgewidth": 0}
_AVERAGE: dict[str, Any] = {"marker": "|", "markersize": 6, "markeredgewidth": 1.1}


def new_axes(rows: Sequence[Row], figure: Figure) -> Axes:
    """Draw the rows in an empty figure, in the reports' style."""
    row_height = 0.27 if any(row.context for row in rows) else 0.18
    label = max(len(_label(row)) for row in rows)
    verdict = max(len(line) for row in rows for line in _verdict_lines(row))
    width = 1.2 + 0.065 * label + 0.053 * verdict  # Inches: for the points, and for a letter on each side of them.
    figure.set_size_inches(max(COLUMN, width), 0.8 + row_height * len(rows))
    figure.set_layout_engine("constrained")
    with style():
        return draw(rows, figure.add_subplot())


def picture(rows: Sequence[Row], kind: str) -> bytes:
    """The figure as the content of a file of this kind, such as "pdf"."""
    figure = Figure()
    with style():
        new_axes(rows, figure)
        figure.savefig(file := io.BytesIO(), format=kind, dpi=300)
    return file.getvalue()


def draw(rows: Sequence[Row], ax: Axes) -> Axes:
    """Draw the rows on these axes, from the top down."""
    if isinstance(ax.figure, Figure) and ax.figure.get_layout_engine() is None:
        ax.figure.set_layout_engine("tight")  # Or the figure's edges would cut the names and the verdicts off.
    ax.axvspan(-RELIES, RELIES, color="0.93", linewidth=0, zorder=0)
    for y, (above, below) in enumerate(pairwise(rows)):
        if above.kind != below.kind:
            ax.axhline(y + 0.5, color="0.85", linewidth=0.5, zorder=1)
    for y, row in enumerate(rows):
        _draw_row(ax, y, row)
    ax.set(xlim=(-1.15, 1.15), ylim=(len(rows) - 0.4, -0.6), xticks=[-1, 0, 1])
    ax.set_xticks([-0.5, 0.5], minor=True)
    ax.set_xlabel("Effect on the chance of use")
    ax.set_yticks(range(len(rows)), list(map(_label, rows)), parse_math=False)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    _add_legend(ax, has_averages=any(row.context for row in rows))
    return ax


def _draw_row(ax: Axes, y: int, row: Row) -> None:
    colour = COLOURS[1] if row.verdict in FAULTS else COLOURS[0] if row.verdict == "relies on a cause" else GREY
    ax.plot(row.ideal, y, **_IDEAL)
    ax.plot([row.low, row.high], [y, y], color=colour, linewidth=1.1, solid_capstyle="butt")
    ax.plot(row.effect, y, color=colour, **_POLICY)
    if row.context:
        ax.plot(row.average, y, color=colour, **_AVERAGE)
    beside = offset_copy(ax.get_yaxis_transform(), ax.figure, x=4, units="points")  # type: ignore[arg-type]
    text = "\n".join(_verdict_lines(row))
    ax.text(1, y, text, transform=beside, color=colour, size="small", va="center", linespacing=1.05, parse_math=False)


def _label(row: Row) -> str:
    return f"{row.kind}: {row.variable}"


def _verdict_lines(row: Row) -> list[str]:
    return [row.verdict, f"where {row.context}"] if row.context else [row.verdict]


def _add_legend(ax: Axes, has_averages: bool) -> None:
    """Below the axis's label, so that a title has room."""
    handles = {
        "policy, 95%": Line2D([], [], color=GREY, linewidth=1.1, **_POLICY),
        "perfect chooser": Line2D([], [], linewidth=0, **_IDEAL),
    }
    if has_averages:
        handles["on average"] = Line2D([], [], color=GREY, linewidth=0, **_AVERAGE)
    drop = 10 + 2.5 * float(ax.xaxis.label.get_fontsize())
    below = offset_copy(ax.transAxes, ax.figure, y=-drop, units="points")  # type: ignore[arg-type]
    spacing: dict[str, Any] = {
        "columnspacing": 0.9,
        "handlelength": 1.3,
        "handletextpad": 0.4,
        "borderpad": 0,
        "borderaxespad": 0.3,
    }
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    ax.legend(handles.values(), handles, ncols=3, frameon=False, fontsize="small", **place, **spacing)
