"""Old kinds show whether it takes both marks or either. Do new kinds get the same form of rule?"""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Marked, Not, Or, Remove, Reward, Rule, Use
from berry_gym.language.world import Mark, Thing, World
from berry_gym.tasks.parts import (
    CONTROL,
    FRUITS,
    LOOKS,
    Instance,
    Probe,
    Task,
    drilled,
    free,
    names,
    shuffled,
)

REPEATS = 2


def draw(draws: np.random.Generator, budget: int, needs_both: bool) -> Instance:
    fruits = names(draws, FRUITS, 8)
    marks = names(draws, LOOKS, 16)
    pairs = {fruit: marks[2 * n : 2 * n + 2] for n, fruit in enumerate(fruits)}
    turned_tastes = dict(zip(fruits, (1, -1) * 4, strict=True))
    rules = [Rule("eaten", Use(fruits), then=[Remove()])]
    for fruit, pair in pairs.items():
        tests = [Marked(mark) for mark in pair]
        turned = Or(tests) if needs_both else Or(*tests)
        rules.append(Rule(f"{fruit}_turned", Use(fruit), [turned], [Reward(turned_tastes[fruit])]))
        rules.append(Rule(f"{fruit}_usual", Use(fruit), [Not(turned)], [Reward(-turned_tastes[fruit])]))
    world = World(
        "RuleForm",
        kinds=[Thing(fruit) for fruit in sorted(fruits)],
        marks=[Mark(mark, on=fruits, chance=0) for mark in sorted(marks)],
        rules=rules,
    )

    def cases(kinds: list[str], counts: tuple[int, ...]) -> list[tuple[str, list[str]]]:
        mixes = ((fruit, has) for fruit in kinds for has in ([], pairs[fruit][:1], pairs[fruit][1:], pairs[fruit]))
        return [(fruit, has) for fruit, has in mixes if len(has) in counts]

    def probe(fruit: str, has: list[str], group: str) -> Probe:
        is_turned = len(has) >= (2 if needs_both else 1)
        return Probe(free(fruit, variables=has), is_turned == (turned_tastes[fruit] > 0), group)

    old, new = cases(fruits[:4], (0, 1, 2)), cases(fruits[4:], (0, 2))
    phases = (shuffled(draws, phase * REPEATS * budget) for phase in (old, new))
    return Instance(
        world,
        training=[drilled(fruit, variables=has) for phase in phases for fruit, has in phase],
        probes=[*(probe(*case, "test") for case in cases(fruits[4:], (1,))), *(probe(*case, CONTROL) for case in old)],
    )


RULE_FORM = Task(
    "rule-form",
    "Each fruit has two marks that turn its taste, and either all fruits need both or all need only one; new fruits "
    "are tasted with no mark or both, and tested with one.",
    draw,
    shortcut="learning each kind afresh",
    argument="All that is seen of the tested kinds is the same in both twins, whose answers are opposite.",
    has_twins=True,
)
