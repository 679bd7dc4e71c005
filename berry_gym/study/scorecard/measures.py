"""What the scorecard does with a trial: train the agent, then score it frozen."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import gymnasium as gym
from numba.core.event import TimingListener, install_listener

from berry_gym.agents import optional
from berry_gym.agents.protocol import wrappers_of
from berry_gym.arenas.envs import step_limit, world_of
from berry_gym.run.evaluation import evaluate
from berry_gym.run.hooks import Callback
from berry_gym.run.record import versions_of
from berry_gym.run.result import EpisodeEnd, Result
from berry_gym.run.runner import EarlyEndWarning, Runner
from berry_gym.study.trial import Entrant, Trial
from berry_gym.truth.grading import grade

CURVE_POINTS = 25
PROBES_AFTER_CHANGE = 5


def measure(
    entrant: Entrant, phases: Sequence[Callable[[], Any]], seed: int, seeds_the_rules: bool, steps: int, episodes: int
) -> dict[str, Any]:
    """`phases` make the envs that share the training's steps; the last one is scored. An anchor has no `steps`."""
    envs = [make_env() for make_env in phases]
    while not steps and any(isinstance(wrapper, gym.ActionWrapper) for wrapper in wrappers_of(envs[-1])):
        envs[-1] = envs[-1].env  # The ends of the scale take the world's own actions.
    with Trial(entrant, envs[-1], seed, seeds_the_rules) as trial:
        for env in envs:
            trial.callback(env.close)
        trained = _trained(trial, envs, steps) if steps else {}
        scored = evaluate(trial.agent, trial.env, episodes, seed=seed)
        probed = _probed(trial) if steps else {}
    return (
        trained | probed | {"reward": scored.mean_reward, "success_rate": scored.success_rate, "recording": scored.last}
    )


def _trained(trial: Trial, envs: list[Any], steps: int) -> dict[str, Any]:
    agent = trial.agent
    probes = _ProbesAfterChange(trial, steps)
    callbacks = [probes] if len(envs) > 1 else []
    if optional.is_privileged(agent):  # It reads the rules of its one env, so it has no past to get over.
        envs = envs[-1:]
    # The first run after an install would otherwise be charged with numba's compiling.
    compiling = TimingListener()
    with warnings.catch_warnings(), install_listener("numba:compiler_lock", compiling):
        # `compare` has warned already, once for all runs.
        warnings.simplefilter("ignore", EarlyEndWarning)
        began = time.perf_counter()
        result = Runner(envs, agent).run(steps=steps // len(envs), seed=trial.seed, callbacks=callbacks, progress=False)
        seconds = time.perf_counter() - began - probes.seconds
    return {
        "agent": optional.description(agent) | {"versions": versions_of(agent)},
        "steps": result.steps,
        "seconds": max(0, seconds - (compiling.duration if compiling.done else 0)),
        "stats": result.stats,
        "curve": _curve(result, steps, step_limit(trial.env)),
        "probe_after_change": fmean(probes.scores) if probes.scores else None,
        **_graphs(trial),
    }


def _curve(trained: Result, steps: int, limit: int) -> list[tuple[int, float]]:
    """The mean reward of the training episodes that ended in each stretch of steps. A stretch holds at least one."""
    points = max(1, min(CURVE_POINTS, steps // limit))
    stretches: dict[int, list[float]] = {}
    for row in trained.rows:
        if row.ending != "cut":
            stretches.setdefault(math.ceil(row.total_steps * points / steps), []).append(row.reward)
    return [(stretch * steps // points, fmean(rewards)) for stretch, rewards in stretches.items()]


def _probed(trial: Trial) -> dict[str, Any]:
    world = world_of(trial.env)
    if world is None or world.has_goal:
        return {}
    probe = trial.probe()
    shares = probe.table.groupby(["kind", "worth"]).used.mean()
    found = {"probe": probe.score, "choices": [(*key, share) for key, share in shares.items()]}
    if {"spotted", "near_water"} <= set(probe.table):
        found["probe_confounded"] = probe.where("spotted != near_water").score
    return found


def _graphs(trial: Trial) -> dict[str, Any]:
    if world_of(trial.env) is None or trial.graph is None:
        return {}
    true = trial.env.unwrapped.truth.graph()
    edges = {"learned": list(trial.graph.edges(data=True)), "true": list(true.edges(data=True))}
    return {"graphs": edges, "f1": grade(trial.graph, true).f1}


class _ProbesAfterChange(Callback):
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
        if passed and (found := _probed(self.trial)):
            self.scores += [found["probe"]] * passed
        self.seconds += time.perf_counter() - began
