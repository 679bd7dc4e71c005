"""What a callback is told, and when."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from berry_gym.agents.protocol import Transition
from berry_gym.run.result import EpisodeEnd, Result
from berry_gym.validation import unknown


class Signal(Enum):
    STOP = "stop"


STOP = Signal.STOP
"""Return this from any hook to end the run."""


@dataclass(frozen=True, slots=True)
class RunStart:
    settings: Mapping[str, Any]
    """The world, agent, seed, budget and versions, as in `run.json`."""
    env: Any
    agent: Any
    out: Path | None = None
    logs: dict[str, str | Path] = field(default_factory=dict)
    """A tracker adds where it logs, under its name, and `run.json` then points there."""
    steps_before: int = 0
    """From which the steps count on, as in SB3's `learn(reset_num_timesteps=False)`."""


@dataclass(frozen=True, slots=True)
class EpisodeStart:
    episode: int
    level: int
    seed: int | None


@dataclass(frozen=True, slots=True)
class Step:
    episode: int
    total_steps: int
    transition: Transition
    info: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class LevelEnd:
    level: int
    episodes: int
    total_steps: int
    mean_reward: float | None
    success_rate: float | None


@dataclass(frozen=True, slots=True)
class RunEnd:
    result: Result


class Callback:
    """Override any of these. Any object with some of these methods will do as well."""

    def on_run_start(self, record: RunStart) -> Signal | None:
        """Before the first episode."""

    def on_episode_start(self, record: EpisodeStart) -> Signal | None:
        """Before the env is reset."""

    def on_step(self, record: Step) -> Signal | None:
        """After the agent has heard of a step; once for each body."""

    def on_tick(self, total_steps: int) -> Signal | None:
        """After `on_step`, once for all bodies. On a batch it costs far less."""

    def on_episode_end(self, record: EpisodeEnd) -> Signal | None:
        """After the episode is on disk."""

    def on_level_end(self, record: LevelEnd) -> Signal | None:
        """After the last episode of each level. A run on one env has one level."""

    def on_run_end(self, record: RunEnd) -> Signal | None:
        """However the run ends, Ctrl-C and errors included."""

    def __call__(self, *_: object) -> None:
        """SB3 calls what it is given as a callback, or the `init_callback` of each in a list."""
        raise TypeError(f"To use this in SB3, pass callback=baselines.sb3_callback([{type(self).__name__}()]).")

    init_callback = __call__


_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


class Hooks:
    """Calls a list of callbacks, and remembers whether one has asked to stop."""

    def __init__(self, callbacks: Iterable[Any]) -> None:
        if not isinstance(callbacks, Iterable):
            raise TypeError(f"callbacks takes a list: callbacks=[{type(callbacks).__name__}()].")
        self.stopped = False
        self._methods: dict[str, list[Any]] = {name: [] for name in _HOOKS}
        for callback in callbacks:
            if isinstance(callback, type):
                raise TypeError(f"A callback is an instance, not a class: write {callback.__name__}().")
            names = [name for name in dir(callback) if name.startswith("on_")]
            if not names:
                raise TypeError(f"{callback!r} is not a callback: it has none of {', '.join(_HOOKS)}.")
            for name in names:
                if name not in _HOOKS:
                    raise ValueError(unknown(f"hook of {type(callback).__name__}", name, _HOOKS))
                if getattr(getattr(callback, name), "__func__", None) is not getattr(Callback, name):
                    self._methods[name].append(getattr(callback, name))
        self.wants_steps = bool(self._methods["on_step"])

    def fire(self, hook: str, record: object) -> None:
        """One that raises does not keep the record from the others; its error is raised after them."""
        errors = []
        for method in self._methods[hook]:
            try:
                self.stopped |= method(record) is STOP
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
