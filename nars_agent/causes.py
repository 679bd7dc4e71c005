"""ONA's implications in the default preset's terms, read as a causal graph and as effects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from berry_gym import Legend
from berry_gym.validation import unknown
from nars_agent.goals import GOT_REWARD, Goal
from nars_agent.narsese import Compound, Sentence, Term, split_rule, steps
from nars_agent.perceptions.words import EXCEPTED, PLAIN, STATUS, ObjectState, Words

if TYPE_CHECKING:
    import networkx as nx

_ONE_STEP = 0.318
"""The weight of evidence that ONA draws from one reported step."""
_CRITICAL = 3.0
"""Standard errors by which a context must move a frequency. High, since each kind is tested against each context."""


class Finding(NamedTuple):
    """One implication: using an object in this state gave this outcome with this frequency."""

    state: ObjectState
    outcome: str
    frequency: float
    weight: float
    """The evidence, in steps."""


class Trial(NamedTuple):
    """A use of an object. One with no result gives ONA no rule, so only this tells of it."""

    state: ObjectState
    unaffected: set[str]
    """The outcomes that the agent watches, and that never came of it."""


class CausalView:
    """An agent's rules, in the variables of a world's legend."""

    def __init__(self, rules: Iterable[Sentence], words: Words, legend: Legend) -> None:
        self._words = words
        self._legend = legend
        self._variables = {variable.subject: variable.name for variable in legend.table.of("item", "timer", "flag")}
        self._findings: list[Finding] = []
        for rule in rules:
            events, operation, result = split_rule(rule.term)
            if operation and rule.truth and (state := self._state(events)):
                weight = rule.confidence / (1 - rule.confidence) / _ONE_STEP
                for outcome in self._outcomes(result, state):
                    self._findings.append(Finding(state, outcome, rule.frequency, weight))

    def graph(self) -> nx.DiGraph:
        import networkx as nx

        groups = defaultdict(list)
        for finding in self._findings:
            groups[finding.state.kind, finding.outcome].append(finding)
        graph = nx.DiGraph()
        for (kind, outcome), group in sorted(groups.items()):
            # Harm denies the goal, so it too is an effect. A gain that was denied was a coincidence.
            if outcome.startswith("reward_") or any(finding.frequency > 0.5 for finding in group):
                contexts = [context for context in self._legend.contexts if _is_significant(context, group)]
                graph.add_edges_from((cause, outcome) for cause in (f"use_{kind}", *contexts, *_prerequisites(group)))
        return graph

    def trials(self, contacts: Mapping[tuple[Term, Term], Collection[Term]], goals: Collection[Goal]) -> list[Trial]:
        """The uses among `contacts`, which has the reported results by condition and operation."""
        watched = {name for subject, name in self._variables.items() if subject in self._words.statuses}
        if GOT_REWARD in goals:
            watched |= {f"reward_{kind}" for kind in self._legend.kinds}
        trials = []
        for (condition, operation), results in contacts.items():
            state = self._state(steps(condition))
            # Walking onto a thing does not try it.
            if state and (operation == "^use" or state.kind not in self._legend.things):
                came = {outcome for result in results for outcome in self._outcomes(result, state)}
                trials.append(Trial(state, unaffected=watched - came))
        return trials

    def effect(
        self, trials: Sequence[Trial], treatment: str, outcome: str, value: float, given: Mapping[str, float]
    ) -> float:
        """The effect of `treatment` on `outcome`. NaN if the agent has no evidence for one side of the comparison."""
        legend = self._legend
        uses = [f"use_{kind}" for kind in legend.kinds]
        rewards = [f"reward_{kind}" for kind in legend.kinds]
        _check_name("treatment", treatment, [*uses, *legend.variables])
        _check_name("outcome", outcome, [*rewards, *legend.table.names("item", "timer", "flag")])
        for name in given:
            _check_name("context", name, [*legend.variables, *uses])
        if value not in (0, 1):
            raise ValueError(f"Each treatment here is 0 or 1, not {value!r}.")
        findings = [finding for finding in self._findings if finding.outcome == outcome]
        if treatment in uses:
            kinds = {treatment.removeprefix("use_")}
        else:
            kinds = {finding.state.kind for finding in findings} | {outcome.removeprefix("reward_")}

        def expected(held: Mapping[str, bool]) -> float:
            """The mean sign of a reward, or the chance of a gain."""
            fitting = [one for one in findings if one.state.kind in kinds and self._fits(one.state, held)]
            if used := [one for one in fitting if given.get(f"use_{one.state.kind}", 1)]:
                frequency = _mean_frequency(used)
                return 2 * frequency - 1 if outcome.startswith("reward_") else frequency
            if fitting:  # They are all about a use that is given as not made.
                return 0.0
            tried = [trial for trial in trials if trial.state.kind in kinds and self._fits(trial.state, held)]
            return 0.0 if tried and all(outcome in trial.unaffected for trial in tried) else math.nan

        held = {name: bool(holds) for name, holds in given.items() if name not in uses}
        if treatment in uses:
            return value * expected(held)
        return value * (expected(held | {treatment: True}) - expected(held | {treatment: False}))

    def _state(self, events: Sequence[Term]) -> ObjectState | None:
        """The state with the legend's variables as its status. None if the events name no kind."""
        names = [event.parts[0] for event in events if isinstance(event, Compound) and event.connector == "{"]
        if not names or names[0] not in self._words.meanings:
            return None
        kind, *contexts = self._words.meanings[names[0]]
        if kind not in self._legend.kinds:
            return None
        return ObjectState(kind, frozenset(contexts) - {PLAIN, EXCEPTED}, self._status(events[0]))

    def _status(self, word: Term) -> frozenset[str]:
        family, *names = self._words.meanings.get(word, [""])
        return frozenset(self._variables[name] for name in names if family == STATUS and name in self._variables)

    def _outcomes(self, result: Term, state: ObjectState) -> list[str]:
        return [f"reward_{state.kind}"] if result == GOT_REWARD.term else sorted(self._status(result) - state.status)

    def _fits(self, state: ObjectState, held: Mapping[str, bool]) -> bool:
        for name, holds in held.items():
            present = state.contexts if name in self._legend.contexts else state.status
            if (name in present) != holds:
                return False
        return True


def _check_name(what: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise ValueError(unknown(what, name, choices))


def _mean_frequency(findings: Sequence[Finding]) -> float:
    return sum(one.frequency * one.weight for one in findings) / sum(one.weight for one in findings)


def _is_significant(context: str, group: Sequence[Finding]) -> bool:
    """A Mantel-Haenszel test, over the pairs of rules that differ in this context alone."""
    strata = defaultdict(list)
    for finding in group:
        strata[finding.state.contexts - {context}].append(finding)
    excess = variance = 0.0
    for stratum in strata.values():
        inside = [finding for finding in stratum if context in finding.state.contexts]
        total = sum(finding.weight for finding in stratum)
        held = sum(finding.weight for finding in inside)
        mean = _mean_frequency(stratum)
        excess += sum((finding.frequency - mean) * finding.weight for finding in inside)
        variance += mean * (1 - mean) * held * (total - held) / total
    return variance > 1e-9 and abs(excess) > _CRITICAL * math.sqrt(variance)


def _prerequisites(group: Sequence[Finding]) -> list[str]:
    """What the agent had in the minimal states in which the outcome came."""
    enough = {finding.state.status for finding in group if finding.frequency > 0.5}
    minimal = [status for status in enough if not any(other < status for other in enough)]
    return sorted({name for status in minimal for name in status})
