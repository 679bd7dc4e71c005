"""Small seeded worlds that use the whole rule language: deaths, time windows, changes of the map and hidden state."""

import random

from berry_gym.worlds import (
    After,
    At,
    Chance,
    Choice,
    Drawn,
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
    Rooms,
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

TICKS = 24
THINGS = ["fig", "nut"]
KINDS = [*THINGS, "pond", "fire", "crate"]


def generated_world(seed, has_choices=False):
    return _Generator(random.Random(seed), has_choices).world()


class _Generator:
    """Each world has a few tests and effects of its own to draw from, so that its rules meet each other."""

    def __init__(self, rng, has_choices):
        self.rng, self.has_choices = rng, has_choices
        self.pick = pick = rng.choice
        states = [
            (Holds("key"), [Give("key"), Give("key"), Take("key")]),
            (Holds("cup"), [Give("cup"), Give("cup"), Take("cup")]),
            (Running("ache"), [Start("ache", pick([1, 2])), Start("ache", 5)]),
            (On("lever"), [Set("lever"), Set("lever"), Set("lever", False)]),
            (On("latch"), [Set("latch"), Set("latch"), Set("latch", False)]),
        ]
        states = rng.sample(states, pick([2, 3]))
        self.changes = [effect for _, effects in states for effect in effects]
        nears = [Near(pick(["pond", "pond", "fire", "fire", *KINDS]), pick([None, None, None, 0, 1, 3])) for _ in "ab"]
        flags = [On(name) for name in rng.sample(["fate", "spark", "glow"], pick([0, 1, 2]))]
        self.tests = [*(test for test, _ in states * 2), *nears[: pick([1, 2])], *flags, Chance(0.6)]
        self.tests += [Is("law", "old"), Is("law", "new"), Is("sign", "fig")] * has_choices

    def world(self):
        pick, rng = self.pick, self.rng
        rules = []
        for number in range(pick([3, 4, 5, 7])):
            rules.append(self.rule(f"{pick('abxyz')}{number}", rules))
        names = [Give("key"), Give("cup"), Start("ache", 1), Set("lever"), Set("latch")]
        rules.append(Rule("names", At(999), then=names))
        if rng.random() < 0.4:
            rules.append(Rule("grow", Tick(), [Chance(0.3)], [self.spawn(THINGS)]))
        layout = pick([None, None, None, None, self.drawing(), Rooms("wall", "crate", "fig", "nut")])
        places = [(), (), [Near("pond")], [Not(Near("pond"))], [Near("pond", 3)]] if layout is None else [()]
        early = [On("fate"), On("lever"), On("latch"), Chance(0.75), *[Is("law", "old")] * self.has_choices]
        return World(
            "Generated",
            [
                Landmark("pond", 1),
                Landmark("fire", pick([0, 1]), char="F"),
                Obstacle("crate", 1 if layout is None else 0),
                Obstacle("wall", 0, char="#"),
                Thing("fig", 3, where=pick(places), lasts=pick([None, None, 9])),
                Thing("nut", 2),
            ],
            rules,
            [
                Mark(
                    "shiny",
                    THINGS,
                    **pick([{}, {"follows": Near("pond")}, {"follows": On("lever"), "until": 9}]),
                    agreement=pick([0.8, 1]),
                ),
                Mark("secret", pick(["fig", THINGS]), 0.3, True, pick([None, On("fate"), Marked("shiny")]), 0.9),
                Mark("tell", "fig", follows=Marked("secret"), agreement=0.8),
            ],
            layout,
            flags=[
                Wire("glow", [self.condition([On("spark"), On("spark"), On("fate")])]),
                Wire("spark", [self.condition(early) for _ in range(pick([1, 2]))], hidden=pick([False, True])),
                Flag("fate", 0.3, hidden=pick([False, True])),
                Flag("lever", pick([0, 0.5])),
                Flag("latch", hidden=pick([False, True])),
            ],
            hidden=rng.sample(["key", "ache", "cup"], pick([0, 0, 1, 2])),
            choices=[Choice("law", ["old", "new"], hidden=True), Choice("sign", [*THINGS, "crate"])] * self.has_choices,
            width=8 if layout else 6,
            height=7 if layout else 6,
            ticks=TICKS,
            hunger=pick([0, 0, 2.5, 30]),
            vision=2,
            warmup=pick([0, 3]),
        )

    def drawing(self):
        cells = [*"ffnnpc@", *self.pick(["", "F"]), *"#" * self.pick([0, 6])]
        cells += "." * (35 - len(cells))
        self.rng.shuffle(cells)
        return Drawn("\n".join("".join(cells[row : row + 7]) for row in range(0, 35, 7)))

    def rule(self, name, earlier):
        pick, rng = self.pick, self.rng
        uses = [Use("fig"), Use("fig"), Use("nut"), Use("nut"), Use(THINGS)]
        on = pick(
            [*uses, Enter(rng.sample(KINDS, pick([1, 2]))), Tick(), Tick(), pick([Tick(), At(rng.randrange(12))])]
        )
        has_object = isinstance(on, Use | Enter)
        tests = self.tests + [Marked(pick(["shiny", "secret", "tell"]))] * 2 * has_object
        tests += [Matches("sign")] * 3 * (has_object and self.has_choices)
        return Rule(
            name,
            on,
            [self.condition(tests) for _ in range(pick([0, 1, 1, 2]))],
            [Reward(0), *(self.effect(has_object) for _ in range(pick([1, 2, 3])))],
            cancels=[pick(earlier).name] if earlier and rng.random() < 0.25 else (),
            since=pick([0, 0, 0, 0, 6]),
            until=pick([None, None, None, None, 10]),
        )

    def condition(self, tests, depth=0):
        if depth < 1 and self.rng.random() < 0.15:
            first, second, third = (self.condition(tests, depth + 1) for _ in range(3))
            condition = self.pick([Or(first, second), Or([first, second], third)])
        else:
            condition = self.pick(tests)
            condition = Chance(condition.probability) if isinstance(condition, Chance) else condition
        return Not(condition) if self.rng.random() < 0.3 else condition

    def effect(self, has_object):
        pick = self.pick
        later = After(pick([1, 2, 3]), [self.lasting_effect(), Reward(pick([-3, 0, 1]))])
        on_object = [Remove(), Remove(), Replace(pick(KINDS))] * has_object
        return pick([*(self.lasting_effect() for _ in range(9)), later, later, Scale(pick([0.5, 3])), *on_object])

    def lasting_effect(self):
        pick = self.pick
        payments = [Health(pick([-200, -60, -20, 10, 30])), Reward(pick([-1, 2])), Reward(pick([-2, 1]))]
        rare = pick([self.spawn(KINDS), self.spawn(["fire"]), Succeed()])
        return pick([*payments, *(pick(self.changes) for _ in range(4)), rare])

    def spawn(self, kinds):
        places = [Near("pond"), Not(Near("pond", 1)), [Near("pond", 3), Not(Near("fire", 1))]]
        return Spawn(self.pick(kinds), self.pick([1, 1, 2]), self.rng.sample(places, self.pick([0, 0, 1, 2])))
