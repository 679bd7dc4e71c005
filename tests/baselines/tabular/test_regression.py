import gymnasium as gym

import baselines
from berry_gym import Runner, evaluate, make_agent


def test_the_forest_sees_through_idle_marks_and_is_saved(tmp_path):
    env = gym.make("BerryGym/BerrySmall-v0", marks=4)
    Runner(env, agent := make_agent("forest", env)).run(steps=1500)
    assert env.truth.probe(agent).score > 0.95
    agent.save(tmp_path)
    assert evaluate(baselines.ForestAgent.load(tmp_path, env), env, 1).last == evaluate(agent, env, 1).last


def test_regression_generalises_to_an_untried_context_and_q_does_not(make, bite, probe):
    env = make("BerrySmall", marks=1)
    scores = {}
    for name in ("q", "regression"):
        agent = make_agent(name, env)
        for rock in ((), ("near_rock",)) * 3:
            agent.learn(bite(env.unwrapped.legend, "blue", 1, *rock))
            agent.learn(bite(env.unwrapped.legend, "blue", -2, "near_water", *rock))
        scores[name] = probe(agent, env).where("mark1 == 1").score
    assert scores == {"q": 0.5, "regression": 1}
