"""Checks an agent's settings against its env, and turns them into a plan."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium import spaces

from berry_gym.validation import unknown
from nars_agent.goals import GOT_REWARD, NO_GOAL, SHIPPED, Goal
from nars_agent.narsese import ATOM_LENGTH, atom
from nars_agent.perceptions import narca, objects
from nars_agent.perceptions import narca as panorama
from nars_agent.perceptions.body import FORWARD, MINIGRID, Body, body_of, is_minigrid
from nars_agent.perceptions.protocol import Labels, Perception
from nars_agent.reasoner import OPERATIONS


class Preset(NamedTuple):
    perception: type[objects.Focus | narca.Narca | panorama.Panorama]
    offered: tuple[str, ...]
    """Families of beliefs."""
    families: tuple[str, ...]
    """Those that are said by default."""
    think_ticks: int
    thrift: bool


PRESETS = {
    "default": Preset(objects.Focus, objects.FAMILIES, objects.FAMILIES[:5], think_ticks=64, thrift=True),
    "narca": Preset(narca.Narca, narca.FAMILIES_NARCA, narca.FAMILIES_NARCA, think_ticks=16, thrift=True),
    # These say everything in view, so a question hardly ever comes twice.
    "manual": Preset(panorama.Panorama, panorama.FAMILIES, panorama.FAMILIES[:5], think_ticks=4, thrift=False),
    "compact": Preset(panorama.Panorama, panorama.FAMILIES, ("labels",), think_ticks=4, thrift=False),
}
STATE_THINK_TICKS = 16  # Of a thrifty agent among states. More only send ONA round the same circles.
MOST_THINK_TICKS = 10_000
_FORWARD_SHARE = 0.5  # Of random actions. With less, a random walk mostly turns on the spot.


def switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} is True or False, not {value!r}.")
    return bool(value)


def _listed(names: Any) -> list[Any]:
    """A list, one item, or names joined with `+` as a command line gives them."""
    if isinstance(names, str):
        return re.findall(r"[^\s,+]+", names)
    return list(names) if isinstance(names, Iterable) else [names]


def families(preset: str, beliefs: Iterable[str] | None) -> list[str]:
    if not isinstance(preset, str) or preset not in PRESETS:
        raise ValueError(unknown("preset", preset, PRESETS))
    offered = PRESETS[preset].offered
    wanted = PRESETS[preset].families if beliefs is None else _listed(beliefs)
    for name in wanted:
        if name not in offered:
            raise ValueError(unknown(f"family of beliefs for preset {preset!r}:", name, offered))
    return [name for name in offered if name in wanted]


def goals(given: Any) -> list[Goal]:
    found = []
    for goal in _listed(given):
        if isinstance(goal, str) and goal not in SHIPPED:
            raise ValueError(unknown("goal", goal, SHIPPED) + " Write your own with nars_agent.Goal.")
        if not isinstance(goal, str | Goal):
            raise TypeError(f"A goal is a nars_agent.Goal or the name of a shipped one, not {goal!r}.")
        found.append(SHIPPED[goal] if isinstance(goal, str) else goal)
    names = [goal.name for goal in found]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"An agent needs one goal or more, each with a name of its own, not {names}.")
    return found


def goals_fit(wanted: Iterable[Goal], seeing: Perception) -> None:
    for goal in wanted:
        if isinstance(seeing, Labels) and goal not in (GOT_REWARD, NO_GOAL) and goal == SHIPPED.get(goal.name):
            raise ValueError(
                f"{goal.name} tests the objects in a scene, and this perception has none. "
                "Use GOT_REWARD, or a Goal that tests the observations."
            )


def body(observations: spaces.Space[Any], actions: spaces.Discrete[Any], legend: Any) -> Body | None:
    return body_of(legend) if legend is not None else MINIGRID if is_minigrid(observations, actions) else None


def operations(given: Any, actions: spaces.Discrete[Any], body: Body | None) -> dict[int, str]:
    """The operation for each action that the agent takes."""
    numbers = range(int(actions.start), int(actions.start + actions.n))
    if given is None:
        given = [motion.operation for motion in body.motions] if body else [f"action{i}" for i in range(len(numbers))]
    if not isinstance(given, Mapping):
        if len(names := _listed(given)) != len(numbers):
            raise ValueError(
                f"operations names each of the env's {len(numbers)} actions, or maps some names to actions."
            )
        if len(given := dict(zip(names, numbers, strict=True))) < len(numbers):
            raise ValueError(f"Each operation needs a name of its own, not {names}.")
    if not 0 < len(given) <= OPERATIONS:
        raise ValueError(
            f"ONA can use and list 1 to {OPERATIONS} operations, and there are {len(given)} here. "
            'Choose some with operations={"name": action, ...}.'
        )
    for name, action in given.items():
        if action not in numbers:
            raise ValueError(f"Operation {name!r} is action {action!r}, and the env has {numbers[0]} to {numbers[-1]}.")
    named = {int(action): _operator(str(name)) for name, action in given.items()}
    if len(set(named.values())) < len(given):
        raise ValueError(f"Each operation needs a name and an action of its own, not {given}.")
    return dict(sorted(named.items()))


def _operator(name: str) -> str:
    """The caret takes one of the 31 characters that ONA keeps."""
    name = name.removeprefix("^")
    if re.fullmatch(r"[A-Za-z0-9]\w*(-\w+)?", name, re.ASCII) and len(name) < ATOM_LENGTH:
        return f"^{name}"
    stem, digest = atom(name, "").rsplit("-", 1)
    return f"^{stem[: ATOM_LENGTH - len(digest) - 2]}-{digest}"


def weights(named: Mapping[int, str], body: Body | None) -> dict[int, float]:
    forward = (len(named) - 1) * _FORWARD_SHARE / (1 - _FORWARD_SHARE) or 1.0
    return {action: forward if body and body.motions[action] == FORWARD else 1.0 for action in named}


def perception(
    space: spaces.Space[Any], body: Body | None, preset: str, beliefs: Sequence[str], radius: int | None
) -> Perception:
    if body is not None and not body.sees_sides:
        warnings.warn(
            "This observation does not say where objects lie from the agent's point of view, so ONA can learn little. "
            'Make the env with observation="objects", or give the agent a perception.',
            stacklevel=3,
        )
    if body is not None:
        if PRESETS[preset].perception is panorama.Panorama and not body.sees_all:
            warnings.warn(
                f"Preset {preset!r} speaks of every object, and this observation holds only some. "
                'Make the env with observation="grid".',
                stacklevel=3,
            )
        return PRESETS[preset].perception(body, beliefs, radius)
    if not _is_discrete(space):
        raise TypeError(
            f"NarsAgent has no perception for observations like {str(space)[:100]}. Give it one, such as "
            "perception=Labels(lambda observation: round(float(observation[0]), 1))."
        )
    return Labels(_state_name)


def _is_discrete(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Tuple):
        return all(map(_is_discrete, space.spaces))
    return isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def _state_name(observation: Any) -> str:
    return "state_" + _digits(observation.tolist() if hasattr(observation, "tolist") else observation)


def _digits(value: Any) -> str:
    return "_".join(map(_digits, value)) if isinstance(value, Iterable) else str(int(value)).replace("-", "m")


def own_perception(given: Any) -> None:
    if isinstance(given, str):
        raise TypeError(
            f"perception is a Python object, so it cannot be named as {given!r} on a command line. "
            "Subclass NarsAgent to pass it, and give --agent module:Class."
        )
    if isinstance(given, type):
        raise TypeError(f"perception is an object, not its class: write {given.__name__}().")
    if given is not None and not all(hasattr(given, name) for name in ("decode", "percepts", "lessons")):
        raise TypeError("A perception has decode(), percepts() and lessons(). Wrap a function in nars_agent.Labels.")
