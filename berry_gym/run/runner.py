"""The Runner: one agent learns on one env, or on a list of them in turn."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from berry_gym.run.agent import Transition, interface
from berry_gym.run.episode import Cast, bodies_of, play, step_limit, world_of
from berry_gym.run.evaluation import frozen
from berry_gym.run.folder import RunWriter
from berry_gym.run.hooks import EpisodeEnd, EpisodeStart, Hooks, LevelEnd, RunEnd, RunStart, Step
from berry_gym.run.progress import progress_bar
from berry_gym.run.record import check_players, describe_agent, describe_env, stats_of, versions_of
from berry_gym.run.result import Recording, Result
from berry_gym.run.seeds import episode_seed, whole

DEFAULT_EPISODES = 50
RECENT = 20
"""Episodes over which `promote_at` is judged, and the progress bar's reward is averaged."""
_USUAL_HANDLERS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
"""A program that has set another handler keeps it."""


class EarlyEndWarning(UserWarning):
    """No episode of a run lasts until one of its world's rules starts."""


class Runner:
    """Runs `agent` on `env`: a Gymnasium env, a PettingZoo parallel env, or a list of either as a curriculum."""

    def __init__(self, env: Any, agent: Any) -> None:
        self.levels = list(env) if isinstance(env, list | tuple) else [env]
        if not self.levels:
            raise ValueError("A curriculum needs at least one env.")
        for level in self.levels:
            check_players(agent, level)
        first = interface(self.levels[0])
        for number, level in enumerate(self.levels[1:], 1):
            other = interface(level)
            if other[:2] != first[:2] or other.legend != first.legend:
                raise ValueError(
                    f"Level {number} has other observations or actions than level 0, so one agent cannot play both. "
                    "Give all levels the same observation=, movement= and pad_to=."
                )
        self.agent = agent
        self.result = Result([], "running")
        """The last run's episodes, however it ended."""
        self.save_error: Exception | None = None
        """Why the agent could not be saved at the end of the last run, of which a warning has told."""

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
    ) -> Result:
        """Learn for `episodes` (50 by default) or for `steps`, on each level.

        `max_steps` ends an episode before the env's own limit. `out` is a new folder for the run's record.
        A `teacher`, an agent or a list of actions, acts in the agent's place while the agent learns.
        With `promote_at`, a level ends early once the last 20 episodes reach that rate of success.
        """
        budget = _Budget.checked(episodes, steps, max_steps, promote_at)
        if isinstance(teacher, Iterable) and not isinstance(teacher, str) and not hasattr(teacher, "act"):
            teacher = _Script(list(teacher))
            budget = replace(budget, max_steps=min(len(teacher.actions), budget.max_steps or sys.maxsize))
        for level in self.levels if teacher is not None else ():
            check_players(teacher, level)
        run = _Run(self.levels, self.agent, teacher, budget, whole("seed", seed, 0), Hooks(callbacks))
        run.open(None if out is None else Path(out))
        status = "failed"
        try:
            status = run.play(progress)
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            self.result = run.result(status)
            run.close(self.result)
            self.save_error = run.writer.save_error if run.writer else None
        if hasattr(self.agent, "end_run"):
            self.agent.end_run()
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
        if promote_at is not None and not (isinstance(promote_at, int | float) and 0 < promote_at <= 1):
            raise ValueError(f"promote_at is a rate of success above 0 and up to 1, not {promote_at!r}.")
        if episodes is None and steps is None:
            episodes = DEFAULT_EPISODES
        given = {"episodes": episodes, "steps": steps, "max_steps": max_steps}
        return cls(**{name: None if n is None else whole(name, n) for name, n in given.items()}, promote_at=promote_at)

    def limit(self, env: Any) -> int:
        return self.max_steps or step_limit(env)

    def most_steps(self, env: Any) -> int:
        return self.steps or (self.episodes or 0) * self.limit(env)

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

    def __init__(self, levels: list[Any], agent: Any, teacher: Any, budget: _Budget, seed: int, hooks: Hooks) -> None:
        self.levels, self.agent, self.teacher = levels, agent, teacher
        self.budget, self.seed, self.hooks = budget, seed, hooks
        self.rows: list[EpisodeEnd] = []
        self.last: Recording | None = None
        self.writer: RunWriter | None = None
        self.steps = 0
        self.interrupted = False
        self.began = time.perf_counter()

    def open(self, out: Path | None) -> None:
        self.settings: dict[str, Any] = {
            "levels": [describe_env(env) for env in self.levels],
            "agent": describe_agent(self.agent),
            "teacher": None if self.teacher is None else describe_agent(self.teacher),
            "seed": self.seed,
            "budget": asdict(self.budget),
            "versions": versions_of(self.agent),
        }
        self.out = out
        if out is not None:
            self.writer = RunWriter(out, self.settings, self.agent)

    def play(self, progress: bool | None) -> str:
        each, unit = (self.budget.steps, "steps") if self.budget.steps else (self.budget.episodes or 0, "episodes")
        with ExitStack() as stack:
            stack.enter_context(self._interrupts_between_steps())
            if self.teacher not in (None, self.agent):
                stack.enter_context(frozen(self.teacher))
            show = stack.enter_context(progress_bar(each * len(self.levels), unit, progress))
            self.hooks.fire("on_run_start", RunStart(self.settings, self.levels[0], self.agent, self.out))
            if hasattr(self.agent, "begin"):
                self.agent.begin(sum(self.budget.most_steps(env) * bodies_of(env) for env in self.levels))
            for level in range(len(self.levels)):
                if not self.hooks.stopped:
                    self._play_level(level, show, each * level)
        return "stopped" if self.hooks.stopped else "finished"

    def result(self, status: str) -> Result:
        stats = {}
        # After an error the agent may be past answering, and that error is the one to show.
        with suppress(Exception if status in ("failed", "interrupted") else ()):  # type: ignore[arg-type]
            stats = stats_of(self.agent)
        return Result(self.rows, status, stats, self.last)

    def close(self, result: Result) -> None:
        try:
            if self.writer is not None:
                self.writer.finish(result)
        finally:
            self.hooks.fire("on_run_end", RunEnd(result))

    def _play_level(self, level: int, show: Callable[[int, str], None], shown_before: int) -> None:
        env, first_step = self.levels[level], self.steps
        limit, last_step = self.budget.limit(env), first_step + (self.budget.steps or sys.maxsize)
        warned = warn_of_late_rules(env, min(limit, self.budget.most_steps(env)))
        rows: list[EpisodeEnd] = []

        def go_on(_: int) -> bool:
            self.steps += 1
            return self.steps < last_step and not (self.hooks.stopped or self.interrupted)

        def watch(transition: Transition, info: Mapping[str, Any]) -> None:
            self.hooks.fire("on_step", Step(len(self.rows), self.steps + 1, transition, info))

        actor = self.agent if self.teacher is None else self.teacher
        cast = Cast(actor, self.agent, watch if self.hooks.hear_steps else None, go_on)
        while not (self.hooks.stopped or self.budget.level_is_over(rows, self.steps - first_step)):
            if (row := self._play_episode(level, cast, limit)) is not None:
                rows.append(row)
                recent = rows[-RECENT:]
                done = self.steps - first_step if self.budget.steps else len(rows)
                show(shown_before + done, f"reward {sum(row.reward for row in recent) / len(recent):.2f}")
            if self.interrupted:
                raise KeyboardInterrupt
        if rows and not warned:
            warn_of_late_rules(env, max(row.steps for row in rows))
        result = Result(rows)
        self.hooks.fire("on_level_end", LevelEnd(level, len(rows), self.steps, result.mean_reward, result.success_rate))

    def _play_episode(self, level: int, cast: Cast, limit: int) -> EpisodeEnd | None:
        episode = len(self.rows)
        seed = episode_seed(self.seed, episode)
        self.hooks.fire("on_episode_start", EpisodeStart(episode, level, seed))
        if self.hooks.stopped:
            return None
        reward, success, ending, actions = play(self.levels[level], cast, seed, limit)
        if self.interrupted and ending == "cut":
            return None
        seconds = round(time.perf_counter() - self.began, 3)
        row = EpisodeEnd(episode, level, seed, reward, len(actions), success, ending, self.steps, seconds)
        self.rows.append(row)
        if ending != "cut" or self.last is None:
            self.last = Recording(self.settings["levels"][level], seed, actions)
        if self.writer is not None:
            self.writer.add(row, actions)
        self.hooks.fire("on_episode_end", row)
        return row

    @contextmanager
    def _interrupts_between_steps(self) -> Iterator[None]:
        """A first Ctrl-C or SIGTERM waits for the step to end, so that the agent is saved whole. A second does not."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        taken = [
            number for number, usual in _USUAL_HANDLERS.items() if in_main_thread and signal.getsignal(number) is usual
        ]

        def give_back() -> None:
            for number in taken:
                signal.signal(number, _USUAL_HANDLERS[number])

        def note(*_: object) -> None:
            self.interrupted = True
            give_back()

        for number in taken:
            signal.signal(number, note)
        try:
            yield
        finally:
            give_back()
        if self.interrupted:
            raise KeyboardInterrupt


class _Script:
    """A teacher that plays the same actions from the start of each episode."""

    def __init__(self, actions: list[int]) -> None:
        if not actions:
            raise ValueError("A teacher's list of actions is empty.")
        self.actions = actions
        self.settings = {"actions": actions}
        self._played: dict[int, int] = {}

    def act(self, observation: Any, body: int = 0) -> int:
        self._played[body] = self._played.get(body, -1) + 1
        return self.actions[self._played[body]]

    def learn(self, transition: Transition) -> None:
        """A script learns nothing."""

    def end_episode(self) -> None:
        self._played.clear()


def warn_of_late_rules(env: Any, longest: int, stacklevel: int = 5) -> bool:
    late = [rule for rule in getattr(world_of(env), "rules", ()) if rule.since >= longest]
    if late:
        rules = ", ".join(f"{rule.name!r} at tick {int(rule.since)}" for rule in late)
        warnings.warn(
            f"No episode of this run outlasts {longest} ticks, so these rules never start: {rules}. "
            "Run longer episodes, start the rule earlier, or use a small world.",
            EarlyEndWarning,
            stacklevel=stacklevel,
        )
    return bool(late)
