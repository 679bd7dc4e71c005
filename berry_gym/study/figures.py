"""The style of every figure, and how one is saved."""

from __future__ import annotations

import io
from base64 import b64encode
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from berry_gym.files import subfolder, write_whole

# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#222222")
GREY = "#6b7280"
_STYLE: Any = {
    "text.parse_math": False,  # A user's name for an agent stays text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "berry-gym",
}


def style() -> AbstractContextManager[None]:
    return mpl.rc_context(_STYLE)


def saved(folder: Path, figure: Figure, name: str) -> str:
    """Write a figure as PDF and SVG under `figures/` in `folder`, and return it as a data URI."""
    # With no date, the same results give the same files.
    for kind, date in {"pdf": "CreationDate", "svg": "Date"}.items():
        figure.savefig(file := io.BytesIO(), format=kind, metadata={date: None})
        write_whole(subfolder(folder, "figures") / f"{name}.{kind}", file.getvalue())
    return data_uri("image/svg+xml", file.getvalue())


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
