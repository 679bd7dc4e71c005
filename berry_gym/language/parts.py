"""What all parts of a world share: the frozen `Part`, named constants, and walks over a part's contents."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from berry_gym.validation import is_number

OPERATIONS = ("neg", "abs", "add", "sub", "mul", "truediv", "floordiv", "pow")
_DEEPEST = 32
"""The greatest depth of a `Formula`, in operations."""


class WorldError(ValueError):
    """The error for a world, or an argument of one, that cannot be played. Its message names the part at fault."""


def _operator(operation: str, is_reflected: bool = False) -> Callable[..., Formula]:
    """An arithmetic method, such as `__add__`, that records the operation in a `Formula`."""

    def method(*operands: float) -> Formula:
        if not all(isinstance(operand, int | float) for operand in operands):
            return NotImplemented
        return Formula(operation, operands[::-1] if is_reflected else operands)

    return method


class _Number(float):
    """A float on which arithmetic gives a `Formula`."""

    __neg__ = _operator("neg")
    __abs__ = _operator("abs")
    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", is_reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)


class Const(_Number):
    """A named number. The name becomes an argument of `gym.make`, which sets every constant of that name.

    A constant can stand wherever a number can. Arithmetic on it, such as `-gain` or `gain / 2`, follows the argument
    too. What `max`, `round` or `int` returns is a plain number, which does not.

    Args:
        name: The argument's name, as in `Const("gain", 20)` and `gym.make(env_id, gain=5)`.
        value: The default value.

    Raises:
        TypeError: If `name` is not text, or `value` is not a number.
    """

    name: str

    def __new__(cls, name: str, value: float) -> Const:
        if not isinstance(name, str):
            raise TypeError(f'A constant has a name and then a value, as in Const("gain", 20); not {name!r} first.')
        if not is_number(value):
            raise TypeError(f"Constant {name!r} must be a number, not {value!r}.")
        number = super().__new__(cls, value)
        number.name = name
        return number

    def __reduce__(self) -> tuple[type, tuple[str, float]]:
        return Const, (self.name, float(self))

    def __repr__(self) -> str:
        return f"Const({self.name!r}, {self:g})"


class Formula(_Number):
    """The result of arithmetic on constants, such as `-gain`. It is computed again when one of them is set."""

    operation: str
    operands: tuple[float, ...]
    depth: int
    is_cut: bool
    """Whether the formula grew too deep and lost its first operations, so that their constants no longer change it."""

    def __new__(cls, operation: str, operands: Sequence[float]) -> Formula:
        if operation not in OPERATIONS:
            raise ValueError(f"{operation!r} is not arithmetic.")
        number = super().__new__(cls, getattr(operator, operation)(*map(float, operands)))
        number.operation = operation
        # A running sum would otherwise keep each of its steps.
        number.operands = tuple(float(each) if getattr(each, "depth", 0) > _DEEPEST else each for each in operands)
        number.depth = 1 + max(getattr(each, "depth", 0) for each in number.operands)
        number.is_cut = any(each.is_cut or each.depth > _DEEPEST for each in operands if isinstance(each, Formula))
        return number

    def __reduce__(self) -> tuple[type, tuple[str, tuple[float, ...]]]:
        return Formula, (self.operation, self.operands)


@dataclass(frozen=True)
class Part:
    """Any piece of a world. Lists become tuples, and so does a single item where a `Sequence` is declared."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if str(field.type).startswith("Sequence") and not isinstance(value, list | tuple):
                value = (value,)
            object.__setattr__(self, field.name, frozen(value))


def frozen(value: object) -> object:
    """The value with tuples in place of lists, at any depth."""
    if isinstance(value, Formula) and value.is_cut:
        raise ValueError(
            f"The arithmetic behind {value:g} has too many steps to follow its constants. Shorten it, or write a "
            "function that takes those constants and returns the world."
        )
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def holds_constant(part: object, name: str) -> bool:
    """Whether a part has the constant of this name in it, at any depth."""
    return any(isinstance(each, Const) and each.name == name for each in walk(part))


def walk(part: object) -> Iterator[object]:
    """Yield a part, and then everything inside it at any depth."""
    yield part
    inside = part
    if isinstance(part, Part):
        inside = [getattr(part, each.name) for each in fields(part)]
    elif isinstance(part, Formula):
        inside = part.operands
    if isinstance(inside, list | tuple):
        for child in inside:
            yield from walk(child)


def rebuilt(part: Any, change: Callable[[object], object]) -> Any:
    """A copy of a part, with `change(leaf)` in place of each number and text in it."""
    if isinstance(part, Part):
        return replace(part, **{each.name: rebuilt(getattr(part, each.name), change) for each in fields(part)})
    if isinstance(part, Formula):
        return Formula(part.operation, rebuilt(part.operands, change))
    if isinstance(part, tuple):
        return tuple(rebuilt(child, change) for child in part)
    return change(part)
