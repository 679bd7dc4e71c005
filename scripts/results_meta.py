"""The meta-RL results. Each model trains on a large batch of one split, and is scored on every split."""

import time
from contextlib import nullcontext
from statistics import fmean

import gymnasium as gym
import joblib
import pandas as pd
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import berry_gym
from baselines import BiteTally, ChooseObject, LastActionAndReward
from berry_gym.benchmark.references import EatsNothing

SEEDS = (1000, 2000, 3000)  # Copy i has the seed + i, so neighbouring seeds would share most episodes.
SPLITS = ("all", "train", "test", "ood")
EPISODES = 20_000
SETTINGS = {"n_epochs": 2, "gamma": 1.0, "gae_lambda": 0.7, "ent_coef": 0.1, "learning_rate": 2e-3}
NETWORK = {"net_arch": [64, 64], "activation_fn": torch.nn.ReLU}
ARGUMENTS = {"PPO": {}, "PPO, only watching": {"watched": 4}, "RecurrentPPO": {"history": False}}
BERRY_SCALE = 60  # About the oracle's return.
PROBED_EPISODES = 10
BERRY_SETTINGS = {
    "n_steps": 32,
    "batch_size": 512,
    "n_epochs": 2,
    "gamma": 0.8,
    "gae_lambda": 0.8,
    "ent_coef": 0.01,
    "learning_rate": 2e-3,
}
BERRY_LSTM = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": [64]}
BERRY_WRAPPERS = {
    "PPO, tally": lambda env: ChooseObject(BiteTally(env)),
    "PPO, no memory": ChooseObject,
    "RecurrentPPO": lambda env: LastActionAndReward(ChooseObject(env)),
    "RecurrentPPO, tally": lambda env: LastActionAndReward(ChooseObject(BiteTally(env))),
}
BERRY_AGENTS = {  # Each takes no training. With its episodes for each seed and split.
    "fresh causal-q": (berry_gym.fresh("causal-q"), 200),
    "eat all": ("greedy", 1000),
    "eat none": (EatsNothing, 100),
    "oracle": ("oracle", 40),
}
RUNS = [  # RecurrentPPO's steps take about as long as PPO's.
    ("MetaLamps", "PPO", "all", 3_000_000),
    ("MetaBlickets", "PPO", "all", 5_000_000),
    ("MetaLamps", "PPO, only watching", "all", 3_000_000),
    ("MetaLamps", "PPO", "train", 3_000_000),
    ("MetaBlickets", "PPO", "train", 5_000_000),
    ("MetaLamps", "RecurrentPPO", "all", 500_000),
    ("MetaBlickets", "RecurrentPPO", "all", 750_000),
    ("MetaLamps", "RecurrentPPO", "train", 500_000),
    ("MetaBlickets", "RecurrentPPO", "train", 750_000),
    ("MetaBerry", "PPO, tally", "train", 2_000_000),
    ("MetaBerry", "PPO, tally", "all", 2_000_000),
    ("MetaBerry", "PPO, no memory", "train", 1_000_000),
    ("MetaBerry", "RecurrentPPO", "train", 3_000_000),
    ("MetaBerry", "RecurrentPPO", "all", 3_000_000),
    ("MetaBerry", "RecurrentPPO, tally", "train", 1_000_000),
    ("MetaBerry", "RecurrentPPO, tally", "all", 1_000_000),
    *(("MetaBerry", agent, "nothing", 0) for agent in BERRY_AGENTS),
]


def run(out):
    """A row for each run. Each is kept in `out`, so that the call resumes."""
    torch.set_num_threads(1)
    kept = joblib.Memory(out, verbose=0).cache
    rows = []
    for task, learner, split, steps in RUNS:
        has_one_seed = task == "MetaBerry" and learner.startswith("RecurrentPPO")
        rows += [kept(row_of)(task, learner, split, steps, seed) for seed in (SEEDS[:1] if has_one_seed else SEEDS)]
    return pd.DataFrame(rows).round(3)


def row_of(task, learner, split, steps, seed):
    began = time.process_time()
    model = train(task, learner, split, steps, seed)
    row = {"task": task, "learner": learner, "trained_on": split, "steps": steps, "seed": seed}
    return row | {"cpu_seconds": round(time.process_time() - began, 1)} | scores_of(model, task, learner, seed)


def train(task, learner, split, steps, seed):
    if task == "MetaBerry":
        return train_on_berries(learner, split, steps, seed) if steps else None
    is_recurrent = learner == "RecurrentPPO"
    envs = berry_gym.make_sb3_vec(task, 128 if is_recurrent else 512, seed=seed, split=split, **ARGUMENTS[learner])
    length = envs.get_attr("max_steps")[0]
    settings = SETTINGS | {"n_steps": length, "seed": seed}
    if is_recurrent:
        network = NETWORK | {"net_arch": [64], "lstm_hidden_size": 64}
        return RecurrentPPO("MlpLstmPolicy", envs, batch_size=64 * length, policy_kwargs=network, **settings).learn(
            steps
        )
    return PPO("MlpPolicy", envs, batch_size=128 * length, policy_kwargs=NETWORK, **settings).learn(steps)


def score(model, task, learner, split, seed):
    """The mean return of the model's best actions, in episodes whose seeds no training has."""
    envs = gym.make_vec(f"BerryGym/{task}-v0", EPISODES, split=split, pay_at_end=True, **ARGUMENTS[learner])
    observations, _ = envs.reset(seed=seed * EPISODES)
    memory = None
    for _ in range(envs.max_steps):
        actions, memory = model.predict(observations, memory, deterministic=True)
        observations, rewards, *_ = envs.step(actions)
    return rewards.mean()


def train_on_berries(learner, split, steps, seed):
    envs = BERRY_WRAPPERS[learner](berry_gym.make_sb3_vec("MetaBerry", 128, split=split))
    if learner.startswith("RecurrentPPO"):
        return RecurrentPPO("MlpLstmPolicy", envs, seed=seed, policy_kwargs=BERRY_LSTM, **BERRY_SETTINGS).learn(steps)
    return PPO("MlpPolicy", envs, seed=seed, **BERRY_SETTINGS).learn(steps)


def score_on_berries(model, learner, split, seed):
    """The mean return on held-out episodes, as a share of `BERRY_SCALE`. A model takes its best actions."""
    if learner in BERRY_AGENTS:
        maker, episodes = BERRY_AGENTS[learner]
        env = gym.make("BerryGym/MetaBerry-v0", split=split)
        agent = berry_gym.make_agent(maker, env, seed=seed)
    else:
        episodes = 1000
        env = BERRY_WRAPPERS[learner](gym.make_vec("BerryGym/MetaBerry-v0", episodes, split=split, threads=1))
        agent = model
    return berry_gym.evaluate(agent, env, episodes, seed=seed).mean_reward / BERRY_SCALE


def probe_on_berries(model, learner, seed):
    """The mean balanced accuracy of probes after episodes of "test"."""
    env = gym.make("BerryGym/MetaBerry-v0", split="test")
    if learner in BERRY_AGENTS:
        policy = berry_gym.make_agent(BERRY_AGENTS[learner][0], env, seed=seed)
    else:
        env, policy = BERRY_WRAPPERS[learner](env), model
    scores = []
    for episode in range(seed, seed + PROBED_EPISODES):
        env.reset(seed=episode)
        has_no_memory = learner in ("eat all", "eat none", "oracle")
        with nullcontext(policy) if has_no_memory else berry_gym.after_episode(policy, env, seed=episode) as agent:
            scores.append(env.unwrapped.truth.probe(agent, through=env, n=2, seed=episode).score)
    return fmean(scores)


def scores_of(model, task, learner, seed):
    if task != "MetaBerry":
        return {split: score(model, task, learner, split, seed) for split in SPLITS}
    splits = ("train", "test", "ood") if model else ("test", "ood")
    scores = {split: score_on_berries(model, learner, split, seed) for split in splits}
    return scores | {"probe": probe_on_berries(model, learner, seed)}
