"""What every folder of trials gives: its outcomes, its tables, and one HTML page that needs no other file."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from berry_gym.files import write_whole
from berry_gym.run.untrusted import opening
from berry_gym.study import tables
from berry_gym.study.store import Store

FIRST_SEED = 1000
"""Lower seeds are for tuning."""


class Report(ABC):
    """Everything in the folder `path`, whichever calls put it there."""

    KIND: ClassVar[str]
    """As `plan.json` names it."""
    WHO: ClassVar[str]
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

        from berry_gym.study.figures import style

        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
        pages.undefined = jinja2.StrictUndefined
        pages.filters["number"] = tables.decimal
        pages.tests["known"] = pd.notna
        with opening(self.path), style():
            for name in self.TABLES:
                tables.write_csv(self.path / f"{name}.csv", getattr(self, name))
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
