import re
from dataclasses import replace

import gymnasium as gym
import pytest

import berry_gym
from berry_gym.worlds import (
    BERRY_SMALL,
    Chance,
    Const,
    Enter,
    Give,
    Health,
    Holds,
    Landmark,
    Mark,
    Marked,
    Near,
    Not,
    Remove,
    Rule,
    Running,
    Spawn,
    Thing,
    Tick,
    Use,
    WorldError,
)

BAD_RULES = [
    (Rule("r", Use("bleu")), "Rule 'r': Unknown kind 'bleu'. Did you mean 'blue'?"),
    (Rule("r", Use("red"), [Near("lake")]), "Rule 'r': Unknown kind 'lake'"),
    (Rule("r", Use("red"), then=[Spawn("green")]), "Rule 'r': Unknown kind 'green'"),
    (Rule("r", Use("rock")), "other kinds block"),
    (Rule("r", Use("red"), [Holds("key")]), "Unknown item"),
    (Rule("r", Use("red"), [Running("boost")]), "Unknown timer"),
    (Rule("r", Use("red"), [Marked("roten")]), "Did you mean 'rotten'?"),
    (Rule("r", Use("red"), cancels="toxik"), "Did you mean 'toxic'?"),
    (Rule("r", Use("red"), cancels="r"), "in a cycle"),
    (Rule("r", Use("red"), cancels="red_grows"), "cannot cancel the world's 'red_grows'"),
    (Rule("r", Tick(), then=[Remove()]), "has no object for Remove"),
    (Rule("r", Use("red"), [lambda: True]), "Each condition of rule 'r' must be a condition"),
    (Rule("r", Use("red"), then=[{"health": 1}]), "Each effect of rule 'r' must be an effect"),
    (Rule("r", "use red"), "The trigger of rule 'r'"),
    (Rule("r", Use("red"), [Chance(1.5)]), "Rule 'r': probability must be a number from 0 to 1, not 1.5"),
    (Rule("r", Use("red"), then=[Health(float("nan"))]), "amount must be a number"),
    (Rule("r", Use("red"), then=[Health(Const("harm", -3))]), "Constant 'harm' is both"),
    (Rule("r", Tick(), then=[Spawn("red", where=[Near("blue")])]), "Unknown Landmark"),
    (Rule("r", Use("red"), [Near("water"), Not(Near("water", 3))]), "Rule 'r' can never fire: it needs"),
    (Rule("r", Use("red"), [Chance(0)]), "Rule 'r' can never fire"),
    (Rule("r", Use("red"), [Marked("rotten")]), "Rule 'r' can never fire"),
    (Rule("r", Use("red"), [Holds("cup")], [Give("cup")]), "Rule 'r' can never fire"),
    (Rule("r", Use("red"), since=200), "Rule 'r' can never fire: it starts after"),
    (Rule("r", Use("red"), since=9, until=9), "Rule 'r' can never fire: it ends before"),
    (Rule("r", Use("red"), cancels="red_feeds"), "Rule 'red_feeds' can never fire: 'r' always cancels it"),
]


@pytest.mark.parametrize(("rule", "message"), BAD_RULES)
def test_a_bad_rule_is_refused_by_name(rule, message):
    with pytest.raises(WorldError, match=re.escape(message)):
        berry_gym.register_world(BERRY_SMALL.extend("Bad", rules=[rule]))
    assert "BerryGym/Bad-v0" not in gym.registry


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kinds": [Thing("gold")], "rules": [Rule("r", Enter("gold"))]}, "no gold ever appears"),
        ({"kinds": [Thing(f"k{n}") for n in range(60)]}, "65 kinds; the limit is 64"),
        ({"rules": [Rule(f"r{n}", Use("red")) for n in range(250)]}, "rules; the limit is 256"),
        ({"marks": [Mark("near_water", "red")]}, "would name two things"),
        ({"kinds": [Landmark("well", 1, where=[Near("well")])]}, "placed before it"),
        ({"marks": [Mark("h", "red", hidden=True, follows=Near("water"), until=9)]}, "cannot have `until`"),
        ({"marks": [Mark("h", "red", hidden=True, follows=Near("blue"))]}, "only a landmark that never comes or goes"),
        (
            {"rules": [Rule("r", Use("red"), [Holds("k")], until=50), Rule("g", Tick(), then=[Give("k")], since=50)]},
            "'r' can never fire",
        ),
        ({"without": ["toxin"]}, "Did you mean 'toxic'?"),
    ],
)
def test_a_bad_world_is_refused(changes, message):
    with pytest.raises(WorldError, match=re.escape(message)):
        berry_gym.register_world(BERRY_SMALL.extend("Bad", **changes))


@pytest.mark.parametrize("name", ["Berry", "my world", ""])
def test_a_name_that_is_ours_or_fits_no_id_is_refused(name):
    with pytest.raises(WorldError, match="name"):
        berry_gym.register_world(replace(BERRY_SMALL, name=name))


@pytest.mark.parametrize(
    ("world", "arguments", "message"),
    [
        ("Berry", {"widht": 20}, "Did you mean 'width'?"),
        ("Berry", {"obsevation": "grid"}, "Did you mean 'observation'?"),
        ("Berry", {"observation": "grids"}, "Did you mean 'grid'?"),
        ("Berry", {"movement": "fly"}, "Choose from: turn, compass"),
        ("Berry", {"width": 1025}, "width must be a whole number from 1 to 1,024"),
        ("Berry", {"width": 12.5}, "width must be a whole number"),
        ("Berry", {"width": "12"}, "width must be a number"),
        ("Berry", {"red_rate": 2}, "red_rate must be a number from 0 to 1, not 2"),
        ("Berry", {"toxic_since": -1}, "toxic_since must be a whole number from 0"),
        ("Berry", {"hunger": float("inf")}, "hunger must be a number"),
        ("Berry", {"water_count": (5, 2)}, "water_count must be a number or (least, most)"),
        ("Berry", {"marks": 16}, "marks must be a whole number from 0 to 15"),
        ("Berry", {"width": 5, "height": 5}, "too small for up to 30 objects"),
        ("Berry", {"pad_to": ["Bery"]}, "Did you mean 'Berry'?"),
        ("DrunkDwarf", {"level": 5}, "level must be a whole number from 0 to 4"),
        ("DrunkDwarf", {"levle": 1}, "Did you mean 'level'?"),
        ("DrunkDwarf", {"width": 4}, "too small for two rooms"),
        ("DrunkDwarf", {"map": "k.DB"}, "no start"),
        ("DrunkDwarf", {"map": ">kDB\n##"}, "Row 2 of the map has 2 cells"),
        ("DrunkDwarf", {"map": ">k?DB"}, "'?' in row 1, column 3"),
        ("DrunkDwarf", {"map": ">.DkB"}, "cannot be won"),
        ("DrunkDwarf", {"map": ">kD#B"}, "cannot be won"),
        ("DrunkDwarf", {"map": 3}, "A map must be text"),
        ("Mystery", {"rules_seed": -1}, "rules_seed must be"),
    ],
)
def test_a_bad_argument_is_refused_by_name(world, arguments, message):
    with pytest.raises(WorldError, match=re.escape(message)):
        gym.make(f"BerryGym/{world}-v0", **arguments)


def test_a_map_with_no_place_left_is_refused_at_reset():
    env = gym.make("BerryGym/DrunkDwarf-v0", table_count=8)
    with pytest.raises(WorldError, match="no place left for table"):
        env.reset(seed=0)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_too_many_agents_or_copies_are_refused():
    with pytest.raises(WorldError, match="from 1 to 1,024"):
        berry_gym.parallel_env("Berry", agents=1025)
    with pytest.raises(WorldError, match="the limit is 8 GiB"):
        gym.make_vec("BerryGym/Berry-v0", num_envs=1000, width=1024, height=1024)


def test_pythons_and_does_not_silently_drop_a_condition():
    with pytest.raises(TypeError, match="List those that must all hold"):
        Rule("r", Use("red"), [Near("water") and Near("rock")])
