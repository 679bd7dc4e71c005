"""The words in which ONA learns when an object pays and when it hurts, so that it can veto the operation.

Each feature of the object is an event, present or absent, and the outcome is said of each feature too. So a rule spans
two features, and each result has a table of its own:

    <(is.blue.no.near_crystal &/ ^use) =/> HURT.blue.near_water>

What a sign shows of each of its values is said beside the kind of the object. Nothing here compares the two. Where
they are the same, ONA puts in a variable:

    <((<#1 --> sign> &/ <#1 --> seen>) &/ ^use) =/> PAID.sign>

Each kind that a sign can name is also called `{it}`, so that ONA can want a kind that it has never met. A sign can name
at most 19 kinds. ONA's table holds 20 rules, so more than 10 features are reported in groups of 10. No feature is
dropped, but the time grows with the square of their number.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from berry_gym import Legend
from nars_agent.narsese import Atom, Term, atom, inheritance, sequence, split_rule
from nars_agent.perceptions.words import ANYTHING, ObjectState, Words
from nars_agent.reasoner import TABLE_SIZE, VetoQuestion

PAID = Atom("PAID")
HURT = Atom("HURT")
IS = "is"
NO = "no"
SEEN = Atom("seen")
GROUP_SIZE = TABLE_SIZE // 2
"""The features in one report. Each is two conditions, present and absent, and one table must hold them all."""
MAX_SIGN_VALUES = TABLE_SIZE - 1
"""One report gives a rule for each value, and the rule with the variable must find room beside them."""
FeatureValues = frozenset[tuple[str, bool]]
"""The names of some features, and whether each is present."""


class FeatureRule(NamedTuple):
    """What a rule about features says: touching a kind with these features, two at most, hurts, or pays."""

    kind: str
    features: FeatureValues
    hurts: bool


class Features:
    """Says an object's contexts, what the agent has, and what the signs show.

    Raises:
        ValueError: If a sign has more values than ONA's table holds.
    """

    def __init__(self, words: Words, legend: Legend | None) -> None:
        self.signs = signs = [choice for choice in legend.choices if choice.names_kinds] if legend else []
        """The visible choices whose values are kinds."""
        for sign in signs:
            if len(sign.values) > MAX_SIGN_VALUES:
                raise ValueError(
                    f"The choice {sign.name!r} names {len(sign.values)} kinds, and ONA's table of {TABLE_SIZE} rules "
                    f"has room for {MAX_SIGN_VALUES}. Give it fewer, or pass veto=False."
                )
        self._words = words
        self._named_kinds = {kind for sign in signs for kind in sign.values}
        self.sign_flags = frozenset(flag for sign in signs for flag in sign.flags)

    def pooled_kind(self, kind: str) -> str:
        """The name under which a kind's outcomes are pooled. All kinds that a sign can name are `it`."""
        return ANYTHING if kind in self._named_kinds else kind

    def present(self, state: ObjectState) -> list[str]:
        """The names of the object's own features that are present."""
        left_out = self.sign_flags if state.kind in self._named_kinds else ()
        contexts = [name for name in self._words.contexts if name in state.contexts]
        return contexts + [name for name in self._words.statuses if name in state.status and name not in left_out]

    def questions(self, state: ObjectState, names: Sequence[str]) -> list[VetoQuestion]:
        """The features of these names, the signs, and their outcomes, in groups that are reported apart."""
        if state.kind not in self._named_kinds:
            return list(self._feature_questions(state, names))
        own = self._feature_questions(state, names) if names else ()
        return [*own, *self._sign_questions(state)]

    def vocabulary(self) -> Iterator[Term]:
        """The features and the outcomes that can be said of each kind."""
        for kind in self._words.kinds:
            with_all = ObjectState(kind, frozenset(self._words.contexts), frozenset(self._words.statuses))
            for state, names in product((ObjectState(kind), with_all), ([], self.present(with_all))):
                for question in self.questions(state, names):
                    yield from chain(*question)

    def _feature_questions(self, state: ObjectState, names: Sequence[str]) -> Iterator[VetoQuestion]:
        present = self.present(state)
        features: list[tuple[str, ...]] = [(name,) if name in present else (NO, name) for name in names]
        features = features or [()]  # `is.blue`, and `HURT.blue`.

        def said(prefix: str, some: Sequence[tuple[str, ...]]) -> tuple[Term, ...]:
            return tuple(self._words.word(prefix, state.kind, *feature) for feature in some)

        for number, start in enumerate(range(0, len(features), GROUP_SIZE), 1):
            suffix = "" if number == 1 else str(number)
            beliefs = said(IS, features[start : start + GROUP_SIZE])
            yield VetoQuestion(beliefs, wanted=said(PAID + suffix, features), avoided=said(HURT + suffix, features))

    def _sign_questions(self, state: ObjectState) -> Iterator[VetoQuestion]:
        seen = inheritance(atom(state.kind), SEEN)
        for sign in self.signs:
            beliefs = []
            for value, flag in zip(sign.values, sign.flags, strict=True):
                shown = atom(sign.name) if flag in state.status else atom(NO, sign.name)
                beliefs.append(sequence(inheritance(atom(value), shown), seen))
            yield VetoQuestion(
                tuple(beliefs), (self._words.word(PAID, sign.name),), (self._words.word(HURT, sign.name),)
            )


def outcome_of(result: Term, words: Words) -> Atom | None:
    """`PAID` or `HURT`, if the term is one of the results that are said here."""
    prefix, *names = words.meanings.get(result, [""])
    outcome = prefix.rstrip("0123456789")
    return Atom(outcome) if names and outcome in (PAID, HURT) and prefix not in words.kinds else None


def is_unused_by_veto(rule: Term, words: Words) -> bool:
    """Whether this is a rule about an outcome with no operation. ONA induces those too, and the veto reads none."""
    _, operation, result = split_rule(rule)
    return operation is None and outcome_of(result, words) is not None


def read_rule(rule: Term, words: Words) -> FeatureRule | None:
    """What a rule says of an object's own features. None for any other rule."""
    events, _, result = split_rule(rule)
    outcome = outcome_of(result, words)
    if outcome is None or len(events) != 1 or events[0] not in words.meanings:
        return None
    (_, kind, *one), (_, _, *other) = words.meanings[events[0]], words.meanings[result]
    return FeatureRule(
        kind, frozenset((names[-1], len(names) == 1) for names in (one, other) if names), outcome == HURT
    )
