"""Runs callbacks inside a training loop that is not the Runner's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.protocol import Transition
from berry_gym.arenas.envs import Tally
from berry_gym.run.hooks import EpisodeStart, Hooks, LevelEnd, RunEnd, RunStart, Step
from berry_gym.run.record import describe_env, versions_of
from berry_gym.run.result import EpisodeLog, Result


class Relay:
    """Tell it of the start, each step and the end. Each body has episodes of its own, whose seeds are not known."""

    def __init__(self, callbacks: Iterable[Any]) -> None:
        self._hooks = Hooks(callbacks)
        self._steps = 0
        self._forget()
        self.logs: dict[str, str | Path] = {}
        """Where each tracker logs."""

    @property
    def stopped(self) -> bool:
        """Whether a callback has asked for the run to end."""
        return self._hooks.stopped

    def _forget(self) -> None:
        self._log = EpisodeLog()
        self._numbers = count()
        self._under_way: dict[int, tuple[int, Tally]] = {}

    def take_over(self, earlier: Relay) -> None:
        """Go on with the episodes of another relay, which had other callbacks. Call it before `start`."""
        self._steps = earlier._steps
        self._log = earlier._log
        self._numbers = earlier._numbers
        self._under_way = earlier._under_way

    def start(self, env: Any, agent: Any, *, seed: int | None = None, steps: int | None = None, done: int = 0) -> None:
        """`env` may be None where it is out of reach, as in another process.

        Steps count on from `done`. If that is where this relay stopped, its episodes go on too.
        """
        if not done or done != self._steps:
            self._forget()
        self._agent = agent
        self._steps = done
        self._hooks.stopped = False
        settings = {
            "levels": [] if env is None else [describe_env(env)],
            "agent": optional.description(agent),
            "seed": seed,
            "budget": {"steps": steps},
            "versions": versions_of(agent),
        }
        self._hooks.fire("on_run_start", RunStart(settings, env, agent, logs=self.logs, steps_before=done))

    def step(self, transition: Transition, info: Mapping[str, Any]) -> None:
        body = transition.body
        if body not in self._under_way:
            self._under_way[body] = next(self._numbers), Tally()
            self._hooks.fire("on_episode_start", EpisodeStart(self._under_way[body][0], 0, None))
        episode, tally = self._under_way[body]
        tally.add(transition, info)
        self._steps += 1
        self._hooks.fire("on_step", Step(episode, self._steps, transition, info))
        if transition.terminated or transition.truncated:
            del self._under_way[body]
            played = tally.played(None)
            # A monitor around the env also knows the steps from before the start.
            if (monitored := info.get("episode")) and monitored.get("l", 0) > len(played.actions):
                played = played._replace(reward=float(monitored["r"]), actions=[None] * int(monitored["l"]))
            row = self._log.add(played, episode=episode, total_steps=self._steps)
            self._hooks.fire("on_episode_end", row)

    def end(self, error: BaseException | None = None) -> Result:
        """Call it however the loop ends, with the `error` that ended it, so that trackers close."""
        status = "stopped" if self.stopped else "finished"
        if error is not None:
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        result = Result(list(self._log.rows), status, {} if error else optional.stats(self._agent))
        try:
            level = LevelEnd(0, len(result.rows), self._steps, result.mean_reward, result.success_rate)
            if error is None:
                self._hooks.fire("on_level_end", level)
        finally:
            self._hooks.fire("on_run_end", RunEnd(result))
        return result
