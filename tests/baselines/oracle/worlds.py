"""Small seeded worlds in which to hold the oracle against other agents.

Rules drawn at random seldom reward a plan, and hardly ever suit the tours. So most of these worlds follow a theme.
"""

from contextlib import suppress
from random import Random

from berry_gym.envs.batch import BerryBatch
from berry_gym.worlds import (
    After,
    Chance,
    Enter,
    Flag,
    Give,
    Health,
    Holds,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    Obstacle,
    On,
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
    World,
    WorldError,
)
from tests.truth.generated_worlds import generated_world as whole_language_world


def generated_world(seed):
    """Of five worlds, two are drawn from the whole language, and one each is a puzzle, a meadow and a recipe."""
    rng = Random(seed)
    draw = (any_rules, any_rules, puzzle, meadow, recipe)[seed % 5]
    while True:
        with suppress(WorldError):  # Some maps cannot be won, and some rooms are too full now and then.
            world = draw(rng)
            BerryBatch(10_000, world=world, threads=1).reset(seed=0)
            return world


def any_rules(rng):
    return whole_language_world(rng.getrandbits(32))


def grows(kind, rate):
    return Rule(f"{kind}_grows", Tick(), [Chance(rate)], [Spawn(kind)])


def puzzle(rng):
    """Coins pay, and two or three mechanisms stand in the way or add to them."""
    pick = rng.choice
    kinds = [Thing("coin", 3)]
    rules = [Rule("coin", Use("coin"), then=[Reward(1), Remove()]), grows("coin", pick([0.1, 0.3]))]
    more = {"flags": [], "marks": [], "hidden": []}
    for mechanism in rng.sample(["lever", "hunger", "lava", "door", "secret", "fire", "season", "exit"], pick([2, 3])):
        if mechanism == "lever":
            kinds.append(Thing("lever", 1, char="v"))
            more["flags"].append(Flag("pulled", hidden=pick([False, True])))
            rules.append(Rule("pull", Use("lever"), [Not(On("pulled"))], [Reward(pick([-2, -6])), Set("pulled")]))
            rules.append(Rule("bonus", Use("coin"), [On("pulled")], [pick([Reward(1), Scale(3)])]))
        if mechanism == "hunger":
            kinds.append(Thing("plum", 3, lasts=20))
            more |= {"hunger": pick([4, 6]), "reward_per_health": 0}
            rules += [Rule("plum", Use("plum"), then=[Health(40), Remove()]), grows("plum", 0.25)]
        if mechanism == "lava":
            kinds.append(Thing("lava", 5))
            rules.append(Rule("burn", Enter("lava"), then=[pick([Reward(-2), Health(-100), After(3, [Reward(-2)])])]))
        if mechanism == "door":
            kinds += [Thing("key", 1), Obstacle("door"), Obstacle("wall"), Thing("gem", 1)]
            more |= {"layout": Rooms("wall", "door", before="key", behind="gem"), "hidden": pick([[], ["key"]])}
            rules.append(Rule("key", Use("key"), then=[Give("key"), Remove()]))
            rules.append(Rule("unlock", Enter("door"), [Holds("key")], [Remove()]))
            rules.append(Rule("gem", Use("gem"), then=[Reward(6), Remove()]))
        if mechanism == "secret":
            kinds.append(Thing("urn", 2))
            more["flags"].append(Flag("cursed", 0.5, hidden=True))
            more["marks"].append(Mark("full", "urn", hidden=True, follows=pick([None, On("cursed")]), agreement=0.9))
            rules.append(Rule("full", Use("urn"), [Marked("full")], [Reward(0.5)]))
            rules.append(Rule("empty", Use("urn"), [Not(Marked("full"))], [Reward(-1)]))
        if mechanism == "fire":
            kinds.append(Landmark("fire", 1))
            rules.append(Rule("heat", Tick(), [Near("fire", 1)], [Reward(pick([-0.5, 0.3]))]))
        if mechanism == "season":
            kinds += [Thing("seed", 2), Thing("tree")]
            rules.append(Rule("sow", Use("seed"), then=[Replace("tree"), Reward(-1)]))
            rules.append(Rule("harvest", Use("tree"), then=[Reward(4), Remove()], since=pick([10, 25])))
        if mechanism == "exit":
            kinds.append(Thing("exit", 1))
            rules.append(Rule("leave", pick([Use, Enter])("exit"), then=[Reward(pick([1, 5])), Succeed()]))
    side = 8 if "layout" in more else 6
    return World("Puzzle", kinds, rules, width=side, height=side, ticks=40, **more)


def meadow(rng):
    """Foraging, in and just beyond the scope of the tours."""
    pick = rng.choice
    pay = pick([Health, Health, lambda amount: Reward(amount / 10)])
    berries = ["fig", "nut", "yam"]
    kinds = [*(Thing(name, 2, lasts=pick([12, 25])) for name in berries), Landmark("pond", 2)]
    rules = [Rule("eaten", Use(berries), then=[Remove()]), *(grows(name, pick([0.05, 0.2])) for name in berries)]
    rules += [Rule(f"{name}_feeds", Use(name), then=[pay(pick([5, 10, 20]))]) for name in berries[:2]]
    harm = pay(pick([-10, -30]))
    when = pick([Near("pond"), Marked("rotten"), Marked("spotted"), Chance(0.3)])
    rules.append(Rule("harms", Use("nut"), [when], [pick([harm, harm, After(4, [harm])])], since=pick([0, 0, 15])))
    if rng.random() < 0.5:
        rules.append(Rule("starts", Use("yam"), then=[Start("boost", pick([4, 15]))]))
        rules.append(Rule("boosted", Use(berries), [Running("boost")], [Scale(2)]))
    else:
        rules.append(Rule("yam_feeds", Use("yam"), then=[pay(pick([-10, 10, 20, 60]))]))
    marks = [Mark("rotten", "nut", hidden=True), Mark("spotted", "nut", follows=Marked("rotten"), agreement=0.9)]
    return World("Meadow", kinds, rules, marks, width=7, height=6, ticks=40, hunger=pick([0, 1, 5]))


def recipe(rng):
    """Crafting, in and just beyond the scope of the tours."""
    pick = rng.choice
    parts = ["wood", "stone", "metal"]
    is_endless = rng.random() < 0.4
    kinds = [*(Thing(name, 1) for name in parts), Thing("bench", 1), Obstacle("rock", 3)]
    rules = [
        Rule(name, pick([Use, Enter])(name), [Not(Holds(name))], [Give(name), Remove(), *pick([[], [], [Reward(0.5)]])])
        for name in parts
    ]
    first = parts[: pick([1, 2])]
    last = ["tool", *pick([[], ["metal"]])]
    ending = [] if is_endless else [Succeed()]
    rules.append(Rule("tool", Use("bench"), list(map(Holds, first)), [*map(Take, first), Give("tool"), Reward(1)]))
    rules.append(Rule("sword", Use("bench"), list(map(Holds, last)), [*map(Take, last), Reward(2), *ending]))
    if is_endless:
        rules += [grows(name, 0.1) for name in parts]
    return World("Recipe", kinds, rules, width=6, height=6, ticks=40, hunger=pick([0, 0, 4]))
