"""A world that is wrong is refused by name, and one that is most likely a slip gets a warning."""

import json
from dataclasses import replace

import gymnasium as gym
import pytest

import berry_gym
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import (
    BERRY_SMALL,
    SWITCHES,
    After,
    Chance,
    Const,
    Flag,
    Health,
    Holds,
    Mark,
    Marked,
    Not,
    On,
    Or,
    Remove,
    Reward,
    Rule,
    Set,
    Thing,
    Use,
    Wire,
    World,
    WorldError,
    check_world,
)


def plums(*then, **more):
    return World("Plums", **{"kinds": [Thing("plum", 2)], "rules": [Rule("eat", Use("plum"), then=then)]} | more)


@pytest.mark.parametrize(
    ("world", "cause"),
    [
        (plums(flags=[Wire("a", [On("b")]), Wire("b", [Not(On("a"))])]), "in a ring: . → . → ."),
        (plums(flags=[Flag("lamp")]), "Nothing can set flag 'lamp'"),
        (plums(Set("lamp", False), flags=[Flag("lamp")]), "Nothing can turn 'lamp' on"),
        (plums(Set("lamp"), flags=[Wire("lamp", [Chance(0.5)])]), "'lamp' is a wire"),
        (plums(Set("lump"), flags=[Flag("lamp", 0.5)]), "Did you mean 'lamp'"),
        (plums(Set("lamp", "off"), flags=[Flag("lamp", 0.5)]), "True or False"),
        (plums(flags=[Wire("lamp", [Or(Holds("key"))])]), "must be On or Chance"),
        (plums(flags=[Flag("lamp", 0.5, hidden=True, shows_on="plum")]), "is hidden"),
        (plums(flags=[Flag("health", 0.5)]), "would name two things"),
        (plums(flags=[Flag(f"f{n}", 0.5) for n in range(49)]), "the limit is 48"),
        (plums(hidden=["key"]), "hidden: .*'key'"),
        (plums(After(0, [Reward(1)])), "ticks must be"),
        (plums(After(200, [Reward(1)])), "never comes"),
        (plums(After(9000, [Reward(1)]), After(9000, [Reward(1)]), ticks=10**5), "the limit is 16,384"),
        (plums(After(2, [Remove()])), "cannot be put off"),
        (plums(marks=[Mark("a", "plum", follows=Marked("b")), Mark("b", "plum")]), "must come before it"),
        (plums(marks=[Mark(f"m{n}", "plum") for n in range(17)]), "17 marks; the limit is 16"),
    ],
)
def test_a_wrong_world_is_refused_by_name(world, cause):
    with pytest.raises(WorldError, match=cause):
        berry_gym.register_world(world)


def test_other_mistakes_are_named():
    with pytest.raises(WorldError, match=r"json\.loads"):
        World.from_json(json.dumps(SWITCHES.to_json()))
    with pytest.raises(WorldError, match=r"configure\(harm="):
        BERRY_SMALL.extend("X", harm=1)
    with pytest.warns(UserWarning, match="ignores the option 'rules_seed'"):
        gym.make("BerryGym/Mystery-v0").reset(options={"rules_seed": 2})


@pytest.mark.parametrize(
    ("world", "arguments", "cause"),
    [
        (plums(Health(Const("hunger", 5))), {}, "the world's own hunger"),
        (plums(kinds=[Thing("plum", 2, colour="bleu")]), {}, "'bleu' is not one"),
        (plums(marks=[Mark("used", "plum")]), {}, "a column 'used'"),
        (BERRY_SMALL, {"map": ">    r\n~    b"}, "so this one is 2×2"),
    ],
)
def test_a_likely_slip_is_named(world, arguments, cause):
    with pytest.warns(UserWarning, match=cause):
        make_world(world, **arguments)


@pytest.mark.filterwarnings("ignore:In Plums")
def test_such_slips_lose_no_result(tmp_path):
    world = plums(Reward(1), kinds=[Thing("plum", 2, colour="bleu")], marks=[Mark("used", "plum")], ticks=9)
    card = berry_gym.compare(["q"], [world], seeds=1, steps=50, episodes=1, out=tmp_path, workers=1)
    assert card.failures.empty
    assert card.results.probe.max() == 1


def test_arithmetic_on_a_constant_follows_it_through_json():
    gain = Const("gain", 20)
    world = plums(Health(-gain), Reward(1 + gain / 10))
    check_world(world)
    stored = World.from_json(json.loads(json.dumps(world.to_json())))
    assert stored.configure(gain=50).rules[0].then == (Health(-50), Reward(6))
    with pytest.raises(WorldError, match="has no value"):
        replace(world, hunger=1 / gain).configure(gain=0)
