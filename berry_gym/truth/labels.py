"""The right answers of a probe: whether a use is good in a context. A label is exact, or says why it is undecided."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

import networkx as nx
import numpy as np

from berry_gym.language import rules as r
from berry_gym.language.network import NoExactAnswer
from berry_gym.language.transition_model import OBJECT, REWARD, Act, Facts, TransitionModel, firing
from berry_gym.language.variables import changed_by, read_by, tested_by, turns_on
from berry_gym.language.world import Thing, World
from berry_gym.truth.contexts import state_variables, support_at
from berry_gym.truth.effects import flags_with_evidence
from berry_gym.truth.markov_chain import DEATH, TOTAL_HEALTH, TOTAL_REWARD, MarkovChain
from berry_gym.truth.mechanisms import children_through_map

TICKS = 10
"""A probe's object counts as left if it is not used in this many ticks."""
HEALTH = 80
"""The agent's health at the start of a probe."""
LONGEST_WAIT = 2000
"""Ticks after the longest delay for which a use's later rewards count."""
Assignment = tuple[str, bool]
"""A variable and a value."""


class Label(NamedTuple):
    reward: float
    """What the use adds: in its step, and afterwards if the agent only waits. NaN where that is not one number."""
    is_good: bool
    why_undecided: str = ""
    """Why the rules do not decide whether the use is good. It is empty if they do."""

    @property
    def is_scorable(self) -> bool:
        return not self.why_undecided and self.reward != 0


def ticks_left(world: World, timer: str) -> int:
    """The ticks that a timer has left if it runs at the start of a probe."""
    return max(TICKS, world.longest(timer) // 2)


class Labeller:
    """Labels the uses of one world, under the rules of one tick, on a map where nothing spawns or expires."""

    def __init__(self, dynamics: TransitionModel, tick: int) -> None:
        world = dynamics.world
        self.dynamics = dynamics
        self.tick = tick
        self.support = support_at(dynamics, tick)
        self._helpful = _helpful_values(dynamics)
        self._latent = dynamics.network.hidden.intersection(state_variables(world))
        """The hidden items, timers and flags. Unlike a hidden mark, an agent can infer them from earlier steps."""
        later = [*(rule for rule in dynamics.rules if not rule.kinds), *(delay.arrival for delay in world.delays)]
        self._pays_later = any(rule.each(r.Health | r.Reward) for rule in later)
        longest = max((delay.ticks for delay in world.delays), default=0) + LONGEST_WAIT
        self._waits = min(int(world.ticks) - tick - 1, longest) if self._pays_later else 0
        static = replace(
            world,
            rules=[replace(rule, until=0) if rule.name in world.ambient else rule for rule in world.rules],
            kinds=[replace(kind, lasts=None) if isinstance(kind, Thing) else kind for kind in world.kinds],
        )
        # An agent that waits would starve, and one that eats might not. A label must hold either way.
        hungers = sorted({0, world.hunger}) if self._pays_later else [0]
        self._by_hunger = {hunger: TransitionModel(replace(static, hunger=hunger)) for hunger in hungers}
        self._chains = cache(self._make_chains)

    def relevant_to(self, act: Act) -> list[str]:
        """The visible variables that the use's value depends on, with evidence of hidden ones, and proxies."""
        return [name for name in self._variables_of(act) if name not in self.dynamics.network.hidden]

    def labels(self, act: Act, anywhere: bool = False) -> dict[Facts, Label]:
        """The label of each assignment of `relevant_to(act)` that the world may produce, or `anywhere` of all."""
        visible = self.relevant_to(act)
        latent = [name for name in self._variables_of(act) if name in self._latent]
        completions: dict[Facts, list[Facts]] = defaultdict(list)
        for facts in self.support.contexts(act, [*visible, *latent], visible if anywhere else ()):
            completions[facts.intersection(visible)].append(facts)
        return {seen: self._label(act, seen, latent, each) for seen, each in completions.items()}

    def _variables_of(self, act: Act) -> list[str]:
        world, network = self.dynamics.world, self.dynamics.network
        rules = self.dynamics.rules_of(act, self.tick)
        if self._pays_later:
            rules += [rule for rule in self.dynamics.rules if not rule.kinds and rule.window[1] > self.tick]
        names = read_by(world, [rule.when for rule in rules])
        items = [changed_by(effect) for rule in rules for effect in rule.each(r.Give | r.Take)]
        proxies = [mark.name for mark in world.marks if mark.follows is not None and act.kind in mark.on]
        flags = sorted(network.ancestors(names) & {flag.name for flag in world.flags})
        return list(dict.fromkeys([*names, *network.markov_blanket([*names, *flags]), *flags, *items, *proxies]))

    def _label(self, act: Act, seen: Facts, latent: list[str], completions: list[Facts]) -> Label:
        """`completions` are the context `seen` with each assignment of the `latent` variables that may go with it."""
        try:
            self._check_map_is_steady(act, seen)
            gains = np.array(
                [[self._gain(act, facts, TOTAL_REWARD, hunger) for hunger in self._by_hunger] for facts in completions]
            )
            gains_if_slow = [
                self._gain(act, facts, TOTAL_REWARD, lag=lag) for facts in completions for lag in self._lags(facts)
            ]
            may_kill = any(self._gain(act, facts, DEATH) > 0 for facts in completions)
            may_feed = any(
                self._gain(act, facts, DEATH) < 0 or self._gain(act, facts, TOTAL_HEALTH) > 0 for facts in completions
            )
        except NoExactAnswer as error:
            return Label(math.nan, is_good=False, why_undecided=str(error))
        without_hunger = gains[:, 0]
        reward = self._mean_gain(act, seen, latent, without_hunger)
        least, most = gains.min(), gains.max()
        if least < 0 < most:
            cause = f"{' and '.join(latent)}, which is hidden" if np.ptp(without_hunger) else "how long the agent lives"
            return Label(reward, is_good=False, why_undecided=f"Whether it pays depends on {cause}.")
        if min([*gains_if_slow, least]) < 0 < max([*gains_if_slow, most]):
            return Label(reward, is_good=False, why_undecided="Whether it pays depends on how long a timer still runs.")
        if most > 0:
            return Label(reward, is_good=True, why_undecided="It pays, and may kill." if may_kill else "")
        if least < 0:
            if may_feed or any(self._may_enable(act, facts) for facts in completions):
                return Label(reward, is_good=False, why_undecided="It costs, and may make a later use pay.")
            return Label(reward, is_good=False)
        return Label(reward, is_good=any(self._brings_something(act, facts) for facts in completions))

    def _make_chains(self, act: Act, subject: str, hunger: float) -> list[MarkovChain]:
        """The chain with the use, and the one without. After its first step, the agent waits."""
        dynamics = self._by_hunger[hunger]
        visible_marks = [mark.name for mark in dynamics.world.marks if not mark.hidden]
        waiting = [None] * self._waits
        return [
            MarkovChain(dynamics, [first, *waiting], self.tick, subject, held=visible_marks, health=HEALTH)
            for first in (act, None)
        ]

    def _check_map_is_steady(self, act: Act, seen: Facts) -> None:
        stated = {name: name in seen for name in self.relevant_to(act)}
        for subject in (TOTAL_REWARD, DEATH):
            for chain in self._chains(act, subject, 0):
                chain.check_map_is_steady(stated)
                for number in range(len(chain.steps)) if act.enters else ():
                    if nears := chain.nearness_of_agent(number):
                        raise NoExactAnswer(f"Walking in moves the agent, and a rule on ticks reads {min(nears)}.")

    def _lags(self, facts: Facts) -> range:
        """The ticks that the agent may take before the use, where a timer runs down meanwhile."""
        return range(1, TICKS) if self._pays_later and facts.intersection(self.dynamics.world.timers) else range(0)

    def _gain(
        self, act: Act, facts: Facts, subject: str, hunger: float = 0, known: Facts | None = None, lag: int = 0
    ) -> float:
        """What the use adds to the subject. Hidden variables are marginalised, except the latent or `known` ones."""
        world, network = self.dynamics.world, self.dynamics.network
        known = self._latent if known is None else known
        # A probe lengthens a short timer, so that the context lasts. The label uses the timer's real length.
        left = {timer: max(1, min(world.longest(timer), ticks_left(world, timer) - lag)) for timer in world.timers}
        used, unused = (
            chain.mean(network.posterior(act.kind, facts, self.tick, chain.needs, known), left)
            for chain in self._chains(act, subject, hunger)
        )
        return round(used - unused, 9)

    def _mean_gain(self, act: Act, seen: Facts, latent: list[str], gains: np.ndarray) -> float:
        """The mean of the `gains` over the latent variables. It is NaN unless their priors still hold."""
        if not np.ptp(gains):
            return float(gains[0])
        have_priors = self.dynamics.network.parts.keys() >= set(latent)
        if have_priors and not flags_with_evidence(self.dynamics, self.tick, self.relevant_to(act), latent):
            return self._gain(act, seen, TOTAL_REWARD, known=frozenset())
        return math.nan

    def _may_enable(self, act: Act, facts: Facts) -> bool:
        """Whether the use changes something that may make a later use pay."""
        dynamics = self.dynamics
        if act.enters and self._may_pay(Act(act.kind, False)):  # Walking in is the only way to use the object.
            return True
        for rule in (rule for rule in dynamics.rules_of(act, self.tick) if rule.kinds):
            changes = {
                (name, value) for name, value in _set_by(rule) if name in self._latent or (name in facts) != value
            }
            if changes & self._helpful or _changes_the_map(dynamics, rule):
                outcomes = dynamics.outcomes(act, facts, self.tick, self._latent, [firing(rule)])
                if any(outcome.fired for outcome in outcomes):
                    return True
        return False

    def _may_pay(self, use: Act) -> bool:
        labels = self.labels(use).values() if use in self.dynamics.acts else ()
        return any(label.is_good or label.why_undecided for label in labels)

    def _brings_something(self, act: Act, facts: Facts) -> bool:
        """Whether the use may start a timer, give an item, turn a flag on, or succeed."""
        effects = [effect for rule in self.dynamics.rules_of(act, self.tick) for effect in rule.then]
        for subject in {OBJECT, *map(changed_by, effects)} - {"", REWARD}:
            used = self.dynamics.outcomes(act, facts, self.tick, self._latent, [subject])
            unused = self.dynamics.outcomes(None, facts, self.tick, self._latent, [subject])
            if any(new.starts or new.succeeds or new.turns_on - facts for new in used.keys() - unused.keys()):
                return True
        return False


def _helpful_values(dynamics: TransitionModel) -> set[Assignment]:
    """Sign analysis: the values that may raise what some use pays, by any chain of rules and wires.

    It reads only the signs in the rules, so it is an upper bound.
    """
    world = dynamics.world
    # An edge says: if its tail may raise a reward, so may its head. A node is a variable or a firing, with a value.
    graph = nx.DiGraph()
    firing_of = {rule.name: firing(rule) for rule in world.rules}

    def link_to_condition(node: Assignment, condition: r.Conditions, wanted: bool) -> None:
        graph.add_edges_from((node, (tested_by(world, test), value)) for test, value in r.literals(condition, wanted))

    for rule, fires in product(dynamics.rules, (True, False)):
        node = firing(rule), fires
        if _has_sign(rule, fires) or _changes_the_map(dynamics, rule):
            graph.add_edge(REWARD, node)
        graph.add_edges_from(((firing_of[name], not fires), node) for name in rule.cancels)
        graph.add_edges_from(((name, value == fires), node) for name, value in _set_by(rule))
        link_to_condition(node, rule.when, fires)
    for wire, value in product(world.wires, (True, False)):
        link_to_condition((wire.name, value), wire.when, value)
    for mark, value in product(world.marks, (True, False)):
        if mark.follows is not None:
            link_to_condition((mark.name, value), mark.follows, value == (mark.agreement > 0.5))
    return nx.descendants(graph, REWARD) if REWARD in graph else set()


def _set_by(rule: r.Rule) -> Iterator[Assignment]:
    return ((changed_by(effect), turns_on(effect)) for effect in rule.effects if changed_by(effect))


def _changes_the_map(dynamics: TransitionModel, rule: r.Rule) -> bool:
    acts: list[Act | None] = [Act(kind, isinstance(rule.on, r.Enter)) for kind in rule.kinds]
    return any(children_through_map(dynamics, rule, act) for act in acts or [None])


def _has_sign(rule: r.Rule, is_good: bool) -> bool:
    """Whether the rule may raise a use's reward, or lower it. The Markov chain counts what rules on ticks pay."""
    amounts = [effect.amount for effect in rule.effects if isinstance(effect, r.Health | r.Reward) and rule.kinds]
    amounts += [effect.factor - 1 for effect in rule.each(r.Scale)]
    if is_good:
        return any(amount > 0 for amount in amounts) or bool(rule.each(r.Succeed))
    return any(amount < 0 for amount in amounts)
