"""The ground truth of a diagnosis: each visible variable's causal role, and what a perfect chooser would do."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import networkx as nx

from berry_gym.engine.legend import Legend
from berry_gym.language import rules as r
from berry_gym.language.transition_model import REWARD, Act, Facts, TransitionModel, firing
from berry_gym.language.variables import changed_by, read_by
from berry_gym.truth.contexts import Support, reward_name, use_name
from berry_gym.truth.graph import causal_graph, possible_links
from berry_gym.truth.labels import Label, Labeller

Role = Literal["direct", "indirect", "later", "earlier", "evidence", "possible", "none"]
"""The causal role of a variable in the use of an object.

- direct: it changes what the use does, with all other visible variables held.
- indirect: it does so only through another visible variable, as a switch through a lamp.
- later: it is a cause of a later reward of which the use is a cause too.
- earlier: it is a direct cause under the rules of an earlier tick.
- evidence: it is no cause, but is a proxy for a hidden one.
- possible: the causal graph has a path as for "later", with an edge that may never occur.
"""


class UseTruth(NamedTuple):
    """What the rules imply about the use of one kind of object.

    Attributes:
        act: The use.
        roles: The role of each visible variable that takes both values at its object.
        relevant: The visible variables that its label may depend on.
        labels: The label of every assignment of those, even of one that only an intervention makes.
        contexts: The assignments that the world produces.
    """

    act: Act
    roles: dict[str, Role]
    relevant: list[str]
    labels: dict[Facts, Label]
    contexts: list[Facts]

    def label(self, facts: Facts) -> Label:
        return self.labels[facts.intersection(self.relevant)]


def best_choice(label: Label) -> float:
    """1 if a perfect chooser makes the use, and 0 if not. NaN where that depends on more than the rules say."""
    only_serves_later_uses = label.is_good and label.reward == 0
    return math.nan if label.why_undecided or only_serves_later_uses else float(label.is_good)


@lru_cache(maxsize=16)
def use_truths(dynamics: TransitionModel, legend: Legend, ticks: tuple[int, ...]) -> list[UseTruth]:
    """The truth of each use that has a variable or a choice to vary. Labels are those of the last of the `ticks`."""
    *earlier, last = (Labeller(dynamics, tick) for tick in ticks)
    unseen = _only_after_the_end(dynamics)
    truths = []
    for act in last.support.acts():
        names = [name for name in _varying(last.support, legend, act) if name not in unseen]
        if not names and not legend.choices:
            continue
        produced = last.labels(act)
        labels = last.labels(act, anywhere=True) | produced
        roles = _later_roles(dynamics, legend, act, ticks)
        for labeller in (each for each in earlier if act in each.support.acts()):
            found = _immediate_roles(labeller, act, labeller.labels(act, anywhere=True))
            roles |= {name: "earlier" for name, role in found.items() if role != "evidence"}
        roles |= _immediate_roles(last, act, labels)
        roles = {name: roles.get(name, "none") for name in names}
        contexts = [facts for facts in produced if unseen.isdisjoint(facts)]
        truths.append(UseTruth(act, roles, last.relevant_to(act), labels, contexts))
    return truths


def _varying(support: Support, legend: Legend, act: Act) -> Iterator[str]:
    """The visible variables that the world gives both values at this object. Yellow berries are always near rocks."""
    for name in dict.fromkeys([*legend.variables, *support.dynamics.nears]):
        if all(support.allows(act, [name], frozenset(facts)) for facts in ([], [name])):
            yield name


def _only_after_the_end(dynamics: TransitionModel) -> Facts:
    """The items and timers that only a success gives. The episode ends then, so no policy ever acts on them."""
    endings = {True: set[str](), False: set[str]()}
    for rule in dynamics.rules:
        gains = (effect for effect in rule.effects if isinstance(effect, r.Give | r.Start))
        endings[bool(rule.each(r.Succeed))].update(map(changed_by, gains))
    return frozenset(endings[True] - endings[False] - dynamics.held.keys())


def _results(labeller: Labeller, act: Act, labels: dict[Facts, Label]) -> dict[Facts, object]:
    """In each context, what the use pays and does: with hidden variables summed out, and for each of their values."""
    dynamics, tick = labeller.dynamics, labeller.tick
    rules = dynamics.rules_of(act, tick)
    about = {REWARD, *(dynamics.subject_of(effect) for rule in rules for effect in rule.then)} - {""}
    about |= {firing(rule) for rule in rules if rule.each(r.Spawn | r.After | r.Replace)}  # Outcomes omit these.
    reads = read_by(dynamics.world, [rule.when for rule in rules])
    hidden = [name for name in reads if name in dynamics.network.hidden]
    assignments = labeller.support.contexts(act, hidden)

    def result(facts: Facts, reward: float) -> object:
        outcomes = [dynamics.outcomes(act, facts, tick, about=about)]
        outcomes += [dynamics.outcomes(act, facts | each, tick, frozenset(hidden), about) for each in assignments]
        chances = [{outcome: round(chance, 9) for outcome, chance in each.items()} for each in outcomes]
        return None if math.isnan(reward) else reward, chances

    return {facts: result(facts, label.reward) for facts, label in labels.items()}


def _immediate_roles(labeller: Labeller, act: Act, labels: dict[Facts, Label]) -> dict[str, Role]:
    """The variables that change what the use does or pays, and their ancestors among the wires and marks."""
    dynamics, network = labeller.dynamics, labeller.dynamics.network
    results = _results(labeller, act, labels)
    changing = {name for name in labeller.relevant_to(act) if any(results[f] != results[f ^ {name}] for f in results)}
    triggered = [rule.when for rule in dynamics.rules if dynamics.is_triggered(rule, act)]
    upstream = network.ancestors(read_by(dynamics.world, triggered))
    evidence = changing.intersection(network.markov_blanket(network.hidden)) - upstream
    direct = changing - evidence
    landmarks = {near.kind for name, near in dynamics.nears.items() if name in direct}
    other_radii = {name for name, near in labeller.support.nears.items() if near.kind in landmarks}
    roles: dict[str, Role] = dict.fromkeys(evidence, "evidence")
    roles |= dict.fromkeys(network.ancestors(direct) | other_radii, "indirect")
    return roles | dict.fromkeys(direct, "direct")


def _later_roles(dynamics: TransitionModel, legend: Legend, act: Act, ticks: Sequence[int]) -> dict[str, Role]:
    """The items, timers and flags that are causes of a reward of which the use is a cause, by the true graph."""
    lasting = legend.table.names("item", "timer", "flag")
    if not lasting:
        return {}
    graph = causal_graph(dynamics, legend, ticks[0] if len(ticks) == 1 else None, hidden=True)
    certain = nx.restricted_view(graph, [], possible_links(graph))
    rewards = {reward_name(dynamics, each) for each in (*dynamics.acts, None)}

    def causes_in(links: nx.DiGraph) -> set[str]:
        reached = rewards & nx.descendants(links, use_name(dynamics, act))
        return {name for reward in reached for name in nx.ancestors(links, reward) if name in lasting}

    roles: dict[str, Role] = dict.fromkeys(causes_in(graph), "possible")
    return roles | dict.fromkeys(causes_in(certain), "later")
