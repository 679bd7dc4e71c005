"""Rules: their triggers, conditions and effects, and the functions that walk over a condition.

The language takes no callable, so that a world can be compiled, stored as JSON and analysed for its causal graph.

In each step, conditions read the state from before the step. A rule fires if its trigger and conditions hold and no
rule that cancels it fires. The effects of the rules that fire add up, and a gain is then scaled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from types import UnionType
from typing import Any, TypeVar, cast

from berry_gym.language.parts import Const as Const
from berry_gym.language.parts import Part, frozen

T = TypeVar("T")


@dataclass(frozen=True)
class Use(Part):
    """Trigger: an agent takes the "use" action while it stands on an object.

    Args:
        kinds: The name of a `Thing`, or a list of names.
    """

    kinds: Sequence[str]


@dataclass(frozen=True)
class Enter(Part):
    """Trigger: an agent walks into an object, whether or not the object blocks.

    An agent that walks into a blocking object stays where it is, even if a rule removes the object in that step.

    Args:
        kinds: The name of a kind, or a list of names.
    """

    kinds: Sequence[str]


@dataclass(frozen=True)
class Tick(Part):
    """Trigger: every tick, once for each agent.

    A rule that only spawns, with no condition but `Chance` and `Is`, runs once for the whole world instead.
    """


@dataclass(frozen=True)
class At(Part):
    """Trigger: like `Tick`, but in one tick only.

    Args:
        tick: That tick, counted from 0 in each episode.
    """

    tick: float


class _Test(Part):
    """The base of all conditions. It refuses Python's `and`, `or` and `not`, which would silently drop a condition."""

    def __bool__(self) -> bool:
        raise TypeError(
            "`and`, `or` and `not` do not join conditions. List those that must all hold, and use Or() and Not()."
        )


@dataclass(frozen=True)
class Near(_Test):
    """Condition: an object of some kind is close to the rule's object, or to the agent in a rule on ticks.

    Args:
        kind: The name of the kind.
        radius: The greatest Manhattan distance, in cells. The default is the world's `near`, which is also the radius
            that observations report for landmarks. With another radius, no observation has an entry for the
            condition, and the causal graph calls it `within_3_of_water`, for example.
    """

    kind: str
    radius: float | None = None


@dataclass(frozen=True)
class Marked(_Test):
    """Condition: the object that triggered the rule has a mark.

    Args:
        mark: The name of one of the world's marks.
    """

    mark: str


@dataclass(frozen=True)
class Holds(_Test):
    """Condition: the agent holds an item.

    Args:
        item: The name of an item that some rule gives.
    """

    item: str


@dataclass(frozen=True)
class Running(_Test):
    """Condition: one of the agent's timers is running.

    Args:
        timer: The name of a timer that some rule starts.
    """

    timer: str


@dataclass(frozen=True)
class On(_Test):
    """Condition: a flag or a wire of the world is on.

    Args:
        flag: The name of the `Flag` or `Wire`.
    """

    flag: str


@dataclass(frozen=True)
class Is(_Test):
    """Condition: one of the world's choices has this value in the episode.

    Args:
        choice: The name of the `Choice`.
        value: One of its values.
    """

    choice: str
    value: str


@dataclass(frozen=True)
class Matches(_Test):
    """Condition: the value of a choice is the name of the kind of the object that triggered the rule.

    Args:
        choice: The name of the `Choice`.
    """

    choice: str


@dataclass(frozen=True)
class Chance(_Test):
    """Condition: true at random, drawn anew in each tick.

    For a draw that lasts, use a hidden `Mark` (one for each object) or a `Flag` or `Choice` (one for each episode).

    Args:
        probability: The probability that it holds, from 0 to 1.
    """

    probability: float


@dataclass(frozen=True)
class Not(_Test):
    """Condition: another condition does not hold.

    Args:
        condition: The other condition.
    """

    condition: Condition


@dataclass(frozen=True, init=False)
class Or(_Test):
    """Condition: at least one of several options holds.

    Args:
        *listed: The options. A list among them holds if all its conditions do, so `Or([a, b], c)` is (a and b) or c.
        options: More options, as one list.
    """

    options: Sequence[Condition | Sequence[Condition]]

    def __init__(self, *listed: Conditions, options: Sequence[Conditions] = ()) -> None:
        object.__setattr__(self, "options", frozen([*listed, *options]))


Trigger = Use | Enter | Tick | At
Test = Near | Marked | Holds | Running | On | Is | Matches | Chance
"""A plain test: a condition with no other inside it."""
Condition = Test | Not | Or
Conditions = Condition | Sequence["Conditions"]
"""A condition, or a list of conditions that must all hold."""
Place = Near | Not | Sequence[Near | Not]
"""Where an object may be put: conditions on landmarks that must all hold there."""


@dataclass(frozen=True)
class Health(Part):
    """Effect: the agent's health changes. The change is also paid as reward, times the world's `reward_per_health`.

    Args:
        amount: The change, on a scale where full health is 100. A negative amount is harm.
    """

    amount: float


@dataclass(frozen=True)
class Reward(Part):
    """Effect: the agent is paid a reward.

    Args:
        amount: The reward. A negative amount is a cost.
    """

    amount: float


@dataclass(frozen=True)
class Give(Part):
    """Effect: the agent now holds an item. It holds at most one of each.

    Args:
        item: The item's name. An item needs no declaration: a world has those that its rules give.
    """

    item: str


@dataclass(frozen=True)
class Take(Part):
    """Effect: the agent no longer holds an item. With a `Give` of the same item in the same step, nothing changes.

    Args:
        item: The name of an item that some rule gives.
    """

    item: str


@dataclass(frozen=True)
class Start(Part):
    """Effect: one of the agent's timers starts, or starts again.

    Args:
        timer: The timer's name. A timer needs no declaration: a world has those that its rules start.
        ticks: How long it runs from the next tick on, whatever it had left. Of several in a step, the longest counts.
    """

    timer: str
    ticks: float


@dataclass(frozen=True)
class Scale(Part):
    """Effect: the step's gains of health and of reward are multiplied. Losses stay as they are.

    Args:
        factor: The multiplier, 0 or more.
    """

    factor: float


@dataclass(frozen=True)
class Remove(Part):
    """Effect: the object that triggered the rule leaves the map.

    If several agents would remove or replace one object, one of them is chosen at random. For the other agents, no rule
    on that object fires.
    """


@dataclass(frozen=True)
class Replace(Part):
    """Effect: the object that triggered the rule turns into another kind. This wins over a `Remove` in the same step.

    Args:
        kind: The name of the new kind. Observations show from anywhere that one has appeared.
    """

    kind: str


@dataclass(frozen=True)
class Spawn(Part):
    """Effect: new objects appear on the map.

    In a rule on `Use` or `Enter`, also inside an `After`, each object takes a free cell of its place, or of another of
    its places if that one is full. A blocking object avoids agents. The object is dropped only if no cell is free.

    In a rule on `Tick` or `At`, an object is dropped if its random cell is taken, or if 32 tries find no cell of its
    place. Growth therefore slows as the map fills.

    Args:
        kind: The name of their kind.
        count: How many appear.
        where: A list of places, of which each object gets one at random. A place is a `Near` or a `Not(Near(...))`
            of a landmark, or a list of those that must all hold. The default is anywhere.
    """

    kind: str
    count: float = 1
    where: Sequence[Place] = ()


@dataclass(frozen=True)
class Succeed(Part):
    """Effect: the agent's episode terminates, with `info["is_success"]` true."""


@dataclass(frozen=True)
class Set(Part):
    """Effect: a flag goes on or off. If it is set both ways in one step, nothing changes.

    Args:
        flag: The name of a `Flag`.
        value: True for on, False for off.
    """

    flag: str
    value: bool = True


@dataclass(frozen=True)
class After(Part):
    """Effect: other effects reach the agent some ticks later, if it still lives.

    No observation shows them coming. If the rule fires again meanwhile, its effects arrive again too.

    Args:
        ticks: The delay, 1 or more.
        then: The delayed effects. `Remove`, `Replace`, `Scale` and `After` cannot be delayed.
    """

    ticks: float
    then: Sequence[Effect]


Effect = Health | Reward | Give | Take | Start | Scale | Remove | Replace | Spawn | Succeed | Set | After


@dataclass(frozen=True)
class Rule(Part):
    """A causal rule: on a trigger, when all its conditions hold, it has these effects.

    Example:
        Rule("toxic", on=Use("blue"), when=[Near("water")], then=[Health(-20)], cancels="blue_feeds")

    Args:
        name: Its name, unique in the world. It shows in `info["events"]`, and seeds the rule's random draws.
        on: The trigger: `Use`, `Enter`, `Tick` or `At`.
        when: Conditions that must all hold. They read the state from before the step.
        then: The effects.
        cancels: The names of rules that do not fire in a step in which this one does. A cancelled rule cancels
            nothing, so cancelling an exception brings the original rule back.
        since: The first tick in which it can fire.
        until: The first tick in which it no longer can. The default is no end.
    """

    name: str
    on: Trigger
    when: Sequence[Condition] = ()
    then: Sequence[Effect] = ()
    cancels: Sequence[str] = ()
    since: float = 0
    until: float | None = None

    @property
    def kinds(self) -> Sequence[str]:
        """The kinds whose objects trigger the rule. A rule on ticks has none."""
        return self.on.kinds if isinstance(self.on, Use | Enter) else ()

    @property
    def window(self) -> tuple[float, float]:
        """The first tick in which the rule can fire, and the first in which it no longer can."""
        until = float("inf") if self.until is None else self.until
        if isinstance(self.on, At):
            return max(self.since, self.on.tick), min(until, self.on.tick + 1)
        return self.since, until

    def holds_at(self, tick: float) -> bool:
        """Whether this tick is in the rule's `window`."""
        return self.window[0] <= tick < self.window[1]

    def each(self, cls: type | UnionType) -> list[Any]:
        """The rule's immediate effects of this class, or of this union of classes."""
        return [effect for effect in self.then if isinstance(effect, cls)]

    @property
    def tests(self) -> list[Test]:
        """The plain tests in its conditions, from left to right, without `Not` and `Or`."""
        return tests_in(self.when)

    @cached_property
    def effects(self) -> list[Effect]:
        """All the rule's effects: the immediate ones, and then those inside an `After`."""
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
        test: Gives the value of a plain test. Its second argument is the truth value that the test should have for
            the whole condition to be `wanted`. For example, it is False inside one `Not` if `wanted` is True.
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
    """Each plain test in a condition, with the truth value that helps to make the whole condition `wanted`."""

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
    """The conditions of a place, as a list even if it has only one."""
    return place if isinstance(place, Sequence) else (place,)
