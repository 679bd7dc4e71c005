"""Finding, registering and describing envs: ours by their whole world, others by their Gymnasium id."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from berry_gym.agents.envs import adapt
from berry_gym.engine.vocabulary import make_legend
from berry_gym.envs.arguments import build_world, find_id, short_name, world_ids
from berry_gym.envs.ids import META_TASKS, NAMESPACE, SHIPPED, find_meta_task, register
from berry_gym.envs.meta import MetaBatch, MetaEnv, MetaEnvMixin
from berry_gym.language.checks import check_classes
from berry_gym.language.mistakes import check_world
from berry_gym.language.serialisation import decoded
from berry_gym.language.world import World, WorldError
from berry_gym.types import Env, Json
from berry_gym.validation import unknown, whole

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv


def register_world(world: World | Callable[..., World], version: int = 0) -> str:
    """Check a world and register it with Gymnasium. Registering a name again replaces its world.

    Args:
        world: A `World`, or a function that returns one. The function's arguments become arguments of `gym.make`.
        version: The version number in the id.

    Returns:
        The id for `gym.make`: `BerryGym/<name>-v<version>`.

    Raises:
        WorldError: If `check_world` refuses the world, or its name fits no id or is that of a shipped world.
    """
    built = build_world(world)
    check_world(built)
    make_legend(built)
    if not (isinstance(built.name, str) and built.name.replace("-", "_").isidentifier()):
        raise WorldError(f"A world's name goes into its id, so it is letters, digits, - and _; not {built.name!r}.")
    if built.name in (*SHIPPED, *META_TASKS):
        raise WorldError(f"{built.name!r} is one of berry-gym's own worlds; give yours another name.")
    env_id = f"{NAMESPACE}/{built.name}-v{whole('version', version, 0)}"
    gym.registry.pop(env_id, None)
    register(env_id, world.to_json() if isinstance(world, World) else world)  # So that its spec can be stored.
    return env_id


def make_world(name: str | World, /, **arguments: Any) -> Env:
    """An env from a world, a short name in any letter case, any Gymnasium id, or `module:NAME` of a world."""
    from berry_gym.envs.single import BerryEnv

    if not isinstance(name, str):
        return BerryEnv(name, **arguments)
    module, _, tail = name.rpartition(":")
    if module:
        import_module(module)
    if env_id := find_id(tail):
        if not module or not hasattr(import_module(module), tail):
            return gym.make(env_id, **arguments)
    elif tail in gym.registry:
        return gym.make(tail, **arguments)
    elif task := find_meta_task(name):
        return gym.make(f"{NAMESPACE}/{task}-v0", **arguments)
    if not module:
        others = "Or give any Gymnasium id, as module:id if a module must register it."
        raise WorldError(f"{unknown('world', name, [*map(short_name, world_ids()), *META_TASKS])} {others}")
    return BerryEnv(name, **arguments)


def batch_of(env: Env, make_env: Callable[[], Env], copies: int) -> gym.vector.VectorEnv:
    """A vector env of copies of `env`, which `make_env` made. A wrapped or foreign `env` is itself the first copy."""
    from berry_gym.envs.batch import BerryBatch
    from berry_gym.envs.simulation_env import SimulationEnv

    if isinstance(env, MetaEnv):
        return MetaBatch(copies, env.task, **env.arguments)
    if not isinstance(env, SimulationEnv):
        return gym.vector.SyncVectorEnv([lambda: env, *[make_env] * (copies - 1)])
    recipe = env.recipe()
    recipe |= {"world": env.world, "pad_to": [stored_world(other) for other in recipe["pad_to"]]}
    return BerryBatch(copies, threads=1, **recipe)


def describe(env: Env | ParallelEnv) -> Json:
    """JSON from which `rebuild` makes the env again, in any process. Wrappers are not part of it."""
    core: Any = env.unwrapped
    spec = getattr(core, "spec", None)
    if hasattr(core, "recipe"):
        agents = {"agents": len(core.possible_agents)} if adapt(core).is_population else {}
        return {"id": spec and spec.id, "name": core.world.name, **core.recipe(), **agents}
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    if isinstance(core, MetaEnvMixin):  # A batch's spec has its own arguments too, and SB3's has no spec.
        named = {"id": f"{NAMESPACE}/{core.task}-v0", "name": core.task, "module": "berry_gym"}
        return named | {"arguments": dict(core.arguments), "max_episode_steps": limit}
    if spec is None:
        return {"id": None, "name": type(core).__name__}
    arguments = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    module = spec.entry_point.partition(":")[0].partition(".")[0] if isinstance(spec.entry_point, str) else None
    try:
        arguments = json.loads(json.dumps(arguments))
    except TypeError:
        return {"id": None, "name": spec.id}
    return {"id": spec.id, "name": spec.id, "module": module, "arguments": arguments, "max_episode_steps": limit}


def rebuild(description: Json, render_mode: str | None = None) -> Any:
    """The env that `describe` described. The description is untrusted, so a world in it is data and never a module."""
    if "world" in description:
        world = stored_world(description["world"])
        arguments = {
            "observation": description["observation"],
            "movement": description["movement"],
            "pad_to": [stored_world(other) for other in description["pad_to"]],
            "render_mode": render_mode,
        }
        if "agents" in description:
            from berry_gym.envs.population import parallel_env

            return parallel_env(world, description["agents"], **arguments)
        return make_world(world, **arguments)
    env_id = description["id"]
    if env_id is None:
        raise ValueError(f"{description['name']} cannot be made again: it has no Gymnasium id with plain arguments.")
    package = description["module"]
    if env_id not in gym.registry and package and package.isidentifier() and package not in sys.stdlib_module_names:
        import_module(package)
    if env_id not in gym.registry or env_id in world_ids():
        raise ValueError(f"The stored env {env_id!r} cannot be made again. Import the package that registers it.")
    limit = description["max_episode_steps"]
    return gym.make(env_id, max_episode_steps=limit, render_mode=render_mode, **description["arguments"])


def stored_world(data: object) -> World:
    """A world from its JSON in a stored folder, as it was played. It opens even if a new world would be refused."""
    if not isinstance(data, dict) or not isinstance(world := decoded(data), World):
        raise WorldError(f"The record is damaged: it has {str(data)[:60]!r} where a world should be, in full.")
    check_classes(world)
    if world.spawns_by_use and "spawns_find_room" not in data:
        world = replace(world, spawns_find_room=False)
    return replace(world, is_stored=True)
