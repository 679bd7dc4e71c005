"""`Report`: a folder of runs, read into one tidy table, and written as tables and an HTML page."""

from __future__ import annotations

import math
import os
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import pandas as pd

from berry_gym.agents.optional import LABELS, labels_of
from berry_gym.benchmark.store import FIRST_SEED, JobResult, Store
from berry_gym.benchmark.tables import Score, as_text, decimal, for_terminal, latex, markdown, markdown_text, write_csv
from berry_gym.run.folder import opening
from berry_gym.storage import user_path, write_whole
from berry_gym.types import Json
from berry_gym.validation import unknown

LONGEST_ERROR = 300
"""Characters of an error that a table's note shows."""
RETRIED_NOTE = "{} finished {} of its runs only after a failed attempt. Retries may hide bad runs and raise its score."
PICKED_SEEDS_NOTE = "The seeds of {} are not consecutive from {}, so they may be hand-picked. results.csv lists them."
PLUS_MINUS_NOTE = "± is the larger distance from the estimate to an end of its 95% confidence interval."
ASYMMETRIC_NOTE = "A superscript and a subscript give the two distances of an asymmetric interval."
BOLD_NOTE = "Bold marks the highest score among the agents that are not privileged. The lead may not be significant."
UNLABELLED_NOTE = "Some runs did not record whether their agent was frozen or had scripted navigation."


class Report(ABC):
    """All the runs in a folder, whichever calls put them there. A scorecard, an exam and a study are each one.

    A subclass says which metrics a run has (`metrics_of`), and what is shown (`table`, `summary` and `page`).

    Attributes:
        path: The folder, or None if it was made with no folder and has not been written.
        plan: What the results depend on, by name.
        agents: The definition of each agent, by its label.
        tasks: The definition of each task, by its name.
        seeds: The seeds that have a result, in order.
        job_results: What each run stored.
        folder_warnings: Problems of the folder as a whole, such as missing runs.
    """

    KIND: ClassVar[str]
    """The folder's kind in `plan.json`. The page's template is `templates/KIND.html`."""
    TABLES: ClassVar[tuple[str, ...]]
    """The data frames that are written as CSV files of the same name."""
    AGENT_KEY: ClassVar[str] = "agent"
    TASK_KEY: ClassVar[str] = "task"
    """What the plan and a job's condition call an agent and a task."""

    def __init__(self, path: Path) -> None:
        self._store = store = Store(path, self.KIND)
        self.path = store.path
        self.plan = store.plan["fixed"]
        self.agents = self.definitions(self.AGENT_KEY)
        self.tasks = self.definitions(self.TASK_KEY)
        self.job_results = store.results()
        self.seeds = sorted({result.seed for result in self.job_results})
        self.folder_warnings = []
        if missing := store.missing():
            self.folder_warnings.append(f"{missing} of the planned runs have no result. The same command makes them.")
        if self.seeds and self.seeds[0] < FIRST_SEED <= self.seeds[-1]:
            pooled = f"Seeds below {FIRST_SEED}, which are for tuning, are pooled with seeds for publishing."
            self.folder_warnings.append(pooled)
        for warning in self.folder_warnings:
            warnings.warn(f"In {path}: {warning}", stacklevel=2)

    def forget_folder(self) -> None:
        """Go on without the folder, which is about to be removed."""
        self.path = None  # type: ignore[assignment]

    def definitions(self, kind: str) -> Json:
        """The plan's definitions of one kind, such as "agent", by name."""
        return self._store.definitions(kind)

    def finished(self, **condition: str) -> list[JobResult]:
        """The results of the runs that did not fail, and whose condition has these entries."""
        return [run for run in self.job_results if run.error is None and condition.items() <= run.condition.items()]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, failed or not, in the order of `job_results`."""
        rows = list(map(self.describe_run, self.job_results))
        return pd.DataFrame(rows, columns=["task", "agent", "role", *LABELS, "seed", "error"])

    def describe_run(self, result: JobResult) -> Json:
        """A run's row of `runs`."""
        description = (result.value or {}).get("agent") or {}
        return {
            "task": result.condition[self.TASK_KEY],
            "agent": result.condition.get(self.AGENT_KEY),
            "role": "agent",
            "seed": result.seed,
            "error": result.error,
            **{flag: description.get(flag) for flag in LABELS},
        }

    @cached_property
    def measurements(self) -> pd.DataFrame:
        """The tidy table that every score is worked out from: agent, task, role, seed, metric and value.

        A row's index is that of its run in `runs`.
        """
        rows = [
            (run, metric, value)
            for run, result in enumerate(self.job_results)
            if result.error is None
            for metric, value in self.metrics_of(result.value).items()
        ]
        values = pd.DataFrame(rows, columns=["run", "metric", "value"]).astype({"run": int, "value": float})
        who = self.runs.loc[values.run, ["agent", "task", "role", "seed"]]
        return who.assign(metric=values.metric.to_numpy(), value=values.value.to_numpy())

    def metric_columns(self, metrics: Iterable[str]) -> pd.DataFrame:
        """`measurements` with a row for each of `runs`, and a column for each of these metrics."""
        table = self.measurements.pivot(columns="metric", values="value")
        return table.reindex(index=self.runs.index, columns=list(metrics)).rename_axis(columns=None)

    def stored_rows(self, rows_of: Callable[[Json], Iterable[Sequence[object]]], columns: list[str]) -> pd.DataFrame:
        """A table of the rows that `rows_of` finds in each run, such as a curve's, after its task, agent and seed."""
        rows = [
            (run.condition[self.TASK_KEY], run.condition[self.AGENT_KEY], run.seed, *row)
            for run in self.finished()
            for row in rows_of(run.value)
        ]
        return pd.DataFrame(rows, columns=[self.TASK_KEY, self.AGENT_KEY, "seed", *columns])

    @property
    def failures(self) -> pd.DataFrame:
        """The runs that raised, or whose process died: agent, task, seed and error."""
        return self.runs.loc[self.runs.error.notna(), ["agent", "task", "seed", "error"]]

    def with_failures(self, score: Score, agent: str, tasks: Collection[str]) -> Score:
        """The score, with the agent's failed runs on the tasks that it is read from."""
        own = [run for run in self._failed if run.condition.get(self.AGENT_KEY) == agent]
        errors = [run.error for run in own if run.condition[self.TASK_KEY] in tasks]
        return replace(score, failed=len(errors), error=errors[0] if errors else None)

    @cached_property
    def _failed(self) -> list[JobResult]:
        return [run for run in self.job_results if run.error is not None]

    def label(self, agent: str) -> str:
        """An agent's name as every table and figure shows it, as in "greedy (privileged)"."""
        labels = labels_of(self.flags(agent))
        return f"{agent} ({', '.join(labels)})" if labels else agent

    def flags(self, agent: str) -> dict[str, bool | None]:
        """Whether an agent was privileged, pretrained and so on. One run is enough. None if no run recorded it."""
        return self._flags.get(agent, dict.fromkeys(LABELS))

    @cached_property
    def _flags(self) -> dict[str, dict[str, bool | None]]:
        def flag(values: pd.Series, labelled: bool) -> bool | None:
            return labelled if values.eq(labelled).any() else (not labelled if values.count() else None)

        return {
            str(agent): {name: flag(runs[name], label.value) for name, label in LABELS.items()}
            for agent, runs in self.runs[self.runs.role == "agent"].groupby("agent")
        }

    def notes(self) -> list[str]:
        """What goes at the foot of the main table: each agent's failed runs, and how an earlier release scored."""
        notes = []
        for (role, agent), runs in self.runs.groupby(["role", "agent"]):
            if len(errors := runs.error.dropna()):
                who = agent if role == "agent" else f"The scale's {role}, {agent},"
                first = textwrap.shorten(errors.iloc[0], LONGEST_ERROR, placeholder=" ...")
                notes.append(f"{who} failed in {len(errors)} of {len(runs)} runs. The first error: {first}")
        if any("frozen" not in run.value["agent"] for run in self.finished() if run.value.get("agent")):
            notes.append(UNLABELLED_NOTE)
        undeclared = {
            (run.condition[self.AGENT_KEY], flag): why
            for run in self.finished()
            for flag, why in (run.value.get("agent") or {}).get("undeclared", {}).items()
        }
        notes += [f"{agent} is labelled {LABELS[flag].text}: {why}." for (agent, flag), why in undeclared.items()]
        return notes

    def with_notes(self, table: str) -> str:
        """A Markdown table with the `notes` below it."""
        return "\n\n".join([table, *map(markdown_text, self.notes())])

    def cautions(self) -> list[str]:
        """What a reader must know before trusting the scores, a sentence or two each."""
        return []

    def to_markdown(self) -> str:
        """The main table with its notes, as Markdown."""
        return self.with_notes(markdown(self.table(), aligned=True))

    def to_latex(self, *, notes: bool = True) -> str:
        """The main table as LaTeX for the booktabs package, with its notes and cautions unless `notes` is False."""
        return latex(_with_minus_signs(self.table()), self._all_notes() if notes else ())

    def _all_notes(self) -> list[str]:
        return [*self.notes(), *self.folder_warnings, *self.cautions()]

    def __repr__(self) -> str:
        return for_terminal(self._repr_markdown_())

    def _repr_markdown_(self) -> str:
        return "\n\n".join([self.to_markdown(), *map(markdown_text, self.cautions())])

    def write(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write the tables, the figures and the page into the folder.

        A figure or an episode is drawn again only if its file is missing or changed, or if its data, berry-gym or
        matplotlib's settings have changed. `.pictures.json` keeps track of that, and can be deleted.

        Args:
            out: A new folder, which gets the runs too and becomes its own.

        Returns:
            The path of the page, which needs no other file.

        Raises:
            ValueError: If it has no folder, and none is given.
            FileExistsError: If `out` is not empty.
        """
        if out is not None and (folder := user_path(out).absolute()) != self.path:
            self._store.copy_to(folder, self.job_results)
            self.path = folder
        if self.path is None:
            raise ValueError(f"This {self.KIND} has no folder. Give one, as in write('results').")
        import jinja2

        from berry_gym.benchmark.figures import style

        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
        pages.undefined = jinja2.StrictUndefined
        pages.filters["number"] = decimal
        pages.filters["lines"] = lambda score: score.lines(if_absent="–", number=decimal)
        pages.tests["known"] = pd.notna
        with opening(self.path), style():
            for name in self.TABLES:
                write_csv(self.path / f"{name}.csv", getattr(self, name))
            html = pages.get_template(f"{self.KIND}.html").render(report=self, **self.page())
        write_whole(self.path / "report.html", html)
        return self.path / "report.html"

    @abstractmethod
    def metrics_of(self, value: Json) -> Mapping[str, float | None]:
        """The metrics in what a finished run stored."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The main table, with text in each cell."""

    @abstractmethod
    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        """What the command line prints: as text, and as tables for `--json`."""

    @abstractmethod
    def page(self) -> Mapping[str, object]:
        """Write the figures and any further files, and return the template's values. The template escapes them."""


class Leaderboard(Report):
    """A report with a score for each agent and column: a scorecard or an exam."""

    IF_ABSENT: ClassVar[str] = "no result"
    """What a cell with no score says."""

    @property
    @abstractmethod
    def grid(self) -> Mapping[str, Mapping[str, Score]]:
        """The scores, by agent and then by ability or task."""

    @abstractmethod
    def cells(self) -> pd.DataFrame:
        """The main table, with a `Score` or a text in each cell."""

    def table(self) -> pd.DataFrame:
        return as_text(self.cells(), self.IF_ABSENT)

    @cached_property
    def _tables(self) -> dict[str, tuple[pd.DataFrame, list[str]]]:
        """By name, the cells of each table that has rows, and the sentences that explain it."""
        return {"scores": (self.cells(), [])}

    def to_markdown(self) -> str:
        """The tables with their notes, as Markdown."""
        parts = []
        for cells, key in self._tables.values():
            parts += [markdown(as_text(cells, self.IF_ABSENT), aligned=True), *map(markdown_text, key)]
        return self.with_notes("\n\n".join(parts))

    def to_latex(
        self, table: str | None = None, *, bold_best: bool = False, plus_minus: bool = False, notes: bool = True
    ) -> str:
        """The scores with their notes and cautions, as LaTeX for the booktabs package.

        Args:
            table: "scores" or, in a comparison, "gaps" or "diagnoses". By default, each that there is.
            bold_best: Whether the highest score on each ability or task, and in each shift's test, is bold. Privileged
                agents do not compete.
            plus_minus: Whether to write "0.80 ± 0.05", with the wider side of the interval, in place of its two ends.
                An asymmetric interval has both sides, as a superscript and a subscript.
            notes: Whether a paragraph below each table has its notes and cautions. Labels and failed runs are in the
                table itself.

        Returns:
            A `tabular` for each table.

        Raises:
            ValueError: If there is no such table.
        """
        if table not in (None, *self._tables):
            raise ValueError(unknown(f"table of this {self.KIND}", table, self._tables))
        best = self._best_ids() if bold_best else set()
        parts = []
        for name in [table] if table else self._tables:
            cells, key = self._tables[name]
            texts = as_text(cells, self.IF_ABSENT, plus_minus)
            bold = [(y, x) for y, row in enumerate(cells.to_numpy()) for x, cell in enumerate(row) if id(cell) in best]
            signs = {
                PLUS_MINUS_NOTE: plus_minus and any("±" in text for text in texts.to_numpy().flat),
                ASYMMETRIC_NOTE: plus_minus and any("/−" in text for text in texts.to_numpy().flat),
                BOLD_NOTE: bold,
            }
            sentences = [*key, *(note for note, is_used in signs.items() if is_used), *self._all_notes()]
            parts.append(latex(_with_minus_signs(texts), sentences if notes else (), bold, self._grouped_by(name)))
        return "\n\n".join(parts)

    def _grouped_by(self, table: str) -> list[str]:
        """The columns of a table that become headings in LaTeX."""
        return []

    def _competing(self) -> list[tuple[object, str, Score]]:
        """Each score that may be bold, after the column in which it competes and its agent."""
        return [(column, agent, score) for agent, scores in self.grid.items() for column, score in scores.items()]

    def _best_ids(self) -> set[int]:
        """The `id` of each score that is the highest of its column, as printed."""
        columns = defaultdict(list)
        for column, agent, score in self._competing():
            if score.is_valid and not math.isnan(score.value) and not self.flags(agent)["privileged"]:
                columns[column].append((round(score.value, 2), id(score)))
        return {score_id for scores in columns.values() for value, score_id in scores if value == max(scores)[0]}

    def page(self) -> Mapping[str, object]:
        for name in self._tables:
            write_whole(self.path / f"{name}.tex", self.to_latex(name) + "\n")
        return {"tables": self._tables}

    def notes(self) -> list[str]:
        """The notes of any report, and warnings of selection bias: retried runs and picked seeds."""
        notes = super().notes()
        for agent in self.agents:
            if retried := sum(run.earlier_failures > 0 for run in self.finished(agent=agent)):
                notes.append(RETRIED_NOTE.format(agent, retried))
        if picked := dict.fromkeys(agent for agent, _ in self._picked):
            notes.append(PICKED_SEEDS_NOTE.format(", ".join(picked), FIRST_SEED))
        return notes

    def with_failures(self, score: Score, agent: str, tasks: Collection[str]) -> Score:
        """The score with its failed runs, its retried runs, and whether its seeds were picked."""
        return replace(
            super().with_failures(score, agent, tasks),
            retried=sum(
                run.earlier_failures > 0 for run in self.finished(agent=agent) if run.condition["task"] in tasks
            ),
            has_picked_seeds=any((agent, task) in self._picked for task in tasks),
        )

    @cached_property
    def _picked(self) -> list[tuple[str, str]]:
        """Each agent and task whose seeds are not the first few from `FIRST_SEED`."""
        seeds = self.runs[self.runs.role == "agent"].groupby(["agent", "task"]).seed.agg(["min", "max", "size"])
        is_counted = (seeds["min"] == FIRST_SEED) & (seeds["max"] == FIRST_SEED + seeds["size"] - 1)
        return list(seeds.index[~is_counted])

    def qualifiers(self, agent: str, score: Score) -> Json:
        """The last columns of a row of `scores`, so that a row that is read alone still has all that qualifies it."""
        selection = {"retried": score.retried, "picked_seeds": score.has_picked_seeds}
        return (
            {"label": self.label(agent), "failed": score.failed, "error": score.error} | selection | self.flags(agent)
        )


def _with_minus_signs(table: pd.DataFrame) -> pd.DataFrame:
    return table.replace(r"-(?=\d+\.\d)", "−", regex=True)
