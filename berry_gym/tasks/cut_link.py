"""Which lamps lie on the way from the switch to the door?"""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Not, On, Remove, Reward, Rule, Set, Use
from berry_gym.language.world import Flag, Thing, Wire, World
from berry_gym.tasks.parts import (
    CONTROL,
    Instance,
    Probe,
    Task,
    drilled,
    free,
    names,
    shuffled,
)

HALLS = 60
CELLARS = 30
WORKS = 0.75
"""The chance that a link works in a scene."""


def draw(draws: np.random.Generator, budget: int, twin: bool) -> Instance:
    colours = names(draws, "amber blue green pink red violet white", 4)
    first, second, side, end = colours
    causes = {first: "pulled", second: f"{first}_lit", side: "pulled", end: f"{side}_lit"}
    colours = sorted(colours)
    world = World(
        "CutLink",
        kinds=[Thing("switch", shape="switch"), Thing("door", shape="door")],
        vision=2,
        flags=[
            *(Wire(f"{c}_lit", [On(causes[c]), On(f"{c}_works"), Not(On(f"{c}_frozen"))]) for c in colours),
            Wire("open", [On(f"{second}_lit"), On("door_works"), On("in_hall")], shows_on="door"),
            *(Flag(f"{colour}_frozen") for colour in colours),
            Flag("in_hall"),
            Flag("pulled", hidden=True),
            *(Flag(f"{link}_works", WORKS, hidden=True) for link in (*colours, "door")),
        ],
        rules=[
            Rule("pull", Use("switch"), then=[Set("pulled"), Reward(-0.15), Remove()]),
            Rule("leave", Use("door"), then=[Remove()]),
            Rule("pays", Use("door"), [On("open")], [Reward(1)]),
        ],
    )
    halls = [drilled("switch", "door", variables=["in_hall"])] * HALLS
    frosts = [[], *([f"{colour}_frozen"] for colour in colours)]
    cellars = [drilled("switch", variables=frost) for frost in frosts] * (CELLARS // len(frosts))
    return Instance(
        world,
        training=shuffled(draws, (halls + cellars) * budget),
        probes=[
            *(Probe(free("switch", "door", variables=["in_hall", f"{c}_frozen"]), c in (side, end)) for c in colours),
            Probe(free("switch", "door", variables=["in_hall"]), True, CONTROL),
            Probe(free("switch"), False, CONTROL),
        ],
    )


CUT_LINK = Task(
    "cut-link",
    "A switch lights two chains of lamps, one of which opens a door; frost on a lamp is seen only in a cellar with no "
    "door, and the test is the hall with frost.",
    draw,
    shortcut="keeping what the switch has earned, or predicting each variable from the last state alone",
    argument="The door is never seen with frost, so neither tells the frosts apart. But only its causes go with the "
    "door, so the lamps that go most with reward give the answer too.",
)
