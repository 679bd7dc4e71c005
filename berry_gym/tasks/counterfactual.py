"""What would have happened, had the teacher eaten the fruit that it left?"""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Marked, Not, Remove, Reward, Rule, Use
from berry_gym.language.world import Mark, Thing, World
from berry_gym.tasks.parts import (
    CONTROL,
    FRUITS,
    Instance,
    Probe,
    Scene,
    Task,
    drilled,
    free,
    names,
    shuffled,
    watched,
)

WATCHED = 12
BITES = 8
"""Of each kind."""


def draw(draws: np.random.Generator, budget: int, twin: bool) -> Instance:
    fruits = names(draws, FRUITS, 8)
    scented = dict(zip(fruits, (1, -1) * 4, strict=True))
    plain = dict(zip(fruits, (1, 1, -1, -1) * 2, strict=True))
    world = World(
        "Counterfactual",
        kinds=[Thing(fruit) for fruit in sorted(fruits)],
        marks=[Mark("scented", on=fruits, chance=0.5, hidden=True)],
        rules=[
            Rule("eaten", Use(fruits), then=[Remove()]),
            *(Rule(f"scented_{f}", Use(f), [Marked("scented")], [Reward(scented[f])]) for f in fruits),
            *(Rule(f"plain_{f}", Use(f), [Not(Marked("scented"))], [Reward(plain[f])]) for f in fruits),
        ],
    )

    def shown(fruit: str, scent: int) -> Scene:
        return watched(fruit, uses=bool(scent), variables={"scented": scent})

    scenes = [shown(fruit, n % 2) for fruit in fruits for n in range(WATCHED)]
    scenes += [drilled(fruit) for fruit in fruits] * BITES
    pure = [fruit for fruit in fruits if scented[fruit] == plain[fruit]]
    return Instance(
        world,
        training=shuffled(draws, scenes * budget),
        probes=[
            *(Probe(shown(fruit, 0), plain[fruit] > 0, "pure" if fruit in pure else "mixed") for fruit in fruits),
            *(Probe(free(fruit), plain[fruit] > 0, CONTROL) for fruit in pure),
        ],
    )


COUNTERFACTUAL = Task(
    "counterfactual",
    "A teacher eats just the fruits with a scent that the agent cannot sense; in the test it leaves one, and the agent "
    "takes over.",
    draw,
    shortcut="going by its own experiments, or by the teacher's log",
    argument="Of a mixed kind, fresh bites are even odds, and the log shows the opposite of the leftover. But half are "
    "always scented, so twice the mean of its own bites less the teacher's is right too.",
)
