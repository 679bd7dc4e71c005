"""The scores of an agent as it is now: its reward, its probe score and its graph."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from berry_gym.arenas.envs import world_of
from berry_gym.engine.odds import NoExactAnswer
from berry_gym.run.evaluation import evaluate
from berry_gym.run.film import moments
from berry_gym.run.result import Result
from berry_gym.study.trial import Trial
from berry_gym.truth.grading import grade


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
    if world_of(env) is None or env is env.unwrapped:
        return True
    assert scored.last is not None
    if not all(map(env.unwrapped.action_space.contains, scored.last.actions)):
        return False
    *_, arena = moments(scored.last, None)
    played, replayed = env.unwrapped.view, arena.env.unwrapped.view
    return (played.tick, played.bodies(), played.objects()) == (replayed.tick, replayed.bodies(), replayed.objects())


def probed(trial: Trial) -> dict[str, Any]:
    world = world_of(trial.env)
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
    if world_of(trial.env) is None or trial.graph is None:
        return {}
    true = trial.env.unwrapped.truth.graph()
    edges = {"learned": list(trial.graph.edges(data=True)), "true": list(true.edges(data=True))}
    return {"graphs": edges, "f1": grade(trial.graph, true).f1}
