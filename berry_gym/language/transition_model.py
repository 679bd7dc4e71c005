"""The transition model: the exact distribution of one step's outcome, from the rules alone, with no map."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from types import UnionType
from typing import Any, NamedTuple

from berry_gym.language import rules as r
from berry_gym.language.network import BayesianNetwork, chance_of, check_cases
from berry_gym.language.network import Facts as Facts
from berry_gym.language.variables import changed_by, read_by, tested_by, turns_on
from berry_gym.language.world import World

REWARD = "the reward"
OBJECT = "the object and the goal"
SURVIVAL = "health and the goal"
"""A query's `about` lists the quantities to compute, its *subjects*. A subject is one of these three, a variable's
name, or the `firing` of a rule."""


def firing(rule: r.Rule) -> str:
    """The subject of a query about whether this rule fires."""
    return f"whether {rule.name!r} fires"


class Act(NamedTuple):
    """What an agent does to an object of some kind: it walks into it (`enters`), or uses it."""

    kind: str
    enters: bool


class Outcome(NamedTuple):
    """The result of one step, as far as a query is about it.

    Attributes:
        reward: The step's reward.
        turns_on: The variables of the items that are given and of the flags that are turned on.
        turns_off: The variables of the items that are taken and of the flags that are turned off.
        starts: The timers that start, each with its ticks.
        consumes: Whether the object is removed or replaced.
        succeeds: Whether the episode ends as a success.
        fired: The rules that fired, of those whose `firing` was asked about.
        health: The change of health, before hunger and the cap. It is 0 unless SURVIVAL was asked about.
    """

    reward: float
    turns_on: frozenset[str]
    turns_off: frozenset[str]
    starts: tuple[tuple[str, int], ...]
    consumes: bool
    succeeds: bool
    fired: frozenset[str]
    health: float = 0.0


class _Totals(NamedTuple):
    """The summed effects of the rules that have fired so far in a step."""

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
    """A world's rules for one agent's step. In its queries, an `act` of None is a step that touches no object.

    Args:
        world: The world.
        ignore: The names of rules to leave out.
        is_shared: Whether several agents play.
    """

    def __init__(self, world: World, ignore: Iterable[str] = (), is_shared: bool = False) -> None:
        self.world = world
        self.is_shared = is_shared
        self.network = BayesianNetwork(world)
        self.held = dict(world.held)
        self.rules = [rule for rule in world.ordered_rules if rule.name not in {*world.ambient, *ignore}]
        acts = (Act(kind, enters=isinstance(rule.on, r.Enter)) for rule in world.rules for kind in rule.kinds)
        self.acts = list(dict.fromkeys(acts))
        self.nears = {tested_by(world, near): near for near in world.find(r.Near)}
        changes = [*(tick for rule in self.rules for tick in rule.window), *(m.until or 0 for m in world.marks)]
        self._changes = sorted(set(changes))
        self._cache: dict[tuple[object, ...], Any] = {}

    def phase(self, tick: float) -> int:
        """A number that is the same for ticks in which the same rules hold."""
        return bisect_right(self._changes, tick)

    def rules_of(self, act: Act | None, tick: float) -> list[r.Rule]:
        """The rules that may fire in a step with this act, or with none."""
        return [rule for rule in self.rules if rule.holds_at(tick) and self.is_triggered(rule, act)]

    @staticmethod
    def is_triggered(rule: r.Rule, act: Act | None) -> bool:
        """Whether a step with this act triggers the rule. Every step triggers a rule on ticks."""
        if not rule.kinds:
            return True
        return act is not None and act.kind in rule.kinds and act.enters == isinstance(rule.on, r.Enter)

    def subject_of(self, effect: r.Effect) -> str:
        """The subject that an effect changes. It is "" for a variable that an intervention holds fixed."""
        if isinstance(effect, r.Health | r.Reward | r.Scale):
            return REWARD
        if isinstance(effect, r.Remove | r.Replace | r.Succeed):
            return OBJECT
        return "" if changed_by(effect) in self.held else changed_by(effect)

    def bears_on(self, effect: r.Effect, about: Collection[str]) -> bool:
        """Whether an effect changes one of these subjects."""
        is_vital = isinstance(effect, r.Health | r.Scale | r.Succeed)
        return self.subject_of(effect) in about or (is_vital and SURVIVAL in about)

    def deciding(self, act: Act | None, tick: float, about: frozenset[str]) -> list[r.Rule]:
        """The rules that change these subjects, and the rules that cancel those."""
        key = "deciding", act, self.phase(tick), about
        if key not in self._cache:
            names: set[str] = set()
            rules = self.rules_of(act, tick)
            for rule in reversed(rules):
                bears = firing(rule) in about or any(self.bears_on(effect, about) for effect in rule.then)
                if bears or not names.isdisjoint(rule.cancels):
                    names.add(rule.name)
            self._cache[key] = [rule for rule in rules if rule.name in names]
        return self._cache[key]

    def reads(self, act: Act | None, tick: float, about: frozenset[str]) -> list[str]:
        """The variables that the `deciding` rules read."""
        key = "reads", act, self.phase(tick), about
        if key not in self._cache:
            self._cache[key] = read_by(self.world, [rule.when for rule in self.deciding(act, tick, about)])
        return list(self._cache[key])

    def nearness_of_agent(self, act: Act | None, tick: float, about: frozenset[str]) -> set[str]:
        """The nearness variables that rules on ticks read. In an `Enter`, the agent's may differ from the object's."""
        conditions = [rule.when for rule in self.deciding(act, tick, about) if not rule.kinds]
        return self.nears.keys() & read_by(self.world, conditions)

    def nearness_of_object(self, act: Act | None, tick: float, about: frozenset[str]) -> set[str]:
        """The nearness variables that the rules on the act's object read."""
        conditions = [rule.when for rule in self.deciding(act, tick, about) if rule.kinds]
        return self.nears.keys() & read_by(self.world, conditions)

    def step(
        self, act: Act | None, facts: Facts, tick: float, about: frozenset[str], due: Sequence[r.Rule] = ()
    ) -> dict[Outcome, float]:
        """The probability of each outcome, given all variables. `due` are the delayed effects that arrive in the step.

        An outcome holds only what the query is `about`, which keeps the distribution small.
        """
        key = "step", act, facts, self.phase(tick), about, *(rule.name for rule in due)
        if key not in self._cache:
            lacks = [mark.name for mark in self.world.marks if not act or act.kind not in mark.on]
            facts = facts.difference(lacks, self.held).union(name for name, value in self.held.items() if value)
            rules = [*self.deciding(act, tick, about), *due]
            cases = {_Totals(): 1.0}
            for place, rule in enumerate(rules):
                holds = chance_of(self.world, rule.when, facts)
                to_come = {later.name for later in rules[place + 1 :]}
                following: dict[_Totals, float] = defaultdict(float)
                for totals, weight in cases.items():
                    fires = 0.0 if rule.name in totals.cancelled else holds
                    for after, chance in ((self._added(totals, rule, about), fires), (totals, 1 - fires)):
                        if chance:
                            following[after._replace(cancelled=after.cancelled & to_come)] += weight * chance
                cases = following
                check_cases(cases)
            found: dict[Outcome, float] = defaultdict(float)
            for totals, weight in cases.items():
                found[self._outcome(totals, about)] += weight
            self._cache[key] = dict(found)
        return self._cache[key]

    def outcomes(
        self, act: Act | None, facts: Facts, tick: float, known: Facts = frozenset(), about: Collection[str] = ()
    ) -> dict[Outcome, float]:
        """As `step`, but summed over the hidden variables that are not `known`. By default it is about everything."""
        key = "outcomes", act, facts, self.phase(tick), known, frozenset(about)
        if key not in self._cache:
            effects = (effect for rule in self.rules for effect in rule.then)
            asked = frozenset(about or {REWARD, *map(self.subject_of, effects)} - {""})
            posterior = self.network.posterior(act and act.kind, facts, tick, self.reads(act, tick, asked), known)
            found: dict[Outcome, float] = defaultdict(float)
            for all_facts, weight in posterior.items():
                for outcome, chance in self.step(act, all_facts, tick, asked).items():
                    found[outcome] += weight * chance
            self._cache[key] = dict(found)
        return self._cache[key]

    def outcome_of(self, fired: Iterable[r.Rule], about: frozenset[str]) -> Outcome:
        """The outcome of a step in which exactly these rules fire."""
        totals = _Totals()
        for rule in fired:
            totals = self._added(totals, rule, about)
        return self._outcome(totals, about)

    def _added(self, totals: _Totals, rule: r.Rule, about: frozenset[str]) -> _Totals:
        effects = [effect for effect in rule.then if self.bears_on(effect, about)]

        def every(cls: type | UnionType) -> list[Any]:
            return [effect for effect in effects if isinstance(effect, cls)]

        switches = every(r.Give | r.Take | r.Set)
        ons = [effect for effect in switches if turns_on(effect)]
        offs = [effect for effect in switches if not turns_on(effect)]
        return _Totals(
            health=round(totals.health + sum(float(effect.amount) for effect in every(r.Health)), 12),
            reward=round(totals.reward + sum(float(effect.amount) for effect in every(r.Reward)), 12),
            scale=totals.scale * math.prod(float(effect.factor) for effect in every(r.Scale)),
            ons=totals.ons.union(map(changed_by, ons)),
            offs=totals.offs.union(map(changed_by, offs)),
            starts=totals.starts.union((effect.timer, int(effect.ticks)) for effect in every(r.Start)),
            consumes=totals.consumes or bool(every(r.Remove | r.Replace)),
            succeeds=totals.succeeds or bool(every(r.Succeed)),
            fired=totals.fired | {rule.name} if firing(rule) in about else totals.fired,
            cancelled=totals.cancelled.union(rule.cancels),
        )

    def _outcome(self, totals: _Totals, about: frozenset[str]) -> Outcome:
        health, reward = (amount * totals.scale if amount > 0 else amount for amount in (totals.health, totals.reward))
        return Outcome(
            reward=round(reward + health * float(self.world.reward_per_health), 12) if REWARD in about else 0.0,
            turns_on=totals.ons - totals.offs,
            turns_off=totals.offs - totals.ons,
            starts=tuple(dict(sorted(totals.starts)).items()),  # Of several starts, the longest counts.
            consumes=totals.consumes,
            succeeds=totals.succeeds,
            fired=totals.fired,
            health=health if SURVIVAL in about else 0.0,
        )
