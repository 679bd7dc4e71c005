"""The exam in one picture: agents by tasks."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from berry_gym.benchmark.figures import GREY
from berry_gym.benchmark.report import decimal

PASSED = "#009e73"


def picture(scores: pd.DataFrame) -> Figure:
    """It is as wide as a paper's page. Darker is better, in grey too."""
    agents = list(dict.fromkeys(scores.agent))
    ceilings = dict(zip(scores.task, scores.ceiling, strict=True))
    tasks = list(ceilings)
    figure = Figure(figsize=(1.2 + 0.73 * len(tasks), 0.95 + 0.42 * len(agents)), layout="constrained")
    ax = figure.add_subplot()
    row: Any
    for row in scores.itertuples():
        x = tasks.index(row.task)
        y = agents.index(row.agent)
        corner = x - 0.47, y - 0.45
        ax.add_patch(
            Rectangle(
                corner, 0.94, 0.9, facecolor="#f5f6f8", edgecolor="#d5d8de", hatch="" if row.tells else "////", lw=0
            )
        )
        if row.tells:
            ax.add_patch(Rectangle(corner, 0.94, 0.9, facecolor=PASSED, alpha=0.7 * min(1, max(0, row.score)), lw=0))
        look: dict[str, Any] = {"ha": "center", "va": "center", "color": "black" if row.tells else GREY}
        ax.text(x, y - 0.14, decimal(row.score), size=10, weight="bold" if row.tells else "normal", **look)
        ax.text(x, y + 0.24, f"control {decimal(row.control)}", size=6, **look)
    for x, ceiling in enumerate(ceilings.values()):
        ax.text(x, len(agents) - 0.25, "none" if math.isnan(ceiling) else decimal(ceiling), ha="center", va="center")
    ax.set(xlim=(-0.5, len(tasks) - 0.5), ylim=(len(agents), -0.5))
    ax.set_xticks(range(len(tasks)), [textwrap.fill(task, 14) for task in tasks], size=7)
    labels = [*(textwrap.fill(agent, 18) for agent in agents), "shortcut's ceiling"]
    ax.set_yticks([*range(len(agents)), len(agents) - 0.25], labels)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("0 is chance. Hatched: the control failed, so the score tells nothing.", size=7, color=GREY)
    return figure
