"""ONA's implications, read as a causal graph and as effects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from berry_gym import Legend
from berry_gym.validation import unknown
from nars_agent.explanation import Meanings
from nars_agent.goals import GOT_REWARD, Goal
from nars_agent.narsese import Compound, Sentence, Term, parse_term, split_rule, steps
from nars_agent.perceptions.objects import Focus
from nars_agent.perceptions.words import EXCEPTED, PLAIN, STATUS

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


class Trial(NamedTuple):
    """A situation in which the agent used a kind. A use with no result gives ONA no rule, so only this tells of it."""

    kind: str
    contexts: frozenset[str]
    status: frozenset[str]
    unaffected: frozenset[str]
    """The outcomes that the agent watches, and that never came of it."""


class _Reader:
    """Reads the default preset's terms as the legend's variables."""

    def __init__(self, meanings: Meanings, legend: Legend) -> None:
        self._meanings = meanings
        self._kinds = legend.kinds
        self.variables = {variable.subject: variable.name for variable in legend.table.of("item", "timer", "flag")}

    def situation(self, events: Sequence[Term]) -> tuple[str, frozenset[str], frozenset[str]] | None:
        """The kind, its contexts and the agent's status. None if the events name no kind."""
        labels = [str(event.parts[0]) for event in events if isinstance(event, Compound) and event.connector == "{"]
        if not labels or labels[0] not in self._meanings:
            return None
        kind, *contexts = self._meanings[labels[0]]
        if kind not in self._kinds:
            return None
        return kind, frozenset(contexts) - {PLAIN, EXCEPTED}, self._status(str(events[0]))

    def outcomes(self, result: str, kind: str, status: frozenset[str]) -> list[str]:
        return [f"reward_{kind}"] if result == GOT_REWARD.term else sorted(self._status(result) - status)

    def _status(self, word: str) -> frozenset[str]:
        family, *names = self._meanings.get(word, [""])
        return frozenset(self.variables[name] for name in names if family == STATUS and name in self.variables)


def findings(rules: Iterable[Sentence], meanings: Meanings, legend: Legend) -> list[Finding]:
    reader = _Reader(meanings, legend)
    found = []
    for rule in rules:
        events, operation, result = split_rule(rule.term)
        if operation and rule.truth and (situation := reader.situation(events)):
            kind, contexts, status = situation
            weight = rule.truth[1] / (1 - rule.truth[1]) / _ONE_STEP
            for outcome in reader.outcomes(str(result), kind, status):
                found.append(Finding(kind, contexts, status, outcome, rule.truth[0], weight))
    return found


def trials(
    touched: Mapping[tuple[str, str], Collection[str]], seeing: Focus, goals: Collection[Goal], legend: Legend
) -> list[Trial]:
    """The uses among `touched`, which has the reported results by condition and operation."""
    reader = _Reader(seeing.words.meanings, legend)
    watched = {f"reward_{kind}" for kind in legend.kinds} if GOT_REWARD in goals else set()
    if "status" in seeing.families:
        watched |= {name for subject, name in reader.variables.items() if subject in seeing.body.status}
    found = []
    for (condition, operation), results in touched.items():
        if situation := reader.situation(steps(parse_term(condition))):
            kind, contexts, status = situation
            came = {outcome for result in results for outcome in reader.outcomes(result, kind, status)}
            if operation == "^use" or kind not in legend.things:  # Walking onto a thing does not try it.
                found.append(Trial(kind, contexts, status, frozenset(watched - came)))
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
    found: Sequence[Finding],
    tried: Sequence[Trial],
    legend: Legend,
    treatment: str,
    outcome: str,
    value: float,
    given: Mapping[str, float],
) -> float:
    """The effect of `treatment` on `outcome`. NaN if the agent has no evidence for one side of the comparison."""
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
    if treatment in uses:
        kinds = {treatment.removeprefix("use_")}
    else:
        kinds = {finding.kind for finding in about} | {outcome.removeprefix("reward_")}
    about = [finding for finding in about if finding.kind in kinds]
    tried = [trial for trial in tried if trial.kind in kinds]

    def expected(held: Mapping[str, bool]) -> float:
        """The mean sign of a reward, or the chance of a gain."""
        rules = [finding for finding in about if _fits(finding, held, legend)]
        if used := [finding for finding in rules if given.get(f"use_{finding.kind}", 1)]:
            frequency = sum(f.frequency * f.steps for f in used) / sum(f.steps for f in used)
            return 2 * frequency - 1 if outcome.startswith("reward_") else frequency
        if rules:  # They are all about a use that is given as not made.
            return 0.0
        unaffected = [outcome in trial.unaffected for trial in tried if _fits(trial, held, legend)]
        return 0.0 if unaffected and all(unaffected) else math.nan

    held = {name: bool(holds) for name, holds in given.items() if name not in uses}
    if treatment in uses:
        return value * expected(held)
    return value * (expected(held | {treatment: True}) - expected(held | {treatment: False}))


def _fits(evidence: Finding | Trial, held: Mapping[str, bool], legend: Legend) -> bool:
    return all(
        (name in (evidence.contexts if name in legend.contexts else evidence.status)) == holds
        for name, holds in held.items()
    )
