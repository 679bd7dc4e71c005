"""Builds a world's `Legend` from the names that its observations show, and checks that a world fits a legend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from berry_gym.engine.legend import ACTIONS, OBSERVATIONS, Legend, VisibleChoice
from berry_gym.engine.observations import RESERVED_COLOURS
from berry_gym.language import rules as r
from berry_gym.language.checks import LIMITS
from berry_gym.language.colours import Rgb, colours_of, rgb
from berry_gym.language.variables import name_of
from berry_gym.language.world import World, WorldError
from berry_gym.validation import unknown

_GROUPS = ("kinds", "things", "landmarks", "marks", "items", "timers", "announced", "flags")


def make_legend(
    world: World, observation: str = "objects", movement: str = "turn", pad_to: Sequence[World] = ()
) -> Legend:
    """The legend of a world. With `pad_to`, each of those worlds gets the same names in the same order."""
    for what, name, choices in (("observation", observation, OBSERVATIONS), ("movement", movement, tuple(ACTIONS))):
        if name not in choices:
            raise WorldError(unknown(what, name, choices))
    in_order = sorted((*pad_to, world), key=lambda each: str(each.name))
    worlds = [_vocabulary(each) for each in in_order]
    names: dict[str, Any] = {
        group: tuple(dict.fromkeys(name for each in worlds for name in each[group])) for group in _GROUPS
    }
    legend = Legend(observation, movement, int(world.vision), int(world.near), **names)
    legend = replace(legend, choices=_visible_choices(in_order, legend.kinds))
    if observation == "pixels":
        legend = replace(legend, colours=_distinct_colours(legend.kinds, in_order))
    _check_names_are_unique(world, legend)
    return legend


def check_fits(world: World, legend: Legend) -> None:
    """Refuse a world that cannot be played with this legend, which may have been made for other worlds."""
    own, variables = _vocabulary(world), legend.table.with_unseen(world)
    for group, names in own.items():
        known = getattr(legend, group)
        if missing := [name for name in names if name not in known]:
            raise WorldError(f"The observation has no entry for {missing[0]!r} among its {group}; see `pad_to`.")
        sort: Any = group.removesuffix("s")
        count = max(len(known), len(variables.of(sort)))
        if count > (most := LIMITS.get(group, LIMITS["kinds"])):
            raise WorldError(f"The padded observation has too many {group}; the limit is {most}.")
    for kind in world.kinds:
        if any((kind.name in getattr(legend, group)) != (kind.name in own[group]) for group in ("things", "landmarks")):
            raise WorldError(f"{kind.name!r} is another sort of kind in one of the worlds of `pad_to`; rename one.")


def _vocabulary(world: World) -> dict[str, Sequence[str]]:
    """The names that a world's observations show, for each field of `Legend` in _GROUPS."""
    return {
        "kinds": [kind.name for kind in world.kinds],
        "things": world.things,
        "landmarks": world.landmarks,
        "marks": [mark.name for mark in world.marks if not mark.hidden],
        "items": [item for item in world.items if item not in world.hidden],
        "timers": [timer for timer in world.timers if timer not in world.hidden],
        "flags": [*(flag.name for flag in world.flags if not flag.hidden), *world.choice_flags],
        "announced": [effect.kind for effect in world.find(r.Replace)],
    }


def _distinct_colours(kinds: Sequence[str], worlds: Sequence[World]) -> tuple[Rgb, ...]:
    """The colour of each kind in pixels. A tile has no shape, so a kind whose colour is taken gets another."""
    named = {kind: colour for world in reversed(worlds) for kind, colour in colours_of(world).items()}
    chosen: list[Rgb] = []
    for kind in kinds:
        colour = rgb(named[kind]) or ()
        while colour in chosen or colour in RESERVED_COLOURS:
            colour = tuple((part + shift) % 256 for part, shift in zip(colour, (37, 71, 101), strict=True))
        chosen.append(colour)
    return tuple(chosen)


def _visible_choices(worlds: Sequence[World], kinds: Sequence[str]) -> tuple[VisibleChoice, ...]:
    values: dict[str, dict[str, str]] = {}
    for choice in (choice for world in worlds for choice in world.choices if not choice.hidden):
        values.setdefault(choice.name, {}).update(choice.flags)
    return tuple(
        VisibleChoice(name, tuple(by_flag.values()), tuple(by_flag), set(by_flag.values()) <= set(kinds))
        for name, by_flag in values.items()
    )


def _check_names_are_unique(world: World, legend: Legend) -> None:
    """No two nodes of the causal graph, and no two entries of an observation, may have one name."""
    nodes = [name_of(sort, subject) for sort, subjects in legend.subjects.items() for subject in subjects]
    nodes += [part.name for part in (*world.marks, *world.flags) if part.hidden]
    nodes += [name_of("timer" if name in world.timers else "item", name) for name in dict.fromkeys(world.hidden)]
    nodes += [f"{prefix}_{kind}" for kind in legend.kinds for prefix in ("use", "reward")]
    for group in (nodes, replace(legend, observation="objects").features, legend.planes):
        for name, times in Counter(group).items():
            if times > 1:
                raise WorldError(f"{name!r} would name two things in {world.name}; rename a kind, mark, flag or timer.")
