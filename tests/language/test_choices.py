"""Choices: their splits, what shows of them, interventions on them, and the refusal of bad ones."""

from dataclasses import replace
from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from berry_gym import Change
from berry_gym.engine.legend import OBSERVATIONS
from berry_gym.engine.scenario import Scenario
from berry_gym.envs.catalogue import describe, make_world, rebuild
from berry_gym.worlds import (
    BERRY_SMALL,
    Choice,
    Const,
    Flag,
    Is,
    Matches,
    Near,
    Not,
    On,
    Or,
    Reward,
    Rule,
    Set,
    Thing,
    Tick,
    Use,
    World,
    WorldError,
    check_world,
    meta_berry,
    sign,
)

SPLITS = ("train", "test", "ood")


def as_set(draws):
    return {frozenset(draw.items()) for draw in draws}


@pytest.mark.parametrize(
    ("name", "arguments", "sizes"),
    [
        ("MetaBerry", {}, [2457, 615, 1024]),
        ("MetaBerry", {"exceptions": True}, [45_875, 11_469, 8192]),
        ("Sign", {}, [9, 3, 12]),
    ],
)
def test_the_splits_share_no_draw_and_only_ood_has_new_values(name, arguments, sizes):
    draws = {split: as_set(make_world(name, split=split, **arguments).truth.draws) for split in (*SPLITS, "all")}
    assert [len(draws[split]) for split in SPLITS] == sizes
    assert all(draws[one].isdisjoint(draws[other]) for one, other in combinations(SPLITS, 2))
    assert draws["all"] == draws["train"] | draws["test"] | draws["ood"]
    trained = frozenset().union(*draws["train"])
    assert all(draw <= trained for draw in draws["test"])
    assert not any(draw <= trained for draw in draws["ood"])


@pytest.mark.parametrize("split", SPLITS)
def test_each_copy_and_each_reset_draws_evenly_from_the_split(split):
    envs = gym.make_vec("BerryGym/Sign-v0", 300, split=split, ticks=1, autoreset_mode="SameStep")
    envs.reset(seed=5)
    first = [view.choices for view in envs.views]
    envs.step(np.zeros(300, int))
    assert [view.last_choices for view in envs.views] == first != [view.choices for view in envs.views]
    counts = [first.count(draw) for draw in envs.truth.draws]
    assert sum(counts) == 300 and min(counts) > 0.4 * 300 / len(counts)
    one, many = make_world("Sign", split=split), berry_gym.parallel_env("Sign", split=split)
    for copy in range(5):
        one.reset(seed=5 + copy), many.reset(seed=5 + copy)
        assert one.view.choices == many.view.choices == first[copy]


def test_neither_order_nor_rules_move_a_draw_to_another_split():
    world = replace(meta_berry(), split="test")
    turned = replace(world, choices=[replace(choice, of=choice.of[::-1]) for choice in world.choices[::-1]])
    assert as_set(make_world(turned, harm=-3).truth.draws) == as_set(make_world(world).truth.draws)


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_hidden_choice_shows_in_nothing_but_the_reward_of_a_bite(observation):
    seen = []
    for value in ("never", "not_wet"):
        env = make_world("MetaBerry", observation=observation, render_mode="rgb_array")
        env.reset(seed=0)
        env.intervene(Change(variables=dict.fromkeys(env.view.choices, value)))
        steps = [env.reset(seed=1), *(env.step(action) for action in [0, 0, 1, 0, 0, 2, 0, 0])]
        assert set(env.view.choices.values()) == {value}
        shown = [(np.array(step[0]).tobytes(), *step[1:]) for step in steps]
        seen.append(repr((shown, env.render().tobytes(), env.legend)))
    assert seen[0] == seen[1]
    assert "poison" not in seen[0]


def test_a_visible_choice_shows_everywhere_and_the_legend_says_that_it_names_kinds():
    envs = {name: make_world("Sign", observation=name, render_mode="ansi") for name in ("objects", "grid", "text")}
    seen = {name: env.reset(seed=3)[0] for name, env in envs.items()}
    value, legend = envs["objects"].view.choices["sign"], envs["objects"].legend
    (choice,) = legend.choices
    assert (choice.name, choice.values, choice.names_kinds) == ("sign", legend.things, True)
    for name in ("objects", "grid"):
        flags = envs[name].legend.decode(seen[name]).flags
        assert (flags, legend.values_shown(flags)) == ({f"sign_{value}"}, {"sign": value})
    assert f"The sign is {value}." in seen["text"] and f"sign: {value}" in envs["text"].render()
    weather = BERRY_SMALL.extend("Weather", choices=[Choice("sky", ["blue", "grey"])])
    assert [each.names_kinds for each in make_world(weather, pad_to="Sign").legend.choices] == [True, False]


@pytest.mark.parametrize("oddity", [False, True])
@pytest.mark.parametrize("is_random", [False, True])
def test_a_scenario_sets_a_choice_for_one_episode(oddity, is_random):
    env = make_world("Sign", oddity=oddity)
    for fruit in ("plum", "apple"):
        scenario = Scenario(
            objects={(0, 0): fruit}, start=(0, 0), variables={"sign": "plum", "health": 50}, is_random=is_random
        )
        observation, _ = env.reset(seed=0, options={"scenario": scenario})
        assert env.legend.decode(observation).flags == {"sign_plum"}
        assert env.step(3)[1] == (1 if (fruit == "plum") != oddity else -1)
    env.reset()
    assert env.view.choices in env.truth.draws


def test_a_change_holds_one_choice_and_leaves_the_others_as_drawn():
    env, drawn = make_world("MetaBerry"), []
    for change in (None, Change(variables={"poison_of_blue": "wet"}), Change(rules={"red_poisons": None})):
        env.truth.replay(4, actions=[0], change=change, watch=lambda view: drawn.append(view.choices))
    assert drawn[2] == drawn[0] | {"poison_of_blue": "wet"} != drawn[0] == drawn[4]


def test_the_stored_form_keeps_the_split_and_the_draws():
    env = make_world("MetaBerry", split="ood")
    assert World.from_json(env.world.to_json()) == env.world
    again = rebuild(describe(env))
    for seed in range(5):
        env.reset(seed=seed), again.reset(seed=seed)
        assert again.view.choices == env.view.choices
    assert {"choices", "split", "chosen"}.isdisjoint(BERRY_SMALL.to_json())


def orchard(*rules, choices=None, **fields):
    choices = choices or [Choice("law", ["a", "b"], hidden=True)]
    rules = [Rule("pays", Use("fig"), [Is("law", "a")], [Reward(1)]), *rules]
    return World("Orchard", [Thing("fig", 3)], rules, choices=choices, **fields)


THREE = [Choice("law", ["a", "b", "c"], hidden=True, held_out="c")]
ONLY_WITH_A = Rule("more", Use("fig"), [Is("law", "a"), Is("mood", "x")], [Reward(5)])
MOODY = [Choice("law", ["a", "b"], hidden=True), Choice("mood", ["x", "y"], hidden=True, held_out="y")]


@pytest.mark.parametrize(
    ("world", "message"),
    [
        (orchard(split="valid"), "split 'valid'"),
        (orchard(split=""), "split ''"),
        (orchard(split="ood"), "'ood' of Orchard is empty: no choice has held_out"),
        (orchard(split="test"), "'test' of Orchard is empty"),
        (orchard(choices=[Choice("law", ["a", "b"], held_out=["a", "b"])], split="train"), "'train' .* is empty"),
        (orchard(choices=[Choice("law", ["a", *map(str, range(300))], True)]), "'law' must have 2 to 256 values"),
        (orchard(choices=[Choice("law", "a")]), "'law' must have 2 to 256 values, and has 1"),
        (orchard(choices=[Choice(n, [*"abcdefghijklmnop"], True) for n in ("law", *"wxyz")]), "too many values: 'law'"),
        (orchard(choices=[Choice("law", ["a", *map(str, range(48))])]), "49 flags; the limit is 48"),
        (orchard(choices=[Choice("law", ["a", "a"])]), "value of choice 'law' needs a name of its own"),
        (orchard(choices=[Choice("law", ["a", 2])]), r"choices\[0\].of must be a name"),
        (orchard(choices=[Choice("law", ["a", "b"], held_out="z")]), "held_out: .*value of choice 'law'.*'z'"),
        (orchard(choices=[Flag("law")]), "Each choice must be a Choice"),
        (orchard(flags=[Flag("law", 0.5)]), "Choice 'law' has the name of another variable"),
        (orchard(Rule("r", Use("fig"), then=[Set("law")])), "Rule 'r' sets the choice 'law'"),
        (orchard(Rule("r", Use("fig"), then=[Set("law_a")])), "Rule 'r' sets the choice 'law'"),
        (orchard(Rule("r", Use("fig"), [On("law_a")])), r"Is\('law', value\)"),
        (orchard(Rule("r", Use("fig"), [Is("law", "z")])), "Rule 'r': .*value of choice 'law'.*'z'"),
        (orchard(Rule("r", Use("fig"), [Matches("lore")])), "Rule 'r': .*choice.*'lore'"),
        (orchard(Rule("r", Use("fig"), [Matches("law")])), "no value of 'law' is one of its kinds"),
        (orchard(Rule("r", Tick(), [Matches("law")])), "no object for Matches"),
        (orchard(Rule("r", Use("fig"), [Is("law", "a"), Is("law", "b")], [Reward(1)])), "'r' can never fire"),
        (orchard(Rule("r", Use("fig"), then=[Reward(Const("split", 1))])), "the constant 'split'"),
        (orchard(choices=THREE), "'b' and 'c' of choice 'law' behave alike"),
        (orchard(Rule("too", Use("fig"), [Is("law", "c")], [Reward(1.0)]), choices=THREE), "'a' and 'c' .* alike"),
        (
            orchard(
                Rule("too", Use("fig"), [Is("law", "c"), Or(Near("fig"), Not(Near("fig")))], [Reward(1)]), choices=THREE
            ),
            "'a' and 'c' .* alike",
        ),
        (orchard(ONLY_WITH_A, choices=MOODY, split="train"), "'b', 'mood': 'x'} of 'train' and .* of 'ood' behave"),
    ],
)
def test_a_bad_choice_is_refused_by_name(world, message):
    with pytest.raises(WorldError, match=message):
        check_world(world)


def test_good_choices_pass_and_a_bad_argument_or_change_does_not():
    for world in (orchard(), orchard(ONLY_WITH_A, choices=MOODY), meta_berry(), meta_berry(True), sign(), sign(True)):
        check_world(world)
    with pytest.raises(WorldError, match="behave alike"):
        make_world(orchard(choices=THREE), split="ood")
    with pytest.raises(WorldError, match="BerrySmall has no Choice"):
        make_world("BerrySmall", split="test")
    env = make_world("Sign")
    env.reset(seed=0)
    for variables, message in [({"sign": "pear"}, "'pear'"), ({"sign": 1}, "'sign'"), ({"sign_fig": 1}, "only shows")]:
        with pytest.raises(WorldError, match=message):
            env.intervene(Change(variables=variables))
