"""Compiles a world into the arrays that the kernel reads."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine.legend import OBSERVATIONS, Legend
from berry_gym.language import rules as r
from berry_gym.language.analysis import warms_up
from berry_gym.language.choices import Draw, check_value
from berry_gym.language.declarations import Choice, Flag, Kind, Landmark, Mark
from berry_gym.language.splits import draws_of
from berry_gym.language.variables import changed_by, tested_by
from berry_gym.language.world import STARTS, Delay, Drawn, Rooms, World

_TESTS = {"mark": a.MARKED, "item": a.HOLDS, "timer": a.RUNNING, "flag": a.ON}
T = TypeVar("T")
Row = dict[str, object]
"""A record of one of the program's tables. The fields that it lacks are 0."""


def stream(*names: object) -> int:
    """The stream of random numbers that belongs to a name, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest(), "little", signed=True)


def compile_world(world: World, legend: Legend) -> a.Program:
    """The kernel's arrays for a world. It must have passed `check_playable`, and `legend` must hold its names."""
    return _Compiler(world, legend).program()


def diamond(radius: int) -> int:
    """The number of cells within a Manhattan radius. They come first in `Program.sight`."""
    return 2 * radius * (radius + 1) + 1


def packed(world: World, values: Draw) -> tuple[int, int]:
    """Encode some choices' values in a draw's number. Returns the mask of their bits, and the values of those bits."""
    for name, value in values.items():
        check_value(world, name, value)
    given = [(choice, shift, mask) for choice, shift, mask in _bit_fields(world) if choice.name in values]
    bits = sum(mask << shift for _, shift, mask in given)
    return bits, sum(choice.of.index(values[choice.name]) << shift for choice, shift, _ in given)


def unpacked(world: World, draw: int) -> dict[str, str]:
    """The value of each choice, from the kernel's number for a draw."""
    return {choice.name: choice.of[draw >> shift & mask] for choice, shift, mask in _bit_fields(world)}


def _bit_fields(world: World) -> Iterator[tuple[Choice, int, int]]:
    """Each choice, with the shift and then the mask that give the number of its value."""
    shift = 0
    for choice in world.choices:
        width = (len(choice.of) - 1).bit_length()
        yield choice, shift, (1 << width) - 1
        shift += width


def _clock(tick: float | None) -> int:
    return int(a.NEVER if tick is None else min(tick, a.NEVER))


def _index(names: Sequence[str], name: str) -> int:
    return names.index(name) if name in names else -1


def _table(dtype: np.dtype, rows: Sequence[Row]) -> np.ndarray:
    table = np.zeros(len(rows), dtype)
    for field in {field for row in rows for field in row}:
        blank = np.zeros(dtype[field].shape, int)
        table[field] = [row.get(field, blank) for row in rows]
    return table


def _append(table: list[T], rows: Iterable[T], name: str) -> Row:
    """Add rows to a table. Returns their range, as the fields `first_<name>` and `last_<name>`."""
    added = list(rows)
    table += added
    return {f"first_{name}": len(table) - len(added), f"last_{name}": len(table)}


class _Compiler:
    """Builds one `Program`. A method named for a part returns that part's row, and adds the rows that it points to."""

    def __init__(self, world: World, legend: Legend) -> None:
        self.world = world
        self.legend = legend
        self.variables = legend.table.with_unseen(world)
        self.number = {name: n for n, name in enumerate(legend.kinds, 1)}
        self.conditions: list[Row] = []
        self.places: list[Row] = []
        self.spawns: list[Row] = []
        self.agenda: list[int] = []
        self.anchors = 0
        self.pending = 0
        self.held = dict(world.held)
        self.pad = max(legend.vision, legend.near, *map(world.radius, world.find(r.Near)))

    def program(self) -> a.Program:
        world = self.world
        by_name = {kind.name: kind for kind in world.kinds}
        # The legend may name kinds of other worlds. They never appear, but keep their place in observations.
        kinds = [self._kind(by_name.get(name, Kind(name))) for name in ("", *self.legend.kinds)]
        rules = [self._rule(rule, cause=rule) for rule in world.ordered_rules]
        rules += [self._arrival(delay) for delay in world.delays]
        flags = self._flags()
        marks = [self._mark(mark) for mark in world.marks]
        sight = self._sight()
        return a.Program(
            settings=_table(a.SETTINGS, [self._settings()]),
            kinds=_table(a.KIND, kinds),
            conditions=_table(a.CONDITION, self.conditions),
            places=_table(a.PLACE, self.places),
            spawns=_table(a.SPAWN, self.spawns),
            marks=_table(a.MARK, marks),
            flags=_table(a.FLAG, flags),
            rules=_table(a.RULE, rules),
            agenda=np.array(self.agenda, np.uint32),
            sight=sight,
            positions=self._positions(sight[0]),
            drawing=_table(a.DRAWING, self._drawing()),
        )

    def _settings(self) -> Row:
        world, legend = self.world, self.legend
        width, height = world.size
        longest = np.ones(a.SETTINGS["timer_ticks"].shape)
        longest[: len(legend.timers)] = [world.longest(timer) for timer in legend.timers]
        own = [rule for rule in world.rules if rule.name not in world.ambient]
        ambient = (n for n, rule in enumerate(world.ordered_rules) if rule.name in world.ambient)
        return {
            **{name: getattr(world, name) for name in ("hunger", "reward_per_health", "ticks", "warmup")},
            **{name: len(getattr(legend, name)) for name in ("landmarks", "announced")},
            **{f"visible_{name}": len(getattr(legend, name)) for name in ("items", "timers", "flags", "marks")},
            **self._interventions(),
            "timers": len(self.variables.of("timer")),
            "first_delay": len(world.rules),
            "pending": self.pending,
            **self._rooms(),
            **self._draws(),
            **_append(self.agenda, ambient, "ambient"),
            **_append(self.agenda, (self.number[kind.name] for kind in self._landmarks_first()), "placed"),
            "width": width,
            "height": height,
            "pad": self.pad,
            "stride": width + self.pad,  # one row's right margin is the next one's left
            "vision": legend.vision,
            "near": diamond(legend.near),
            "compass": legend.movement == "compass",
            "observation": OBSERVATIONS.index(legend.observation),
            "agents_spawn": any(isinstance(effect, r.Spawn) for rule in own for effect in rule.effects),
            "timer_ticks": longest,
            "health_column": self._column(self.variables.names("health")),
            "timer_column": self._column(legend.timers),
            "item_column": self._column(legend.table.names("item")),
            "appearance_column": self._column(self.variables.names("appearance")),
            "flag_column": self._column(legend.flags),
            "heading_column": self._column(["heading_north"]),
            "blocked_column": self._column(["blocked_ahead"]),
            "plane_column": self._column(f"{plane}[{legend.vision},{-legend.vision}]" for plane in legend.planes),
            "anchors": self.anchors,
        }

    def _rooms(self) -> Row:
        layout = self.world.layout
        if isinstance(layout, Rooms):
            return {"has_rooms": True, "wall": self.number[layout.wall], "door": self.number[layout.door]}
        return {}

    def _draws(self) -> Row:
        world = self.world
        draws = draws_of(world) @ np.array([1 << shift for _, shift, _ in _bit_fields(world)], int)
        bits, values = packed(world, dict(world.chosen) if world.choices else {})
        return _append(self.agenda, draws.tolist(), "draw") | {"chosen_bits": bits, "chosen_values": values}

    def _interventions(self) -> Row:
        items = [item.name for item in self.variables.of("item") if item.name in self.held]
        timers = np.full(a.SETTINGS["held_timers"].shape, -1)
        for timer in self.variables.of("timer"):
            timers[timer.slot] = self.held.get(timer.name, -1)
        return {
            "holds": bool(self.held),
            "held_health": self.held.get("health", 0),
            "held_items": self._bits(items),
            "held_item_values": self._bits(name for name in items if self.held[name]),
            "held_timers": timers,
        }

    def _bits(self, names: Iterable[str]) -> int:
        return sum({1 << self.variables[name].slot for name in names})

    def _flags(self) -> list[Row]:
        """A flag or wire that an intervention holds is compiled as a flag that starts so, and that nothing sets."""
        drawn = {flag.name: flag.chance for flag in self.world.flags if isinstance(flag, Flag)}
        drawn |= {flag.name: self.held[flag.name] for flag in self.world.flags if flag.name in self.held}
        rows: list[Row] = []
        for name, chance in drawn.items():
            rows.append({"bit": self.variables[name].slot, "chance": chance, "stream": stream("flag", name)})
        for wire in self.world.wires:
            if wire.name not in drawn:
                condition = self._chain(wire.when, "wire", wire.name)
                rows.append({"bit": self.variables[wire.name].slot, "is_wire": True, "condition": condition})
        for choice in self.world.choices:
            for flag, value in choice.flags.items():
                condition = self._chain(r.Is(choice.name, value))
                rows.append({"bit": self.variables[flag].slot, "is_wire": True, "condition": condition})
        return rows

    def _kind(self, kind: Kind) -> Row:
        layout = self.world.layout
        sides = {}
        if isinstance(layout, Rooms):
            sides = dict.fromkeys(layout.before, a.BEFORE) | dict.fromkeys(layout.behind, a.BEHIND)
        first_anchor = self.anchors
        if kind.name in self.legend.landmarks:
            most = layout.text.count(kind.letter) if isinstance(layout, Drawn) else kind.counts[1]
            self.anchors += 1 + 2 * int(most)
        return {
            "stream": stream("kind", kind.name),
            "blocks": bool(kind.name) and kind.name not in self.legend.things,
            "lasts": _clock(getattr(kind, "lasts", None)),
            "least": kind.counts[0],
            "most": kind.counts[1],
            "side": sides.get(kind.name, a.EITHER),
            "first_anchor": first_anchor,
            "column": self._column([f"{kind.name}_seen", f"{kind.name}_distance"]),
            "nearness_column": self._column(near.feature(kind.name) for near in self.variables.of("nearness")),
            "mark_column": self._column(mark.feature(kind.name) for mark in self.variables.of("mark")),
            "landmark": _index(self.legend.landmarks, kind.name),
            "landmark_bit": np.int64(1) << _index(self.legend.landmarks, kind.name),  # numpy's 1 << -1 is 0
            "announced": _index(self.legend.announced, kind.name),
            **_append(self.places, map(self._place, kind.where), "place"),
            **_append(self.agenda, self._triggered(r.Use, kind.name), "use"),
            **_append(self.agenda, self._triggered(r.Enter, kind.name), "enter"),
        }

    def _column(self, features: Iterable[str]) -> int:
        """The column of the first of these features that observations have, or 0 if they have none."""
        return next((self.legend.columns[name] for name in features if name in self.legend.columns), 0)

    def _triggered(self, trigger: type, kind: str) -> Iterable[int]:
        """The indices of the rules to try in a step with this trigger on this kind, those on ticks included."""
        for n, rule in enumerate(self.world.ordered_rules):
            on_ticks = isinstance(rule.on, r.Tick | r.At) and rule.name not in self.world.ambient
            if on_ticks or (isinstance(rule.on, trigger) and kind in rule.kinds):
                yield n

    def _chain(self, conditions: r.Conditions, *owner: str) -> int:
        """Add a condition's tests to the table, each with where to jump next. Returns where to begin."""
        # Only each `Chance` is counted, so adding a condition of another sort changes no random draw.
        chances = sum(isinstance(test, r.Chance) for test in r.tests_in(conditions))
        streams = [stream(*owner, n) for n in range(chances)]

        def jump(condition: r.Conditions, if_true: int, if_false: int) -> int:
            """Compile from right to left, since each test needs the index of the next. `fold` goes the other way."""
            match condition:
                case Sequence():
                    for each in reversed(condition):
                        if_true = jump(each, if_true, if_false)
                    return if_true
                case r.Or(options):
                    for each in reversed(options):
                        if_false = jump(each, if_true, if_false)
                    return if_false
                case r.Not(inner):
                    return jump(inner, if_false, if_true)
                case r.Matches(name):
                    (choice,) = (each for each in self.world.choices if each.name == name)
                    kinds = (kind for kind in choice.of if kind in self.number)
                    return jump(r.Or(*([r.Is(name, kind), r.Near(kind, 0)] for kind in kinds)), if_true, if_false)
            row = self._test(condition) | {"if_true": if_true, "if_false": if_false}
            if isinstance(condition, r.Chance):
                row["stream"] = streams.pop()
            self.conditions.append(row)
            return len(self.conditions) - 1

        return jump(conditions, a.PASSED, a.FAILED)

    def _test(self, test: r.Condition) -> Row:
        match test:
            case r.Near(kind):
                return {"test": a.NEAR, "subject": self.number[kind], "cells": diamond(self.world.radius(test))}
            case r.Chance(probability):
                return {"test": a.CHANCE, "probability": probability}
            case r.Is(choice, value):
                bits, values = packed(self.world, {choice: value})
                return {"test": a.IS, "subject": bits, "wanted": values}
        variable = self.variables[tested_by(self.world, test)]
        return {"test": _TESTS[variable.sort], "subject": variable.slot}

    def _place(self, place: r.Place) -> Row:
        rows = [self._test(near) | {"wanted": wanted} for near, wanted in map(r.signed, r.conditions_of(place))]
        anchor: Row = next(({"anchor": row["subject"], "cells": row["cells"]} for row in rows if row["wanted"]), {})
        return anchor | _append(self.conditions, rows, "condition")

    def _mark(self, mark: Mark) -> Row:
        on = np.zeros(a.MARK["on"].shape)
        on[[self.number[kind] for kind in mark.on]] = 1
        return {
            "stream": stream("mark", mark.name),
            "chance": mark.chance,
            "agreement": mark.agreement,
            "bit": self.variables[mark.name].slot,
            "follows": -1 if mark.follows is None else self._chain(mark.follows),
            "until": _clock(mark.until),
            "on": on,
        }

    def _arrival(self, delay: Delay) -> Row:
        cause = [rule.name for rule in self.world.ordered_rules].index(delay.cause)
        self.pending += delay.ticks
        return self._rule(delay.arrival, self.world.ordered_rules[cause]) | {
            "cause": cause,
            "delay": delay.ticks,
            "first_pending": self.pending - delay.ticks,
        }

    def _rule(self, rule: r.Rule, cause: r.Rule) -> Row:
        """`cause` is the rule itself or, for the arrival of a delay, the rule that holds the `After`."""
        every = rule.each
        finds_room = bool(cause.kinds) and self.world.spawns_find_room
        free = [effect for effect in every(r.Set) if effect.flag not in self.held]
        cancellers = sum(1 << n for n, other in enumerate(self.world.ordered_rules) if rule.name in other.cancels)
        starts = np.zeros(a.RULE["starts"].shape)
        for start in sorted(every(r.Start), key=lambda start: start.ticks):
            starts[self.variables[start.timer].slot] = start.ticks
        spawns: list[Row] = [
            {
                "stream": stream("spawn", rule.name, n),
                "kind": self.number[spawn.kind],
                "count": spawn.count,
                "finds_room": finds_room,
                **_append(self.places, map(self._place, spawn.where), "place"),
            }
            for n, spawn in enumerate(every(r.Spawn))
        ]
        return {
            "stream": stream("rule", rule.name),
            "health": sum(effect.amount for effect in every(r.Health)),
            "reward": sum(effect.amount for effect in every(r.Reward)),
            "scale": math.prod(effect.factor for effect in every(r.Scale)),
            "gives": self._bits(map(changed_by, every(r.Give))),
            "takes": self._bits(map(changed_by, every(r.Take))),
            "sets": self._bits(effect.flag for effect in free if effect.value),
            "clears": self._bits(effect.flag for effect in free if not effect.value),
            "cancellers": np.frombuffer(cancellers.to_bytes(8 * a.RULE_WORDS, "little"), "<i8"),
            "since": -a.NEVER if warms_up(self.world, rule) else _clock(rule.window[0]),
            "until": _clock(rule.window[1]),
            "becomes": self._becomes(rule),
            "succeeds": bool(every(r.Succeed)),
            "on_object": bool(rule.kinds),
            "starts": starts,
            "condition": self._chain(rule.when, "chance", rule.name),
            **_append(self.spawns, spawns, "spawn"),
        }

    def _becomes(self, rule: r.Rule) -> int:
        """The kind that the rule leaves in its object's cell."""
        if replacements := rule.each(r.Replace):
            return self.number[replacements[0].kind]
        return 0 if rule.each(r.Remove) else a.KEEP

    def _sight(self) -> np.ndarray:
        span = range(-self.pad, self.pad + 1)
        order = sorted((abs(f) + abs(s), -f, s) for f in span for s in span if abs(f) + abs(s) <= self.pad)
        _, back, sideways = np.array(order).T
        stride = self.world.size[0] + self.pad
        sight = np.zeros((4, len(order)), a.SIGHT)
        sight["forward"], sight["sideways"] = -back, sideways
        steps = (-stride, 1, stride, -1)
        sight["offset"] = [-back * steps[heading] + sideways * steps[(heading + 1) % 4] for heading in range(4)]
        return sight

    def _positions(self, sight: np.ndarray) -> np.ndarray:
        forward, sideways, scale = sight["forward"], sight["sideways"], 1 / self.legend.vision
        is_seen, is_here = np.ones(len(sight)), (forward == 0) & (sideways == 0)
        entries = is_seen, is_here, forward * scale, sideways * scale, np.sign(forward), np.sign(sideways)
        return np.stack(entries, axis=1, dtype=np.float32)

    def _landmarks_first(self) -> list[Kind]:
        """The order in which kinds are put on a map, since places and marks may depend on landmarks."""
        return sorted(self.world.kinds, key=lambda kind: not isinstance(kind, Landmark))

    def _drawing(self) -> list[Row]:
        if not isinstance(self.world.layout, Drawn):
            return []
        cells = self.world.layout.cells()
        rows: list[Row] = []
        for kind in self._landmarks_first():
            rows += [{"x": x, "y": y, "kind": self.number[kind.name]} for x, y, char in cells if char == kind.letter]
        rows += [{"x": x, "y": y, "heading": STARTS.index(char)} for x, y, char in cells if char in STARTS]
        return rows
