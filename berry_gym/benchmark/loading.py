"""Opens what a run, a comparison, an exam or a study left on disk."""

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
    """Open a folder that berry-gym wrote, in this release or an earlier one.

    Args:
        folder: The `out` of a run, a comparison, an exam or a study, or the folder of offline Neptune runs.

    Returns:
        A `StoredRun`, a `Scorecard`, an `Exam` or a `Study`. For Neptune, a data frame of the logged series.

    Raises:
        FileNotFoundError: If it is no such folder.
        ValueError: If a file is damaged, or has a newer format.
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
