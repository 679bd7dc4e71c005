"""Reads a causal graph, effects and an explanation from what the model knows."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import compress, product
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from baselines.causal.knowledge import Knowledge
from baselines.causal.log import REWARD
from baselines.walking.observer import Situation
from berry_gym.validation import unknown

if TYPE_CHECKING:
    import networkx as nx

Given = Mapping[str, float]
POSSIBLE = 0.05
"""The posterior probability from which a variable is not ruled out as a parent."""
MOST_UNTRIED = 0.1
"""The share of an answer that may rest on situations unlike any trial."""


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
    kind, outcome, held = asked = question(known, treatment, outcome, given)
    refuse_same_step_links(known, treatment, asked)
    if kind is None or not known.kinds[kind].fitted:
        return math.nan
    seen = sightings(known, kind, held)
    if given.get(f"use_{kind}", 1) and not has_tried(known, kind, outcome, both_arms(seen, treatment)):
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

    return sum(share * contrast(situation) for situation, share in seen.items())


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


def likely_parents(known: Knowledge, kind: str, outcome: str, least: float = 0.5) -> set[str]:
    """The variables whose posterior probability of being a parent is above `least`."""
    mechanism = known.kinds[kind].mechanisms.get(outcome)
    chances = mechanism.parents if mechanism else {}
    return {name for name in known.legend.variables if chances.get(name, 0) > least}


def has_tried(known: Knowledge, kind: str, outcome: str, situations: Mapping[Situation, float]) -> bool:
    """Whether the trials cover these situations, which come with their shares. Elsewhere a forecast is the prior's.

    A trial covers a situation that agrees with it in the outcome's likely parents, in the items and flags that are not
    ruled out as parents, and, for an item or a flag, in whether it holds already.
    """
    lasting = set(known.legend.table.names("item", "flag"))
    matters = likely_parents(known, kind, outcome) | lasting & {
        outcome,
        *likely_parents(known, kind, outcome, POSSIBLE),
    }
    tried = {trial.situation & matters for trial in known.kinds[kind].since_change(outcome)}
    untried = sum(share for situation, share in situations.items() if situation & matters not in tried)
    return bool(tried) and untried <= MOST_UNTRIED


def both_arms(situations: Mapping[Situation, float], treatment: str) -> dict[Situation, float]:
    """Each situation with the treatment and without it, at half its share."""
    arms: dict[Situation, float] = defaultdict(float)
    for situation, share in situations.items():
        arms[situation | {treatment}] += share / 2
        arms[situation - {treatment}] += share / 2
    return arms


def refuse_same_step_links(known: Knowledge, treatment: str, asked: Question) -> None:
    """Parent sets cannot say that one flag follows another within a step, so setting one may move the other unseen."""
    kind, outcome, held = asked
    flags = set(known.legend.table.names("flag"))
    fixed = flags & {treatment, *held}
    causes = likely_parents(known, kind, outcome, POSSIBLE) if kind else set()
    free = flags & ((causes - fixed) | {outcome})
    for changed in sorted({trial.changed for each in known.kinds.values() for trial in each.trials}, key=sorted):
        for one, other in product(sorted(fixed & changed), sorted(free & changed)):
            if one != other and (one == treatment or other not in held):
                raise ValueError(
                    f"{one} and {other} have changed in the same step, and this model cannot tell whether one follows "
                    "the other. Ask causal-planner, which can."
                )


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
