"""Narsese as typed values. `str()` of any of them is the text that ONA reads."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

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
