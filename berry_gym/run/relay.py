"""Runs callbacks inside a training loop that is not the Runner's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count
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

    @property
    def stopped(self) -> bool:
        """Whether a callback has asked for the run to end."""
        return self._hooks.stopped

    def start(self, env: Any, agent: Any, *, seed: int | None = None, steps: int | None = None, done: int = 0) -> None:
        """`env` may be None where it is out of reach, as in another process.

        Steps count on from `done`. If that is where this relay stopped, its episodes go on too.
        """
        if not done or done != self._steps:
            self._log = EpisodeLog()
            self._numbers = count()
            self._under_way: dict[int, tuple[int, Tally]] = {}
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
        self._hooks.fire("on_run_start", RunStart(settings, env, agent))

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
            row = self._log.add(tally.played(None), episode=episode, total_steps=self._steps)
            self._hooks.fire("on_episode_end", row)

    def end(self) -> Result:
        result = Result(list(self._log.rows), "stopped" if self.stopped else "finished", optional.stats(self._agent))
        try:
            level = LevelEnd(0, len(result.rows), self._steps, result.mean_reward, result.success_rate)
            self._hooks.fire("on_level_end", level)
        finally:
            self._hooks.fire("on_run_end", RunEnd(result))
        return result
