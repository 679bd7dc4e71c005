"""The one style of all plots."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl

# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#222222")
GREY = "#6b7280"
COLUMN = 3.3
"""Inches: one column of a two-column paper."""
_RC_PARAMS: Any = {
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
    return mpl.rc_context(_RC_PARAMS)
