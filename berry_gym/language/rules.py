"""The rule language. It is closed and takes no callable, so that it can be compiled, stored and read for its graph.

In each step, conditions read the state from before the step. A rule fires if its trigger and conditions hold and no
rule that cancels it fires. The effects of the rules that fire add up, and a benefit is then scaled.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import Any, TypeVar, cast

# Numbers with names, which are arguments of `gym.make`, and arithmetic on them.

OPERATIONS = ("neg", "abs", "add", "sub", "mul", "truediv", "floordiv", "pow")
_DEEPEST = 32
T = TypeVar("T")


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


@dataclass(frozen=True)
class Part:
    """Any piece of a world. Lists become tuples, and so does a lone item where a `Sequence` is declared."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if str(field.type).startswith("Sequence") and not isinstance(value, list | tuple):
                value = (value,)
            object.__setattr__(self, field.name, _frozen(value))


def _frozen(value: Any) -> Any:
    if isinstance(value, Formula) and value.is_cut:
        raise ValueError(
            f"The arithmetic behind {value:g} has too many steps to follow its constants. Shorten it, or write a "
            "function that takes those constants and returns the world."
        )
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Use(Part):
    """Trigger: an agent uses its own cell, which holds one of these kinds."""

    kinds: Sequence[str]


@dataclass(frozen=True)
class Enter(Part):
    """Trigger: an agent walks into one of these kinds, whether or not it blocks."""

    kinds: Sequence[str]


@dataclass(frozen=True)
class Tick(Part):
    """Trigger: each tick, for each agent. A rule that only spawns, by chance, runs once for the whole world."""


@dataclass(frozen=True)
class At(Part):
    """Trigger: like `Tick`, in this one tick."""

    tick: float


class _Test(Part):
    def __bool__(self) -> bool:
        raise TypeError(
            "`and`, `or` and `not` do not join conditions. List those that must all hold, and use Or() and Not()."
        )


@dataclass(frozen=True)
class Near(_Test):
    """Condition: one of this kind is within `radius` cells of the object (of the agent, in a rule on ticks).

    The radius defaults to the world's `near`, which is also the one that observations report.
    """

    kind: str
    radius: float | None = None


@dataclass(frozen=True)
class Marked(_Test):
    """Condition: the object has this mark."""

    mark: str


@dataclass(frozen=True)
class Holds(_Test):
    """Condition: the agent holds this item."""

    item: str


@dataclass(frozen=True)
class Running(_Test):
    """Condition: this timer of the agent runs."""

    timer: str


@dataclass(frozen=True)
class On(_Test):
    """Condition: this flag or wire of the world is on."""

    flag: str


@dataclass(frozen=True)
class Chance(_Test):
    """Condition: a coin, tossed anew in each tick. A coin that stays is a hidden `Mark` or `Flag`."""

    probability: float


@dataclass(frozen=True)
class Not(_Test):
    """Condition: the opposite of another."""

    condition: Condition


@dataclass(frozen=True, init=False)
class Or(_Test):
    """Condition: one of these holds. A list among them holds if all in it do."""

    options: Sequence[Condition | Sequence[Condition]]

    def __init__(self, *listed: Condition | Sequence[Condition], options: Sequence[Any] = ()) -> None:
        object.__setattr__(self, "options", _frozen([*listed, *options]))


Trigger = Use | Enter | Tick | At
Test = Near | Marked | Holds | Running | On | Chance
Condition = Test | Not | Or
Conditions = Condition | Sequence["Conditions"]
"""A condition, or a list of conditions that must all hold."""
Place = Near | Not | Sequence[Near | Not]
"""Where an object may be put: conditions on landmarks that must all hold there."""


@dataclass(frozen=True)
class Health(Part):
    """Effect: change health. The change is also paid as reward, times the world's `reward_per_health`."""

    amount: float


@dataclass(frozen=True)
class Reward(Part):
    """Effect: pay reward."""

    amount: float


@dataclass(frozen=True)
class Give(Part):
    """Effect: the agent now holds this item. It holds at most one of each."""

    item: str


@dataclass(frozen=True)
class Take(Part):
    """Effect: the agent no longer holds this item. A `Give` of the same item in the same step undoes it."""

    item: str


@dataclass(frozen=True)
class Start(Part):
    """Effect: this timer runs in the next `ticks` ticks, whatever it had left."""

    timer: str
    ticks: float


@dataclass(frozen=True)
class Scale(Part):
    """Effect: multiply this step's gain of health and of reward. A loss stays as it is."""

    factor: float


@dataclass(frozen=True)
class Remove(Part):
    """Effect: the object goes."""


@dataclass(frozen=True)
class Replace(Part):
    """Effect: the object turns into another kind. This wins over a `Remove` in the same step."""

    kind: str


@dataclass(frozen=True)
class Spawn(Part):
    """Effect: new objects appear, each in one of the places `where`, drawn evenly.

    After a `Use` or an `Enter`, each finds a free cell if there is one. After a `Tick` or an `At`, one that falls on a
    taken cell is dropped, so growth slows as the map fills.
    """

    kind: str
    count: float = 1
    where: Sequence[Place] = ()


@dataclass(frozen=True)
class Succeed(Part):
    """Effect: the agent's episode ends as a success."""


@dataclass(frozen=True)
class Set(Part):
    """Effect: a flag goes on, or with False off. Both in one step undo each other."""

    flag: str
    value: bool = True


@dataclass(frozen=True)
class After(Part):
    """Effect: these effects come to the agent so many ticks later. Nothing shows them coming, and doses add up."""

    ticks: float
    then: Sequence[Effect]


Effect = Health | Reward | Give | Take | Start | Scale | Remove | Replace | Spawn | Succeed | Set | After


@dataclass(frozen=True)
class Rule(Part):
    """On a trigger, when all conditions hold, from tick `since` up to but not in `until`: these effects."""

    name: str
    on: Trigger
    when: Sequence[Condition] = ()
    then: Sequence[Effect] = ()
    cancels: Sequence[str] = ()
    since: float = 0
    until: float | None = None

    @property
    def kinds(self) -> Sequence[str]:
        """The kinds whose use triggers it; none for a rule on ticks."""
        return self.on.kinds if isinstance(self.on, Use | Enter) else ()

    @property
    def window(self) -> tuple[float, float]:
        """The first tick in which it holds, and the first in which it no longer does."""
        until = float("inf") if self.until is None else self.until
        if isinstance(self.on, At):
            return max(self.since, self.on.tick), min(until, self.on.tick + 1)
        return self.since, until

    def holds_at(self, tick: float) -> bool:
        return self.window[0] <= tick < self.window[1]

    def each(self, sort: Any) -> list[Any]:
        """Its effects of this class that come at once."""
        return [effect for effect in self.then if isinstance(effect, sort)]

    @property
    def tests(self) -> list[Test]:
        """The plain tests in its conditions, from left to right, without `Not` and `Or`."""
        return tests_in(self.when)

    @cached_property
    def effects(self) -> list[Effect]:
        """Those that come at once, and those that come later."""
        return [*self.then, *(effect for after in self.each(After) for effect in after.then)]


def signed(condition: Condition) -> tuple[Test | Or, bool]:
    """A condition without its `Not`s, and the truth value that it asks for."""
    wanted = True
    while isinstance(condition, Not):
        condition, wanted = condition.condition, not wanted
    return condition, wanted


def fold(
    condition: Conditions,
    test: Callable[[Test, bool], T],
    all_of: Callable[[Iterable[T]], T],
    any_of: Callable[[Iterable[T]], T],
    negate: Callable[[T], T],
    wanted: bool = True,
) -> T:
    """Reduce a condition to one value, from left to right. Every analysis of conditions is built on this.

    Args:
        condition: A condition, or a list of conditions that must all hold.
        test: Gives the value of a plain test. It also gets the truth value of that test which pushes the whole
            condition toward `wanted`.
        all_of: Combines the values of a list. It gets them lazily, so it can stop early.
        any_of: Combines the values of an `Or`'s options in the same way.
        negate: Gives the value of a `Not` from that of its condition.
        wanted: A truth value of the whole condition.
    """
    if isinstance(condition, (tuple, list)):
        return all_of(fold(each, test, all_of, any_of, negate, wanted) for each in condition)
    if isinstance(condition, Or):
        return any_of(fold(each, test, all_of, any_of, negate, wanted) for each in condition.options)
    if isinstance(condition, Not):
        return negate(fold(condition.condition, test, all_of, any_of, negate, not wanted))
    return test(cast("Test", condition), wanted)


def literals(condition: Conditions, wanted: bool = True) -> list[tuple[Test, bool]]:
    """Each plain test in a condition, with the truth value that pushes the condition toward `wanted`."""

    def joined(parts: Iterable[list[tuple[Test, bool]]]) -> list[tuple[Test, bool]]:
        return list(chain.from_iterable(parts))

    return fold(condition, lambda test, value: [(test, value)], joined, joined, list, wanted)


def tests_in(condition: Conditions) -> list[Test]:
    """The plain tests in a condition, from left to right."""
    return [test for test, _ in literals(condition)]


def substituted(condition: Conditions, change: Callable[[Test], Condition]) -> Any:
    """The same condition, or list of them, with `change(test)` in place of each plain test."""
    rebuild: Callable[..., Any] = fold  # Its result has the shape of its argument, which no type can say.
    return rebuild(condition, lambda test, _: change(test), tuple, lambda options: Or(*options), Not)


def conditions_of(place: Place) -> Sequence[Near | Not]:
    return place if isinstance(place, Sequence) else (place,)
