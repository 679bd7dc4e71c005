"""Numbers with names, which are arguments of `gym.make`, and arithmetic on them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

OPERATIONS = ("neg", "abs", "add", "sub", "mul", "truediv", "floordiv", "pow")
_DEEPEST = 32


def _keeping(operation: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(operand, int | float) for operand in operands):
            return NotImplemented
        return Formula(operation, operands[::-1] if is_reflected else operands)

    return method


class _Number(float):
    """Arithmetic on one gives a `Formula`."""

    __neg__ = _keeping("neg")
    __abs__ = _keeping("abs")
    __add__, __radd__ = _keeping("add"), _keeping("add", True)
    __sub__, __rsub__ = _keeping("sub"), _keeping("sub", True)
    __mul__, __rmul__ = _keeping("mul"), _keeping("mul", True)
    __truediv__, __rtruediv__ = _keeping("truediv"), _keeping("truediv", True)
    __floordiv__, __rfloordiv__ = _keeping("floordiv"), _keeping("floordiv", True)
    __pow__, __rpow__ = _keeping("pow"), _keeping("pow", True)


class Const(_Number):
    """A number with a name. The name is an argument of `gym.make`, which sets every number of that name."""

    name: str

    def __new__(cls, name: str, value: float) -> Const:
        if not isinstance(name, str):
            raise TypeError(f'A constant has a name and then a value, as in Const("gain", 20); not {name!r} first.')
        if not isinstance(value, Real) or isinstance(value, bool):
            raise TypeError(f"Constant {name!r} must be a number, not {value!r}.")
        number = super().__new__(cls, value)
        number.name = name
        return number

    def __reduce__(self) -> tuple[type, tuple[str, float]]:
        return Const, (self.name, float(self))

    def __repr__(self) -> str:
        return f"Const({self.name!r}, {self:g})"


class Formula(_Number):
    """Such as `-gain`. It is worked out anew when a constant in it is set."""

    operation: str
    operands: tuple[float, ...]
    depth: int
    is_cut: bool
    """Whether its earliest steps were dropped, so that it no longer follows the constants in those."""

    def __new__(cls, operation: str, operands: Any) -> Formula:
        if operation not in OPERATIONS:
            raise ValueError(f"{operation!r} is not arithmetic.")
        number = super().__new__(cls, getattr(operator, operation)(*map(float, operands)))
        number.operation = operation
        # A running sum would otherwise keep each of its steps.
        number.operands = tuple(float(each) if getattr(each, "depth", 0) > _DEEPEST else each for each in operands)
        number.depth = 1 + max(getattr(each, "depth", 0) for each in number.operands)
        number.is_cut = any(each.is_cut or each.depth > _DEEPEST for each in operands if isinstance(each, Formula))
        return number

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Formula, (self.operation, self.operands)
