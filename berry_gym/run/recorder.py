"""The recorder, which numbers a run's episodes, and the classes that report steps to it.

The Runner and `evaluate` report what `play` yields. `Relay` reports the steps of any other training loop. `StepBudget`
hands Gymnasium envs to an agent with its own loop, and reports their steps to a `Relay`.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy, deepcopy
from itertools import count
from pathlib import Path

import gymnasium as gym

from berry_gym.adapters.envs import EpisodeTotals, Info, OneBody, PlayedEpisode
from berry_gym.agents import optional
from berry_gym.agents.envs import AdaptedEnv, AnyEnv, adapt
from berry_gym.agents.protocol import Agent, Transition, interface
from berry_gym.run.hooks import EpisodeStart, Hooks, LevelEnd, RunEnd, RunStart, Step
from berry_gym.run.result import EpisodeEnd, Result, describe_env, describe_run, episode_seed
from berry_gym.storage import plain
from berry_gym.types import Env, Json, Observation

Reasons = Json
"""An agent's reasons for one action: under each heading, a line of text or a list of lines."""


class Recorder:
    """Numbers and times the episodes of a run, and makes their records for the callbacks."""

    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.rows: list[EpisodeEnd] = []
        self.steps = 0
        """The run's steps so far. Whatever feeds the recorder counts them."""
        self._episodes_begun = 0
        self._began = time.perf_counter()

    def begin_episode(self, level: int, seed: int | None) -> int:
        """Returns the new episode's number."""
        episode = self._episodes_begun
        self._episodes_begun += 1
        self.hooks.fire("on_episode_start", EpisodeStart(episode=episode, level=level, seed=seed))
        return episode

    def add_episode(
        self, played: PlayedEpisode, episode: int, level: int = 0, total_steps: int | None = None
    ) -> EpisodeEnd:
        """Add an episode's row. Without `total_steps`, episodes count as if they were played one after another."""
        if total_steps is None:
            total_steps = len(played.actions) + (self.rows[-1].total_steps if self.rows else 0)
        row = EpisodeEnd(
            episode=episode,
            level=level,
            seed=played.seed,
            reward=played.reward,
            steps=len(played.actions),
            is_success=played.is_success,
            ending=played.ending,
            total_steps=total_steps,
            seconds=round(time.perf_counter() - self._began, 3),
        )
        self.rows.append(row)
        return row

    def end_level(self, level: int) -> None:
        result = Result([row for row in self.rows if row.level == level])
        record = LevelEnd(
            level=level,
            episodes=len(result.rows),
            total_steps=self.steps,
            mean_reward=result.mean_reward,
            success_rate=result.success_rate,
        )
        self.hooks.fire("on_level_end", record)

    def status(self, error: BaseException | None) -> str:
        """The status of a run that ends now. `error` is the exception that ended it, if there is one."""
        if error is None:
            return "stopped" if self.hooks.stopped else "finished"
        return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"


class Relay:
    """Runs callbacks inside a training loop of your own.

    Call `start(env, agent)` once. Call `step(transition, info)` after each step of the env, until `stopped` is true or
    your training is over. Then call `end()`, or `end(error)` after an exception. Each body has its own episodes.

    Args:
        callbacks: A list of callbacks, as for `Runner.run`.

    Attributes:
        logs: Where each tracker logs, by its name.
    """

    def __init__(self, callbacks: Iterable[object]) -> None:
        self.logs: dict[str, str | Path] = {}
        self._hooks = Hooks(callbacks)
        self._recorder = Recorder(self._hooks)
        self._under_way: dict[int, tuple[int, EpisodeTotals]] = {}
        """The number and the totals of each body's episode."""

    @property
    def stopped(self) -> bool:
        """Whether a callback has asked for the run to end."""
        return self._hooks.stopped

    def start(
        self, env: AnyEnv, agent: Agent, *, seed: int | None = None, steps: int | None = None, done: int = 0
    ) -> None:
        """Begin a run, and call `on_run_start`.

        Args:
            env: The env, or None where it is out of reach, as in another process.
            agent: The agent, for its settings and its `stats`.
            seed: The run's seed, for the record.
            steps: The run's budget, for the record.
            done: The number from which steps count on. If this relay stopped there, its episodes go on too.
        """
        if not done or done != self._recorder.steps:
            self._recorder = Recorder(self._hooks)
            self._recorder.steps = done
            self._under_way = {}
        self._agent = agent
        self._hooks.stopped = False
        settings = describe_run([] if env is None else [env], agent, seed, {"steps": steps})
        self._hooks.fire("on_run_start", RunStart(settings, env, agent, logs=self.logs, steps_before=done))

    def step(self, transition: Transition, info: Info) -> None:
        """Record a step, and the start or the end of its episode.

        Args:
            transition: One step of one body.
            info: The env's `info` for that step.
        """
        recorder = self._recorder
        if transition.body not in self._under_way:
            self._under_way[transition.body] = recorder.begin_episode(level=0, seed=None), EpisodeTotals()
        episode, totals = self._under_way[transition.body]
        totals.add(transition, info)
        recorder.steps += 1
        self._hooks.fire("on_step", Step(episode, recorder.steps, transition, info))
        self._hooks.fire("on_tick", recorder.steps)
        if transition.terminated or transition.truncated:
            del self._under_way[transition.body]
            played = totals.played(seed=None)
            monitored = info.get("episode") or {}  # A monitor around the env also knows the steps before `start`.
            if monitored.get("l", 0) > len(played.actions):
                played = played._replace(reward=float(monitored["r"]), actions=[None] * int(monitored["l"]))
            self._hooks.fire("on_episode_end", recorder.add_episode(played, episode, total_steps=recorder.steps))

    def end(self, error: BaseException | None = None) -> Result:
        """End the run. Call it however the loop ends, so that trackers close.

        Args:
            error: The error that ended the loop, if one did.

        Returns:
            The finished episodes.
        """
        if isinstance(error, BudgetSpent):  # This relay is inside the loop that the budget has ended.
            error = None
        stats = {} if error else optional.stats(self._agent)
        result = Result(list(self._recorder.rows), self._recorder.status(error), stats)
        try:
            if error is None:
                self._recorder.end_level(0)
        finally:
            self._hooks.fire("on_run_end", RunEnd(result))
        return result

    def take_over(self, earlier: Relay, *, was_reset: bool = False) -> None:
        """Go on with the episodes of another relay, which had other callbacks. Call it before `start`.

        Args:
            earlier: The other relay.
            was_reset: Whether the env has been reset since. Its unfinished episodes are then dropped.
        """
        self._recorder = copy(earlier._recorder)
        self._recorder.hooks = self._hooks
        self._recorder.rows = list(self._recorder.rows)
        self._under_way = {} if was_reset else deepcopy(earlier._under_way)


class BudgetSpent(Exception):
    """Raised by the first step past the budget. It ends the agent's loop."""


class StepBudget:
    """Trains an agent that has a loop of its own, `train_on`, on the Runner's seeds and budget.

    `levels` has, for each level in turn, the same number of envs. Each level lasts `steps`, of all its envs together.
    """

    def __init__(self, levels: Sequence[Sequence[Env]], steps: int, seed: int, callbacks: Iterable[object]) -> None:
        self.levels = levels
        self.steps = 0
        self.limit = steps * len(levels)
        self.relay = Relay(callbacks)
        self.episode_seeds = (episode_seed(seed, episode) for episode in count())
        self._seed = seed
        self._steps_per_level = steps

    def train(self, agent: Agent) -> Result:
        self.relay.start(self.levels[0][0], agent, seed=self._seed, steps=self.limit)
        envs = [_BudgetedEnv(self, body) for body in range(len(self.levels[0]))]
        try:
            with suppress(BudgetSpent):
                optional.method(agent, "train_on")(envs, self.limit)
        except BaseException as error:
            self.relay.end(error)
            raise
        finally:
            for env in envs:
                env.close()
        return self.relay.end()

    def env_of(self, body: int) -> Env:
        level = min(self.steps // self._steps_per_level, len(self.levels) - 1)
        return self.levels[level][body]


class _BudgetedEnv(gym.Env[Observation, int]):
    """One env of a `StepBudget`. It gives what any learner gets: spaces, the legend, and each step with no `info`."""

    def __init__(self, budget: StepBudget, body: int) -> None:
        self.observation_space, self.action_space, self.legend = interface(budget.levels[0][0])
        self._budget = budget
        self._body = body
        self._adapter: OneBody | None = None
        if budget.levels[0][0].has_wrapper_attr("action_masks"):
            self.action_masks = lambda: budget.env_of(body).get_wrapper_attr("action_masks")()

    def reset(self, *, seed: int | None = None, options: Json | None = None) -> tuple[Observation, Json]:
        self.close()
        self._adapter = OneBody(self._budget.env_of(self._body), next(self._budget.episode_seeds), None)
        return self._adapter.observation, {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Json]:
        if self._adapter is None:
            raise gym.error.ResetNeeded("Call reset before the first step.")
        budget = self._budget
        if budget.steps == budget.limit or budget.relay.stopped:
            raise BudgetSpent
        transition = self._adapter.step(action)._replace(body=self._body)
        budget.steps += 1
        if self._adapter.env is not budget.env_of(self._body):  # The next level has begun.
            transition = transition._replace(truncated=True)
        budget.relay.step(transition, self._adapter.infos()[0])
        return transition.next_observation, transition.reward, transition.terminated, transition.truncated, {}

    def close(self) -> None:
        if self._adapter is not None:
            self._adapter.is_over = True


class Decisions:
    """Records an agent's reasons for each action of the first `bodies` bodies.

    It goes first among the learners of `play`, so that it asks before the agent has learned from the step.
    """

    def __init__(self, agent: object, bodies: int = 1) -> None:
        self.by_body: dict[int, list[Reasons]] = defaultdict(list)
        self._reasons = optional.method(agent, "reasons")
        self._bodies = bodies

    def learn(self, transition: Transition) -> None:
        if transition.body < self._bodies:
            self.by_body[transition.body].append(plain(self._reasons(transition.body) or {}))


class InterventionMonitor:
    """Detects changes that callbacks and wrappers make to a run's env. A seed and the actions cannot replay those."""

    def __init__(self, adapted: AdaptedEnv, description: Json) -> None:
        self.description = description
        """The env as it was when the latest episode began."""
        self._adapted = adapted
        self._copies = adapted.unwrapped_copies
        self._world = adapted.world
        self._view = None if self._world is None or adapted.is_batch else adapted.unwrapped.view
        self._count_at_reset = 0

    def begin_episode(self) -> bool:
        """Call it before the reset. Returns whether the world has changed since the last call."""
        self._count_at_reset = self._count()
        if (world := self._adapted.world) is self._world:
            return False
        self._world = world
        earlier = self.description
        self.description = describe_env(self._adapted.env)
        return self.description != earlier

    def has_intervened(self, steps: int) -> bool:
        """Whether anything but the agent's `steps` actions has changed the env in the present episode."""
        if self._view is not None and self._view.tick != steps:  # It was rewound, or a wrapper took steps of its own.
            return True
        count = self._count()
        # Separate copies can be changed one by one, and the description is of the first.
        copies_differ = count > 0 and any(adapt(other).world != self._world for other in self._copies[1:])
        return count != self._count_at_reset or copies_differ

    def _count(self) -> int:
        return sum(getattr(env, "interventions", 0) for env in self._copies)
