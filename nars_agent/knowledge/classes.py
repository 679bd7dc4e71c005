"""Brings a class that is told in mid-run level with one that was known from the start."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

from nars_agent.parser import parse_term
from nars_agent.perceptions.descriptions import Lore
from nars_agent.perceptions.objects import OneAtATime
from nars_agent.perceptions.words import Name, Situation
from nars_agent.terms import Sentence

_NAME = re.compile(r"(\{[^{}]+\})")


def generalised(rules: Iterable[Sentence], seeing: OneAtATime, earlier: Lore) -> list[Sentence]:
    """Each rule about a kind, said again of each class that the kind has joined since the `earlier` knowledge.

    ONA adds up their evidence, as it would have if the class had been named in those lessons.
    """
    renamings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in seeing.words.every_name():
        situation = Situation(name.kind, name.contexts)
        for group in seeing.lore.classes(situation):
            if group not in earlier.classes(situation):
                renamings[name.kind, group][seeing.term(name)] = seeing.term(Name(group, name.contexts))
    found = []
    for rule, renaming in product(rules, renamings.values()):
        text = "".join(renaming.get(piece, piece) for piece in _NAME.split(str(rule.term)))
        if text != str(rule.term):
            found.append(replace(rule, term=parse_term(text)))
    return found
