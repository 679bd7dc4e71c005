"""Refuses a world that cannot be played, naming the part at fault. The kernel checks no bounds, so this must."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from graphlib import CycleError
from types import UnionType

from berry_gym.language import rules as r
from berry_gym.language.analysis import kinds_lost, kinds_made
from berry_gym.language.choices import check_choices, check_value
from berry_gym.language.declarations import Choice, Flag, Kind, Landmark, Mark, Obstacle, Thing, Wire
from berry_gym.language.parts import walk
from berry_gym.language.variables import MAX_TICKS, Range, holding
from berry_gym.language.world import STARTS, Drawn, Rooms, World, WorldError
from berry_gym.validation import number, unknown

LIMITS = {"rules": 256, "kinds": 64, "marks": 16, "items": 32, "timers": 8, "flags": 48}
MAX_PENDING = 16_384
"""The limit on the sum of all delays, in ticks. It is how many delayed effects can be pending for one agent."""
MAX_SIDE = 1024
MAX_RADIUS = 64
_TICK = Range(0, MAX_TICKS, is_whole=True)
_DURATION = Range(1, MAX_TICKS, is_whole=True)
_RADIUS = Range(0, MAX_RADIUS, is_whole=True)
_SIDE = Range(1, MAX_SIDE, is_whole=True)
_BIT = Range(0, 1, is_whole=True)
_PROBABILITY = Range(0, 1)
_AMOUNT = Range(-1e9, 1e9)
_RANGES: dict[type, dict[str, Range]] = {
    World: {
        "width": _SIDE,
        "height": _SIDE,
        "ticks": _DURATION,
        "hunger": Range(0, 100),
        "vision": Range(1, MAX_RADIUS, is_whole=True),
        "near": _RADIUS,
        "warmup": Range(0, 100_000, is_whole=True),
        "reward_per_health": Range(0, 1e9),
    },
    Thing: {"lasts": _DURATION},
    Mark: {"chance": _PROBABILITY, "agreement": _PROBABILITY, "until": _TICK, "tempts": _PROBABILITY},
    Flag: {"chance": _PROBABILITY},
    r.After: {"ticks": _DURATION},
    r.Rule: {"since": _TICK, "until": _TICK},
    r.At: {"tick": _TICK},
    r.Near: {"radius": _RADIUS},
    r.Chance: {"probability": _PROBABILITY},
    r.Health: {"amount": _AMOUNT},
    r.Reward: {"amount": _AMOUNT},
    r.Start: {"ticks": _DURATION},
    r.Scale: {"factor": Range(0, 1e6)},
    r.Spawn: {"count": Range(0, 65_535, is_whole=True)},
}


def check_playable(world: World) -> None:
    """Refuse a world that the kernel cannot play.

    Stored worlds must pass this too, so a new check belongs in `mistakes` unless the kernel needs it.
    """
    check_classes(world)
    _check_names(world)
    check_choices(world)
    _check_numbers(world)
    _check_references(world)
    _check_scopes(world)
    _check_flags(world)
    _check_delays(world)
    _check_marks(world)
    _check_map(world)


def check_classes(world: World) -> None:
    """Refuse a part that is not of the class that its place calls for."""
    _expect("A world", [world], World, "a World")
    _expect("Each kind", world.kinds, Thing | Obstacle | Landmark, "a Thing, Obstacle or Landmark")
    _expect("Each rule", world.rules, r.Rule, "a Rule")
    _expect("Each mark", world.marks, Mark, "a Mark")
    _expect("A layout", [world.layout], Rooms | Drawn | None, "Rooms, Drawn or None")
    _expect("A map", [drawn.text for drawn in world.find(Drawn)], str, "text")
    followed = [mark.follows for mark in world.marks]
    _expect("What a mark follows", followed, r.Near | r.Marked | r.On | None, "Near, Marked or On")
    _expect("Each flag", world.flags, Flag | Wire, "a Flag or a Wire")
    _expect("Each choice", world.choices, Choice, "a Choice")
    for wire in world.find(Wire):
        _expect(f"Each condition of wire {wire.name!r}", wire.tests, r.On | r.Is | r.Chance, "On or Chance, or Is")
    for rule in world.rules:
        _expect(f"The trigger of rule {rule.name!r}", [rule.on], r.Trigger, "Use, Enter, Tick or At")
        conditions = [*rule.when, *rule.tests]
        _expect(f"Each condition of rule {rule.name!r}", conditions, r.Condition, "a condition, such as Near")
        _expect(f"Each effect of rule {rule.name!r}", rule.effects, r.Effect, "an effect, such as Health")
        values = [part.value for part in walk(rule) if isinstance(part, r.Set)]
        _expect(f"The value that rule {rule.name!r} sets", values, bool, "True or False")


def check_is_bool(name: str, value: object) -> None:
    """Refuse an argument of a world's function that is neither True nor False."""
    if not isinstance(value, bool):
        raise WorldError(f"{name} must be True or False, not {value!r}.")


def _check_names(world: World) -> None:
    groups = {group: [part.name for part in getattr(world, group)] for group in ("rules", "kinds", "marks", "flags")}
    groups["flags"] += world.choice_flags
    for group, names in (groups | {"items": list(world.items), "timers": list(world.timers)}).items():
        if len(names) > LIMITS[group]:
            raise WorldError(f"{world.name} has {len(names)} {group}; the limit is {LIMITS[group]}.")
        for name, times in Counter(names).items():
            if not isinstance(name, str) or not name.strip():
                raise WorldError(f"One of the {group} of {world.name} is named {name!r}; give it a name in text.")
            if times > 1:
                raise WorldError(f"Two {group} of {world.name} are named {name!r}; rename one.")


def _check_numbers(world: World) -> None:
    for owner, part in [("", world), *_owned(world)]:
        for field, allowed in _RANGES.get(type(part), {}).items():
            value = getattr(part, field)
            is_optional = getattr(type(part), field, 0) is None
            if value is None and is_optional:
                continue
            place = f"{owner}: {field}" if owner else field
            _check_field(getattr(value, "name", place), value, allowed)  # A `Const` goes by its own name.
    for kind in world.kinds:
        for count in kind.counts:
            _check_field(f"{kind.name}_count", count, Range(0, MAX_SIDE**2, is_whole=True))
        if len(kind.counts) != 2 or kind.counts[0] > kind.counts[1]:
            raise WorldError(f"{kind.name}_count must be a number or (least, most), not {kind.count}.")
    values: dict[str, float] = {}
    for each in world.find(r.Const):
        if values.setdefault(each.name, each) != each:
            raise WorldError(f"Constant {each.name!r} is both {values[each.name]:g} and {each:g}; rename one.")


def _check_references(world: World) -> None:
    kinds = [kind.name for kind in world.kinds]
    for owner, part in _owned(world):
        match part:
            case r.Use(names) | Mark(on=names):
                _expect_known(owner, "kind", names, kinds)
                _expect_known(owner, "Thing (other kinds block, so they are not used or marked)", names, world.things)
            case r.Enter(names):
                _expect_known(owner, "kind", names, kinds)
            case r.Near(name) | r.Replace(name) | r.Spawn(name):
                _expect_known(owner, "kind", [name], kinds)
            case r.Marked(name):
                _expect_known(owner, "mark", [name], [mark.name for mark in world.marks])
            case r.Holds(name) | r.Take(name):
                _expect_known(owner, "item (one that some rule gives)", [name], world.items)
            case r.Running(name):
                _expect_known(owner, "timer (one that some rule starts)", [name], world.timers)
            case r.Is():
                check_value(world, part.choice, part.value, owner)
            case r.Matches(name):
                _expect_known(owner, "choice", [name], [choice.name for choice in world.choices])
            case r.On(name) | r.Set(name):
                _refuse_choice_as_flag(world, owner, part)
                _expect_known(owner, "flag", [name], [flag.name for flag in world.flags])
            case Flag(shows_on=names) | Wire(shows_on=names):
                _expect_known(owner, "kind", names, kinds)
            case r.Rule():
                _expect_known(owner, "rule", part.cancels, [rule.name for rule in world.rules])
        if isinstance(part, r.Spawn | Kind):
            _check_places(world, owner, part)
    hideable = [*world.items, *world.timers]
    _expect_known("hidden", "item or timer (a mark or a flag has a `hidden` of its own)", world.hidden, hideable)
    holdable = {"health": _AMOUNT} | dict.fromkeys(holding(world.items), _BIT)
    holdable |= dict.fromkeys(world.timers, _TICK) | {flag.name: _BIT for flag in world.flags}
    _expect_known("held", "variable", dict(world.held), holdable)
    for name, value in world.held:
        _check_field(name, value, holdable[name])
    if isinstance(world.layout, Rooms):
        obstacles = [kind.name for kind in world.find(Obstacle)]
        _expect_known("Rooms", "Obstacle", [world.layout.wall, world.layout.door], obstacles)
        _expect_known("Rooms", "kind", [*world.layout.before, *world.layout.behind], kinds)


def _refuse_choice_as_flag(world: World, owner: str, part: r.On | r.Set) -> None:
    for choice in world.choices:
        if part.flag in (choice.name, *(f"{choice.name}_{value}" for value in choice.of)):
            if isinstance(part, r.Set):
                raise WorldError(
                    f"{owner} sets the choice {choice.name!r}, which only a reset draws. "
                    "For a variable that rules change, use a Flag."
                )
            raise WorldError(f"{owner}: {choice.name!r} is a choice, so test it with Is({choice.name!r}, value).")


def _check_places(world: World, owner: str, part: r.Spawn | Kind) -> None:
    tests = [r.signed(condition)[0] for place in part.where for condition in r.conditions_of(place)]
    _expect(f"{owner}: each place", tests, r.Near, "Near, Not(Near) or a list of those")
    earlier = world.landmarks
    if isinstance(part, Landmark):
        earlier = earlier[: earlier.index(part.name)]
    named = [test.kind for test in tests if isinstance(test, r.Near)]
    _expect_known(owner, "Landmark (placed before it)", named, earlier)


def _check_scopes(world: World) -> None:
    try:
        ambient = world.ambient
    except CycleError as error:
        raise WorldError(f"These rules cancel each other in a cycle: {' → '.join(error.args[1])}.") from None
    for rule in world.rules:
        for part in walk(rule):
            if not rule.kinds and isinstance(part, r.Marked | r.Matches | r.Remove | r.Replace):
                raise WorldError(f"Rule {rule.name!r} has no object for {type(part).__name__}; put it on Use or Enter.")
        if rule.name not in ambient and (spawners := sorted(ambient.intersection(rule.cancels))):
            raise WorldError(f"Rule {rule.name!r} is about one agent, so it cannot cancel the world's {spawners[0]!r}.")


def _check_flags(world: World) -> None:
    try:
        wires = world.wires
    except CycleError as error:
        raise WorldError(f"These wires follow each other in a cycle: {' → '.join(error.args[1])}.") from None
    for wire in wires:
        if wire.name in world.settable:
            raise WorldError(f"{wire.name!r} is a wire, so no rule can set it. Let it follow a flag, and set that.")
    for flag in world.flags:
        if flag.hidden and flag.shows_on:
            raise WorldError(f"{flag.name!r} is hidden, so it cannot show on anything.")


def _check_delays(world: World) -> None:
    for delay in world.delays:
        if refused := delay.arrival.each(r.Remove | r.Replace | r.Scale | r.After):
            raise WorldError(f"Rule {delay.cause!r}: {type(refused[0]).__name__} cannot be delayed by After.")
    if (pending := sum(delay.ticks for delay in world.delays)) > MAX_PENDING:
        raise WorldError(f"The delays of {world.name} come to {pending:,} ticks; the limit is {MAX_PENDING:,}.")
    if (count := len(world.rules) + len(world.delays)) > LIMITS["rules"]:
        raise WorldError(f"{world.name} has {count} rules and delays; the limit is {LIMITS['rules']}.")


def _check_marks(world: World) -> None:
    """A hidden mark's probability must follow from the present state, or no effect could be computed exactly."""
    fixed = set(world.landmarks) - kinds_made(world.rules) - kinds_lost(world, world.rules)
    lasting = {flag.name for flag in world.find(Flag)} - world.settable
    earlier: dict[str, Mark] = {}
    for mark in world.marks:
        match mark.follows:
            case r.Marked(name) if name not in earlier or not set(mark.on) <= set(earlier[name].on):
                raise WorldError(f"Mark {mark.name!r} follows {name!r}, which must come before it and be on its kinds.")
            case r.Near(name) if mark.hidden and (name not in fixed or mark.until is not None):
                raise WorldError(
                    f"Mark {mark.name!r} is hidden, so it can follow only a landmark that never comes or goes, "
                    "and cannot have `until`."
                )
            case r.On(name) if mark.hidden and name not in lasting:
                raise WorldError(f"Mark {mark.name!r} is hidden, so it can follow only a Flag that no rule sets.")
            case r.On() | r.Marked() if mark.hidden and mark.until is not None:
                raise WorldError(f"Mark {mark.name!r} is hidden, so it cannot have `until`.")
        earlier[mark.name] = mark


def _check_map(world: World) -> None:
    if isinstance(world.layout, Drawn):
        return _check_drawn(world, world.layout)
    width, height = world.size
    room = width * height
    if world.layout:
        if min(width, height) < 6:
            raise WorldError(f"A map of {width}×{height} is too small for two rooms; make each side 6 or more.")
        room = (width - 2) * (height - 2) - max(width, height) + 2
    needed = int(sum(kind.counts[1] for kind in world.kinds))
    if needed >= room:
        raise WorldError(
            f"A map of {width}×{height} is too small for up to {needed} objects and an agent; "
            "raise width and height, or lower the counts."
        )


def _check_drawn(world: World, drawn: Drawn) -> None:
    if not drawn.starts:
        raise WorldError(f"The map has no start; put one of {' '.join(STARTS)} on it.")
    for side in world.size:
        number("Each side of the map", side, *_SIDE, error=WorldError)
    for y, row in enumerate(drawn.rows):
        if len(row) != world.size[0]:
            raise WorldError(f"Row {y + 1} of the map has {len(row)} cells, and row 1 has {world.size[0]}.")
    letters = [kind.letter for kind in world.kinds] + list(STARTS)
    for x, y, char in drawn.cells():
        if letters.count(char) != 1:
            key = ", ".join(f"{kind.letter} {kind.name}" for kind in world.kinds)
            fault = "more than one thing" if char in letters else "nothing"
            raise WorldError(f"{char!r} in row {y + 1}, column {x + 1} of the map stands for {fault}. Kinds: {key}.")


def _check_field(name: str, value: object, allowed: Range) -> None:
    """The kernel can play True as 1, so a stored world may hold it."""
    number(name, int(value) if isinstance(value, bool) else value, *allowed, error=WorldError)


def _expect(owner: str, parts: Iterable[object], cls: type | UnionType, wanted: str) -> None:
    for part in parts:
        if not isinstance(part, cls):
            raise WorldError(f"{owner} must be {wanted}, not {part!r}.")


def _expect_known(owner: str, what: str, names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise WorldError(f"{owner}: {unknown(what, name, choices)}")


def _owned(world: World) -> Iterable[tuple[str, object]]:
    """Every part, with the name of the kind, mark, flag or rule that it is in."""
    for word, group in (("Kind", world.kinds), ("Mark", world.marks), ("Flag", world.flags), ("Rule", world.rules)):
        yield from ((f"{word} {owner.name!r}", part) for owner in group for part in walk(owner))
