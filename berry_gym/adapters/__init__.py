"""Env adapters: one interface for an episode on any env, or on the bare simulation. `play` takes any of them."""

from berry_gym.adapters.envs import GymAdapter, OneBody, Population, checked_actions
from berry_gym.adapters.simulation import AllBodies, FirstBody, simulated
from berry_gym.adapters.vector import Batch, VecEnvBatch
from berry_gym.agents.envs import AnyEnv, adapt

__all__ = ["AllBodies", "FirstBody", "GymAdapter", "OneBody", "begin_episode", "checked_actions", "simulated"]


def begin_episode(env: AnyEnv, seeds: list[int], max_steps: int | None = None) -> GymAdapter:
    """Reset `env`. There is one seed; for a batch, up to one for each copy."""
    adapted = adapt(env)
    if adapted.is_batch:
        return (VecEnvBatch if adapted.api == "sb3" else Batch)(env, seeds, max_steps)
    if adapted.is_population:
        return Population(env, seeds[0], max_steps)
    return OneBody(env, seeds[0], max_steps)
