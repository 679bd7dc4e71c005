"""A wrapper does the same on one env, on a vector env and on a VecEnv."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import berry_gym
from baselines import BiteTally, ChooseObject, LastActionAndReward
from berry_gym.worlds import Thing, World

META = "BerryGym/MetaBerry-v0"
SMALL = "BerryGym/BerrySmall-v0"
TICKS = 30


def with_memory(env):
    return LastActionAndReward(BiteTally(env))


def with_all(env):
    return LastActionAndReward(ChooseObject(BiteTally(env)))


def mortal():
    """Hunger kills, and the copies' episodes end in different steps."""
    return {"id": SMALL, "ticks": TICKS, "hunger": 4}


def batch(mode):
    return gym.make_vec(num_envs=4, autoreset_mode=mode, **mortal())


def copies(mode, wrap=lambda env: env):
    return gym.vector.SyncVectorEnv([lambda: wrap(gym.make(**mortal()))] * 4, autoreset_mode=mode)


def eating(rng):
    columns = [index for name, index in gym.make(**mortal()).legend.columns.items() if name.endswith("_here")]
    return lambda seen: np.where(seen[:, columns].any(axis=1), 3, rng.choice([0, 0, 0, 1, 2], len(seen)))


@pytest.mark.parametrize("make", [batch, copies])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_gives_what_its_copies_would(make, mode):
    together, apart = with_memory(make(mode)), copies(mode, with_memory)
    assert together.observation_space == apart.observation_space
    seen = together.reset(seed=3)[0]
    np.testing.assert_array_equal(seen, apart.reset(seed=3)[0])
    act = eating(np.random.default_rng(0))
    endings = set()
    for _ in range(4 * TICKS):
        actions = act(seen)
        seen, _, terminated, truncated, info = together.step(actions)
        expected, *_, expected_info = apart.step(actions)
        np.testing.assert_array_equal(seen, expected)
        over = terminated | truncated
        endings.add(int(over.sum()))
        for copy in np.flatnonzero(over) if mode == "SameStep" else ():
            np.testing.assert_array_equal(info["final_obs"][copy], expected_info["final_obs"][copy])
        if mode == "Disabled" and over.any():
            seen = together.reset(options={"reset_mask": over})[0]
            np.testing.assert_array_equal(seen, apart.reset(options={"reset_mask": over})[0])
    assert 1 in endings


def test_a_vec_env_gives_what_its_copies_would():
    together = with_memory(berry_gym.make_sb3_vec("BerrySmall", 4, seed=3, ticks=TICKS, hunger=4))
    apart = DummyVecEnv([lambda: with_memory(gym.make(**mortal()))] * 4)
    apart.seed(3)
    seen = together.reset()
    np.testing.assert_array_equal(seen, apart.reset())
    act = eating(np.random.default_rng(0))
    finals = []
    for _ in range(4 * TICKS):
        actions = act(seen)
        seen, _, over, infos = together.step(actions)
        expected, *_, expected_infos = apart.step(actions)
        np.testing.assert_array_equal(seen, expected)
        for copy in np.flatnonzero(over):
            finals.append(infos[copy]["terminal_observation"])
            np.testing.assert_array_equal(finals[-1], expected_infos[copy]["terminal_observation"])
    assert np.array(finals)[:, len(together.legend.features) : -5].any()


@pytest.mark.parametrize(
    "make", [lambda n: gym.make_vec(SMALL, n, ticks=60), lambda n: berry_gym.make_sb3_vec(SMALL, n, ticks=60)]
)
def test_choose_object_walks_each_copy_of_a_batch_to_its_own_choice(make):
    def returns(env, policy):
        return berry_gym.evaluate(policy, with_all(env), 4).episodes.reward.tolist()

    alone = returns(gym.make(SMALL, ticks=60), lambda _: 0)
    assert any(alone)
    assert returns(make(1), lambda _: 0) == alone
    wander = 5
    first_and_third = returns(make(4), lambda _, body: wander if body % 2 else 0)
    assert all(first_and_third[::2])
    assert not any(first_and_third[1::2])


def test_choose_object_goes_on_after_all_copies_reset_in_one_step():
    envs = with_all(gym.make_vec(SMALL, 3, ticks=TICKS))
    envs.reset(seed=0)
    rewards = np.array([envs.step(np.zeros(3, int))[1] for _ in range(2 * TICKS + 1)])
    assert not rewards[TICKS].any()
    assert rewards[TICKS:].sum(axis=0).all()


@pytest.mark.filterwarnings("error", "ignore:.*is different from the unwrapped version")
@pytest.mark.parametrize("wrap", [BiteTally, ChooseObject, LastActionAndReward, with_all])
def test_both_checkers_pass(wrap):
    check_env(wrap(gym.make(META)), skip_render_check=True)
    env_checker.check_env(wrap(gym.make(META)))


def test_scoring_leaves_the_memory_as_it_was():
    env = with_all(gym.make(META))
    twin = with_all(gym.make(META))
    for each in (env, twin):
        each.reset(seed=0)
        for _ in range(50):
            each.step(0)
    env.unwrapped.truth.probe(lambda _: 1, through=env, n=1)
    for _ in range(20):
        np.testing.assert_array_equal(env.step(0)[0], twin.step(0)[0])


@pytest.mark.parametrize("inner", [VecNormalize, lambda venv: VecFrameStack(venv, 2)])
@pytest.mark.parametrize("wrapper", [BiteTally, ChooseObject])
def test_sb3s_preprocessing_belongs_outside(wrapper, inner):
    with pytest.raises(ValueError, match="Put it inside any wrapper"):
        wrapper(inner(berry_gym.make_sb3_vec(META, 2)))


def test_a_batch_refuses_bad_actions_and_an_agent_that_walks_itself():
    world = World("Three", [Thing(name, count=1) for name in ("plum", "fig", "date")], [])
    envs = ChooseObject(berry_gym.make_sb3_vec(world, 2))  # It has four actions, as the world does.
    with pytest.raises(ValueError, match="ChooseObject changes them"):
        berry_gym.make_agent("q", envs)
    envs.reset()
    with pytest.raises(ValueError, match="An action must be a whole number from 0 to 3"):
        envs.step([0, 4])
    with pytest.raises(ValueError, match="one action for each of the 2 copies"):
        envs.step([0])
