"""A stored comparison, as `compare` and `load` return it."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd

from berry_gym.benchmark.report import latex, markdown
from berry_gym.benchmark.scores import Scores
from berry_gym.storage import write_whole


class Scorecard(Scores):
    TABLES = ("results", "scores", "curves", "checkpoints", "pairs")
    TEMPLATE = "scorecard.html"

    def plot_curves(self, ax: Any = None, task: str | None = None, metric: str | None = None) -> Any:
        """Draw the learning curves of one task, by default the first, and return the matplotlib axes.

        `metric` is a column of `checkpoints`, or "training" for the reward in training. By default it is the frozen
        agent's reward if there are checkpoints.
        """
        from berry_gym.benchmark.page import plot_curves

        return plot_curves(
            self, ax, task or next(iter(self.tasks)), metric or ("reward" if len(self.checkpoints) else "training")
        )

    def page(self) -> dict[str, Any]:
        from berry_gym.benchmark.page import page, pairs_text

        write_whole(self.path / "scores.tex", self.to_latex() + "\n")
        write_whole(self.path / "pairs.tex", latex(pairs_text(self.pairs)) + "\n")
        return page(self)

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        key = "0 is random and 1 is the oracle. Brackets hold bootstrap intervals, which are too narrow with few seeds."
        return f"{self.to_markdown()}\n\n{key}", {"scores": self.scores}

    def to_markdown(self) -> str:
        """The scores, an agent a row."""
        return markdown(self._cells(), aligned=True)

    def to_latex(self) -> str:
        """The same table. It needs the booktabs package."""
        return latex(self._cells().replace(r"-(?=\d+\.\d)", "−", regex=True))

    def __repr__(self) -> str:
        return "\n\n".join([self.to_markdown(), *self.cautions()])

    _repr_markdown_ = __repr__

    def _cells(self) -> pd.DataFrame:
        table = []
        for agent, rows in self.scores.groupby("agent", sort=False):
            failed = agent in set(self.failures.agent)
            table.append([self.label(str(agent)), *(_cell(row, failed) for row in rows.itertuples())])
        return pd.DataFrame(table, columns=["agent", *self.scores.ability.unique()])


def _cell(row: Any, failed: bool) -> str:
    if not math.isnan(row.score):
        return f"{row.score:z.2f}" + ("" if math.isnan(row.low) else f" ({row.low:z.2f} to {row.high:z.2f})")
    if not math.isnan(row.raw):
        return f"{row.raw:z.2f} unscaled"
    return "failed" if failed else "-"
