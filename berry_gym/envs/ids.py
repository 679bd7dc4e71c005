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
    # The env keeps its own time limit and order of calls, so gym.make adds no wrapper to slow it.
    gym.register(
        env_id,
        entry_point=ENTRY_POINT,
        vector_entry_point="berry_gym.envs.batch:BerryBatch",
        order_enforce=False,
        disable_env_checker=True,
        kwargs={"world": world},
    )


def find_meta_task(name: object) -> str | None:
    """The one of `META_TASKS` that has this id or short name, in any letter case."""
    if not isinstance(name, str):
        return None
    short = name.removeprefix("berry_gym:").removeprefix(f"{NAMESPACE}/").removesuffix("-v0")
    plain = short.casefold().replace("-", "").replace("_", "")
    return next((task for task in META_TASKS if task.casefold() == plain), None)


def register_shipped() -> None:
    for name in SHIPPED:
        if f"{NAMESPACE}/{name}-v0" not in gym.registry:
            register(f"{NAMESPACE}/{name}-v0", name)
    for name in META_TASKS:
        if f"{NAMESPACE}/{name}-v0" not in gym.registry:
            gym.register(
                f"{NAMESPACE}/{name}-v0",
                entry_point="berry_gym.envs.meta:MetaEnv",
                vector_entry_point="berry_gym.envs.meta:MetaBatch",
                order_enforce=False,
                disable_env_checker=True,
                kwargs={"task": name},
            )
