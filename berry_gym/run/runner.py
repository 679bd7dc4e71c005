"""The Runner: one agent learns on one env, or on a list of them in turn."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from statistics import fmean
from typing import Any

from berry_gym.adapters import GymAdapter, begin_episode
from berry_gym.agents import optional
from berry_gym.agents.envs import adapt
from berry_gym.agents.optional import check_agent
from berry_gym.agents.protocol import Agent, Transition, interface
from berry_gym.play import Script, play
from berry_gym.run.folder import RunWriter
from berry_gym.run.hooks import EpisodeStart, Hooks, LevelEnd, RunEnd, RunStart, Step
from berry_gym.run.recorder import Decisions, InterventionMonitor
from berry_gym.run.result import EpisodeEnd, EpisodeLog, Recording, Result, describe_env, episode_seed, versions_of
from berry_gym.storage import user_path
from berry_gym.validation import number, whole

# Lets a step end before Ctrl-C or SIGTERM ends the run, so that the agent is saved whole.

_USUAL_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
"""A program that has set another handler keeps it."""


class Interrupts:
    """In this context a first signal is only noted. A second does not wait."""

    is_pending = False

    def __enter__(self) -> None:
        self._taken = [number for number, usual in _USUAL_HANDLERS.items() if signal.getsignal(number) is usual]
        if threading.current_thread() is not threading.main_thread():
            self._taken = []
        for taken in self._taken:
            signal.signal(taken, self._note)

    def __exit__(self, error_type: object, *_: object) -> None:
        self._give_back()
        if error_type is None:
            self.raise_pending()

    def raise_pending(self) -> None:
        if self.is_pending:
            raise KeyboardInterrupt

    def _note(self, *_: object) -> None:
        self.is_pending = True
        self._give_back()

    def _give_back(self) -> None:
        for taken in self._taken:
            signal.signal(taken, _USUAL_HANDLERS[taken])


# The progress bar.


@contextmanager
def progress_bar(total: int, unit: str, show: bool | None) -> Iterator[Callable[[int, str], None]]:
    """Yields `update(done, note)`. With `show=None` it is drawn in a terminal or a notebook, and not into a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    # Without ipywidgets, rich would warn in a notebook at every refresh.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    if not (console.is_terminal or console.is_jupyter if show is None else show):
        yield lambda done, note: None
        return
    left, note = TimeRemainingColumn(elapsed_when_finished=True), TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), unit, left, note)
    with Progress(
        *columns, console=console, refresh_per_second=4, speed_estimate_period=600, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, note: bar.update(task, completed=done, description=note)


DEFAULT_EPISODES = 50
RECENT = 20
"""Episodes over which `promote_at` is judged, and the progress bar's reward is averaged."""


class EarlyEndWarning(UserWarning):
    """No episode of a run lasts until one of its world's rules starts."""


class Runner:
    """Runs `agent` on `env`: a Gymnasium env or vector env, a PettingZoo env, or a list of those as a curriculum."""

    def __init__(self, env: Any, agent: Agent) -> None:
        self.levels = [adapt(level).playable().env for level in (env if isinstance(env, list | tuple) else [env])]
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
        """The last run's episodes, however it ended."""
        self.save_error: Exception | None = None
        """Why the agent could not be saved at the end of the last run."""

    def run(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        max_steps: int | None = None,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        callbacks: Iterable[Any] = (),
        teacher: Any = None,
        promote_at: float | None = None,
        progress: bool | None = None,
        decisions: bool = False,
    ) -> Result:
        """Learn for `episodes` (50 by default) or for `steps`, on each level.

        `max_steps` ends an episode before the env's own limit. `out` is a new folder for the run's record.
        A `teacher`, an agent or a list of actions, acts in the agent's place while the agent learns.
        With `promote_at`, a level ends early once the last 20 episodes reach that rate of success.
        With `decisions`, the folder keeps the agent's reasons for each action.
        If the agent cannot be saved in `out` at the end, this raises `OSError`, and `self.result` holds the episodes.
        """
        budget = _Budget.checked(episodes, steps, max_steps, promote_at)
        if isinstance(teacher, Iterable) and not isinstance(teacher, str) and not hasattr(teacher, "act"):
            teacher = Script(list(teacher))
            if not teacher.actions:
                raise ValueError("A teacher's list of actions is empty.")
            budget = replace(budget, max_steps=min(len(teacher.actions), budget.max_steps or sys.maxsize))
        if teacher is not None:
            for level in self.levels:
                check_agent(teacher, level)
        if decisions and (out is None or not optional.has(self.agent if teacher is None else teacher, "reasons")):
            raise ValueError("To keep decisions, a run needs out=, and an agent with reasons(), such as nars or q.")
        run = _Run(self.levels, self.agent, teacher, budget, whole("seed", seed, 0), Hooks(callbacks), out)
        run.keeps_decisions = decisions
        status = "failed"
        try:
            status = run.play(progress)
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            self.result = Result(run.log.rows, status, {}, run.last)
            try:
                self.result = run.result(status)
            finally:  # If the agent's `stats` raises, the run is stored without them.
                run.close(self.result)
                self.save_error = run.writer.save_error if run.writer else None
        optional.method(self.agent, "end_run")()
        if self.save_error is not None:
            raise OSError(
                f"The episodes are in {out}, but the agent's final state is not: {self.save_error}"
            ) from self.save_error
        return self.result


@dataclass(frozen=True)
class _Budget:
    """Of each level. One of `episodes` and `steps` is None."""

    episodes: int | None
    steps: int | None
    max_steps: int | None
    promote_at: float | None

    @classmethod
    def checked(cls, episodes: Any, steps: Any, max_steps: Any, promote_at: Any) -> _Budget:
        if episodes is not None and steps is not None:
            raise ValueError("Give a run either episodes or steps, not both.")
        if promote_at is not None:
            promote_at = number("promote_at", promote_at, 0, 1)
        if episodes is None and steps is None:
            episodes = DEFAULT_EPISODES
        given = {"episodes": episodes, "steps": steps, "max_steps": max_steps}
        return cls(**{name: None if n is None else whole(name, n) for name, n in given.items()}, promote_at=promote_at)

    def most_steps(self, env: Any) -> int:
        return self.steps or (self.episodes or 0) * self.episode_limit(env)

    def episode_limit(self, env: Any) -> int:
        return self.max_steps or adapt(env).step_limit

    def level_is_over(self, rows: Sequence[EpisodeEnd], steps: int) -> bool:
        if self.promote_at is not None and len(rows) >= RECENT:
            rate = Result(rows[-RECENT:]).success_rate
            if rate is None:
                raise ValueError("promote_at needs an env whose info has is_success, and this one's does not.")
            if rate >= self.promote_at:
                return True
        return len(rows) == self.episodes or steps == self.steps


class _Run:
    """The state of one call of `Runner.run`."""

    def __init__(
        self, levels: list[Any], agent: Agent, teacher: Agent | None, budget: _Budget, seed: int, hooks: Hooks, out: Any
    ) -> None:
        self.levels = levels
        self.agent = agent
        self.actor = agent if teacher is None else teacher
        self.listeners = [agent]
        self.budget = budget
        self.seed = seed
        self.hooks = hooks
        self.settings: dict[str, Any] = {
            "levels": [describe_env(env) for env in levels],
            "agent": optional.description(agent),
            "teacher": None if teacher is None else optional.description(teacher),
            "seed": seed,
            "budget": asdict(budget),
            "versions": versions_of(agent),
        }
        self.monitors = [InterventionMonitor(*pair) for pair in zip(levels, self.settings["levels"], strict=True)]
        self.writer = None if out is None else RunWriter(user_path(out), self.settings, agent)
        self.out = self.writer.path if self.writer else None
        self.log = EpisodeLog()
        self.last: Recording | None = None
        self.steps = 0
        self.keeps_decisions = False
        self.interrupts = Interrupts()

    def play(self, progress: bool | None) -> str:
        each_level = self.budget.steps or self.budget.episodes or 0
        unit = "steps" if self.budget.steps else "episodes"
        with self.interrupts, progress_bar(each_level * len(self.levels), unit, progress) as show, ExitStack() as stack:
            if self.actor is not self.agent:
                self.listeners += stack.enter_context(optional.frozen(self.actor))
            self.hooks.fire("on_run_start", start := RunStart(self.settings, self.levels[0], self.agent, self.out))
            if self.writer:
                self.writer.point_to(start.logs)
            transitions = sum(self.budget.most_steps(env) * adapt(env).bodies for env in self.levels)
            optional.method(self.agent, "begin")(transitions)
            for level in range(len(self.levels)):
                if not self.hooks.stopped:
                    self._play_level(level, show, each_level * level)
        return "stopped" if self.hooks.stopped else "finished"

    def result(self, status: str) -> Result:
        stats = {}
        # After an error the agent may be past answering, and that error is the one to show.
        with suppress(Exception if status in ("failed", "interrupted") else ()):  # type: ignore[arg-type]
            stats = optional.stats(self.agent)
        return Result(self.log.rows, status, stats, self.last)

    def close(self, result: Result) -> None:
        with ExitStack() as stack:  # Each of these runs, the last first, even if another raises.
            stack.callback(self._discard_if_empty, result)
            stack.callback(self.hooks.fire, "on_run_end", RunEnd(result))
            if self.writer:
                self.writer.finish(result)

    def _discard_if_empty(self, result: Result) -> None:
        """A run that failed at its start must not keep the same call from using the folder."""
        writer = self.writer
        if writer is None or result.status != "failed" or writer.episodes:
            return
        has_saved_learning = self.steps > 0 and (writer.path / "agent").exists()
        if self.steps == 0 or (writer.write_failed and not has_saved_learning):
            writer.discard()

    def _play_level(self, level: int, show: Callable[[int, str], None], shown_before: int) -> None:
        env = self.levels[level]
        first_step = self.steps
        last_step = first_step + (self.budget.steps or sys.maxsize)
        warned = warn_of_late_rules(env, min(self.budget.episode_limit(env), self.budget.most_steps(env)))
        rows: list[EpisodeEnd] = []
        while not (self.hooks.stopped or self.budget.level_is_over(rows, self.steps - first_step)):
            left = last_step - self.steps if self.budget.steps else (self.budget.episodes or 0) - len(rows)
            if played := self._play_round(level, min(adapt(env).copies, left), last_step):
                rows += played
                done = self.steps - first_step if self.budget.steps else len(rows)
                show(shown_before + done, f"reward {fmean(row.reward for row in rows[-RECENT:]):.2f}")
            self.interrupts.raise_pending()
        if rows and not warned:
            warn_of_late_rules(env, max(row.steps for row in rows))
        result = Result(rows)
        self.hooks.fire("on_level_end", LevelEnd(level, len(rows), self.steps, result.mean_reward, result.success_rate))

    def _play_round(self, level: int, episodes: int, last_step: int) -> list[EpisodeEnd]:
        """One episode; or, in a batch, one for each of so many copies."""
        first = len(self.log.rows)
        seeds = [episode_seed(self.seed, episode) for episode in range(first, first + episodes)]
        for episode, seed in enumerate(seeds, first):
            self.hooks.fire("on_episode_start", EpisodeStart(episode, level, seed))
        if self.hooks.stopped:
            return []
        monitor = self.monitors[level]
        if monitor.begin_episode() and self.writer:
            self.writer.add_intervention(first, monitor.description)
        adapter = begin_episode(self.levels[level], seeds, self.budget.max_steps)
        decisions = Decisions(self.actor, episodes)
        steps_before = self.steps
        for step in play(adapter, self.actor, [decisions, *self.listeners] if self.keeps_decisions else self.listeners):
            if self.hooks.wants_steps:
                self._tell_of(step, adapter, first)
            self.steps = steps_before + adapter.counted
            self.hooks.fire("on_tick", self.steps)
            if self.steps == last_step or self.hooks.stopped or self.interrupts.is_pending:
                adapter.is_over = True
            elif episodes > 1:
                adapter.allow(last_step - self.steps)
        has_intervened = monitor.has_intervened(adapter.steps)
        for body, played in enumerate(adapter.played()):
            if played.ending == "cut" and self.interrupts.is_pending:
                break  # The table has no gaps, so in a batch the later copies go too.
            row = self.log.add(played, level)
            if played.ending != "cut" or self.last is None:
                self.last = None if has_intervened else Recording(monitor.description, played.seed, played.actions)
            if self.writer:
                if has_intervened:
                    self.writer.add_intervention(row.episode, None)
                self.writer.add(row, played.actions, decisions.by_body.get(body))
            self.hooks.fire("on_episode_end", row)
        return self.log.rows[first:]

    def _tell_of(self, step: Transition, adapter: GymAdapter, first_episode: int) -> None:
        is_batch = hasattr(adapter.env, "num_envs")
        transitions = [step] if adapter.is_single else optional.each_of(step)
        for n, (transition, info) in enumerate(zip(transitions, adapter.infos(), strict=True)):
            episode = first_episode + (transition.body if is_batch else 0)
            total_steps = self.steps + 1 + (n if is_batch else 0)
            self.hooks.fire("on_step", Step(episode, total_steps, transition, info))


def warn_of_late_rules(env: Any, longest: int, stacklevel: int = 5) -> bool:
    late = [rule for rule in getattr(adapt(env).world, "rules", ()) if rule.since >= longest]
    if late:
        rules = ", ".join(f"{rule.name!r} at tick {int(rule.since)}" for rule in late)
        warnings.warn(
            f"No episode of this run outlasts {longest} ticks, so these rules never start: {rules}. "
            "Run longer episodes, start the rule earlier, or use a small world.",
            EarlyEndWarning,
            stacklevel=stacklevel,
        )
    return bool(late)


def evaluate(agent: Agent, env: Any, episodes: int = 20, *, seed: int = 0, max_steps: int | None = None) -> Result:
    """Play `episodes` held-out episodes, and leave the agent's learning as it was."""
    env = adapt(env).playable().env
    check_agent(agent, env)
    seed = whole("seed", seed, 0)
    seeds = [episode_seed(seed, episode, held_out=True) for episode in range(whole("episodes", episodes))]
    max_steps = max_steps if max_steps is None else whole("max_steps", max_steps)
    copies = adapt(env).copies
    log = EpisodeLog()
    with optional.frozen(agent) as listeners, optional.frozen_wrappers(env):
        for first in range(0, len(seeds), copies):
            adapter = begin_episode(env, seeds[first : first + copies], max_steps)
            for _ in play(adapter, agent, listeners):
                pass
            for played in adapter.played():
                log.add(played)
        last = Recording(describe_env(env), played.seed, played.actions)
        return Result(log.rows, stats=optional.stats(agent), last=last)
