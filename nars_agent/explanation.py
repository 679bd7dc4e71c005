"""ONA's implications as a table and in plain English, and the reasons for one action."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from nars_agent.narsese import Atom, Compound, Sentence, Term, has_variable, is_compound, operator, split_rule
from nars_agent.perceptions.features import HURT, NO, PAID, SEEN, FeatureRule, outcome_of, read_rule
from nars_agent.perceptions.words import ANYTHING, LIKE, NOTHING, STATUS, Words
from nars_agent.reports import Choice

MAX_CHAIN = 8
"""The most rules in a reconstructed chain to the goal."""
MAX_LISTED = 40
"""The most rules in one section of an explanation."""
MIN_GAIN = 0.1
"""How much a second feature must add to the frequency of a harm, for the rule to be listed in an explanation."""
_OUTCOMES = {PAID: "a gain", HURT: "harm or no effect"}
_PHRASES = {
    "leftward": "to the left",
    "rightward": "to the right",
    "facing": "in the next cell",
    "adjacent": "one step away",
    "blocked": "with the way blocked",
    "cornered": "with the way blocked ahead and on that side",
    "unseen": "out of view",
    "going_ahead": "going north",
    "going_right": "going east",
    "going_behind": "going south",
    "going_left": "going west",
    "no_ahead": "with an obstacle ahead",
    "no_behind": "with an obstacle behind",
    "no_left": "with an obstacle on the left",
    "no_right": "with an obstacle on the right",
}


class RuleRow(NamedTuple):
    """A row of `agent.rules()`: if the condition holds and the operation runs, the result follows."""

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


def tabulate(sentences: Iterable[Sentence], words: Words, is_given: Callable[[Term], bool]) -> list[RuleRow]:
    """The rules as rows, most expected first."""
    rules = []
    for sentence in sorted(sentences, key=lambda sentence: -sentence.expectation):
        events, operation, result = split_rule(sentence.term)
        name = operator(operation) if operation else None
        cause = '"{}"'.format(name.lstrip("^").replace("_", " ")) if name else "that"
        condition = _condition(sentence.term, words)
        outcome = outcome_of(result, words)
        effect = _OUTCOMES[outcome] if outcome else _english(result, words)
        rule = RuleRow(
            rule=str(words.spell_out(sentence.term)),
            condition=" &/ ".join(str(words.spell_out(event)) for event in events),
            operation=str(name) if name else None,
            result=str(words.spell_out(result)),
            frequency=sentence.frequency,
            confidence=sentence.confidence,
            expectation=sentence.expectation,
            english=f"When {condition}, {cause} {_leads(sentence.frequency)} to: {effect}.",
            given=is_given(sentence.term),
        )
        rules.append(rule)
    return rules


def explain(
    sentences: Sequence[Sentence],
    words: Words,
    is_given: Callable[[Term], bool],
    goals: Sequence[str],
    facts: Sequence[str],
    reasoner: str,
) -> str:
    """What the agent was told; then what it has learned about the goals, and the strongest of the other rules."""
    chained = [one for one in sentences if outcome_of(split_rule(one.term).result, words) is None]
    rules = tabulate(chained, words, is_given)
    vetoes = tabulate(_vetoes(sentences, words), words, is_given)
    given = [_line(rule) for rule in rules if rule.given] + [f"  {fact}" for fact in facts]
    # From each step ONA also induces a rule without the operation, which is shown only where it stands alone.
    acting = {(rule.condition, rule.result) for rule in rules if rule.operation}
    alone = [rule for rule in rules if rule.result in goals and (rule.condition, rule.result) not in acting]
    learned = [rule for rule in rules if not rule.given and (rule.operation or rule in alone)]
    if not (given or learned or vetoes):
        return f"{reasoner[0].upper()}{reasoner[1:]} has learned no rule about its operations yet."
    lines = [f"Each rule has {reasoner}'s truth value: {{frequency confidence}}."]
    if given:
        lines += ["", "Given, and revised by experience:", *given, "", "The rest was learned."]
    sections = {f"What leads to {goal}": [rule for rule in learned if rule.result == goal] for goal in goals}
    if vetoes:
        sections["When an object pays or hurts (these rules can veto the rules above)"] = vetoes
    sections["Intermediate steps, such as walking"] = [rule for rule in learned if rule.result not in goals]
    for title, some in sections.items():
        lines += ["", f"{title}:", *map(_line, some[:MAX_LISTED])]
        if len(some) > MAX_LISTED:
            lines.append(f"  ... and {len(some) - MAX_LISTED} weaker rules: see agent.rules().")
        elif not some:
            lines.append("  Nothing yet.")
    return "\n".join(lines)


def reasons(choice: Choice, rules: Iterable[Sentence], words: Words, reasoner: str) -> dict[str, str | list[str]]:
    """Why an action was taken, under the headings that `berry_gym.watch` shows."""
    spell = words.spell_out
    vetoed = {"Vetoed": [str(spell(name)) for name in choice.vetoed]} if choice.vetoed else {}
    if choice.rule is None:
        return {"Chosen by": choice.label, **vetoed}
    found: dict[str, str | list[str]] = {
        "Chosen by": f"{reasoner}, {choice.label}",
        "Beliefs": [f"{spell(belief)}. :|:" for belief in choice.beliefs],
        "Goal": [f"{spell(goal)}! :|:" for goal in choice.goals],
        "Rule": [f"{spell(choice.rule)} {{{choice.frequency:.2f} {choice.confidence:.2f}}}"],
    }
    if chain := _chain(choice.rule, choice.beliefs, choice.goals, rules):
        found["Chain to the goal, reconstructed"] = [str(spell(rule)) for rule in chain]
    if choice.allowed_by:
        found["Allowed by"] = [str(spell(choice.allowed_by))]
    return {**found, **vetoed}


def _vetoes(sentences: Iterable[Sentence], words: Words) -> list[Sentence]:
    """The veto's rules with a variable, and each that foretells a harm better than one of its features does alone."""
    general = []
    harms: dict[tuple[Term | None, FeatureRule], Sentence] = {}
    for sentence in sorted(sentences, key=lambda sentence: sentence.frequency):
        _, operation, result = split_rule(sentence.term)
        if sentence.frequency <= 0.5 or outcome_of(result, words) is None:
            continue
        if has_variable(sentence.term):
            general.append(sentence)
        elif (about := read_rule(sentence.term, words)) and about.hurts:
            harms[operation, about] = sentence  # Two rules, one in each order, say the same.
    listed = []
    for (operation, about), sentence in harms.items():
        simpler = (harms.get((operation, about._replace(features=frozenset([one])))) for one in about.features)
        if all(other in (None, sentence) or sentence.frequency > other.frequency + MIN_GAIN for other in simpler):
            listed.append(sentence)
    return [*general, *listed]


def _condition(rule: Term, words: Words) -> str:
    if about := read_rule(rule, words):
        return _features(about, words)
    match events := split_rule(rule).events:
        case (Compound("-->", (value, Atom(sign))), Compound("-->", (kind, word))) if word == SEEN:
            verb = "does not name" if sign.startswith(f"{NO}.") else "names"
            named = "the object" if has_variable(kind) else f"{value}, and the object is {kind}"
            return f"the {sign.removeprefix(f'{NO}.')} {verb} {named}"
    return " and ".join(_english(event, words) for event in events) or "anything holds"


def _features(about: FeatureRule, words: Words) -> str:
    contexts = []
    statuses = []
    for name, holds in sorted(about.features):
        if name in words.contexts:
            contexts.append(name if holds else f"not {name}")
        else:
            statuses.append(f" and the agent {'has' if holds else 'lacks'} {name}")
    in_brackets = f" ({', '.join(contexts)})" if contexts else ""
    return f"the object is {about.kind}{in_brackets}{''.join(statuses)}".replace("_", " ")


def _chain(first: Term, beliefs: Collection[Term], goals: Collection[Term], rules: Iterable[Sentence]) -> list[Term]:
    """The fewest rules that lead on from the first one's result to a goal. ONA itself names only the first.

    A rule follows if its condition holds that result. Of equals, one whose other events are believed comes first.
    """
    if not is_compound(first, "=/>"):
        return []

    def preference(rule: Sentence) -> tuple[int, bool, float]:
        events, operation, _ = split_rule(rule.term)
        return sum(event not in beliefs for event in events), operation is None, -rule.expectation

    promising = sorted((rule for rule in rules if rule.expectation > 0.5), key=preference)
    chains: dict[Term, list[Term]] = {split_rule(first).result: []}
    for _ in range(MAX_CHAIN):
        for goal in goals:
            if goal in chains:
                return chains[goal]
        reached = dict(chains)
        for rule in promising:
            events, _, result = split_rule(rule.term)
            for event in events:
                if event in reached and (not _is_place(event) or _holds_after_walking(events, beliefs)):
                    chains.setdefault(result, [*reached[event], rule.term])
    return []


def _is_place(event: Term) -> bool:
    match event:
        case Compound("[", _) | Compound("-->", (_, Compound("[", _))):
            return True
    return False


def _holds_after_walking(events: Iterable[Term], beliefs: Collection[Term]) -> bool:
    """Walking changes neither which object is meant, nor what the agent has."""
    return all(event in beliefs for event in events if is_compound(event, "{") or event.startswith(f"{STATUS}."))


def _line(rule: RuleRow) -> str:
    return f"  {{{rule.frequency:.2f} {rule.confidence:.2f}}} {rule.english}"


def _leads(frequency: float) -> str:
    if frequency > 0.9:
        return "leads"
    return "sometimes leads" if frequency > 0.2 else "does not lead"


def _english(term: Term, words: Words) -> str:
    match term:
        case Atom(word) if word in words.meanings:
            family, *names = words.meanings[word]
            if family == STATUS:
                return f"the agent has {' and '.join(names).replace('_', ' ') or NOTHING}"
            return f"the object is {_name(term, words)}"
        case Compound("{", (Atom(),)):
            return f"the object is {_name(term, words)}"
        case Compound("[", (Atom(word),)):
            return f"it is {_place(word)}"
        case Compound("-->", (subject, Compound("[", (Atom(word),)))):
            return f"{_name(subject, words)} is {_place(word)}"
        case Compound("-->", (Compound("*", (subject, Atom(cells))), Atom("delta_forward" | "delta_sideways" as axis))):
            return f"{_name(subject, words)} is {cells} cells {axis.removeprefix('delta_')}"
        case Compound("&&" | "&/", parts):
            return " and ".join(_english(part, words) for part in parts)
    return str(term)


def _name(subject: Term, words: Words) -> str:
    word = " ".join(subject.parts) if isinstance(subject, Compound) and subject.connector == "{" else subject
    if word == "SELF":
        return "the agent"
    if word[0] in "$#":
        return "something"
    kind, *contexts = (name.replace("_", " ") for name in words.meanings.get(word, [word]))
    if kind == LIKE and contexts:
        kind = f"{LIKE} {contexts.pop(0)}"
    if kind == ANYTHING:
        kind = "anything"
    return f"{kind} ({', '.join(contexts)})" if contexts else kind


def _place(word: str) -> str:
    return ", ".join(_PHRASES.get(part, part.replace("orient-", "facing ")) for part in word.split("."))
