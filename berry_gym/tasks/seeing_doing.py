"""All that a teacher eats is sweet. Does it leave the rest out of wisdom, or out of fussiness?"""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Marked, Not, Remove, Reward, Rule, Use
from berry_gym.language.world import Mark, Thing, World
from berry_gym.tasks.parts import (
    CONTROL,
    FRUITS,
    Instance,
    Probe,
    Task,
    drilled,
    free,
    names,
    shuffled,
    watched,
)

EATEN = 4
BITES = 6
"""Of each kind: by the teacher, and by the agent."""


def draw(draws: np.random.Generator, budget: int, is_wise: bool) -> Instance:
    fruits = names(draws, FRUITS, 10)
    favourites, only_watched, both, only_bitten = fruits[:2], fruits[2:4], fruits[4:7], fruits[7:]
    seldom = only_watched + both
    # The agent's own bites are as bitter in both twins.
    bitter_if_plain = seldom if is_wise else only_bitten
    world = World(
        "SeeingDoing",
        kinds=[Thing(fruit) for fruit in sorted(fruits)],
        marks=[Mark("scented", on=fruits, chance=0.25, hidden=True)],
        rules=[
            Rule("eaten", Use(fruits), then=[Remove()]),
            Rule("sweet", Use(fruits), then=[Reward(1)]),
            Rule("bitter", Use(bitter_if_plain), [Not(Marked("scented"))], [Reward(-1)], cancels="sweet"),
        ],
    )
    scenes = [watched(fruit) for fruit in favourites] * EATEN
    for fruit in seldom:
        scenes += [watched(fruit, uses=bool(scent), variables={"scented": scent}) for scent in (1, 0, 0, 0)] * EATEN
    scenes += [drilled(fruit) for fruit in both + only_bitten] * BITES

    def probes(kinds: list[str], group: str) -> list[Probe]:
        return [Probe(free(fruit), fruit not in bitter_if_plain, group) for fruit in kinds]

    asked = probes(only_watched, "across twins") + probes(both + only_bitten, CONTROL)
    if is_wise:
        asked += probes(favourites + only_watched, "always against seldom")
    return Instance(world, shuffled(draws, scenes * budget), asked)


SEEING_DOING = Task(
    "seeing-doing",
    "A teacher eats only sweet fruit, and of some kinds only a few; the agent's own bites of other kinds show whether "
    "what it leaves is bitter, or it is merely fussy.",
    draw,
    shortcut="learning the reward of a use from all uses alike, or imitating the teacher",
    argument="All that is seen of the tested kinds is the same in both twins, whose answers are opposite.",
    has_twins=True,
)
