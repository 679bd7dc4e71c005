"""Each kind of policy and of env is taken as it is, and left as it was."""

import pickle
import random
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import (
    FlattenObservation,
    FrameStackObservation,
    NormalizeObservation,
    RecordEpisodeStatistics,
    TransformObservation,
    TransformReward,
)
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import berry_gym
from berry_gym.envs.catalogue import make_world
from tests.diagnosis.scripted import FORWARD, LEFT, RIGHT, USE, Eater, verdicts, walker

ID = "BerryGym/Confounded-v0"
CONFUSED = {("blue", "spotted"): "relies on a non-cause", ("blue", "near_water"): "ignores a cause"}
LEGEND = make_world(ID).legend
shuns_spots = walker(LEGEND, lambda kind, facts: "spotted" not in facts)


@pytest.fixture(scope="module")
def expected():
    found = berry_gym.diagnose(shuns_spots, gym.make(ID), pairs=40)
    assert verdicts(found) == CONFUSED
    return found.rows


@pytest.mark.parametrize(
    "make",
    [
        lambda: ID,
        lambda: "confounded",
        lambda: berry_gym.worlds.confounded(),
        lambda: RecordEpisodeStatistics(gym.make(ID, max_episode_steps=200)),
        lambda: gym.make_vec(ID, 3),
        lambda: gym.make_vec(ID, 2, vectorization_mode="sync"),
        lambda: berry_gym.make_sb3_vec(ID, 2),
        lambda: make_vec_env(ID, 2),
        lambda: make_vec_env(ID, 2, wrapper_class=lambda env: TransformReward(env, lambda reward: 2 * reward)),
        lambda: berry_gym.parallel_env(ID, 3),
    ],
)
def test_every_form_of_an_env_gives_the_same_diagnosis(make, expected):
    assert berry_gym.diagnose(shuns_spots, make(), pairs=40).rows == expected


def test_many_scenes_at_once_give_what_one_at_a_time_gives(expected):
    agent = Eater(LEGEND, dict.fromkeys(LEGEND.things, lambda facts, _: ~facts["spotted"]))
    assert berry_gym.diagnose(agent, ID, pairs=40).rows == expected


def test_a_policy_reads_text():
    def policy(text):
        berry = next(line for line in text.splitlines() if any(f"nearest {kind}" in line for kind in LEGEND.things))
        if "spotted" in berry:
            return LEFT
        return USE if "under you" in berry else FORWARD if "ahead" in berry else LEFT if "left" in berry else RIGHT

    assert verdicts(berry_gym.diagnose(policy, gym.make(ID, observation="text"), pairs=40)) == CONFUSED


def test_a_policy_sees_through_the_wrappers_which_are_left_as_they_were(expected):
    def wrapped():
        env = gym.make(ID)
        env = TransformObservation(RecordEpisodeStatistics(env), lambda seen: -seen, env.observation_space)
        env = FrameStackObservation(env, 3)
        env.reset(seed=1)
        return env

    env, untouched = wrapped(), wrapped()
    assert np.array_equal(env.step(FORWARD)[0], untouched.step(FORWARD)[0])
    assert berry_gym.diagnose(lambda frames: shuns_spots(-frames[-1]), env, pairs=40).rows == expected
    assert np.array_equal(env.step(LEFT)[0], untouched.step(LEFT)[0])
    assert env.get_wrapper_attr("episode_lengths") == 2
    assert np.array_equal(env.reset()[0], untouched.reset()[0])


def test_a_function_with_a_memory_is_reset_between_scenes(expected):
    plan = []

    def policy(observation):
        plan.append(plan[0] if plan else shuns_spots if "spotted" not in str(LEGEND.decode(observation)) else None)
        return plan[0](observation) if plan[0] else LEFT

    assert berry_gym.diagnose(policy, ID, pairs=40, between=plan.clear).rows == expected


def generators():
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()])


def test_the_seed_decides_the_result_and_no_global_generator_moves():
    def policy(observation):
        return shuns_spots(observation) if random.random() + np.random.random() < 1.2 else LEFT

    before = generators()
    first = berry_gym.diagnose(policy, ID, 20, seed=1)
    assert generators() == before
    random.random()
    again, other = (berry_gym.diagnose(policy, ID, 20, seed=seed) for seed in (1, 2))
    assert first.rows == again.rows != other.rows


def test_a_learning_agent_is_frozen_and_is_told_no_outcome():
    env = gym.make(ID)
    agent = berry_gym.make_agent("q", env, seed=0)
    berry_gym.Runner(env, agent).run(30, seed=0, progress=False)
    before = pickle.dumps(agent.state_dict())
    found = berry_gym.diagnose(agent, env, pairs=40)
    assert pickle.dumps(agent.state_dict()) == before
    assert found.rows[0].kind == "red" and found.rows[0].used > 0.9

    steps = []
    listener = Eater(LEGEND, dict.fromkeys(LEGEND.things, lambda *_: True))
    listener.frozen, listener.learn = nullcontext, steps.append
    berry_gym.diagnose(listener, env, pairs=5)
    uses = [step for step in steps if step.action == USE]
    assert uses and not any(step.reward for step in steps)
    assert all(step.truncated and np.array_equal(step.observation, step.next_observation) for step in uses)


def scripted_predict(model, read):
    """Make the model act as `shuns_spots` would, on what `read` makes of the observation that its network gets."""

    def predict(batch, state=None, episode_start=None, deterministic=False):
        return np.array([shuns_spots(read(each)) for each in batch]), None

    model.policy.predict = predict


def test_a_model_is_given_its_normalised_frames_and_its_normaliser_stays_as_it_was(expected):
    envs = VecNormalize(VecFrameStack(berry_gym.make_sb3_vec(ID, 2, seed=0), 2), clip_obs=1e6)
    model = PPO("MlpPolicy", envs, n_steps=16, batch_size=32, n_epochs=1, seed=0).learn(32)
    scripted_predict(model, lambda seen: envs.unnormalize_obs(seen)[-len(LEGEND.features) :].round(2))

    def state():
        return pickle.dumps([envs, model._last_obs, envs.venv.stacked_obs.stacked_obs, generators()])

    before = state()
    assert berry_gym.diagnose(model, envs, pairs=40).rows == berry_gym.diagnose(model, ID, pairs=40).rows == expected
    assert state() == before and envs.training


def test_each_scene_has_its_own_memory_and_frames():
    envs = VecFrameStack(berry_gym.make_sb3_vec(ID, 1), 2)
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs={"lstm_hidden_size": 8}, seed=0)
    totals = []
    predict = model.predict

    def noted(*arguments, **keywords):
        actions, memory = predict(*arguments, **keywords)
        totals[-1] += float(abs(memory[0]).sum())
        return actions, memory

    model.predict = noted
    for between in (None, lambda: None):  # The second makes it play one scene at a time.
        totals.append(0.0)
        berry_gym.diagnose(model, ID, pairs=2, between=between)
    assert totals[0] == pytest.approx(totals[1], rel=1e-5) and totals[0] > 0


def test_a_masked_model_gets_its_masks():
    def allows_only_the_scripts_action(env):
        return np.arange(4) == shuns_spots(env.unwrapped.own_observations[0])

    env = ActionMasker(gym.make(ID), allows_only_the_scripts_action)
    found = berry_gym.diagnose(MaskablePPO("MlpPolicy", env, seed=0), env, pairs=14)
    assert verdicts(found)["blue", "spotted"] == "relies on a non-cause"


def test_a_convolutional_model_reads_pixels():
    env = gym.make(ID, observation="pixels")
    model = DQN("CnnPolicy", env, buffer_size=1, policy_kwargs={"features_extractor_kwargs": {"features_dim": 4}})
    assert len(berry_gym.diagnose(model, model.get_env(), pairs=2).table) == 6


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make(ID, marks=1), "DQN was made for other observations"),
        (lambda: gym.make(ID, movement="compass"), "made for other observations or actions"),
        (lambda: FlattenObservation(FrameStackObservation(gym.make(ID), 2)), "DQN was made for other observations"),
        (lambda: gym.wrappers.vector.NormalizeObservation(gym.make_vec(ID, 2)), "through NormalizeObservation"),
    ],
)
def test_an_env_that_does_not_fit_the_model_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        berry_gym.diagnose(DQN("MlpPolicy", gym.make(ID), buffer_size=1), make())


def test_a_wrapper_that_changes_the_answers_is_refused_at_once():
    acts = []
    env = TransformReward(gym.make(ID), abs)
    with pytest.raises(ValueError, match=r"TransformReward.*changes what a .* is worth"):
        berry_gym.diagnose(lambda observation: acts.append(1) or LEFT, env)
    assert not acts


def test_a_normaliser_of_gymnasiums_learns_nothing():
    env = NormalizeObservation(gym.make(ID))
    env.reset(seed=0)
    before = pickle.dumps(env.obs_rms)
    berry_gym.diagnose(lambda observation: USE, env, pairs=2)
    assert pickle.dumps(env.obs_rms) == before and env.update_running_mean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pairs": 0}, "pairs must be"),
        ({"seed": -1}, "seed must be"),
        ({"tick": 999}, "A tick of Confounded"),
        ({"policy": "dqn"}, "make_agent"),
        ({"policy": lambda observation: 7}, "chose 7"),
        ({"env": None}, "Expected an env"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        berry_gym.diagnose(**{"policy": shuns_spots, "env": ID} | arguments)
