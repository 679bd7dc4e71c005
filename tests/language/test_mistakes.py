"""A world that is wrong is refused by name. One in a stored folder still opens."""

import json
from dataclasses import replace

import pytest

import berry_gym
from berry_gym.envs.catalogue import describe, make_world, rebuild
from berry_gym.language.mistakes import SHAPE_NAMES
from berry_gym.render.frames import SHAPES
from berry_gym.worlds import (
    BERRY_SMALL,
    SWITCHES,
    After,
    Chance,
    Const,
    Drawn,
    Enter,
    Flag,
    Health,
    Holds,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    On,
    Or,
    Remove,
    Replace,
    Reward,
    Rule,
    Set,
    Spawn,
    Start,
    Succeed,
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
        (plums(flags=[Wire("a", [On("b")]), Wire("b", [Not(On("a"))])]), "in a cycle: . → . → ."),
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
        (plums(After(2, [Remove()])), "cannot be delayed"),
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


def tempting(*marks):
    return plums(Reward(1), marks=[Mark("a", "plum", tempts=0.6), *marks])


MISTAKES = [
    (plums(Health(Const("hunger", 5))), "the world's own hunger"),
    (plums(Health(Const("plum_count", 5))), "the world's own plum_count"),
    (plums(Health(Const("marks", 5))), "marks= is an argument of the env"),
    (plums(Health(Const("agents", 5))), "agents= is an argument of the env"),
    (plums(kinds=[Thing("plum", 2, colour="bleu")]), "'bleu' is not a colour"),
    (plums(kinds=[Thing("plum", 2, shape="stra")]), "Did you mean 'star'"),
    (plums(marks=[Mark("used", "plum")]), "Mark 'used' is named like a column"),
    (plums(Start("tick", 2)), "Timer 'tick' is named like a column"),
    (plums(Set("a"), flags=[Flag("a"), Flag("next_a", 0.5)]), "Flag 'next_a' is named like a column"),
    (plums(rules=[Rule("r", Enter("plum"))], marks=[Mark("enter_plum", "plum")]), "'enter_plum' is named like"),
    (plums(layout=Drawn(">    p\np    p")), "cells of a 2×2 map"),
    (plums(layout=Drawn(">. p\n.. p")), "cells of a 3×2 map"),
    (plums(kinds=[Thing("plum", char=".")], layout=Drawn(">.")), "give kind 'plum' another `char`"),
    (plums(rules=[Rule("r", Use([]), then=[Spawn("plum")])]), "rule 'r' names no kind"),
    (plums(Succeed(), layout=Drawn(">.")), "cannot be won"),
    (plums(Reward(True)), r"rules\[0\].then\[0\].amount must be a number, not True"),
    (plums(kinds=[Thing("plum", True)]), "count must be a number"),
    (plums(marks=[Mark("a", "plum", hidden="no")]), "hidden must be True or False, not 'no'"),
    (tempting(Mark("b", "plum", tempts=0.6)), r"0.05 \+ 0.6 for 'a' \+ 0.6 for 'b'"),
    (tempting(Mark("b", "plum", tempts=0.35, hidden=True)), "0.35 for 'b'"),
    (tempting(Mark("b", "plum", tempts=0.6, follows=Marked("a"), agreement=0, until=5)), "0.6 for 'b'"),
    (plums(marks=[Mark("a", "plum", tempts=0.95)]), "never leave"),
]


@pytest.mark.parametrize(("world", "cause"), MISTAKES)
def test_a_mistake_is_refused_in_a_new_world_and_plays_in_a_stored_one(world, cause):
    for make in (make_world, check_world, berry_gym.register_world, berry_gym.parallel_env):
        with pytest.raises(WorldError, match=cause):
            make(world)
    stored = json.loads(json.dumps(world.to_json()))
    env = rebuild(describe(make_world(plums())) | {"world": stored, "pad_to": [stored]}, "rgb_array")
    env.reset(seed=0)
    assert env.world == world
    assert env.render().ndim == 3
    assert len(env.truth.replay(0, actions=[0, 1]).rewards) == 2


def test_marks_that_never_meet_on_one_object_may_each_tempt():
    opposite = tempting(Mark("b", "plum", tempts=0.6, follows=Marked("a"), agreement=0))
    apart = tempting(Mark("b", "fig", tempts=0.6)).extend("Apart", kinds=[Thing("fig", 1)])
    for world in (opposite, apart):
        assert make_world(world).legend.marks == ("a", "b")
    with pytest.raises(WorldError, match="never leave"):
        make_world(tempting(Mark("b", "plum", tempts=Const("lure", 0.1))), lure=0.5)


def test_a_field_may_hold_the_constant_of_its_own_name():
    hunger = Const("hunger", 1)
    world = make_world(plums(Health(hunger), hunger=2 * hunger), hunger=3).world
    assert (world.hunger, world.rules[0].then) == (6, (Health(3),))


def test_a_formula_too_long_to_follow_its_constants_is_refused():
    gain = Const("gain", 1)
    assert plums(Reward(sum([gain] * 30))).configure(gain=2).rules[0].then == (Reward(60),)
    with pytest.raises(ValueError, match="too many steps"):
        Reward(sum([gain] * 40))


def test_each_shape_that_a_world_may_name_is_drawn():
    assert tuple(SHAPES) == SHAPE_NAMES


def places_in(data, place="world"):
    """Each dict in some JSON, with its place."""
    if isinstance(data, dict):
        yield place, data
        for key, value in data.items():
            yield from places_in(value, f"{place}.{key}")
    elif isinstance(data, list):
        for n, value in enumerate(data):
            yield from places_in(value, f"{place}[{n}]")


def test_a_fault_anywhere_in_a_worlds_json_is_named_with_its_place():
    gain = Const("gain", 2)
    rule = Rule("eat", Use("plum"), [Or(Marked("ripe"), Not(On("day")))], [After(2, [Reward(-gain)])])
    world = plums(rules=[rule], marks=[Mark("ripe", "plum")], flags=[Flag("day", 0.5)], layout=Drawn(">p"))
    data = world.to_json()

    def error():
        try:
            World.from_json(data)
        except WorldError as refusal:
            return str(refusal)
        return None

    for place, part in list(places_in(data)):
        for key, value in list(part.items()):
            del part[key]
            is_needed = key in ("type", "name", "on", "kinds", "rules", "amount", "value", "operands", "text")
            assert not is_needed or f"{place} lacks the key {key!r}" in error()
            part[key + "z"] = value
            assert place in error()
            del part[key + "z"]
            part[key] = 7 if isinstance(value, str) else [None]
            assert place in error()
            part[key] = value
    assert World.from_json(data) == world
    with pytest.raises(WorldError, match="this is of a Rule"):
        World.from_json(data["rules"][0])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rules": Rule("r", Use("red"))}, r"as in rules=\[...\]"),
        ({"kinds": "gold"}, r"as in kinds=\[...\]"),
        ({"marks": None}, r"as in marks=\[...\]"),
        ({"rules": [Reward(1)]}, "must be a rule with a name"),
        ({"rules": [Rule("r", Use("red")), Rule("r", Use("blue"))]}, "Two rules given to extend are named 'r'"),
        ({"without": BERRY_SMALL.rules[0]}, "Unknown part of BerrySmall"),
    ],
)
def test_a_bad_argument_of_extend_is_named(changes, cause):
    with pytest.raises(WorldError, match=cause):
        BERRY_SMALL.extend("X", **changes)


def test_arithmetic_on_a_constant_follows_it_through_json():
    gain = Const("gain", 20)
    world = plums(Health(-gain), Reward(1 + gain / 10))
    check_world(world)
    stored = World.from_json(json.loads(json.dumps(world.to_json())))
    assert stored.configure(gain=50).rules[0].then == (Health(-50), Reward(6))
    with pytest.raises(WorldError, match="has no value"):
        replace(world, hunger=1 / gain).configure(gain=0)


NEST = Landmark("nest", 1)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"rules": [Rule("split", Use("plum"), then=[Replace("fig"), Replace("plum")])]}, "by fig and plum"),
        ({"rules": [Rule("cure", Use("fig"), cancels="eat")]}, "'cure' cannot cancel 'eat'"),
        ({"rules": [Rule("cure", Enter("plum"), cancels="eat")]}, "'cure' cannot cancel 'eat'"),
        ({"marks": [Mark("spots", "plum", agreement=0.9)]}, "nothing without `follows`"),
        ({"marks": [Mark("spots", "plum", until=50)]}, "nothing without `follows`"),
        ({"marks": [Mark("spots", "plum", chance=0.1, follows=Near("nest"))]}, "`chance` is never used"),
        (
            {"kinds": [Thing("pit", where=[Near("nest")])], "rules": [Rule("spit", Use("plum"), then=[Spawn("pit")])]},
            "Give the places to Spawn",
        ),
    ],
)
def test_a_part_that_would_be_passed_over_is_refused(parts, cause):
    sound = plums(Reward(1), kinds=[NEST, Thing("plum", 2), Thing("fig", 2)])
    check_world(sound)
    with pytest.raises(WorldError, match=cause):
        check_world(sound.extend("Slip", **parts))
