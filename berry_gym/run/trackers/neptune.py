"""Logs to Neptune, and reads back what it wrote offline."""

from __future__ import annotations

import base64
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from berry_gym.run.hooks import RunStart
from berry_gym.run.trackers.tracker import Tracker
from berry_gym.types import Json
from berry_gym.validation import require

if TYPE_CHECKING:
    import pandas as pd

_CAPTURE_OPTIONS = ("capture_stdout", "capture_stderr", "capture_hardware_metrics", "capture_traceback", "git_ref")
_LOCAL_MODES = ("offline", "debug")
_ASSIGNMENTS = ("AssignFloat", "AssignInt", "AssignBool", "AssignString")
_DATA_FOLDER = "NEPTUNE_DATA_DIRECTORY"
_WORLD_DETAIL = re.compile(r"parameters[-\d]*/levels/\d+/(world|pad_to)/")


class NeptuneLogger(Tracker):
    """A callback that logs a run to Neptune. It needs the `neptune` extra.

    Neptune's hosted service has closed. A run that this logger opens is therefore offline, under `.neptune/`, unless
    there is both a project and a token for another server. Only then can `NEPTUNE_MODE` choose an online mode. If that
    server cannot be used when the run starts, the logger warns and logs offline.

    The run's settings go to `parameters/`. The logger captures no output, hardware figures, source files or git state.

    `berry_gym.load` reads one offline run's folder, or `.neptune` for all runs. Its table has a column for each series
    and each setting, such as `parameters/agent/settings/gamma`. A world's own settings get a column only if they differ
    between the runs. Runs with the same name are listed as `name`, `name (2)` and so on, oldest first.

    Args:
        run: A Neptune run of yours, or a namespace in one, which is left open. By default the logger opens a run. A
            second training in the same run continues its steps, and other settings go to `parameters-2/`.
        project: The project on your server. By default, `NEPTUNE_PROJECT`.
        api_token: The token for your server. By default, `NEPTUNE_API_TOKEN`.
        name: The name of a run that it opens. By default it is made of the agent, the world and the seed.
        **options: Passed on to `neptune.init_run`.

    Attributes:
        run: The Neptune run that it logs to.

    Raises:
        ModuleNotFoundError: If Neptune's client is not installed.
    """

    KEY = "neptune"

    def __init__(
        self,
        run: Any = None,
        *,
        project: str | None = None,
        api_token: str | None = None,
        name: str | None = None,
        **options: object,
    ) -> None:
        super().__init__(name=name)
        self._neptune = require("neptune", "neptune")
        self.run = run
        self._is_ours = run is None
        self._project = project or os.environ.get("NEPTUNE_PROJECT")
        self._token = api_token or os.environ.get("NEPTUNE_API_TOKEN")
        self._options = options

    def _open(self, record: RunStart, settings: Json) -> str | Path | None:
        if self._is_ours:
            self.run = None
            self.run = self._new_run(self._run_name(record))
        root = getattr(self.run, "get_root_object", lambda: self.run)()  # `run` may be a namespace of one.
        by_namespace = vars(root).setdefault("_berry_gym", defaultdict(_Logged))
        self._logged = by_namespace[vars(self.run).get("_path")]
        # Neptune drops a step that does not rise, so a second run into one Neptune run counts on from the first.
        self._steps_before = max(0, self._logged.last_step - record.steps_before)
        if settings not in self._logged.settings:
            # A field keeps its type, so other settings need a namespace of their own.
            self._logged.settings.append(settings)
            number = len(self._logged.settings)
            namespace = "parameters" if number == 1 else f"parameters-{number}"
            for name, value in settings.items():
                self.run[f"{namespace}/{name}"] = value
        if getattr(root, "_mode", None) == "offline":
            return Path(root._op_processor.data_path).resolve()
        return getattr(root, "_sys_id", None)

    def _new_run(self, name: str) -> Any:
        options: Json = {"mode": self._mode(), "name": name, "source_files": []}
        options |= dict.fromkeys(_CAPTURE_OPTIONS, False) | self._options
        options |= {"project": self._project, "api_token": self._token}
        with _absolute_data_folder():
            if options["mode"] in _LOCAL_MODES:
                return self._neptune.init_run(**options)
            if _is_for_closed_service(self._token):
                why = "The token is for Neptune's hosted service, which has closed."
            else:
                try:
                    return self._neptune.init_run(**options)
                except Exception as error:
                    why = f"The server could not be used. {self._explained(error)}"
            run = self._neptune.init_run(**options | {"mode": "offline"})
            self._warn(f"logs offline, under {os.environ[_DATA_FOLDER]}. {why}")
            return run

    def _mode(self) -> str:
        asked = os.environ.get("NEPTUNE_MODE")
        if self._project and self._token:
            return asked or "async"
        return asked if asked in _LOCAL_MODES else "offline"

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        self._logged.last_step = max(self._logged.last_step, self._steps_before + step)
        for name, value in figures.items():
            self.run[name].append(value, step=self._steps_before + step)

    def _attach(self, name: str, extension: str, picture: bytes, step: int) -> None:
        file = self._neptune.types.File.from_content(picture, extension=extension)
        if extension == "gif":
            self.run[name].upload(file)
        else:
            self.run[name].append(file, step=self._steps_before + step)

    def _close(self, status: str) -> None:
        if self._is_ours and self.run is not None:
            self.run.stop()


def offline_runs(folder: Path) -> list[Path]:
    """The folders of the offline runs in `folder`, which is one run's, or `.neptune`, or `.neptune/offline`."""
    logs = (log for depth in ("", "*/", "offline/*/") for log in folder.glob(f"{depth}data-*.log"))
    return sorted({log.parent for log in logs})


def read_series(runs: list[Path]) -> pd.DataFrame:
    """Offline runs as a table: a row for each `run` and `step`, and a column for each series and each setting.

    Runs of one name are told apart as `name`, `name (2)` and so on, in the order in which they began. A world's own
    settings are many, so only those that differ between the runs get a column. It needs no Neptune client.
    """
    import pandas as pd

    found = sorted(map(_read_run, runs), key=lambda run: run.began)
    names: set[str] = set()
    for run in found:
        candidates = chain([run.name], (f"{run.name} ({n})" for n in count(2)))
        run.name = next(name for name in candidates if name not in names)
        names.add(run.name)
    rows = [{"run": run.name, "step": step, **run.by_step[step]} for run in found for step in sorted(run.by_step)]
    if not rows:
        return pd.DataFrame(columns=["run", "step"])
    settings = pd.DataFrame([run.settings for run in found], index=[run.name for run in found])
    shared = [name for name in settings if _WORLD_DETAIL.match(str(name)) and settings[name].nunique(dropna=False) == 1]
    table = pd.DataFrame(rows)
    settings = settings.drop(columns=shared).rename(columns={name: f"{name} (setting)" for name in table})
    return table.join(settings, on="run")


@dataclass
class _Logged:
    """What one Neptune run has had from any of our loggers."""

    settings: list[Json] = field(default_factory=list)
    last_step: int = 0


@dataclass
class _OfflineRun:
    name: str
    began: float = math.inf
    settings: Json = field(default_factory=dict)
    by_step: dict[float, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))


def _is_for_closed_service(token: str | None) -> bool:
    """A token is JSON in Base64 that names its server, so this needs no connection."""
    if token == "ANONYMOUS":  # Neptune's name for a public token of that service.
        return True
    try:
        content = json.loads(base64.b64decode(token or ""))
        hosts = [urlsplit(content.get(key) or "").hostname for key in ("api_address", "api_url")]
    except (ValueError, AttributeError, TypeError):
        return False  # The client refuses it, before any connection.
    return any(f".{host}".endswith(".neptune.ai") for host in hosts)


@contextmanager
def _absolute_data_folder() -> Iterator[None]:
    """Neptune keeps the path that it reads here for the whole run, and a callback may change the working folder."""
    given = os.environ.get(_DATA_FOLDER)
    os.environ[_DATA_FOLDER] = str(Path(given or ".neptune").absolute())
    try:
        yield
    finally:
        if given is None:
            del os.environ[_DATA_FOLDER]
        else:
            os.environ[_DATA_FOLDER] = given


def _read_run(folder: Path) -> _OfflineRun:
    run = _OfflineRun(folder.name)
    for written_at, operation in _operations(folder):
        run.began = min(run.began, written_at)
        path = "/".join(operation["path"])
        if path == "sys/name":
            run.name = operation["value"]
        elif operation["type"] in _ASSIGNMENTS and not path.startswith(("sys/", "monitoring/", "source_code/")):
            run.settings[path] = operation["value"]
        elif operation["type"] == "LogFloats":
            for point in operation["values"]:
                step = point["step"]
                if step is None:  # Neptune counts on from the series' last step.
                    step = 1 + max((at for at, row in run.by_step.items() if path in row), default=-1)
                run.by_step[step][path] = point["value"]
    return run


def _operations(run: Path) -> Iterator[tuple[float, Json]]:
    """The operations in a run's log, each with the time at which it was written."""
    for log in sorted(run.glob("data-*.log"), key=lambda log: (len(log.name), log.name)):
        # What follows the last newline is empty, or a partial line from a killed process.
        for number, line in enumerate(log.read_bytes().split(b"\n")[:-1], 1):
            try:
                entry = json.loads(line)
                operation = entry["obj"]
                yield entry.get("at") or 0.0, operation
            except (ValueError, LookupError, TypeError):
                raise ValueError(f"{log} is damaged: line {number} is not as Neptune writes one.") from None
