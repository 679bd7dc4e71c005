"""Choices: their checks, and the plain world of one draw, in which each `Is` and `Matches` is settled."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from berry_gym.language import rules as r
from berry_gym.language.declarations import Flag, Wire
from berry_gym.language.world import World, WorldError
from berry_gym.validation import unknown

SPLITS = ("train", "test", "ood", "all")
MAX_VALUES = 256
MAX_DRAWS = 2**18
"""The limit on the combinations of all choices' values. They are listed, and the kernel holds one in 31 bits."""
Draw = Mapping[str, str]
"""The value of each choice."""
Conjunction = tuple[r.Condition, ...] | None
"""Conditions that must all hold. The empty tuple is always true, and None is never true."""
_ALWAYS, _NEVER = r.Not(r.Or()), r.Or()


def check_choices(world: World) -> None:
    """Refuse choices that the kernel cannot draw."""
    if world.split not in SPLITS:
        raise WorldError(unknown("split", world.split, SPLITS))
    if world.split != "all" and not world.choices:
        raise WorldError(f"{world.name} has no Choice, so its rules are not drawn and it has no split {world.split!r}.")
    for name, times in Counter(choice.name for choice in world.choices).items():
        if times > 1 or not isinstance(name, str) or not name.strip():
            raise WorldError(f"Each choice of {world.name} needs a name of its own, in text; not {name!r}.")
    for choice in world.choices:
        if not 2 <= len(choice.of) <= MAX_VALUES:
            raise WorldError(f"Choice {choice.name!r} must have 2 to {MAX_VALUES} values, and has {len(choice.of):,}.")
        for value, times in Counter(choice.of).items():
            if times > 1 or not isinstance(value, str) or not value.strip():
                raise WorldError(f"Each value of choice {choice.name!r} needs a name of its own; not {value!r}.")
        for value in choice.held_out:
            check_value(world, choice.name, value, "held_out")
    if (count := math.prod(len(choice.of) for choice in world.choices)) > MAX_DRAWS:
        sizes = ", ".join(f"{choice.name!r} has {len(choice.of)}" for choice in world.choices)
        raise WorldError(
            f"The choices of {world.name} have too many values: {sizes}. That makes {count:,} draws, and the limit is "
            f"{MAX_DRAWS:,}."
        )
    for name, value in world.chosen if world.choices else ():
        check_value(world, name, value, "chosen")


def check_value(world: World, name: str, value: object, owner: str = "") -> None:
    """Refuse an unknown choice, or an unknown value of one. The message begins with the `owner` of the fault."""
    values = {choice.name: choice.of for choice in world.choices}
    place = f"{owner}: " if owner else ""
    if name not in values:
        raise WorldError(place + unknown(f"choice of {world.name}", name, values))
    if not isinstance(value, str) or value not in values[name]:
        raise WorldError(place + unknown(f"value of choice {name!r}", value, values[name]))


def check_shows_no_choice(world: World, name: str) -> None:
    """Refuse to set a flag by which observations show a choice. The rules would not follow it."""
    for choice in world.choices:
        if name in choice.flags:
            way_out = {choice.name: choice.flags[name]}
            raise WorldError(f"{name} only shows the choice {choice.name!r}. Set that, as in {way_out}.")


def plain_world(world: World, draw: Draw) -> World:
    """The world with no choices that plays as this one does under a draw. A rule that cannot fire is off."""
    if not isinstance(draw, Mapping):
        raise WorldError(f"A draw is a dict with a value for each choice, such as view.choices; not {draw!r}.")
    if not world.choices and draw == dict(world.chosen):
        return world
    for name, value in draw.items():
        check_value(world, name, value)
    if missing := [choice.name for choice in world.choices if choice.name not in draw]:
        raise WorldError(f"A draw of {world.name} needs a value for each choice, and {missing[0]!r} has none.")
    return _plain_world(world, tuple((choice.name, draw[choice.name]) for choice in world.choices))


@lru_cache(maxsize=256)
def _plain_world(world: World, chosen: tuple[tuple[str, str], ...]) -> World:
    draw = dict(chosen)
    flags = [replace(flag, when=_settled(flag.when, draw)) if isinstance(flag, Wire) else flag for flag in world.flags]
    for choice in world.choices:
        flags += [Flag(flag, float(value == draw[choice.name])) for flag, value in choice.flags.items()]
    rules = [_plain_rule(world, rule, draw) for rule in world.rules]
    return replace(world, rules=rules, flags=flags, choices=(), split="all", chosen=chosen)


def choices_read_by(conditions: r.Conditions) -> list[str]:
    """The names of the choices that these conditions test."""
    return list(dict.fromkeys(test.choice for test in r.tests_in(conditions) if isinstance(test, r.Is | r.Matches)))


def simplified(conditions: r.Conditions, draw: Draw, kind: str = "") -> Conjunction:
    """Simplify conditions by giving each `Is` and `Matches` its value under a draw, at an object of this kind."""

    def of_test(test: r.Test, _: bool) -> Conjunction:
        if isinstance(test, r.Is):
            return () if draw[test.choice] == test.value else None
        if isinstance(test, r.Matches):
            return () if draw[test.choice] == kind else None
        return (test,)

    return r.fold(conditions, of_test, _all_of, _any_of, _negated)


def _all_of(parts: Iterable[Conjunction]) -> Conjunction:
    listed = list(parts)
    return None if None in listed else tuple(chain.from_iterable(part for part in listed if part))


def _any_of(parts: Iterable[Conjunction]) -> Conjunction:
    options = [part for part in parts if part is not None]
    if () in options:
        return ()
    if len(options) > 1:
        return (r.Or(*(option[0] if len(option) == 1 else option for option in options)),)
    return options[0] if options else None


def _negated(part: Conjunction) -> Conjunction:
    if not part:
        return () if part is None else None
    return (r.Not(part[0] if len(part) == 1 else r.Or(part)),)


def _plain_rule(world: World, rule: r.Rule, draw: Draw) -> r.Rule:
    """The rule without its `Is` and `Matches`. If it cannot fire under this draw, it gets `until=0`."""
    if not choices_read_by(rule.when):
        return rule
    by_kind = {kind: simplified(rule.when, draw, kind) for kind in rule.kinds or [""]}
    live = [kind for kind, left in by_kind.items() if left is not None]
    if not live:
        return replace(rule, when=() if rule.kinds else _settled(rule.when, draw, is_on_ticks=True), until=0)
    # A step counts as a use only at a kind that some rule names, so a kind may be dropped only if another rule has it.
    others = [other for other in world.rules if type(other.on) is type(rule.on) and not _has_matches(other)]
    can_narrow = {kind for other in others for kind in other.kinds}.issuperset(by_kind.keys() - live)
    if _has_matches(rule) and can_narrow and len({by_kind[kind] for kind in live}) == 1:
        narrowed = replace(rule.on, kinds=live)  # type: ignore[arg-type]
        return replace(rule, on=narrowed, when=_settled(rule.when, draw, live[:1]))
    return replace(rule, when=_settled(rule.when, draw, rule.kinds, is_on_ticks=not rule.kinds))


def _has_matches(rule: r.Rule) -> bool:
    return any(isinstance(test, r.Matches) for test in rule.tests)


def _settled(
    conditions: r.Conditions, draw: Draw, kinds: Sequence[str] = (), is_on_ticks: bool = False
) -> tuple[r.Condition, ...]:
    """Conditions without their choices, at an object of one of these kinds."""

    def without_choice(test: r.Test) -> r.Condition:
        match test:
            case r.Is(choice, value):
                return _ALWAYS if draw[choice] == value else _NEVER
            case r.Matches(choice) if draw[choice] not in kinds:
                return _NEVER
            case r.Matches(choice):
                return _ALWAYS if len(kinds) == 1 else r.Near(draw[choice], 0)  # An object is alone in its cell.
        return test

    def must_stay(tests: r.Conditions) -> list[r.Test]:
        """The tests that simplification must not remove.

        Removing a `Chance` would change the random streams of the later ones, which are numbered in order. Removing
        any test from a rule on ticks could turn a rule for each agent into an ambient rule.
        """
        return [test for test in r.tests_in(tests) if isinstance(test, r.Chance) or is_on_ticks]

    whole = r.substituted(conditions, without_choice)
    short = simplified(whole, draw)
    short = (_NEVER,) if short is None else short
    return short if len(must_stay(short)) == len(must_stay(whole)) else whole
