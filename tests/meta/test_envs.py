"""MetaLamps and MetaBlickets through each interface."""

import pickle
from copy import deepcopy
from hashlib import blake2b

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import VecCheckNan

import berry_gym
from berry_gym.envs.catalogue import batch_of, make_world
from berry_gym.envs.meta import MetaBatch

LAMPS, BLICKETS = IDS = ["BerryGym/MetaLamps-v0", "BerryGym/MetaBlickets-v0"]
both = pytest.mark.parametrize("env_id", IDS)


def actions_for(env, steps=40, copies=3):
    return np.random.default_rng(0).integers(env.action_space.n, size=(steps, copies))


@both
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("history", [True, False])
def test_it_passes_gymnasiums_and_sb3s_checkers(env_id, history):
    check_env(gym.make(env_id, history=history).unwrapped)
    env_checker.check_env(gym.make(env_id, history=history, render_mode="rgb_array"), skip_render_check=False)


@pytest.mark.parametrize(("env_id", "expected"), [(LAMPS, "11f814d2f1e23e3d"), (BLICKETS, "4f964519d13a5a2f")])
def test_each_id_plays_the_episodes_that_it_was_released_with(env_id, expected):
    digest = blake2b(digest_size=8)
    for split in ("train", "test", "ood", "all"):
        envs = gym.make_vec(env_id, 16, split=split)
        envs.reset(seed=0)
        for step in range(100):
            observations, rewards, *_ = envs.step((7 * step + np.arange(16)) % envs.single_action_space.n)
            digest.update(observations.tobytes() + rewards.astype(np.float32).tobytes())
    assert digest.hexdigest() == expected


@both
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_batch_plays_as_separate_envs_do(env_id, mode):
    native = gym.make_vec(env_id, 3, autoreset_mode=mode)
    separate = gym.make_vec(env_id, 3, "sync", vector_kwargs={"autoreset_mode": mode})
    assert np.array_equal(native.reset(seed=5)[0], separate.reset(seed=5)[0])
    for step, actions in enumerate(actions_for(separate.envs[0])):
        (*ours, info), (*theirs, their_info) = native.step(actions), separate.step(actions)
        assert all(map(np.array_equal, ours, theirs))
        assert info.keys() == their_info.keys()
        assert all(map(np.array_equal, info.get("final_obs", ()), their_info.get("final_obs", ())))
        assert native.views[2].choices == separate.envs[2].view.choices
        mask = ours[2] if mode == "Disabled" else np.zeros(3, bool)
        mask = mask | [False, step == 3, False]  # One copy falls out of step.
        if mask.any():
            assert np.array_equal(*(envs.reset(options={"reset_mask": mask})[0] for envs in (native, separate)))


@both
def test_sb3s_batch_plays_the_same_episodes(env_id):
    envs = VecCheckNan(berry_gym.make_sb3_vec(env_id, 3, seed=5, split="ood", render_mode="rgb_array"))
    env = gym.make(env_id, split="ood", render_mode="rgb_array")
    assert np.array_equal(envs.reset()[1], env.reset(seed=6)[0])
    for actions in actions_for(env):
        observations, rewards, dones, infos = envs.step(actions)
        observation, reward, terminated, _, _ = env.step(actions[1])
        if terminated:
            assert np.array_equal(infos[1]["terminal_observation"], observation)
            assert not infos[1]["TimeLimit.truncated"]
            observation, _ = env.reset()
        assert np.array_equal(observations[1], observation)
        assert (rewards[1], dones[1]) == (pytest.approx(reward), terminated)
        assert envs.get_attr("view", 1)[0].choices == env.unwrapped.view.choices
    assert np.array_equal(envs.get_images()[1], env.render())


@both
@pytest.mark.parametrize("render_mode", ["ansi", "rgb_array"])
def test_an_answer_is_paid_at_once_and_nothing_else_shows_its_pay(env_id, render_mode):
    says_no, says_yes = envs = [gym.make(env_id, render_mode=render_mode) for _ in range(2)]
    for env in envs:
        env.reset(seed=0)
        assert [env.step(2)[1] for _ in range(env.arguments["trials"])] == [0] * env.arguments["trials"]
    for _ in range(8):
        no, yes = says_no.step(0), says_yes.step(1)
        assert no[1] == -yes[1] != 0
        assert np.array_equal(no[0], yes[0])
        assert np.array_equal(says_no.render(), says_yes.render())
        assert no[4] == yes[4] == {}
    assert no[2:4] == (True, False)


def test_the_view_and_the_text_name_the_draw_the_trials_and_the_question():
    env = gym.make(BLICKETS, split="ood", trials=2, render_mode="ansi")
    env.reset(seed=0)
    view = env.unwrapped.view
    blocks = [block for block, role in view.choices.items() if role == "blicket"]
    assert (view.choices["needs"], len(blocks), view.question) == ("all", 3, None)
    env.step(1)
    env.step(31)
    assert env.render().splitlines()[::2] == ["trial 1: cube_placed", view.question]
    assert view.trials[1][-1] == "glowing"
    assert (view.question.split()[2] in blocks) == (env.step(1)[1] > 0)
    assert view.world.wires[0].parents == [f"{block}_placed" for block in blocks]


def test_without_history_an_observation_has_the_last_trial():
    whole, last = gym.make(LAMPS), gym.make(LAMPS, history=False)
    whole.reset(seed=0)
    last.reset(seed=0)
    for trial in range(4):
        all_trials = whole.step(trial + 1)[0]
        assert last.step(trial + 1)[0].tolist() == [*all_trials[:12], *all_trials[12:].reshape(4, 8)[trial]]


@pytest.mark.parametrize("copy_of", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_plays_on_by_itself(copy_of):
    env = gym.make(LAMPS)
    env.reset(seed=0)
    env.step(0)
    twin = copy_of(env)
    steps = [env.step(1)[0] for _ in range(6)]
    assert len(twin.unwrapped.view.trials) == 1
    assert np.array_equal([twin.step(1)[0] for _ in range(6)], steps)


@pytest.mark.parametrize(
    "make",
    [
        gym.make,
        lambda *id, **more: gym.make_vec(*id, 2, **more),
        lambda *id, **more: berry_gym.make_sb3_vec(*id, 2, **more),
    ],
)
@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        (LAMPS, {"split": "tets"}, "Unknown split 'tets'. Did you mean 'test'"),
        (LAMPS, {"split": ["train"]}, "Unknown split"),
        (LAMPS, {"lamps": 2, "split": "ood"}, "split 'ood' is empty"),
        (BLICKETS, {"blocks": 3, "split": "test"}, "split 'test' is empty"),
        (BLICKETS, {"blocks": 3, "split": "ood"}, "split 'ood' have one answer"),
        (LAMPS, {"lamps": 50}, "lamps must be a whole number from 2 to 4"),
        (BLICKETS, {"blocks": 6}, "blocks must be a whole number from 2 to 5"),
        (LAMPS, {"trials": 5}, "trials must be a whole number from 1 to 4"),
        (LAMPS, {"trials": 2, "watched": 3}, "watched must be a whole number from 0 to 2"),
        (LAMPS, {"questions": 0}, "questions must be"),
        (LAMPS, {"history": "no"}, "history must be True or False"),
        (LAMPS, {"blocks": 3}, "Unknown argument of MetaLamps 'blocks'"),
        (LAMPS, {"observation": "pixels"}, "Unknown argument of MetaLamps 'observation'"),
    ],
)
def test_a_bad_argument_is_refused_by_name(make, env_id, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(env_id, **arguments)


def test_a_bad_call_is_refused():
    env, envs = gym.make(LAMPS, questions=1), gym.make_vec(LAMPS, 2, questions=1, autoreset_mode="Disabled")
    for early in (lambda: env.step(0), lambda: envs.step([0, 0]), lambda: env.view.choices):
        with pytest.raises(ResetNeeded):
            early()
    for each, good, bad_actions in ((env, 0, [5, -1, 1.0]), (envs, [0, 0], [[0, 5], [-1, 0], [0.5, 0], [0]])):
        with pytest.raises(ValueError, match="no option 'split'"):
            each.reset(options={"split": "ood"})
        each.reset()
        for bad in bad_actions:
            with pytest.raises(ValueError, match="action"):
                each.step(bad)
        for _ in range(5):
            each.step(good)
        with pytest.raises(ResetNeeded):
            each.step(good)


def test_a_short_name_finds_the_env_and_its_native_batch():
    env = make_world("meta-lamps", split="ood")
    batch = batch_of(env, None, 4)
    assert isinstance(batch, MetaBatch)
    assert batch.arguments == env.arguments


@both
@pytest.mark.parametrize(
    "make",
    [
        gym.make,
        lambda *id, **more: gym.make_vec(*id, 4, **more),
        lambda *id, **more: berry_gym.make_sb3_vec(*id, 4, **more),
    ],
)
def test_a_run_of_q_is_stored_and_replayed(env_id, make, tmp_path):
    env = make(env_id, split="test", questions=3)
    result = berry_gym.Runner(env, berry_gym.make_agent("q", env)).run(8, seed=0, out=tmp_path / "run")
    assert berry_gym.watch(tmp_path / "run", episode=6).reward == pytest.approx(result.rows[6].reward)


def test_q_learns_a_small_exam():
    env = gym.make(BLICKETS, blocks=2, trials=2, split="all")
    agent = berry_gym.make_agent("q", env, seed=0)
    berry_gym.Runner(env, agent).run(steps=20_000, seed=0)
    assert berry_gym.evaluate(agent, env, 300).mean_reward > 0.5
