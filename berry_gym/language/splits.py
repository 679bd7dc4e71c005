"""The draws of a world's choices, their fixed splits, and the check that no rules occur in two splits."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, product
from numbers import Real

import numpy as np

from berry_gym.language import rules as r
from berry_gym.language.choices import SPLITS, Conjunction, Draw, choices_read_by, simplified
from berry_gym.language.declarations import Choice, Wire
from berry_gym.language.network import chance_of
from berry_gym.language.parts import rebuilt
from berry_gym.language.variables import read_by
from berry_gym.language.world import World, WorldError

TRAIN, TEST, OOD = range(3)
"""The indices in SPLITS of the three disjoint splits."""
TEST_SHARE = 0.2
MAX_TABULATED = 10
"""Conditions on more variables than this are compared as they are written, and not by their truth table."""


def draws_of(world: World) -> np.ndarray:
    """A row for each draw of the world's split, with the number of each choice's value. All are equally likely."""
    rows, splits = _all_draws(tuple(world.choices))
    if world.split != "all":
        rows = rows[splits == SPLITS.index(world.split)]
    if not len(rows):
        causes = {
            "train": "every draw has a held-out value. Hold out fewer",
            "test": "it has new combinations of the values of 'train', and there are too few. Add a choice",
            "ood": "no choice has held_out values. Give some",
        }
        raise WorldError(f"The split {world.split!r} of {world.name} is empty: {causes[world.split]}, or use 'all'.")
    return rows


def named(world: World, row: Sequence[int] | np.ndarray) -> dict[str, str]:
    """A row of `draws_of` as the value of each choice."""
    return {choice.name: choice.of[number] for choice, number in zip(world.choices, row, strict=True)}


@lru_cache(maxsize=16)
def _all_draws(choices: tuple[Choice, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Every draw, and its split. The split is a hash of names alone, so rules, constants and order do not affect it."""
    sizes = [len(choice.of) for choice in choices]
    rows = np.indices(sizes).reshape(len(sizes), math.prod(sizes)).T
    keys = np.zeros(len(rows), np.uint64)
    is_held_out = np.zeros(len(rows), bool)
    for choice, values in zip(choices, rows.T, strict=True):
        keys += np.array([_digest(choice.name, value) for value in choice.of], np.uint64)[values]
        is_held_out |= np.isin(choice.of, choice.held_out)[values]
    keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)  # A sum alone would be easy to learn.
    seen = np.flatnonzero(~is_held_out)
    is_test = np.zeros(len(rows), bool)
    is_test[seen[keys[seen].argsort()[: math.ceil(TEST_SHARE * len(seen))]]] = True
    is_train = ~is_test & ~is_held_out
    for values in rows.T:  # A test draw has only values that training has.
        is_test &= np.isin(values, values[is_train])
    return rows, np.select([is_held_out, is_test], [OOD, TEST], TRAIN)


def check_values_differ(world: World) -> None:
    """Refuse two values of a choice under which the world is the same, whatever the other choices are."""
    if not world.choices:
        return
    behaviours = _behaviours(world).reshape([len(choice.of) for choice in world.choices])
    for axis, choice in enumerate(world.choices):
        first: dict[bytes, str] = {}
        for value, behaviour in zip(choice.of, np.moveaxis(behaviours, axis, 0), strict=True):
            if (other := first.setdefault(behaviour.tobytes(), value)) != value:
                raise WorldError(
                    f"The values {other!r} and {value!r} of choice {choice.name!r} behave alike, so the same rules "
                    "could be in two splits. Let a rule tell them apart, or drop one."
                )


@lru_cache(maxsize=16)
def check_splits_differ(world: World) -> None:
    """Refuse a world in which draws of two splits have the same rules, as training would then show the test."""
    check_values_differ(world)
    rows, splits = _all_draws(tuple(world.choices))
    _, first, group = np.unique(_behaviours(world), return_index=True, return_inverse=True)
    if leaks := np.flatnonzero(splits != splits[first[group]])[:1].tolist():
        pair = first[group[leaks[0]]], leaks[0]
        one, other = (f"{named(world, rows[n])} of {SPLITS[splits[n]]!r}" for n in pair)
        raise WorldError(
            f"The draws {one} and {other} behave alike, so one split would leak into the other. "
            "Make one choice of the combinations that differ, or use the split 'all'."
        )


@lru_cache(maxsize=16)
def _behaviours(world: World) -> np.ndarray:
    """A digest of each draw's visible values, wires and rules. Two draws with the same digest play alike."""
    rows, _ = _all_draws(tuple(world.choices))
    total = np.zeros(len(rows), np.uint64)
    for choice, values in zip(world.choices, rows.T, strict=True):
        if not choice.hidden:
            total += np.array([_digest(flag) for flag in choice.flags], np.uint64)[values]
    parts: list[r.Rule | Wire] = [*world.rules, *world.wires]
    for part in parts:
        names = choices_read_by(part.when)
        read = {axis: choice for axis, choice in enumerate(world.choices) if choice.name in names}
        if read:
            combinations = product(*([(each.name, value) for value in each.of] for each in read.values()))
            digests = np.array([_digest_of_part(world, part, dict(draw)) for draw in combinations], np.uint64)
            total += digests.reshape([len(each.of) for each in read.values()])[tuple(rows.T[list(read)])]
    return total


def _digest_of_part(world: World, part: r.Rule | Wire, draw: Draw) -> int:
    if isinstance(part, Wire):
        return _digest(part.name, _meaning(world, simplified(part.when, draw)))
    cancellers = sorted(other.name for other in world.rules if part.name in other.cancels)
    effects, window = rebuilt((part.then, part.window), lambda leaf: float(leaf) if isinstance(leaf, Real) else leaf)
    result = type(part.on).__name__, sorted(map(repr, effects)), sorted(part.cancels), cancellers, window
    meanings = {kind: _meaning(world, simplified(part.when, draw, kind)) for kind in part.kinds or [""]}
    return sum(_digest(kind, meaning, result) for kind, meaning in meanings.items() if meaning) % 2**64


def _meaning(world: World, conditions: Conjunction) -> object:
    """The probability that the conditions hold, as a table over the variables that matter. None if they never do."""
    if conditions is None:
        return None
    names = sorted(read_by(world, conditions))
    if len(names) > MAX_TABULATED:
        return conditions
    cases = (frozenset(compress(names, values)) for values in product((0, 1), repeat=len(names)))
    table = np.reshape([float(chance_of(world, conditions, facts)) for facts in cases], (2,) * len(names)).round(12)
    matters = [bool(np.diff(table, axis=axis).any()) for axis in range(len(names))]
    table = table[tuple(slice(None) if does else 0 for does in matters)]
    return (list(compress(names, matters)), table.tolist()) if table.any() else None


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")
