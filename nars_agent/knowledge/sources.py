"""Reads knowledge from strings and files, and finds the sentences that ONA cannot act on.

Each check yields one message for each sentence that it finds.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import webencodings

from berry_gym.storage import user_path
from berry_gym.validation import unknown
from nars_agent import narsese
from nars_agent.narsese import Compound, NarseseError, RuleParts, Sentence, Term, atoms, operator, subterms
from nars_agent.perceptions import Encoder, manual
from nars_agent.perceptions.objects import REACHED
from nars_agent.reasoner import TABLE_SIZE

Source = str | os.PathLike[str]


class Line(NamedTuple):
    """A sentence, and what a message calls its place."""

    where: str
    sentence: Sentence

    def with_term(self, term: Term) -> Line:
        return Line(self.where, replace(self.sentence, term=term))


def read(sources: Source | Iterable[Source], name: str, operations: Collection[str]) -> list[Line]:
    """The beliefs in strings of Narsese and in files. A string is a path if it ends in `.nal` or the file exists."""
    if isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable):
        return list(_read_one(sources, name, operations))
    return [line for i, source in enumerate(sources) for line in _read_one(source, f"{name}[{i}]", operations)]


def read_question(text: str) -> Line:
    sentence = narsese.parse_long(text, "The question")
    if sentence.punctuation != "?":
        raise NarseseError(f'A question ends in "?", and a belief goes to tell(): {text}')
    return Line("The question", sentence)


def refuse_other_presets(lines: Iterable[Line], encoder: Encoder, preset: str) -> None:
    """Refuse a form of NARCA's manual that the preset neither says nor translates."""
    if encoder.grid is None:
        return
    for where, sentence in lines:
        for part in subterms(sentence.term):
            fitting = manual.presets_for(part)
            if manual.is_label(part, encoder.grid.kinds) and not encoder.says_labels:
                needed = "compact"
            elif fitting and preset not in fitting:
                needed = fitting[0]
            else:
                continue
            raise NarseseError(f"{where} has {part}, which preset {preset!r} cannot say. Use preset={needed!r}.")


def unusable_rules(lines: Sequence[Line], encoder: Encoder) -> Iterator[str]:
    """Rules that no world and no further knowledge could make ONA act on."""
    for where, rule in _rules(lines):
        if fault := encoder.rule_fault(rule):
            yield f"{where} {fault}."
    for where, (events, operation, _) in _rules(lines):
        if operation and len(events) > 1 and any(map(narsese.has_variable, events)):
            yield f"{where} has a variable among several events before an operation, and ONA cannot match that."


def unknown_terms(lines: Sequence[Line], vocabulary: set[Term], encoder: Encoder) -> Iterator[str]:
    """Rules whose condition nothing produces, or whose result nothing wants.

    If the encoder cannot list its vocabulary, only a near miss is named.
    """
    rules = list(_rules(lines))
    wanted = vocabulary | {event for _, rule in rules for event in rule.events}
    produced = vocabulary | {rule.result for _, rule in rules} | {line.sentence.term for line in lines}
    for where, rule in rules:
        for term, known in [*((event, produced) for event in rule.events), (rule.result, wanted)]:
            for part in _conjuncts(term) if encoder.says_labels else [term]:
                if operator(part) or _is_among(part, known):
                    continue
                if encoder.has_vocabulary and narsese.is_compound(part, "&&"):
                    yield f'{where} has {part}, which the agent never says. Join its events with "&/".'
                elif nearest := _nearest(part, vocabulary, cutoff=0 if encoder.has_vocabulary else 0.6):
                    yield f"{where} has {part}, which the agent never says. The nearest that it does is {nearest}."


def idle_sentences(lines: Iterable[Line], premises: Collection[Term], kinds: Collection[str]) -> Iterator[str]:
    """Sentences that are neither rules nor facts about this world's objects, nor follow from one of `premises`."""
    for where, sentence in lines:
        match sentence.term:
            case Compound("=/>", _):
                continue
            case Compound("==>" | "<=>", (premise, _)) if _is_among(premise, premises):
                continue
        words = [word.split(".")[0] for word in atoms(sentence.term)]
        near = [kind for word in words if word not in kinds for kind in get_close_matches(word, kinds, n=1)]
        hint = f" Did you mean {{{near[0]}}}?" if near else ""
        yield (
            f'{where} has no bearing on what the agent does: it is neither a "=/>" rule, nor a class or a likeness of '
            f"this world's objects ({', '.join(kinds)}).{hint}"
        )


def idle_reaching(lines: Iterable[Line], obstacles: Collection[str]) -> Iterator[str]:
    """Rules that need one of these kinds to be walked into, in an env where that does nothing."""
    for where, (events, operation, _) in _rules(lines):
        parts = [part for event in events for part in subterms(event)]
        named = [atoms(part)[0].split(".")[0] for part in parts if narsese.is_compound(part, "{")]
        kinds = [kind for kind in named if kind in obstacles]
        if REACHED in parts and kinds and not operation:
            yield (
                f"{where} needs {{{kinds[0]}}} to be reached, and walking into it does nothing here. "
                "Give the rule an operation, such as ^pickup or ^toggle."
            )


def crowded_tables(lines: Iterable[Line]) -> Iterator[str]:
    promising = {line.sentence.term: line for line in lines if line.sentence.frequency > 0.5}
    counts: Counter[tuple[Term | None, Term]] = Counter()
    for where, (_, operation, result) in _rules(promising.values()):
        counts[operation, result] += 1
        if counts[operation, result] == TABLE_SIZE + 1:
            yield f"{where} is one rule too many: ONA holds {TABLE_SIZE} for {result} and one operation. Use a class."


def _read_one(source: Source, name: str, operations: Collection[str]) -> Iterator[Line]:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"{name} is Narsese, the path of a .nal file, or a list of those, not {source!r}.")
    is_file = not isinstance(source, str) or _names_a_file(source)
    content = _read_file(user_path(source)) if is_file else str(source)
    lines = re.split(r"\r\n?|\n", content.replace("\ufeff", ""))
    for number, line in enumerate(lines, 1):
        if text := line.partition("//")[0].strip():
            has_lines = is_file or len(lines) > 1
            where = f"{source if is_file else name}, line {number}," if has_lines else name
            yield Line(where, _read_belief(text, where, operations))


def _read_belief(text: str, where: str, operations: Collection[str]) -> Sentence:
    if text.startswith("*") or text.isdigit():
        raise NarseseError(f"{where} is a shell command, and the agent runs ONA's shell itself. Remove: {text[:80]}")
    sentence = narsese.parse_long(text, where)
    if sentence.punctuation != ".":
        raise NarseseError(f'{where} takes only beliefs, which end in "."; goals go in goals=. Remove: {text}')
    match sentence.term:
        case Compound("==>", (condition, _)) if operator(narsese.steps(condition)[-1]):
            raise NarseseError(f'{where} has an operation before "==>", and ONA acts only on "=/>" rules: {text}')
    for word in atoms(sentence.term):
        if operator(word) and word not in operations:
            lacking = unknown("operation", word, operations)
            raise NarseseError(f"{where} has an operation that the agent lacks. {lacking}")
    return sentence


def _names_a_file(text: str) -> bool:
    return text.lower().endswith(".nal") or (not text.endswith(".") and os.path.isfile(text))  # noqa: PTH113


def _read_file(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise type(error)(f"The knowledge in {path} cannot be read: {error.strerror}. Check the path.") from None
    # A comment may be in any encoding. Outside one, the parser refuses whatever is not ASCII.
    return webencodings.decode(data, "utf-8")[0]


def _nearest(term: str, vocabulary: Collection[str], cutoff: float) -> str | None:
    """The known term that is spelt most like this one: by its words, whatever their case, order and brackets."""

    def words(text: str) -> str:
        return " ".join(sorted(re.findall(r"[a-z0-9]+", text.lower())))

    by_words = {words(known): known for known in sorted(vocabulary)}
    found = get_close_matches(words(term), by_words, n=1, cutoff=cutoff)
    return by_words[found[0]] if found else None


def _rules(lines: Iterable[Line]) -> Iterator[tuple[str, RuleParts]]:
    return ((where, narsese.split_rule(sentence.term)) for where, sentence in lines if sentence.is_rule)


def _conjuncts(term: Term) -> list[Term]:
    if isinstance(term, Compound) and term.connector == "&&":
        return [inner for part in term.parts for inner in _conjuncts(part)]
    return [term]


def _is_among(pattern: Term, known: Collection[Term]) -> bool:
    if narsese.has_variable(pattern):
        return any(narsese.matches(pattern, term) for term in known)
    return pattern in known
