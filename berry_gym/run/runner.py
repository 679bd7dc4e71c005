"""The Runner, which trains one agent on an env or a curriculum."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import count
from statistics import fmean
from typing import Any

from berry_gym.adapters import GymAdapter, begin_episode
from berry_gym.agents import optional
from berry_gym.agents.envs import AdaptedEnv, AnyEnv, adapt
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import Agent, Learner, Transition, interface
from berry_gym.play import Action, Script, play
from berry_gym.run.hooks import Hooks, RunEnd, RunStart, Step
from berry_gym.run.recorder import Decisions, InterventionMonitor, Recorder
from berry_gym.run.result import EpisodeEnd, Recording, Result, describe_run, episode_seed
from berry_gym.run.terminal import Interrupts, ShowProgress, progress_bar
from berry_gym.run.writer import RunWriter
from berry_gym.storage import user_path
from berry_gym.types import Json
from berry_gym.validation import number, whole, whole_or_none

DEFAULT_EPISODES = 50
RECENT = 20
"""Episodes over which `promote_at` is judged, and the progress bar's reward is averaged."""


class EarlyEndWarning(UserWarning):
    """No episode of a run lasts until one of its world's rules starts."""


class Runner:
    """Trains one agent on one env, or on a curriculum. The Runner closes neither the env nor the agent.

    On a vector env, copy i is body i. The copies play in rounds: each gets the seed of the run's next episode, and one
    that finishes early waits for the others. Each episode has the seed that it would have on one env, and its own row,
    callbacks and replay. On a PettingZoo env, the bodies are numbered in the order of `possible_agents`.

    Args:
        env: A Gymnasium env or vector env, an SB3 `VecEnv`, or a PettingZoo env whose agents act at once. A list of
            envs with the same observations and actions is a curriculum. Actions must be discrete: wrap continuous ones
            in Gymnasium's `DiscretizeAction`.
        agent: Any object with `act` and `learn`, such as `make_agent` gives.

    Attributes:
        result: The last run's episodes, however it ended.
        save_error: Why the agent could not be saved at the end of the last run, or None.

    Raises:
        TypeError: If `agent` is no agent, or the env's actions are not `Discrete`.
        ValueError: If the agent was made for other observations or actions, or the levels differ in those.
    """

    def __init__(self, env: AnyEnv, agent: Agent) -> None:
        levels = env if isinstance(env, list | tuple) else [env]
        self.levels = [adapt(level).playable().env for level in levels]
        if not self.levels:
            raise ValueError("A curriculum needs at least one env.")
        for index, level in enumerate(self.levels):
            check_agent(agent, level)
            if interface(level) != interface(self.levels[0]):
                raise ValueError(
                    f"Level {index} has other observations or actions than level 0, so one agent cannot play both. "
                    "Give all levels the same observation=, movement= and pad_to=."
                )
        self.agent = agent
        self.result = Result([], "running")
        self.save_error: Exception | None = None
        self._used_seeds: set[int] = set()

    def run(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        max_steps: int | None = None,
        seed: int | None = None,
        out: str | os.PathLike[str] | None = None,
        callbacks: Iterable[object] = (),
        teacher: Agent | Iterable[Action] | None = None,
        promote_at: float | None = None,
        progress: bool | None = None,
        decisions: bool = False,
    ) -> Result:
        """Train the agent, on each level in turn.

        The first Ctrl-C lets the step end and saves the agent. A second Ctrl-C does not wait. The run warns if no
        episode lasts until one of the world's rules starts.

        A failed save keeps the earlier save. In mid-run the Runner then warns, and tries again a minute later. A run
        that fails at its start, as on a full disk, leaves `out` empty, so the same call can be made again.

        Args:
            episodes: The budget of each level, in episodes. It is 50 if `steps` is not given either.
            steps: The budget of each level, in steps.
            max_steps: Truncates each episode. By default it is the env's own limit, or 1,000 if the env states none.
            seed: Fixes the episodes' seeds. By default it is the lowest that this Runner has not used: 0 at first,
                so that each call meets new maps. The agent has a seed of its own.
            out: A new or empty folder for the run's record and the saved agent. `~` is your home folder. A relative
                path is resolved when the run starts.
            callbacks: A list of callbacks, such as trackers.
            teacher: Chooses the actions while the agent learns from them. It is an agent, or a list of actions to play
                from the start of each episode.
            promote_at: Ends a level early once its last 20 episodes reach this rate of success.
            progress: Whether to draw a progress bar. By default it is drawn in a terminal, or in a notebook that has
                ipywidgets.
            decisions: Whether the folder keeps the agent's reasons for each action.

        Returns:
            A `Result`, with the table `episodes`, and `steps`, `mean_reward`, `success_rate`, `status` and `stats`.

        Raises:
            ValueError: If an argument is out of range, or both `episodes` and `steps` are given.
            FileExistsError: If `out` is not empty.
            FileNotFoundError: If `out` is moved or deleted during the run. The moved folder holds the episodes so far,
                and the agent is saved under the old name.
            OSError: If the agent cannot be saved in `out` at the end. `result` still holds the episodes.
            KeyboardInterrupt: On Ctrl-C or SIGTERM, once the step has ended and the agent is saved.
        """
        if episodes is not None and steps is not None:
            raise ValueError("Give a run either episodes or steps, not both.")
        if episodes is None and steps is None:
            episodes = DEFAULT_EPISODES
        budget = _Budget(
            episodes=whole_or_none("episodes", episodes),
            steps=whole_or_none("steps", steps),
            max_steps=whole_or_none("max_steps", max_steps),
            promote_at=None if promote_at is None else number("promote_at", promote_at, 0, 1),
        )
        actor: Any = self.agent if teacher is None else teacher
        is_list_of_actions = isinstance(actor, Iterable) and not isinstance(actor, str) and not hasattr(actor, "act")
        if is_list_of_actions:
            actor = Script(list(actor))
            if not actor.actions:
                raise ValueError("A teacher's list of actions is empty.")
            budget = replace(budget, max_steps=min(len(actor.actions), budget.max_steps or sys.maxsize))
        if teacher is not None:
            for level in self.levels:
                check_agent(actor, level)
        if decisions and (out is None or not optional.has(actor, "reasons")):
            raise ValueError("To keep decisions, a run needs out=, and an agent with reasons(), such as nars or q.")
        if seed is None:
            seed = next(each for each in count() if each not in self._used_seeds)
        seed = whole("seed", seed, 0)
        hooks = Hooks(callbacks)
        settings = describe_run(self.levels, self.agent, seed, asdict(budget), None if teacher is None else actor)
        levels = [adapt(env) for env in self.levels]
        if any(env.copies > 1 for env in levels):
            settings["copies"] = [env.copies for env in levels]
        writer = None if out is None else RunWriter(user_path(out), settings, self.agent)
        run = _Run(levels, self.agent, actor, budget, settings, hooks, writer, keeps_decisions=decisions)
        self._used_seeds.add(seed)
        try:
            run.play(progress)
        except BaseException as error:
            self._finish(run, error)
            raise
        self._finish(run, None)
        optional.method(self.agent, "end_run")()
        if self.save_error is not None:
            message = f"The episodes are in {out}, but the agent's final state is not: {self.save_error}"
            raise OSError(message) from self.save_error
        return self.result

    def _finish(self, run: _Run, error: BaseException | None) -> None:
        self.result = Result(run.recorder.rows, run.recorder.status(error), last=run.last)
        try:
            self.result = replace(self.result, stats=optional.stats(self.agent))
        except Exception:
            if error is None:  # After an error the agent may be past answering, and that error is the one to show.
                raise
        finally:
            run.close(self.result)
            self.save_error = run.writer.save_error if run.writer else None


def warn_of_late_rules(env: AnyEnv, longest: int, stacklevel: int = 5) -> bool:
    """Warn if a rule starts only after an episode of `longest` ticks. Returns whether one does."""
    world = adapt(env).world
    late = [rule for rule in world.rules if rule.since >= longest] if world else []
    if late:
        rules = ", ".join(f"{rule.name!r} at tick {int(rule.since)}" for rule in late)
        warnings.warn(
            f"No episode of this run outlasts {longest} ticks, so these rules never start: {rules}. "
            "Run longer episodes, start the rule earlier, or use a small world.",
            EarlyEndWarning,
            stacklevel=stacklevel,
        )
    return bool(late)


@dataclass(frozen=True)
class _Budget:
    """The budget of each level. One of `episodes` and `steps` is None."""

    episodes: int | None
    steps: int | None
    max_steps: int | None
    promote_at: float | None

    @property
    def size(self) -> int:
        """The budget, in its own unit."""
        return self.steps or self.episodes or 0

    def most_steps(self, env: AdaptedEnv) -> int:
        return self.steps or self.size * self.episode_limit(env)

    def episode_limit(self, env: AdaptedEnv) -> int:
        return self.max_steps or env.step_limit

    def is_promoted(self, rows: Sequence[EpisodeEnd]) -> bool:
        if self.promote_at is None or len(rows) < RECENT:
            return False
        rate = Result(rows[-RECENT:]).success_rate
        if rate is None:
            raise ValueError("promote_at needs an env whose info has is_success, and this one's does not.")
        return rate >= self.promote_at


@dataclass
class _Run:
    """The state of one call of `Runner.run`. The `actor` chooses the actions: it is the agent, or its teacher."""

    levels: list[AdaptedEnv]
    agent: Agent
    actor: Agent
    budget: _Budget
    settings: Json
    hooks: Hooks
    writer: RunWriter | None
    keeps_decisions: bool

    def __post_init__(self) -> None:
        self.learners: list[Learner] = [self.agent]
        self.monitors = list(map(InterventionMonitor, self.levels, self.settings["levels"]))
        self.recorder = Recorder(self.hooks)
        self.last: Recording | None = None
        self.interrupts = Interrupts()

    def play(self, progress: bool | None) -> None:
        unit = "steps" if self.budget.steps else "episodes"
        total = self.budget.size * len(self.levels)
        with self.interrupts, progress_bar(total, unit, progress) as show, ExitStack() as stack:
            if self.actor is not self.agent:
                self.learners += stack.enter_context(optional.frozen(self.actor))
            start = RunStart(self.settings, self.levels[0].env, self.agent, self.writer.path if self.writer else None)
            self.hooks.fire("on_run_start", start)
            if self.writer:
                self.writer.add_logs(start.logs)
            transitions = sum(self.budget.most_steps(env) * env.bodies for env in self.levels)
            optional.method(self.agent, "begin")(transitions)
            for level in range(len(self.levels)):
                if not self.hooks.stopped:
                    self._play_level(level, show)

    def close(self, result: Result) -> None:
        with ExitStack() as stack:  # Each of these runs, the last first, even if another raises.
            if self.writer and result.status == "failed":
                stack.callback(self.writer.discard_if_empty, self.recorder.steps)
            stack.callback(self.hooks.fire, "on_run_end", RunEnd(result))
            if self.writer:
                self.writer.finish(result)

    def _play_level(self, level: int, show: ShowProgress) -> None:
        env = self.levels[level]
        budget = self.budget
        first_step = self.recorder.steps
        last_step = first_step + (budget.steps or sys.maxsize)
        has_warned = warn_of_late_rules(env.env, min(budget.episode_limit(env), budget.most_steps(env)))
        rows: list[EpisodeEnd] = []
        spent = 0
        while not (self.hooks.stopped or budget.is_promoted(rows) or spent == budget.size):
            if played := self._play_round(level, min(env.copies, budget.size - spent), last_step):
                rows += played
                spent = self.recorder.steps - first_step if budget.steps else len(rows)
                show(budget.size * level + spent, f"reward {fmean([row.reward for row in rows[-RECENT:]]):.2f}")
            self.interrupts.raise_pending()
        if rows and not has_warned:
            warn_of_late_rules(env.env, max(row.steps for row in rows))
        self.recorder.end_level(level)

    def _play_round(self, level: int, episodes: int, last_step: int) -> list[EpisodeEnd]:
        """Play one episode; or, in a batch, one for each of `episodes` copies. Returns their rows."""
        first = len(self.recorder.rows)
        seeds = [episode_seed(self.settings["seed"], episode) for episode in range(first, first + episodes)]
        for seed in seeds:
            self.recorder.begin_episode(level, seed)
        if self.hooks.stopped:
            return []
        monitor = self.monitors[level]
        if monitor.begin_episode() and self.writer:
            self.writer.add_intervention(first, monitor.description)

        adapter = begin_episode(self.levels[level].env, seeds, self.budget.max_steps)
        decisions = Decisions(self.actor, episodes)
        learners = [decisions, *self.learners] if self.keeps_decisions else self.learners
        self._play_steps(adapter, learners, self.levels[level].is_batch, last_step)

        has_intervened = monitor.has_intervened(adapter.steps)
        for body, played in enumerate(adapter.played()):
            if played.ending == "cut" and self.interrupts.is_pending:
                break  # The table has no gaps, so in a batch the later copies go too.
            if played.ending != "cut" or self.last is None:
                self.last = None if has_intervened else Recording(monitor.description, seeds[body], played.actions)
            row = self.recorder.add_episode(played, first + body, level)
            if self.writer:
                if has_intervened:
                    self.writer.add_intervention(row.episode, None)
                self.writer.add(row, played.actions, decisions.by_body.get(body))
            self.hooks.fire("on_episode_end", row)
        return self.recorder.rows[first:]

    def _play_steps(self, adapter: GymAdapter, learners: Sequence[Learner], is_batch: bool, last_step: int) -> None:
        """The inner loop of every run."""
        recorder = self.recorder
        hooks = self.hooks
        steps_before = recorder.steps
        for step in play(adapter, self.actor, learners):
            if hooks.wants_steps:
                self._fire_steps(step, adapter, is_batch)
            recorder.steps = steps = steps_before + adapter.budget_steps
            if hooks.wants_ticks:
                hooks.fire("on_tick", steps)
            if steps == last_step or hooks.stopped or self.interrupts.is_pending:
                adapter.is_over = True
            elif is_batch:
                adapter.limit_copies(last_step - steps)

    def _fire_steps(self, step: Transition, adapter: GymAdapter, is_batch: bool) -> None:
        """In a batch each copy has its own episode and counts as a step. A population's bodies share both."""
        episode = len(self.recorder.rows)
        total_steps = self.recorder.steps + 1
        transitions = [step] if adapter.is_single else optional.each_of(step)
        for index, (transition, info) in enumerate(zip(transitions, adapter.infos(), strict=True)):
            if is_batch:
                self.hooks.fire("on_step", Step(episode + transition.body, total_steps + index, transition, info))
            else:
                self.hooks.fire("on_step", Step(episode, total_steps, transition, info))
