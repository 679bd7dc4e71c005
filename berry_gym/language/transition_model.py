"""What the rules say will happen in one step: the exact distribution, with no map and no draw."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from berry_gym.language import rules as r
from berry_gym.language.network import BayesianNetwork, chance_of, check_cases
from berry_gym.language.network import Facts as Facts
from berry_gym.language.variables import changed_by, read_by, tested_by
from berry_gym.language.world import World

REWARD = "the reward"
OBJECT = "the object and the goal"
SURVIVAL = "health and the goal"
"""What a step is asked `about` is one of these, the name of a variable, or a `firing`."""


def firing(rule: r.Rule) -> str:
    return f"whether {rule.name!r} fires"


class Act(NamedTuple):
    """Using a kind, or walking into it."""

    kind: str
    enters: bool


class Outcome(NamedTuple):
    reward: float
    turns_on: frozenset[str]
    """The variables of the items that are given and of the flags that are set."""
    turns_off: frozenset[str]
    starts: tuple[tuple[str, int], ...]
    """Timers, with their ticks."""
    consumes: bool
    succeeds: bool
    fired: frozenset[str]
    """Those of the rules whose firing was asked about."""
    health: float = 0.0
    """Its change, before hunger and the cap. It is 0 unless SURVIVAL was asked about."""


class _Sums(NamedTuple):
    """Of the rules that have fired so far in a step."""

    health: float = 0.0
    reward: float = 0.0
    scale: float = 1.0
    ons: frozenset[str] = frozenset()
    offs: frozenset[str] = frozenset()
    starts: frozenset[tuple[str, int]] = frozenset()
    consumes: bool = False
    succeeds: bool = False
    fired: frozenset[str] = frozenset()
    cancelled: frozenset[str] = frozenset()


class TransitionModel:
    def __init__(self, world: World, ignore: Iterable[str] = (), is_shared: bool = False) -> None:
        """`ignore` names rules to read as if they were not there. `is_shared` says that several agents play."""
        self.world = world
        self.is_shared = is_shared
        self.network = BayesianNetwork(world)
        self.held = dict(world.held)
        self.rules = [rule for rule in world.ordered_rules if rule.name not in {*world.ambient, *ignore}]
        self.acts = list(
            dict.fromkeys(Act(k, isinstance(rule.on, r.Enter)) for rule in world.rules for k in rule.kinds)
        )
        self.nears = {tested_by(world, near): near for near in world.find(r.Near)}
        changes = [*(tick for rule in self.rules for tick in rule.window), *(m.until or 0 for m in world.marks)]
        self._changes = sorted(set(changes))
        self._known: dict[tuple[Any, ...], Any] = {}

    def phase(self, tick: float) -> int:
        """A number that is the same for ticks in which the same rules hold."""
        return bisect_right(self._changes, tick)

    def rules_of(self, act: Act | None, tick: float) -> list[r.Rule]:
        """The rules that may fire in a step with this act, or with none."""
        return [rule for rule in self.rules if rule.holds_at(tick) and self.is_triggered(rule, act)]

    @staticmethod
    def is_triggered(rule: r.Rule, act: Act | None) -> bool:
        if not rule.kinds:
            return True
        return act is not None and act.kind in rule.kinds and act.enters == isinstance(rule.on, r.Enter)

    def subject_of(self, effect: r.Effect) -> str:
        """What an effect is about. It is nothing for one on a variable that is held."""
        if isinstance(effect, r.Health | r.Reward | r.Scale):
            return REWARD
        if isinstance(effect, r.Remove | r.Replace | r.Succeed):
            return OBJECT
        return "" if changed_by(effect) in self.held else changed_by(effect)

    def bears_on(self, effect: r.Effect, about: Collection[str]) -> bool:
        is_vital = isinstance(effect, r.Health | r.Scale | r.Succeed)
        return self.subject_of(effect) in about or (is_vital and SURVIVAL in about)

    def deciding(self, act: Act | None, tick: float, about: frozenset[str]) -> list[r.Rule]:
        """The rules that bear on these things, with those that cancel them."""
        key = "deciding", act, self.phase(tick), about
        if key not in self._known:
            names: set[str] = set()
            rules = self.rules_of(act, tick)
            for rule in reversed(rules):
                bears = firing(rule) in about or any(self.bears_on(effect, about) for effect in rule.then)
                if bears or not names.isdisjoint(rule.cancels):
                    names.add(rule.name)
            self._known[key] = [rule for rule in rules if rule.name in names]
        return self._known[key]

    def reads(self, act: Act | None, tick: float, about: frozenset[str]) -> list[str]:
        key = "reads", act, self.phase(tick), about
        if key not in self._known:
            self._known[key] = read_by(self.world, [rule.when for rule in self.deciding(act, tick, about)])
        return list(self._known[key])

    def nearness_of_agent(self, act: Act | None, tick: float, about: frozenset[str]) -> set[str]:
        """The nearnesses that rules on ticks read. In an `Enter`, the agent's need not be the object's."""
        conditions = [rule.when for rule in self.deciding(act, tick, about) if not rule.kinds]
        return self.nears.keys() & read_by(self.world, conditions)

    def nearness_of_object(self, act: Act | None, tick: float, about: frozenset[str]) -> set[str]:
        conditions = [rule.when for rule in self.deciding(act, tick, about) if rule.kinds]
        return self.nears.keys() & read_by(self.world, conditions)

    def step(
        self, act: Act | None, facts: Facts, tick: float, about: frozenset[str], due: Sequence[r.Rule] = ()
    ) -> dict[Outcome, float]:
        """Each outcome's probability, where `facts` tells all. `due` are the arrivals of delayed effects.

        An outcome holds only what it is asked `about`, so that the cases stay few however many rules have a coin.
        """
        key = "step", act, facts, self.phase(tick), about, *(rule.name for rule in due)
        if key not in self._known:
            lacks = [mark.name for mark in self.world.marks if not act or act.kind not in mark.on]
            facts = facts.difference(lacks, self.held).union(name for name, value in self.held.items() if value)
            rules = [*self.deciding(act, tick, about), *due]
            cases = {_Sums(): 1.0}
            for place, rule in enumerate(rules):
                holds = chance_of(self.world, rule.when, facts)
                to_come = {later.name for later in rules[place + 1 :]}
                grown: dict[_Sums, float] = defaultdict(float)
                for sums, weight in cases.items():
                    fires = 0.0 if rule.name in sums.cancelled else holds
                    for after, chance in ((self._added(sums, rule, about), fires), (sums, 1 - fires)):
                        if chance:
                            grown[after._replace(cancelled=after.cancelled & to_come)] += weight * chance
                cases = grown
                check_cases(cases)
            found: dict[Outcome, float] = defaultdict(float)
            for sums, weight in cases.items():
                found[self._outcome(sums, about)] += weight
            self._known[key] = dict(found)
        return self._known[key]

    def outcomes(
        self, act: Act | None, facts: Facts, tick: float, known: Facts = frozenset(), about: Collection[str] = ()
    ) -> dict[Outcome, float]:
        """As `step`, by default about everything. What is hidden is left to its odds, unless it is `known`."""
        key = "outcomes", act, facts, self.phase(tick), known, frozenset(about)
        if key not in self._known:
            effects = (effect for rule in self.rules for effect in rule.then)
            asked = frozenset(about or {REWARD, *map(self.subject_of, effects)} - {""})
            situations = self.network.posterior(act and act.kind, facts, tick, self.reads(act, tick, asked), known)
            found: dict[Outcome, float] = defaultdict(float)
            for situation, weight in situations.items():
                for outcome, chance in self.step(act, situation, tick, asked).items():
                    found[outcome] += weight * chance
            self._known[key] = dict(found)
        return self._known[key]

    def outcome_of(self, fired: Iterable[r.Rule], about: frozenset[str]) -> Outcome:
        """Of a step in which just these rules fire."""
        sums = _Sums()
        for rule in fired:
            sums = self._added(sums, rule, about)
        return self._outcome(sums, about)

    def _added(self, sums: _Sums, rule: r.Rule, about: frozenset[str]) -> _Sums:
        effects = [effect for effect in rule.then if self.bears_on(effect, about)]

        def every(sort: Any) -> list[Any]:
            return [effect for effect in effects if isinstance(effect, sort)]

        ons = [*every(r.Give), *(effect for effect in every(r.Set) if effect.value)]
        offs = [*every(r.Take), *(effect for effect in every(r.Set) if not effect.value)]
        return _Sums(
            health=round(sums.health + sum(float(effect.amount) for effect in every(r.Health)), 12),
            reward=round(sums.reward + sum(float(effect.amount) for effect in every(r.Reward)), 12),
            scale=sums.scale * math.prod(float(effect.factor) for effect in every(r.Scale)),
            ons=sums.ons.union(map(changed_by, ons)),
            offs=sums.offs.union(map(changed_by, offs)),
            starts=sums.starts.union((effect.timer, int(effect.ticks)) for effect in every(r.Start)),
            consumes=sums.consumes or bool(every(r.Remove | r.Replace)),
            succeeds=sums.succeeds or bool(every(r.Succeed)),
            fired=sums.fired | {rule.name} if firing(rule) in about else sums.fired,
            cancelled=sums.cancelled.union(rule.cancels),
        )

    def _outcome(self, sums: _Sums, about: frozenset[str]) -> Outcome:
        health, reward = (amount * sums.scale if amount > 0 else amount for amount in (sums.health, sums.reward))
        return Outcome(
            reward=round(reward + health * float(self.world.reward_per_health), 12) if REWARD in about else 0.0,
            turns_on=sums.ons - sums.offs,
            turns_off=sums.offs - sums.ons,
            starts=tuple(dict(sorted(sums.starts)).items()),  # Of several starts, the longest counts.
            consumes=sums.consumes,
            succeeds=sums.succeeds,
            fired=sums.fired,
            health=health if SURVIVAL in about else 0.0,
        )


def mean_reward(outcomes: dict[Outcome, float]) -> float:
    return sum(outcome.reward * chance for outcome, chance in outcomes.items())
