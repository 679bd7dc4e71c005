"""From a world's name and the arguments of `gym.make` to the world itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

import gymnasium as gym

from berry_gym import worlds
from berry_gym.envs.ids import ENTRY_POINT, SHIPPED, plain_name
from berry_gym.language.checks import LIMITS, check_playable
from berry_gym.language.declarations import Mark
from berry_gym.language.mistakes import ENV_ARGUMENTS, check_looks, check_new_world
from berry_gym.language.world import Drawn, World, WorldError
from berry_gym.types import Json
from berry_gym.validation import unknown, whole

WorldSource = World | Callable[..., World] | Json | str
"""A world, a function that makes one, its JSON, or a name: an id, a short name or `module:NAME`."""


class UnknownArgumentError(WorldError, TypeError):
    """An unknown argument of an env. It is also a TypeError in Python's wording, which TorchRL and others look for."""


def world_ids() -> list[str]:
    """The Gymnasium id of every world, users' own included."""
    return [env_id for env_id, spec in gym.registry.items() if spec.entry_point == ENTRY_POINT]


def short_name(env_id: str) -> str:
    """An id without its namespace and without "-v0"."""
    return env_id.rpartition("/")[2].removesuffix("-v0")


def find_id(name: str) -> str | None:
    """The id of the world that has this id or short name, in any letter case."""
    name = name.removeprefix("berry_gym:")
    ids = sorted(world_ids(), key=lambda env_id: name not in (env_id, short_name(env_id)))
    return next((each for each in ids if plain_name(name) in (plain_name(each), plain_name(short_name(each)))), None)


def find_source(world: WorldSource) -> World | Callable[..., World]:
    """The `World`, or the function that makes it, behind any form of a world."""
    if not isinstance(world, str):
        return World.from_json(world) if isinstance(world, dict) else world
    if world in SHIPPED:
        return getattr(worlds, SHIPPED[world])
    if env_id := find_id(world):
        return find_source(gym.spec(env_id).kwargs["world"])
    module, _, name = world.rpartition(":")
    if not module:
        raise WorldError(unknown("world", world, map(short_name, world_ids())))
    members = import_module(module)
    if not hasattr(members, name):
        found = [key for key, value in vars(members).items() if isinstance(value, World)]
        raise WorldError(unknown(f"world in {module}", name, found))
    return getattr(members, name)


def build_world(world: WorldSource, /, marks: int = 0, map: str | None = None, **arguments: Any) -> World:
    """The checked world for the arguments of `gym.make`: its function's, its constants, `marks`, `map` and `split`."""
    source = find_source(world)
    own = dict(inspect.signature(source).parameters) if callable(source) else {}
    for name in own.keys() & arguments.keys():
        if isinstance(own[name].default, bool) and arguments[name] not in (True, False):
            raise WorldError(f"{name} must be True or False, not {arguments[name]!r}.")
    built = source(**{name: arguments.pop(name) for name in own if name in arguments}) if callable(source) else source
    if not isinstance(built, World):
        raise WorldError(f"Expected a World or a world's name, not {built!r}.")
    if map is not None:
        built = replace(built, layout=Drawn(map))
    if "split" in arguments and "split" not in built.constants:
        if not built.choices:
            raise UnknownArgumentError(
                f"Got an unexpected keyword argument 'split'. {built.name} has no Choice, so its rules are not drawn."
            )
        built = replace(built, split=arguments.pop("split"))
    for name in arguments:
        if name not in built.constants:
            known = [*own, *ENV_ARGUMENTS, *built.constants, *(["split"] if built.choices else [])]
            advice = unknown(f"argument of {built.name}", name, known)
            raise UnknownArgumentError(f"Got an unexpected keyword argument {name!r}. {advice}")
    built = built.configure(**arguments) if arguments else built
    check = check_playable if built.is_stored else check_new_world
    check(built)
    whole("marks", marks, 0, LIMITS["marks"] - len(built.marks), error=WorldError)
    if marks:
        built = built.extend(built.name, marks=[Mark(f"mark{n}", on=built.things) for n in range(1, int(marks) + 1)])
        check(built)
    is_shipped = isinstance(world, str) and any(source is getattr(worlds, name) for name in SHIPPED.values())
    if not built.is_stored and not is_shipped:
        check_looks(built)
    return built
