"""The run folder: `run.json`, `episodes.csv`, `actions.jsonl`, `decisions.jsonl` and `agent/`."""

from __future__ import annotations

import csv
import json
import math
import os
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from berry_gym.agents import optional
from berry_gym.agents.registry import stored_class
from berry_gym.bounds import whole
from berry_gym.files import damaged, free_name, read_json, replacing, write_json
from berry_gym.run.decisions import Reasons
from berry_gym.run.episode_table import read_episodes
from berry_gym.run.result import COLUMNS, EpisodeEnd, Recording, Result
from berry_gym.run.untrusted import opening

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
SAVE_EVERY = 60.0
"""Seconds between saves of the agent."""
_RECORD = {"levels": list, "agent": dict, "seed": int, "status": str, "stats": dict}


def refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(
            f"{path} is not an empty folder, and nothing is overwritten. Give a new one, such as {free_name(path)}."
        )


class RunWriter:
    """Writes a run as it goes, so that a kill loses only the episode under way."""

    def __init__(self, path: Path, settings: Mapping[str, Any], agent: Any) -> None:
        refuse_if_used(path)
        path.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._settings = settings
        self._agent = agent
        self._saved_at = time.monotonic()
        self.save_error: Exception | None = None
        """Why the latest save of the agent failed."""
        # Mode "x" makes the second of two runs that were started on one folder fail here.
        with (path / "episodes.csv").open("x") as file:
            file.write(",".join(COLUMNS) + "\n")
        self._write_record(Result([], "running"))

    def point_to(self, logs: Mapping[str, str | Path]) -> None:
        """A folder is named from the run's own, so that the two can be moved together."""
        if logs:
            places = {
                name: os.path.relpath(at, self._path) if isinstance(at, Path) else at for name, at in logs.items()
            }
            self._settings = {**self._settings, "logs": places}
            self._write_record(Result([], "running"))

    def add(self, row: EpisodeEnd, actions: Sequence[Any], decisions: Sequence[Reasons] | None) -> None:
        # These go first, so that every episode in the table can be replayed.
        for name, steps in {"actions": actions, "decisions": decisions}.items():
            if steps is not None:
                with (self._path / f"{name}.jsonl").open("a") as file:
                    file.write(json.dumps(steps, separators=(",", ":")) + "\n")
        with (self._path / "episodes.csv").open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(astuple(row))
        if time.monotonic() - self._saved_at >= SAVE_EVERY:
            self._save_agent()

    def finish(self, result: Result) -> None:
        self._write_record(result)
        # An error may have left the agent half-changed, and then its last save is the better one.
        if result.status != "failed" or not (self._path / "agent").exists():
            self._save_agent()

    def _write_record(self, result: Result) -> None:
        write_json(self._path / "run.json", {**self._settings, **result.summary()}, FORMAT)

    def _save_agent(self) -> None:
        if not optional.has(self._agent, "save"):
            return
        try:
            with replacing(self._path) as scratch:
                (scratch / "agent").mkdir()
                self._agent.save(scratch / "agent")
            self.save_error = None
        except Exception as error:
            self.save_error = error
            warnings.warn(f"The agent could not be saved, and any earlier save is kept: {error}", stacklevel=2)
        self._saved_at = time.monotonic()


@dataclass(frozen=True, repr=False)
class StoredRun:
    path: Path
    record: Mapping[str, Any]
    """The content of `run.json`."""
    result: Result

    @property
    def episodes(self) -> pd.DataFrame:
        return self.result.episodes

    def recording(self, episode: int = -1) -> Recording:
        """The env's description, the seed and the actions of an episode. Negative numbers count from the end."""
        row = self._row(episode)
        actions = self._line("actions", row)
        if len(actions) != row.steps:
            raise ValueError(f"{self.path} is damaged: it lacks the {row.steps} actions of episode {row.episode}.")
        assert row.seed is not None
        return Recording(self.record["levels"][row.level], row.seed, actions)

    def decisions(self, episode: int = -1) -> list[Reasons]:
        """The agent's reasons in each step of an episode. It is empty if the run kept none."""
        return self._line("decisions", self._row(episode)) if (self.path / "decisions.jsonl").exists() else []

    def why(self, step: int) -> Reasons:
        """The episode, the action and the agent's reasons at a step of the run. The first step is 1."""
        step = whole("step", step, 1, self.result.steps)
        row = next(row for row in self.result.rows if step <= row.total_steps)
        tick = step - (row.total_steps - row.steps) - 1
        decisions = self.decisions(row.episode)
        if not decisions:
            raise ValueError(f"{self.path} kept no decisions. Run with decisions=True, or with --decisions.")
        place = {
            "Episode": row.episode,
            "Step in the episode": tick + 1,
            "Action": self.recording(row.episode).actions[tick],
        }
        return place | (decisions[tick] if tick < len(decisions) else {})

    @property
    def logs(self) -> dict[str, Path | str]:
        """Where each tracker logged the run: a folder, or an id on its server."""
        places = self.record.get("logs", {})
        return {name: (self.path / at).resolve() if (self.path / at).exists() else at for name, at in places.items()}

    def _row(self, episode: int) -> EpisodeEnd:
        rows = self.result.rows
        if not -len(rows) <= episode < len(rows):
            held = f"episodes 0 to {len(rows) - 1}" if rows else "no finished episode"
            raise ValueError(f"There is no episode {episode}: {self.path} holds {held}.")
        return rows[episode]

    def _line(self, name: str, row: EpisodeEnd) -> list[Any]:
        with (self.path / f"{name}.jsonl").open("rb") as file, suppress(ValueError):
            if isinstance(steps := json.loads(next(islice(file, row.episode, None), b"")), list):
                return steps
        raise ValueError(f"{self.path} is damaged: it lacks the {row.steps} {name} of episode {row.episode}.")

    def check_replay(self, episode: int, reward: float) -> None:
        """Warn if the stored actions, played again, earned something else than they did in the run."""
        row = self.result.rows[episode]
        if not math.isclose(reward, row.reward, rel_tol=1e-5, abs_tol=1e-5):
            warnings.warn(
                f"Episode {row.episode} of {self.path} earned {row.reward:g}, and its replay earns {reward:g}, so this "
                "is not what happened. A run does not store wrappers, nor what a callback did to the env.",
                stacklevel=3,
            )

    def load_agent(self, env: Any, **settings: Any) -> Any:
        """The agent as it was last saved; `settings` go to its `load`. This imports the class that `run.json` names."""
        name = self.record["agent"].get("name")
        # A kill between the two renames of a save leaves only the earlier save.
        for folder in (self.path / "agent", self.path / ".agent.old"):
            if folder.is_dir():
                with opening(self.path):
                    return stored_class(name).load(folder, env, **settings)
        raise ValueError(f"{self.path} holds no saved agent: {name} cannot save itself, or the run was killed early.")

    def __repr__(self) -> str:
        worlds = ", ".join(dict.fromkeys(str(level["name"]) for level in self.record["levels"]))
        return f"{self.path}, {self.record['agent']['name']} on {worlds}, {self.result}"


def read_run(folder: str | os.PathLike[str]) -> StoredRun:
    path = Path(folder)
    if not (path / "run.json").is_file():
        raise FileNotFoundError(f"{path} is not a run folder: it has no run.json. `berry-gym run --out` makes one.")
    record = read_json(path / "run.json", FORMAT)
    if not all(isinstance(record.get(key), kind) for key, kind in _RECORD.items()) or not record["levels"]:
        raise damaged(path / "run.json")
    rows = read_episodes(path / "episodes.csv", record)
    return StoredRun(path, record, Result(rows, record["status"], record["stats"]))
