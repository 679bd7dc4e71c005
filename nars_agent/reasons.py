"""Why an action was taken, for `berry_gym.watch`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from nars_agent.choice import Choice
from nars_agent.explanation import Rule
from nars_agent.perceptions.words import STATUS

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
