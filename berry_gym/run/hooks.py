"""Callbacks: their hooks, the record that each hook is given, and the dispatcher that calls them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from numbers import Real
from pathlib import Path

import numpy as np

from berry_gym.adapters.envs import Info
from berry_gym.agents.envs import AnyEnv
from berry_gym.agents.protocol import Agent, Transition
from berry_gym.run.result import EpisodeEnd, Result
from berry_gym.types import Json
from berry_gym.validation import unknown, whole


class Signal(Enum):
    """What a hook may return. Return `STOP` from any hook to end the run."""

    STOP = "stop"


STOP = Signal.STOP
"""Return this from any hook to end the run."""


@dataclass(frozen=True, slots=True)
class RunStart:
    """The record for `on_run_start`.

    Attributes:
        settings: The world, agent, seed, budget and versions, as in `run.json`.
        env: The env; in a curriculum, the first. None if it is in another process.
        agent: The agent that learns.
        out: The run folder, if there is one.
        logs: A tracker adds where it logs, under its name, and `run.json` then points there.
        steps_before: The number from which steps count on, as in SB3's `learn(reset_num_timesteps=False)`.
        trackers: Each tracker adds the function by which `log` reaches it.
    """

    settings: Json
    env: AnyEnv
    agent: Agent
    out: Path | None = None
    logs: dict[str, str | Path] = field(default_factory=dict)
    steps_before: int = 0
    trackers: list[Callable[[Mapping[str, object], int], None]] = field(default_factory=list)

    def log(self, values: Mapping[str, object], step: int) -> None:
        """Log to each of the run's trackers, if it has any. Keep this record to call it from any later hook.

        Args:
            values: Numbers or matplotlib figures, by names such as "mine/loss". None and NaN are left out.
            step: The run's steps so far. A series takes only the first value at each step.

        Raises:
            TypeError: If a value is neither a number nor a figure.
        """
        for name, value in values.items():
            if not (value is None or isinstance(value, Real | np.bool_) or hasattr(value, "savefig")):
                raise TypeError(f"log takes numbers and matplotlib figures, and {name!r} is a {type(value).__name__}.")
        step = whole("step", step, 0)
        for tracker in self.trackers:
            tracker(values, step)


@dataclass(frozen=True, slots=True)
class EpisodeStart:
    """The record for `on_episode_start`.

    Attributes:
        episode: The episode's number in the run, from 0.
        level: Its env's place in the curriculum, from 0.
        seed: What `reset` is given. None in a training loop that is not the Runner's.
    """

    episode: int
    level: int
    seed: int | None


@dataclass(frozen=True, slots=True)
class Step:
    """The record for `on_step`.

    Attributes:
        episode: The number of the episode that the step belongs to.
        total_steps: The run's steps so far, this one included.
        transition: The step, as the agent was given it.
        info: The env's `info` for this body, which the agent is not given.
    """

    episode: int
    total_steps: int
    transition: Transition
    info: Info


@dataclass(frozen=True, slots=True)
class LevelEnd:
    """The record for `on_level_end`.

    Attributes:
        level: The level's place in the curriculum, from 0.
        episodes: The number of episodes on this level.
        total_steps: The run's steps so far.
        mean_reward: The mean over the level's episodes. None if there were none.
        success_rate: The share of them that reached the goal. None where the env has no goal.
    """

    level: int
    episodes: int
    total_steps: int
    mean_reward: float | None
    success_rate: float | None


@dataclass(frozen=True, slots=True)
class RunEnd:
    """The record for `on_run_end`.

    Attributes:
        result: The run's episodes and its `status`, however it ended.
    """

    result: Result


class Callback:
    """A callback for `Runner.run`. Override any of its hooks. Any object with some of these methods works too.

    Each hook takes one record, and ends the run if it returns `STOP`, or `False` as in SB3.
    """

    def on_run_start(self, record: RunStart) -> Signal | None:
        """Called before the first episode."""

    def on_episode_start(self, record: EpisodeStart) -> Signal | None:
        """Called before the env is reset."""

    def on_step(self, record: Step) -> Signal | None:
        """Called after the agent has learned from a step, once for each body."""

    def on_tick(self, total_steps: int) -> Signal | None:
        """Called after `on_step`, once for all bodies, with the run's steps so far. It is faster on a vector env."""

    def on_episode_end(self, record: EpisodeEnd) -> Signal | None:
        """Called after each episode, once it is stored in the run folder."""

    def on_level_end(self, record: LevelEnd) -> Signal | None:
        """Called after the last episode of each level. A run on one env has one level."""

    def on_run_end(self, record: RunEnd) -> Signal | None:
        """Called however the run ends, Ctrl-C and errors included."""

    def __call__(self, *_: object) -> None:
        """Raise a clear error if this is passed to SB3, which calls a callback or its `init_callback`."""
        raise TypeError(f"To use this in SB3, pass callback=baselines.sb3_callback([{type(self).__name__}()]).")

    init_callback = __call__


_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


class Hooks:
    """Calls a list of callbacks, and remembers whether one has asked to stop."""

    def __init__(self, callbacks: Iterable[object]) -> None:
        if not isinstance(callbacks, Iterable):
            raise TypeError(f"callbacks takes a list: callbacks=[{type(callbacks).__name__}()].")
        self.stopped = False
        self._methods: dict[str, list[Callable[[object], object]]] = {name: [] for name in _HOOKS}
        for callback in callbacks:
            for name in _hooks_of(callback):
                method = getattr(callback, name)
                is_overridden = getattr(method, "__func__", None) is not getattr(Callback, name)
                if is_overridden:
                    self._methods[name].append(method)
        # Trackers open first and close last, so that the others can log from any hook.
        self._methods["on_run_start"].sort(key=lambda method: not _is_trackers(method))
        self._methods["on_run_end"].sort(key=_is_trackers)
        # The Runner's inner loop skips these two hooks if no callback has them.
        self.wants_steps = bool(self._methods["on_step"])
        self.wants_ticks = bool(self._methods["on_tick"])

    def fire(self, hook: str, record: object) -> None:
        """Call `hook` on each callback. If one raises, the others are still called, and its error is raised after."""
        errors = []
        for method in self._methods[hook]:
            try:
                answer = method(record)
                self.stopped |= answer is STOP or answer is False or answer is np.False_
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]


def _is_trackers(method: object) -> bool:
    return getattr(getattr(method, "__self__", None), "is_tracker", False)


def _hooks_of(callback: object) -> list[str]:
    if isinstance(callback, type):
        raise TypeError(f"A callback is an instance, not a class: write {callback.__name__}().")
    names = [name for name in dir(callback) if name.startswith("on_")]
    if not names:
        raise TypeError(f"{callback!r} is not a callback: it has none of {', '.join(_HOOKS)}.")
    for name in names:
        if name not in _HOOKS:
            raise ValueError(unknown(f"hook of {type(callback).__name__}", name, _HOOKS))
    return names
