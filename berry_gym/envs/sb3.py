"""`make_sb3_vec`. It imports SB3 only when it is called, so `help(berry_gym)` works without that extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from berry_gym.envs.arguments import WorldSource
from berry_gym.envs.batch import BerryBatch
from berry_gym.envs.ids import find_meta_task
from berry_gym.envs.meta import MetaBatch
from berry_gym.validation import whole

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


def make_sb3_vec(world: WorldSource, num_envs: int, seed: int | None = None, **arguments: Any) -> VecEnv:
    """Make a Stable-Baselines3 `VecEnv` with many copies of a world, stepped together in compiled code.

    `unwrapped.truth` is the world's ground truth. Each copy's info has `events`, and `get_attr("view")` gives each
    copy's view. `env_method("intervene", change)` changes every copy. With `render_mode="ansi"`, `render()` returns the
    copies' texts as one string.

    Args:
        world: A `World`, an id such as "BerryGym/Berry-v0", or a short name such as "Berry".
        num_envs: The number of copies.
        seed: Copy i plays the episodes of the seed `seed + i`. The default is a random seed.
        **arguments: The world's own arguments, such as `ticks`, `harm` or `split`, and those below. MetaLamps and
            MetaBlickets have no map, and take only their own and `render_mode`.

    Keyword Args:
        threads: The threads that share the copies. The default is one for each 512 copies, up to the cores.
        max_episode_steps: A time limit in place of the world's.
        observation: "objects" (the default), "grid", "polar", "blind" or "pixels".
        movement: "turn" (forward, left, right, use; the default) or "compass" (north, east, south, west, use).
        pad_to: Other worlds with which this one shares its observation, so that an agent can move between them.
        render_mode: "rgb_array" or "ansi".
        info: "names" (the default), or "arrays" for an `info` with the same keys and shapes in every step.
        marks: How many visible marks without any effect to add to every thing.
        map: A map as text, in place of the world's layout. `berry_gym.worlds.Drawn` has the notation.

    Returns:
        The env, in a `VecMonitor` that records episode statistics.

    Raises:
        ValueError: If the world or an argument is unknown or out of range.
        ModuleNotFoundError: If the "sb3" extra is not installed.
    """
    from berry_gym.envs.sb3_batch import Sb3Batch, vec_env

    if "autoreset_mode" in arguments:
        raise ValueError("SB3 starts a copy's next episode in the same step, so make_sb3_vec takes no autoreset_mode.")
    if task := find_meta_task(world):
        envs = Sb3Batch(MetaBatch(num_envs, task, AutoresetMode.SAME_STEP, **arguments))
    else:
        envs = Sb3Batch(BerryBatch(num_envs, world, AutoresetMode.SAME_STEP, **arguments))
    if seed is not None:
        envs.seed(whole("A seed", seed, 0))
    return vec_env.VecMonitor(envs)
