"""A stored exam, as `exam` and `load` return it."""

from __future__ import annotations

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from berry_gym.benchmark.report import Report, latex, markdown
from berry_gym.benchmark.statistics import mean_interval
from berry_gym.intervals import Interval
from berry_gym.storage import subfolder, write_whole
from berry_gym.tasks.parts import CONTROL

PASS_MARK = 0.5
"""Of a control: half-way from chance to every answer right."""
_SCORES = ["agent", "task", "score", "low", "high", "control", "ceiling", "tells", "runs"]


class Exam(Report):
    KIND = "exam"
    AGENT_KEY = "agent"
    TABLES = ("scores", "results")
    TEMPLATE = "exam.html"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.agents = self.defined("agent")
        self.tasks = self.defined("task")

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row a run and group of probes, as in `results.csv`."""
        rows = [
            (run.condition["agent"], run.condition["task"], run.seed, group, score)
            for run in self.outcomes
            for group, score in (run.value or {}).get("groups", {}).items()
        ]
        return pd.DataFrame(rows, columns=["agent", "task", "seed", "group", "score"])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row an agent and task, as in `scores.csv`. A score `tells` nothing if its control fails."""
        rows = []
        for agent in self.agents:
            for task, about in self.tasks.items():
                runs = self.results[(self.results.agent == agent) & (self.results.task == task)]
                groups = {group: own.score for group, own in runs.groupby("group")}
                control = groups.pop(CONTROL).mean() if groups else math.nan
                lowest = min(map(mean_interval, groups.values()), default=Interval(*[math.nan] * 3))
                # A ceiling above 0 is a matter of too little data, so it holds for one budget only.
                ceiling = about["ceiling"] if self.plan["budget"] == 1 or not about["ceiling"] else math.nan
                rows.append((agent, task, *lowest, control, ceiling, control >= PASS_MARK, runs.seed.nunique()))
        return pd.DataFrame(rows, columns=_SCORES)

    @property
    def failures(self) -> pd.DataFrame:
        rows = [{**run.condition, "seed": run.seed, "error": run.error} for run in self.outcomes if run.error]
        return pd.DataFrame(rows, columns=["agent", "task", "seed", "error"])

    def cautions(self) -> list[str]:
        few = 0 < len(self.seeds) < 8
        return ["With fewer than 8 seeds a score says little: each run answers only a few probes."] * few

    def page(self) -> dict[str, Any]:
        from berry_gym.benchmark.figures import saved
        from berry_gym.examination.picture import picture
        from berry_gym.examination.scenes import viewer_of

        write_whole(self.path / "scores.tex", self.to_latex() + "\n")
        scenes = {}
        for number, (name, about) in enumerate(self.tasks.items(), 1):
            if about.get("example", {}).get("scenes"):
                viewer_of(name, about["example"]).save(subfolder(self.path, "scenes") / f"task{number}.html")
                scenes[name] = f"scenes/task{number}.html"
        return {"picture": saved(self.path, picture(self.scores), "scores"), "scenes": scenes, "pass_mark": PASS_MARK}

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        key = "1 is every answer right, 0 is chance, and -1 is every answer wrong."
        if (self.scores.control < PASS_MARK).any():
            key += "\nA score in brackets tells nothing, since its control failed. A larger budget gives more training."
        return f"{self.to_markdown()}\n\n{key}", {"scores": self.scores}

    def to_markdown(self) -> str:
        """The scores, an agent a row."""
        return markdown(self._cells(), aligned=True)

    def to_latex(self) -> str:
        return latex(self._cells().replace(r"-(?=\d+\.\d)", "−", regex=True))

    def __repr__(self) -> str:
        text, _ = self.summary()
        return "\n".join([text, *self.cautions()])

    _repr_markdown_ = __repr__

    def _cells(self) -> pd.DataFrame:
        cells = np.reshape([_cell(row) for row in self.scores.itertuples()], (len(self.agents), len(self.tasks)))
        rows = [[agent, *own] for agent, own in zip(self.agents, cells.tolist(), strict=True)]
        return pd.DataFrame(rows, columns=["agent", *self.tasks])


def _cell(row: Any) -> str:
    if not row.runs:
        return "no result"
    return f"{row.score:z.2f}" if row.tells else f"({row.score:z.2f})"
