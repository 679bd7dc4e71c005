import copy
import hashlib
import json
import os
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import berry_gym
from berry_gym.envs.catalogue import describe, make_world, rebuild
from berry_gym.envs.ids import SHIPPED
from berry_gym.worlds import WorldError, check_world

IDS = [f"BerryGym/{name}-v0" for name in SHIPPED]
QUICK = ["BerryGym/BerrySmall-v0", "BerryGym/DrunkDwarf-v0", "BerryGym/Switches-v0"]
MOSTLY_SLOW = [pytest.param(env_id, marks=() if env_id in QUICK else pytest.mark.slow) for env_id in IDS]
"""Every world, of which the quick suite takes an open map, one of rooms, and one with wires."""
ACTIONS = np.random.RandomState(0).choice([0, 0, 0, 1, 2, 3], 1500).tolist()  # a stream that numpy keeps fixed


def digest(env, actions, render=False):
    played = hashlib.sha256()
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        played.update(observation.tobytes() + repr((round(reward, 9), terminated, truncated, info)).encode())
        if render:
            env.render()
        if terminated or truncated:
            played.update(env.reset()[0].tobytes())
    return played.hexdigest()[:16]


def begun(env_id, seed=0, **arguments):
    env = gym.make(env_id, **arguments)
    env.reset(seed=seed)
    return env


@pytest.mark.parametrize("env_id", MOSTLY_SLOW)
@pytest.mark.parametrize("movement", ["turn", "compass"])
@pytest.mark.parametrize("observation", ["objects", "grid", "polar", "blind"])
def test_it_passes_both_checkers_with_no_warning(env_id, movement, observation):
    from stable_baselines3.common.env_checker import check_env as sb3_check_env

    env = gym.make(env_id, movement=movement, observation=observation)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env, skip_render_check=(movement, observation) != ("turn", "objects"))
        sb3_check_env(env)
    env.reset(seed=0)
    assert all(env.step(action)[0] in env.observation_space for action in ACTIONS[:20])
    assert len(set(env.legend.features)) == env.observation_space.shape[0]


@pytest.mark.parametrize("env_id", MOSTLY_SLOW)
def test_dqn_trains_with_no_wrapper(env_id):
    from stable_baselines3 import DQN

    assert DQN("MlpPolicy", gym.make(env_id), buffer_size=500).learn(220)._n_updates > 0


@pytest.mark.parametrize("env_id", IDS)
def test_no_shipped_rule_is_dead(env_id):
    assert check_world(gym.make(env_id).world) is None


def test_another_process_plays_the_same_episodes():
    code = "from tests.envs.test_single import *; print(json.dumps([digest(begun(i), ACTIONS) for i in IDS]))"
    other_hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": other_hash_seed}
    )
    assert json.loads(printed) == [digest(begun(env_id), ACTIONS) for env_id in IDS]


@pytest.mark.parametrize("env_id", MOSTLY_SLOW)
@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_rendering_moves_nothing(env_id, mode):
    assert digest(begun(env_id, render_mode=mode), ACTIONS[:40], render=True) == digest(begun(env_id), ACTIONS[:40])


@pytest.mark.parametrize("env_id", IDS)
def test_copies_made_in_mid_episode_are_equal_and_independent(env_id):
    env = begun(env_id, render_mode="rgb_array")
    digest(env, ACTIONS[:30])
    env.render()
    twins, snapshot = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))], env.snapshot()
    rest = digest(env, ACTIONS[30:400])
    assert [digest(twin, ACTIONS[30:400]) for twin in twins] == [rest, rest]
    assert [twin.view.objects() for twin in twins] == [env.view.objects()] * 2
    for other in (env, gym.make(env_id)):
        other.restore(snapshot)
        assert digest(other, ACTIONS[30:400]) == rest


def test_an_env_with_a_window_can_be_copied():
    env = begun(IDS[1], render_mode="human")
    assert digest(copy.deepcopy(env), ACTIONS[:2]) == digest(env, ACTIONS[:2])
    env.close()


def test_seeds_differ_episodes_differ_and_two_envs_share_nothing():
    one, other = begun(IDS[1]), begun(IDS[1])
    in_turn = [digest(env, [action]) for action in ACTIONS[:300] for env in (one, other)]
    assert in_turn[::2] == in_turn[1::2]
    maps = [begun(IDS[1], seed).view.objects() for seed in (0, 1, 2**70)]
    assert maps[0] != maps[1] != maps[2] != one.view.objects() != maps[0]
    assert not np.array_equal(*(gym.make(IDS[1], observation="grid").reset()[0] for _ in range(2)))


@pytest.mark.parametrize("action", [np.array(1), np.int64(1), np.uint8(1)])
def test_numpy_actions_are_actions(action):
    assert digest(begun(IDS[1]), [action]) == digest(begun(IDS[1]), [1])


@pytest.mark.parametrize("action", [-1, 4, 99, 256, 1.5, None, "1", [1], np.array([1, 2])])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env = begun(IDS[1])
    with pytest.raises(ValueError, match=r"not an action.*3 \(use\)"):
        env.step(action)
    assert env.view.tick == 0


def test_calls_out_of_order_are_refused():
    env = gym.make(IDS[1], ticks=1, render_mode="ansi")
    for call in (lambda: env.step(0), env.render):
        with pytest.raises(gym.error.ResetNeeded, match="Call reset"):
            call()
    with pytest.raises(ValueError, match="A seed must be a whole number"):
        env.reset(seed=-1)
    env.reset()
    env.step(0)
    with pytest.raises(gym.error.ResetNeeded, match="episode is over"):
        env.step(0)


def test_what_was_returned_never_changes():
    env = begun(IDS[1])
    steps = [(step := env.step(action), copy.deepcopy(step)) for action in ACTIONS[:10]]
    assert all(np.array_equal(kept[0], then[0]) and kept[1:] == then[1:] for kept, then in steps)
    env.step(1)[4]["events"] = "spoilt"
    assert env.step(1)[4]["events"] == ()


DRAWING = """
    . . r . . . . . . . .
    . . ^ . . . . . . y .
    b . . . . . . . . . r
    . ~ . . . . . . . . .
"""


@pytest.mark.parametrize(
    ("start", "red", "blue"),
    [("^", (1, 0), (-1, -2)), (">", (0, -1), (-2, 1)), ("v", (-1, 0), (1, 2)), ("<", (0, 1), (2, -1))],
)
@pytest.mark.parametrize("observation", ["objects", "grid"])
def test_the_view_turns_with_the_agent_and_ends_at_seven_cells(observation, start, red, blue):
    env = gym.make(IDS[0], map=DRAWING.replace("^", start), observation=observation)
    scene = env.legend.decode(env.reset(seed=0)[0])
    assert scene.nearest("red") == berry_gym.Sighting("red", *red)
    assert scene.nearest("blue") == berry_gym.Sighting("blue", *blue, frozenset(["near_water"]))
    assert [(seen.kind, seen.distance) for seen in scene.objects[-1:]] == [("yellow", 7)]
    assert len(scene.objects) == 4


def test_the_sources_nine_features():
    env = gym.make(IDS[0], map=DRAWING.replace("y", "."), observation="polar")
    observation, _ = env.reset(seed=0)
    assert observation == pytest.approx([2 / 11, 1 / 4, 1, 1 / 7, -0.5, 3 / 7, np.arctan2(1, -2) / np.pi, 1, 0])
    assert [(s.kind, s.forward, s.sideways) for s in env.legend.decode(observation).objects] == [
        ("red", 1, 0),
        ("blue", -1, -2),
    ]
    assert gym.make(IDS[0], map=DRAWING, observation="blind").reset()[0] == pytest.approx(observation[:3])


def test_hidden_marks_are_in_no_observation():
    for observation in ("objects", "grid"):
        sound, rotten = (begun(IDS[1], observation=observation, rotten_chance=p, marks=2) for p in (0, 1))
        assert all(np.array_equal(sound.step(action)[0], rotten.step(action)[0]) for action in [0, 0, 1] * 30)


def test_padding_gives_two_worlds_one_legend_and_changes_no_episode():
    both = ["Berry", "ToolCrafting"]
    assert begun(IDS[0], pad_to=both[1:]).legend == begun("BerryGym/ToolCrafting-v0", pad_to=both[:1]).legend
    padded, plain = begun("BerryGym/ToolCrafting-v0", pad_to=both), begun("BerryGym/ToolCrafting-v0")
    for action in ACTIONS[:150]:
        assert padded.legend.decode(padded.step(action)[0]) == plain.legend.decode(plain.step(action)[0])


@pytest.mark.parametrize(
    "name",
    [
        "berry-small",
        "BERRYSMALL",
        "BerryGym/BerrySmall-v0",
        "berry_gym:BerryGym/BerrySmall-v0",
        "berry_gym.worlds:BERRY_SMALL",
    ],
)
def test_a_world_is_found_by_any_of_its_names(name):
    assert make_world(name).world.name == "BerrySmall"


def test_a_misspelt_world_gets_the_nearest_name():
    with pytest.raises(WorldError, match="Did you mean 'BerrySmall'"):
        make_world("BerySmall")


def test_a_description_makes_the_same_env_again():
    env = begun(IDS[1], marks=2, harm=np.int64(-5), water_count=(1, 4), movement="compass", pad_to="DrunkDwarf")
    again = rebuild(json.loads(json.dumps(describe(env))))
    again.reset(seed=0)
    assert digest(again, ACTIONS) == digest(env, ACTIONS)
    assert rebuild(describe(make_world("minigrid:MiniGrid-Empty-5x5-v0"))).unwrapped.width == 5


def test_importing_loads_nothing_heavy():
    heavy = {"numba", "pandas", "matplotlib", "torch", "dowhy"}
    code = f"import sys, berry_gym, baselines; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_new_process_makes_envs_without_compiling_and_loads_only_what_they_use():
    heavy = {"torch", "stable_baselines3", "pandas", "matplotlib", "networkx", "PIL", "jinja2", "pettingzoo", "pygame"}
    code = f"""
import sys, gymnasium as gym
env = gym.make("berry_gym:BerryGym/Mystery-v0", observation="grid", render_mode="rgb_array")
env.reset()
gym.make_vec("BerryGym/BerrySmall-v0", 2).reset()
print(sorted({heavy} & set(sys.modules)))
env.render()
print("pygame" in sys.modules)
"""
    gym.make(IDS[0])
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("[]\nFalse\n", "")
