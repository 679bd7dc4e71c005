"""Reads knowledge from strings and files, and finds the sentences that ONA cannot honour."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import NamedTuple

import webencodings

from berry_gym.validation import unknown
from nars_agent.narsese import (
    Atom,
    Compound,
    NarseseError,
    Sentence,
    Term,
    has_variable,
    is_rule,
    operator,
    parse_long,
    parse_term,
    sequence,
    split_rule,
    steps,
    subterms,
)

# Reads knowledge from strings of Narsese and from files.

Source = str | os.PathLike[str]


class Line(NamedTuple):
    where: str
    sentence: Sentence


def read(sources: Source | Iterable[Source], name: str, operations: Collection[str]) -> list[Line]:
    """The beliefs in strings of Narsese and in files. A string is a path if it ends in `.nal` or the file exists."""
    if isinstance(sources, str | os.PathLike):
        return list(_read_one(sources, name, operations))
    if not isinstance(sources, Iterable):
        raise TypeError(f"{name} is Narsese, the path of a .nal file, or a list of those, not {sources!r}.")
    return [line for i, source in enumerate(sources) for line in _read_one(source, f"{name}[{i}]", operations)]


def read_question(text: str) -> Line:
    sentence = parse_long(text, "The question")
    if sentence.punctuation != "?":
        raise NarseseError(f'A question ends in "?", and a belief goes to tell(): {text}')
    return Line("The question", sentence)


def _read_one(source: Source, name: str, operations: Collection[str]) -> Iterator[Line]:
    is_file = isinstance(source, os.PathLike) or (isinstance(source, str) and _names_a_file(source))
    if not (is_file or isinstance(source, str)):
        raise TypeError(f"{name} is Narsese in a string, or the path of a .nal file, not {source!r}.")
    lines = re.split(r"\r\n?|\n", (_text_of(Path(source)) if is_file else str(source)).replace("\ufeff", ""))
    for number, line in enumerate(lines, 1):
        if not (text := line.partition("//")[0].strip()):
            continue
        where = f"{source if is_file else name}, line {number}," if is_file or len(lines) > 1 else name
        if text.startswith("*") or text.isdigit():
            raise NarseseError(
                f"{where} is a shell command, and the agent runs ONA's shell itself. Remove: {text[:80]}"
            )
        sentence = parse_long(text, where)
        if sentence.punctuation != ".":
            raise NarseseError(f'{where} is no belief. Knowledge ends in ".", and goals go in goals=. Remove: {text}')
        match sentence.term:
            case Compound("==>", (condition, _)) if operator(steps(condition)[-1]):
                raise NarseseError(f'{where} has an operation before "==>", and ONA acts only on "=/>" rules: {text}')
        for part in subterms(sentence.term):
            if isinstance(part, Atom) and operator(part) and part.name not in operations:
                raise NarseseError(
                    f"{where} has an operation that the agent lacks. {unknown('operation', part.name, operations)}"
                )
        yield Line(where, sentence)


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".nal") or (not text.endswith(".") and os.path.isfile(text))  # noqa: PTH113


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise type(error)(f"The knowledge in {path} cannot be read: {error.strerror}. Check the path.") from None
    # A comment may be in any encoding. Outside one, the parser refuses whatever is not ASCII.
    return webencodings.decode(data, "utf-8")[0]


# Finds the sentences that ONA cannot honour. Each function yields a message for each.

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


# The forms of NARCA's manual: which preset can say each, and their translation for the default.

_LABEL = re.compile(r"[LAR]([a-z]\w*?)\.?\d+")
_PLACES = ("[ahead]", "[leftward]", "[rightward]", "[reached]")
_OTHER_WORDS = re.compile(r"\[(new|gone|further|orient-\w+)\]|delta_(forward|sideways)")


def refuse_other_presets(lines: Iterable[Line], preset: str, kinds: Collection[str], labels: bool) -> None:
    """Refuse a form of the manual that the preset neither says nor translates."""
    for where, sentence in lines:
        for part in subterms(sentence.term):
            label = _LABEL.fullmatch(part.name) if isinstance(part, Atom) else None
            fitting = ["compact"] if label and label[1] in kinds and not labels else _presets_for(part)
            if fitting and (label or preset not in fitting):
                raise NarseseError(
                    f"{where} has {part}, which preset {preset!r} cannot say. Use preset={fitting[0]!r}."
                )


def _presets_for(term: Term) -> list[str]:
    """Empty for a term that is none of the manual's."""
    match term:
        case Compound("-->", (_, word)) if str(word) in _PLACES:
            return ["manual", "narca", "default"]
        case Compound("-->", (_, word)) if str(word) == "[closer]":
            return ["narca", "manual"]
        case Compound("-->", (_, word)) if _OTHER_WORDS.fullmatch(str(word)):
            return ["manual"]
    return []


def for_default(line: Line, said: Collection[str]) -> list[Line]:
    """`<{key} --> [reached]>` becomes `({key} &/ [reached])`, and `<$obj --> [reached]>` just `[reached]`.

    `said` are the preset's terms for places.
    """
    match line.sentence.term:
        case Compound("=/>", (condition, result)):
            moves = bool(_ways_to_say(result, said))
            results = [ways[-1] for ways in _ways_to_say(result, said)] or [result]
            options = product(*(_ways_to_say(event, said, not moves) or [[event]] for event in steps(condition)))
            conditions = [sequence(*dict.fromkeys(event for way in ways for event in way)) for ways in options]
            terms = [Compound("=/>", parts) for parts in product(conditions, results)]
            return [Line(line.where, replace(line.sentence, term=term)) for term in terms]
    return [line]


def _ways_to_say(term: Term, said: Collection[str], with_kind: bool = True) -> list[list[Term]]:
    """Each is a sequence of events about the object in focus."""
    match term:
        case Compound("-->", (subject, place)) if str(place) in (*_PLACES, "[behind]"):
            kind = subject if isinstance(subject, Compound) else Compound("{", (subject,))
            is_anything = has_variable(kind) and "." not in str(kind)
            named = [kind] if with_kind and not is_anything else []
            # The default has words of their own for an object in the very next cell.
            next_cell = [str(place).replace("]", ".adjacent]"), *(["[facing]"] if str(place) == "[ahead]" else [])]
            places = [place, *(parse_term(one) for one in next_cell if one in said)]
            return [[*named, one] for one in places]
    return []
