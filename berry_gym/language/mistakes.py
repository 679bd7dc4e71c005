"""Refuses a new world that the kernel could play, but not as its author meant.

A world from a stored folder skips all of this, so a check that is added here never locks an older folder.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from berry_gym.language import rules as r
from berry_gym.language.analysis import can_be, dead_rules, is_winnable, reach
from berry_gym.language.checks import check_classes, check_playable
from berry_gym.language.colours import rgb
from berry_gym.language.declarations import Flag, Mark
from berry_gym.language.parts import holds_constant, walk
from berry_gym.language.serialisation import check_types
from berry_gym.language.splits import check_splits_differ, check_values_differ, draws_of
from berry_gym.language.variables import holding, tested_by
from berry_gym.language.world import NUMBERS, Drawn, World, WorldError
from berry_gym.validation import unknown

ENV_ARGUMENTS = ("observation", "movement", "pad_to", "render_mode", "info", "marks", "map")
"""The arguments that every env takes beside its world's constants."""
_MAKER_ARGUMENTS = ("world", "max_episode_steps", "num_envs", "autoreset_mode", "threads", "agents", "seed")
"""Those that `gym.make`, `make_vec`, `make_sb3_vec` or `parallel_env` take for themselves."""
COLUMNS = ("kind", "reward", "worth", "scored", "used", "episode", "tick")
"""The columns that the tables of probes and of `collect` have beside those of the variables."""
FORAGER_BASE_CHANCE = 0.05
"""The probability that the scripted forager uses an object which lacks its kind's tempting marks."""
SHAPE_NAMES = (
    *("round berry", "cluster", "star", "ring", "waves", "boulder", "gem", "log", "ingot", "feather", "anvil", "key"),
    *("door", "doorway", "bed", "bricks", "table", "triangle", "square", "burst"),
    *("switch", "lamp", "bell", "candle", "chest", "mushroom"),
)


def check_world(world: World) -> None:
    """Check a world as `register_world` does, without registering it.

    Making any env refuses these mistakes:

    - an unknown name, colour or shape, a number out of range, or a value of the wrong type, as in `Reward(True)`;
    - more than 256 rules, 64 kinds, 16 marks, 32 items, 8 timers or 48 flags;
    - rules that cancel each other in a cycle, or wires that follow each other in a cycle;
    - a constant with the name of another argument, as in `Const("marks", 2)`;
    - a mark, flag or timer with the name of a column in the ground truth's tables, such as `reward` or `tick`;
    - marks whose `tempts`, with the forager's base probability of 0.05, can add up to 1 on one object;
    - a drawn map with uneven spaces, or one that cannot be won;
    - a rule that sets a choice, or a split that is unknown or empty;
    - two draws with the same rules in different splits, unless the split is "all".

    This function also refuses the parts that would do nothing:

    - a rule that can never fire, or that cancels a rule with another object or trigger;
    - a flag that can never be on, or a delayed effect that would arrive after the time limit;
    - a second `Replace` in one rule;
    - a mark's `agreement` or `until` without `follows`, or its `chance` if it always follows;
    - the `where` of a kind that only a `Spawn` without places makes;
    - two values of a hidden choice that give the same rules.

    Two rules count as the same if they have the same trigger, effects, ticks and cancellations, and their conditions
    have the same truth table. A world in a stored folder is only checked to be playable, so that it still opens.

    Args:
        world: The world.

    Raises:
        WorldError: If the world is refused. The message names the part at fault.
    """
    check_new_world(world)
    check_looks(world)
    check_values_differ(world)
    _check_rules_take_effect(world)
    _check_fields_take_effect(world)
    _check_everything_can_happen(world)


def check_new_world(world: World) -> None:
    """The checks of every new env. They allow rules that never fire, as setting a rate to 0 is a fair experiment."""
    check_classes(world)
    check_types(world, str(world.name))
    check_playable(world)
    _check_constants(world)
    for rule in world.rules:
        if isinstance(rule.on, r.Use | r.Enter) and not rule.kinds:
            raise WorldError(
                f"The trigger of rule {rule.name!r} names no kind. For a rule without an object, use Tick()."
            )
    _check_choices(world)
    _check_column_names(world)
    check_temptations(world)
    if isinstance(world.layout, Drawn):
        _check_drawn(world, world.layout)


def check_looks(world: World) -> None:
    """Refuse an unknown shape or colour. This imports Pillow, so the envs of shipped worlds skip it."""
    for kind in world.kinds:
        if kind.shape and kind.shape not in SHAPE_NAMES:
            raise WorldError(f"Kind {kind.name!r}: {unknown('shape', kind.shape, SHAPE_NAMES)}")
        if kind.colour and not rgb(kind.colour):
            raise WorldError(f"Kind {kind.name!r}: {kind.colour!r} is not a colour. Give a CSS name or #rrggbb.")


def _check_column_names(world: World) -> None:
    """Refuse a variable that has the name of another column in the table of a probe or of `collect`."""
    flags = [*(flag.name for flag in world.flags), *world.choice_flags]
    columns = {*COLUMNS, "reward_on_ticks"}
    columns |= {tested_by(world, near) for near in world.find(r.Near) if world.radius(near) != world.near}
    columns |= {f"next_{name}" for name in (*flags, *holding(world.items))}
    columns |= {f"started_{timer}" for timer in world.timers}
    entered = [kind for entry in world.find(r.Enter) for kind in entry.kinds]
    columns |= {f"{prefix}_{kind}" for kind in entered for prefix in ("enter", "reward_enter")}
    for what, names in (("Mark", [mark.name for mark in world.marks]), ("Flag", flags), ("Timer", world.timers)):
        if taken := [name for name in names if name in columns]:
            raise WorldError(
                f"{what} {taken[0]!r} is named like a column of the probe's or collect's tables. Rename it."
            )


def check_temptations(world: World) -> None:
    """Refuse marks with which the forager is sure to use an object. No estimator can correct such a log."""
    for kind in world.kinds:
        marks = [mark for mark in world.marks if kind.name in mark.on]
        if together := _tempting_together(marks, {}, 1 - FORAGER_BASE_CHANCE - 1e-9):
            terms = " + ".join(f"{mark.tempts:g} for {mark.name!r}" for mark in together)
            raise WorldError(
                f"The forager's chance of using one {kind.name} can come to {FORAGER_BASE_CHANCE} + {terms}. It would "
                "never leave such an object, so its log could not show the effect of a use. "
                "Lower `tempts` until that sum is below 1."
            )


def _check_everything_can_happen(world: World) -> None:
    for flag in world.find(Flag):
        if flag.name not in world.settable and not flag.chance and not isinstance(flag.chance, r.Const):
            raise WorldError(
                f"Nothing can set flag {flag.name!r}. Give it a chance, or a rule with Set({flag.name!r})."
            )
    if dead := dead_rules(world):
        name, reason = next(iter(dead.items()))
        raise WorldError(f"Rule {name!r} can never fire: {reason}.")
    found = reach(world, world.ticks)
    for each in world.flags:
        has_constant = any(isinstance(part, r.Const) for part in walk(each))
        if not has_constant and not can_be(world, (), r.On(each.name), True, found):
            raise WorldError(f"Nothing can turn {each.name!r} on.")
    starts = {rule.name: rule.window[0] for rule in world.rules}
    for delay in world.delays:
        if starts[delay.cause] + delay.ticks >= world.ticks:
            raise WorldError(
                f"What rule {delay.cause!r} does after {delay.ticks} ticks never comes: an episode has {world.ticks:g}."
            )


def _check_rules_take_effect(world: World) -> None:
    rules = {rule.name: rule for rule in world.rules}
    for rule in world.rules:
        if len(kinds := sorted({change.kind for change in rule.each(r.Replace)})) > 1:
            raise WorldError(f"Rule {rule.name!r} replaces one object by {' and '.join(kinds)}. Spawn all but one.")
        for other in (rules[name] for name in rule.cancels if rule.kinds and rules[name].kinds):
            if type(rule.on) is not type(other.on) or set(rule.kinds).isdisjoint(other.kinds):
                raise WorldError(
                    f"Rule {rule.name!r} cannot cancel {other.name!r}, as they never fire in one step. For a lasting "
                    f"effect, let it Give an item or Start a timer, and test that in {other.name!r}."
                )


def _check_fields_take_effect(world: World) -> None:
    for mark in world.marks:
        if mark.follows is None and (mark.agreement != Mark.agreement or mark.until is not None):
            raise WorldError(f"Mark {mark.name!r} has `agreement` or `until`, which mean nothing without `follows`.")
        if mark.follows is not None and mark.until is None and mark.chance != Mark.chance:
            raise WorldError(
                f"Mark {mark.name!r} always follows its condition, so its `chance` is never used. "
                "Say how often it follows with `agreement`."
            )
    spawned_anywhere = {spawn.kind for spawn in world.find(r.Spawn) if not spawn.where}
    for kind in world.kinds:
        is_never_placed = not kind.counts[1] and not isinstance(kind.counts[1], r.Const)
        if kind.where and is_never_placed and kind.name in spawned_anywhere:
            raise WorldError(
                f"The `where` of kind {kind.name!r} places only those of a new map, and its count is 0. "
                f"Give the places to Spawn({kind.name!r}, where=...)."
            )


def _check_choices(world: World) -> None:
    choices = {choice.name: choice for choice in world.choices}
    others = {*(part.name for part in (*world.marks, *world.flags)), *world.timers, *holding(world.items), "health"}
    others |= {f"{prefix}_{kind.name}" for kind in world.kinds for prefix in ("near", "any")}
    if taken := sorted(others.union(world.choice_flags) & choices.keys()):
        raise WorldError(f"Choice {taken[0]!r} has the name of another variable. Rename it.")
    if choices and "split" in world.constants:
        raise WorldError("split= is an argument of a world with choices, so it cannot set the constant 'split'.")
    for rule in world.rules:
        for name in (test.choice for test in rule.tests if isinstance(test, r.Matches)):
            if set(choices[name].of).isdisjoint(rule.kinds):
                raise WorldError(f"Rule {rule.name!r}: no value of {name!r} is one of its kinds, so nothing Matches.")
    draws_of(world)  # This refuses an empty split.
    if world.split != "all":
        check_splits_differ(world)


def _check_constants(world: World) -> None:
    own = {name: getattr(world, name) for name in NUMBERS} | {f"{kind.name}_count": kind.count for kind in world.kinds}
    for name in dict.fromkeys(constant.name for constant in world.find(r.Const)):
        if name in own and not holds_constant(own[name], name):
            raise WorldError(f"{name}= would set both the constant {name!r} and the world's own {name}. Rename it.")
        if name in (*ENV_ARGUMENTS, *_MAKER_ARGUMENTS):
            raise WorldError(f"{name}= is an argument of the env, so it cannot set the constant {name!r}. Rename it.")


def _tempting_together(marks: Sequence[Mark], known: Mapping[object, bool], needed: float) -> list[Mark] | None:
    """Marks that one object can have, whose `tempts` sum to `needed`. `known` holds the conditions that are settled."""
    if needed <= 0:
        return []
    if sum(mark.tempts or 0 for mark in marks) < needed:
        return None
    mark, *later = marks
    is_tied = mark.follows is not None and mark.until is None and mark.agreement in (0, 1)
    for has in (True, False):
        settled = {**known, r.Marked(mark.name): has}
        if is_tied:
            followed = has == bool(mark.agreement)
            if settled.setdefault(mark.follows, followed) != followed:
                continue
        tempts = (mark.tempts or 0) if has else 0
        if (others := _tempting_together(later, settled, needed - tempts)) is not None:
            return [mark, *others] if tempts else others
    return None


def _check_drawn(world: World, drawn: Drawn) -> None:
    _check_spaces(drawn)
    for kind in world.kinds:
        if kind.letter.strip() in ("", "."):
            raise WorldError(f"{kind.letter!r} is floor or a gap in a map, so give kind {kind.name!r} another `char`.")
    if world.has_goal and not is_winnable(world, drawn):
        raise WorldError("The map cannot be won: from a start, the objects that success needs are out of reach.")


def _check_spaces(drawn: Drawn) -> None:
    """Spaces may set all cells apart evenly. Any others look like floor, and would be passed over."""
    lines = drawn.text.lstrip("\ufeff").splitlines()
    gaps = {len(gap) for line in lines for gap in re.findall(r"\S(\s*)(?=\S)", line)}
    if len(gaps) > 1 or (max(gaps, default=0) > 1 and "." not in drawn.text):
        raise WorldError(
            f"The spaces in this map could be floor, or could set the cells of a {len(drawn.rows[0])}×"
            f"{len(drawn.rows)} map apart. Write floor as a dot, and put one space between all cells or none."
        )
