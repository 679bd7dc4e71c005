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
    """Draw 8 fruits and a sign that names one. The named fruit pays and any other costs, or in the twin the reverse.

    These are identity matching and oddity. In each twin, half of the bites pay and half of the probes are good.

    Training: 48 drilled bites of four fruits, half of them under their own sign.
    Test: the other four fruits, each under its own sign and under another's.
    """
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
    "A sign names a fruit. In one twin only the named fruit pays, and in the other only the named fruit costs. The "
    "test has fruits and signs that never appear in training.",
    _matching,
    shortcut="learning a value for each fruit, each sign or each pair",
    argument="No fruit or sign of the test was ever seen, and the twins have opposite answers. "
    "Any learner that can compare the sign with the fruit can pass.",
    has_twins=True,
)
