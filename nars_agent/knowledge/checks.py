"""Finds the sentences that ONA cannot honour. Each function yields a message for each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches

from nars_agent.knowledge.reading import Line
from nars_agent.terms import Atom, Compound, Term, has_variable, is_rule, operator, split_rule, subterms

TABLE_SIZE = 20
"""The rules that ONA holds for one result and operation."""


def unheard_terms(lines: Sequence[Line], vocabulary: Collection[str], complete: bool, labels: bool) -> Iterator[str]:
    """A rule is idle if nothing produces its condition, or nothing wants its result.

    If the vocabulary is not `complete`, only a near miss is named. Compact `labels` are said joined by `&&`.
    """
    rules = list(_rules(lines))
    conditions = {str(event) for _, events, _, _ in rules for event in events}
    results = {str(result) for *_, result in rules} | {str(sentence.term) for _, sentence in lines}
    for where, events, _, result in rules:
        for term, others in [*((event, results) for event in events), (result, conditions)]:
            for part in _conjuncts(term) if labels else [term]:
                if operator(part) or _matches(part, {*vocabulary, *others}):
                    continue
                nearest = _nearest(str(part), vocabulary, cutoff=0 if complete else 0.6)
                if complete and len(_conjuncts(part)) > 1:
                    yield f'{where} has {part}, which the agent never says. Join its events with "&/".'
                elif nearest:
                    yield f"{where} has {part}, which the agent never says. The nearest that it does is {nearest}."


def idle_sentences(lines: Iterable[Line], vocabulary: Collection[str], kinds: Collection[str]) -> Iterator[str]:
    """Those that are neither rules nor facts about this world's objects, and from which no event follows."""
    for where, sentence in lines:
        match sentence.term:
            case Compound("=/>", _):
                continue
            case Compound("==>" | "<=>", (premise, _)) if _matches(premise, set(vocabulary)):
                continue
        words = [part.name.split(".")[0] for part in subterms(sentence.term) if isinstance(part, Atom)]
        near = [kind for word in words if word not in kinds for kind in get_close_matches(word, kinds, n=1)]
        hint = f" Did you mean {{{near[0]}}}?" if near else ""
        yield (
            f'{where} has no bearing on what the agent does: it is neither a "=/>" rule, nor a class or a likeness of '
            f"this world's objects ({', '.join(kinds)}).{hint}"
        )


def idle_reaching(lines: Iterable[Line], blocking: Collection[str]) -> Iterator[str]:
    """For an env in which walking into these kinds does nothing."""
    for where, events, operation, _ in _rules(lines):
        said = " ".join(map(str, events))
        kinds = [name for name in re.findall(r"\{(\w+)", said) if name in blocking]
        if "[reached]" in said and kinds and not operation:
            yield (
                f"{where} needs {{{kinds[0]}}} to be reached, and walking into it does nothing here. "
                "Give the rule an operation, such as ^pickup or ^toggle."
            )


def acting_on_closer(lines: Iterable[Line]) -> Iterator[str]:
    for where, events, operation, _ in _rules(lines):
        if operation and any("[closer]" in str(event) for event in events):
            yield f"{where} acts on [closer], which is said only as the result of a move. Use [ahead] or [reached]."


def unmatched_variables(lines: Iterable[Line]) -> Iterator[str]:
    for where, events, operation, _ in _rules(lines):
        if operation and len(events) > 1 and any(map(has_variable, events)):
            yield f"{where} has a variable among several events before an operation, and ONA cannot match that."


def crowded_tables(lines: Iterable[Line]) -> Iterator[str]:
    promising = {line.sentence.term: line for line in lines if line.sentence.frequency > 0.5}
    counts: Counter[tuple[Term | None, Term]] = Counter()
    for where, _, operation, result in _rules(promising.values()):
        counts[operation, result] += 1
        if counts[operation, result] == TABLE_SIZE + 1:
            yield f"{where} is one rule too many: ONA holds {TABLE_SIZE} for {result} and one operation. Use a class."


def _nearest(term: str, vocabulary: Collection[str], cutoff: float) -> str | None:
    """By its words, whatever their case, order and brackets."""

    def words(text: str) -> str:
        return " ".join(sorted(re.findall(r"[a-z0-9]+", text.lower())))

    by_words = {words(known): known for known in sorted(vocabulary)}
    found = get_close_matches(words(term), by_words, n=1, cutoff=cutoff)
    return by_words[found[0]] if found else None


def _rules(lines: Iterable[Line]) -> Iterator[tuple[str, list[Term], Term | None, Term]]:
    """Each rule's place, the events of its condition, its operation, and its result."""
    return ((where, *split_rule(sentence.term)) for where, sentence in lines if is_rule(sentence))


def _conjuncts(term: Term) -> list[Term]:
    if isinstance(term, Compound) and term.connector == "&&":
        return [inner for part in term.parts for inner in _conjuncts(part)]
    return [term]


def _matches(term: Term, known: set[str]) -> bool:
    if not has_variable(term):
        return str(term) in known
    pattern = re.compile(".+".join(map(re.escape, re.split(r"[$#?][\w.-]+", str(term)))))
    return any(map(pattern.fullmatch, known))
