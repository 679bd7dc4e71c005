"""Prices change at the end of a chain, and the test is at its beginning."""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Const, Give, Holds, Remove, Reward, Rule, Take, Use
from berry_gym.language.world import Thing, World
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

TRIPS = 10
VISITS = 3
"""For each bush: whole trips at the old prices, and visits to the stall at the new."""


def draw(draws: np.random.Generator, budget: int, twin: bool) -> Instance:
    bushes = names(draws, FRUITS, 4)
    seeds = {bush: f"{bush}_seed" for bush in bushes}
    flours = {bush: f"{look}_flour" for bush, look in zip(bushes, names(draws, LOOKS, 4), strict=True)}
    # One flour stays dear, one stays worthless, one falls and one rises.
    old = dict(zip(bushes, (1, 0, 1, 0), strict=True))
    new = dict(zip(bushes, (1, 0, 0, 1), strict=True))
    by_flour = sorted(bushes, key=flours.__getitem__)  # Items stand in the legend in the order of their rules.
    world = World(
        "Revaluation",
        kinds=[*map(Thing, sorted(bushes)), Thing("mill", shape="anvil"), Thing("stall", shape="table")],
        vision=3,
        rules=[
            *(Rule(f"pick_{b}", Use(b), then=[Give(seeds[b]), Reward(-0.3), Remove()]) for b in sorted(bushes)),
            *(Rule(f"grind_{b}", Use("mill"), [Holds(seeds[b])], [Take(seeds[b]), Give(flours[b])]) for b in by_flour),
            *(
                Rule(f"sell_{b}", Use("stall"), [Holds(flours[b])], [Take(flours[b]), Reward(Const(b, old[b]))])
                for b in by_flour
            ),
        ],
    )
    trips = [drilled(bush, "mill", "stall") for bush in bushes]
    visits = [drilled("stall", variables=[f"holds_{flours[bush]}"], constants=new) for bush in bushes]
    tests = [Probe(free(bush, "mill", "stall", constants=new), bool(new[bush])) for bush in bushes]
    return Instance(
        world,
        training=[*shuffled(draws, trips * TRIPS * budget), *shuffled(draws, visits * VISITS * budget)],
        probes=[*tests, *(probe._replace(group=CONTROL) for probe in tests[:2])],
    )


REVALUATION = Task(
    "revaluation",
    "A bush gives a seed, a mill makes flour of it, and a stall buys that; then prices change, which the agent sees "
    "only at the stall, and it is asked again which bushes are worth picking.",
    draw,
    shortcut="keeping what each bush has earned",
    argument="No bush is picked after the change, and the new prices are independent of the old.",
)
