"""The exam's tasks of causal reasoning: confounding, the form of a rule, interventions and counterfactuals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berry_gym.language.declarations import Flag, Mark, Thing, Wire
from berry_gym.language.rules import Marked, Not, On, Or, Remove, Reward, Rule, Set, Use
from berry_gym.language.world import World
from berry_gym.tasks.parts import CONTROL, UNSCORED, Instance, Probe, Scene, Task, drilled, free, shuffled, watched
from berry_gym.tasks.words import FRUITS, LOOKS, draw_names

SEEING_DOING_WATCHED = 4
SEEING_DOING_BITES = 6
"""Fruits of each kind that are eaten: by the teacher, and by the agent."""
RULE_FORM_REPEATS = 2
HALL_SCENES = 60
CELLAR_SCENES = 6
"""With each cut, and with none."""
CUTS = ("cut_a", "cut_b", "cut_c", "cut_d", "cut_e", "cut_f")
"""The flags of `cut-link`'s interventions. Each keeps one lamp dark."""
LINK_WORKS = 0.75
"""The chance that a link between two lamps works in a scene."""
COUNTERFACTUAL_WATCHED = 12
COUNTERFACTUAL_BITES = 8
"""Fruits of each kind: before the teacher, and eaten by the agent."""


class _Fruit(NamedTuple):
    """A kind in `counterfactual`: the reward of a scented fruit, that of a plain one, and the share that is scented."""

    scented: int
    plain: int
    share: float


MISLEADING_FRUIT = _Fruit(scented=2, plain=-1, share=0.75)
LOOKALIKES = {
    "same bites": _Fruit(scented=-1, plain=2, share=0.25),
    "same log": _Fruit(scented=2, plain=2, share=0.75),
    "same means": _Fruit(scented=2, plain=1, share=0.25),
}
"""Each has the opposite answer to `MISLEADING_FRUIT`, and equals it in all that one sort of shortcut reads."""


def _seeing_doing(rng: np.random.Generator, budget: int, is_wise: bool) -> Instance:
    """Draw 10 fruits. A teacher always eats two kinds, and of five others eats only those with a hidden scent.

    All that the teacher eats is sweet. What it leaves is bitter if `is_wise`, and sweet in the other twin. The agent
    bites three of those five kinds, and three further kinds that make its mean reward the same in both twins.

    Training: 88 watched fruits and 36 drilled bites.
    Test: the four kinds that were only watched.
    """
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
    # Both twins are asked about the favourites, or the question would tell which twin this is.
    asked += probes(favourites + only_watched if is_wise else favourites, "always against seldom")
    return Instance(world, shuffled(rng, scenes * budget), asked)


SEEING_DOING = Task(
    "seeing-doing",
    "A teacher eats only sweet fruit, and leaves most fruit of some kinds. The agent bites some of those kinds, which "
    "shows whether the teacher avoids bitter fruit or is only fussy. The test asks about kinds that it only watched.",
    _seeing_doing,
    shortcut="judging each kind by its own record, or imitating the teacher",
    argument="The tested kinds have the same record in both twins, but opposite answers.",
    has_twins=True,
    version=2,
)


def _rule_form(rng: np.random.Generator, budget: int, needs_both: bool) -> Instance:
    """Draw 8 fruits, each with two marks that reverse its taste. One twin needs both marks, and the other either.

    Training: four fruits are drilled with every combination of their marks, and four with no mark or both.
    Test: the second four fruits, with one mark.
    """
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
    "Each fruit has two marks that reverse its taste. Either all fruits need both marks, or all need only one. New "
    "fruits are tasted with no mark or both, and tested with one.",
    _rule_form,
    shortcut="learning each kind separately",
    argument="The tested kinds have the same record in both twins, but opposite answers.",
    has_twins=True,
)


def _cut_link(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw a switch that lights two chains of three lamps. The middle lamp of one chain opens a door.

    Each of six cuts keeps one lamp dark, and a cut's name does not tell which. With no cut, the two first lamps always
    agree. The twins differ only in that the cuts of those two lamps swap names. An agent may find the door's lamp by
    correlation, and pass by avoiding the cuts that left that lamp dark.

    Training: 60 drilled scenes in a hall with the door, and 42 in a cellar without it, 36 of them with a cut.
    Test: the hall, with each cut.
    """
    colours = draw_names(rng, "amber blue green pink red violet white", 6)
    first, side_first, second, third, side_second, side_third = colours
    # A cut's name does not tell its lamp, so only what it did in the cellar does.
    cuts = dict(zip(colours, shuffled(rng.spawn(1)[0], CUTS), strict=True))
    if twin:
        cuts[first], cuts[side_first] = cuts[side_first], cuts[first]
    # The two first lamps share a link, so with no cut the idle one goes with the door just as its cause does.
    links = dict.fromkeys((first, side_first), ("pulled", "switch_works"))
    for lamp, cause in ((second, first), (third, second), (side_second, side_first), (side_third, side_second)):
        links[lamp] = (f"{cause}_lit", f"{lamp}_works")
    colours = sorted(colours)
    world = World(
        "CutLink",
        kinds=[Thing("switch", shape="switch"), Thing("door", shape="door")],
        vision=2,
        flags=[
            *(Wire(f"{c}_lit", [*map(On, links[c]), Not(On(cuts[c]))]) for c in colours),
            Wire("open", [On(f"{second}_lit"), On("door_works"), On("in_hall")], shows_on="door"),
            *map(Flag, CUTS),
            Flag("in_hall"),
            Flag("pulled", hidden=True),
            *(Flag(link, LINK_WORKS, hidden=True) for link in sorted({link for _, link in links.values()})),
            Flag("door_works", LINK_WORKS, hidden=True),
        ],
        rules=[
            Rule("pull", Use("switch"), then=[Set("pulled"), Reward(-0.15), Remove()]),
            Rule("leave", Use("door"), then=[Remove()]),
            Rule("pays", Use("door"), [On("open")], [Reward(1)]),
        ],
    )
    halls = [drilled("switch", "door", variables=["in_hall"])] * HALL_SCENES
    one_or_none = [[], *([cuts[colour]] for colour in colours)]
    cellars = [drilled("switch", variables=cut) for cut in one_or_none] * CELLAR_SCENES
    bad_and_good = {
        "first lamps": (first, side_first),
        "second lamps": (second, side_second),
        "direction": (first, third),
    }

    def probe(cut: str, group: str) -> Probe:
        return Probe(free("switch", "door", variables=["in_hall", cut]), cut not in (cuts[first], cuts[second]), group)

    return Instance(
        world,
        training=shuffled(rng, (halls + cellars) * budget),
        probes=[
            *(probe(cut, UNSCORED) for cut in CUTS),  # So that both twins list the same scenes.
            *(probe(cuts[colour], group) for group, pair in bad_and_good.items() for colour in pair),
            Probe(free("switch", "door", variables=["in_hall"]), True, CONTROL),
            Probe(free("switch"), False, CONTROL),
        ],
    )


CUT_LINK = Task(
    "cut-link",
    "A switch lights two chains of three lamps, and the middle lamp of one chain opens a door. Six cuts, which each "
    "disable a lamp, are seen only in a cellar with no door. The test has both a cut and the door.",
    _cut_link,
    shortcut="using only the correlations of the lamps and the door, or only the number of lamps that a cut disables",
    argument="The lamps, the door and the rewards are the same in both twins, but two cuts have opposite answers. "
    "Beside the door, the two first lamps always agree, and the door's lamp correlates more with its effect than with "
    "its cause. In the cellar, the two chains are alike.",
    has_twins=True,
    version=3,
)


def _counterfactual(rng: np.random.Generator, budget: int, twin: bool) -> Instance:
    """Draw 8 fruits, whose reward is ±1 or ±2, by kind and by a hidden scent. A teacher eats just the scented ones.

    Of some kinds a quarter are scented, and of the others three quarters.

    Training: 96 watched fruits, and 64 drilled bites of fresh ones.
    Test: the teacher leaves a fruit, and the agent takes over.
    """
    names = draw_names(rng, FRUITS, 8)
    fruits = {}
    probes = []
    for sign, own_names in ((1, names[:4]), (-1, names[4:])):
        for name, fruit in zip(own_names, (MISLEADING_FRUIT, *LOOKALIKES.values()), strict=True):
            fruits[name] = _Fruit(sign * fruit.scented, sign * fruit.plain, fruit.share)
            probes.append(Probe(free(name), sign > 0, CONTROL))  # A fresh fruit of each is worth 1.25 or more.
        misleading, *lookalikes = own_names
        for group, lookalike in zip(LOOKALIKES, lookalikes, strict=True):
            probes += [Probe(_eaten_if_scented(n, 0), fruits[n].plain > 0, group) for n in (misleading, lookalike)]
    world = World(
        "Counterfactual",
        kinds=[Thing(name) for name in sorted(names)],
        marks=[Mark("scented", on=names, chance=0, hidden=True)],
        rules=[
            Rule("eaten", Use(names), then=[Remove()]),
            *(Rule(f"scented_{n}", Use(n), [Marked("scented")], [Reward(fruits[n].scented)]) for n in names),
            *(Rule(f"plain_{n}", Use(n), [Not(Marked("scented"))], [Reward(fruits[n].plain)]) for n in names),
        ],
    )

    def scents(name: str, count: int) -> list[int]:
        """Exactly the kind's share, so that not even the noise of a mean tells lookalikes apart."""
        return [int(n < fruits[name].share * count) for n in range(count)]

    scenes = [_eaten_if_scented(n, scent) for n in names for scent in scents(n, COUNTERFACTUAL_WATCHED)]
    scenes += [drilled(n, variables={"scented": scent}) for n in names for scent in scents(n, COUNTERFACTUAL_BITES)]
    return Instance(world, shuffled(rng, scenes * budget), probes)


COUNTERFACTUAL = Task(
    "counterfactual",
    "A teacher eats exactly the fruits with a scent that the agent cannot sense. In the test, the teacher leaves a "
    "fruit, and the agent must decide whether to eat it.",
    _counterfactual,
    shortcut="using only the agent's own bites, only the teacher's record, or any function of their two means",
    argument="For each of these three, one group of probes has kinds that look the same but have opposite answers.",
    version=2,
)


def _eaten_if_scented(fruit: str, scent: int) -> Scene:
    """A teacher eats the fruit just if it has the hidden scent."""
    return watched(fruit, uses=bool(scent), variables={"scented": scent})
