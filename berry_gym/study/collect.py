"""`berry_gym.collect`: fresh play, or a stored run, as a table for causal inference."""

from __future__ import annotations

import os
import random
from typing import Any

from berry_gym.engine.checks import check_number
from berry_gym.engine.compiler import stream
from berry_gym.envs.catalogue import rebuild
from berry_gym.run.folder import read_run
from berry_gym.run.untrusted import no_code_from
from berry_gym.spelling import unknown
from berry_gym.truth.data import Data, Log
from berry_gym.truth.forager import Forager
from berry_gym.truth.replay import as_function, ask, borrowed


def collect(source: Any, policy: Any = "forager", steps: int = 20_000, seed: int = 0, kind: str | None = None) -> Data:
    """Log `steps` ticks of an env under a policy, or read the episodes of a run folder.

    `policy` is "forager", "random", an agent, or a function of the observation. An agent does not learn here. What
    such a policy heeds is unknown, so the graph gives it an edge from every variable that it can see.
    The table is of one `kind` of object: by default, the first whose outcomes depend on a context.
    """
    if isinstance(source, str | os.PathLike):
        return _from_folder(source, kind)
    check_number("steps", steps, 1, 10**9, True)
    with borrowed(_game_of(source)) as game:
        log, draws, actions = Log(game), random.Random(seed), len(game.legend.actions)
        scripts: dict[str, Any] = {
            "forager": (Forager(log.view, seed), [Forager.AVOIDS]),
            "random": (lambda *_: draws.randrange(actions), []),
        }
        if isinstance(policy, str) and policy not in scripts:
            raise ValueError(unknown("policy", policy, scripts))
        choose, heeded = scripts[policy] if isinstance(policy, str) else (as_function(policy), None)
        for tick in range(int(steps)):
            if not tick or not game.state.copies["living"][0]:
                if tick and hasattr(policy, "end_episode"):
                    policy.end_episode()
                log.begin(stream("collect", seed, log.episode + 1) % 2**48)
            log.step(ask(choose, game))
        return log.data(game.legend.variables if heeded is None else heeded, kind)


def _game_of(env: Any) -> Any:
    if not hasattr(getattr(env, "unwrapped", None), "truth"):
        raise TypeError(f"collect needs one of berry-gym's envs or a run folder, not a {type(env).__name__}.")
    return env.unwrapped.truth.simulation


def _from_folder(folder: Any, kind: str | None) -> Data:
    run = read_run(folder)
    recordings = [run.recording(episode) for episode in range(len(run.episodes))]
    if not recordings or any(recording[0] != recordings[0][0] for recording in recordings):
        raise ValueError(f"collect needs a run with episodes, all of one world; {folder} has none, or several levels.")
    with no_code_from(folder):
        log = Log(_game_of(rebuild(recordings[0][0])))
    for episode, (_, seed, actions) in enumerate(recordings):
        log.begin(seed)
        reward = 0.0
        for action in actions:
            reward += log.step(action if isinstance(action, list) else [action])
        run.check_replay(episode, reward)
    return log.data(log.game.legend.variables, kind)
