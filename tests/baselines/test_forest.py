import gymnasium as gym

import baselines
from berry_gym import Runner, evaluate, make_agent


def test_the_forest_sees_through_idle_marks_and_is_saved(tmp_path):
    env = gym.make("BerryGym/BerrySmall-v0", marks=4)
    Runner(env, agent := make_agent("forest", env)).run(steps=1500)
    assert env.truth.probe(agent).score > 0.95
    agent.save(tmp_path)
    assert evaluate(baselines.ForestAgent.load(tmp_path, env), env, 1).last == evaluate(agent, env, 1).last
