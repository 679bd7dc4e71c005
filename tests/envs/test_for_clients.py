"""What other libraries rely on. `scripts/test --clients` drives those libraries themselves."""

import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

import berry_gym
from berry_gym.envs.ids import SHIPPED
from berry_gym.worlds import BERRY_SMALL, WorldError

SMALL, DWARF = "BerryGym/BerrySmall-v0", "BerryGym/DrunkDwarf-v0"


def form(info):
    return {name: (np.shape(value), np.asarray(value).dtype) for name, value in info.items()}


@pytest.mark.parametrize("world", SHIPPED)
def test_info_as_arrays_has_one_form_and_says_what_the_names_say(world):
    env, named = (gym.make(f"BerryGym/{world}-v0", info=info, ticks=60) for info in ("arrays", "names"))
    batch = gym.make_vec(env.spec.id, 2, info="arrays", ticks=60)
    many = berry_gym.parallel_env(world, 1, info="arrays", ticks=60)
    first, batch_first = env.reset(seed=0)[1], batch.reset(seed=0)[1]
    assert form(many.reset(seed=0)[1]["agent_0"]) == form(first)
    assert all(dtype.kind in "bi" for _, dtype in form(first).values())
    named.reset(seed=0)
    oracle = berry_gym.make_agent("greedy", named)
    is_over = False
    while not is_over:
        action = oracle.act(None)
        *_, terminated, truncated, info = env.step(action)
        is_over = terminated or truncated
        words, rows = named.step(action)[4], batch.step([action] * 2)[4]
        assert form(info) == form(first) == form(many.step({"agent_0": action})[4]["agent_0"])
        assert form(rows) == form(batch_first)
        assert tuple(np.array(env.rule_names)[info["events"]]) == words["events"]
        assert (*env.legend.kinds, None)[info["used"]] == words["used"]
        assert all(np.array_equal(rows[name][0], info[name]) for name in info)
        info["events"][:] = True  # It is the caller's own.


def test_an_unknown_argument_is_refused_as_python_would():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as refusal:
        gym.make(SMALL, frameskip=1)
    assert isinstance(refusal.value, WorldError)
    with pytest.raises(WorldError, match="Did you mean 'arrays'"):
        gym.make(SMALL, info="array")


def test_a_population_has_a_state_and_answers_an_empty_step_at_the_end():
    env = berry_gym.parallel_env(SMALL, 2, ticks=1)
    observations = env.reset(seed=0)[0]
    assert env.state() in env.state_space
    assert np.array_equal(env.state(), np.concatenate(list(observations.values())))
    env.step(dict.fromkeys(env.agents, 0))
    assert env.step({}) == ({},) * 5
    with pytest.raises(gym.error.ResetNeeded):
        env.step({"agent_0": 0})


@pytest.mark.parametrize("limit", [30, 300])
def test_max_episode_steps_is_the_limit_of_one_env_as_of_a_batch(limit):
    env, batch = gym.make(DWARF, max_episode_steps=limit), gym.make_vec(DWARF, 1, max_episode_steps=limit)
    for each, action in ((env, 1), (gym.make(env.spec), 1), (batch, [1])):
        each.reset(seed=0)
        assert next(step for step in range(1, 999) if np.any(each.step(action)[3])) == limit


def test_wrappers_find_the_worlds_time_limit():
    env = gym.wrappers.TimeAwareObservation(gym.make(DWARF, ticks=70))
    assert env.observation_space.high[-1] == 70


@pytest.mark.parametrize("as_function", [False, True])
def test_the_spec_of_a_users_world_goes_through_json(as_function):
    world = BERRY_SMALL.extend("Stored")
    env_id = berry_gym.register_world((lambda: world) if as_function else world)
    try:
        env = gym.make(env_id, harm=-7, marks=1, info="arrays")
        again = gym.make(EnvSpec.from_json(env.spec.to_json()))
        assert again.unwrapped.world == env.world
        assert form(again.reset(seed=0)[1]) == form(env.reset(seed=0)[1])
        assert as_function or gym.make(EnvSpec.from_json(gym.spec(env_id).to_json())).world == world
    finally:
        del gym.registry[env_id]


def test_a_batch_takes_an_array_of_seeds_and_states_its_autoreset_mode():
    batch = gym.make_vec(SMALL, 2)
    observations, info = batch.reset(seed=np.array([4, 9]))
    assert np.array_equal(observations[1], gym.make(SMALL).reset(seed=9)[0])
    assert form(info) == form(batch.step([0, 0])[4])
    assert batch.autoreset_mode is AutoresetMode.NEXT_STEP


def python(code, folder, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False)


def test_without_the_compiler_it_says_so(tmp_path):
    done = python(f"import gymnasium, berry_gym; gymnasium.make({SMALL!r})", tmp_path, NUMBA_DISABLE_JIT="1")
    assert "NUMBA_DISABLE_JIT is set" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cut_off_cache_is_made_again(tmp_path, suffix):
    (tmp_path / "tiny.py").write_text("from berry_gym.jit import entry\n@entry\ndef twice(n): return 2 * n\n")
    code = "import tiny; print(tiny.twice(21))"
    python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path))
    (cached,) = tmp_path.rglob(f"*.{suffix}")
    cached.write_bytes(cached.read_bytes()[:-40])
    assert python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "42\n"
