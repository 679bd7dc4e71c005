"""A world at each limit plays, and the compiled kernel is found again."""

import os
import subprocess
import sys

import numpy as np

import berry_gym
from berry_gym.envs.catalogue import make_world
from berry_gym.worlds import Give, Landmark, Mark, Marked, Near, Reward, Rule, Start, Thing, Use, World


def test_the_largest_map_with_the_most_agents():
    env = berry_gym.parallel_env("Berry", agents=1024, width=1024, height=1024, vision=64, warmup=100)
    env.reset(seed=0)
    for action in (0, 1, 3):
        assert len(env.step(dict.fromkeys(env.agents, action))[0]) == 1024
    assert max(body.x for body in env.view.bodies()) > 1000


def test_the_most_kinds_rules_items_marks_and_timers():
    world = World(
        "Full",
        [Thing("gem", 400), *(Landmark(f"k{n}", 1) for n in range(63))],
        [
            Rule(
                f"r{n}",
                Use("gem"),
                [Near("k62", 64), Marked("m15")],
                [Reward(1), Give(f"i{n % 32}"), Start(f"t{n % 8}", 9)],
            )
            for n in range(256)
        ],
        [Mark(f"m{n}", "gem", chance=1) for n in range(16)],
        width=25,
        height=25,
        near=64,
    )
    env = make_world(world)
    env.reset(seed=0)
    steps = (env.step(action) for action in np.random.default_rng(0).integers(4, size=200))
    observation, reward, _, _, info = next(step for step in steps if step[1])
    scene = env.legend.decode(observation)
    assert (reward, len(info["events"]), len(scene.items), len(scene.timers)) == (256, 256, 32, 8)
    assert scene.nearest("gem").contexts == set(env.legend.contexts)


def notices(code, **where):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **where)
    return [line.partition(" ")[0] for line in done.stderr.splitlines()]


def test_compiling_says_so_once_and_is_cached_where_its_folder_cannot_be_written(tmp_path):
    (tmp_path / "__pycache__").touch()  # a file in the folder's place stops even root
    source = "from berry_gym.jit import entry\n@entry\ndef one(n): return n\n@entry\ndef two(n): return n\n"
    (tmp_path / "tiny.py").write_text(source)
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}

    def said(cache):
        return notices(
            "import tiny; tiny.one(tiny.two(1))", cwd=tmp_path, env=variables | {"XDG_CACHE_HOME": str(cache)}
        )

    assert [said(tmp_path / "cache"), said(tmp_path / "cache")] == [["Compiling"], []]
    assert said(tmp_path / "tiny.py/nowhere") == ["Compiling"]
