"""Turns a world into the arrays that the kernel reads, and into the legend that agents read."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from berry_gym.engine import arrays as a
from berry_gym.engine import rules as r
from berry_gym.engine.legend import ACTIONS, OBSERVATIONS, Legend
from berry_gym.engine.reach import warms_up
from berry_gym.engine.variables import Sort, name_of, tested_by
from berry_gym.engine.world import STARTS, Drawn, Kind, Landmark, Mark, Rooms, Thing, World, WorldError
from berry_gym.spelling import unknown

VOCABULARY = ("kinds", "things", "landmarks", "marks", "items", "timers", "announced")
_TESTS = {"mark": a.MARKED, "item": a.HOLDS, "timer": a.RUNNING}


def make_legend(
    world: World, observation: str = "objects", movement: str = "turn", pad_to: Sequence[World] = ()
) -> Legend:
    """The legend of a world. With `pad_to`, each of those worlds gets the same names in the same order."""
    for what, name, choices in (("observation", observation, OBSERVATIONS), ("movement", movement, tuple(ACTIONS))):
        if name not in choices:
            raise WorldError(unknown(what, name, choices))
    worlds = [vocabulary(each) for each in sorted((*pad_to, world), key=lambda each: str(each.name))]
    names = {group: tuple(dict.fromkeys(name for each in worlds for name in each[group])) for group in VOCABULARY}
    legend = Legend(observation, movement, int(world.vision), int(world.near), **names)
    nodes = [f"{prefix}_{kind}" for kind in legend.kinds for prefix in ("use", "reward")]
    hidden = [mark.name for mark in world.marks if mark.hidden]
    sorts: dict[Sort, Sequence[str]] = {
        "nearness": legend.landmarks,
        "mark": [*legend.marks, *hidden],
        "health": ["health"],
        "item": legend.items,
        "timer": legend.timers,
        "appearance": legend.announced,
    }
    variables = [name_of(sort, subject) for sort, subjects in sorts.items() for subject in subjects]
    for group in (variables + nodes, replace(legend, observation="objects").features, legend.planes):
        for name, times in Counter(group).items():
            if times > 1:
                raise WorldError(f"{name!r} would name two things in {world.name}; rename a kind, mark or timer.")
    return legend


def vocabulary(world: World) -> dict[str, Sequence[str]]:
    return {
        "kinds": [kind.name for kind in world.kinds],
        "things": [kind.name for kind in world.find(Thing)],
        "landmarks": [kind.name for kind in world.find(Landmark)],
        "marks": [mark.name for mark in world.marks if not mark.hidden],
        "items": world.items,
        "timers": world.timers,
        "announced": [effect.kind for effect in world.find(r.Replace)],
    }


def stream(*names: object) -> int:
    """The stream of random numbers that belongs to a name, the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest(), "little", signed=True)


def compile_world(world: World, legend: Legend) -> a.Program:
    """`world` must have passed `check_playable`, and `legend` must hold its names."""
    return _Compiler(world, legend).program()


def diamond(radius: int) -> int:
    """How many cells lie within a radius: so many at the start of `Program.sight`."""
    return 2 * radius * (radius + 1) + 1


def _clock(tick: float | None) -> int:
    return int(a.NEVER if tick is None else min(tick, a.NEVER))


def _index(names: Sequence[str], name: str) -> int:
    return names.index(name) if name in names else -1


def _table(dtype: np.dtype, rows: Sequence[dict[str, Any]]) -> np.ndarray:
    table = np.zeros(len(rows), dtype)
    for field in {field for row in rows for field in row}:
        blank = np.zeros(dtype[field].shape, int)
        table[field] = [row.get(field, blank) for row in rows]
    return table


def _append(table: list[Any], rows: Iterable[Any], name: str) -> dict[str, int]:
    """Add rows to a table, and say where they are."""
    added = list(rows)
    table += added
    return {f"first_{name}": len(table) - len(added), f"last_{name}": len(table)}


class _Compiler:
    def __init__(self, world: World, legend: Legend) -> None:
        self.world = world
        self.legend = legend
        self.variables = legend.table.with_unseen(world)
        self.number = {name: n for n, name in enumerate(legend.kinds, 1)}
        self.conditions: list[dict[str, Any]] = []
        self.places: list[dict[str, Any]] = []
        self.spawns: list[dict[str, Any]] = []
        self.agenda: list[int] = []
        self.anchors = 0
        self.pad = max(legend.vision, legend.near, *map(world.radius, world.find(r.Near)))

    def program(self) -> a.Program:
        world = self.world
        by_name = {kind.name: kind for kind in world.kinds}
        # The legend may name kinds of other worlds. They never appear, but keep their place in observations.
        kinds = [self._kind(by_name.get(name, Kind(name))) for name in ("", *self.legend.kinds)]
        rules = [self._rule(rule) for rule in world.ordered_rules]
        marks = [self._mark(mark) for mark in world.marks]
        return a.Program(
            settings=_table(a.SETTINGS, [self._settings()]),
            kinds=_table(a.KIND, kinds),
            conditions=_table(a.CONDITION, self.conditions),
            places=_table(a.PLACE, self.places),
            spawns=_table(a.SPAWN, self.spawns),
            marks=_table(a.MARK, marks),
            rules=_table(a.RULE, rules),
            agenda=np.array(self.agenda, np.int32),
            sight=self._sight(),
            drawing=_table(a.DRAWING, self._drawing()),
        )

    def _settings(self) -> dict[str, Any]:
        world, legend, layout = self.world, self.legend, self.world.layout
        width, height = world.size
        longest = np.ones(a.SETTINGS["timer_ticks"].shape)
        longest[: len(legend.timers)] = [world.longest(timer) for timer in legend.timers]
        own = [rule for rule in world.rules if rule.name not in world.ambient]
        ambient = (n for n, rule in enumerate(world.ordered_rules) if rule.name in world.ambient)
        return {
            **{name: getattr(world, name) for name in ("hunger", "reward_per_health", "ticks", "warmup")},
            **{name: len(getattr(legend, name)) for name in ("items", "timers", "landmarks", "announced")},
            **(
                {"wall": self.number[layout.wall], "door": self.number[layout.door]}
                if isinstance(layout, Rooms)
                else {}
            ),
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
            "layout": a.OPEN if layout is None else a.ROOMS if isinstance(layout, Rooms) else a.DRAWN,
            "visible_marks": len(legend.marks),
            "agents_spawn": any(isinstance(effect, r.Spawn) for rule in own for effect in rule.then),
            "timer_ticks": longest,
            "health_column": self._column(self.variables.names("health")),
            "timer_column": self._column(self.variables.names("timer")),
            "item_column": self._column(self.variables.names("item")),
            "appearance_column": self._column(self.variables.names("appearance")),
            "heading_column": self._column(["heading_north"]),
            "blocked_column": self._column(["blocked_ahead"]),
            "plane_column": self._column(f"{plane}[{legend.vision},{-legend.vision}]" for plane in legend.planes),
            "anchors": self.anchors,
        }

    def _kind(self, kind: Kind) -> dict[str, Any]:
        layout = self.world.layout
        sides = dict.fromkeys(layout.before, a.BEFORE) if isinstance(layout, Rooms) else {}
        sides |= dict.fromkeys(layout.behind, a.BEHIND) if isinstance(layout, Rooms) else {}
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
        """Of the first of these that observations hold. The sensors write the others of its sort after it."""
        return next((self.legend.columns[name] for name in features if name in self.legend.columns), -1)

    def _triggered(self, trigger: type, kind: str) -> Iterable[int]:
        for n, rule in enumerate(self.world.ordered_rules):
            on_ticks = isinstance(rule.on, r.Tick | r.At) and rule.name not in self.world.ambient
            if on_ticks or (isinstance(rule.on, trigger) and kind in rule.kinds):
                yield n

    def _condition(self, condition: r.Condition, coin: int = 0) -> dict[str, Any]:
        plain, wanted = r.signed(condition)
        row: dict[str, Any]
        match plain:
            case r.Near(kind):
                row = {"test": a.NEAR, "subject": self.number[kind], "cells": diamond(self.world.radius(plain))}
            case r.Marked() | r.Holds() | r.Running():
                variable = self.variables[tested_by(self.world, plain)]
                row = {"test": _TESTS[variable.sort], "subject": variable.slot}
            case r.Chance(probability):
                row = {"test": a.CHANCE, "probability": probability, "stream": coin}
        return row | {"wanted": wanted}

    def _place(self, place: r.Place) -> dict[str, Any]:
        rows = [self._condition(condition) for condition in r.conditions_of(place)]
        anchor = next(({"anchor": row["subject"], "cells": row["cells"]} for row in rows if row["wanted"]), {})
        return anchor | _append(self.conditions, rows, "condition")

    def _mark(self, mark: Mark) -> dict[str, Any]:
        on = np.zeros(a.MARK["on"].shape)
        on[[self.number[kind] for kind in mark.on]] = 1
        led = [] if mark.follows is None else [self._condition(mark.follows)]
        follows = _append(self.conditions, led, "condition")
        return {
            "stream": stream("mark", mark.name),
            "chance": mark.chance,
            "agreement": mark.agreement,
            "bit": self.variables[mark.name].slot,
            "follows": follows["first_condition"] if led else -1,
            "until": _clock(mark.until),
            "on": on,
        }

    def _rule(self, rule: r.Rule) -> dict[str, Any]:
        def every(sort: type) -> list[Any]:
            return [effect for effect in rule.then if isinstance(effect, sort)]

        cancellers = sum(1 << n for n, other in enumerate(self.world.ordered_rules) if rule.name in other.cancels)
        starts = np.zeros(a.RULE["starts"].shape)
        for start in sorted(every(r.Start), key=lambda start: start.ticks):
            starts[self.legend.timers.index(start.timer)] = start.ticks
        conditions, coins = [], 0
        for condition in rule.when:  # only coins are counted, so a new condition of another sort moves no draw
            conditions.append(self._condition(condition, stream("chance", rule.name, coins)))
            coins += conditions[-1]["test"] == a.CHANCE
        spawns = [
            {"stream": stream("spawn", rule.name, n), "kind": self.number[spawn.kind], "count": spawn.count}
            | _append(self.places, map(self._place, spawn.where), "place")
            for n, spawn in enumerate(every(r.Spawn))
        ]
        return {
            "stream": stream("rule", rule.name),
            "health": sum(effect.amount for effect in every(r.Health)),
            "reward": sum(effect.amount for effect in every(r.Reward)),
            "scale": math.prod(effect.factor for effect in every(r.Scale)),
            "gives": sum({1 << self.legend.items.index(effect.item) for effect in every(r.Give)}),
            "takes": sum({1 << self.legend.items.index(effect.item) for effect in every(r.Take)}),
            "cancellers": np.frombuffer(cancellers.to_bytes(8 * a.RULE_WORDS, "little"), "<i8"),
            "since": -a.NEVER if warms_up(self.world, rule) else _clock(rule.window[0]),
            "until": _clock(rule.window[1]),
            "becomes": self.number[every(r.Replace)[0].kind] if every(r.Replace) else 0 if every(r.Remove) else a.KEEP,
            "succeeds": bool(every(r.Succeed)),
            "on_object": bool(rule.kinds),
            "starts": starts,
            **_append(self.conditions, conditions, "condition"),
            **_append(self.spawns, spawns, "spawn"),
        }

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

    def _landmarks_first(self) -> list[Kind]:
        """The order in which kinds are put on a map, since places and marks may depend on landmarks."""
        return sorted(self.world.kinds, key=lambda kind: not isinstance(kind, Landmark))

    def _drawing(self) -> list[dict[str, Any]]:
        if not isinstance(self.world.layout, Drawn):
            return []
        cells = self.world.layout.cells()
        kinds = self._landmarks_first()
        return [
            *({"x": x, "y": y, "kind": self.number[k.name]} for k in kinds for x, y, char in cells if char == k.letter),
            *({"x": x, "y": y, "heading": STARTS.index(char)} for x, y, char in cells if char in STARTS),
        ]
