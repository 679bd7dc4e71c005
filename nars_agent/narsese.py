"""Narsese: its terms and sentences, and a parser that refuses whatever ONA would die on or misread."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NoReturn

# Narsese as typed values. `str()` of any of them is the text that ONA reads.

ATOM_LENGTH = 31
COPULAS = ("-->", "<->", "==>", "<=>", "=/>", "|->")
SETS = {"{": "}", "[": "]"}
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]*")


@dataclass(frozen=True, slots=True)
class Atom:
    """A word, an operation (`^use`) or a variable (`$x`, `#x`, `?x`)."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Compound:
    """One or two terms under a copula (`-->`), a connector (`&/`) or the opening bracket of a set."""

    connector: str
    parts: tuple[Term, ...]

    def __str__(self) -> str:
        if self.connector in SETS:
            return self.connector + " ".join(map(str, self.parts)) + SETS[self.connector]
        if len(self.parts) == 1:
            return f"({self.connector} {self.parts[0]})"
        inside = f"{self.parts[0]} {self.connector} {self.parts[1]}"
        return f"<{inside}>" if self.connector in COPULAS else f"({inside})"


Term = Atom | Compound


@dataclass(frozen=True, slots=True)
class Sentence:
    """A belief (`.`), a goal (`!`) or a question (`?`)."""

    term: Term
    punctuation: str = "."
    tense: str | None = None
    truth: tuple[float, float] | None = None
    """Frequency and confidence."""
    delay: float | None = None
    """ONA's `dt`: the ticks from a rule's condition to its result."""

    @property
    def frequency(self) -> float:
        return self.truth[0] if self.truth else 1.0

    @property
    def confidence(self) -> float:
        return self.truth[1] if self.truth else 0.9

    def __str__(self) -> str:
        delay = "" if self.delay is None else f"dt={self.delay:.6f} "
        tense = f" {self.tense}" if self.tense else ""
        truth = f" {{{self.truth[0]:.6f} {self.truth[1]:.6f}}}" if self.truth else ""
        return f"{delay}{self.term}{self.punctuation}{tense}{truth}"


@lru_cache(maxsize=65536)
def atom(*names: str) -> str:
    """One safe word for these names, of any spelling, that differs from the word for any other names.

    Plain names are joined with dots. If one is not plain, or the word is too long for ONA, it ends in a digest.
    """
    joined = ".".join(names)
    if len(joined) <= ATOM_LENGTH and all(_PLAIN.fullmatch(name) for name in names):
        return joined
    digest = hashlib.sha256(ascii(names).encode()).hexdigest()[:10]
    stem = ".".join(filter(None, ("_".join(re.findall(r"[A-Za-z0-9]+", name)) for name in names)))
    return f"{stem[: ATOM_LENGTH - len(digest) - 1].strip('._') or 'x'}-{digest}"


def subterms(term: Term) -> Iterator[Term]:
    """The term and all that is inside it."""
    yield term
    if isinstance(term, Compound):
        for part in term.parts:
            yield from subterms(part)


def sequence(*events: Term) -> Term:
    return reduce(lambda first, then: Compound("&/", (first, then)), events)


def steps(term: Term) -> list[Term]:
    """The events of a sequence in order; any other term is a sequence of one."""
    match term:
        case Compound("&/", (first, then)):
            return [*steps(first), then]
    return [term]


def operator(term: Term) -> str | None:
    """The `^name` of an operation, with or without arguments."""
    match term:
        case Atom(name) | Compound("-->", (_, Atom(name))) if name.startswith("^"):
            return name
    return None


def is_variable(term: Term) -> bool:
    return isinstance(term, Atom) and term.name[0] in "$#?"


def has_variable(term: Term) -> bool:
    return any(map(is_variable, subterms(term)))


def renamed(term: Term, names: Mapping[str, str]) -> Term:
    if isinstance(term, Atom):
        return Atom(names.get(term.name, term.name))
    return Compound(term.connector, tuple(renamed(part, names) for part in term.parts))


def normal_form(term: Term) -> str:
    """The same text for terms that differ only in the names of their variables, as ONA renames those."""
    variables = dict.fromkeys(str(part) for part in subterms(term) if is_variable(part))
    return str(renamed(term, {name: f"{name[0]}{number}" for number, name in enumerate(variables, 1)}))


def is_rule(sentence: Sentence) -> bool:
    return isinstance(sentence.term, Compound) and sentence.term.connector == "=/>"


def split_rule(rule: Term) -> tuple[list[Term], Term | None, Term]:
    """The events in an implication's condition, its operation, and its result."""
    assert isinstance(rule, Compound)
    events = steps(rule.parts[0])
    if operator(events[-1]):
        return events[:-1], events[-1], rule.parts[1]
    return events, None, rule.parts[1]


def join_rule(events: Sequence[Term], operation: Term | None, result: Term) -> Term:
    condition = sequence(*events, operation) if operation else sequence(*events)
    return Compound("=/>", (condition, result))


# Reads Narsese, and refuses whatever ONA would die on or read as something else.

LINE_LENGTH = 1022  # ONA's buffer of 1,024 bytes also holds the newline and a zero.
DEPTH = 6  # A term is a binary tree in 64 slots.
VARIABLES = 9
SEQUENCE_LENGTH = 3

_CONNECTORS = ("&/", "&&", "||", "/1", "/2", "\\1", "\\2", "*", "&", "|", "-", "~")
_UNARY = ("!", "*", "+", "=")
# ONA would read "&|" as the intersection "&"; "&&" is its way to say "together".
_SYNONYMS = {"&|": "&&", "--": "!"}
_SYMBOLS = sorted((*COPULAS, *_CONNECTORS, *_UNARY, *_SYNONYMS), key=len, reverse=True)
_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOLS)))
_WORD = re.compile(r"[$#?^]?[A-Za-z0-9]\w*(?:[.-]\w+)*", re.ASCII)
_NUMBER = r"(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+))"
_DELAY = re.compile(rf"dt={_NUMBER}\s")
_TENSE = re.compile(r":[|/\\]:")
_TRUTH = re.compile(rf"\{{\s*{_NUMBER}[\s,]+{_NUMBER}\s*\}}|%{_NUMBER}(?:;{_NUMBER})?%")
_PUNCTUATION = re.compile(r"[.!?]")


class NarseseError(ValueError):
    """Narsese that was kept from ONA."""


def parse(text: str, where: str = "The sentence") -> Sentence:
    """Read one sentence. `where` names it in an error."""
    return _sentence(_Reader(text, where))


def parse_long(text: str, where: str) -> Sentence:
    """Read a sentence whose names may be too long for ONA. It must pass `parse` once they have been shortened."""
    return _sentence(_Reader(text, where, longest_name=LINE_LENGTH))


def _sentence(reader: _Reader) -> Sentence:
    delay = reader.take(_DELAY)
    if delay and not 0 <= float(delay[1]) < 1e9:
        reader.fail("has a delay outside 0 to 1,000,000,000 ticks", at=0)
    term = reader.whole_term()
    punctuation = reader.take(_PUNCTUATION) or reader.expected('".", "!" or "?" should end the sentence')
    tense = reader.take(_TENSE)
    if punctuation[0] == "!" and not (tense and tense[0] == ":|:"):
        reader.fail('is a goal, which ONA takes only in the present: write "! :|:"')
    if punctuation[0] == "." and tense and tense[0] != ":|:":
        reader.fail('is a belief about the past or the future, which ONA does not take: write ":|:" or no tense')
    if punctuation[0] == "." and isinstance(term, Compound) and term.connector == "=/>":
        if tense:
            reader.fail('is a rule, which ONA would store with no tense and less confidence: remove ":|:"')
        match steps(term.parts[0])[1:][-1:]:
            case [Compound("-->", (Compound("*", (Compound("{", (doer, *_)), *_)), _)) as last] if operator(last):
                if doer != Atom("SELF") and not is_variable(doer):
                    reader.fail("is a rule about another's operation, which ONA drops: write {SELF}", at=0)
    truth = reader.truth() if punctuation[0] != "?" else None
    reader.end("the sentence should end (the order is term, punctuation, tense, truth value)")
    sentence = Sentence(term, punctuation[0], tense[0] if tense else None, truth, float(delay[1]) if delay else None)
    if len(str(sentence)) > LINE_LENGTH:
        reader.fail(f"passes ONA's {LINE_LENGTH:,} characters a line once written out: use shorter names", at=0)
    return sentence


@lru_cache(maxsize=65536)
def parse_term(text: str, where: str = "The term") -> Term:
    """Read a term with no punctuation."""
    reader = _Reader(text, where)
    term = reader.whole_term()
    reader.end("the term should end")
    return term


class _Reader:
    def __init__(self, text: str, where: str, longest_name: int = ATOM_LENGTH) -> None:
        if not isinstance(text, str):
            raise NarseseError(f"{where} should be Narsese in a string, not {text!r}.")
        self.text, self.where, self.at = text.strip(), where, 0
        self.longest_name = longest_name
        if len(self.text) > LINE_LENGTH:
            self.fail(f"has {len(self.text):,} characters, and ONA reads {LINE_LENGTH:,} a line: split it", at=0)

    def fail(self, problem: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        start = max(0, at - 80)
        shown = "".join(c if c.isprintable() else " " for c in self.text[start : start + 120])
        raise NarseseError(f"{self.where} {problem}:\n    {shown}\n    {' ' * (at - start)}^")

    def expected(self, what: str) -> NoReturn:
        self.fail(f"has {self.peek()!r} where {what}" if self.peek() else f"stops where {what}")

    def peek(self) -> str:
        while self.text[self.at : self.at + 1] in (" ", "\t", ","):
            self.at += 1
        return self.text[self.at : self.at + 1]

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def end(self, what: str) -> None:
        if self.peek():
            self.expected(what)

    def truth(self) -> tuple[float, float] | None:
        if not (found := self.take(_TRUTH)):
            return None
        frequency, confidence = float(found[1] or found[3]), round(float(found[2] or found[4] or 0.9), 6)
        # ONA drops a sentence of less confidence without a word, and divides by zero at 1.
        if not (0 <= frequency <= 1 and 0.01 <= confidence < 1):
            self.fail("needs a frequency from 0 to 1 and a confidence from 0.01 to below 1", at=found.start())
        return round(frequency, 6), confidence

    def whole_term(self) -> Term:
        term = self.term(1)
        inside = list(subterms(term))
        signs = Counter(word.name[0] for word in set(inside) if isinstance(word, Atom) and word.name[0] in "$#?")
        if max(signs.values(), default=0) > VARIABLES:
            self.fail(f"has more than ONA's {VARIABLES} variables of one kind", at=0)
        for events in map(steps, inside):
            if sum(operator(event) is not None for event in events) > 1:
                self.fail("has two operations in one sequence, and ONA holds one: write a rule for each", at=0)
            if len(events) - (operator(events[-1]) is not None) > SEQUENCE_LENGTH:
                self.fail(f"has a sequence of more than ONA's {SEQUENCE_LENGTH} events and an operation", at=0)
        return term

    def term(self, depth: int) -> Term:
        opening = self.peek()
        if depth > DEPTH:
            self.fail(f"is nested more than ONA's {DEPTH} levels deep: give an inner part a name")
        if opening in SETS:
            self.at += 1
            return Compound(opening, self.parts(depth, SETS[opening], "set"))
        if opening in ("(", "<"):
            self.at += 1
            return self.compound(depth, ")" if opening == "(" else ">")
        word = self.take(_WORD) or self.expected("a term should start (a name has ASCII letters, digits and _)")
        if len(word[0]) > self.longest_name:
            self.fail(f"has a name longer than the {ATOM_LENGTH} characters that ONA keeps", at=word.start())
        return Atom(word[0])

    def compound(self, depth: int, closing: str) -> Term:
        start, what = self.at, "statement" if closing == ">" else "compound"
        if connector := self.symbol():
            parts = self.parts(depth, closing, what)
        else:
            first = self.term(depth + 1)
            connector = self.symbol() or self.expected("a copula or a connector should stand (a name has no spaces)")
            parts = (first, self.term(depth + 1))
            self.close(closing, what)
        if connector not in (_UNARY if len(parts) == 1 else (*COPULAS, *_CONNECTORS)):
            self.fail(f"gives {connector!r} {'one part' if len(parts) == 1 else 'two parts'}", at=start)
        return Compound(connector, parts)

    def symbol(self) -> str | None:
        found = self.take(_SYMBOL)
        return _SYNONYMS.get(found[0], found[0]) if found else None

    def parts(self, depth: int, closing: str, what: str) -> tuple[Term, ...]:
        parts = [self.term(depth + 1)]
        if self.peek() not in ")>]}":
            parts.append(self.term(depth + 1))
        self.close(closing, what)
        return tuple(parts)

    def close(self, closing: str, what: str) -> None:
        if self.peek() != closing:
            hint = "" if self.peek() in ")>]}.!?" else " (ONA drops a third part: nest them in pairs)"
            self.expected(f'"{closing}" should close the {what}{hint}')
        self.at += 1
