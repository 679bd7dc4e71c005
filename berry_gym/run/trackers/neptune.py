"""Logs to Neptune, and reads back what it wrote offline."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from berry_gym.extras import require
from berry_gym.run.hooks import RunStart
from berry_gym.run.trackers.tracker import Tracker

if TYPE_CHECKING:
    import pandas as pd

_UNWATCHED = ("capture_stdout", "capture_stderr", "capture_hardware_metrics", "capture_traceback", "git_ref")
_LOCAL_MODES = ("offline", "debug")


@dataclass
class _Logged:
    """What one Neptune run has had from any of our loggers."""

    settings: list[Mapping[str, Any]] = field(default_factory=list)
    last_step: int = 0


class NeptuneLogger(Tracker):
    """Logs to your own `run`, which it leaves open, or else opens one.

    Neptune's hosted service has closed, so that one is offline, under `.neptune/`, unless there is both a project and
    a token: here, or in `NEPTUNE_PROJECT` and `NEPTUNE_API_TOKEN`. Other `options` go to `neptune.init_run`.
    """

    KEY = "neptune"

    def __init__(self, run: Any = None, *, project: str | None = None, api_token: str | None = None, **options: Any):
        super().__init__(name=options.pop("name", None))
        self._neptune = require("neptune", "neptune")
        self.run = run
        self._is_ours = run is None
        self._project = project or os.environ.get("NEPTUNE_PROJECT")
        self._token = api_token or os.environ.get("NEPTUNE_API_TOKEN")
        self._options = options

    def _open(self, record: RunStart, settings: Mapping[str, Any]) -> str | Path | None:
        if self._is_ours:
            self.run = None
            options: dict[str, Any] = {"mode": self._mode(), "name": self._run_name(record), "source_files": []}
            options |= dict.fromkeys(_UNWATCHED, False) | self._options
            self.run = self._neptune.init_run(project=self._project, api_token=self._token, **options)
        root = getattr(self.run, "get_root_object", lambda: self.run)()  # `run` may be a namespace of one.
        by_namespace = vars(root).setdefault("_berry_gym", defaultdict(_Logged))
        self._logged = by_namespace[vars(self.run).get("_path")]
        # Neptune drops a step that does not rise, so a second run into one Neptune run counts on from the first.
        self._steps_before = max(0, self._logged.last_step - record.steps_before)
        if settings not in self._logged.settings:
            # A field keeps its type, so other settings need a namespace of their own.
            self._logged.settings.append(settings)
            count = len(self._logged.settings)
            for name, value in settings.items():
                self.run[f"parameters{f'-{count}' if count > 1 else ''}/{name}"] = value
        if getattr(root, "_mode", None) == "offline":
            return Path(root._op_processor.data_path).resolve()
        return getattr(root, "_sys_id", None)

    def _mode(self) -> str:
        asked = os.environ.get("NEPTUNE_MODE")
        if self._project and self._token:
            return asked or "async"
        return asked if asked in _LOCAL_MODES else "offline"

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        self._logged.last_step = max(self._logged.last_step, self._steps_before + step)
        for name, value in figures.items():
            self.run[name].append(value, step=self._steps_before + step)

    def _attach(self, gif: bytes, step: int) -> None:
        self.run["train/last_episode"].upload(self._neptune.types.File.from_content(gif, extension="gif"))

    def _close(self, status: str) -> None:
        if self._is_ours and self.run is not None:
            self.run.stop()


def offline_runs(folder: Path) -> list[Path]:
    """`folder` is one run's, or `.neptune`, or `.neptune/offline`."""
    logs = (log for depth in ("", "*/", "offline/*/") for log in folder.glob(f"{depth}data-*.log"))
    return sorted({log.parent for log in logs})


def read_series(runs: list[Path]) -> pd.DataFrame:
    """A row for each `run` and `step`, and a column for each series of numbers. It needs no Neptune client."""
    import pandas as pd

    rows = []
    for run in runs:
        name = run.name
        by_step: dict[float, dict[str, float]] = defaultdict(dict)
        for operation in _operations(run):
            path = "/".join(operation["path"])
            if path == "sys/name":
                name = operation["value"]
            for point in operation["values"] if operation["type"] == "LogFloats" else ():
                step = point["step"]
                if step is None:  # Neptune counts on from the series' last step.
                    step = 1 + max((at for at, row in by_step.items() if path in row), default=-1)
                by_step[step][path] = point["value"]
        rows += [{"run": name, "step": step, **by_step[step]} for step in sorted(by_step)]
    return pd.DataFrame(rows, columns=None if rows else ["run", "step"])


def _operations(run: Path) -> Iterator[dict[str, Any]]:
    for log in sorted(run.glob("data-*.log"), key=lambda log: (len(log.name), log.name)):
        # What follows the last newline is empty, or a line that a kill has cut short.
        for number, line in enumerate(log.read_bytes().split(b"\n")[:-1], 1):
            try:
                yield json.loads(line)["obj"]
            except (ValueError, LookupError, TypeError):
                raise ValueError(f"{log} is damaged: line {number} is not as Neptune writes one.") from None
