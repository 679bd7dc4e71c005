"""In a world with choices, the truth and the oracle are those of the episode's draw."""

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from berry_gym import Change
from berry_gym.envs.catalogue import make_world
from berry_gym.language.network import NoExactAnswer
from berry_gym.truth.graph import context_links
from berry_gym.worlds import (
    Choice,
    Landmark,
    Matches,
    Near,
    Not,
    Or,
    Remove,
    Reward,
    Rule,
    Thing,
    Use,
    World,
    WorldError,
)

CAUSES = {"spotted": "spotted", "wet": "near_water", "stony": "near_rock"}


def is_poisonous(value, contexts):
    """What a value of MetaBerry means, read from its name alone."""
    if value.startswith("not_"):
        return not is_poisonous(value.removeprefix("not_"), contexts)
    if value in ("never", "always"):
        return value == "always"
    cause, _, cure = value.partition("_unless_")
    return CAUSES[cause] in contexts and CAUSES.get(cure) not in contexts


def eater(legend, wants):
    """A policy that goes for the nearest thing that it `wants`."""

    def policy(observation):
        scene = legend.decode(observation)
        seen = next((each for each in scene.objects if each.kind in legend.things and wants(each, scene)), None)
        if seen is None:
            return 1
        return 3 if not seen.distance else 0 if seen.forward > 0 else 1 + (seen.sideways > 0)

    return policy


def knowing(legend, draw):
    return eater(legend, lambda seen, _: not is_poisonous(draw[f"poison_of_{seen.kind}"], seen.contexts))


def links_of(draw):
    return {
        (CAUSES[word], name.replace("poison_of", "reward"))
        for name, value in draw.items()
        for word in value.split("_")
        if word in CAUSES
    }


@pytest.mark.parametrize("exceptions", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_the_graph_effects_and_probe_are_of_the_episode_that_was_just_played(exceptions, seed):
    env = make_world("MetaBerry", split="test", exceptions=exceptions, ticks=20)
    env.reset(seed=seed)
    draw = env.view.choices
    while not env.step(0)[3]:
        pass
    assert set(context_links(env.truth.graph())) == links_of(draw)
    for berry in env.legend.things:
        effect = env.truth.effect(
            f"use_{berry}", f"reward_{berry}", given={"spotted": 1, "near_water": 0, "near_rock": 1}
        )
        assert effect == (-1 if is_poisonous(draw[f"poison_of_{berry}"], {"spotted", "near_rock"}) else 1)
    assert env.truth.probe(knowing(env.legend, draw), n=6).score == 1
    assert env.truth.probe(eater(env.legend, lambda *_: True), n=6).score == 0.5
    assert env.truth.probe(berry_gym.make_agent("oracle", env), n=3).score == 1
    assert env.view.choices == draw


@pytest.mark.parametrize("oddity", [False, True])
def test_a_probe_of_sign_shows_the_sign_also_through_wrappers(oddity):
    env = gym.wrappers.TransformReward(make_world("Sign", split="ood", oddity=oddity), lambda reward: 2 * reward)
    env.reset(seed=1)
    legend, truth = env.unwrapped.legend, env.unwrapped.truth
    matcher = eater(legend, lambda seen, scene: legend.values_shown(scene.flags) == {"sign": seen.kind})
    assert truth.probe(matcher, n=6).score == truth.probe(matcher, n=6, through=env).score == (not oddity)
    assert truth.probe(berry_gym.make_agent("oracle", env), n=3).score == 1


def test_each_copy_of_a_batch_has_its_own_truth():
    envs = gym.make_vec("BerryGym/MetaBerry-v0", 2, ticks=1, autoreset_mode="SameStep")
    envs.reset(seed=0)
    played = envs.views[1].choices
    envs.step([0, 0])
    with pytest.raises(NoExactAnswer, match="different draws"):
        envs.truth.graph()
    truth = envs.truth.given(envs.views[1].last_choices)
    assert set(context_links(truth.graph())) == links_of(played) != links_of(envs.views[1].choices)
    assert truth.probe(knowing(envs.legend, played), n=3).score == 1
    data = berry_gym.collect(truth, steps=50, kind="red")
    assert {parent for parent in data.graph.predecessors("reward_red") if parent != "use_red"} == {
        parent for parent, child in links_of(played) if child == "reward_red"
    }


def test_sb3_gives_each_copy_its_own_truth():
    envs = berry_gym.make_sb3_vec("Sign", 6, seed=0, split="ood")
    envs.reset()
    draws = [view.choices for view in envs.get_attr("view")]
    assert [dict(truth.world.chosen) for truth in envs.get_attr("truth")] == draws != [draws[0]] * 6


def test_a_question_that_no_one_draw_answers_is_refused():
    env = make_world("Sign")
    for question in (env.truth.graph, lambda: env.truth.probe(lambda _: 0), lambda: berry_gym.collect(env)):
        with pytest.raises(NoExactAnswer, match="call reset"):
            question()
    truth = env.truth.given({"sign": "apple", "decoy": "next"})
    assert truth.effect("use_apple", "reward_apple", given={"sign_apple": 1}) == 1
    for question in (
        lambda: truth.effect("sign_apple", "reward_apple"),
        lambda: truth.effect("decoy", "reward_apple"),
        lambda: truth.effect("use_apple", "reward_apple", given={"sign_apple": 0}),
        lambda: truth.probability("sign_apple"),
    ):
        with pytest.raises(NoExactAnswer, match="belongs to the draw"):
            question()
    with pytest.raises(WorldError, match="'decoy' has none"):
        env.truth.given({"sign": "apple"})


def test_a_replay_has_its_seeds_draw_unless_one_is_given():
    env, seen = make_world("MetaBerry", ticks=60), []
    env.reset(seed=7)
    own = env.view.choices
    safe = dict.fromkeys(own, "never")
    env.reset(seed=8)
    for truth in (env.truth, env.truth.given(safe)):
        truth.replay(7, actions=[0], watch=lambda view: seen.append(view.choices))
    assert seen == [own, own, safe, safe]
    eats_all, worse = eater(env.legend, lambda *_: True), Change(constants={"harm": -5})
    assert env.truth.episode_effect(worse, eats_all, episodes=3).mean < 0
    env.intervene(Change(variables=safe))
    assert env.truth.episode_effect(worse, eats_all, episodes=3).mean == 0


def test_collect_plays_the_envs_draw_in_every_episode():
    env = make_world("MetaBerry", ticks=100)
    env.reset(seed=0)
    draw = env.view.choices
    data = berry_gym.collect(env, steps=600)
    for berry in env.legend.things:
        bites = data.of(berry).table.query(f"use_{berry} == 1")
        contexts = [{name for name in CAUSES.values() if row[name]} for _, row in bites.iterrows()]
        harms = [is_poisonous(draw[f"poison_of_{berry}"], each) for each in contexts]
        assert (bites[f"reward_{berry}"] < 0).tolist() == harms and bites["episode"].nunique() > 3
    assert env.world == make_world("MetaBerry", ticks=100).world
    signs = make_world("Sign").truth.given({"sign": "lime", "decoy": "next"})
    assert berry_gym.collect(signs, steps=200).table.query("use_lime == 1")["reward_lime"].unique().tolist() == [1]


def test_a_stored_run_replays_with_its_draws_and_gives_no_one_table(tmp_path):
    from berry_gym.run.folder import read_run
    from berry_gym.run.replay import replay_episode

    env = make_world("Sign", split="ood", ticks=40)
    result = berry_gym.Runner(env, berry_gym.make_agent("oracle", env)).run(4, seed=0, out=tmp_path / "run")
    for episode, reward in enumerate(result.episodes["reward"]):
        _, summary = replay_episode(read_run(tmp_path / "run"), episode, Change(constants={"gain": 3}), False, None)
        assert summary["changed"]["reward"] == 3 * summary["factual"]["reward"] == 3 * reward > 0
    with pytest.raises(ValueError, match="different draws"):
        berry_gym.collect(tmp_path / "run")


def test_matches_is_exact_where_both_the_named_kind_and_the_others_can_fire_a_rule():
    fruits = ["fig", "nut"]
    world = World(
        "Either",
        [Thing("fig", 4), Thing("nut", 4), Landmark("pond", 3)],
        [
            Rule("eaten", Use(fruits), then=[Remove(), Reward(-1)]),
            Rule("pays", Use(fruits), [Or(Matches("sign"), Not(Near("pond")))], [Reward(2)]),
        ],
        choices=[Choice("sign", fruits)],
        ticks=40,
    )
    env = make_world(world)
    env.reset(seed=0)
    truth = env.truth.given({"sign": "fig"})
    assert set(context_links(truth.graph())) == {("near_pond", "reward_nut")}
    assert [truth.effect(f"use_{kind}", f"reward_{kind}", given={"near_pond": 1}) for kind in fruits] == [1, -1]
    assert truth.probe(eater(env.legend, lambda seen, _: "near_pond" not in seen.contexts), n=6).score == 1


@pytest.mark.parametrize(("name", "arguments"), [("MetaBerry", {}), ("MetaBerry", {"exceptions": True}), ("Sign", {})])
def test_the_oracle_follows_each_new_draw(name, arguments):
    env = make_world(name, ticks=60, **arguments)
    oracle = berry_gym.make_agent("oracle", env)
    assert oracle.cannot_plan is None
    rewards = np.array([env.truth.replay(seed, policy=oracle).rewards for seed in range(4)])
    assert rewards.min() == 0 and rewards.sum(axis=1).min() >= 3
