"""The exam's task of relational learning: generalised identity matching, and oddity as its twin."""

from __future__ import annotations

from itertools import product

import numpy as np

from berry_gym.language.rules import Matches, Not, Remove, Reward, Rule, Use
from berry_gym.language.world import Choice, Thing, World
from berry_gym.tasks.parts import CONTROL, FRUITS, Instance, Probe, Task, draw_names, drilled, free, shuffled

TRAINED_FRUITS = 4
NEW_FRUITS = 4
ROUNDS = 2
"""How often each trained fruit is drilled under each other fruit's sign."""


def _matching(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """The fruit that the sign names pays, and any other costs. In the twin it is the other way round."""
    fruits = draw_names(rng, FRUITS, TRAINED_FRUITS + NEW_FRUITS)
    trained, new = fruits[:TRAINED_FRUITS], fruits[TRAINED_FRUITS:]
    fruits = sorted(fruits)
    if_named = -1 if twin else 1
    world = World(
        "Matching",
        kinds=[Thing(fruit) for fruit in fruits],
        choices=[Choice("sign", fruits)],
        rules=[
            Rule("eaten", Use(fruits), then=[Remove()]),
            Rule("named", Use(fruits), [Matches("sign")], [Reward(if_named)]),
            Rule("not_named", Use(fruits), [Not(Matches("sign"))], [Reward(-if_named)]),
        ],
    )

    def probes(some: list[str], group: str) -> list[Probe]:
        """As many are good as bad in each twin, so using all in one and none in the other scores 0."""
        pairs = [(fruit, some[place - back]) for place, fruit in enumerate(some) for back in (0, 1)]
        return [Probe(free(one, variables={"sign": shown}), (one == shown) != twin, group) for one, shown in pairs]

    # Each fruit, and each sign, pays as often as it costs.
    drills = []
    for fruit, shown in product(trained, trained):
        drills += [drilled(fruit, variables={"sign": shown})] * (TRAINED_FRUITS - 1 if fruit == shown else 1)
    return Instance(
        world,
        training=shuffled(rng, drills * ROUNDS * budget),
        probes=[*probes(new, "test"), *probes(trained, CONTROL)],
    )


MATCHING = Task(
    "matching",
    "A sign names a fruit, and that fruit is the one that pays, or else the one that costs; the test has only fruits "
    "and signs that training never had.",
    _matching,
    shortcut="learning something of each fruit, each sign or each pair of the two",
    argument="No fruit or sign of the test was ever seen, and the twins have opposite answers. "
    "Any learner that can tell that the sign and the fruit are the same can score.",
    has_twins=True,
)
