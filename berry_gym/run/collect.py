"""`berry_gym.collect`: fresh play, or a stored run, as a table for causal inference."""

from __future__ import annotations

import os
import random
from typing import Any

from berry_gym.agents import optional
from berry_gym.engine.compiler import stream
from berry_gym.envs.catalogue import rebuild
from berry_gym.language.world import WorldError
from berry_gym.play import as_agent
from berry_gym.run.folder import opening, read_run
from berry_gym.truth.data import Data, Forager, Log
from berry_gym.truth.replay import borrowed, script_for
from berry_gym.validation import unknown, whole

STEPS = 20_000


def collect(source: Any, policy: Any = "forager", steps: int = STEPS, seed: int = 0, kind: str | None = None) -> Data:
    """Log `steps` ticks of an env under a policy, or read the episodes of a run folder.

    `policy` is "forager", "random", an agent, or a function of the observation. An agent is frozen here. What
    such a policy heeds is unknown, so the graph gives it an edge from every variable that it can see.
    The table is of one `kind` of object: by default, the first whose outcomes depend on a context.
    """
    if isinstance(source, str | os.PathLike):
        if (policy, steps, seed) != ("forager", STEPS, 0):
            raise ValueError("A run folder is read as it was played. policy, steps and seed are for an env.")
        return _from_folder(source, kind)
    whole("steps", steps, 1, 10**9, error=WorldError)
    with borrowed(_game_of(source)) as game:
        log = Log(game)
        draws = random.Random(seed)
        forager = Forager(log.view, seed)
        scripts: dict[str, Any] = {
            "forager": (forager, forager.heeds),
            "random": (lambda *_: draws.randrange(len(game.legend.actions)), []),
        }
        if isinstance(policy, str) and policy not in scripts:
            raise ValueError(unknown("policy", policy, scripts))
        choose, heeded = scripts[policy] if isinstance(policy, str) else (policy, game.legend.variables)
        agent = as_agent(choose)
        with optional.frozen(agent) as listeners:
            while log.steps < steps:
                log.play(stream("collect", seed, log.episodes) % 2**48, agent, listeners, steps - log.steps)
        return log.data(heeded, kind)


def _game_of(env: Any) -> Any:
    if not hasattr(getattr(env, "unwrapped", None), "truth"):
        raise TypeError(f"collect needs one of berry-gym's envs or a run folder, not a {type(env).__name__}.")
    return env.unwrapped.truth.simulation


def _from_folder(folder: Any, kind: str | None) -> Data:
    run = read_run(folder)
    recordings = [run.recording(episode) for episode in range(len(run.episodes))]
    if not recordings or any(recording[0] != recordings[0][0] for recording in recordings):
        raise ValueError(f"collect needs a run with episodes, all of one world; {folder} has none, or several levels.")
    with opening(folder):
        log = Log(_game_of(rebuild(recordings[0][0])))
    for episode, (_, seed, actions) in enumerate(recordings):
        run.check_replay(episode, log.play(seed, script_for(log.game, actions), [], len(actions)))
    return log.data(log.game.legend.variables, kind)
