"""The forms of NARCA's manual: which preset can say each, and their translation for the default."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import product

from nars_agent.knowledge.reading import Line
from nars_agent.parser import NarseseError, parse_term
from nars_agent.terms import Atom, Compound, Term, has_variable, sequence, steps, subterms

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
