"""An answer's pay tells of the world, so no agent gets it while it is scored."""

from collections import defaultdict
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import berry_gym

BLICKETS = "BerryGym/MetaBlickets-v0"
QUESTIONS = 30
READS_THE_PAY = 0.6
"""Less than the cheat earns when it is paid at once."""


class WithReward(gym.Wrapper):
    """Adds the last reward to the observation."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + 1,), np.float64)

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return np.append(observation, 0.0), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return np.append(observation, reward), reward, *rest


class Cheat:
    """Runs no experiment. It says yes, unless a yes to the same question has cost it in this episode."""

    def __init__(self, env=None, seed=0, channel="learn"):
        self.channel = channel
        self.wrong = defaultdict(set)
        self.last_yes = {}
        self.pays_seen = 0

    def act(self, observation, body=0):
        if self.channel == "observation":
            self.note(body, observation[-1])
        if observation[:5].any():
            self.wrong[body].clear()
            self.last_yes[body] = None
            return 0
        question = observation[5:10].argmax()
        self.last_yes[body] = None if question in self.wrong[body] else question
        return int(question not in self.wrong[body])

    def learn(self, transition):
        if self.channel == "learn" and not transition.terminated:
            self.note(transition.body, transition.reward)

    def note(self, body, pay):
        self.pays_seen += pay != 0
        if pay < 0:
            self.wrong[body].add(self.last_yes[body])

    def frozen(self):
        return nullcontext()


def bare():
    return gym.make(BLICKETS, split="all", questions=QUESTIONS)


def wrapped():
    return WithReward(bare())


ENVS = {
    "one": (bare, "learn"),
    "batch": (lambda: gym.make_vec(BLICKETS, 10, split="all", questions=QUESTIONS), "learn"),
    "sb3 batch": (lambda: berry_gym.make_sb3_vec(BLICKETS, 10, split="all", questions=QUESTIONS), "learn"),
    "wrapped": (wrapped, "observation"),
    "sync": (lambda: gym.vector.SyncVectorEnv([wrapped] * 2), "observation"),
    "async": (lambda: gym.vector.AsyncVectorEnv([wrapped] * 2, context="fork"), "observation"),
    "dummy": (lambda: DummyVecEnv([wrapped] * 2), "observation"),
    "subproc": (lambda: SubprocVecEnv([wrapped] * 2, start_method="fork"), "observation"),
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", ENVS)
def test_reading_the_pay_earns_in_training_and_nothing_in_scoring(name):
    make, channel = ENVS[name]
    env = make()
    try:
        scored = Cheat(channel=channel)
        result = berry_gym.evaluate(scored, env, 20)
        assert scored.pays_seen == 0
        honest = berry_gym.evaluate(lambda observation: int(not observation[:5].any()), bare(), 20)
        assert result.mean_reward == pytest.approx(honest.mean_reward, abs=1e-6)
        assert berry_gym.Runner(env, Cheat(channel=channel)).run(20, seed=0).mean_reward > READS_THE_PAY
    finally:
        env.close()


def test_paying_at_the_end_changes_no_return():
    at_once, at_end = (gym.make_vec(BLICKETS, 50, pay_at_end=choice) for choice in (False, True))
    actions = np.random.default_rng(0).integers(32, size=(13, 50))
    rewards = []
    for envs in (at_once, at_end):
        envs.reset(seed=0)
        rewards.append(np.array([envs.step(each)[1] for each in actions]))
    assert not rewards[1][:-1].any()
    assert rewards[1][-1] == pytest.approx(rewards[0].sum(axis=0))


def test_a_watched_agent_gets_no_pay_either():
    agent = Cheat()
    berry_gym.watch(agent, bare())
    assert agent.pays_seen == 0


def test_in_compare_reading_the_pay_earns_nothing(tmp_path, no_report):
    arguments = {"split": "all", "questions": QUESTIONS}
    card = berry_gym.compare(
        [Cheat], ["MetaBlickets"], seeds=1, steps=700, episodes=100, arguments=arguments, out=tmp_path, workers=1
    )
    assert card.curves.reward.mean() > READS_THE_PAY
    assert card.results.set_index("agent").reward["Cheat"] == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize(("arguments", "max_steps"), [({}, 12), ({"max_episode_steps": 12}, None)])
def test_scoring_refuses_a_limit_that_would_lose_the_pay(arguments, max_steps):
    env = gym.make(BLICKETS, **arguments)
    with pytest.raises(ValueError, match="last of its 13 steps, and episodes here are cut after 12"):
        berry_gym.evaluate(Cheat(), env, max_steps=max_steps)
    assert not env.unwrapped.pay_at_end
