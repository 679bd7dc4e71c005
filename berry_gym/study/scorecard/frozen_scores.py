"""The scores of an agent as it is now: its reward, its probe score and its graph."""

from __future__ import annotations

from typing import Any

from berry_gym.arenas.envs import world_of
from berry_gym.run.evaluation import evaluate
from berry_gym.study.trial import Trial
from berry_gym.truth.grading import grade


def frozen_scores(trial: Trial, episodes: int) -> dict[str, Any]:
    graphs = _graphs(trial)
    scored = evaluate(trial.agent, trial.env, episodes, seed=trial.seed)
    earned = {"reward": scored.mean_reward, "success_rate": scored.success_rate, "recording": scored.last}
    return graphs | earned | probed(trial)


def probed(trial: Trial) -> dict[str, Any]:
    world = world_of(trial.env)
    if world is None or world.has_goal:
        return {}
    probe = trial.probe()
    shares = probe.table.groupby(["kind", "worth"]).used.mean()
    found = {"probe": probe.score, "choices": [(*key, share) for key, share in shares.items()]}
    if {"spotted", "near_water"} <= set(probe.table):
        halves = (probe.where(f"spotted {sign} near_water") for sign in ("==", "!="))
        found["probe_confounded"] = min(half.score for half in halves)
    return found


def _graphs(trial: Trial) -> dict[str, Any]:
    if world_of(trial.env) is None or trial.graph is None:
        return {}
    true = trial.env.unwrapped.truth.graph()
    edges = {"learned": list(trial.graph.edges(data=True)), "true": list(true.edges(data=True))}
    return {"graphs": edges, "f1": grade(trial.graph, true).f1}
