"""Registers the Gymnasium ids. It runs at `import berry_gym`, so it names the worlds and loads none."""

from __future__ import annotations

import gymnasium as gym

NAMESPACE = "BerryGym"
SHIPPED = {  # each world's name, and what berry_gym.worlds calls it or its function
    "Berry": "BERRY",
    "BerrySmall": "BERRY_SMALL",
    "Crystal": "CRYSTAL",
    "CrystalSmall": "CRYSTAL_SMALL",
    "OrangeBoost": "ORANGE_BOOST",
    "OrangeBoostSmall": "ORANGE_BOOST_SMALL",
    "ToolCrafting": "tool_crafting",
    "DrunkDwarf": "drunk_dwarf",
    "Confounded": "confounded",
    "Mystery": "mystery",
    "Switches": "SWITCHES",
    "Blicket": "blicket",
    "HiddenCause": "HIDDEN_CAUSE",
    "SlowPoison": "SLOW_POISON",
    "MetaBerry": "meta_berry",
    "Sign": "sign",
}
ENTRY_POINT = "berry_gym.envs.single:BerryEnv"
META_TASKS = {
    "MetaLamps": "Can an agent tell from a few interventions which lamp lights which?",
    "MetaBlickets": "Can an agent choose each experiment by what the earlier ones showed?",
}
"""The envs of `envs/meta.py`, which have no map, with the question that each asks."""


def register(env_id: str, world: object) -> None:
    """Register an id for a world in any form that `arguments.build_world` takes."""
    _register(env_id, ENTRY_POINT, "berry_gym.envs.batch:BerryBatch", world=world)


def register_shipped() -> None:
    for name in SHIPPED:
        if (env_id := f"{NAMESPACE}/{name}-v0") not in gym.registry:
            register(env_id, name)
    for name in META_TASKS:
        if (env_id := f"{NAMESPACE}/{name}-v0") not in gym.registry:
            _register(env_id, "berry_gym.envs.meta:MetaEnv", "berry_gym.envs.meta:MetaBatch", task=name)


def _register(env_id: str, single: str, vector: str, **kwargs: object) -> None:
    # The env keeps its own time limit and order of calls, so gym.make adds no wrapper to slow it.
    gym.register(
        env_id, single, vector_entry_point=vector, order_enforce=False, disable_env_checker=True, kwargs=kwargs
    )


def find_meta_task(name: object) -> str | None:
    """The one of `META_TASKS` that has this id or short name, in any letter case."""
    if not isinstance(name, str):
        return None
    short = name.removeprefix("berry_gym:").removeprefix(f"{NAMESPACE}/").removesuffix("-v0")
    return next((task for task in META_TASKS if plain_name(task) == plain_name(short)), None)


def plain_name(name: str) -> str:
    """A name without its letter case, hyphens and underscores, so that "berry-small" matches "BerrySmall"."""
    return name.casefold().replace("-", "").replace("_", "")
