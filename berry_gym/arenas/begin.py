"""Begins an episode on an env of any sort."""

from typing import Any

from berry_gym.arenas.batch import Batch
from berry_gym.arenas.envs import EnvArena, OneBody, Population


def playable(env: Any) -> Any:
    """The env itself, but for a PettingZoo AEC env, which plays as a parallel one."""
    if not hasattr(env, "agent_iter"):
        return env
    from pettingzoo.utils import aec_to_parallel

    if not env.metadata.get("is_parallelizable"):
        raise TypeError("This AEC env's agents take turns, and here all act at once. Give a PettingZoo parallel env.")
    return aec_to_parallel(env)


def copies_of(env: Any) -> int:
    return getattr(env, "num_envs", 1)


def begin_episode(env: Any, seeds: list[int], max_steps: int | None = None) -> EnvArena:
    """There is one seed; for a batch, up to one for each copy."""
    if hasattr(env, "num_envs"):
        return Batch(env, seeds, max_steps)
    if hasattr(env, "possible_agents"):
        return Population(env, seeds[0], max_steps)
    return OneBody(env, seeds[0], max_steps)
