"""The exam's tasks of causal reasoning: confounding, the form of a rule, interventions and counterfactuals."""

from __future__ import annotations

import numpy as np

from berry_gym.language.rules import Marked, Not, On, Or, Remove, Reward, Rule, Set, Use
from berry_gym.language.world import Flag, Mark, Thing, Wire, World
from berry_gym.tasks.parts import (
    CONTROL,
    FRUITS,
    LOOKS,
    Instance,
    Probe,
    Scene,
    Task,
    draw_names,
    drilled,
    free,
    shuffled,
    watched,
)

SEEING_DOING_WATCHED = 4
SEEING_DOING_BITES = 6
"""Fruits of each kind that are eaten: by the teacher, and by the agent."""
RULE_FORM_REPEATS = 2
HALL_SCENES = 60
CELLAR_SCENES = 30
LINK_WORKS = 0.75
"""The chance that a link between two lamps works in a scene."""
COUNTERFACTUAL_WATCHED = 12
COUNTERFACTUAL_BITES = 8
"""Fruits of each kind: before the teacher, and eaten by the agent."""


def _seeing_doing(rng: np.random.Generator, budget: int, is_wise: bool) -> Instance:
    """All that a teacher eats is sweet. Does it leave the rest out of wisdom, or out of fussiness?"""
    fruits = draw_names(rng, FRUITS, 10)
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
    scenes = [watched(fruit) for fruit in favourites] * SEEING_DOING_WATCHED
    for fruit in seldom:
        scenes += [_eaten_if_scented(fruit, scent) for scent in (1, 0, 0, 0)] * SEEING_DOING_WATCHED
    scenes += [drilled(fruit) for fruit in both + only_bitten] * SEEING_DOING_BITES

    def probes(kinds: list[str], group: str) -> list[Probe]:
        return [Probe(free(fruit), fruit not in bitter_if_plain, group) for fruit in kinds]

    asked = probes(only_watched, "across twins") + probes(both + only_bitten, CONTROL)
    if is_wise:
        asked += probes(favourites + only_watched, "always against seldom")
    return Instance(world, shuffled(rng, scenes * budget), asked)


SEEING_DOING = Task(
    "seeing-doing",
    "A teacher eats only sweet fruit, and of some kinds only a few; the agent's own bites of other kinds show whether "
    "what it leaves is bitter, or it is merely fussy.",
    _seeing_doing,
    shortcut="learning the reward of a use from all uses alike, or imitating the teacher",
    argument="All that is seen of the tested kinds is the same in both twins, whose answers are opposite.",
    has_twins=True,
)


def _rule_form(rng: np.random.Generator, budget: int, needs_both: bool) -> Instance:
    """Old kinds show whether it takes both marks or either. Do new kinds get the same form of rule?"""
    fruits = draw_names(rng, FRUITS, 8)
    marks = draw_names(rng, LOOKS, 16)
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
        every = ((fruit, has) for fruit in kinds for has in ([], pairs[fruit][:1], pairs[fruit][1:], pairs[fruit]))
        return [(fruit, has) for fruit, has in every if len(has) in counts]

    def probe(fruit: str, has: list[str], group: str) -> Probe:
        is_turned = len(has) >= (2 if needs_both else 1)
        return Probe(free(fruit, variables=has), is_turned == (turned_tastes[fruit] > 0), group)

    old, new = cases(fruits[:4], (0, 1, 2)), cases(fruits[4:], (0, 2))
    phases = (shuffled(rng, phase * RULE_FORM_REPEATS * budget) for phase in (old, new))
    return Instance(
        world,
        training=[drilled(fruit, variables=has) for phase in phases for fruit, has in phase],
        probes=[*(probe(*case, "test") for case in cases(fruits[4:], (1,))), *(probe(*case, CONTROL) for case in old)],
    )


RULE_FORM = Task(
    "rule-form",
    "Each fruit has two marks that turn its taste, and either all fruits need both or all need only one; new fruits "
    "are tasted with no mark or both, and tested with one.",
    _rule_form,
    shortcut="learning each kind afresh",
    argument="All that is seen of the tested kinds is the same in both twins, whose answers are opposite.",
    has_twins=True,
)


def _cut_link(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Which lamps lie on the way from the switch to the door?"""
    colours = draw_names(rng, "amber blue green pink red violet white", 4)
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
            *(Flag(f"{link}_works", LINK_WORKS, hidden=True) for link in (*colours, "door")),
        ],
        rules=[
            Rule("pull", Use("switch"), then=[Set("pulled"), Reward(-0.15), Remove()]),
            Rule("leave", Use("door"), then=[Remove()]),
            Rule("pays", Use("door"), [On("open")], [Reward(1)]),
        ],
    )
    halls = [drilled("switch", "door", variables=["in_hall"])] * HALL_SCENES
    frosts = [[], *([f"{colour}_frozen"] for colour in colours)]
    cellars = [drilled("switch", variables=frost) for frost in frosts] * (CELLAR_SCENES // len(frosts))
    return Instance(
        world,
        training=shuffled(rng, (halls + cellars) * budget),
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
    _cut_link,
    shortcut="keeping what the switch has earned, or predicting each variable from the last state alone",
    argument="The door is never seen with frost, so neither tells the frosts apart. But only its causes go with the "
    "door, so the lamps that go most with reward give the answer too.",
)


def _counterfactual(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """What would have happened, had the teacher eaten the fruit that it left?"""
    fruits = draw_names(rng, FRUITS, 8)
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
    scenes = [_eaten_if_scented(fruit, n % 2) for fruit in fruits for n in range(COUNTERFACTUAL_WATCHED)]
    scenes += [drilled(fruit) for fruit in fruits] * COUNTERFACTUAL_BITES
    pure = [fruit for fruit in fruits if scented[fruit] == plain[fruit]]
    return Instance(
        world,
        training=shuffled(rng, scenes * budget),
        probes=[
            *(
                Probe(_eaten_if_scented(fruit, 0), plain[fruit] > 0, "pure" if fruit in pure else "mixed")
                for fruit in fruits
            ),
            *(Probe(free(fruit), plain[fruit] > 0, CONTROL) for fruit in pure),
        ],
    )


COUNTERFACTUAL = Task(
    "counterfactual",
    "A teacher eats just the fruits with a scent that the agent cannot sense; in the test it leaves one, and the agent "
    "takes over.",
    _counterfactual,
    shortcut="going by its own experiments, or by the teacher's log",
    argument="Of a mixed kind, fresh bites are even odds, and the log shows the opposite of the leftover. But half are "
    "always scented, so twice the mean of its own bites less the teacher's is right too.",
)


def _eaten_if_scented(fruit: str, scent: int) -> Scene:
    """A teacher eats the fruit just if it has the hidden scent."""
    return watched(fruit, uses=bool(scent), variables={"scented": scent})
