"""Finds agents by name: in the entry-point group `berry_gym.agents`, or as `package.module:Class`."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from berry_gym.agents.envs import AnyEnv, adapt
from berry_gym.agents.protocol import check_agent_legend
from berry_gym.types import Json
from berry_gym.validation import unknown, whole

Maker = Callable[..., Any]
"""An agent's class, or a function that is called like one: `maker(env, seed=, **settings)`."""


def make_agent(name: str | Maker, env: AnyEnv, *, seed: int = 0, **settings: object) -> Any:
    """Make an agent for an env.

    Args:
        name: A name from `berry-gym list`, `module:Class`, or the class itself. A name may carry settings:
            `dqn:gamma=0.95,net_arch=[64,64]`. A value is a Python literal, `true`, `false` or `null`. Any other value
            is text.
        env: The env that the agent is to play, with its wrappers.
        seed: The agent's own seed.
        **settings: Keyword arguments of the agent's class. They override those in `name`.

    Returns:
        The agent.

    Raises:
        ValueError: If the name or a setting is unknown, or a setting is out of range.
        TypeError: If `name` is an agent already, or its class cannot be made as `Class(env, seed=...)`.
    """
    return build(*resolve(name, settings), env, seed)


def build(maker: Maker, settings: Mapping[str, object], env: AnyEnv, seed: int) -> Any:
    """Make an agent from what `resolve` gave."""
    try:
        agent = maker(env, seed=whole("seed", seed, 0), **settings)
    except TypeError as error:
        # A class that hands `**settings` on to its base cannot be checked beforehand.
        found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if found is None or found[1] not in settings:
            raise
        raise ValueError(_unknown_setting(maker, found[1])) from None
    check_agent_legend(agent, adapt(env).legend)
    return agent


def resolve(name: str | Maker, settings: Json | None = None) -> tuple[Maker, Json]:
    """The class that `name` means, and its settings, checked against the class's signature."""
    maker, given = _parse_name(name) if isinstance(name, str) else (name, {})
    if not callable(maker):
        raise TypeError(
            f"Each run makes its own agent, so give a name, a class, or a function such as "
            f"`lambda env, seed: from_sb3(model)`, and not a {type(maker).__name__}."
        )
    if isinstance(maker, type) and hasattr(maker, "predict") and hasattr(maker, "get_env"):
        raise TypeError(
            f"{maker.__name__} is an SB3 class, and no agent. Give baselines.sb3_agent({maker.__name__}, **settings)."
        )
    given |= settings or {}
    parameters = list(inspect.signature(maker).parameters.values())[1:]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    names = [parameter.name for parameter in parameters]
    if not takes_any and "seed" not in names:
        raise TypeError(f"{name_of(maker)} cannot be made as Class(env, seed=...), which is how every agent is made.")
    for key in given:
        if key == "seed":
            raise ValueError("An agent's seed comes from the run, so it is not a setting. Give the run a seed.")
        if not takes_any and key not in names:
            raise ValueError(_unknown_setting(maker, key))
    return maker, given


def stored_class(name: object) -> Any:
    """The agent's class that a stored record names.

    The standard library and a package's `__main__` are never imported for it, since some of them act on import.
    """
    if not isinstance(name, str):
        raise ValueError(f"The record is damaged: {name!r} is not an agent's name.")
    module, colon, _ = name.partition(":")
    package, *inner = module.split(".")
    acts_when_imported = "__main__" in inner or (package != "__main__" and package in sys.stdlib_module_names)
    found = None if colon and acts_when_imported else _find(name)
    if not all(hasattr(found, method) for method in ("act", "learn", "load")):
        raise ValueError(f"The record names {name!r}, which is not the class of an agent with act, learn and load.")
    return found


def parse_settings(pairs: Iterable[str]) -> Json:
    """Parse `key=value` pairs. A value that is not a Python literal, `true`, `false` or `null` stays text."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key:
            raise ValueError(f"{pair!r} is not a setting. Write it as key=value.")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            value = {"true": True, "false": False, "null": None}.get(text, text)
        settings[key.strip().replace("-", "_")] = value
    return settings


def agent_names() -> list[str]:
    return sorted(_registered())


def package_of(name: str) -> Any:
    """The package that registers the agent of this name."""
    return import_module(_registered()[name].module)


def name_of(maker: Maker) -> str:
    """The name by which `make_agent` finds this class."""
    module = getattr(maker, "__module__", "")
    name = getattr(maker, "__qualname__", type(maker).__qualname__)
    for entry in _registered().values():
        if entry.attr == name and f"{module}.".startswith(f"{entry.module}."):
            return entry.name
    return f"{module}:{name}"


def _parse_name(text: str) -> tuple[Maker, Json]:
    """`dqn:gamma=0.9,net_arch=[8,8]` as its class and its settings. A comma splits only before `key=`."""
    found = re.fullmatch(r"(?P<name>.*?)(?::(?P<settings>[^:=]*=.*))?", text, re.DOTALL)
    assert found is not None
    pairs = re.split(r",\s*(?=[\w-]+=)", found["settings"]) if found["settings"] else []
    return _find(found["name"]), parse_settings(pairs)


def _unknown_setting(maker: Maker, key: str) -> str:
    """The message, with the settings of each base class to which `**settings` is handed on."""
    names: list[str] = []
    classes = [base for base in getattr(maker, "__mro__", ()) if "__init__" in vars(base)]
    for part in classes or [maker]:
        parameters = list(inspect.signature(part).parameters.values())[1:]
        names += [one.name for one in parameters if one.kind is not one.VAR_KEYWORD and one.name != "seed"]
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            break
    return unknown(f"{name_of(maker)} setting", key, dict.fromkeys(names))


@cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="berry_gym.agents")}


def _find(name: str) -> Maker:
    module, colon, attribute = name.partition(":")
    if not colon:
        if name not in _registered():
            raise ValueError(unknown("agent", name, agent_names()) + " Name your own as module:Class.")
        return _registered()[name].load()
    if module in _registered():
        raise ValueError(f"{attribute!r} is not a setting. Write it as {module}:key=value.")
    if module.endswith(".py") or not all(part.isidentifier() for part in module.split(".")):
        raise ValueError(f"{module!r} is not a module's name. For Mine in ./my_agent.py, write my_agent:Mine.")
    try:
        home = import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ValueError(f"There is no module {module!r}. Work in its folder, or put that on PYTHONPATH.") from None
    if not hasattr(home, attribute):
        own = [key for key, value in vars(home).items() if getattr(value, "__module__", None) == module]
        raise ValueError(unknown(f"class in {module}", attribute, own))
    return getattr(home, attribute)
