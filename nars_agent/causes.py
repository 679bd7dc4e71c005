"""ONA's implications, read as a causal graph and as effects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from berry_gym import Legend
from berry_gym.spelling import unknown
from nars_agent.explanation import Meanings
from nars_agent.goals import GOT_REWARD
from nars_agent.perceptions.words import EXCEPTED, PLAIN, STATUS
from nars_agent.terms import Compound, Sentence, split_rule

if TYPE_CHECKING:
    import networkx as nx

_ONE_STEP = 0.318
"""The weight of evidence that ONA draws from one reported step."""
_CRITICAL = 3.0
"""Standard errors by which a context must move a frequency. High, since each kind is tested against each context."""


class Finding(NamedTuple):
    """One implication: in this situation, using this kind gave this outcome so often."""

    kind: str
    contexts: frozenset[str]
    status: frozenset[str]
    outcome: str
    frequency: float
    steps: float


def findings(rules: Iterable[Sentence], meanings: Meanings, legend: Legend) -> list[Finding]:
    variables = {variable.subject: variable.name for variable in legend.table.of("item", "timer", "flag")}

    def status_of(word: str) -> frozenset[str] | None:
        names = meanings.get(word, [""])
        return frozenset(variables[name] for name in names[1:] if name in variables) if names[0] == STATUS else None

    found = []
    for rule in rules:
        events, operation, result = split_rule(rule.term)
        labels = [str(event.parts[0]) for event in events if isinstance(event, Compound) and event.connector == "{"]
        if not (
            operation and labels and labels[0] in meanings and meanings[labels[0]][0] in legend.kinds and rule.truth
        ):
            continue
        kind, *contexts = meanings[labels[0]]
        status = status_of(str(events[0])) or frozenset()
        gained = (status_of(str(result)) or frozenset()) - status
        steps = rule.truth[1] / (1 - rule.truth[1]) / _ONE_STEP
        for outcome in [f"reward_{kind}"] if str(result) == GOT_REWARD.term else sorted(gained):
            found.append(Finding(kind, frozenset(contexts) - {PLAIN, EXCEPTED}, status, outcome, rule.truth[0], steps))
    return found


def graph(found: Sequence[Finding], legend: Legend) -> nx.DiGraph:
    import networkx as nx

    groups = defaultdict(list)
    for finding in found:
        groups[finding.kind, finding.outcome].append(finding)
    result = nx.DiGraph()
    for (kind, outcome), group in sorted(groups.items()):
        # Harm denies the goal, so it too is an effect. A gain that was denied was a coincidence.
        if outcome.startswith("reward_") or any(finding.frequency > 0.5 for finding in group):
            moving = [context for context in legend.contexts if _moves(context, group)]
            result.add_edges_from((cause, outcome) for cause in (f"use_{kind}", *moving, *sorted(set(_needs(group)))))
    return result


def _moves(context: str, group: Sequence[Finding]) -> bool:
    """A Mantel-Haenszel test, over the pairs of rules that differ in this context alone."""
    strata: dict[object, list[Finding]] = defaultdict(list)
    for finding in group:
        strata[finding.contexts - {context}].append(finding)
    excess = variance = 0.0
    for stratum in strata.values():
        inside = [finding for finding in stratum if context in finding.contexts]
        total, held = sum(f.steps for f in stratum), sum(f.steps for f in inside)
        mean = sum(f.frequency * f.steps for f in stratum) / total
        excess += sum((f.frequency - mean) * f.steps for f in inside)
        variance += mean * (1 - mean) * held * (total - held) / total
    return variance > 1e-9 and abs(excess) > _CRITICAL * math.sqrt(variance)


def _needs(group: Sequence[Finding]) -> Iterator[str]:
    """What the agent held in the leanest situations in which the outcome came."""
    enough = {finding.status for finding in group if finding.frequency > 0.5}
    for status in enough:
        if not any(other < status for other in enough):
            yield from status


def effect(
    found: Sequence[Finding], legend: Legend, treatment: str, outcome: str, value: float, given: Mapping[str, float]
) -> float:
    uses = [f"use_{kind}" for kind in legend.kinds]
    outcomes = [f"reward_{kind}" for kind in legend.kinds] + [*legend.table.names("item", "timer", "flag")]
    for what, name, choices in (
        ("treatment", treatment, [*uses, *legend.variables]),
        ("outcome", outcome, outcomes),
        *(("context", name, [*legend.variables, *uses]) for name in given),
    ):
        if name not in choices:
            raise ValueError(unknown(what, name, choices))
    if value not in (0, 1):
        raise ValueError(f"Each treatment here is 0 or 1, not {value!r}.")
    about = [finding for finding in found if finding.outcome == outcome]
    about = [finding for finding in about if given.get(f"use_{finding.kind}", 1)]
    held = {name: bool(holds) for name, holds in given.items() if name not in uses}
    if treatment in uses:
        return value * _expected([f for f in about if f"use_{f.kind}" == treatment], held, legend)
    return value * (
        _expected(about, held | {treatment: True}, legend) - _expected(about, held | {treatment: False}, legend)
    )


def _expected(about: Sequence[Finding], given: Mapping[str, bool], legend: Legend) -> float:
    """The mean sign of a reward, or the chance of a gain. With no rule ONA expects nothing, and that is 0."""
    met = [f for f in about if all((name in f.contexts) == on for name, on in given.items() if name in legend.contexts)]
    if about and not met:
        return math.nan
    met = [f for f in met if all((name in f.status) == on for name, on in given.items() if name not in legend.contexts)]
    if not met:
        return 0.0
    frequency = sum(f.frequency * f.steps for f in met) / sum(f.steps for f in met)
    return 2 * frequency - 1 if met[0].outcome.startswith("reward_") else frequency
