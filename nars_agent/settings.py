"""The presets, and the checks of an agent's settings against its env."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple, TypeVar

from gymnasium import spaces

from berry_gym.types import Observation, Space
from berry_gym.validation import unknown
from nars_agent.goals import GOT_REWARD, NO_GOAL, SHIPPED, Goal
from nars_agent.narsese import ATOM_LENGTH, Atom, Term, atom
from nars_agent.perceptions import CustomEncoder, Encoder, Labels, Perception
from nars_agent.perceptions.default import DefaultEncoder
from nars_agent.perceptions.grid import GridSpec
from nars_agent.perceptions.manual import ManualEncoder
from nars_agent.perceptions.narca import NarcaEncoder
from nars_agent.perceptions.objects import ObjectEncoder
from nars_agent.reasoner import MAX_OPERATIONS
from nars_agent.veto import VetoRecord

STATE_THINK_TICKS = 16  # The default among states. More only send ONA round the same circles.
MAX_THINK_TICKS = 10_000
_Item = TypeVar("_Item")


class Preset(NamedTuple):
    """An encoder, and the defaults that go with it."""

    encoder: type[ObjectEncoder]
    families: tuple[str, ...]
    think_ticks: int


PRESETS = {
    "default": Preset(DefaultEncoder, DefaultEncoder.FAMILIES[:7], think_ticks=64),
    "narca": Preset(NarcaEncoder, NarcaEncoder.FAMILIES, think_ticks=16),
    "manual": Preset(ManualEncoder, ManualEncoder.FAMILIES[:-1], think_ticks=16),
    "compact": Preset(ManualEncoder, (*ManualEncoder.FAMILIES[:-4], "labels"), think_ticks=16),
}


@dataclass(frozen=True)
class Config:
    """An agent's settings, checked and with their defaults filled in."""

    encoder: Encoder
    goals: Sequence[Goal]
    operations: Mapping[int, Term]
    """By action."""
    think_ticks: int
    exploration: float
    errands: bool
    shuffle_operations: bool
    cache: bool
    veto_record: VetoRecord = field(default_factory=VetoRecord)


def check_switch(name: str, value: object) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} is True or False, not {value!r}.")
    return bool(value)


def check_families(preset: str, beliefs: Iterable[str] | None) -> list[str]:
    if not isinstance(preset, str) or preset not in PRESETS:
        raise ValueError(unknown("preset", preset, PRESETS))
    offered = PRESETS[preset].encoder.FAMILIES
    wanted = PRESETS[preset].families if beliefs is None else _listed(beliefs)
    for name in wanted:
        if name not in offered:
            raise ValueError(unknown(f"family of beliefs for preset {preset!r}:", name, offered))
    return [name for name in offered if name in wanted]


def check_goals(given: Goal | Iterable[Goal | str], encoder: Encoder) -> list[Goal]:
    goals = []
    for goal in _listed([given] if isinstance(given, Goal) else given):
        if not isinstance(goal, str | Goal):
            raise TypeError(f"A goal is a nars_agent.Goal or the name of a shipped one, not {goal!r}.")
        goals.append(_named_goal(goal) if isinstance(goal, str) else goal)
    names = [goal.name for goal in goals]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"An agent needs one goal or more, each with a name of its own, not {names}.")
    for goal in goals:
        tests_objects = goal == SHIPPED.get(goal.name) and goal not in (GOT_REWARD, NO_GOAL)
        if tests_objects and encoder.names_states:
            raise ValueError(
                f"{goal.name} tests the objects in a scene, and this perception has none. "
                "Use GOT_REWARD, or a Goal that tests the observations."
            )
    return goals


def _named_goal(text: str) -> Goal:
    """A shipped goal by its name, or a user's as `module:NAME`."""
    module, colon, name = text.rpartition(":")
    if colon and (module.endswith(".py") or not all(part.isidentifier() for part in module.split("."))):
        raise ValueError(f"{module!r} is not a module's name. For the goal RICH in ./mine.py, write mine:RICH.")
    try:
        members = vars(import_module(module)) if colon else SHIPPED
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise ValueError(f"There is no module {module!r}. Work in its folder, or put that on PYTHONPATH.") from None
    goals = {key: member for key, member in members.items() if isinstance(member, Goal)}
    if name not in goals:
        raise ValueError(
            unknown("goal", name, goals) + " Write your own with nars_agent.Goal, and name it module:NAME."
        )
    return goals[name]


def check_operations(
    given: Sequence[str] | Mapping[str, int] | None, actions: range, grid: GridSpec | None
) -> dict[int, Term]:
    """The operation for each action that the agent takes."""
    if given is None:
        given = [motion.operation for motion in grid.motions] if grid else [f"action{i}" for i in range(len(actions))]
    if not isinstance(given, Mapping):
        names = _listed(given)
        if len(names) != len(actions):
            raise ValueError(
                f"operations names each of the env's {len(actions)} actions, or maps some names to actions."
            )
        if len(set(names)) < len(names):
            raise ValueError(f"Each operation needs a name of its own, not {names}.")
        given = dict(zip(names, actions, strict=True))
    if not 0 < len(given) <= MAX_OPERATIONS:
        raise ValueError(
            f"ONA can use and list 1 to {MAX_OPERATIONS} operations, and there are {len(given)} here. "
            'Choose some with operations={"name": action, ...}.'
        )
    for name, action in given.items():
        if action not in actions:
            raise ValueError(f"Operation {name!r} is action {action!r}, and the env has {actions[0]} to {actions[-1]}.")
    named = {int(action): _operator(str(name)) for name, action in given.items()}
    if len(set(named.values())) < len(given):
        raise ValueError(f"Each operation needs a name and an action of its own, not {given}.")
    return dict(sorted(named.items()))


def make_encoder(
    space: Space,
    grid: GridSpec | None,
    perception: Perception | None,
    preset: str,
    families: Sequence[str],
    radius: int | None,
) -> Encoder:
    """The user's perception, or else the preset on a grid, or else one name for each discrete state."""
    if perception is not None:
        _check_perception(perception)
        return CustomEncoder(perception)
    if grid is not None:
        if not grid.sees_sides:
            warnings.warn(
                "This observation does not say where objects lie from the agent's point of view, so ONA can learn "
                'little. Make the env with observation="objects", or give the agent a perception.',
                stacklevel=3,
            )
        return PRESETS[preset].encoder(grid, families, radius)
    if not is_discrete(space):
        raise TypeError(
            f"NarsAgent has no perception for observations like {str(space)[:100]}. Give it one, such as "
            "perception=Labels(lambda observation: round(float(observation[0]), 1))."
        )
    return CustomEncoder(Labels(lambda observation: f"state_{_digits(observation)}"))


def _check_perception(given: object) -> None:
    if isinstance(given, str):
        raise TypeError(
            f"perception is a Python object, so it cannot be named as {given!r} on a command line. "
            "Subclass NarsAgent to pass it, and give --agent module:Class."
        )
    if isinstance(given, type):
        raise TypeError(f"perception is an object, not its class: write {given.__name__}().")
    if not all(hasattr(given, name) for name in ("decode", "percepts", "lessons")):
        raise TypeError("A perception has decode(), percepts() and lessons(). Wrap a function in nars_agent.Labels.")


def _listed(items: Iterable[_Item]) -> Sequence[_Item | str]:
    """The items of a list, one item alone, or names joined with `+` as a command line gives them."""
    if isinstance(items, str):
        return re.findall(r"[^\s,+]+", items)
    return list(items) if isinstance(items, Iterable) else [items]


def _operator(name: str) -> Term:
    """The name as `^name`. The caret takes one of the 31 characters that ONA keeps."""
    name = name.removeprefix("^")
    if re.fullmatch(r"[A-Za-z0-9]\w*(-\w+)?", name, re.ASCII) and len(name) < ATOM_LENGTH:
        return Atom(f"^{name}")
    stem, digest = atom(name, "").rsplit("-", 1)
    return Atom(f"^{stem[: ATOM_LENGTH - len(digest) - 2]}-{digest}")


def is_discrete(space: Space) -> bool:
    if isinstance(space, spaces.Tuple):
        return all(map(is_discrete, space.spaces))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _digits(value: Observation) -> str:
    """The numbers in a discrete observation, as one word: `(3, -1)` becomes `3_m1`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return "_".join(map(_digits, value)) if isinstance(value, Iterable) else str(int(value)).replace("-", "m")
