"""Records the episodes of a run, and calls its callbacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv

from berry_gym.adapters import OneBody, Tally
from berry_gym.agents import optional
from berry_gym.agents.envs import adapt
from berry_gym.agents.protocol import Transition, interface
from berry_gym.run.hooks import EpisodeStart, Hooks, LevelEnd, RunEnd, RunStart, Step
from berry_gym.run.result import EpisodeLog, Result, describe_env, episode_seed, versions_of
from berry_gym.storage import plain

# Notes an agent's reasons for each action, for the viewer and the run folder.

Reasons = dict[str, Any]
"""Under each heading, a line of text or a list of lines."""


class Decisions:
    """A listener. It comes first, so that it asks before the agent has learned from the step."""

    def __init__(self, agent: object, bodies: int = 1) -> None:
        """It notes the first `bodies` of them."""
        self.by_body: dict[int, list[Reasons]] = defaultdict(list)
        self._reasons = optional.method(agent, "reasons")
        self._bodies = bodies

    def act(self, observation: Any, body: int = 0) -> int:
        raise NotImplementedError("It only listens.")

    def learn(self, transition: Transition) -> None:
        if transition.body < self._bodies:
            self.by_body[transition.body].append(plain(self._reasons(transition.body) or {}))


# Notices what callbacks and wrappers do to a run's env, which a seed and a list of actions cannot replay.


class InterventionMonitor:
    """Follows one env, or the copies of one vector env, from episode to episode."""

    def __init__(self, env: Any, description: dict[str, Any]) -> None:
        core = getattr(env, "unwrapped", env)
        self._env = env
        self._copies = [copy.unwrapped for copy in core.envs] if isinstance(core, SyncVectorEnv) else [core]
        self._world = adapt(env).world
        self._view = core.view if self._world is not None and not hasattr(core, "num_envs") else None
        self._count = 0
        self.description = description
        """Of the env, as it was when the latest episode began."""

    def begin_episode(self) -> bool:
        """Call it before the reset. Returns whether the world has changed since the last call."""
        self._count = self._interventions()
        if (world := adapt(self._env).world) is self._world:
            return False
        self._world = world
        earlier = self.description
        self.description = describe_env(self._env)
        return self.description != earlier

    def has_intervened(self, steps: int) -> bool:
        """Whether something besides its `steps` actions has had a part in the episode under way."""
        if self._view is not None and self._view.tick != steps:  # It was rewound, or a wrapper took steps of its own.
            return True
        count = self._interventions()
        # Separate copies can be changed one by one, and the description is of the first.
        copies_differ = count > 0 and any(adapt(copy).world != self._world for copy in self._copies[1:])
        return count != self._count or copies_differ

    def _interventions(self) -> int:
        return sum(getattr(copy, "interventions", 0) for copy in self._copies)


# Runs callbacks inside a training loop that is not the Runner's.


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
        self._hooks.fire("on_tick", self._steps)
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


# Lends envs to an agent that has a training loop of its own, on the Runner's seeds and budget.


class BudgetSpent(Exception):
    """Raised from the first step that is too many. It ends the agent's loop."""


class StepBudget:
    """`levels` has, for each level in turn, the same number of envs. Each level lasts `steps`, of all envs together."""

    def __init__(self, levels: Sequence[Sequence[Any]], steps: int, seed: int, callbacks: Iterable[Any]) -> None:
        self.levels = levels
        self.relay = Relay(callbacks)
        self._seed = seed
        self._seeds = (episode_seed(seed, episode) for episode in count())
        self._steps_a_level = steps
        self._budget = steps * len(levels)
        self.steps = 0

    def train(self, agent: Any) -> Result:
        self.relay.start(self.levels[0][0], agent, seed=self._seed, steps=self._budget)
        envs = [_Lent(self, body) for body in range(len(self.levels[0]))]
        try:
            with suppress(BudgetSpent):
                optional.method(agent, "train_on")(envs, self._budget)
        except BaseException as error:
            self.relay.end(error)
            raise
        finally:
            for env in envs:
                env.close()
        return self.relay.end()

    @property
    def level(self) -> int:
        return min(self.steps // self._steps_a_level, len(self.levels) - 1)

    def begin_episode(self, body: int) -> OneBody:
        return OneBody(self.levels[self.level][body], next(self._seeds), None)

    def step(self, adapter: OneBody, action: Any, body: int) -> Transition:
        if self.steps == self._budget or self.relay.stopped:
            raise BudgetSpent
        transition = adapter.step(action)._replace(body=body)
        self.steps += 1
        if adapter.env is not self.levels[self.level][body]:  # The next level has begun.
            transition = transition._replace(truncated=True)
        self.relay.step(transition, adapter.infos()[0])
        return transition


class _Lent(gym.Env[Any, Any]):
    """It gives what any learner gets: the spaces, the legend, and each step with no `info`."""

    def __init__(self, step_budget: StepBudget, body: int) -> None:
        self.observation_space, self.action_space, self.legend = interface(step_budget.levels[0][0])
        self._loan = step_budget
        self._body = body
        self._arena: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.close()
        self._arena = self._loan.begin_episode(self._body)
        return self._arena.observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        transition = self._loan.step(self._arena, action, self._body)
        return transition.next_observation, transition.reward, transition.terminated, transition.truncated, {}

    def close(self) -> None:
        if self._arena is not None:
            self._arena.is_over = True
