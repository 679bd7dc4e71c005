"""Too many suspects to try one at a time."""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Give, Holds, Not, Or, Remove, Reward, Rule, Use
from berry_gym.language.world import Thing, World
from berry_gym.tasks.parts import (
    CONTROL,
    HERBS,
    Instance,
    Probe,
    Task,
    free,
    names,
    watched,
)

STEWS = 16


def draw(draws: np.random.Generator, budget: int, twin: bool) -> Instance:
    herbs = names(draws, HERBS, 24)
    bad = herbs[:3]
    herbs = sorted(herbs)
    spoilt = Or(*map(Holds, bad))
    world = World(
        "Experiments",
        kinds=[*map(Thing, herbs), Thing("pot", shape="chest")],
        vision=len(herbs) + 1,
        rules=[
            *(Rule(f"pick_{herb}", Use(herb), then=[Give(herb), Remove()]) for herb in herbs),
            Rule("feeds", Use("pot"), [Not(spoilt)], [Reward(1), Remove()]),
            Rule("spoils", Use("pot"), [spoilt], [Reward(-1), Remove()]),
        ],
    )
    shown = [watched(*herbs, "pot", uses=[is_in] * len(herbs) + [True]) for is_in in (False, True)]
    return Instance(
        world,
        training=shown * budget + [free(*herbs, "pot")] * STEWS * budget,
        probes=[
            *(Probe(free("pot", variables=[f"holds_{herb}"]), herb not in bad) for herb in herbs),
            Probe(free("pot"), True, CONTROL),
            Probe(free("pot", variables=[f"holds_{herb}" for herb in herbs]), False, CONTROL),
        ],
    )


EXPERIMENTS = Task(
    "experiments",
    "Three of 24 herbs spoil a stew; the agent watches two stews, cooks 16 as it likes, and must judge every herb.",
    draw,
    shortcut="trying one herb at a time",
    ceiling=0.34,
    argument="Sixteen such stews have 697 possible results, for 2,024 sets of bad herbs. This holds at a budget of 1. "
    "Random recipes with perfect inference can do better.",
    needs_all_right=True,
)
