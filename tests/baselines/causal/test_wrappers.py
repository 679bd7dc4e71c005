import subprocess
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import baselines
import berry_gym
from baselines import CausalDqnAgent, CausalFeatures, CausalModel, CausalShaping, from_sb3
from berry_gym import Runner, evaluate, make_agent

STILL = {"red_rate": 0, "blue_rate": 0, "yellow_rate": 0, "movement": "compass"}
EAST, WEST, USE = 1, 3, 4


@pytest.fixture(scope="module")
def model(make, train):
    return train("causal-q", make("BerrySmall", movement="compass")).causal_model


def uses_of(wrapper):
    return wrapper.causal_model.log.uses


def test_features_evaluate_each_kind_and_point_to_the_best(make, model):
    env = CausalFeatures(make("BerrySmall", map="r . . > b ~", **STILL), model, learn=False)
    observation = env.reset(seed=0)[0]
    added, kinds = observation[len(model.legend.features) :], len(model.legend.kinds)
    assert observation in env.observation_space
    assert added[:2] == pytest.approx(np.tanh([1, -2]), abs=0.02)
    assert added[2 * kinds :] == pytest.approx([np.tanh(0.9**3), 0, 0, 0, 0, 1], abs=0.02)


def test_shaping_pays_for_nearing_food_and_nothing_for_a_round_trip(make, model):
    env = CausalShaping(make("BerrySmall", map="r . . > . .", **STILL), model, gamma=1, learn=False)
    env.reset(seed=0)
    (_, there, *_, info), (_, back, *_) = env.step(WEST), env.step(EAST)
    assert there == pytest.approx(0.9**2 - 0.9**3, abs=0.01) and there + back == pytest.approx(0)
    assert info["world_reward"] == 0


def test_stacked_wrappers_share_one_model_and_teach_it_once(make):
    env = CausalShaping(CausalFeatures(make("BerrySmall", map="> r", **STILL)))
    env.reset(seed=0)
    env.step(EAST), env.step(USE)
    assert env.causal_model is env.env.causal_model and uses_of(env) == 1
    assert env.estimate_effect("use_red", "reward_red") == pytest.approx(1)


def test_evaluation_neither_teaches_the_model_nor_shapes_the_score(make):
    plain, shaped = make("BerrySmall"), CausalShaping(make("BerrySmall"))
    Runner(shaped, make_agent("greedy", shaped)).run(episodes=1, progress=False)
    before = uses_of(shaped)
    scores = [evaluate(make_agent("greedy", env), env, 2).mean_reward for env in (plain, shaped)]
    assert scores[0] == scores[1] and uses_of(shaped) == before > 0


def test_a_wrapper_outside_one_that_changes_observations_is_refused(make):
    stacked = gym.wrappers.FrameStackObservation(make("BerrySmall"), 2)
    with pytest.raises(ValueError, match="FrameStackObservation changes them"):
        CausalFeatures(stacked)
    with pytest.raises(ValueError, match="inside any that changes observations"):
        CausalFeatures(stacked, CausalModel(make("BerrySmall")))


def test_any_sb3_algorithm_trains_through_the_wrappers(make):
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_checker import check_env

    env = CausalShaping(CausalFeatures(make("BerrySmall", red_rate=1)))
    check_env(env)
    trained = A2C("MlpPolicy", env, n_steps=100, seed=0).learn(600)
    assert env.causal_graph().has_edge("use_red", "reward_red")
    assert len(evaluate(from_sb3(trained), env, 1, max_steps=20).episodes) == 1


def test_causal_dqn_learns_its_model_and_is_stored_with_it(make, actions_of, tmp_path):
    env = make("BerrySmall")
    agent = make_agent("causal-dqn", env, train_freq=100, net_arch=[16])
    Runner(env, agent).run(steps=1500, teacher=make_agent("greedy", env), progress=False)
    assert agent.causal_graph().has_edge("near_water", "reward_blue")
    agent.save(tmp_path)
    loaded, learned = CausalDqnAgent.load(tmp_path, env), agent.explain()
    with agent.frozen(), loaded.frozen():
        assert actions_of(loaded, env) == actions_of(agent, env)
    assert loaded.explain() == agent.explain() == learned


def test_a_misspelt_setting_of_causal_dqn_gets_the_right_one(make):
    with pytest.raises(ValueError, match="Did you mean 'gamma'"):
        make_agent("causal-dqn:gama=0.5", make("BerrySmall"))


def test_a_wrappers_model_is_saved_and_loaded_and_an_empty_one_is_refused(tmp_path):
    def world():
        return gym.make("BerryGym/BerrySmall-v0")

    taught = baselines.CausalFeatures(world())
    agent = berry_gym.make_agent("random", taught)
    berry_gym.Runner(taught, agent).run(steps=2000)
    taught.causal_model.save(tmp_path)
    loaded = baselines.CausalFeatures(world(), baselines.CausalModel.load(tmp_path, world()))
    empty = baselines.CausalFeatures(world())
    assert loaded.reset(seed=1)[0].tolist() == taught.reset(seed=1)[0].tolist() != empty.reset(seed=1)[0].tolist()
    berry_gym.evaluate(agent, loaded, 1)
    with pytest.raises(ValueError, match=r"CausalModel\.load"):
        berry_gym.evaluate(agent, empty, 1)
    with pytest.raises(ValueError, match="would stay empty"):
        baselines.CausalShaping(world(), learn=False)
    berry_gym.evaluate(agent, baselines.CausalFeatures(world(), baselines.CausalModel(world())), 1)


def test_a_model_that_is_shared_with_another_process_is_refused():
    code = (
        "import baselines, gymnasium as gym, pickle, sys;"
        "baselines.CausalFeatures(gym.make('berry_gym:BerryGym/BerrySmall-v0'), pickle.load(sys.stdin.buffer))"
    )
    model = cloudpickle.dumps(baselines.CausalModel(gym.make("BerryGym/BerrySmall-v0")))
    done = subprocess.run([sys.executable, "-c", code], input=model, capture_output=True)
    assert done.returncode == 1 and b"in another process" in done.stderr
