"""The parent-set model and its queries, mostly through `causal-q`."""

import inspect
import json
import math
import re
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from baselines import CausalModel, CausalQAgent
from berry_gym import Transition, grade, make_agent, worlds
from berry_gym.envs.single import BerryEnv
from berry_gym.truth.graph import context_links


@pytest.fixture(scope="module")
def crystal(make, train):
    return train("causal-q", make("CrystalSmall"), 4000)


@pytest.fixture(scope="module")
def boosted(make, train):
    return train("causal-q", make("OrangeBoostSmall"), 5000)


@pytest.fixture(scope="module")
def crafter(make, train):
    return train("causal-q", make("ToolCrafting"), 3000)


@pytest.mark.parametrize(
    ("world", "observation"),
    [
        ("BerrySmall", "objects"),
        ("CrystalSmall", "objects"),
        ("CrystalSmall", "grid"),
        ("Confounded", "objects"),
        ("DrunkDwarf", "objects"),
        *(pytest.param(world, "grid", marks=pytest.mark.slow) for world in ("BerrySmall", "Confounded", "DrunkDwarf")),
    ],
)
def test_it_finds_the_true_graph(make, train, world, observation):
    env = make(world, marks=2, observation=observation)
    ways = [edge for edge in env.unwrapped.truth.graph().edges if edge[1].startswith("use_")]  # It models no map.
    assert {*train("causal-q", env, 3000).causal_graph().edges, *ways} == set(env.unwrapped.truth.graph().edges)


@pytest.mark.parametrize("seeds", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_it_finds_rules_drawn_by_a_seed(make, train, seeds):
    envs = [make("Mystery", rules_seed=seed) for seed in range(seeds)]
    scores = [grade(train("causal-q", env, 5000).causal_graph(), env.unwrapped.truth.graph()).f1 for env in envs]
    assert np.mean(scores) >= 0.9


def test_it_finds_the_prerequisites_of_a_recipe(crafter):
    graph = crafter.causal_graph()
    assert {"holds_wood", "holds_stone"} <= set(graph.predecessors("holds_hammer"))
    assert set(graph.predecessors("holds_sword")) == {"use_bench", "holds_hammer", "holds_metal"}
    assert not graph.out_degree("holds_feather")
    ready = {"holds_wood": 1, "holds_stone": 1, "holds_hammer": 0}
    assert crafter.estimate_effect("use_bench", "holds_hammer", given=ready) == pytest.approx(1, abs=0.1)
    assert crafter.estimate_effect("use_bench", "holds_wood", given=ready) == pytest.approx(-1, abs=0.1)


def test_it_finds_a_delayed_effect_and_how_long_it_lasts(boosted):
    assert boosted.causal_graph().edges["use_orange", "boost"]["duration"] == 50
    assert boosted.estimate_effect("use_orange", "boost") == pytest.approx(1, abs=0.02)
    assert boosted.estimate_effect("boost", "reward_red") == pytest.approx(2, abs=0.05)
    with pytest.raises(ValueError, match="in later steps, through boost"):
        boosted.estimate_effect("use_orange", "reward_red")


@pytest.mark.parametrize(("water", "cure"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_its_effects_are_the_true_ones(make, crystal, water, cure):
    question = "use_blue", "reward_blue", 1, {"near_water": water, "near_crystal": cure}
    true = make("CrystalSmall").unwrapped.truth.effect(*question)
    assert crystal.estimate_effect(*question) == pytest.approx(true, abs=0.1)


def test_it_invents_no_link_where_there_is_only_chance(make, train):
    env = make("BerrySmall", marks=4, blue_gain=-20)
    assert sum(bool(context_links(train("causal-q", env, seed=seed).causal_graph())) for seed in range(10)) <= 1


def test_it_dates_a_change_and_answers_for_the_rules_since(make, bite):
    env = make("BerrySmall")
    model, legend = CausalModel(env), env.unwrapped.legend
    for harm in [1] * 40 + [-2] * 4:
        model.learn(bite(legend, "blue", harm, "near_water"))
        model.learn(bite(legend, "blue", 1))
    assert model.estimate_effect("near_water", "reward_blue") == pytest.approx(-3, abs=0.1)
    assert "since a change at step 81" in model.explain()


def test_a_rare_lesson_outlasts_a_full_log(make, bite):
    env = make("BerrySmall")
    model, legend = CausalModel(env), env.unwrapped.legend
    for step in range(3000):
        model.learn(bite(legend, "blue", -2, "near_water") if step in (3, 6) else bite(legend, "blue", 1))
    assert model.estimate_effect("use_blue", "reward_blue", given={"near_water": 1}) == pytest.approx(-2, abs=0.1)


def test_it_goes_for_the_trial_that_tells_two_causes_apart(make, bite):
    env = make("Confounded")
    agent, legend = make_agent("causal-q", env, epsilon=0), env.unwrapped.legend

    def tries(*contexts):
        agent.end_episode()
        return agent.act(bite(legend, "blue", 0, *contexts).observation) == legend.actions.index("use")

    for rock in ((), ("near_rock",)) * 10:
        agent.learn(bite(legend, "blue", 1, *rock))
        agent.learn(bite(legend, "blue", -2, "near_water", "spotted", *rock))
    assert math.isnan(agent.estimate_effect("use_blue", "reward_blue", given={"near_water": 1, "spotted": 0}))
    assert tries("near_water") and not tries("near_water", "spotted")
    for rock in ((), ("near_rock",)):
        agent.learn(bite(legend, "blue", -2, "near_water", *rock))
    assert not tries("near_water")
    assert agent.estimate_effect("use_blue", "reward_blue", given={"near_water": 1, "spotted": 0}) < -1.5


def test_losing_a_berry_to_another_body_is_no_trial(make, bite):
    env = make("BerrySmall")
    agent, legend = make_agent("causal-q", env), env.unwrapped.legend
    for _ in range(10):
        both = bite(legend, "red", 0), bite(legend, "red", 1, body=1)
        agent.learn_many(Transition(*map(np.array, zip(*both, strict=True))))
    assert agent.estimate_effect("use_red", "reward_red") == pytest.approx(1)


def test_renaming_and_reordering_the_objects_changes_nothing_but_noise(train, probe):
    text = json.dumps(worlds.CRYSTAL_SMALL.to_json())
    names = {"red": "blue", "blue": "plum", "water": "rock", "rock": "lava", "crystal": "water"}
    renamed = worlds.World.from_json(json.loads(re.sub(r'"(\w+)"', lambda m: f'"{names.get(m[1], m[1])}"', text)))
    order = [renamed.kinds[n] for n in (4, 2, 3, 1, 5, 0)]  # a landmark must follow those that it is placed by
    renamed = replace(renamed, kinds=[replace(kind, char=char) for kind, char in zip(order, "abcdef", strict=True)])
    envs = BerryEnv(worlds.CRYSTAL_SMALL, marks=2), BerryEnv(renamed, marks=2)
    agents = [[train("causal-q", env, seed=seed) for seed in range(4)] for env in envs]
    scores = [np.mean([probe(agent, env).score for agent in each]) for env, each in zip(envs, agents, strict=True)]
    assert min(scores) > 0.9 and scores[0] == pytest.approx(scores[1], abs=0.05)
    assert context_links(agents[1][0].causal_graph()) == {("near_rock", "reward_plum"), ("near_water", "reward_plum")}


def test_what_if_foresees_what_a_replay_shows(make, boosted):
    env = make("OrangeBoostSmall")
    with boosted.frozen():
        change = berry_gym.Change(constants={"boost_ticks": 10})
        true = env.unwrapped.truth.episode_effect(change, boosted.act, episodes=10, between=boosted.end_episode)
    assert boosted.what_if(durations={"boost": 10}).effect == pytest.approx(true.mean / 200, rel=0.5)
    assert boosted.what_if(durations={"boost": 100}).effect > 0


def test_what_if_moves_only_for_a_context_that_matters(crystal):
    assert crystal.what_if({"blue": {"near_water": 0, "near_crystal": 1}}).effect > 0.005
    assert crystal.what_if({"blue": {"near_water": 1, "near_crystal": 0}}).effect < -0.02
    assert crystal.what_if({"yellow": {"near_rock": 0}}).effect == pytest.approx(0, abs=0.003)
    assert crystal.what_if().effect == 0


def test_what_if_is_refused_where_the_model_leaves_rewards_unexplained(make, train):
    agent = train("causal-q", make("SlowPoison"), 3000)
    with pytest.raises(ValueError, match="steps that used nothing"):
        agent.what_if(contexts={"blue": {"near_water": 0}})


def test_what_if_is_refused_along_a_chain_of_items(crafter):
    with pytest.raises(ValueError, match="does not follow such chains"):
        crafter.what_if(contexts={"bench": {"holds_wood": 1}})


def test_what_if_is_refused_where_bodies_compete_and_not_where_each_has_its_world(train):
    world, dry = "BerryGym/BerrySmall-v0", {"blue": {"near_water": 0}}
    with pytest.raises(ValueError, match="several bodies"):
        train("causal-q", berry_gym.parallel_env(world, agents=4), 2000).what_if(dry)
    assert train("causal-q", gym.make_vec(world, 4), 4000).what_if(dry).effect > 0


def test_an_effect_through_a_wire_is_refused(make, train):
    with pytest.raises(ValueError, match="changed in the same step"):
        train("causal-q", make("Switches"), 4000).estimate_effect("powered", "reward_chest")


def test_a_question_that_it_cannot_answer_says_why(make, crystal):
    new = make_agent("causal-q", make("BerrySmall"))
    assert math.isnan(new.estimate_effect("use_blue", "reward_blue"))
    with pytest.raises(ValueError, match="used nothing yet"):
        new.what_if()
    with pytest.raises(ValueError, match="Did you mean 'near_water'"):
        crystal.estimate_effect("use_blue", "reward_blue", given={"near_wter": 1})
    with pytest.raises(ValueError, match="Unknown timer 'boost'"):
        crystal.what_if(durations={"boost": 5})
    with pytest.raises(ValueError, match="sees none here"):
        CausalModel(gym.make("CartPole-v1"))


def test_its_settings_show_in_its_signature():
    assert {"seed", "curiosity", "epsilon"} <= inspect.signature(CausalQAgent).parameters.keys()


def test_dowhy_adjusts_for_what_the_agent_heeded(make, train):
    agent = train("causal-q", make("Confounded"), 3000)
    found = agent.analyse_effect("use_blue", "reward_blue")
    assert str(found).startswith(f"effect {found.effect:.3g} (naive {found.naive:.3g}) over ")
    assert "\n" not in str(found)
    true = 1 - 3 * found.table["near_water"].mean()
    assert found.adjusted_for == ("near_water",)
    assert found.effect == pytest.approx(true, abs=0.01) and found.naive > true + 0.3
    assert found.refutations == pytest.approx({"placebo": 0, "random_common_cause": true, "subset": true}, abs=0.15)


def test_dowhy_clears_a_mark_that_only_goes_with_harm_and_refuses_without_overlap(make, bite):
    env = make("Confounded")
    model, legend = CausalModel(env), env.unwrapped.legend
    for _ in range(30):
        model.learn(bite(legend, "blue", 1))
        model.learn(bite(legend, "blue", -2, "near_water", "spotted"))
    for _ in range(8):
        model.learn(bite(legend, "blue", 1, "spotted"))
    with pytest.raises(ValueError, match="no row with spotted=0 and near_water=1"):
        model.analyse_effect("spotted", "reward_blue")
    for _ in range(8):
        model.learn(bite(legend, "blue", -2, "near_water"))
    found = model.analyse_effect("spotted", "reward_blue")
    assert found.effect == pytest.approx(0, abs=1e-3) and found.naive < -1.5
    with pytest.raises(ValueError, match="no row with spotted=0, so"):
        model.analyse_effect("spotted", "reward_blue", given={"near_rock": 1})


def test_causal_q_needs_dowhy_only_when_dowhy_is_asked():
    code = """
import sys
sys.modules["dowhy"] = sys.modules["torch"] = None
import gymnasium as gym, berry_gym
env = gym.make("BerryGym/BerrySmall-v0")
agent = berry_gym.make_agent("causal-q", env)
berry_gym.Runner(env, agent).run(steps=600, progress=False)
print(round(agent.estimate_effect("use_red", "reward_red")), len(agent.causal_graph().edges) > 1, flush=True)
agent.analyse_effect("use_red", "reward_red")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "1 True\n"
    assert "berry-gym's 'causal' extra" in done.stderr


@pytest.mark.parametrize("seeds", [[1000], pytest.param(range(6), marks=pytest.mark.slow)])
def test_it_does_not_starve_on_a_near_even_gamble(make, seeds):
    env = make("BerrySmall")
    for seed in seeds:
        episodes = berry_gym.Runner(env, make_agent("causal-q", env, seed=seed)).run(steps=6000, seed=seed).episodes
        assert episodes.query("total_steps > 1000 and ending != 'cut'").reward.rolling(2).mean().min() > 15
