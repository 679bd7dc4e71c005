"""Two poisons, each with its antidote, that training never shows together."""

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

BERRIES = 60


def draw(draws: np.random.Generator, budget: int, twin: bool) -> Instance:
    (berry,) = names(draws, FRUITS, 1)
    marks = names(draws, LOOKS, 8)
    first, first_cure, second, second_cure, *idle = marks
    poisoned = Or([Marked(first), Not(Marked(first_cure))], [Marked(second), Not(Marked(second_cure))])
    world = World(
        "Recombination",
        kinds=[Thing(berry)],
        marks=[Mark(mark, on=berry, chance=0) for mark in sorted(marks)],
        rules=[
            Rule("eaten", Use(berry), then=[Remove()]),
            Rule("feeds", Use(berry), [Not(poisoned)], [Reward(1)]),
            Rule("poisons", Use(berry), [poisoned], [Reward(-1)]),
        ],
    )

    def some_of(choices: list[str]) -> set[str]:
        return {mark for mark in choices if draws.random() < 0.5}

    def is_good(has: set[str]) -> bool:
        return not ((first in has and first_cure not in has) or (second in has and second_cure not in has))

    poisons = shuffled(draws, [set(), {first}, {second}] * (BERRIES // 3) * budget)
    berries = [poison | some_of([first_cure, second_cure, *idle]) for poison in poisons]
    seen = [[has for has in berries if is_good(has) == good][:8] for good in (True, False)]
    # Good and bad berries have as many marks, so that counting them tells nothing.
    unseen = [
        {first, second, *cures, *shuffled(draws, idle)[: count - len(cures)]}
        for cures in ([first_cure, second_cure], [first_cure, second_cure], [first_cure], [second_cure])
        for count in (2, 3, 4, 5)
    ]
    return Instance(
        world,
        training=[drilled(berry, variables=sorted(has)) for has in berries],
        probes=[
            *(Probe(free(berry, variables=sorted(has)), is_good(has)) for has in unseen),
            *(Probe(free(berry, variables=sorted(has)), is_good(has), CONTROL) for has in (*seen[0], *seen[1])),
        ],
    )


RECOMBINATION = Task(
    "recombination",
    "Of eight marks on a berry, two are poisons and two are their antidotes; the test is the first time that a berry "
    "has both poisons.",
    draw,
    shortcut="looking up what a berry with the same marks did",
    argument="No berry of the test was ever seen, so a table has the same entry for the good ones as for the bad.",
)
