"""The style of every figure, and how one is saved."""

from __future__ import annotations

import io
import math
import textwrap
from base64 import b64encode
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from berry_gym.storage import subfolder, write_whole

# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#222222")
GREY = "#6b7280"
_MARKERS = "os^Dv<>PX*h"
_DASHES = ("-", "--", "-.", (0, (1, 1)))
COLUMN = 3.3
"""Inches: one column of a two-column paper."""
_STYLE: Any = {
    "text.parse_math": False,  # A user's name for an agent stays text.
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "berry-gym",
}


def style() -> AbstractContextManager[None]:
    return mpl.rc_context(_STYLE)


def look(index: int) -> dict[str, Any]:
    """Of a line. Its dashes and its marker tell it from the others in grey too."""
    return {
        "color": COLOURS[index % len(COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3.5,
        "linewidth": 1.3,
    }


def column_figure(height: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(COLUMN, height), layout="constrained")
    return figure, figure.add_subplot()


def add_legend(figure: Figure, lines: Mapping[str, Any]) -> None:
    """Below the axes, which keep their size."""
    columns = max(1, min(3, 40 // max((len(label) + 3 for label in lines), default=1)))
    labels = [textwrap.fill(label, 48) for label in lines]
    rows = math.ceil(sum(1 + label.count("\n") for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + 0.16 * rows + 0.1)
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns, handlelength=2.8, columnspacing=1)


def saved(folder: Path, figure: Figure, name: str) -> str:
    """Write a figure as PDF and SVG under `figures/` in `folder`, and return it as a data URI."""
    # With no date, the same results give the same files.
    for kind, date in {"pdf": "CreationDate", "svg": "Date"}.items():
        figure.savefig(file := io.BytesIO(), format=kind, metadata={date: None})
        write_whole(subfolder(folder, "figures") / f"{name}.{kind}", file.getvalue())
    return data_uri("image/svg+xml", file.getvalue())


def all_saved(folder: Path, figures: list[Figure], name: str) -> list[str]:
    """As `name`, `name-2` and so on."""
    return [saved(folder, figure, f"{name}-{n}" if n > 1 else name) for n, figure in enumerate(figures, 1)]


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
