"""A stored comparison, and the files that are made from it."""

from __future__ import annotations

import math
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from berry_gym.run.untrusted import no_code_from
from berry_gym.study import scores
from berry_gym.study.abilities import abilities_of
from berry_gym.study.store import Store
from berry_gym.study.tables import write_csv

KIND = "comparison"


class Scorecard:
    """Everything in the folder `path`, whichever calls of `compare` put it there."""

    def __init__(self, path: Path) -> None:
        store = Store(path, KIND)
        self.path, self.plan, self.outcomes = path, store.plan["fixed"], store.outcomes()
        self.agents, self.tasks = (
            {name.removeprefix(prefix): value for name, value in self.plan.items() if name.startswith(prefix)}
            for prefix in ("agent ", "task ")
        )
        self.abilities = abilities_of(list(self.tasks))

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row a run, as in `results.csv`."""
        return scores.results_table(self.outcomes, self.tasks)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row an agent and ability, as in `scores.csv`."""
        table = scores.scores_table(self.results, list(self.agents), self.abilities)
        return table.assign(label=table.agent.map({agent: self.label(agent) for agent in self.agents}))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The learning curves, as in `curves.csv`."""
        return scores.curves_table(self.outcomes)

    @property
    def failures(self) -> pd.DataFrame:
        return self.results.dropna(subset="error")[["agent", "task", "seed", "error"]]

    def plot_curves(self, ax: Any = None, task: str | None = None) -> Any:
        """Draw the learning curves of one task, by default the first, and return the matplotlib axes."""
        from berry_gym.study.figures import plot_curves

        return plot_curves(self, ax, task or next(iter(self.tasks)))

    def write(self) -> Path:
        """Write the tables, the figures and the page. Returns the page's path."""
        from berry_gym.study.page import write_page

        for name in ("results", "scores", "curves"):
            write_csv(self.path / f"{name}.csv", getattr(self, name))
        with no_code_from(self.path):
            return write_page(self)

    def label(self, agent: str) -> str:
        """An agent's name, marked if it reads the world's state or rules, or was trained beforehand."""
        own = self.results[(self.results.role == "agent") & (self.results.agent == agent)]
        marks = [mark for mark in ("privileged", "pretrained") if own[mark].any()]
        return f"{agent} ({', '.join(marks)})" if marks else agent

    def to_markdown(self) -> str:
        """The scores, an agent a row."""
        table = [["agent", *self.scores.ability.unique()]]
        for agent, rows in self.scores.groupby("agent", sort=False):
            failed = agent in set(self.failures.agent)
            table.append([self.label(str(agent)), *(_cell(row, failed) for row in rows.itertuples())])
        table = [[re.sub(r"([\\|<*`\[])", r"\\\1", " ".join(cell.split())) for cell in row] for row in table]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        table.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table)

    __repr__ = _repr_markdown_ = to_markdown


def _cell(row: Any, failed: bool) -> str:
    if not math.isnan(row.score):
        return f"{row.score:z.2f}" + ("" if math.isnan(row.low) else f" ({row.low:z.2f} to {row.high:z.2f})")
    if not math.isnan(row.raw):
        return f"{row.raw:z.2f} unscaled"
    return "failed" if failed else "-"
