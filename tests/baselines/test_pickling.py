import copy

import gymnasium as gym
import joblib
import numpy as np
import pytest

import baselines
from baselines.walking.observer import Observer
from baselines.walking.walker import Walker
from berry_gym import Runner, make_agent

NETWORK = "dqn:buffer_size=500,learning_starts=50,batch_size=8,train_freq=20"
AGENTS = [
    *("random", "greedy", "greedy-explore", "greedy-explore:fair=true"),
    *("q", "dyna-q", "dyna-q:over=moves", "regression", "forest", "causal-q", "causal-planner"),
    *(NETWORK, f"causal-{NETWORK}", "ppo:n_steps=64,n_epochs=1", "recurrent-ppo:n_steps=64,n_epochs=1"),
]


def read_only(value, folder):
    """As a joblib worker gets it, but with every array mapped, and not only the large ones."""
    joblib.dump(value, folder / "pickle")
    return joblib.load(folder / "pickle", mmap_mode="r")


def rewards(agent, env, seed):
    episodes = Runner(env, agent).run(steps=200, seed=seed, progress=False).episodes
    return episodes.reward.tolist(), env.unwrapped.view.arrays()[1].tolist()


@pytest.mark.parametrize(
    ("name", "world"), [*((name, "OrangeBoostSmall") for name in AGENTS), ("causal-planner", "ToolCrafting")]
)
def test_an_agent_with_read_only_arrays_learns_on_as_it_would_have(name, world, tmp_path):
    env = gym.make(f"BerryGym/{world}-v0")
    agent = make_agent(name, env)
    rewards(agent, env, seed=0)
    mapped, copied = read_only((agent, env), tmp_path), copy.deepcopy((agent, env))
    assert rewards(*mapped, seed=1) == rewards(*copied, seed=1) == rewards(agent, env, seed=1)
    if hasattr(agent, "state_dict"):
        np.testing.assert_equal(mapped[0].state_dict(), agent.state_dict())


@pytest.mark.parametrize("wrapper", [baselines.ChooseObject, baselines.CausalFeatures, baselines.CausalShaping])
def test_a_wrapper_with_read_only_arrays_goes_on_as_it_would_have(wrapper, tmp_path):
    env = wrapper(gym.make("BerryGym/BerrySmall-v0"))
    env.reset(seed=0)
    env.step(0)
    mapped = read_only(env, tmp_path)
    for action in np.random.default_rng(0).integers(4, size=40):
        np.testing.assert_equal(mapped.step(action)[:2], env.step(action)[:2])


@pytest.mark.slow
def test_q_from_256_copies_trains_in_a_joblib_worker():
    def train(agent):
        envs = gym.make_vec("berry_gym:BerryGym/BerrySmall-v0", 256)
        Runner(envs, agent).run(steps=5120, seed=0, progress=False)
        return agent.explain()

    agent = make_agent("q", gym.make_vec("BerryGym/BerrySmall-v0", 256))
    train(agent)
    assert joblib.Parallel(2)([joblib.delayed(train)(agent)]) == [train(agent)]


@pytest.mark.parametrize("dtype", [int, np.float32, bool])
def test_the_walker_takes_values_of_any_number_type(dtype):
    env = gym.make("BerryGym/BerrySmall-v0")
    observations = [env.reset(seed=seed)[0] for seed in range(20)]

    def actions(dtype):
        walker = Walker(Observer(env.unwrapped.legend), seed=0, discount=0.95)
        return walker.act_many(observations, range(20), lambda options, _: (options % 256 == 1).astype(dtype), 0)

    assert actions(float).tolist() == actions(dtype).tolist()
