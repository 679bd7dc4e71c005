"""ONA's implications, as a table and in plain English."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nars_agent.dialogue import Choice
from nars_agent.narsese import Atom, Compound, Sentence, Term, operator, split_rule
from nars_agent.perceptions.words import ANYTHING, LIKE, NOTHING, STATUS

Meanings = Mapping[str, Sequence[str]]
"""The names behind each word for an object or a status."""

_PHRASES = {
    "leftward": "to the left",
    "rightward": "to the right",
    "facing": "right in front",
    "adjacent": "one step away",
    "blocked": "with the way blocked",
    "cornered": "with the way blocked ahead and on that side",
    "no_ahead": "with the way ahead blocked",
    "no_behind": "with the way back blocked",
    "no_left": "with the way left blocked",
    "no_right": "with the way right blocked",
}


class Rule(NamedTuple):
    """If the condition holds and the operation runs, the result follows."""

    rule: str
    condition: str
    operation: str | None
    result: str
    frequency: float
    confidence: float
    expectation: float
    english: str
    given: bool
    """Whether the agent was told it. Experience revises a given rule too."""


def tabulate(
    sentences: Iterable[Sentence], meanings: Meanings, is_given: Callable[[str], bool], spell: Callable[[str], str]
) -> list[Rule]:
    """Most expected first."""
    rules = []
    for sentence in sentences:
        events, operation, result = split_rule(sentence.term)
        name = operator(operation) if operation else None
        cause = '"{}"'.format(name.lstrip("^").replace("_", " ")) if name else "that"
        condition = " and ".join(_english(event, meanings) for event in events) or "anything holds"
        rule = Rule(
            rule=spell(str(sentence.term)),
            condition=spell(" &/ ".join(map(str, events))),
            operation=name,
            result=spell(str(result)),
            frequency=sentence.frequency,
            confidence=sentence.confidence,
            expectation=sentence.confidence * (sentence.frequency - 0.5) + 0.5,
            english=f"When {condition}, {cause} {_leads(sentence.frequency)} to: {_english(result, meanings)}.",
            given=is_given(str(sentence.term)),
        )
        rules.append(rule)
    return sorted(rules, key=lambda rule: -rule.expectation)


def explain(rules: Sequence[Rule], goals: Sequence[str], facts: Sequence[str], reasoner: str, most: int = 40) -> str:
    """What the agent was told; then what it has learned about the goals, and the strongest of the other rules."""
    given = [_line(rule) for rule in rules if rule.given] + [f"  {fact}" for fact in facts]
    # From each step ONA also induces a rule without the operation, which is shown only where it stands alone.
    acting = {(rule.condition, rule.result) for rule in rules if rule.operation}
    alone = [rule for rule in rules if rule.result in goals and (rule.condition, rule.result) not in acting]
    learned = [rule for rule in rules if not rule.given and (rule.operation or rule in alone)]
    if not (given or learned):
        return f"{reasoner[0].upper()}{reasoner[1:]} has learned no rule about its operations yet."
    lines = [f"Each rule has {reasoner}'s truth value: {{frequency confidence}}."]
    if given:
        lines += ["", "Given, and revised by experience:", *given, "", "The rest was learned."]
    sections = {f"What leads to {goal}": [rule for rule in learned if rule.result == goal] for goal in goals}
    sections["How to get there"] = [rule for rule in learned if rule.result not in goals]
    for title, some in sections.items():
        lines += ["", f"{title}:", *map(_line, some[:most])]
        if len(some) > most:
            lines.append(f"  ... and {len(some) - most} weaker rules: see agent.rules().")
        elif not some:
            lines.append("  Nothing yet.")
    return "\n".join(lines)


def _line(rule: Rule) -> str:
    return f"  {{{rule.frequency:.2f} {rule.confidence:.2f}}} {rule.english}"


def _leads(frequency: float) -> str:
    if frequency > 0.9:
        return "leads"
    return "sometimes leads" if frequency > 0.2 else "does not lead"


def _english(term: Term, meanings: Meanings) -> str:
    match term:
        case Atom(word) if word in meanings and meanings[word][0] == STATUS:
            return f"the agent has {' and '.join(meanings[word][1:]).replace('_', ' ') or NOTHING}"
        case Compound("{", (Atom(word),)) | Atom(word) if word in meanings or isinstance(term, Compound):
            return f"the object is {_name(term, meanings)}"
        case Compound("[", (Atom(word),)):
            return f"it is {_place(word)}"
        case Compound("-->", (subject, Compound("[", (Atom(word),)))):
            return f"{_name(subject, meanings)} is {_place(word)}"
        case Compound("-->", (Compound("*", (subject, Atom(cells))), Atom("delta_forward" | "delta_sideways" as axis))):
            return f"{_name(subject, meanings)} is {cells} cells {axis.removeprefix('delta_')}"
        case Compound("&&" | "&/", parts):
            return " and ".join(_english(part, meanings) for part in parts)
    return str(term)


def _name(subject: Term, meanings: Meanings) -> str:
    word = str(subject).strip("{}")
    if word == "SELF":
        return "the agent"
    if word[0] in "$#":
        return "something"
    kind, *contexts = (name.replace("_", " ") for name in meanings.get(word, [word]))
    if kind == LIKE and contexts:
        kind = f"{LIKE} {contexts.pop(0)}"
    if kind == ANYTHING:
        kind = "anything"
    return f"{kind} ({', '.join(contexts)})" if contexts else kind


def _place(word: str) -> str:
    return ", ".join(_PHRASES.get(part, part.replace("orient-", "facing ")) for part in word.split("."))


# Why an action was taken, for `berry_gym.watch`.

LONGEST_CHAIN = 8


def reasons(choice: Choice, rules: Sequence[Rule], reasoner: str) -> dict[str, Any]:
    """`rules` are those that the reasoner holds, most expected first."""
    if choice.rule is None:
        return {
            "Chosen by": "exploration: the scripted end of an errand" if choice.scripted else "exploration, at random"
        }
    who = reasoner + (", on an errand that exploration set" if choice.source == "errand" else "")
    found = {
        "Chosen by": who + (" (its earlier answer to the same question)" if choice.reused else ""),
        "Beliefs": [f"{belief}. :|:" for belief in choice.beliefs],
        "Goal": [f"{goal}! :|:" for goal in choice.goals],
        "Rule": [f"{choice.rule} {{{choice.frequency:.2f} {choice.confidence:.2f}}}"],
    }
    if chain := _chain(choice.rule, choice.beliefs, choice.goals, rules):
        found["Chain to the goal, reconstructed"] = chain
    return found


def _chain(first: str, beliefs: Collection[str], goals: Collection[str], rules: Sequence[Rule]) -> list[str]:
    """The fewest rules that lead on from the first one's result to a goal. ONA itself names only the first.

    A rule follows if its condition holds that result. Of equals, one whose other events are believed comes first.
    """
    hopeful = [rule for rule in rules if rule.expectation > 0.5]
    hopeful.sort(key=lambda rule: (sum(event not in beliefs for event in _events(rule)), rule.operation is None))
    result = first.rpartition("=/> ")[2].removesuffix(">")
    chains: dict[str, list[str]] = {result: []}
    for _ in range(LONGEST_CHAIN):
        for goal in goals:
            if goal in chains:
                return chains[goal]
        reached = dict(chains)
        for rule in hopeful:
            for event in _events(rule):
                if event in reached and (not _is_place(event) or _fits(rule, beliefs)):
                    chains.setdefault(rule.result, [*reached[event], rule.rule])
    return []


def _is_place(event: str) -> bool:
    return event.endswith(("]", "]>"))


def _fits(rule: Rule, beliefs: Collection[str]) -> bool:
    """Walking changes neither which object is meant, nor what the agent has."""
    return all(event in beliefs for event in _events(rule) if event.startswith(("{", f"{STATUS}.")))


def _events(rule: Rule) -> list[str]:
    return rule.condition.split(" &/ ")
