"""One run of a comparison: train an agent, score it frozen at checkpoints and at the end, and log it."""

from __future__ import annotations

import json
import math
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
from numba.core.event import TimingListener, install_listener

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt, wrappers_of
from berry_gym.benchmark.audit import learns_while_frozen
from berry_gym.benchmark.kept_models import save_model
from berry_gym.benchmark.scoring import (
    EMPTY_MODEL_WARNING,
    choice_score,
    diagnosis_of,
    frozen_metrics,
    frozen_scores,
    held_out_scores,
    isolated_copy,
    probe_scores,
)
from berry_gym.benchmark.trial import AgentSpec, Trial, needs_training
from berry_gym.envs.catalogue import batch_of
from berry_gym.language.rules import Marked
from berry_gym.run.hooks import Callback, Hooks, RunEnd, RunStart
from berry_gym.run.recorder import StepBudget
from berry_gym.run.replay import record_reasons
from berry_gym.run.result import EpisodeEnd, Result, episode_seed, versions_of
from berry_gym.run.runner import EarlyEndWarning, Runner
from berry_gym.run.trackers import MlflowLogger, TensorBoardLogger, Tracker, tracker_called
from berry_gym.truth.probes import CHANCE
from berry_gym.types import Env, Json

MakeEnv = Callable[[], Env]
"""Makes an env, in any process."""
Logger = Callable[..., object]
"""Makes a callback, as `logger(name=...)`, in any process."""

PROBES_AFTER_CHANGE = 5
KNOWS_THE_RULE = 0.75
"""The balanced accuracy from which an agent counts as following a rule: half-way from chance to every choice right."""
CURVE_POINTS = 25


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
        test: For a shift, it makes the env that the agent is also scored on.
    """

    phases: Sequence[MakeEnv]
    seed: int
    seeds_the_rules: bool
    schedule: Schedule
    test: MakeEnv | None = None


def measure(
    agent_spec: AgentSpec,
    loggers: Sequence[Logger],
    is_shown: bool,
    is_diagnosed: bool,
    model_folder: Path | None,
    runs: Sequence[RunSpec],
) -> list[Json]:
    """Train an agent once, and score it for each of some runs that differ only in their `test`.

    Args:
        agent_spec: How to make the agent.
        loggers: They make its trackers.
        is_shown: Whether the page shows this run, so that its episode is stored with the agent's reasons.
        is_diagnosed: Whether its diagnosis is stored.
        model_folder: Where to save it, or None.
        runs: The runs.
    """
    run = runs[0]
    with closing(run.phases[-1]()) as env, Trial(agent_spec, env, run.seed, run.seeds_the_rules) as trial:
        log = trial.enter_context(closing(_RunLog([logger() for logger in loggers])))
        schedule = run.schedule if needs_training(trial.agent) else replace(run.schedule, checkpoints=0)
        checkpoints = _Checkpoints(trial, schedule, log)
        training = _train(trial, run, [log, checkpoints] if checkpoints.rows else [log])
        training["seconds"] = max(0, training["seconds"] - checkpoints.seconds)
        scores = choice_score(trial, "probe_train") if any(each.test for each in runs) else {}
        scores |= diagnosis_of(trial) if is_diagnosed else {}
        scores |= frozen_scores(trial, schedule.episodes)
        checkpoints.finish(scores, training["steps"])
        if is_shown and adapt(env).world and scores["recording"] and optional.has(trial.agent, "reasons"):
            scores["recording"], scores["reasons"] = record_reasons(trial.agent, env, scores["recording"].seed)
        tested = [_with_test(scores, _test_scores(trial, each)) if each.test else scores for each in runs]
        about = trial.description() | {"versions": versions_of(trial.agent)}
        if learns_while_frozen(trial.agent, env, episode_seed(run.seed, 0, held_out=True)):
            about["frozen"] = False
            about["undeclared"]["frozen"] = "inside frozen(), one episode's rewards changed its actions in the next"
        training["agent"] = about
        if model_folder and needs_training(trial.agent):
            training |= save_model(trial.agent, model_folder)
    return [training | each | {"checkpoints": checkpoints.rows, "logs": log.places} for each in tested]


def measure_anchors(agent_spec: AgentSpec, runs: Sequence[RunSpec]) -> list[Json]:
    """Score the floor or the ceiling of each run's scale, once in each world.

    It is not trained, and takes the world's own actions.
    """
    known: dict[object, Json] = {}

    def scores_in(make_env: MakeEnv, run: RunSpec) -> Json:
        env: AnyEnv = make_env()
        while any(isinstance(wrapper, gym.ActionWrapper) for wrapper in wrappers_of(env)):
            env = env.env
        with closing(env), Trial(agent_spec, env, run.seed, run.seeds_the_rules) as trial, warnings.catch_warnings():
            warnings.filterwarnings("ignore", EMPTY_MODEL_WARNING)
            warnings.filterwarnings("ignore", "The oracle cannot plan")  # The report says so, once.
            # The page shows a world's episode, which must be its own. Worlds come first, so shifts can use them.
            if (key := _reward_key(env)) not in known or not run.test:
                why = optional.cannot_plan(trial.agent)
                known[key] = {"cannot_plan": why} if why else held_out_scores(trial, run.schedule.episodes)
            return known[key]

    return [
        _with_test(scores_in(run.phases[-1], run), scores_in(run.test, run))
        if run.test
        else scores_in(run.phases[-1], run)
        for run in runs
    ]


def loggers_of(log: Iterable[str | Logger], out: Path | None) -> list[Logger]:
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
        if logger is TensorBoardLogger and out:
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
            tracker.add("eval", frozen_metrics(scores), step)

    def close(self) -> None:
        if self._end is not None:
            self._hooks.fire("on_run_end", self._end)


class _Checkpoints(Callback):
    """Scores the agent before its first step and at equal intervals, without affecting its training.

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
            self.rows.append({"step": self._schedule.steps, **frozen_metrics(scores)})
        self._log.add_scores(scores, steps)

    def _score_next(self) -> None:
        with isolated_copy(self._trial) as trial:
            scores = frozen_scores(trial, self._schedule.episodes)
        self.rows.append({"step": self._due.pop(0), **frozen_metrics(scores)})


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
        """Recovery is the gain after the change. An agent that already followed the new rule has no such score."""
        if len(self.scores) < 2:
            return {"probe_after_change": None}
        before, after = self.scores[0], fmean(self.scores[1:])
        knew = before >= KNOWS_THE_RULE
        recovery = None if knew else max(0.0, after - max(0.0, before - CHANCE))
        return {"probe_after_change": after, "probe_recovery": recovery, "knew_the_change": knew}

    def on_episode_end(self, record: EpisodeEnd) -> None:
        self.catch_up(record.total_steps)

    def catch_up(self, total_steps: int) -> None:
        began = time.perf_counter()
        overdue = sum(step <= total_steps for step in self._due) - len(self.scores)
        if overdue and "probe" in (scores := probe_scores(self._trial)):
            self.scores += [scores["probe"]] * overdue
        self.seconds += time.perf_counter() - began


def _train(trial: Trial, run: RunSpec, callbacks: Sequence[Callback] = ()) -> Json:
    """Train the trial's agent, and return what is stored of its training."""
    agent = trial.agent
    phases = run.phases
    copies = run.schedule.copies
    probes = _RecoveryProbes(trial, run.schedule)
    if len(phases) > 1:
        callbacks = [*callbacks, probes]
        if not needs_training(agent):
            probes.catch_up(run.schedule.steps + 1)
    if optional.is_privileged(agent):  # It reads the rules of its one env, so it has nothing to unlearn.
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
        if optional.has(agent, "train_on") or not needs_training(agent):  # A trained model takes no steps.
            levels = [[env, *(opened(make_env()) for _ in range(copies - 1))] for env, make_env in envs_and_makers]
            step_budget = StepBudget(levels, steps, trial.seed, callbacks)
            result = step_budget.train(agent)
            steps_taken = step_budget.steps
        else:
            if copies > 1:
                envs = [opened(batch_of(env, make_env, copies)) for env, make_env in envs_and_makers]
            result = Runner(envs, agent).run(steps=steps, seed=trial.seed, callbacks=callbacks, progress=False)
            steps_taken = result.steps
        seconds = time.perf_counter() - began - probes.seconds
    return {
        "steps": steps_taken,
        "seconds": max(0, seconds - (compiling.duration if compiling.done else 0)),
        "stats": result.stats,
        "curve": _training_curve(result, run.schedule.steps, adapt(trial.env).step_limit),
        **probes.metrics(),
    }


def _training_curve(training: Result, steps: int, episode_limit: int) -> list[tuple[int, float]]:
    """The mean reward of the training episodes that ended in each stretch of steps."""
    points = max(1, min(CURVE_POINTS, steps // episode_limit))
    stretches: dict[int, list[float]] = {}
    for row in training.rows:
        if row.ending != "cut":
            stretches.setdefault(math.ceil(row.total_steps * points / steps), []).append(row.reward)
    return [(stretch * steps // points, fmean(rewards)) for stretch, rewards in stretches.items()]


def _test_scores(trained: Trial, run: RunSpec) -> Json:
    """The frozen agent's scores in a shift's test world."""
    assert run.test is not None
    with closing(run.test()) as env, Trial(trained.agent_spec, env, run.seed) as trial:
        if optional.is_privileged(trained.agent) and hasattr(trained.agent, "view"):  # It can play only its own env.
            _train(trial, replace(run, phases=[run.test]))
        else:
            trial.agent = trained.agent
        return choice_score(trial, "probe_test") | held_out_scores(trial, run.schedule.episodes)


def _with_test(scores: Json, tested: Json) -> Json:
    """The scores in a shift's training world, and beside them those in its test world."""
    both = scores | {name: tested[name] for name in ("probe_test", "choice_refusal", "cannot_plan") if name in tested}
    if "cannot_plan" in both:
        return both
    samples = scores["samples"] | {"test_reward": tested["samples"]["reward"]}
    return both | {"test_reward": tested["reward"], "samples": samples, "recording": None}


def _reward_key(env: AnyEnv) -> object:
    """A key that is equal for envs with the same rewards. A mark that no rule reads changes no reward."""
    world = adapt(env).world
    if world is None or adapt(env).wrapper_names:
        return object()
    read = {condition.mark for condition in world.find(Marked)}
    bare = replace(world, name="", about="", marks=[mark for mark in world.marks if mark.name in read])
    return json.dumps([bare.to_json(), env.unwrapped.legend.movement, adapt(env).step_limit])
