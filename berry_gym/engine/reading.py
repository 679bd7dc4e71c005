"""What the rules say will happen when an object is used: the exact distribution, with no map and no draw.

A situation is given as `facts`: the names of the variables that are true in it.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from berry_gym.engine import rules as r
from berry_gym.engine.variables import tested_by
from berry_gym.engine.world import Mark, World

Facts = frozenset[str]


class Act(NamedTuple):
    """Using a kind, or walking into it."""

    kind: str
    enters: bool


class Outcome(NamedTuple):
    reward: float
    gives: frozenset[str]
    takes: frozenset[str]
    starts: tuple[tuple[str, int], ...]
    """Timers, with their ticks."""
    consumes: bool
    succeeds: bool


class Reading:
    def __init__(self, world: World, ignore: Iterable[str] = ()) -> None:
        """`ignore` names rules to read as if they were not there."""
        self.world = world
        self.rules = [rule for rule in world.ordered_rules if rule.name not in {*world.ambient, *ignore}]
        self.acts = list(
            dict.fromkeys(Act(k, isinstance(rule.on, r.Enter)) for rule in world.rules for k in rule.kinds)
        )
        self.nears = {tested_by(world, near): near for near in world.find(r.Near)}
        changes = [*(tick for rule in self.rules for tick in rule.window), *(m.until or 0 for m in world.marks)]
        self._changes = sorted(set(changes))
        self._known: dict[tuple[Any, ...], dict[Outcome, float]] = {}

    def phase(self, tick: float) -> int:
        """A number that is the same for ticks in which the same rules hold."""
        return bisect_right(self._changes, tick)

    def rules_of(self, act: Act | None, tick: float) -> list[r.Rule]:
        """The rules that may fire in a step with this act, or with none."""
        return [
            rule
            for rule in self.rules
            if rule.holds_at(tick)
            and (not rule.kinds or (act and act.kind in rule.kinds and act.enters == isinstance(rule.on, r.Enter)))
        ]

    def hidden_marks(self, act: Act | None) -> list[Mark]:
        return [mark for mark in self.world.marks if mark.hidden and act and act.kind in mark.on]

    def chance_of(self, mark: Mark, facts: Facts, tick: float) -> float:
        if mark.follows is not None and (mark.until is None or tick < mark.until):
            return mark.agreement if tested_by(self.world, mark.follows) in facts else 1 - mark.agreement
        return mark.chance

    def outcomes(self, act: Act | None, facts: Facts, tick: float, known: Facts = frozenset()) -> dict[Outcome, float]:
        """Each outcome's probability. A hidden mark is left to chance unless it is `known`: then `facts` tells."""
        key = act, facts, self.phase(tick), known
        if key not in self._known:
            found: dict[Outcome, float] = defaultdict(float)
            marks = [mark for mark in self.hidden_marks(act) if mark.name not in known]
            seen = facts - {mark.name for mark in marks}
            for has in product((False, True), repeat=len(marks)):
                chances = [self.chance_of(mark, seen, tick) for mark in marks]
                weight = math.prod(p if yes else 1 - p for p, yes in zip(chances, has, strict=True))
                every = seen | {mark.name for mark, yes in zip(marks, has, strict=True) if yes}
                for fired, chance in self._firings(self.rules_of(act, tick), every):
                    if weight * chance:
                        found[self._sum(fired)] += weight * chance
            self._known[key] = dict(found)
        return self._known[key]

    def _firings(self, rules: list[r.Rule], facts: Facts) -> list[tuple[list[r.Rule], float]]:
        branches: list[tuple[list[r.Rule], float]] = [([], 1.0)]
        for rule in rules:
            holds = math.prod(self._holds(condition, facts) for condition in rule.when)
            grown = []
            for fired, chance in branches:
                fires = 0 if any(rule.name in other.cancels for other in fired) else holds
                grown += [([*fired, rule], chance * fires), (fired, chance * (1 - fires))]
            branches = [branch for branch in grown if branch[1]]
        return branches

    def _holds(self, condition: r.Condition, facts: Facts) -> float:
        plain, wanted = r.signed(condition)
        chance = plain.probability if isinstance(plain, r.Chance) else float(tested_by(self.world, plain) in facts)
        return chance if wanted else 1 - chance

    def _sum(self, fired: list[r.Rule]) -> Outcome:
        def every(sort: Any) -> list[Any]:
            return [effect for rule in fired for effect in rule.then if isinstance(effect, sort)]

        scale = math.prod(effect.factor for effect in every(r.Scale))
        health, reward = (sum(effect.amount for effect in every(sort)) for sort in (r.Health, r.Reward))
        health, reward = (amount * scale if amount > 0 else amount for amount in (health, reward))
        gives, takes = (frozenset(effect.item for effect in every(sort)) for sort in (r.Give, r.Take))
        starts = dict(sorted((effect.timer, int(effect.ticks)) for effect in every(r.Start)))
        return Outcome(
            reward=round(reward + health * self.world.reward_per_health, 12),
            gives=gives - takes,
            takes=takes - gives,
            starts=tuple(starts.items()),
            consumes=bool(every(r.Remove | r.Replace)),
            succeeds=bool(every(r.Succeed)),
        )
