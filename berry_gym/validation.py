"""Checks of what users pass in: names, numbers, spaces and optional libraries."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Real
from typing import Any, TypeGuard

from gymnasium import spaces

from berry_gym.types import Space


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """The message for a `name` that is none of `choices`. It suggests the closest one."""
    known = list(choices)
    nearest = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f"Choose from: {', '.join(known)}." if known else "There are none."
    return f"Unknown {what} {name!r}.{hint} {listing}"


def is_number(value: object) -> TypeGuard[float]:
    """Whether this is a real number, Python's or NumPy's. True and False are not numbers."""
    return isinstance(value, Real) and not isinstance(value, bool)


def number(
    name: str,
    value: object,
    least: float,
    most: float = math.inf,
    is_whole: bool = False,
    *,
    error: type[ValueError] = ValueError,
) -> float:
    """Return `value` if it is a finite number from `least` to `most`, or raise `error` with its `name`."""
    if is_number(value) and least <= value <= most and value != math.inf and not (is_whole and value % 1):
        return int(value) if is_whole else float(value)
    wanted = "whole number" if is_whole else "number"
    span = f" from {least:,.12g} to {most:,.12g}" if most < math.inf else f", {least:,.12g} or more"
    shown = float.__repr__(value).removesuffix(".0") if isinstance(value, float) else repr(value)
    raise error(f"{name} must be a {wanted}{span}, not {shown}.")


def whole(
    name: str, value: object, least: int = 1, most: float = math.inf, *, error: type[ValueError] = ValueError
) -> int:
    """`number` for a whole number."""
    return int(number(name, value, least, most, is_whole=True, error=error))


def whole_or_none(name: str, value: object) -> int | None:
    """`whole` for an argument that may be left out."""
    return None if value is None else whole(name, value)


def require(module: str, extra: str) -> Any:
    """Import `module`, which the given extra of berry-gym installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with berry-gym's {extra!r} extra. "
            f'In your clone of berry-gym, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None


def numeric_part(space: Space) -> Space:
    """What Gymnasium can flatten. MiniGrid's observation holds a sentence beside its numbers."""
    part = space
    if isinstance(space, spaces.Dict):
        part = spaces.Dict({key: each for key, each in space.items() if _is_numeric(each)})
    if not _is_numeric(part):
        raise TypeError(f"This agent needs numbers, and this env's observations are {space}.")
    return part


def _is_numeric(space: Space) -> bool:
    try:
        return bool(space.is_np_flattenable) and spaces.flatdim(space) > 0
    except NotImplementedError:
        return False
