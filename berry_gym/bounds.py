"""One way to check a number that a user gave."""

import math
from numbers import Real
from typing import Any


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
