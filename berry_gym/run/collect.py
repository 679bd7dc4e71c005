"""`berry_gym.collect`: fresh play, or a stored run, as a table for causal inference."""

from __future__ import annotations

import os
import random
from typing import Any

from berry_gym.agents import optional
from berry_gym.agents.envs import AnyEnv
from berry_gym.agents.policies import as_agent
from berry_gym.engine.compiler import stream
from berry_gym.envs.catalogue import rebuild
from berry_gym.language.world import WorldError
from berry_gym.play import Policy
from berry_gym.run.folder import opening, read_run
from berry_gym.truth.data import Data, Forager, Log
from berry_gym.truth.replay import borrowed, script_for
from berry_gym.truth.truth import Truth
from berry_gym.validation import unknown, whole

STEPS = 20_000


def collect(
    source: AnyEnv | Truth | str | os.PathLike[str],
    policy: str | Policy = "forager",
    steps: int = STEPS,
    seed: int = 0,
    kind: str | None = None,
) -> Data:
    """Collect a table of observational data for causal inference, from fresh play or from a stored run.

    The default policy, a scripted forager, uses an object with these probabilities:

    - If a mark of the object's kind has `tempts`: 0.05 plus the `tempts` of each mark that the object has.
    - Otherwise: 0.9, or 0.1 if the object has a mark named `smell`. A mark with that name changes the log.

    Args:
        source: One of berry-gym's envs, or a run folder. A folder is read as it was played. An env with choices plays
            the draw of its last reset in every episode. For another draw, give `env.unwrapped.truth.given(draw)`.
        policy: "forager", "random", an agent, or a function of the observation. An agent is frozen here. What an agent
            or a function responds to is unknown, so the graph gives it an edge from every variable that it can see.
        steps: The number of ticks to play.
        seed: Fixes the episodes, and the choices of "forager" and "random".
        kind: The kind of object that the table is about. By default, the first whose outcomes depend on a context.

    Returns:
        The table, with its true causal graph.

    Raises:
        TypeError: If `source` is another library's env.
        ValueError: If a folder comes with `policy`, `steps` or `seed`, has several worlds or draws, or cannot be
            replayed.
    """
    if isinstance(source, str | os.PathLike):
        if (policy, steps, seed) != ("forager", STEPS, 0):
            raise ValueError("A run folder is read as it was played. policy, steps and seed are for an env.")
        return _from_folder(source, kind)
    whole("steps", steps, 1, 10**9, error=WorldError)
    truth = _truth_of(source)
    with borrowed(truth.simulation, dict(truth.world.chosen)) as simulation:
        log = Log(simulation)
        rng = random.Random(seed)
        forager = Forager(log, seed)
        built_in: dict[str, Any] = {
            "forager": (forager, forager.inputs),
            "random": (lambda *_: rng.randrange(len(simulation.legend.actions)), lambda kind: []),
        }
        if isinstance(policy, str) and policy not in built_in:
            raise ValueError(f"{unknown('policy', policy, built_in)} For another agent, pass make_agent(name, env).")
        choose, policy_inputs = built_in[policy] if isinstance(policy, str) else (policy, None)
        agent = as_agent(choose)
        with optional.frozen(agent) as learners:
            while log.steps < steps:
                log.play(stream("collect", seed, log.episodes) % 2**48, agent, learners, steps - log.steps)
        return log.data(policy_inputs, kind)


def _truth_of(env: AnyEnv) -> Truth:
    if isinstance(env, Truth):
        return env
    if not hasattr(getattr(env, "unwrapped", None), "truth"):
        raise TypeError(f"collect needs one of berry-gym's envs or a run folder, not a {type(env).__name__}.")
    return env.unwrapped.truth


def _from_folder(folder: str | os.PathLike[str], kind: str | None) -> Data:
    run = read_run(folder)
    recordings = [run.recording(episode) for episode in range(len(run.episodes))]
    if not recordings or any(recording.env != recordings[0].env for recording in recordings):
        raise ValueError(f"collect needs a run with episodes, all of one world; {folder} has none, or several levels.")
    with opening(folder):
        log = Log(_truth_of(rebuild(recordings[0].env)).simulation)
    for episode, (_, seed, actions) in enumerate(recordings):
        run.check_replay(episode, log.play(seed, script_for(log.simulation, actions), [], len(actions)))
    return log.data(None, kind)
