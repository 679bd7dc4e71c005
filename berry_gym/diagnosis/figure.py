"""The figure of a diagnosis: a row for each kind and variable. It can be read in grey."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from berry_gym.diagnosis.verdicts import FAULTS, RELIES, Row
from berry_gym.render.style import COLOURS, COLUMN, GREY, style

_IDEAL: dict[str, Any] = {"marker": "|", "markersize": 9, "color": "black", "markeredgewidth": 0.7}
_POLICY: dict[str, Any] = {"marker": "o", "markersize": 4, "markeredgewidth": 0}
_AVERAGE: dict[str, Any] = {"marker": "s", "markersize": 3.2, "markeredgewidth": 0.7, "markerfacecolor": "none"}
_RUN: dict[str, Any] = {"marker": "x", "markersize": 2.6, "markeredgewidth": 0.5, "color": "black", "linewidth": 0}
_BAND: dict[str, Any] = {"color": "0.91", "linewidth": 0}
_SMALL_LETTER = 0.056
"""The width of a letter of a verdict, in inches."""

Runs = Sequence[Sequence[float]]
"""For each row that is a mean, the effect in each run."""


class PaperFigure(Figure):
    """A figure that keeps the reports' style whenever it is saved, so that a PDF has no Type 3 fonts."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with style():
            super().savefig(*arguments, **{"dpi": 300, **options})


def new_axes(rows: Sequence[Row], figure: Figure, runs: Runs = ()) -> Axes:
    """Draw the rows in an empty figure, in the reports' style."""
    names = max(max(0.066 * len(_label(row)), _SMALL_LETTER * len(row.verdict_text)) for row in rows)
    points = max(1.9, *(_SMALL_LETTER * len(_context(row)) for row in rows))
    figure.set_size_inches(max(COLUMN, names + points + 0.1), 0.8 + 0.3 * len(rows))
    figure.set_layout_engine("constrained")
    with style():
        return draw(rows, figure.add_subplot(), runs)


def picture(rows: Sequence[Row], kind: str) -> bytes:
    """The figure as the content of a file of this kind, such as "pdf"."""
    new_axes(rows, figure := PaperFigure())
    figure.savefig(file := io.BytesIO(), format=kind)
    return file.getvalue()


def draw(rows: Sequence[Row], ax: Axes, runs: Runs = ()) -> Axes:
    """Draw the rows on these axes, from the top down."""
    if isinstance(ax.figure, Figure) and ax.figure.get_layout_engine() is None:
        ax.figure.set_layout_engine("tight")  # Or the figure's edges would cut the names and the verdicts off.
    ax.axvspan(-RELIES, RELIES, zorder=0, **_BAND)
    for y, (above, below) in enumerate(pairwise(rows)):
        if above.kind != below.kind:
            ax.axhline(y + 0.71, color="0.8", linewidth=0.5, zorder=1)
    for y, row in enumerate(rows):
        _draw_row(ax, y, row)
    for y, effects in enumerate(runs):
        ax.plot(effects, [y - 0.19] * len(effects), **_RUN)
    ax.set_ylim(len(rows) - 0.3, -0.35)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 5, 10]))
    ax.set_xlabel("Effect on the chance of use")
    ax.set_yticks(range(len(rows)), list(map(_label, rows)), parse_math=False)
    ax.tick_params(axis="y", length=0, pad=4)
    ax.spines[["top", "right", "left"]].set_visible(False)
    _add_legend(ax, has_averages=any(row.context for row in rows), has_runs=any(runs))
    return ax


def _draw_row(ax: Axes, y: int, row: Row) -> None:
    """The name and the points are on one line. The verdict and the context are on the next."""
    colour = COLOURS[1] if row.verdict in FAULTS else COLOURS[0] if row.verdict == "relies on a cause" else GREY
    ax.plot(row.ideal, y, **_IDEAL)
    ax.plot([row.low, row.high], [y, y], color=colour, linewidth=1.1, solid_capstyle="butt")
    ax.plot(row.effect, y, color=colour, **_POLICY)
    text: dict[str, Any] = {"color": colour, "size": "small", "va": "top", "parse_math": False}
    text |= {"xy": (0, y), "xycoords": ax.get_yaxis_transform(), "textcoords": "offset fontsize"}
    ax.annotate(row.verdict_text, xytext=(-0.6, -0.92), ha="right", **text)
    if row.context:
        ax.plot(row.average, y, color=colour, **_AVERAGE)
        ax.annotate(_context(row), xytext=(-0.2, -0.92), **text)


def _label(row: Row) -> str:
    return f"{row.kind}: {row.variable}"


def _context(row: Row) -> str:
    return row.context and f"where {row.context}"


def _add_legend(ax: Axes, has_averages: bool, has_runs: bool) -> None:
    """Put the legend below the x label, so that a title has room."""
    handles = {
        "mean of runs, 95%" if has_runs else "policy, 95%": Line2D([], [], color=GREY, linewidth=1.1, **_POLICY),
        "perfect chooser": Line2D([], [], linewidth=0, **_IDEAL),
        f"within ±{RELIES}": Patch(**_BAND),
    }
    if has_averages:
        handles["over all contexts"] = Line2D([], [], color=GREY, linewidth=0, **_AVERAGE)
    if has_runs:
        handles["one run"] = Line2D([], [], **_RUN)
    drop = 10 + 2.5 * float(ax.xaxis.label.get_fontsize())
    below = offset_copy(ax.transAxes, ax.figure, y=-drop, units="points")  # type: ignore[arg-type]
    spacing: dict[str, Any] = {
        "columnspacing": 0.9,
        "handlelength": 1.3,
        "handletextpad": 0.4,
        "borderpad": 0,
        "borderaxespad": 0.3,
    }
    place: dict[str, Any] = {"loc": "upper right", "bbox_to_anchor": (1, 0), "bbox_transform": below}
    ax.legend(handles.values(), handles, ncols=2, frameon=False, fontsize="small", **place, **spacing)
