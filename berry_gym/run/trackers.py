"""Callbacks that send a run to Neptune, MLflow or TensorBoard. All three get the same names and figures."""

from __future__ import annotations

import io
import json
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from berry_gym.extras import require
from berry_gym.run.film import film
from berry_gym.run.hooks import Callback, LevelEnd, RunEnd, RunStart
from berry_gym.run.result import EpisodeEnd

_SECRETS = ("NEPTUNE_API_TOKEN", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")


class _Tracker(Callback):
    """A tracker that fails warns once and is left out for the rest of the run, which goes on."""

    _token: str | None = None

    def on_run_start(self, record: RunStart) -> None:
        self._failed, self._total_reward = False, 0.0
        self._is_curriculum = len(record.settings["levels"]) > 1
        with self._guard():
            self._open(record, dict(_flatten(record.settings)))

    def on_episode_end(self, record: EpisodeEnd) -> None:
        if self._failed or record.ending == "cut":
            return
        self._total_reward += record.reward
        figures = {"episode_reward": record.reward, "total_reward": self._total_reward, "episode_steps": record.steps}
        with self._guard():
            self._log(_series("train", {**figures, "completed": record.is_success}), record.total_steps)

    def on_level_end(self, record: LevelEnd) -> None:
        if self._is_curriculum and not self._failed:
            with self._guard():
                self._log(_means(f"train/{record.level}", record), record.total_steps)

    def on_run_end(self, record: RunEnd) -> None:
        result = record.result
        if not self._failed:
            with self._guard():
                self._log(_means("train", result) | _series("agent", result.stats), result.steps)
                if result.last is not None and (gif := film(result.last)) is not None:
                    self._attach(gif, result.steps)
        with self._guard():
            self._close(result.status)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._failed:
                self._failed = True
                why = self._without_secrets(f"{type(error).__name__}: {error}")
                # Where warnings are errors, this one still must not end the run.
                with suppress(Warning):
                    warnings.warn(f"{type(self).__name__} failed, and the run goes on without it. {why}", stacklevel=3)

    def _without_secrets(self, text: str) -> str:
        for secret in filter(None, [self._token, *map(os.environ.get, _SECRETS)]):
            text = text.replace(secret, "***").replace(secret.strip(), "***")
        return " ".join(re.sub(r"://\S*@", "://***@", text).split())

    def _open(self, record: RunStart, settings: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        raise NotImplementedError

    def _attach(self, gif: bytes, step: int) -> None:
        raise NotImplementedError

    def _close(self, status: str) -> None:
        raise NotImplementedError


class NeptuneLogger(_Tracker):
    """Logs to your own `run`, which it leaves open, or else opens one.

    Neptune's hosted service has closed, so that one is offline, under `.neptune/`, unless there is both a project and
    a token: here, or in `NEPTUNE_PROJECT` and `NEPTUNE_API_TOKEN`. Other `options` go to `neptune.init_run`.
    """

    def __init__(self, run: Any = None, *, project: str | None = None, api_token: str | None = None, **options: Any):
        self._neptune = require("neptune", "neptune")
        self.run, self._is_ours = run, run is None
        self._project = project or os.environ.get("NEPTUNE_PROJECT")
        self._token = api_token or os.environ.get("NEPTUNE_API_TOKEN")
        self._options = options
        self._steps_before: int | None = None
        self._last_step = 0

    def _open(self, record: RunStart, settings: Mapping[str, Any]) -> None:
        self._steps_before = None
        if self._is_ours:
            self.run, self._last_step = None, 0
            unwatched = ("capture_stdout", "capture_stderr", "capture_hardware_metrics", "capture_traceback", "git_ref")
            mode = "async" if self._project and self._token else "offline"
            options = {"mode": mode, "source_files": [], **dict.fromkeys(unwatched, False), **self._options}
            self.run = self._neptune.init_run(project=self._project, api_token=self._token, **options)
        for name, value in settings.items():
            self.run[f"parameters/{name}"] = value

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        if self._steps_before is None:
            # Neptune drops a step that does not rise, so a second run into the user's own Neptune run counts on.
            self._steps_before = self._last_step if step <= self._last_step else 0
        self._last_step = self._steps_before + step
        for name, value in figures.items():
            self.run[name].append(value, step=self._last_step)

    def _attach(self, gif: bytes, step: int) -> None:
        self.run["train/last_episode"].upload(self._neptune.types.File.from_content(gif, extension="gif"))

    def _close(self, status: str) -> None:
        if self._is_ours and self.run is not None:
            self.run.stop()


class MlflowLogger(_Tracker):
    """Logs to the run `run_id` or to the active MLflow run, which it leaves open, or else opens one in `experiment`.

    The store is `tracking_uri`, or MLflow's own choice: `MLFLOW_TRACKING_URI`, or `mlflow.db` in the working folder.
    """

    def __init__(self, run_id: str | None = None, *, experiment: str = "berry-gym", tracking_uri: str | None = None):
        # MLflow reports its use to its makers unless it is told not to, and a local store should stay local.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = require("mlflow", "mlflow")
        self.run_id = self._given_id = run_id
        self._experiment, self._uri = experiment, tracking_uri

    def _open(self, record: RunStart, settings: Mapping[str, Any]) -> None:
        self._is_ours = False
        self._client = client = self._mlflow.MlflowClient(self._uri)
        active = None if self._uri else self._mlflow.active_run()
        self.run_id = self._given_id or (active.info.run_id if active else None)
        if self.run_id is None:
            found = client.get_experiment_by_name(self._experiment)
            experiment = found.experiment_id if found else client.create_experiment(self._experiment)
            self.run_id = client.create_run(experiment, run_name=_run_name(record)).info.run_id
            self._is_ours = True
        # MLflow refuses to change a parameter that the user's run already has.
        known = client.get_run(self.run_id).data.params
        new = {_safe(name): str(value) for name, value in settings.items() if _safe(name) not in known}
        client.log_batch(self.run_id, params=[self._mlflow.entities.Param(*pair) for pair in new.items()])

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        metrics = [self._mlflow.entities.Metric(name, value, now, step) for name, value in figures.items()]
        self._client.log_batch(self.run_id, metrics=metrics)

    def _attach(self, gif: bytes, step: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "last_episode.gif")
            path.write_bytes(gif)
            self._client.log_artifact(self.run_id, str(path), "train")

    def _close(self, status: str) -> None:
        if self._is_ours:
            self._client.set_terminated(self.run_id, {"failed": "FAILED", "interrupted": "KILLED"}.get(status))


class TensorBoardLogger(_Tracker):
    """Writes event files to `log_dir`: by default `tensorboard/` in the run folder, or a new folder under `runs/`."""

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        # TensorBoard's own writer needs neither torch nor TensorFlow.
        self._writers = require("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
        self.log_dir = self._given_dir = None if log_dir is None else Path(log_dir)

    def _open(self, record: RunStart, settings: Mapping[str, Any]) -> None:
        self._writer: Any = None
        fresh = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{_safe(_run_name(record)).replace('/', '_')}")
        self.log_dir = self._given_dir or (record.out / "tensorboard" if record.out else fresh)
        self._writer = self._writers.EventFileWriter(str(self.log_dir), flush_secs=5)
        # Indented, so that TensorBoard shows it as text and does not read it as Markdown.
        text = "\n".join(f"    {line}" for line in json.dumps(settings, indent=0).splitlines()[1:-1])
        tensor = {"dtype": "DT_STRING", "string_val": [text.encode()]}
        self._write(0, [{"tag": "parameters", "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}}])

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        self._write(step, [{"tag": name, "simple_value": value} for name, value in figures.items()])

    def _attach(self, gif: bytes, step: int) -> None:
        from PIL import Image

        width, height = Image.open(io.BytesIO(gif)).size
        image = {"width": width, "height": height, "colorspace": 3, "encoded_image_string": gif}
        self._write(step, [{"tag": "train/last_episode", "image": image}])

    def _close(self, status: str) -> None:
        if self._writer is not None:
            self._writer.close()

    def _write(self, step: int, values: list[dict[str, Any]]) -> None:
        self._writer.add_event(self._events.Event(wall_time=time.time(), step=step, summary={"value": values}))


def _flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as names and single values. A list's entries are numbered if they are mappings."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(item, f"{path}/{key}" if path else str(key))
    elif value is not None and value != []:
        yield path, json.dumps(value) if isinstance(value, list) else value


def _series(group: str, figures: Mapping[str, Any]) -> dict[str, float]:
    return {_safe(f"{group}/{name}"): float(x) for name, x in figures.items() if isinstance(x, int | float)}


def _means(group: str, of: Any) -> dict[str, float]:
    return _series(group, {"avg_ep_reward": of.mean_reward, "completed_rate": of.success_rate})


def _safe(name: str) -> str:
    return re.sub(r"[^\w/-]", "_", name)


def _run_name(record: RunStart) -> str:
    return f"{record.settings['agent']['name']}-seed{record.settings['seed']}"
