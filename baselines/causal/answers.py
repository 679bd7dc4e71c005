"""Reads a causal graph, effects and an explanation from what the model knows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import compress, product
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from baselines.causal.knowledge import Knowledge
from baselines.causal.trials import REWARD
from baselines.walking.observer import Situation
from berry_gym.spelling import unknown

if TYPE_CHECKING:
    import networkx as nx

Given = Mapping[str, float]


class Question(NamedTuple):
    kind: str | None
    """None if no kind is known to bear on it."""
    outcome: str
    held: dict[str, float]
    """The variables that it holds fixed."""


def causal_graph(known: Knowledge) -> nx.DiGraph:
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(f"{role}_{kind}" for kind in known.kinds for role in ("use", "reward"))
    graph.add_nodes_from(known.legend.variables)
    for kind, outcome, child in active_mechanisms(known):
        ticks = _duration(known, outcome)
        graph.add_edge(f"use_{kind}", child, **({"duration": ticks} if ticks else {}))
        for parent, probability in parents(known, kind, outcome).items():
            if parent != child:
                graph.add_edge(parent, child, probability=probability)
    return graph


def effect(known: Knowledge, treatment: str, outcome: str, given: Given) -> float:
    kind, outcome, held = question(known, treatment, outcome, given)
    if kind is None or not known.kinds[kind].fitted:
        return math.nan
    mechanism = known.kinds[kind].mechanisms.get(outcome)
    is_item = outcome in known.legend.table.names("item", "flag")

    def mean(situation: Situation, used: float) -> float:
        value = mechanism.predict(situation).mean * used if mechanism else 0.0
        return 1 - value if is_item and outcome in situation else value

    def contrast(situation: Situation) -> float:
        if treatment == f"use_{kind}":
            return mean(situation, 1) - mean(situation, 0)
        used = given.get(f"use_{kind}", 1)
        return mean(situation | {treatment}, used) - mean(situation - {treatment}, used)

    return sum(share * contrast(situation) for situation, share in sightings(known, kind, held).items())


def explanation(known: Knowledge) -> str:
    lines = []
    for kind, outcome, child in active_mechanisms(known):
        names = list(parents(known, kind, outcome))
        trials = known.kinds[kind].since_change(outcome)
        since = f", since a change at step {trials[0].step:,}" if known.kinds[kind].start_of(outcome) else ""
        lasts = f" for {ticks} ticks" if (ticks := _duration(known, outcome)) else ""
        lines.append(f"use_{kind} -> {child}{lasts} ({len(trials)} trials kept{since})")
        for mix in product((False, True), repeat=len(names)):
            holding = set(compress(names, mix))
            values = [trial.value_of(outcome) for trial in trials if trial.situation.intersection(names) == holding]
            where = ", ".join(name if name in holding else f"not {name}" for name in names) or "anywhere"
            if outcome == REWARD and values:
                lines.append(f"  {where}: {fmean(values):+.2f}")
            elif any(values):
                verb = "starts" if outcome in known.timers else "goes" if outcome in holding else "changes"
                lines.append(f"  {where}: {verb} in {fmean(values):.0%}")
    return "\n".join(lines) or "It has not yet seen anything have an effect."


def question(known: Knowledge, treatment: str, outcome: str, given: Given) -> Question:
    variables = known.legend.variables
    uses = {f"use_{kind}": kind for kind in known.kinds}
    rewards = {f"reward_{kind}": kind for kind in known.kinds}
    outcomes = [*rewards, *known.legend.table.names("item", "timer", "flag")]
    if outcome not in outcomes:
        raise ValueError(unknown("outcome", outcome, outcomes))
    for name, value in {treatment: 1, **given}.items():
        if name not in uses and name not in variables:
            raise ValueError(unknown("treatment" if name == treatment else "variable", name, [*uses, *variables]))
        if value not in (0, 1):
            raise ValueError(f"{name} is 0 or 1, not {value!r}.")
    held = {name: value for name, value in given.items() if name in variables and name != treatment}
    if outcome in rewards:
        if treatment in uses and uses[treatment] != rewards[outcome]:
            refuse_later_steps(causal_graph(known), treatment, outcome, held)
        return Question(rewards[outcome], REWARD, held)
    named = [uses[name] for name in (treatment, *given) if name in uses and given.get(name, 1)]
    movers = [kind for kind, each, _ in active_mechanisms(known) if each == outcome]
    movers.sort(key=lambda kind: treatment not in parents(known, kind, outcome))
    return Question(next(iter(named + movers), None), outcome, held)


def parents(known: Knowledge, kind: str, outcome: str) -> dict[str, float]:
    mechanism = known.kinds[kind].mechanisms.get(outcome)
    return mechanism.sure_parents() if mechanism else {}


def sightings(known: Knowledge, kind: str, held: Given) -> dict[Situation, float]:
    """The situations in which the kind was lately seen, with some variables set, and the share of each."""
    seen = known.kinds[kind].passes or known.kinds[kind].trials
    counts = Counter(each.situation.difference(held).union(compress(held, held.values())) for each in seen)
    return {situation: count / len(seen) for situation, count in counts.items()}


def active_mechanisms(known: Knowledge) -> Iterator[tuple[str, str, str]]:
    """The kind, the outcome and its node, of each mechanism that has done something since it last changed."""
    for name, kind in known.kinds.items():
        for outcome in (REWARD, *known.legend.table.names("item", "timer", "flag")):
            if outcome in kind.mechanisms and any(trial.value_of(outcome) for trial in kind.since_change(outcome)):
                yield name, outcome, f"reward_{name}" if outcome == REWARD else outcome


def _duration(known: Knowledge, outcome: str) -> int | None:
    return known.timers[outcome].duration if outcome in known.timers else None


def refuse_later_steps(graph: nx.DiGraph, treatment: str, outcome: str, held: Given) -> None:
    import networkx as nx

    if path := nx.single_source_shortest_path(nx.restricted_view(graph, held, []), treatment).get(outcome):
        raise ValueError(
            f"{treatment} acts on {outcome} in later steps, through {', then '.join(path[1:-1])}. "
            "Ask for each link, or use what_if."
        )
