"""Each kind of env refuses a wrong call by name, and keeps the time limit that it was given."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

import berry_gym
from berry_gym import Change
from berry_gym.validation import number
from berry_gym.worlds import BERRY_SMALL, WorldError

DWARF = "BerryGym/DrunkDwarf-v0"
BERRY = "BerryGym/Berry-v0"
CROWDED = {"table_count": 3}  # Some maps have room for so many, and some do not.
APIS = {
    "single": (lambda **more: gym.make(DWARF, **more), 0),
    "batch": (lambda **more: gym.make_vec(DWARF, 2, threads=2, **more), np.zeros(2, int)),
    "population": (lambda **more: berry_gym.parallel_env(DWARF, 1, **more), {"agent_0": 0}),
}


def fits(env, seed):
    try:
        env.reset(seed=seed)
    except WorldError:
        return False
    return True


@pytest.mark.parametrize("api", APIS)
def test_a_failed_reset_leaves_no_map_to_play_on(api):
    make, action = APIS[api]
    env = make(**CROWDED, render_mode="ansi")
    outcomes = [fits(env, seed) for seed in range(60)]
    good, bad = outcomes.index(True), outcomes.index(False)
    assert fits(env, good)
    whole = env.snapshot()
    assert not fits(env, bad)
    half_made = env.snapshot()
    env.truth.replay(good, actions=[[0]] if api == "population" else [0])
    for each in (env, copy.deepcopy(env)):
        for call, arguments in ((each.intervene, [Change()]), (each.step, [action]), (each.render, [])):
            with pytest.raises(ResetNeeded, match="The last reset failed"):
                call(*arguments)
    env.restore(whole)
    env.step(action)
    env.restore(half_made)
    with pytest.raises(ResetNeeded):
        env.step(action)
    assert fits(env, good)
    env.step(action)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_failed_autoreset_stops_the_batch(mode):
    envs = gym.make_vec(DWARF, 2, autoreset_mode=mode, ticks=1, **CROWDED)
    assert any(fits(envs, seed) for seed in range(60))
    with pytest.raises(WorldError, match="no place left"):
        for _ in range(200):
            envs.step([0, 0])
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    with pytest.raises(ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})


def test_sb3s_batch_refuses_the_same():
    envs = berry_gym.make_sb3_vec(DWARF, 2, seed=0, table_count=8)
    envs.set_options({"level": 1})
    with pytest.raises(ValueError, match="no option 'level'"):
        envs.reset()
    with pytest.raises(WorldError, match="no place left"):
        envs.reset()
    with pytest.raises(ResetNeeded):
        envs.step(np.zeros(2, int))


@pytest.mark.parametrize("api", APIS)
def test_an_unknown_option_of_reset_is_refused_and_the_episode_goes_on(api):
    make, action = APIS[api]
    env = make()
    env.reset(seed=0, options={"minari_autoseed": False})
    with pytest.raises(ValueError, match="no option 'level'"):
        env.reset(options={"level": 2})
    with pytest.raises(TypeError, match="are a dict"):
        env.reset(options=["level"])
    with pytest.raises(ValueError, match="seed must be a whole number, 0 or more, not True"):
        env.reset(seed=True)
    env.step(action)
    assert env.view.tick == 1


def test_separate_copies_take_gymnasiums_reset_mask():
    envs = gym.make_vec(DWARF, 2, vectorization_mode="sync")
    envs.reset(seed=0)
    envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([True, False])})
    assert [env.view.tick for env in envs.envs] == [0, 1]


@pytest.mark.parametrize("actions", [[0, 1], np.array([0, 1]), 0, None])
def test_a_population_asks_for_a_dict_of_actions(actions):
    env = berry_gym.parallel_env(DWARF)
    env.reset(seed=0)
    with pytest.raises(TypeError, match="a dict of actions by agent"):
        env.step(actions)


def test_agents_in_turn_are_refused_in_their_own_turn():
    env = berry_gym.aec_env(DWARF, 2, **CROWDED)
    outcomes = [fits(env, seed) for seed in range(60)]
    assert not fits(env, outcomes.index(False))
    with pytest.raises(ResetNeeded):
        env.step(0)
    assert fits(env, outcomes.index(True))
    with pytest.raises(ValueError, match="'left' is not an action"):
        env.step("left")
    env.step(1)
    env.step(1)
    assert env.unwrapped.view.tick == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gym.make("BerryGym/Confounded-v0", smell="no"), "smell must be True or False, not 'no'"),
        (lambda: gym.make_vec(DWARF, 2, autoreset_mode="same_step"), "Did you mean 'SameStep'"),
        (lambda: gym.make(DWARF).intervene({"hunger": 1}), "intervene takes a Change"),
        (lambda: berry_gym.parallel_env(DWARF).action_space(0), "There is no agent 0"),
        (lambda: berry_gym.make_sb3_vec(DWARF, 2, seed=True), "seed must be a whole number"),
        (lambda: berry_gym.make_sb3_vec(DWARF, 2, autoreset_mode="NextStep"), "takes no autoreset_mode"),
        (lambda: berry_gym.make_agent("q", DWARF), "Expected an env"),
        (lambda: berry_gym.register_world(BERRY_SMALL.extend("Mine"), "v1"), "version must be a whole number"),
    ],
)
def test_a_wrong_argument_is_named(call, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        call()


@pytest.mark.parametrize("value", [True, False, np.True_])
def test_true_is_no_number(value):
    with pytest.raises(ValueError, match="gamma must be a number from 0 to 1"):
        number("gamma", value, 0, 1)


MAKERS = {
    "make": lambda **more: gym.make(BERRY, **more).unwrapped,
    "spec": lambda **more: gym.make(gym.make(BERRY, **more).spec).unwrapped,
    "batch": lambda **more: gym.make_vec(BERRY, 2, **more),
    "sync": lambda **more: gym.make_vec(BERRY, 1, vectorization_mode="sync", **more).envs[0].unwrapped,
}


@pytest.mark.parametrize("maker", MAKERS)
def test_gymnasiums_time_limit_is_the_worlds(maker):
    make = MAKERS[maker]
    env, expected = make(max_episode_steps=300), gym.make(BERRY, ticks=300)
    assert env.world == expected.world
    assert set(env.truth.graph().edges) == set(expected.truth.graph().edges) < set(make().truth.graph().edges)
    assert len(make(max_episode_steps=30).truth.replay(0, policy=lambda _: 1).rewards) == 30
    assert make(max_episode_steps=300, ticks=50).world.ticks == make(max_episode_steps=50, ticks=300).world.ticks == 50
    assert make(max_episode_steps=-1).world == make().world
    with pytest.raises(WorldError, match="max_episode_steps must be"):
        make(max_episode_steps=0)


@pytest.mark.parametrize("api", APIS)
def test_a_change_for_a_later_tick_is_not_made_now(api):
    make, action = APIS[api]
    env = make().unwrapped
    env.reset(seed=0)
    change = Change(variables={"health": 20}, at=1)
    with pytest.raises(ValueError, match="in tick 0, and this one is for tick 1"):
        env.intervene(change)
    assert env.view.bodies()[0].health == 100
    env.step(action)
    env.intervene(change)
    assert env.view.bodies()[0].health == 20
