"""Reads knowledge from strings of Narsese and from files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings

from berry_gym.spelling import unknown
from nars_agent.parser import NarseseError, parse_long
from nars_agent.terms import Atom, Compound, Sentence, operator, steps, subterms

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
