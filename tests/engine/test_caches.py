"""What the engine keeps for speed must never show: references to arrays, cached outcomes, phrases and objects."""

import copy
import gc
import pickle
import random
import weakref

import gymnasium as gym
import numpy as np
import pytest

import berry_gym
from berry_gym.engine import kernel
from berry_gym.engine.references import Reference
from berry_gym.engine.view import ObjectIndex
from berry_gym.jit import compiled, entry

SMALL = "BerryGym/BerrySmall-v0"


def begun(env_id=SMALL, **arguments):
    env = gym.make(env_id, **arguments).unwrapped
    env.reset(seed=0)
    return env


def test_a_reference_keeps_its_arrays_alive():
    simulation = begun()._simulation
    step, copies = simulation.step, weakref.ref(simulation.state.copies)
    del simulation
    gc.collect()
    step()
    assert copies()["tick"] == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copied_reference_refers_to_the_copied_arrays(duplicate):
    simulation = begun()._simulation
    state = duplicate(Reference(simulation.state))
    kernel.run(duplicate(Reference(simulation.program)), state, 0, 1, kernel.STEP)
    assert (state.arrays.copies["tick"], simulation.state.copies["tick"]) == (1, 0)


def test_a_reference_refuses_a_strided_array():
    state = begun()._simulation.state
    with pytest.raises(ValueError, match="contiguous"):
        Reference(state._replace(grid=state.grid[:, ::2]))


@compiled
def twice(number):
    return 2 * number


def test_a_helper_takes_constants_floats_and_narrow_integers(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    @entry
    def doubled(narrow):
        return twice(narrow[0]), twice(3), twice(0.25)

    assert doubled(np.array([-100], np.int8)) == (-200, 6, 0.5)
    assert gc.isenabled()


@pytest.mark.parametrize("info", ["names", "arrays"])
def test_a_changed_info_reaches_no_other_agent_and_no_later_step(info):
    single, many = begun(info=info), berry_gym.parallel_env(SMALL, 2, info=info)
    many.reset(seed=0)
    for _ in range(2):
        for told in (single.step(1)[4], *many.step(dict.fromkeys(many.agents, 1))[4].values()):
            assert not any(told["events"])
            assert "mine" not in told
            told["mine"] = 1
            if info == "arrays":
                told["events"][:] = True


def test_a_population_names_its_events_by_the_rules_after_an_intervention():
    def world(name):
        rule = berry_gym.worlds.Rule(name, on=berry_gym.worlds.Tick(), then=[berry_gym.worlds.Reward(1)])
        return berry_gym.worlds.World("Paid", kinds=[], rules=[rule])

    env = berry_gym.parallel_env(world("wage"), 1)
    env.reset(seed=0)
    assert env.step({"agent_0": 1})[4]["agent_0"]["events"] == ("wage",)
    env.intervene(berry_gym.Change(rules={"wage": None, "gift": world("gift").rules[0]}))
    assert env.step({"agent_0": 1})[4]["agent_0"]["events"] == ("gift",)


def test_a_batch_with_more_threads_than_copies_gives_the_results_of_one_thread():
    one, many = (gym.make_vec(SMALL, 3, threads=threads) for threads in (1, 5))
    one.reset(seed=0), many.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(100, 3)):
        np.testing.assert_equal(many.step(actions), one.step(actions))


@pytest.mark.parametrize("name", ["Confounded", "ToolCrafting", "DrunkDwarf"])
def test_the_index_of_objects_follows_the_map_through_steps_and_resets(name):
    env, rng = begun(f"BerryGym/{name}-v0", ticks=100), random.Random(0)
    index = ObjectIndex(env._simulation)
    for _ in range(350):
        if any(env.step(rng.choice([0, 0, 1, 2, 3]))[2:4]):
            env.reset()
        index.update()
        assert index.by_cell == {(thing.x, thing.y): thing for thing in env.view.objects()}
