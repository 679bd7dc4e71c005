"""The veto (`veto=`): when the reasoner is told an object's features, and asked whether it would touch the object.

The rules that lead to a goal name an object by its kind alone. Features are reported only once the kind has failed,
which means that it has hurt or has been used in vain. The kind's last 16 successes are then reported too.

An object for which the reasoner chooses no operation is skipped. The random action that stands in for no choice does
not use the object either. Exploration still tries the object, and does so sooner after a vetoed object has paid.

The veto changes nothing in a world with no contexts and no sign. `nars_agent.perceptions.features` has its terms.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from berry_gym.types import Json
from nars_agent.narsese import Term, parse_term
from nars_agent.perceptions import Percept
from nars_agent.perceptions.objects import ObjectEncoder
from nars_agent.perceptions.words import ObjectState
from nars_agent.reasoner import Decision, Reasoner, Report, RuleRefresher, VetoQuestion

MAX_UNTOLD = 16
"""The most successes of a kind that are kept until it first fails. With more, a new harm would be slow to tell."""


@dataclass
class VetoRecord:
    """Which kinds have paid and which have failed. This decides what is reported and asked. It holds no verdict."""

    paid: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    features: dict[str, list[str]] = field(default_factory=dict)
    """By kind, the features that it has had when touched. Others are not said: the work grows with their square."""
    untold: dict[str, list[tuple[ObjectState, Term]]] = field(default_factory=lambda: defaultdict(list))
    """For a kind that has never failed, the last states and operations in which it paid."""

    def to_json(self) -> Json:
        untold = [
            [pooled, state.kind, sorted(state.contexts), sorted(state.status), operation]
            for pooled, touches in self.untold.items()
            for state, operation in touches
        ]
        return {"paid": sorted(self.paid), "failed": sorted(self.failed), "features": self.features, "untold": untold}

    def load(self, saved: Json) -> None:
        self.paid.update(saved["paid"])
        self.failed.update(saved["failed"])
        self.features.update(saved["features"])
        for pooled, kind, contexts, status, operation in saved["untold"]:
            self.untold[pooled].append(
                (ObjectState(kind, frozenset(contexts), frozenset(status)), parse_term(operation))
            )


class Veto:
    """Asks one reasoner whether it would touch an object. With `caches`, verdicts are reused until one proves wrong.

    A frozen reasoner needs a `refresher`.
    """

    def __init__(
        self,
        encoder: ObjectEncoder,
        record: VetoRecord,
        reasoner: Reasoner,
        caches: bool,
        refresher: RuleRefresher | None,
    ) -> None:
        assert encoder.features is not None
        self.encoder = encoder
        self.features = encoder.features
        self._record = record
        self._reasoner = reasoner
        self._caches = caches
        self._refresher = refresher
        self._verdicts: dict[str, dict[ObjectState, Decision | None]] = defaultdict(dict)

    def suspect(self, percept: Percept[Term]) -> ObjectState | None:
        """The object's state, if the reasoner is to be asked about it."""
        state = self.encoder.vetoable.get(percept.subject)
        return state if state and self.has_failed(state) else None

    def beliefs(self, percept: Percept[Term]) -> list[Term]:
        """What the reasoner is told when it is asked about the object."""
        state = self.suspect(percept)
        return [belief for question in self._questions(state) for belief in question.beliefs] if state else []

    def has_failed(self, state: ObjectState) -> bool:
        return self.features.pooled_kind(state.kind) in self._record.failed

    def has_paid(self, state: ObjectState) -> bool:
        return self.features.pooled_kind(state.kind) in self._record.paid

    def verdict(self, state: ObjectState) -> Decision | None:
        """The operation that the reasoner would apply to the object. None if it vetoes each, or wants none."""
        verdicts = self._verdicts[self.features.pooled_kind(state.kind)]
        if state in verdicts:
            return verdicts[state]
        groups = self._questions(state)
        question = VetoQuestion(
            *(tuple(term for terms in part for term in terms) for part in zip(*groups, strict=True))
        )
        decision = self._reasoner.ask_veto(question)
        if decision and self._refresher:
            self._refresher.after_verdict(question, decision)
        if self._caches:
            verdicts[state] = decision
        return decision

    def notice(self, state: ObjectState) -> None:
        """Add this object's features to those that are reported for its kind."""
        known = self._record.features.setdefault(state.kind, [])
        if new := [name for name in self.features.present(state) if name not in known]:
            known += new
            self.forget_verdicts(state)

    def reports(self, state: ObjectState, operation: Term, paid: bool) -> list[tuple[Report, bool]]:
        """The reports of a touch, each with whether it is a failure. A first failure follows the kept successes."""
        record = self._record
        pooled = self.features.pooled_kind(state.kind)
        if paid:
            record.paid.add(pooled)
        if paid and pooled not in record.failed:
            record.untold[pooled] = [*record.untold[pooled], (state, operation)][-MAX_UNTOLD:]
            return []
        record.failed.add(pooled)
        successes = [one for touch in record.untold.pop(pooled, ()) for one in self._reports(*touch, paid=True)]
        return [*successes, *self._reports(state, operation, paid)]

    def forget_verdicts(self, state: ObjectState) -> None:
        """Drop the cached verdicts on this object's kind."""
        self._verdicts.pop(self.features.pooled_kind(state.kind), None)

    def _questions(self, state: ObjectState) -> list[VetoQuestion]:
        return self.features.questions(state, self._record.features.get(state.kind, ()))

    def _reports(self, state: ObjectState, operation: Term, paid: bool) -> Iterator[tuple[Report, bool]]:
        for beliefs, wanted, avoided in self._questions(state):
            came, stayed_away = (wanted, avoided) if paid else (avoided, wanted)
            yield Report(beliefs, operation, came, stayed_away), not paid


class Screening:
    """The veto's verdicts in one step, on the objects in the order in which they are asked about.

    Attributes:
        allowed_by: The rule by which the last object passed. None if there was no need to ask.
        vetoed: The full name of each object that did not pass.
        vetoed_actions: The actions that would touch one of those now.
    """

    def __init__(self, veto: Veto | None) -> None:
        self._veto = veto
        self.allowed_by: Term | None = None
        self.vetoed: list[Term] = []
        self.vetoed_actions: set[int] = set()

    def passes(self, percept: Percept[Term]) -> bool:
        """Whether the object may be pursued."""
        self.allowed_by = None
        veto = self._veto
        state = veto.suspect(percept) if veto else None
        if veto is None or state is None:
            return True
        if decision := veto.verdict(state):
            self.allowed_by = decision.rule
            return True
        self.vetoed_actions.update(percept.touches)
        if not veto.has_paid(state):  # Only knowledge can lead to it, and no feature tells its objects apart yet.
            return True
        self.vetoed.append(veto.encoder.term(state.name))
        return False
