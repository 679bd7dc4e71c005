"""The samples that scores are worked out from, and how a number, a score and a table become text.

A user's name for an agent or a task stays plain text in CSV, Markdown and LaTeX alike.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import pandas as pd

from berry_gym.formatting import decimal as decimal
from berry_gym.formatting import latex as latex
from berry_gym.intervals import Interval
from berry_gym.storage import write_whole

_MARKDOWN_SYNTAX = re.compile(r"[\\`*|&~]|<(?! )|\](?=[(\[])|(?<![a-z0-9])_|_(?![a-z0-9])")
_DECIMALS_BELOW = {0.01: 4, 2: 3, 10: 2, 1000: 1}
_LOPSIDED = 1.5
"""An interval is shown as asymmetric if its sides differ by this factor, and by more than rounding."""


class Samples:
    """A tidy table, cut into samples. A sample has one value for each run, indexed by seed, and none is missing.

    Args:
        measurements: The columns agent, task, role, seed, metric and value, as in `Report.measurements`.
        failures: The columns agent, task and seed of the runs that failed, as in `Report.failures`.
    """

    def __init__(self, measurements: pd.DataFrame, failures: pd.DataFrame | None = None) -> None:
        self._failed = {} if failures is None else failures.groupby(["agent", "task"]).seed.agg(list).to_dict()
        self._table = measurements.dropna(subset="value").set_index("seed")
        self._rows = self._table.groupby(["role", "agent", "task", "metric"]).indices

    def of(self, agent: str, task: str, metric: str) -> pd.Series:
        return self._table.value.iloc[self._rows.get(("agent", agent, task, metric), [])]

    def counting_failures(self, agent: str, task: str, metric: str, chance: float) -> pd.Series:
        """The sample, in which each failed run has the lower of `chance` and the worst finished run.

        So no agent gains by failing where it would do badly. With no finished run, the sample is empty.

        Args:
            agent: The agent's label.
            task: The task's name.
            metric: The metric's name.
            chance: What an agent that learns nothing gets. NaN if that is not known.
        """
        finished = self.of(agent, task, metric)
        if finished.empty or (agent, task) not in self._failed:
            return finished
        return finished.reindex(finished.index.union(self._failed[agent, task])).fillna(min(finished.min(), chance))

    def of_role(self, role: str, task: str, metric: str) -> pd.Series:
        """The sample of whichever agent is the task's "floor" or "ceiling"."""
        table = self._table
        return table.value[(table.role == role) & (table.task == task) & (table.metric == metric)]

    def metrics(self, agent: str, task: str) -> list[str]:
        """The metrics for which the agent has a value on the task."""
        table = self._table
        return list(table.metric[(table.agent == agent) & (table.task == task)].unique())


@dataclass(frozen=True)
class Score:
    """One cell of a table of results: a score, and all that qualifies it. What does not apply is NaN or 0.

    Attributes:
        value: The score.
        low: The lower end of its 95% interval.
        high: The upper end.
        std: The standard deviation over runs.
        raw: The plain mean of the unscaled metric.
        control: The score on the control, which asks only about what was trained.
        is_valid: False if the control failed, so that the score is meaningless.
        runs: The runs that finished with a value.
        missing: The runs that finished without a value.
        censored: The runs whose value is only a lower bound.
        failed: The runs that raised, or whose process died. In a scorecard or an exam they count against it.
        error: The error of the first of those, or None.
        retried: The runs that finished only after a failed attempt.
        has_picked_seeds: Whether the seeds are other than the first few from 1000.
        sides: How far the interval reaches above and below the score, if it is to be written so.
    """

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    std: float = math.nan
    raw: float = math.nan
    control: float = math.nan
    is_valid: bool = True
    runs: int = 0
    missing: int = 0
    censored: int = 0
    failed: int = 0
    error: str | None = None
    retried: int = 0
    has_picked_seeds: bool = False
    sides: tuple[float, float] | None = None

    def plus_minus(self) -> Score:
        """The score written with ±, and the larger side of its interval; or with both sides, if it is lopsided."""
        sides = self.high - self.value, self.value - self.low
        is_lopsided = max(sides) > max(_LOPSIDED * min(sides), min(sides) + 0.015)
        return replace(self, low=math.nan, high=math.nan, std=max(sides), sides=sides if is_lopsided else None)

    def text(self, *, if_absent: str = "-", number: Callable[[float], str] = "{:z.2f}".format) -> str:
        """The cell, for the terminal, Markdown and LaTeX. `number` writes each number in it."""
        headline, *qualifiers = self.lines(if_absent=if_absent, number=number)
        return f"{headline} ({', '.join(qualifiers)})" if qualifiers else headline

    def lines(self, *, if_absent: str, number: Callable[[float], str]) -> list[str]:
        """The score, and then each thing that qualifies it. Every table, page and heat map shows all of them."""
        qualifiers = {
            self.interval_text(number): not math.isnan(self.low),
            f"control {'' if self.is_valid else 'failed: '}{number(self.control)}": not math.isnan(self.control),
            self.runs_text(): self.failed,
            f"{self.retried} retried": self.retried,
            "picked seeds": self.has_picked_seeds,
            f"{self.missing} missing": self.missing,
            f"{self.censored} censored": self.censored,
        }
        return [self._headline(number) or if_absent, *(text for text, applies in qualifiers.items() if applies)]

    def _headline(self, number: Callable[[float], str]) -> str | None:
        if not math.isnan(self.value):
            text = number(self.value) if math.isnan(self.std) else f"{number(self.value)} ± {number(self.std)}"
            if self.sides:
                text = f"{number(self.value)} +{number(self.sides[0])}/−{number(self.sides[1])}"
            return text
        if not math.isnan(self.raw):
            return f"{number(self.raw)} unscaled"
        return "failed" if self.failed and not self.runs else None

    def runs_text(self) -> str:
        return f"{self.failed} of {self.runs + self.missing + self.failed} runs failed"

    def named(self, label: str) -> str:
        """An agent's label in a figure, with the count of its failed runs if it has any."""
        return f"{label}, {self.runs_text()}" if self.failed else label

    def interval_text(self, number: Callable[[float], str]) -> str:
        return "" if math.isnan(self.low) else f"{number(self.low)} to {number(self.high)}"


def significant(value: float, sign: str = "") -> str:
    """A number with about four significant digits: three decimals for a share, and fewer for a larger number."""
    digits = next((digits for bound, digits in _DECIMALS_BELOW.items() if abs(value) < bound), 0)
    return decimal(value, digits if value else 3, sign)


def with_brackets(interval: Interval, sign: str = "") -> str:
    """An estimate within a sentence, as in "0.500 [0.400, 0.600]"."""
    text = significant(interval.mean, sign)
    return text if math.isnan(interval.low) else f"{text} [{significant(interval.low)}, {significant(interval.high)}]"


def as_text(cells: pd.DataFrame, if_absent: str = "-", plus_minus: bool = False) -> pd.DataFrame:
    """The table with each `Score` as its text."""

    def text(score: Score) -> str:
        return (score.plus_minus() if plus_minus else score).text(if_absent=if_absent)

    return cells.map(lambda cell: text(cell) if isinstance(cell, Score) else cell)


def markdown_text(text: str) -> str:
    """One line of Markdown that shows the text as it is."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def for_terminal(text: str) -> str:
    """Markdown without the backslashes that keep a user's text from being markup. A table's columns stay aligned."""

    def unescaped(cell: re.Match[str]) -> str:
        return re.sub(r"\\([\\`*|&~<\]_])", r"\1", cell[0]).ljust(len(cell[0]))

    return "\n".join(re.sub(r"(?:\\.|[^|])+", unescaped, line).rstrip() for line in text.split("\n"))


def markdown(table: pd.DataFrame, aligned: bool = False) -> str:
    """A table of text as Markdown. An `aligned` one reads well in a terminal too."""
    rows = [list(map(markdown_text, row)) for row in (table.columns, *table.to_numpy())]
    widths = [max(map(len, column)) if aligned else 0 for column in zip(*rows, strict=True)]
    header, *lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    rule = "".join("|" + "-" * max(3, width + 2) for width in widths) + "|"
    return "\n".join([header, rule, *lines])


def file_names(names: Iterable[str], underscores: bool = True) -> dict[str, str]:
    """For each name, a part of a file's name. They differ even where a file system ignores case."""
    stems: dict[str, str] = {}
    for name in dict.fromkeys(names):
        stem = re.sub(r"[^A-Za-z0-9_]+" if underscores else r"[^A-Za-z0-9]+", "-", name)[:60].strip("-") or "unnamed"
        taken = {each.lower() for each in stems.values()}
        stems[name] = next(each for n in count(1) if (each := f"{stem}-{n}" if n > 1 else stem).lower() not in taken)
    return stems


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table, with an apostrophe before any text that a spreadsheet would run as a formula."""

    def escaped(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    write_whole(path, table.map(escaped).rename(columns=escaped).to_csv(index=False, lineterminator="\n"))
