"""Logs to TensorBoard's event files."""

from __future__ import annotations

import io
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from berry_gym.run.hooks import RunStart
from berry_gym.run.trackers.tracker import Tracker, safe_name
from berry_gym.storage import user_path
from berry_gym.types import Json
from berry_gym.validation import require


class TensorBoardLogger(Tracker):
    """A callback that writes a run to TensorBoard's event files. It needs the `tensorboard` extra.

    The run's settings are in the text tab. In `compare`, the runs go to `tensorboard/` in the comparison's folder.

    Args:
        log_dir: The folder to write to. By default, `tensorboard/` in the run folder, or a new folder under `runs/`.
        name: With a name, it writes to a new folder of that name in `log_dir` or `runs/`.

    Attributes:
        log_dir: Once a run has begun, the folder that it writes to.

    Raises:
        ModuleNotFoundError: If TensorBoard is not installed.
    """

    KEY = "tensorboard"

    def __init__(self, log_dir: str | os.PathLike[str] | None = None, *, name: str | None = None) -> None:
        super().__init__(name=name)
        # TensorBoard's own writer needs neither torch nor TensorFlow.
        self._writers = require("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._given_dir = None if log_dir is None else user_path(log_dir)
        self.log_dir = self._given_dir

    def _folder(self, record: RunStart) -> Path:
        if self._name:
            return _new_folder(self._given_dir or Path("runs"), self._name)
        if self._given_dir:
            return self._given_dir
        if record.out:
            return record.out / "tensorboard"
        return _new_folder(Path("runs"), f"{time.strftime('%Y%m%d-%H%M%S')}-{self._run_name(record)}")

    def _open(self, record: RunStart, settings: Json) -> Path:
        self._writer: Any = None
        self.log_dir = self._folder(record).absolute()  # TensorBoard opens its file anew for each write.
        self._writer = self._writers.EventFileWriter(str(self.log_dir), flush_secs=5)
        # Indented, so that TensorBoard shows it as text and does not read it as Markdown.
        text = "\n".join(f"    {line}" for line in json.dumps(settings, indent=0).splitlines()[1:-1])
        tensor = {"dtype": "DT_STRING", "string_val": [text.encode()]}
        self._write(0, [{"tag": "parameters", "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}}])
        return self.log_dir.resolve()

    def _log(self, figures: Mapping[str, float], step: int) -> None:
        self._write(step, [{"tag": name, "simple_value": value} for name, value in figures.items()])

    def _attach(self, name: str, extension: str, picture: bytes, step: int) -> None:
        from PIL import Image

        width, height = Image.open(io.BytesIO(picture)).size
        image = {"width": width, "height": height, "colorspace": 3, "encoded_image_string": picture}
        self._write(step, [{"tag": name, "image": image}])

    def _close(self, status: str) -> None:
        if self._writer is not None:
            self._writer.close()

    def _write(self, step: int, values: list[Json]) -> None:
        self._writer.add_event(self._events.Event(wall_time=time.time(), step=step, summary={"value": values}))


def _new_folder(parent: Path, name: str) -> Path:
    """Make `name`, or else `name-2` and so on. Only one process can make a folder, so two never share one."""
    stem = safe_name(name).replace("/", "_")[:100]
    parent.mkdir(parents=True, exist_ok=True)
    for n in count(1):
        with suppress(FileExistsError):
            (folder := parent / (stem if n == 1 else f"{stem}-{n}")).mkdir()
            break
    return folder
