"""Worlds drawn at random from the whole rule language."""

from copy import copy
from itertools import pairwise

from berry_gym.worlds import (
    After,
    At,
    Chance,
    Choice,
    Enter,
    Flag,
    Give,
    Health,
    Holds,
    Is,
    Landmark,
    Mark,
    Marked,
    Matches,
    Near,
    Not,
    Obstacle,
    On,
    Or,
    Remove,
    Replace,
    Reward,
    Rule,
    Running,
    Scale,
    Set,
    Spawn,
    Start,
    Succeed,
    Take,
    Thing,
    Tick,
    Use,
    Wire,
    World,
)

THINGS = ["fig", "nut"]
LANDMARKS = ["pond", "oak"]
KINDS = [*THINGS, *LANDMARKS, "crate"]
SETTABLE = ["lever", "latch"]
FLAGS = ["fate", *SETTABLE, "spark", "glow"]
LAWS = ["old", "new", "odd"]
SIGNS = [*KINDS]


def random_world(rng, sizes=(3, 6, 10, 10, 70), has_chain=False, has_choices=False):
    """`sizes` are numbers of rules. More than 64 reach the second word of the kernel's sets of rules."""
    pick = rng.choice

    def maybe_not(test):
        return pick([test, Not(test)])

    def condition(tests, depth=0):
        if depth < 2 and rng.random() < 0.2:
            first, second, third = (condition(tests, depth + 1) for _ in range(3))
            return maybe_not(pick([Or(first, second), Or([first, second], third)]))
        return maybe_not(copy(pick(tests)))  # Two coins are never one object.

    def tests(on_object):
        near = Near(pick(KINDS), pick([None, 1, 3]))
        marked = [Marked(pick(["shiny", "secret", "tell"]))] * on_object
        if has_choices:
            marked += [Is("law", pick(LAWS)), Is("sign", pick(SIGNS)), *[Matches("sign")] * on_object]
        return [
            near,
            Holds(pick("ab")),
            Running(pick(["t", "u"])),
            Chance(0.6),
            On(pick(FLAGS)),
            On(pick(FLAGS)),
            *marked,
        ]

    def spawn():
        places = [Near("pond"), Not(Near("oak", 1)), [Near("oak", 3), Not(Near("pond", 1))]]
        return Spawn(pick([*THINGS * 4, "crate"]), pick([1, 1, 2]), rng.sample(places, pick([0, 1, 2])))

    def lasting():
        return pick(
            [Health(pick([-9, 4, 12])), Reward(pick([-1, 2])), Give(pick("ab")), Take(pick("ab")), spawn()]
            + [Start(pick(["t", "u"]), pick([1, 2, 5])), Set(pick(SETTABLE)), Set(pick(SETTABLE), False)]
            + [Succeed()] * (rng.random() < 0.3)
        )

    def effect(on_object):
        others = [Scale(pick([0.5, 3])), After(pick([1, 2, 7]), [lasting(), Reward(pick([-3, 0, 1]))])]
        return pick(
            [lasting() for _ in range(8)] + others + [Remove(), Remove(), Replace(pick([*THINGS, "crate"]))] * on_object
        )

    rules = []
    for n in range(pick(sizes)):
        on = pick([Use(pick(THINGS)), Use(THINGS), Enter(rng.sample(KINDS, 2)), Tick(), At(rng.randrange(20))])
        on_object = isinstance(on, Use | Enter)
        rule = Rule(
            f"{pick('abcxyz')}{n}",
            on,
            [condition(tests(on_object)) for _ in range(pick([0, 1, 1, 2]))],
            [Reward(0), *(effect(on_object) for _ in range(pick([1, 2, 3])))],
            cancels=[pick(rules).name] if n and rng.random() < 0.4 else (),
            since=pick([0, 0, 7]),
            until=pick([None, None, 15]),
        )
        rules.append(rule)
    if has_chain:
        links = rng.sample([(Give("a"), Holds("a")), (Start("t", 5), Running("t")), (Set("latch"), On("latch"))], 2)
        rules.append(Rule("begins", Use("fig"), then=[pick([links[0][0], After(1, [links[0][0]])])]))
        rules += [Rule("goes_on", Tick(), [test], [then]) for (_, test), (then, _) in pairwise(links)]
        rules.append(Rule("ends", Use("nut"), [links[-1][1]], [Reward(3)]))
    rules += [
        Rule("names", At(999), then=[Give("a"), Give("b"), Start("t", 5), Start("u", 5), *map(Set, SETTABLE)]),
        Rule("grow", Tick(), [Chance(0.7)], [spawn()]),
        Rule("drought", Tick(), [Chance(0.2)], cancels="grow"),
    ]
    early = [On("fate"), On("lever"), On("latch"), Chance(0.75), *[Is("law", "old")] * has_choices]
    return World(
        "Random",
        [Landmark("pond", (1, 2)), Landmark("oak", 1), Obstacle("crate", 1), Thing("fig", 3, lasts=6), Thing("nut", 3)],
        rules,
        [
            Mark("shiny", THINGS, follows=pick([Near("pond"), On("lever")]), agreement=0.8, until=9),
            Mark("secret", "fig", hidden=True, follows=pick([None, On("fate")]), agreement=0.9),
            Mark("tell", "fig", follows=Marked("secret"), agreement=0.7),
        ],
        flags=[
            Wire("glow", [condition([On("spark"), On("spark"), On("fate")])]),
            Wire("spark", [condition(early), condition(early)][: pick([1, 2])], hidden=pick([False, True])),
            Flag("fate", 0.3, hidden=pick([False, True])),
            Flag("lever", pick([0, 0.5])),
            Flag("latch", hidden=pick([False, True])),
        ],
        hidden=rng.sample(["a", "t", "b", "u"], pick([0, 1, 2])),
        choices=[Choice("law", LAWS, hidden=True), Choice("sign", SIGNS)] * has_choices,
        width=pick([4, 6]),
        height=5,
        ticks=30,
        hunger=pick([0, 2.5]),
        vision=pick([2, 7]),
        warmup=pick([0, 3]),
    )
