"""ONA's implications in the default preset's terms, read as a causal graph and as effects."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from berry_gym import Legend
from berry_gym.validation import unknown
from nars_agent.goals import GOT_REWARD
from nars_agent.narsese import Atom, Compound, Sentence, Term, instance, split_rule, steps
from nars_agent.perceptions.features import HURT, FeatureValues, read_rule
from nars_agent.perceptions.words import EXCEPTED, PLAIN, STATUS, ObjectState
from nars_agent.player import Player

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
    in_any_context: bool = False
    """Whether the rule names the kind alone, and leaves its contexts to the veto."""


@dataclass
class Tally:
    """The evidence, in steps, in the veto's rules about one or two features."""

    paid: float = 0
    failed: float = 0

    @property
    def total(self) -> float:
        return self.paid + self.failed


class Trial(NamedTuple):
    """A use of an object, as the adapter recorded it. A use with no result leaves no rule in ONA."""

    state: ObjectState
    unaffected: set[str]
    """The outcomes that the agent watches, and that never came of it."""
    has_hurt: bool


class CausalView:
    """An agent's rules, in the variables of a world's legend. The reasoner holds `table_size` rules for a result."""

    def __init__(self, rules: Sequence[Sentence], learner: Player, legend: Legend, table_size: float) -> None:
        self._words = words = learner.config.encoder.words
        self._legend = legend
        self._variables = {variable.subject: variable.name for variable in legend.table.of("item", "timer", "flag")}
        self._feature_names = {context: context for context in legend.contexts} | self._variables
        self._trials = list(self._read_trials(learner))
        self._findings: list[Finding] = []
        self._tallies: dict[str, dict[Term, dict[FeatureValues, Tally]]] = defaultdict(dict)
        """By kind, and then by operation."""
        self._full_outcomes: set[str] = set()
        """The outcomes with a rule in a full table, from which other rules may have been dropped."""
        tables = Counter(split_rule(rule.term)[1:] for rule in rules)
        for rule in rules:
            events, operation, result = split_rule(rule.term)
            if not (operation and rule.truth):
                continue
            weight = rule.confidence / (1 - rule.confidence) / _ONE_STEP
            if about := read_rule(rule.term, words):
                # Two rules, one in each order, hold the same evidence. Only positive evidence is counted, since ONA
                # adds a little negative evidence with each prediction.
                evidence = rule.frequency * weight / max(1, len(about.features))
                tally = self._tallies[about.kind].setdefault(operation, defaultdict(Tally))[about.features]
                tally.failed += evidence if about.hurts else 0
                tally.paid += 0 if about.hurts else evidence
            elif state := self._state(events):
                in_any_context = bool(words.contexts) and instance(words.word(state.kind)) in events
                for outcome in self._outcomes(result, state):
                    self._findings.append(Finding(state, outcome, rule.frequency, weight, in_any_context))
                    if tables[operation, result] >= table_size:
                        self._full_outcomes.add(outcome)

    def graph(self) -> nx.DiGraph:
        import networkx as nx

        groups: dict[tuple[str, str], list[Finding]] = defaultdict(list)
        for finding in self._findings:
            groups[finding.state.kind, finding.outcome].append(finding)
        for trial in self._trials:
            if trial.has_hurt:  # With the veto, a harm is in no rule about the goal.
                groups.setdefault((trial.state.kind, f"reward_{trial.state.kind}"), [])
        graph = nx.DiGraph()
        for (kind, outcome), group in sorted(groups.items()):
            # Harm denies the goal, so it too is an effect. A gain that was denied was a coincidence.
            if outcome.startswith("reward_") or any(finding.frequency > 0.5 for finding in group):
                in_context = [finding for finding in group if not finding.in_any_context]
                contexts = [context for context in self._legend.contexts if _is_significant(context, in_context)]
                causes = (f"use_{kind}", *contexts, *self._significant_features(kind), *_prerequisites(group))
                graph.add_edges_from((cause, outcome) for cause in causes)
        return graph

    def effect(self, treatment: str, outcome: str, value: float, given: Mapping[str, float]) -> float:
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
        if outcome in self._full_outcomes:
            raise ValueError(
                f"ONA's table of rules about {outcome} is full. ONA drops the failures first, so an effect read from "
                "the remaining rules would be too high. Use CountingAgent, which keeps every rule, or use beliefs= to "
                "leave out families of beliefs that do not matter."
            )
        if treatment in uses:
            kinds = {treatment.removeprefix("use_")}
        else:
            kinds = {finding.state.kind for finding in self._findings if finding.outcome == outcome}
            kinds.add(outcome.removeprefix("reward_"))

        def expected(held: Mapping[str, bool]) -> float:
            """The mean sign of a reward, or the chance of a gain."""
            tried = [trial for trial in self._trials if trial.state.kind in kinds and self._fits(trial.state, held)]
            fitting = []
            for kind in sorted(kinds):
                fitting += self._in_context(kind, outcome, held, [one for one in tried if one.state.kind == kind])
            if used := [one for one in fitting if given.get(f"use_{one.state.kind}", 1)]:
                frequency = _mean_frequency(used)
                return 2 * frequency - 1 if outcome.startswith("reward_") else frequency
            if fitting:  # They are all about a use that is given as not made.
                return 0.0
            return 0.0 if tried and all(outcome in trial.unaffected for trial in tried) else math.nan

        held = {name: bool(holds) for name, holds in given.items() if name not in uses}
        if treatment in uses:
            return value * expected(held)
        return value * (expected(held | {treatment: True}) - expected(held | {treatment: False}))

    def _read_trials(self, learner: Player) -> Iterator[Trial]:
        watches_rewards = GOT_REWARD in learner.config.goals
        watched = {name for subject, name in self._variables.items() if subject in self._words.statuses}
        if watches_rewards:
            watched |= {f"reward_{kind}" for kind in self._legend.kinds}
        for (condition, operation), results in learner.trials.items():
            state = self._state(steps(condition))
            # Walking onto a thing does not try it.
            if state and (operation == "^use" or state.kind not in self._legend.things):
                came = {outcome for result in results for outcome in self._outcomes(result, state)}
                yield Trial(state, unaffected=watched - came, has_hurt=watches_rewards and HURT in results)

    def _in_context(self, kind: str, outcome: str, held: Mapping[str, bool], tried: Sequence[Trial]) -> list[Finding]:
        """The findings on a kind where `held` holds. If it has `tried` uses there, the veto's rules come first."""
        findings = [one for one in self._findings if (one.state.kind, one.outcome) == (kind, outcome)]
        has_come = any(outcome not in trial.unaffected for trial in tried)
        is_reward = outcome == f"reward_{kind}"
        has_hurt = is_reward and any(trial.has_hurt for trial in tried)
        if has_come and (findings or has_hurt) and (tally := self._tally(kind, held)):
            # A failure that did not hurt was in vain, and its sign is 0.
            failure = 0.5 if is_reward and not has_hurt else 0
            frequency = (tally.paid + failure * tally.failed) / tally.total
            return [Finding(ObjectState(kind), outcome, frequency, tally.total)]
        of_status = {name: holds for name, holds in held.items() if name not in self._legend.contexts}
        is_known = has_come or of_status == held
        return [
            one
            for one in findings
            if (is_known and self._fits(one.state, of_status) if one.in_any_context else self._fits(one.state, held))
        ]

    def _tally(self, kind: str, held: Mapping[str, bool]) -> Tally | None:
        """The veto's evidence on uses where `held` holds. Of more than two held features, the surest pair counts."""
        by_operation = self._tallies[kind]
        tallies = by_operation.get(Atom("^use")) or next(iter(by_operation.values()), {})
        said = sorted({name for features in tallies for name, _ in features})
        values = {(name, held[self._feature_names[name]]) for name in said if self._feature_names.get(name) in held}
        if not values:
            return _overall(tallies)
        size = min(len(values), 2)
        fitting = [tally for features, tally in tallies.items() if features <= values and len(features) == size]
        return max(fitting, key=lambda tally: abs(tally.paid - tally.failed) / (tally.total + 1), default=None)

    def _significant_features(self, kind: str) -> Iterator[str]:
        """The features that move the veto's evidence, whichever other feature is held still."""
        for tallies in self._tallies[kind].values():
            pairs = defaultdict(list)
            for features, tally in tallies.items():
                state = ObjectState(kind, frozenset(name for name, holds in features if holds))
                finding = Finding(state, "", tally.paid / tally.total, tally.total)
                pairs[frozenset(name for name, _ in features)].append(finding)
            for subject, name in self._feature_names.items():
                tests = [names for names in pairs if subject in names]
                tests = [names for names in tests if len(names) == 2] or tests
                if tests and all(_is_significant(subject, pairs[names]) for names in tests):
                    yield name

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


def _overall(tallies: Mapping[FeatureValues, Tally]) -> Tally | None:
    """All the evidence: that from before any feature was said, and that on both sides of the first one."""
    sides = defaultdict(list)
    for features, tally in tallies.items():
        if len(features) == 1:
            sides[min(features)[0]].append(tally)
    parts = max(sides.values(), key=lambda both: sum(side.total for side in both), default=[])
    parts += [tally for features, tally in tallies.items() if not features]
    return Tally(sum(part.paid for part in parts), sum(part.failed for part in parts)) if parts else None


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
