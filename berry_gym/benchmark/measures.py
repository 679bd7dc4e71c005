"""What the scorecard does with a trial: train the agent, and score it frozen."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
from numba.core.event import TimingListener, install_listener

from berry_gym.agents import optional
from berry_gym.agents.envs import adapt, wrappers_of
from berry_gym.benchmark.trial import AgentSpec, Trial
from berry_gym.envs.catalogue import batch_of
from berry_gym.language.network import NoExactAnswer
from berry_gym.randomness import global_generators_restored
from berry_gym.run.hooks import Callback, Hooks, RunEnd, RunStart
from berry_gym.run.recorder import StepBudget
from berry_gym.run.replay import record_reasons, replay_steps
from berry_gym.run.result import EpisodeEnd, Result, versions_of
from berry_gym.run.runner import EarlyEndWarning, Runner, evaluate
from berry_gym.run.trackers import MlflowLogger, TensorBoardLogger, Tracker, tracker_called
from berry_gym.truth.graph import grade

# The scores of an agent as it is now: its reward, its probe score and its graph.


def frozen_scores(trial: Trial, episodes: int) -> dict[str, Any]:
    graphs = _graphs(trial)
    scored = evaluate(trial.agent, trial.env, episodes, seed=trial.seed)
    return graphs | earned(scored, trial.env) | probed(trial)


def earned(scored: Result, env: Any) -> dict[str, Any]:
    """The means over held-out episodes, each episode's own values as `samples`, and the last episode."""
    return {
        "reward": scored.mean_reward,
        "success_rate": scored.success_rate,
        "samples": {
            "reward": [row.reward for row in scored.rows],
            "success_rate": [row.is_success for row in scored.rows],
        },
        "recording": scored.last if _can_be_replayed(scored, env) else None,
    }


def _can_be_replayed(scored: Result, env: Any) -> bool:
    """A world is replayed without its wrappers, and one that skips frames or sets the seed makes another episode."""
    if adapt(env).world is None or env is env.unwrapped:
        return True
    assert scored.last is not None
    if not all(map(env.unwrapped.action_space.contains, scored.last.actions)):
        return False
    *_, adapter = replay_steps(scored.last, None)
    played, replayed = env.unwrapped.view, adapter.env.unwrapped.view
    return (played.tick, played.bodies(), played.objects()) == (replayed.tick, replayed.bodies(), replayed.objects())


def probed(trial: Trial) -> dict[str, Any]:
    world = adapt(trial.env).world
    if world is None or world.has_goal:
        return {}
    try:
        probe = trial.probe()
        found: dict[str, Any] = {"probe": probe.score}
    except NoExactAnswer as refusal:
        return {"probe_refusal": str(refusal)}
    shares = probe.table.groupby(["kind", "worth"]).used.mean()
    found["choices"] = [(*key, share) for key, share in shares.items()]
    if {"spotted", "near_water"} <= set(probe.table):
        with suppress(NoExactAnswer):  # In a user's world one half may hold no scored situation.
            found["probe_confounded"] = min(probe.where(f"spotted {sign} near_water").score for sign in ("==", "!="))
    return found


def _graphs(trial: Trial) -> dict[str, Any]:
    if adapt(trial.env).world is None or trial.graph is None:
        return {}
    true = trial.env.unwrapped.truth.graph()
    edges = {"learned": list(trial.graph.edges(data=True)), "true": list(true.edges(data=True))}
    return {"graphs": edges, "f1": grade(trial.graph, true).f1}


# Scores an agent in the course of its training, and leaves that training as it would have been.

SCORES = ["reward", "success_rate", "probe", "f1"]
PROBES_AFTER_CHANGE = 5


class Checkpoints(Callback):
    """Before the first step, and after each of `count` equal stretches."""

    def __init__(self, trial: Trial, steps: int, count: int, episodes: int, log: Callable[..., None]) -> None:
        self.rows: list[dict[str, Any]] = []
        self.count = count
        self.seconds = 0.0
        """Spent on scoring since the training began."""
        self._trial = trial
        self._episodes = episodes
        self._log = log
        self._budget = steps
        self._steps = 0
        self._due = [steps * n // count for n in range(count)]
        self._logged = 0
        self._score_if_due()
        self.seconds = 0.0

    def on_tick(self, total_steps: int) -> None:
        self._steps = total_steps
        self._score_if_due()

    def finish(self, scores: Mapping[str, Any], steps: int) -> None:
        """The last checkpoint is the final score."""
        final = {name: scores.get(name) for name in SCORES}
        if self.count:
            self.rows.append({"step": self._budget, **final})
        self._log(final, steps)

    def _score_if_due(self) -> None:
        while self._due and self._due[0] <= self._steps:
            began = time.perf_counter()
            with _set_apart(self._trial) as trial:
                scores = frozen_scores(trial, self._episodes)
            self.rows.append({"step": self._due.pop(0), **{name: scores.get(name) for name in SCORES}})
            self.seconds += time.perf_counter() - began
        while self._steps and self._logged < len(self.rows):  # Trackers open only when the training begins.
            row = self.rows[self._logged]
            self._log({name: row[name] for name in SCORES}, row["step"])
            self._logged += 1


class ProbesAfterChange(Callback):
    """Probes at even steps through the second half of training, each at the next end of an episode."""

    def __init__(self, trial: Trial, steps: int) -> None:
        self.trial = trial
        half = steps // 2
        self.due = [half + half * n // PROBES_AFTER_CHANGE for n in range(1, PROBES_AFTER_CHANGE + 1)]
        self.scores: list[float] = []
        self.seconds = 0.0

    def on_episode_end(self, record: EpisodeEnd) -> None:
        began = time.perf_counter()
        passed = sum(step <= record.total_steps for step in self.due) - len(self.scores)
        if passed and "probe" in (found := probed(self.trial)):
            self.scores += [found["probe"]] * passed
        self.seconds += time.perf_counter() - began


@contextmanager
def _set_apart(trial: Trial) -> Iterator[Trial]:
    """With a copy of the env, which is in mid-episode. An agent's `frozen()` promises to leave no trace."""
    agent = trial.agent
    apart = Trial(None, None, trial.seed)
    if optional.has(agent, "frozen") and not optional.is_privileged(agent):
        apart.env = deepcopy(trial.env)
        apart.agent = agent
    else:
        try:
            apart.env, apart.agent = deepcopy((trial.env, agent))
        except TypeError as error:
            raise TypeError(f"For checkpoints an agent needs a frozen(), or must allow a deepcopy: {error}") from error
    with global_generators_restored(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This wrapper's causal model is empty")
        yield apart


# Sends each run of a comparison to trackers, as a run of its own.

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
        for hook in (
            "on_episode_start",
            "on_episode_end",
            "on_level_end",
            "on_tick",
            *["on_step"] * self._hooks.wants_steps,
        ):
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


CURVE_POINTS = 25
MakeEnv = Callable[[], Any]


@dataclass(frozen=True)
class Schedule:
    """What is the same for every run of a comparison."""

    steps: int
    episodes: int
    checkpoints: int
    copies: int


def measure_anchor(
    agent_spec: AgentSpec, make_env: MakeEnv, seed: int, seeds_the_rules: bool, episodes: int
) -> dict[str, Any]:
    """An end of the scale. It is not trained, and takes the world's own actions."""
    env = make_env()
    while any(isinstance(wrapper, gym.ActionWrapper) for wrapper in wrappers_of(env)):
        env = env.env
    with closing(env), Trial(agent_spec, env, seed, seeds_the_rules) as trial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This wrapper's causal model is empty")
        warnings.filterwarnings("ignore", "The oracle cannot plan")  # The report says so, once.
        if why := optional.cannot_plan(trial.agent):
            return {"cannot_plan": why}
        return earned(evaluate(trial.agent, env, episodes, seed=seed), env)


def measure(
    agent_spec: AgentSpec,
    phases: Sequence[MakeEnv],
    seed: int,
    seeds_the_rules: bool,
    schedule: Schedule,
    *,
    name: str,
    loggers: Sequence[Logger],
    is_shown: bool,
) -> dict[str, Any]:
    """`phases` make the envs that share the training's steps; the last one is scored."""
    with closing(phases[-1]()) as env, Trial(agent_spec, env, seed, seeds_the_rules) as trial:
        log = trial.enter_context(closing(RunLog([logger(name=name) for logger in loggers])))
        checkpoints = Checkpoints(trial, schedule.steps, schedule.checkpoints, schedule.episodes, log.add_scores)
        trained = _trained(trial, phases, schedule, log, checkpoints)
        scores = frozen_scores(trial, schedule.episodes)
        checkpoints.finish(scores, trained["steps"])
        if is_shown and adapt(env).world and scores["recording"] and optional.has(trial.agent, "reasons"):
            scores["recording"], scores["reasons"] = record_reasons(trial.agent, env, scores["recording"].seed)
    return trained | scores | {"checkpoints": checkpoints.rows, "logs": log.places}


def _trained(
    trial: Trial, phases: Sequence[MakeEnv], schedule: Schedule, log: RunLog, checkpoints: Checkpoints
) -> dict[str, Any]:
    agent = trial.agent
    probes = ProbesAfterChange(trial, schedule.steps)
    callbacks: list[Callback] = [log, probes] if len(phases) > 1 else [log]
    if checkpoints.count:
        callbacks.append(checkpoints)
    copies = schedule.copies
    if optional.is_privileged(agent):  # It reads the rules of its one env, so it has no past to get over.
        phases = phases[-1:]
        copies = 1
    firsts = [*(trial.enter_context(closing(make_env())) for make_env in phases[:-1]), trial.env]
    steps = schedule.steps // len(phases)
    # The first run after an install would otherwise be charged with numba's compiling.
    compiling = TimingListener()
    with warnings.catch_warnings(), install_listener("numba:compiler_lock", compiling):
        # `compare` has warned already, once for all runs.
        warnings.simplefilter("ignore", EarlyEndWarning)
        began = time.perf_counter()
        if optional.has(agent, "train_on"):
            levels = [
                [first, *(trial.enter_context(closing(make_env())) for _ in range(copies - 1))]
                for first, make_env in zip(firsts, phases, strict=True)
            ]
            step_budget = StepBudget(levels, steps, trial.seed, callbacks)
            result = step_budget.train(agent)
            taken = step_budget.steps
        else:
            pairs = zip(firsts, phases, strict=True)
            batches = [trial.enter_context(closing(batch_of(*pair, copies))) for pair in pairs if copies > 1]
            runner = Runner(batches or firsts, agent)
            result = runner.run(steps=steps, seed=trial.seed, callbacks=callbacks, progress=False)
            taken = result.steps
        seconds = time.perf_counter() - began - probes.seconds - checkpoints.seconds
    return {
        "agent": optional.description(agent) | {"versions": versions_of(agent)},
        "steps": taken,
        "seconds": max(0, seconds - (compiling.duration if compiling.done else 0)),
        "stats": result.stats,
        "curve": _curve(result, schedule.steps, adapt(trial.env).step_limit),
        "probe_after_change": fmean(probes.scores) if probes.scores else None,
    }


def _curve(trained: Result, steps: int, limit: int) -> list[tuple[int, float]]:
    """The mean reward of the training episodes that ended in each stretch of steps. A stretch holds at least one."""
    points = max(1, min(CURVE_POINTS, steps // limit))
    stretches: dict[int, list[float]] = {}
    for row in trained.rows:
        if row.ending != "cut":
            stretches.setdefault(math.ceil(row.total_steps * points / steps), []).append(row.reward)
    return [(stretch * steps // points, fmean(rewards)) for stretch, rewards in stretches.items()]
