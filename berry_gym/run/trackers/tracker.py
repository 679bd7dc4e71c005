"""The base class of the trackers. It decides what is logged and when, and a subclass writes it to its service."""

from __future__ import annotations

import io
import json
import math
import os
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from berry_gym.agents import optional
from berry_gym.run.hooks import Callback, LevelEnd, RunEnd, RunStart
from berry_gym.run.replay import episode_gif
from berry_gym.run.result import EpisodeEnd, Result
from berry_gym.types import Json

_CREDENTIAL_VARIABLES = ("NEPTUNE_API_TOKEN", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")


class Tracker(Callback, ABC):
    """A callback that logs a run to an experiment tracker.

    A wrong argument is refused at the run's start. After any other failure the tracker warns once, and the run goes on.
    Tokens and passwords are blanked out of these messages.

    The series under `train/` have NARCA's names. NARCA's `avg_completion_rate` is not logged, because it needs the
    highest possible reward of an episode, which most worlds do not have.
    """

    KEY: str
    """Its name in `--log` and in `run.json`."""
    is_tracker = True
    _token: str | None = None
    _total_reward = 0.0

    def __init__(self, *, name: str | None = None) -> None:
        self._name = name

    def on_run_start(self, record: RunStart) -> None:
        self._failed = False
        if not record.steps_before:
            self._total_reward = 0.0
        self._agent = record.agent
        self._is_curriculum = len(record.settings["levels"]) > 1
        self._last_steps: dict[str, int] = {}
        record.trackers.append(self._log_values)
        try:
            if place := self._open(record, dict(_flatten(record.settings))):
                record.logs[self.KEY] = place
        except (ValueError, TypeError) as error:
            self._failed = True
            raise ValueError(f"{type(self).__name__} cannot log this run. {self._explained(error)}") from None
        except Exception as error:
            self._give_up(error)

    def on_episode_end(self, record: EpisodeEnd) -> None:
        if self._failed or record.ending == "cut":
            return
        self._total_reward += record.reward
        figures = {"episode_reward": record.reward, "total_reward": self._total_reward, "episode_steps": record.steps}
        self.add("train", {**figures, "completed": record.is_success}, record.total_steps)
        with self._guard():
            self.add("agent", optional.stats(self._agent), record.total_steps)

    def on_level_end(self, record: LevelEnd) -> None:
        if self._is_curriculum:
            self.add(f"train/{record.level}", _means(record), record.total_steps)

    def on_run_end(self, record: RunEnd) -> None:
        result = record.result
        self.add("train", _means(result), result.steps)
        self.add("agent", result.stats, result.steps)
        with self._guard():
            if not self._failed and result.last is not None:
                reward = next(row.reward for row in result.rows if row.seed == result.last.seed)
                if (gif := episode_gif(result.last, reward)) is not None:
                    self._attach("train/last_episode", "gif", gif, result.steps)
        with self._guard():
            self._close(result.status)

    def add(self, group: str, figures: Mapping[str, object], step: int) -> None:
        """Log each number to the series `group/name`, unless that has reached this step already."""
        self._log_values({f"{group}/{name}": value for name, value in figures.items()}, step)

    def _log_values(self, values: Mapping[str, Any], step: int) -> None:
        numbers = {
            safe_name(name): float(value)
            for name, value in values.items()
            if isinstance(value, Real | np.bool_) and math.isfinite(value)
        }
        new = {name: value for name, value in numbers.items() if step > self._last_steps.get(name, -1)}
        self._last_steps |= dict.fromkeys(new, step)
        if new and not self._failed:
            with self._guard():
                self._log(new, step)
        for name, value in values.items():
            if hasattr(value, "savefig") and not self._failed:
                value.savefig(picture := io.BytesIO(), format="png")
                with self._guard():
                    self._attach(safe_name(name), "png", picture.getvalue(), step)

    def _run_name(self, record: RunStart) -> str:
        settings = record.settings
        worlds = dict.fromkeys(level["name"] for level in settings["levels"])
        seed = [] if settings["seed"] is None else [f"seed{settings['seed']}"]
        return self._name or "-".join([settings["agent"]["name"], *worlds, *seed])

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            self._warn(f"failed, and the run goes on without it. {self._explained(error)}")

    def _warn(self, message: str) -> None:
        # Where warnings are errors, this one still must not end the run.
        with suppress(Warning):
            warnings.warn(f"{type(self).__name__} {message}", stacklevel=3)

    def _explained(self, error: Exception) -> str:
        """The error on one line, without tokens and passwords."""
        text = f"{type(error).__name__}: {error}"
        for secret in filter(None, [self._token, *map(os.environ.get, _CREDENTIAL_VARIABLES)]):
            text = text.replace(secret, "***").replace(secret.strip(), "***")
        return " ".join(re.sub(r"://\S*@", "://***@", text).split())

    @abstractmethod
    def _open(self, record: RunStart, settings: Json) -> str | Path | None:
        """Begin a run, and log its flattened settings. Returns where it logs: a folder, or an id on a server."""

    @abstractmethod
    def _log(self, figures: Mapping[str, float], step: int) -> None:
        """Add a point to each series."""

    @abstractmethod
    def _attach(self, name: str, extension: str, picture: bytes, step: int) -> None:
        """Store a picture: the GIF of the last episode, or one of a series of PNGs."""

    @abstractmethod
    def _close(self, status: str) -> None:
        """End the run, if this tracker opened it."""


def safe_name(name: str) -> str:
    """`name`, with only the characters that all three trackers allow."""
    return re.sub(r"[^\w/-]", "_", name)


def _flatten(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Nested settings as names and single values. A list's entries are numbered if they are mappings."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten(item, f"{path}/{key}" if path else str(key))
    elif value is not None and value != []:
        yield path, json.dumps(value) if isinstance(value, list) else value


def _means(of: LevelEnd | Result) -> dict[str, float | None]:
    return {"avg_ep_reward": of.mean_reward, "completed_rate": of.success_rate}
