"""What every folder of trials gives: its outcomes, its tables, and one HTML page that needs no other file."""

from __future__ import annotations

import math
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from berry_gym.benchmark.store import Store
from berry_gym.run.folder import opening
from berry_gym.storage import write_whole

# Tables as CSV, Markdown and LaTeX. Users' text stays text in each.

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": "$<$", ">": "$>$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", '"': "''"},
    **{"−": "$-$", "–": "--", "±": r"$\pm$", "∞": r"$\infty$", "η": r"$\eta$", "²": "$^2$"},
}
_MARKUP = re.compile(r"[\\`*|&~]|<(?! )|\](?=[(\[])|(?<![a-z0-9])_|_(?![a-z0-9])")


def decimal(value: float | None, digits: int = 2, sign: str = "") -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:{sign}z,.{digits}f}".replace("-", "−").replace("inf", "∞")


def markdown(table: pd.DataFrame, aligned: bool = False) -> str:
    """An `aligned` one reads well in a terminal too."""
    rows = [
        [_MARKUP.sub(r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in (table.columns, *table.to_numpy())
    ]
    widths = [max(map(len, column)) * aligned for column in zip(*rows, strict=True)]
    header, *lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
    rule = "".join("|" + "-" * max(3, width + 2) for width in widths) + "|"
    return "\n".join([header, rule, *lines])


def latex(table: pd.DataFrame) -> str:
    """It needs the booktabs package. A column of sentences wraps."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    layout = "".join(
        "p{0.25\\linewidth}" if any(len(cell) > 40 for cell in column) else "l" for column in table.T.to_numpy()
    )
    top = [f"\\begin{{tabular}}{{{layout}}}", r"\toprule", line(table.columns), r"\midrule"]
    return "\n".join([*top, *map(line, table.to_numpy()), r"\bottomrule", r"\end{tabular}"])


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    write_whole(path, table.map(_as_text).rename(columns=_as_text).to_csv(index=False, lineterminator="\n"))


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


FIRST_SEED = 1000
"""Lower seeds are for tuning."""


class Report(ABC):
    """Everything in the folder `path`, whichever calls put it there."""

    KIND: ClassVar[str]
    """As `plan.json` names it."""
    AGENT_KEY: ClassVar[str]
    """The part of a trial's condition that names its agent."""
    TABLES: ClassVar[tuple[str, ...]]
    """The data frames that are written as CSV files of the same name."""
    TEMPLATE: ClassVar[str]

    def __init__(self, path: Path) -> None:
        store = Store(path, self.KIND)
        self.path = store.path
        self.plan = store.plan["fixed"]
        self.outcomes = store.outcomes()
        self.seeds = sorted({outcome.seed for outcome in self.outcomes})
        self.doubts = []
        if missing := store.missing():
            self.doubts.append(f"{missing} of the planned runs have no result. The same command makes them.")
        if self.seeds and self.seeds[0] < FIRST_SEED <= self.seeds[-1]:
            self.doubts.append(f"Seeds below {FIRST_SEED}, which are for tuning, are pooled with those from it up.")
        for doubt in self.doubts:
            warnings.warn(f"In {path}: {doubt}", stacklevel=2)

    def defined(self, sort: str) -> dict[str, Any]:
        """The plan's definitions of one sort, such as `agent`, by name."""
        return {
            name.removeprefix(f"{sort} "): value for name, value in self.plan.items() if name.startswith(f"{sort} ")
        }

    def write(self) -> Path:
        """Write the tables, the figures and the page. Returns the page's path."""
        import jinja2

        from berry_gym.benchmark.figures import style

        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
        pages.undefined = jinja2.StrictUndefined
        pages.filters["number"] = decimal
        pages.tests["known"] = pd.notna
        with opening(self.path), style():
            for name in self.TABLES:
                write_csv(self.path / f"{name}.csv", getattr(self, name))
            failures = [outcome for outcome in self.outcomes if outcome.error is not None]
            html = pages.get_template(self.TEMPLATE).render(report=self, failures=failures, **self.page())
        write_whole(self.path / "report.html", html)
        return self.path / "report.html"

    @property
    @abstractmethod
    def failures(self) -> pd.DataFrame:
        """The runs that raised, or whose process died."""

    def page(self) -> dict[str, Any]:
        """Writes the figures, and returns the template's values. Every value is escaped."""
        raise NotImplementedError

    def summary(self) -> tuple[str, dict[str, pd.DataFrame]]:
        """For the command line: as text, and as tables."""
        raise NotImplementedError

    def cautions(self) -> list[str]:
        """What a reader must know before trusting the figures."""
        return []
