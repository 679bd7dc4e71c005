"""One run of a comparison: train an agent, score it frozen at checkpoints and at the end, and log it."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from berry_gym.agents.envs import AnyEnv, adapt, wrappers_of
from berry_gym.benchmark.audit import learns_while_frozen
from berry_gym.benchmark.trial import AgentSpec, Trial
from berry_gym.envs.catalogue import batch_of
from berry_gym.language.network import NoExactAnswer
from berry_gym.randomness import global_generators_restored
from berry_gym.run.hooks import Callback, Hooks, RunEnd, RunStart
from berry_gym.run.recorder import StepBudget
from berry_gym.run.replay import record_reasons, replay_steps
from berry_gym.run.result import EpisodeEnd, Result, episode_seed, versions_of
from berry_gym.run.runner import EarlyEndWarning, Runner, evaluate
from berry_gym.run.trackers import MlflowLogger, TensorBoardLogger, Tracker, tracker_called
from berry_gym.truth.graph import grade
from berry_gym.truth.probes import CHANCE
from berry_gym.types import Env, Json

MakeEnv = Callable[[], Env]
"""Makes an env, in any process."""
Logger = Callable[..., object]
"""Makes a callback, as `logger(name=...)`, in any process."""

FROZEN_METRICS = ("reward", "success_rate", "probe", "f1")
"""What a checkpoint measures."""
PROBES_AFTER_CHANGE = 5
KNOWS_THE_RULE = 0.75
"""The balanced accuracy from which an agent counts as following a rule: half-way from chance to every choice right."""
CURVE_POINTS = 25
_EMPTY_MODEL_WARNING = "This wrapper's causal model is empty"


@dataclass(frozen=True)
class Schedule:
    """What is the same for every run of a comparison. Each is an argument of `compare`."""

    steps: int
    episodes: int
    checkpoints: int
    copies: int


@dataclass(frozen=True)
class RunSpec:
    """What is the same for every agent on one task with one seed.

    Attributes:
        phases: They make the envs that share the training's steps, in order. The agent is scored on the last.
        seed: The run's seed.
        seeds_the_rules: As for `Trial`.
        schedule: The comparison's budgets.
    """

    phases: Sequence[MakeEnv]
    seed: int
    seeds_the_rules: bool
    schedule: Schedule


def measure(agent_spec: AgentSpec, run: RunSpec, loggers: Sequence[Logger], is_shown: bool) -> Json:
    """Train an agent and score it. If the page shows this run, its episode is stored with the agent's reasons."""
    with closing(run.phases[-1]()) as env, Trial(agent_spec, env, run.seed, run.seeds_the_rules) as trial:
        log = trial.enter_context(closing(_RunLog([logger() for logger in loggers])))
        checkpoints = _Checkpoints(trial, run.schedule, log)
        training = _train(trial, run, log, checkpoints)
        scores = _frozen_scores(trial, run.schedule.episodes)
        checkpoints.finish(scores, training["steps"])
        if is_shown and adapt(env).world and scores["recording"] and optional.has(trial.agent, "reasons"):
            scores["recording"], scores["reasons"] = record_reasons(trial.agent, env, scores["recording"].seed)
        about = trial.description() | {"versions": versions_of(trial.agent)}
        if learns_while_frozen(trial.agent, env, episode_seed(run.seed, 0, held_out=True)):
            about["frozen"] = False
            about["undeclared"]["frozen"] = "inside frozen(), one episode's rewards changed its actions in the next"
    return training | scores | {"agent": about, "checkpoints": checkpoints.rows, "logs": log.places}


def measure_anchor(agent_spec: AgentSpec, run: RunSpec) -> Json:
    """Score the floor or the ceiling of a task's scale. It is not trained, and takes the world's own actions."""
    env: AnyEnv = run.phases[-1]()
    while any(isinstance(wrapper, gym.ActionWrapper) for wrapper in wrappers_of(env)):
        env = env.env
    with closing(env), Trial(agent_spec, env, run.seed, run.seeds_the_rules) as trial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", _EMPTY_MODEL_WARNING)
        warnings.filterwarnings("ignore", "The oracle cannot plan")  # The report says so, once.
        if why := optional.cannot_plan(trial.agent):
            return {"cannot_plan": why}
        return _held_out_scores(trial, run.schedule.episodes)


def loggers_of(log: Iterable[str | Logger], out: Path) -> list[Logger]:
    """The trackers that `compare` was given, checked, and set up so that all workers log to one place."""
    loggers: list[Logger] = []
    for entry in dict.fromkeys(log):
        if isinstance(entry, Callback) or not (isinstance(entry, str) or callable(entry)):
            raise TypeError(
                "Each run needs a tracker of its own, so log= takes names, or functions such as "
                f"`lambda name: NeptuneLogger(name=name)`; not a {type(entry).__name__}."
            )
        logger = tracker_called(entry) if isinstance(entry, str) else entry
        made: Any = logger(name="a check")  # A missing extra is named now.
        Hooks([made])  # So is what is no callback.
        if logger is MlflowLogger:
            logger = partial(logger, **made.for_workers())
        if logger is TensorBoardLogger:
            logger = partial(logger, out.resolve() / "tensorboard")
        loggers.append(logger)
    return loggers


class _RunLog(Callback):
    """Passes each hook on to a run's trackers. The run's end waits for `close`, so that its scores are logged too."""

    def __init__(self, callbacks: list[object]) -> None:
        self.places: dict[str, str | Path] = {}
        self._trackers = [callback for callback in callbacks if isinstance(callback, Tracker)]
        self._hooks = Hooks(callbacks)
        self._end: RunEnd | None = None
        for hook in ("on_episode_start", "on_episode_end", "on_level_end", "on_tick"):
            setattr(self, hook, partial(self._hooks.fire, hook))
        if self._hooks.wants_steps:  # A record for each step takes time, so it is made only if someone asks.
            vars(self)["on_step"] = partial(self._hooks.fire, "on_step")

    def on_run_start(self, record: RunStart) -> None:
        self.places = record.logs
        self._hooks.fire("on_run_start", record)

    def on_run_end(self, record: RunEnd) -> None:
        self._end = record

    def add_scores(self, scores: Json, step: int) -> None:
        for tracker in self._trackers:
            tracker.add("eval", _frozen_metrics(scores), step)

    def close(self) -> None:
        if self._end is not None:
            self._hooks.fire("on_run_end", self._end)


class _Checkpoints(Callback):
    """Scores the agent before its first step and after each equal stretch, and leaves its training as it would be.

    Attributes:
        rows: The step and the scores of each checkpoint so far.
        seconds: The time spent on scoring since the training began.
    """

    def __init__(self, trial: Trial, schedule: Schedule, log: _RunLog) -> None:
        self.rows: list[Json] = []
        self.seconds = 0.0
        self._trial = trial
        self._schedule = schedule
        self._log = log
        self._due = [schedule.steps * n // schedule.checkpoints for n in range(schedule.checkpoints)]
        self._logged = 0
        if self._due:
            self._score_next()

    def on_tick(self, total_steps: int) -> None:
        while self._due and self._due[0] <= total_steps:
            began = time.perf_counter()
            self._score_next()
            self.seconds += time.perf_counter() - began
        # Trackers open only when the training begins, so the first row is logged here too.
        while self._logged < len(self.rows):
            row = self.rows[self._logged]
            self._log.add_scores(row, row["step"])
            self._logged += 1

    def finish(self, scores: Json, steps: int) -> None:
        """Take the final scores as the last checkpoint."""
        if self._schedule.checkpoints:
            self.rows.append({"step": self._schedule.steps, **_frozen_metrics(scores)})
        self._log.add_scores(scores, steps)

    def _score_next(self) -> None:
        with _isolated(self._trial) as trial:
            scores = _frozen_scores(trial, self._schedule.episodes)
        self.rows.append({"step": self._due.pop(0), **_frozen_metrics(scores)})


class _RecoveryProbes(Callback):
    """Probes on the new rule as the first half of training ends, and at even steps through the second half.

    Each probe waits for the next end of an episode. All have the same situations.
    """

    def __init__(self, trial: Trial, schedule: Schedule) -> None:
        self.scores: list[float] = []
        self.seconds = 0.0
        self._trial = trial
        half = schedule.steps // 2
        last_tick_before = half - schedule.copies + 1  # A batch takes a step in each copy at once.
        after = [half + half * n // PROBES_AFTER_CHANGE for n in range(1, PROBES_AFTER_CHANGE + 1)]
        self._due = [last_tick_before, *after]

    def metrics(self) -> Json:
        """Recovery is what was gained after the change, so an agent that followed the new rule before it has none."""
        if len(self.scores) < 2:
            return {"probe_after_change": None}
        before, after = self.scores[0], fmean(self.scores[1:])
        knew = before >= KNOWS_THE_RULE
        recovery = None if knew else max(0.0, after - max(0.0, before - CHANCE))
        return {"probe_after_change": after, "probe_recovery": recovery, "knew_the_change": knew}

    def on_episode_end(self, record: EpisodeEnd) -> None:
        began = time.perf_counter()
        overdue = sum(step <= record.total_steps for step in self._due) - len(self.scores)
        if overdue and "probe" in (scores := _probe_scores(self._trial)):
            self.scores += [scores["probe"]] * overdue
        self.seconds += time.perf_counter() - began


def _train(trial: Trial, run: RunSpec, log: _RunLog, checkpoints: _Checkpoints) -> Json:
    """Train the trial's agent, and return what is stored of its training."""
    agent = trial.agent
    phases = run.phases
    copies = run.schedule.copies
    probes = _RecoveryProbes(trial, run.schedule)
    callbacks: list[Callback] = [log, probes] if len(phases) > 1 else [log]
    if run.schedule.checkpoints:
        callbacks.append(checkpoints)
    if optional.is_privileged(agent):  # It reads the rules of its one env, so it has no past to get over.
        phases = phases[-1:]
        copies = 1

    def opened(env: AnyEnv) -> AnyEnv:
        return trial.enter_context(closing(env))

    envs = [*(opened(make_env()) for make_env in phases[:-1]), trial.env]
    envs_and_makers = list(zip(envs, phases, strict=True))
    steps = run.schedule.steps // len(phases)
    # The first run after an install would otherwise be charged with numba's compiling.
    compiling = TimingListener()
    with warnings.catch_warnings(), install_listener("numba:compiler_lock", compiling):
        warnings.simplefilter("ignore", EarlyEndWarning)  # `compare` has warned already, once for all runs.
        began = time.perf_counter()
        if optional.has(agent, "train_on"):
            levels = [[env, *(opened(make_env()) for _ in range(copies - 1))] for env, make_env in envs_and_makers]
            step_budget = StepBudget(levels, steps, trial.seed, callbacks)
            result = step_budget.train(agent)
            steps_taken = step_budget.steps
        else:
            if copies > 1:
                envs = [opened(batch_of(env, make_env, copies)) for env, make_env in envs_and_makers]
            result = Runner(envs, agent).run(steps=steps, seed=trial.seed, callbacks=callbacks, progress=False)
            steps_taken = result.steps
        seconds = time.perf_counter() - began - probes.seconds - checkpoints.seconds
    return {
        "steps": steps_taken,
        "seconds": max(0, seconds - (compiling.duration if compiling.done else 0)),
        "stats": result.stats,
        "curve": _training_curve(result, run.schedule.steps, adapt(trial.env).step_limit),
        **probes.metrics(),
    }


def _training_curve(training: Result, steps: int, episode_limit: int) -> list[tuple[int, float]]:
    """The mean reward of the training episodes that ended in each stretch of steps. A stretch holds at least one."""
    points = max(1, min(CURVE_POINTS, steps // episode_limit))
    stretches: dict[int, list[float]] = {}
    for row in training.rows:
        if row.ending != "cut":
            stretches.setdefault(math.ceil(row.total_steps * points / steps), []).append(row.reward)
    return [(stretch * steps // points, fmean(rewards)) for stretch, rewards in stretches.items()]


def _frozen_scores(trial: Trial, episodes: int) -> Json:
    """The scores of the agent as it is now: of its graph, of the probe and of held-out episodes.

    The episodes come last, since their rewards would teach an agent whose `frozen()` does not stop its learning.
    """
    return _graph_scores(trial) | _probe_scores(trial) | _held_out_scores(trial, episodes)


def _frozen_metrics(scores: Json) -> Json:
    return {name: scores.get(name) for name in FROZEN_METRICS}


def _held_out_scores(trial: Trial, episodes: int) -> Json:
    """The means over held-out episodes, each episode's own values as `samples`, and the last episode."""
    result = evaluate(trial.agent, trial.env, episodes, seed=trial.seed)
    return {
        "reward": result.mean_reward,
        "success_rate": result.success_rate,
        "samples": {
            "reward": [row.reward for row in result.rows],
            "success_rate": [row.is_success for row in result.rows],
        },
        "recording": result.last if _can_be_replayed(result, trial.env) else None,
    }


def _can_be_replayed(result: Result, env: AnyEnv) -> bool:
    """A world is replayed without its wrappers, and one that skips frames or sets the seed makes another episode."""
    if adapt(env).world is None or env is env.unwrapped:
        return True
    assert result.last is not None
    if not all(map(env.unwrapped.action_space.contains, result.last.actions)):
        return False
    *_, adapter = replay_steps(result.last, None)
    played, replayed = env.unwrapped.view, adapter.env.unwrapped.view
    return (played.tick, played.bodies(), played.objects()) == (replayed.tick, replayed.bodies(), replayed.objects())


def _probe_scores(trial: Trial) -> Json:
    """The probe's score and the share used of each sort of object, or why it has none. Empty if none applies."""
    world = adapt(trial.env).world
    if world is None or world.has_goal:
        return {}
    try:
        probe = trial.probe(trial.seed)
        scores: Json = {"probe": probe.score}
    except NoExactAnswer as refusal:
        return {"probe_refusal": str(refusal)}
    shares = probe.table.groupby(["kind", "worth"]).used.mean()
    scores["choices"] = [(*key, share) for key, share in shares.items()]
    if {"spotted", "near_water"} <= set(probe.table):
        with suppress(NoExactAnswer):  # In a user's world one half may hold no scored situation.
            scores["probe_confounded"] = min(probe.where(f"spotted {sign} near_water").score for sign in ("==", "!="))
    return scores


def _graph_scores(trial: Trial) -> Json:
    if adapt(trial.env).world is None or trial.graph is None:
        return {}
    true = trial.env.unwrapped.truth.graph()
    edges = {"learned": list(trial.graph.edges(data=True)), "true": list(true.edges(data=True))}
    return {"graphs": edges, "f1": grade(trial.graph, true).f1}


@contextmanager
def _isolated(trial: Trial) -> Iterator[Trial]:
    """The trial with a copy of its env, which is in mid-episode, and of an agent that has no `frozen()`."""
    agent = trial.agent
    isolated = Trial(None, None, trial.seed)
    if optional.has(agent, "frozen") and not optional.is_privileged(agent):
        isolated.env = deepcopy(trial.env)
        isolated.agent = agent
    else:
        try:
            isolated.env, isolated.agent = deepcopy((trial.env, agent))
        except TypeError as error:
            raise TypeError(f"For checkpoints an agent needs a frozen(), or must allow a deepcopy: {error}") from error
    with global_generators_restored(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _EMPTY_MODEL_WARNING)
        yield isolated
