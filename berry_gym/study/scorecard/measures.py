"""What the scorecard does with a trial: train the agent, and score it frozen."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import gymnasium as gym
from numba.core.event import TimingListener, install_listener

from berry_gym.agents import optional
from berry_gym.agents.protocol import wrappers_of
from berry_gym.arenas.envs import step_limit, world_of
from berry_gym.envs.catalogue import batch_of
from berry_gym.run.evaluation import evaluate
from berry_gym.run.lending import Loan
from berry_gym.run.record import versions_of
from berry_gym.run.result import Result
from berry_gym.run.runner import EarlyEndWarning, Runner
from berry_gym.run.watch import reasons_in
from berry_gym.study.scorecard.checkpoints import Checkpoints, ProbesAfterChange
from berry_gym.study.scorecard.frozen_scores import earned, frozen_scores
from berry_gym.study.scorecard.logs import Logger, RunLog
from berry_gym.study.trial import Entrant, Trial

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
    entrant: Entrant, make_env: MakeEnv, seed: int, seeds_the_rules: bool, episodes: int
) -> dict[str, Any]:
    """An end of the scale. It is not trained, and takes the world's own actions."""
    env = make_env()
    while any(isinstance(wrapper, gym.ActionWrapper) for wrapper in wrappers_of(env)):
        env = env.env
    with closing(env), Trial(entrant, env, seed, seeds_the_rules) as trial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This wrapper's causal model is empty")
        warnings.filterwarnings("ignore", "The oracle cannot plan")  # The report says so, once.
        if why := optional.cannot_plan(trial.agent):
            return {"cannot_plan": why}
        return earned(evaluate(trial.agent, env, episodes, seed=seed), env)


def measure(
    entrant: Entrant,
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
    with closing(phases[-1]()) as env, Trial(entrant, env, seed, seeds_the_rules) as trial:
        log = trial.enter_context(closing(RunLog([logger(name=name) for logger in loggers])))
        checkpoints = Checkpoints(trial, schedule.steps, schedule.checkpoints, schedule.episodes, log.add_scores)
        trained = _trained(trial, phases, schedule, log, checkpoints)
        scores = frozen_scores(trial, schedule.episodes)
        checkpoints.finish(scores, trained["steps"])
        if is_shown and world_of(env) and scores["recording"] and optional.has(trial.agent, "reasons"):
            scores["recording"], scores["reasons"] = reasons_in(trial.agent, env, scores["recording"].seed)
    return trained | scores | {"checkpoints": checkpoints.rows, "logs": log.places}


def _trained(
    trial: Trial, phases: Sequence[MakeEnv], schedule: Schedule, log: RunLog, checkpoints: Checkpoints
) -> dict[str, Any]:
    agent = trial.agent
    probes = ProbesAfterChange(trial, schedule.steps)
    callbacks = [log, probes] if len(phases) > 1 else [log]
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
            loan = Loan(levels, steps, trial.seed, callbacks)
            loan.listeners += checkpoints.listeners
            result = loan.train(agent)
            taken = loan.steps
        else:
            pairs = zip(firsts, phases, strict=True)
            batches = [trial.enter_context(closing(batch_of(*pair, copies))) for pair in pairs if copies > 1]
            runner = Runner(batches or firsts, agent)
            runner.listeners += checkpoints.listeners
            result = runner.run(steps=steps, seed=trial.seed, callbacks=callbacks, progress=False)
            taken = result.steps
        seconds = time.perf_counter() - began - probes.seconds - checkpoints.seconds
    return {
        "agent": optional.description(agent) | {"versions": versions_of(agent)},
        "steps": taken,
        "seconds": max(0, seconds - (compiling.duration if compiling.done else 0)),
        "stats": result.stats,
        "curve": _curve(result, schedule.steps, step_limit(trial.env)),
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
