"""The batch and PettingZoo envs, held to the single env."""

import copy
import warnings

import gymnasium as gym
import numpy as np
import pettingzoo.test as pz
import pytest
from gymnasium.vector import AutoresetMode

import berry_gym
from berry_gym.envs.simulation_env import METADATA
from tests.envs.test_single import IDS, MOSTLY_SLOW


@pytest.mark.parametrize("env_id", MOSTLY_SLOW)
def test_pettingzoos_own_tests_pass(env_id, monkeypatch):
    monkeypatch.setitem(METADATA, "render_fps", 1000)

    def aec(**arguments):
        return berry_gym.aec_env(env_id, agents=3, ticks=40, **arguments)

    def parallel():
        return berry_gym.parallel_env(env_id, agents=3, ticks=40)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        pz.api_test(aec(), num_cycles=100)
        pz.parallel_api_test(parallel(), num_cycles=100)
        pz.seed_test(aec, num_cycles=50)
        pz.parallel_seed_test(parallel, num_cycles=30)
        pz.render_test(aec)


@pytest.mark.parametrize("env_id", IDS)
def test_one_agent_one_copy_and_the_single_env_play_the_same_episode(env_id):
    single, batch = gym.make(env_id), gym.make_vec(env_id, num_envs=3)
    many, turns = berry_gym.parallel_env(env_id, agents=1), berry_gym.aec_env(env_id, agents=1)
    first = single.reset(seed=5)[0].tolist()
    turns.reset(seed=5)
    assert first == batch.reset(seed=4)[0][1].tolist() == many.reset(seed=5)[0]["agent_0"].tolist()
    for action in np.random.default_rng(0).integers(4, size=2000):
        expected = single.step(action)
        turns.step(action)
        for got in (
            [x[1] for x in batch.step([0, action, 3])[:4]],
            [x["agent_0"] for x in many.step({"agent_0": action})],
            turns.last(),
        ):
            assert np.array_equal(got[0], expected[0])
            assert tuple(got[1:]) == expected[1 : len(got)]
        if expected[2] or expected[3]:
            return
    pytest.fail("The episode did not end.")


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("threads", [1, 3])
def test_the_batch_resets_as_gymnasiums_own_does(mode, threads):
    arguments = {"num_envs": 7, "map": "k.\n@B", "ticks": 9}
    ours = gym.make_vec("BerryGym/DrunkDwarf-v0", **arguments, autoreset_mode=mode, threads=threads)
    theirs = gym.make_vec(
        "BerryGym/DrunkDwarf-v0", **arguments, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}
    )
    assert type(ours).__name__ == "BerryBatch"
    assert np.array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    kept = []
    for actions in np.random.default_rng(0).integers(4, size=(60, 7)):
        got, expected = ours.step(actions), theirs.step(actions)
        kept.append((got, copy.deepcopy(expected)))
        if mode is AutoresetMode.DISABLED and (over := got[2] | got[3]).any():
            with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
                ours.step(actions)
            assert np.array_equal(*(envs.reset(options={"reset_mask": over})[0] for envs in (ours, theirs)))
    for got, expected in kept:
        assert all(np.array_equal(*pair) for pair in zip(got[:4], expected[:4], strict=True))
        assert np.array_equal(got[4]["is_success"], expected[4]["is_success"])
        assert ("final_obs" in got[4]) == ("final_obs" in expected[4])
        for n in np.flatnonzero(got[4].get("_final_obs", [])):
            assert np.array_equal(got[4]["final_obs"][n], expected[4]["final_obs"][n])
            assert got[4]["final_info"]["is_success"][n] == expected[4]["final_info"]["is_success"][n]
    assert sum(got[2].sum() for got, _ in kept) > 3 < sum(got[3].sum() for got, _ in kept)


def test_the_batch_names_its_events_draws_itself_and_copies():
    envs = gym.make_vec("BerryGym/DrunkDwarf-v0", num_envs=2, map=">kB", render_mode="ansi")
    envs.reset(seed=0)
    twin = copy.deepcopy(envs)
    events = envs.step([0, 1])[4]["events"]
    assert [np.array(envs.rule_names)[row].tolist() for row in events] == [["take_key"], []]
    assert [text[:5] for text in envs.render() + twin.render()] == [". > B", "^ k B", "> k B", "> k B"]


@pytest.mark.parametrize("actions", [[0], [0, 4], [0, -1], [0, 1.5], [0, None], 1])
def test_the_batch_refuses_bad_actions(actions):
    envs = gym.make_vec(IDS[1], num_envs=2)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0, 0])
    envs.reset()
    with pytest.raises(ValueError, match="action"):
        envs.step(actions)


def test_the_sb3_batch_behaves_as_sb3s_own_and_trains():
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    arguments = {"map": "k.\n@B", "ticks": 9}
    ours = berry_gym.make_sb3_vec("BerryGym/DrunkDwarf-v0", 4, seed=3, **arguments)
    theirs = make_vec_env(lambda: gym.make("BerryGym/DrunkDwarf-v0", **arguments), 4, seed=3)
    assert np.array_equal(ours.reset(), theirs.reset())
    for actions in np.random.default_rng(0).integers(4, size=(60, 4)):
        got, expected = ours.step(actions), theirs.step(actions)
        assert all(np.array_equal(*pair) for pair in zip(got[:3], expected[:3], strict=True))
        for n in np.flatnonzero(got[2]):
            for key in ("terminal_observation", "TimeLimit.truncated", "is_success"):
                assert np.array_equal(got[3][n][key], expected[3][n][key])
            assert got[3][n]["episode"]["r"] == expected[3][n]["episode"]["r"]
    assert PPO("MlpPolicy", ours, n_steps=16, n_epochs=1).learn(64).ep_info_buffer


def test_a_contested_berry_goes_to_one_agent_at_random():
    env, wins = berry_gym.parallel_env("Berry", agents=3, map=">r"), np.zeros(3)
    for seed in range(600):
        env.reset(seed=seed)
        env.step(dict.fromkeys(env.agents, 0))
        _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, 3))
        assert sorted(rewards.values()) == [0, 0, 1]
        assert [info["used"] for info in infos.values()] == ["red" if won else None for won in rewards.values()]
        wins += list(rewards.values())
    assert wins == pytest.approx(200, abs=35)


def test_a_finished_agent_leaves_and_the_others_go_on():
    env = berry_gym.parallel_env("DrunkDwarf", agents=2, map=">B.<")
    env.reset(seed=0)
    assert env.step({"agent_0": 0, "agent_1": 0})[2] == {"agent_0": True, "agent_1": False}
    for actions, message in (
        ({}, "agent_1 has no action"),
        ({"agent_1": 7}, "not an action"),
        ({"bob": 0}, "no agent 'bob'"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(actions)
    assert env.step({"agent_1": 0})[1] == {"agent_1": 1}
    assert env.agents == []
