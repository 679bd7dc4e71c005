"""`berry-gym list`."""

from __future__ import annotations

import inspect

from berry_gym.agents.registry import agent_names, resolve
from berry_gym.cli.options import AsJson, print_json
from berry_gym.engine.world import World


def listing(as_json: AsJson = False) -> None:
    """List the worlds, the agents, the scorecard's abilities and the exam's tasks.

    Example: berry-gym list
    """
    from berry_gym.envs.arguments import build_world, short_name, world_ids
    from berry_gym.study.scorecard.abilities import ABILITIES
    from berry_gym.tasks import TASKS

    groups = {
        "worlds": {short_name(env_id): _about_world(build_world(env_id)) for env_id in world_ids()},
        "agents": {name: _about_agent(name) for name in agent_names()},
        "abilities": {ability.name: ability.about.split(". ")[0].rstrip(".") + "." for ability in ABILITIES},
        "tasks": {name: f"Defeats {task.shortcut}." for name, task in TASKS.items()},
    }
    if as_json:
        print_json(groups)
        return
    width = max(len(name) for group in groups.values() for name in group)
    for title, group in groups.items():
        print(title.capitalize(), *(f"  {name:{width}}  {about}" for name, about in group.items()), sep="\n")


def _about_world(world: World) -> str:
    width, height = world.size
    return f"{width}×{height}. {''.join(world.about.partition('?')[:2])}"


def _about_agent(name: str) -> str:
    try:
        maker = resolve(name)[0]
    except Exception as error:  # One broken plug-in must not hide the other agents.
        return f"Unavailable: {error}"
    summary = " ".join((inspect.getdoc(maker) or "").partition("\n\n")[0].split())
    return f"(privileged) {summary}" if getattr(maker, "privileged", False) is True else summary
