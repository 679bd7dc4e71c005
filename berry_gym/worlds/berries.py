"""The berry worlds: a context, an exception, a boost, a confounder, a delay, and rules drawn from a seed."""

from dataclasses import replace
from itertools import product

from berry_gym.engine.compiler import stream
from berry_gym.language.checks import check_is_bool
from berry_gym.language.declarations import Landmark, Mark, Thing
from berry_gym.language.rules import (
    After,
    At,
    Chance,
    Const,
    Health,
    Marked,
    Near,
    Not,
    Place,
    Remove,
    Rule,
    Running,
    Scale,
    Spawn,
    Start,
    Tick,
    Use,
)
from berry_gym.language.world import World, WorldError
from berry_gym.validation import whole

# Berry World: can an agent learn that an effect depends on its context?

LASTS, HARM, TOXIC_SINCE = Const("berry_lasts", 200), Const("harm", -20), Const("toxic_since", 1000)
WET, DRY = Near("water"), Not(Near("water"))
FLUSH = Const("flush", 30)

BERRY = World(
    "Berry",
    about="Can an agent learn that an effect depends on its context? Blue berries turn poisonous near water. "
    "Yellow ones grow by rocks and are a coin toss, so rocks go with harm and cause none.",
    width=50,
    height=50,
    ticks=1600,
    hunger=0.1,
    kinds=[
        Thing("red", lasts=LASTS, shape="round berry", colour="#d7263d"),
        Thing("blue", lasts=LASTS, shape="cluster", colour="#3155d6"),
        Thing("yellow", lasts=LASTS, shape="star", colour="#f2c200"),
        Landmark("water", count=(8, 10), char="~", shape="waves", colour="#4fb3e8"),
        Landmark("rock", count=(15, 20), char="R", shape="boulder", colour="#7d7f86"),
    ],
    marks=[Mark("rotten", on="yellow", chance=Const("rotten_chance", 0.5), hidden=True)],
    rules=[
        Rule("red_grows", on=Tick(), when=[Chance(Const("red_rate", 0.2))], then=[Spawn("red")]),
        Rule("blue_grows", on=Tick(), when=[Chance(Const("blue_rate", 0.15))], then=[Spawn("blue", where=[WET, DRY])]),
        Rule(
            "yellow_grows",
            on=Tick(),
            when=[Chance(Const("yellow_rate", 0.15))],
            then=[Spawn("yellow", where=[Near("rock")])],
        ),
        # Without these, the ticks after the change would hold too few decisions to measure.
        Rule("flush", on=At(TOXIC_SINCE), then=[Spawn("blue", FLUSH, [WET]), Spawn("blue", FLUSH, [DRY])]),
        Rule("eaten", on=Use(["red", "blue", "yellow"]), then=[Remove()]),
        Rule("red_feeds", on=Use("red"), then=[Health(Const("red_gain", 10))]),
        Rule("blue_feeds", on=Use("blue"), then=[Health(Const("blue_gain", 10))]),
        Rule("yellow_feeds", on=Use("yellow"), then=[Health(Const("yellow_gain", 10))]),
        Rule("toxic", on=Use("blue"), when=[WET], then=[Health(HARM)], cancels="blue_feeds", since=TOXIC_SINCE),
        Rule("spoilt", on=Use("yellow"), when=[Marked("rotten")], then=[Health(HARM)], cancels="yellow_feeds"),
    ],
)
"""One long life on a large map. From tick 1000, blue berries near water are poisonous."""


def small(world: World, name: str, **constants: float) -> World:
    """The version of a berry world for training over many short episodes."""
    without = [rule.name for rule in world.rules if rule.name == "flush"]
    return world.extend(name, without=without).configure(
        width=12, height=12, ticks=200, hunger=0.5, warmup=20, berry_lasts=40, water_count=3, rock_count=3, **constants
    )


BERRY_SMALL = small(BERRY, "BerrySmall", toxic_since=0)
"""`BERRY` in short episodes on a small map, with the poison from the start."""


# Crystal World: can an agent learn an exception to a rule, and not only avoid blue berries?

PURE, PLAIN = Near("crystal"), Not(Near("crystal"))
CONTEXTS: list[Place] = [[WET, PLAIN], [WET, PURE], [DRY, PURE], [DRY, PLAIN]]

CRYSTAL = BERRY.extend(
    "Crystal",
    about="Can an agent learn an exception to a rule? Blue berries are poisonous near water, unless a crystal is near.",
    kinds=[Landmark("crystal", count=(5, 7), where=[WET, DRY], char="C", shape="gem", colour="#b45cf0")],
    rules=[
        Rule("purified", on=Use("blue"), when=[PURE], cancels="toxic", since=Const("purified_since", 1000)),
        Rule("blue_grows", on=Tick(), when=[Chance(Const("blue_rate", 0.15))], then=[Spawn("blue", where=CONTEXTS)]),
        Rule("flush", on=At(TOXIC_SINCE), then=[Spawn("blue", Const("flush", 15), [place]) for place in CONTEXTS]),
    ],
)
"""`BERRY` with an exception: a crystal nearby makes a blue berry safe."""

# Red is scarce and two thirds of blue grows by water, or an agent that shuns all blue near water would lose nothing.
BY_WATER = Rule("blue_grows", Tick(), [Chance(Const("blue_rate", 0.2))], [Spawn("blue", where=CONTEXTS + CONTEXTS[:2])])
CRYSTAL_SMALL = small(
    CRYSTAL.extend("Crystal", rules=[BY_WATER]),
    "CrystalSmall",
    toxic_since=0,
    purified_since=0,
    crystal_count=2,
    red_rate=0.04,
)
"""`CRYSTAL` in short episodes on a small map, with both rules from the start."""


# Orange Boost World: can an agent learn a delayed effect?

BERRIES = ["red", "blue", "yellow", "orange"]
BOOST_SINCE = Const("boost_since", 800)

ORANGE_BOOST = BERRY.extend(
    "OrangeBoost",
    about="Can an agent learn a delayed effect? An orange berry gives nothing, but for a time it doubles all gains.",
    without=["toxic", "flush"],
    kinds=[Thing("orange", lasts=LASTS, shape="ring", colour="#f77f00")],
    rules=[
        Rule("orange_grows", on=Tick(), when=[Chance(Const("orange_rate", 0.1))], then=[Spawn("orange")]),
        Rule("eaten", on=Use(BERRIES), then=[Remove()]),
        Rule(
            "boost_starts",
            on=Use("orange"),
            then=[Start("boost", Const("boost_ticks", 50))],
            since=BOOST_SINCE,
        ),
        Rule(
            "boosted",
            on=Use(BERRIES),
            when=[Running("boost")],
            then=[Scale(Const("boost_factor", 2))],
            since=BOOST_SINCE,
        ),
    ],
    # Food is scarce, or the cap on health would hide the boost: 20 agents need 2 health a tick, and 1.6 grows.
).configure(red_gain=20, red_rate=0.06, blue_rate=0.04)
"""One long life on a large map. From tick 800, an orange berry doubles all gains for 50 ticks."""

ORANGE_BOOST_SMALL = small(ORANGE_BOOST, "OrangeBoostSmall", boost_since=0)
"""`ORANGE_BOOST` in short episodes on a small map, with the boost from the start."""


# Confounded World: can an agent tell a cause from what only goes with it?

CONFOUNDED = BERRY_SMALL.extend(
    "Confounded",
    about="Can an agent tell a cause from what only goes with it? Blue berries near water are poisonous. They are "
    "also nearly always spotted, which does nothing, until late in the episode spots fall at random.",
    marks=[
        Mark(
            "spotted", on="blue", follows=WET, agreement=Const("agreement", 0.95), until=Const("confounded_until", 150)
        )
    ],
)


def confounded(smell: bool = False) -> World:
    """Make the Confounded world, in which poisonous berries are nearly always spotted, and spots do nothing.

    Args:
        smell: If True, most blue berries have a smell, which causes the harm in place of water. The scripted forager
            of `collect` mostly avoids them, so blue berries look too good in its log.

    Returns:
        The world.

    Raises:
        WorldError: If `smell` is not True or False.
    """
    check_is_bool("smell", smell)
    if not smell:
        return CONFOUNDED
    return CONFOUNDED.extend(
        "Confounded",
        marks=[Mark("smell", on="blue", chance=Const("smell_chance", 0.7))],
        rules=[Rule("toxic", on=Use("blue"), when=[Marked("smell")], then=[Health(HARM)], cancels="blue_feeds")],
    )


# SlowPoison: can an agent blame a harm on what it did long before?

SLOW_POISON = BERRY_SMALL.extend(
    "SlowPoison",
    about="Can an agent blame a harm on what it did long before? Every berry tastes good. One that is blue and grew "
    "near water does its harm 15 ticks later, with nothing to show that it is coming.",
    without=["yellow", "rotten", "yellow_grows", "yellow_feeds", "spoilt"],
    rules=[
        Rule("eaten", on=Use(["red", "blue"]), then=[Remove()]),
        Rule("toxic", on=Use("blue"), when=[WET], then=[After(Const("delay", 15), [Health(Const("harm", -30))])]),
    ],
)
"""`BERRY_SMALL` in which the harm comes 15 ticks after the meal."""


# Mystery World: can an agent learn rules that nobody could have written into it?

LANDMARKS = ("water", "rock", "crystal")
KINDS = {kind.name: kind for kind in (*CRYSTAL_SMALL.kinds, *ORANGE_BOOST_SMALL.kinds)}
# Every berry grows in every mix of landmarks, and every world has a boost timer, so neither gives the rules away.
PLACES = [
    [Near(name) if near else Not(Near(name)) for name, near in zip(LANDMARKS, nears, strict=True)]
    for nears in product((True, False), repeat=len(LANDMARKS))
]


def mystery(rules_seed: int = 0) -> World:
    """Make a Mystery world, whose rules are drawn from a seed and stay the same over episodes.

    Args:
        rules_seed: The seed of the rules. With probability 4/5, one colour is poisonous near one landmark. In half of
            those worlds, a second landmark makes it safe. With probability 1/3, another colour gives no health but
            starts a boost. Seed 0 has no poison, and seed 2 has one. Seeds 0 to 999 give only 141 different worlds, so
            higher seeds mostly repeat them and are not a held-out set.

    Returns:
        The world.

    Raises:
        WorldError: If `rules_seed` is not a whole number, 0 or more.
    """
    whole("rules_seed", rules_seed, 0, 2**53, error=WorldError)

    def drawn(question: str, answers: int) -> int:
        return stream("mystery", int(rules_seed), question) % answers

    harmed, booster, *_ = sorted(BERRIES, key=lambda berry: drawn(berry, 2**62))
    cause, cure, _ = sorted(LANDMARKS, key=lambda landmark: drawn(landmark, 2**62))
    boosts = drawn("boost", 3) == 0
    rate = Chance(Const("berry_rate", 0.15))
    feeding = [berry for berry in BERRIES if not (boosts and berry == booster)]
    rules = [
        *(Rule(f"{berry}_grows", on=Tick(), when=[rate], then=[Spawn(berry, where=PLACES)]) for berry in BERRIES),
        *(Rule(f"{berry}_feeds", on=Use(berry), then=[Health(Const("gain", 10))]) for berry in feeding),
        Rule("eaten", on=Use(BERRIES), then=[Remove()]),
    ]
    if boosts:
        rules.append(Rule("boost_starts", on=Use(booster), then=[Start("boost", Const("boost_ticks", 50))]))
        rules.append(Rule("boosted", on=Use(BERRIES), when=[Running("boost")], then=[Scale(Const("boost_factor", 2))]))
    if drawn("harm", 5):
        rules.append(Rule("toxic", on=Use(harmed), when=[Near(cause)], then=[Health(HARM)], cancels=f"{harmed}_feeds"))
        if drawn("exception", 2):
            rules.append(Rule("purified", on=Use(harmed), when=[Near(cure)], cancels="toxic"))
    return replace(
        CRYSTAL_SMALL,
        name="Mystery",
        about="Can an agent learn rules that nobody could have written into it? They are drawn from `rules_seed`: "
        "which colour is harmed near which landmark, perhaps an exception, perhaps a booster, perhaps nothing at all.",
        kinds=[*(KINDS[berry] for berry in BERRIES), *(replace(KINDS[k], count=3, where=()) for k in LANDMARKS)],
        marks=(),
        spare_timers=["boost"],
        rules=rules,
    )
