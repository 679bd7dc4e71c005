"""Narsese: its terms and sentences, and a parser that refuses whatever ONA would die on or misread.

A term is a `str`, the text that ONA reads, with its structure attached. So terms hash and compare as fast as strings,
and can be given to a user as they are. Build them with the functions here, and take them apart with `match`.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import NamedTuple, NoReturn, Self

ATOM_LENGTH = 31
LINE_LENGTH = 1022  # ONA's buffer of 1,024 bytes also holds the newline and a zero.
DEPTH = 6  # A term is a binary tree in 64 slots.
VARIABLES = 9
SEQUENCE_LENGTH = 3
COPULAS = ("-->", "<->", "==>", "<=>", "=/>", "|->")
SETS = {"{": "}", "[": "]"}

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]*")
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


memoized = lru_cache(maxsize=65536)
"""For a pure function of terms that each step calls."""


class NarseseError(ValueError):
    """Narsese that ONA would die on, misread or never act on. It has not been sent."""


class Atom(str):
    """A word, an operation (`^use`) or a variable (`$x`, `#x`, `?x`). `case Atom(word)` binds the atom itself."""

    __slots__ = ()


class Compound(str):
    """One or two terms under a copula (`-->`), a connector (`&/`) or the opening bracket of a set."""

    __match_args__ = ("connector", "parts")
    connector: str
    parts: tuple[Term, ...]

    def __new__(cls, connector: str, parts: tuple[Term, ...]) -> Self:
        if connector in SETS:
            text = connector + " ".join(parts) + SETS[connector]
        elif len(parts) == 1:
            text = f"({connector} {parts[0]})"
        elif connector in COPULAS:
            text = f"<{parts[0]} {connector} {parts[1]}>"
        else:
            text = f"({parts[0]} {connector} {parts[1]})"
        term = super().__new__(cls, text)
        term.connector = connector
        term.parts = parts
        return term

    def __reduce__(self) -> tuple[type[Self], tuple[str, tuple[Term, ...]]]:
        return type(self), (self.connector, self.parts)


Term = Atom | Compound


class RuleParts(NamedTuple):
    """The parts of a rule `<((a &/ b) &/ ^operation) =/> result>`."""

    events: tuple[Term, ...]
    operation: Term | None
    result: Term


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

    @property
    def expectation(self) -> float:
        return self.confidence * (self.frequency - 0.5) + 0.5

    @property
    def is_rule(self) -> bool:
        """Whether the term is a temporal implication."""
        return is_compound(self.term, "=/>")

    def __str__(self) -> str:
        delay = "" if self.delay is None else f"dt={self.delay:.6f} "
        tense = f" {self.tense}" if self.tense else ""
        truth = f" {{{self.truth[0]:.6f} {self.truth[1]:.6f}}}" if self.truth else ""
        return f"{delay}{self.term}{self.punctuation}{tense}{truth}"


def parse(text: str, where: str = "The sentence") -> Sentence:
    """Read one sentence of Narsese, and check it against ONA's limits.

    A line has at most 1,022 characters, and a name at most 31. A term is nested at most 6 levels deep, and a compound
    has at most two parts. A sequence has at most three events and one operation. `&|` is read as `&&`, since ONA would
    take it for `&`. In knowledge, a preset's dotted words may be longer than 31 characters.

    Args:
        text: A belief, a goal or a question, such as `<{plum} --> fruit>. {1.0 0.9}`.
        where: What an error message calls the sentence.

    Returns:
        The sentence, with its `term`, `punctuation`, `tense` and `truth`. Its `str` is the line that ONA is sent.

    Raises:
        NarseseError: If ONA would die on the sentence, or read it as something else.
    """
    return _Parser(text, where).sentence()


def parse_long(text: str, where: str) -> Sentence:
    """Read a sentence whose names may be too long for ONA. It must pass `parse` once they have been shortened."""
    return _Parser(text, where, longest_name=LINE_LENGTH).sentence()


@memoized
def parse_term(text: str, where: str = "The term") -> Term:
    """Read a term with no punctuation."""
    parser = _Parser(text, where)
    term = parser.whole_term()
    parser.end("the term should end")
    return term


@memoized
def atom(*names: str) -> Atom:
    """Make one word that is safe in Narsese from names of any spelling.

    Args:
        *names: Any texts. Plain ones are joined with dots: `atom("blue", "near_water")` is `blue.near_water`.

    Returns:
        A string that differs from the word for any other names. It ends in a digest if a name is not plain, or if
        the word would be too long for ONA.
    """
    joined = ".".join(names)
    if len(joined) <= ATOM_LENGTH and all(_PLAIN.fullmatch(name) for name in names):
        return Atom(joined)
    digest = hashlib.sha256(ascii(names).encode()).hexdigest()[:10]
    stem = ".".join(filter(None, ("_".join(re.findall(r"[A-Za-z0-9]+", name)) for name in names)))
    return Atom(f"{stem[: ATOM_LENGTH - len(digest) - 1].strip('._') or 'x'}-{digest}")


@memoized
def instance(word: Term) -> Term:
    """`{word}`."""
    return Compound("{", (word,))


@memoized
def property_of(*names: str) -> Term:
    """`[name.name]`."""
    return Compound("[", (atom(*names),))


@memoized
def inheritance(subject: Term, predicate: Term) -> Term:
    """`<subject --> predicate>`."""
    return Compound("-->", (subject, predicate))


@memoized
def sequence(*events: Term) -> Term:
    """`((first &/ second) &/ third)`."""
    return reduce(lambda first, then: Compound("&/", (first, then)), events)


def join_rule(events: Sequence[Term], operation: Term | None, result: Term) -> Term:
    condition = sequence(*events, operation) if operation else sequence(*events)
    return Compound("=/>", (condition, result))


@memoized
def split_rule(rule: Term) -> RuleParts:
    assert isinstance(rule, Compound)
    condition, result = rule.parts
    events = steps(condition)
    if operator(events[-1]):
        return RuleParts(events[:-1], events[-1], result)
    return RuleParts(events, None, result)


@memoized
def steps(term: Term) -> tuple[Term, ...]:
    """The events of a sequence in order. Any other term is a sequence of one."""
    match term:
        case Compound("&/", (first, then)):
            return (*steps(first), then)
    return (term,)


def subterms(term: Term) -> Iterator[Term]:
    """The term and all that is inside it."""
    yield term
    if isinstance(term, Compound):
        for part in term.parts:
            yield from subterms(part)


def atoms(term: Term) -> list[Atom]:
    return [part for part in subterms(term) if isinstance(part, Atom)]


def operator(term: Term) -> Atom | None:
    """The `^name` of an operation, with or without arguments."""
    match term:
        case (Atom() as name) | Compound("-->", (_, Atom() as name)) if name.startswith("^"):
            return name
    return None


def is_compound(term: Term, connector: str) -> bool:
    return isinstance(term, Compound) and term.connector == connector


def is_variable(term: Term) -> bool:
    return isinstance(term, Atom) and term[0] in "$#?"


def has_variable(term: Term) -> bool:
    return any(map(is_variable, subterms(term)))


def substitute(term: Term, replacements: Mapping[Term, Term]) -> Term:
    """The term with each subterm that is a key of `replacements` replaced."""
    if term in replacements:
        return replacements[term]
    if isinstance(term, Atom):
        return term
    return Compound(term.connector, tuple(substitute(part, replacements) for part in term.parts))


def matches(pattern: Term, term: Term) -> bool:
    """Whether the term has the pattern's shape, in which each variable stands for anything."""
    if isinstance(pattern, Compound) and isinstance(term, Compound):
        has_same_top = pattern.connector == term.connector and len(pattern.parts) == len(term.parts)
        return has_same_top and all(map(matches, pattern.parts, term.parts))
    return pattern == term or is_variable(pattern)


@memoized
def normal_form(term: Term) -> Term:
    """One term for all that differ only in the names of their variables, since ONA renames those."""
    variables = dict.fromkeys(filter(is_variable, atoms(term)))
    return substitute(term, {name: Atom(f"{name[0]}{number}") for number, name in enumerate(variables, 1)})


class _Parser:
    """A recursive-descent parser of one line."""

    def __init__(self, text: str, where: str, longest_name: int = ATOM_LENGTH) -> None:
        if not isinstance(text, str):
            raise NarseseError(f"{where} should be Narsese in a string, not {text!r}.")
        self.text = text.strip()
        self.where = where
        self.at = 0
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

    def sentence(self) -> Sentence:
        delay = self.take(_DELAY)
        if delay and not 0 <= float(delay[1]) < 1e9:
            self.fail("has a delay outside 0 to 1,000,000,000 ticks", at=0)
        term = self.whole_term()
        punctuation = (self.take(_PUNCTUATION) or self.expected('".", "!" or "?" should end the sentence'))[0]
        tense = found[0] if (found := self.take(_TENSE)) else None
        if punctuation == "!" and tense != ":|:":
            self.fail('is a goal, which ONA takes only in the present: write "! :|:"')
        if punctuation == ".":
            self.check_belief(term, tense)
        truth = self.truth() if punctuation != "?" else None
        self.end("the sentence should end (the order is term, punctuation, tense, truth value)")
        sentence = Sentence(term, punctuation, tense, truth, delay=float(delay[1]) if delay else None)
        if len(str(sentence)) > LINE_LENGTH:
            self.fail(f"passes ONA's {LINE_LENGTH:,} characters a line once written out: use shorter names", at=0)
        return sentence

    def check_belief(self, term: Term, tense: str | None) -> None:
        if tense not in (None, ":|:"):
            self.fail('is a belief about the past or the future, which ONA does not take: write ":|:" or no tense')
        if not is_compound(term, "=/>"):
            return
        if tense:
            self.fail('is a rule, which ONA would store with no tense and less confidence: remove ":|:"')
        events, operation, _ = split_rule(term)
        match operation:
            case Compound("-->", (Compound("*", (Compound("{", (doer, *_)), *_)), _)) if events:
                if doer != "SELF" and not is_variable(doer):
                    self.fail("is a rule about another's operation, which ONA drops: write {SELF}", at=0)

    def truth(self) -> tuple[float, float] | None:
        if not (found := self.take(_TRUTH)):
            return None
        frequency = float(found[1] or found[3])
        confidence = round(float(found[2] or found[4] or 0.9), 6)
        # ONA drops a sentence of less confidence without a word, and divides by zero at 1.
        if not (0 <= frequency <= 1 and 0.01 <= confidence < 1):
            self.fail("needs a frequency from 0 to 1 and a confidence from 0.01 to below 1", at=found.start())
        return round(frequency, 6), confidence

    def whole_term(self) -> Term:
        term = self.term(1)
        signs = Counter(word[0] for word in set(atoms(term)) if is_variable(word))
        if max(signs.values(), default=0) > VARIABLES:
            self.fail(f"has more than ONA's {VARIABLES} variables of one kind", at=0)
        for events in map(steps, subterms(term)):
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
        start = self.at
        what = "statement" if closing == ">" else "compound"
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
