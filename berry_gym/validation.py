"""Checks of what users pass in: names, numbers, and optional libraries."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Real
from typing import Any

# One way to refuse a misspelt name.


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """The message for a `name` that is none of `choices`, with the nearest that is."""
    known = list(choices)
    nearest = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} " + (f"Choose from: {', '.join(known)}." if known else "There are none.")


# One way to check a number that a user gave.


def number(name: str, value: Any, least: float, most: float = math.inf, is_whole: bool = False) -> float:
    """`value`, if it is a finite number from `least` to `most`. True and False are not numbers."""
    amount: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not least <= amount <= most or amount == math.inf or (is_whole and amount % 1):
        span = f" from {least:,.12g} to {most:,.12g}" if most < math.inf else f", {least:,.12g} or more"
        shown = float.__repr__(value).removesuffix(".0") if isinstance(value, float) else repr(value)
        raise ValueError(f"{name} must be a {'whole ' * is_whole}number{span}, not {shown}.")
    return int(value) if is_whole else float(value)


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    return int(number(name, value, least, most, is_whole=True))


# Imports of optional libraries, with an error that names the extra to install.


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
