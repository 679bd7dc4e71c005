"""Writes a run folder while the run goes on, and writes checkpoints."""

from __future__ import annotations

import json
import os
import shutil
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from berry_gym.agents import optional
from berry_gym.play import Action
from berry_gym.run.folder import FORMAT, INTERVENTIONS
from berry_gym.run.recorder import Reasons
from berry_gym.run.result import COLUMNS, EpisodeEnd, Result
from berry_gym.storage import CannotSave, free_name, replacing, write_json
from berry_gym.types import Json

SAVE_EVERY = 60.0
"""Seconds between saves of the agent."""


class RunWriter:
    """Writes a run as it goes, so that a killed process loses only the current episode."""

    def __init__(self, path: Path, settings: Json, agent: object) -> None:
        refuse_if_used(path)
        self.path = path.absolute()  # A callback may change the working folder.
        self.path.mkdir(parents=True, exist_ok=True)
        self._settings = settings
        self._agent = agent
        self._saved_at = time.monotonic()
        self.save_error: Exception | None = None
        """Why the latest save of the agent failed."""
        self._write_failed = False
        """Whether a write has failed, as on a full disk."""
        self._episodes_written = 0
        # This makes the second of two runs that were started on one folder fail here.
        (self.path / "episodes.csv").touch(exist_ok=False)
        try:
            self._append("episodes.csv", ",".join(COLUMNS))
            self._write_record(Result([], "running"))
        except BaseException:
            self._discard()
            raise

    def add_logs(self, logs: Mapping[str, str | Path]) -> None:
        """Record where trackers log. Paths are relative to the run folder, so that both can be moved together."""
        if logs:
            places = {name: os.path.relpath(at, self.path) if isinstance(at, Path) else at for name, at in logs.items()}
            self._settings = {**self._settings, "logs": places}
            self._write_record(Result([], "running"))

    def add(self, row: EpisodeEnd, actions: Sequence[Action], decisions: Sequence[Reasons] | None) -> None:
        """Store an episode, and the agent too if a save is due."""
        # These go first, so that every episode in the table can be replayed.
        for name, steps in {"actions": actions, "decisions": decisions}.items():
            if steps is not None:
                self._append(f"{name}.jsonl", json.dumps(steps, separators=(",", ":")))
        self._append("episodes.csv", ",".join("" if cell is None else str(cell) for cell in astuple(row)))
        self._episodes_written += 1
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            self._save_agent()
            self._warn_if_unsaved()

    def add_intervention(self, episode: int, env: Json | None) -> None:
        """Record that the level's env has this description from `episode` on. None: it was changed during `episode`."""
        self._append(INTERVENTIONS, json.dumps({"episode": episode, "env": env}))

    def finish(self, result: Result) -> None:
        """Store the summary and the agent."""
        try:
            if result.status != "failed" or self._files_exist():  # The error that ended the run is the one to raise.
                self._write_record(result)
        finally:
            # An error may have left the agent half-changed, and then its last save is the better one.
            if result.status != "failed" or not (self.path / "agent").exists():
                self._save_agent()
                if result.status in ("failed", "interrupted"):  # The error that ended the run is the one to raise.
                    self._warn_if_unsaved()

    def discard_if_empty(self, steps: int) -> None:
        """Empty the folder of a run that failed at its start, so that the same call can be made again."""
        if self._episodes_written:
            return
        has_saved_learning = steps > 0 and (self.path / "agent").exists()
        if steps == 0 or (self._write_failed and not has_saved_learning):
            self._discard()

    def _discard(self) -> None:
        for name in ("run.json", "actions.jsonl", "decisions.jsonl", INTERVENTIONS, "episodes.csv"):
            with suppress(OSError):
                (self.path / name).unlink()
        for name in ("agent", "tensorboard"):
            shutil.rmtree(self.path / name, ignore_errors=True)

    def _files_exist(self) -> bool:
        """Whether the run's files are still there. A tracker or a save would recreate the bare folder."""
        return (self.path / "episodes.csv").exists()

    def _check_files_exist(self) -> None:
        if not self._files_exist():
            saved = " The agent is saved under the old name, in agent/." if optional.has(self._agent, "save") else ""
            raise FileNotFoundError(
                f"The run folder {self.path} was renamed, moved or deleted during the run, which has ended.{saved} "
                "Leave a run's folder in place until the run is over."
            )

    def _append(self, name: str, line: str) -> None:
        """Append the whole line or, if the disk is full, none of it."""
        self._check_files_exist()
        path = self.path / name
        size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("ab") as file:
                file.write(f"{line}\n".encode())
        except OSError:
            self._write_failed = True
            with suppress(OSError):
                os.truncate(path, size)
            raise

    def _write_record(self, result: Result) -> None:
        self._check_files_exist()
        write_json(self.path / "run.json", {**self._settings, **result.summary()}, FORMAT)

    def _warn_if_unsaved(self) -> None:
        if self.save_error is not None:
            message = f"The agent could not be saved, and any earlier save is kept: {self.save_error}"
            warnings.warn(message, stacklevel=2)

    def _save_agent(self) -> None:
        if not optional.has(self._agent, "save"):
            return
        try:
            with replacing(self.path) as scratch:
                (scratch / "agent").mkdir()
                optional.method(self._agent, "save")(scratch / "agent")
            self.save_error = None
        except CannotSave as refusal:
            warnings.warn(f"The run folder holds no saved agent. {refusal}", stacklevel=2)
        except Exception as error:
            self.save_error = error
        self._saved_at = time.monotonic()


def write_checkpoint(path: Path, settings: Json, agent: object, step: int) -> None:
    """Write a run folder with the agent and no episodes, whole or not at all. It replaces an earlier one."""
    result = Result([], "checkpoint", optional.stats(agent))
    with replacing(path.parent) as scratch:
        (scratch / path.name / "agent").mkdir(parents=True)
        optional.method(agent, "save")(scratch / path.name / "agent")
        (scratch / path.name / "episodes.csv").write_text(",".join(COLUMNS) + "\n")
        write_json(scratch / path.name / "run.json", {**settings, **result.summary(), "step": step}, FORMAT)


def refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(
            f"{path} is not an empty folder, and nothing is overwritten. Give a new one, such as {free_name(path)}."
        )
