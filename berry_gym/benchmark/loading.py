"""Opens what a run, a comparison or a study left on disk."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from berry_gym.benchmark.store import FORMAT
from berry_gym.run.folder import opening, read_run
from berry_gym.run.trackers.neptune import offline_runs, read_series
from berry_gym.storage import read_json, user_path

_REPORTS = {
    "comparison": ("benchmark.scorecard", "Scorecard"),
    "study": ("study.report", "Study"),
    "exam": ("examination.scores", "Exam"),
}


def load(folder: str | os.PathLike[str]) -> Any:
    """A `StoredRun`, a `Scorecard`, a `Study` or an `Exam`, from its folder.

    The folder of an offline Neptune run, or of several, gives a table of its series.
    """
    path = user_path(folder)
    if (path / "run.json").is_file():
        return read_run(path)
    if not (path / "plan.json").is_file():
        if runs := offline_runs(path):
            return read_series(runs)
        problem = "has neither a run.json nor a plan.json" if path.is_dir() else "is not a folder"
        raise FileNotFoundError(f"{path} {problem}. Give the --out folder of `berry-gym run`, `compare` or `study`.")
    with opening(path):
        kind = read_json(path / "plan.json", FORMAT).get("kind")
        module, name = _REPORTS.get(str(kind), _REPORTS["comparison"])
        return getattr(import_module(f"berry_gym.{module}"), name)(path)
