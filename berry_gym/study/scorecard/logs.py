"""Sends each run of a comparison to trackers, as a run of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from berry_gym.run.hooks import Callback, Hooks, RunEnd, RunStart
from berry_gym.run.trackers import MlflowLogger, TensorBoardLogger, Tracker, tracker_called

Logger = Callable[..., Any]
"""Makes a callback, as `logger(name=...)`, in any process."""


def loggers_of(log: Iterable[str | Logger], out: Path) -> list[Logger]:
    loggers: list[Logger] = []
    for entry in dict.fromkeys(log):
        if isinstance(entry, Callback) or not (isinstance(entry, str) or callable(entry)):
            raise TypeError(
                "Each run needs a tracker of its own, so log= takes names, or functions such as "
                f"`lambda name: NeptuneLogger(name=name)`; not a {type(entry).__name__}."
            )
        logger = tracker_called(entry) if isinstance(entry, str) else entry
        made: Any = logger(name="a check")  # A missing extra is named now.
        Hooks([made])
        if logger is MlflowLogger:
            logger = partial(logger, **made.for_workers())
        if logger is TensorBoardLogger:
            logger = partial(logger, out.resolve() / "tensorboard")
        loggers.append(logger)
    return loggers


class RunLog(Callback):
    """Passes on all that it hears but the run's end, which waits for `close`, so that the scores are logged too."""

    def __init__(self, callbacks: list[Any]) -> None:
        self.places: dict[str, str | Path] = {}
        self._callbacks = callbacks
        self._hooks = Hooks(callbacks)
        self._end: RunEnd | None = None
        for hook in ("on_episode_start", "on_episode_end", "on_level_end", *["on_step"] * self._hooks.hear_steps):
            setattr(self, hook, partial(self._hooks.fire, hook))

    def on_run_start(self, record: RunStart) -> None:
        self.places = record.logs
        self._hooks.fire("on_run_start", record)

    def on_run_end(self, record: RunEnd) -> None:
        self._end = record

    def add_scores(self, scores: Mapping[str, Any], step: int) -> None:
        for callback in self._callbacks:
            if isinstance(callback, Tracker):
                callback.add("eval", scores, step)

    def close(self) -> None:
        if self._end is not None:
            self._hooks.fire("on_run_end", self._end)
