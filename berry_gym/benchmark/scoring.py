"""What a comparison measures of a frozen agent: its graph, its choices, its diagnosis and its held-out episodes."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.benchmark.shifts import choice_accuracy
from berry_gym.benchmark.trial import Trial
from berry_gym.diagnosis.run import diagnose
from berry_gym.language.network import NoExactAnswer
from berry_gym.randomness import global_generators_restored
from berry_gym.run.evaluation import after_episode, evaluate, memory_holders
from berry_gym.run.replay import replay_steps
from berry_gym.run.result import Result, episode_seed
from berry_gym.truth.graph import grade
from berry_gym.types import Json

FROZEN_METRICS = ("reward", "success_rate", "probe", "f1")
"""What a checkpoint measures."""
EMPTY_MODEL_WARNING = "This wrapper's causal model is empty"


def frozen_scores(trial: Trial, episodes: int) -> Json:
    """The scores of the agent as it is now: of its graph, of the probe and of held-out episodes.

    The episodes come last, since their rewards would teach an agent whose `frozen()` does not stop its learning.
    """
    return _graph_scores(trial) | probe_scores(trial) | held_out_scores(trial, episodes)


def choice_score(trial: Trial, metric: str) -> Json:
    try:
        return {metric: choice_accuracy(trial.agent, trial.env, trial.seed)}
    except NoExactAnswer as refusal:
        return {"choice_refusal": str(refusal)}


def diagnosis_of(trial: Trial) -> Json:
    """The agent's diagnosis, or why there is none.

    Where rules are drawn for each episode, it uses those of the first held-out episode. An agent with a memory plays
    that episode first.
    """
    try:
        with ExitStack() as stack:
            if (world := adapt(trial.env).world) and world.choices:
                trial.env.reset(seed=episode_seed(trial.seed, 0, held_out=True))
                if memory_holders(trial.agent, trial.env):
                    stack.enter_context(after_episode(trial.agent, trial.env, seed=trial.seed))
            return {"diagnosis": diagnose(trial.agent, trial.env, seed=trial.seed).to_json()}
    except NoExactAnswer as refusal:
        return {"diagnosis_refusal": str(refusal)}


def frozen_metrics(scores: Json) -> Json:
    return {name: scores.get(name) for name in FROZEN_METRICS}


def held_out_scores(trial: Trial, episodes: int) -> Json:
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
    """A replay has no wrappers, so it differs from the episode if a wrapper skips frames or sets the seed."""
    if adapt(env).world is None or env is env.unwrapped:
        return True
    assert result.last is not None
    if not all(map(env.unwrapped.action_space.contains, result.last.actions)):
        return False
    *_, adapter = replay_steps(result.last, None)
    played, replayed = env.unwrapped.view, adapter.env.unwrapped.view
    return (played.tick, played.bodies(), played.objects()) == (replayed.tick, replayed.bodies(), replayed.objects())


def probe_scores(trial: Trial) -> Json:
    """The probe's score and the share used of each sort of object, or why it has none. Empty if none applies."""
    world = adapt(trial.env).world
    if world is None or world.has_goal or world.choices:  # With choices, a probe would cover just one draw.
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
    world = adapt(trial.env).world
    if world is None or world.choices or trial.graph is None:
        return {}
    true = trial.env.unwrapped.truth.graph()
    edges = {"learned": list(trial.graph.edges(data=True)), "true": list(true.edges(data=True))}
    return {"graphs": edges, "f1": grade(trial.graph, true).f1}


@contextmanager
def isolated_copy(trial: Trial) -> Iterator[Trial]:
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
        warnings.filterwarnings("ignore", EMPTY_MODEL_WARNING)
        yield isolated
