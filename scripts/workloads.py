"""What `scripts/breadth-benchmark` times: each feature through each interface, on a small and a large input.

A workload takes its input and returns a `Work`. Setting it up is not timed.
No speed was tuned on these worlds or seeds.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import psutil

import baselines
import berry_gym
from berry_gym import Change, Runner, callbacks, make_agent

SMALL, LARGE = "OrangeBoostSmall", "Crystal"
MAPS = {"12×12": SMALL, "50×50": LARGE}
SEED = 7000
FRESH = itertools.count(1)
"""Numbers for what must not come from a cache: seeds, constants and folders."""


class Work(NamedTuple):
    """A call to time, and the count of units, such as steps, by which its time is divided."""

    call: Callable[[], object]
    units: int = 1


class OwnTiming(float):
    """The CPU seconds that a call returns, where only a part of it is to be timed."""


def cpu_seconds():
    """Of this process and of its children, whether they have ended or not."""
    ended = os.times()
    living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + ended.children_user + ended.children_system + living


def env_of(world, **arguments):
    return gym.make(f"BerryGym/{world}-v0", **arguments)


def wrapped(env, wrappers):
    for name in wrappers:
        env = getattr(baselines, name)(env)
    return env


def random_actions(*shape):
    return np.random.default_rng(SEED).integers(4, size=shape)


def new_folder():
    return f"folder{next(FRESH)}"


def trained(name, env, steps=3000):
    agent = make_agent(name, env, seed=SEED)
    Runner(env, agent).run(steps=steps, seed=SEED, progress=False)
    return agent


# Steps of an env, with random actions and resets


def one_env(world, wrappers=(), **arguments):
    env = wrapped(env_of(world, **arguments), wrappers)
    env.reset(seed=SEED)
    actions = random_actions(2000).tolist()

    def play():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return Work(play, len(actions))


def batch(copies, world=SMALL, **arguments):
    envs = gym.make_vec(f"BerryGym/{world}-v0", copies, **arguments)
    envs.reset(seed=SEED)
    return stepping(envs, copies)


def sb3_batch(copies, world=SMALL, wrappers=(), **arguments):
    envs = wrapped(berry_gym.make_sb3_vec(world, copies, seed=SEED, **arguments), wrappers)
    envs.reset()
    return stepping(envs, copies)


def stepping(envs, copies):
    """As many ticks as an episode of the small world has, so that one reset of each copy counts."""
    actions = random_actions(300, copies)

    def play():
        for row in actions:
            envs.step(row)

    return Work(play, actions.size)


def parallel_env(agents):
    env = berry_gym.parallel_env(LARGE, agents)
    actions = [dict(zip(env.possible_agents, row, strict=True)) for row in (random_actions(100, agents) % 3).tolist()]

    def play():
        env.reset(seed=SEED)
        for by_agent in actions:
            env.step(by_agent)

    return Work(play, len(actions) * agents)


def aec_env(agents):
    env = berry_gym.aec_env(LARGE, agents)
    actions = (random_actions(50 * agents) % 3).tolist()

    def play():
        env.reset(seed=SEED)
        for action in actions:
            env.last()
            env.step(action)

    return Work(play, len(actions))


# Single calls


def make_env(world):
    return Work(lambda: env_of(world, harm=-30 - next(FRESH) / 1000).reset(seed=SEED))


def render(world):
    env = env_of(world, render_mode="rgb_array")
    env.reset(seed=SEED)
    return Work(env.render)


def snapshot(world):
    env = env_of(world).unwrapped
    env.reset(seed=SEED)
    return Work(lambda: env.restore(env.snapshot()))


def new_truth(world):
    return env_of(world, harm=-30 - next(FRESH) / 1000).unwrapped.truth


def graph(world):
    return Work(lambda: new_truth(world).graph())


def effect(world):
    given = {"near_water": 1, "boost" if world == SMALL else "near_crystal": 0}
    return Work(lambda: new_truth(world).effect("use_blue", "reward_blue", given=given, tick=0))


def with_q(call):
    """A workload that calls `call(agent, env)` with a trained `q`."""

    def workload(world):
        env = env_of(world)
        return Work(partial(call, trained("q", env), env))

    return workload


def collect(world):
    return Work(lambda: berry_gym.collect(env_of(world), steps=3000, seed=SEED), 3000)


def gif(world):
    try:
        from berry_gym.run.replay import episode_gif
    except ImportError:
        from berry_gym.run.film import film as episode_gif  # Its name in 0.2.

    env = env_of(world)
    return Work(partial(episode_gif, berry_gym.evaluate(trained("q", env), env, 1, seed=SEED).last))


def diagnose(marks, is_network=False, is_wrapped=False):
    env = env_of(SMALL, marks=marks)
    if is_wrapped:
        env = gym.wrappers.NormalizeObservation(env)
    if is_network:
        from stable_baselines3 import DQN

        policy = DQN("MlpPolicy", env, seed=SEED)
    else:
        policy = trained("q", env)
    diagnose = berry_gym.diagnose
    return Work(lambda: diagnose(policy, env, seed=SEED + next(FRESH)))


# Training


def run(name, steps, env, options=dict):
    """A new agent's whole run. `options` makes further arguments of `Runner.run`."""

    def train():
        agent = make_agent(name, env, seed=SEED)
        Runner(env, agent).run(steps=steps, seed=SEED, progress=False, **options())
        getattr(agent, "close", bool)()

    return Work(train, steps)


def on_maps(name, steps):
    return MAPS, lambda world: run(name, steps, env_of(world))


def q_with(options):
    return {"1,000 steps": 1000, "50,000": 50_000}, lambda steps: run("q", steps, env_of(SMALL), options)


class Listener:
    def on_step(self, record):
        """The Runner makes a record of each step for it."""


def evaluating():
    return {"out": new_folder(), "callbacks": [callbacks.Evaluation(10_000), callbacks.Checkpoints(10_000)]}


# Many runs


def compare(seeds, agents=("q",), worlds=(), out=None, **arguments):
    def call():
        first = SEED + 100 * next(FRESH) if out is None else SEED
        folder = out or new_folder()
        own_seeds = range(first, first + seeds)
        berry_gym.compare(agents, worlds, seeds=own_seeds, out=folder, workers=1, progress=False, **arguments)

    return Work(call)


def compare_again(seeds):
    work = compare(seeds, ["q", "greedy"], [SMALL, "ToolCrafting"], new_folder(), steps=2000, episodes=2)
    work.call()
    return work


def compare_stock(steps):
    from stable_baselines3 import DQN

    stock = baselines.sb3_agent(DQN, train_freq=16)
    return compare(1, [stock], [SMALL], steps=steps, episodes=2)


def further_nars_start(runs):
    """The mean time to make the agent and its frozen reasoner, in the runs after a comparison's first."""
    starts = []

    def make(env, *, seed):
        began = cpu_seconds()
        agent = make_agent("nars", env, seed=seed)
        with agent.frozen():
            starts.append(cpu_seconds() - began)
        return agent

    def call():
        compare(1 + runs, {"nars": make}, ["DrunkDwarf"], steps=2, episodes=1).call()
        return OwnTiming(np.mean(starts[-runs:]))

    return Work(call)


def exam(seeds, agent):
    tasks = ["recombination", "revaluation", "rule-form"]
    own_seeds = range(SEED, SEED + seeds)
    return Work(lambda: berry_gym.exam([agent], tasks, seeds=own_seeds, out=new_folder(), workers=1, progress=False))


# The command


def shell(line):
    program = [sys.executable, "-c", "import sys, berry_gym.cli; sys.exit(berry_gym.cli.main())"]
    words = line.replace("NEW", new_folder()).split()
    done = subprocess.run([*program, *words], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)


def command(line):
    return Work(partial(shell, line))


def command_on_run(verb, steps):
    folder = new_folder()
    shell(f"run {SMALL} --agent q --steps {steps} --out {folder}")
    return command(f"{verb} {folder}")


def first_step(is_cached):
    """A new process, from its imports to its first step."""
    code = f"import gymnasium as g; e = g.make('berry_gym:BerryGym/{SMALL}-v0'); e.reset(); e.step(0)"

    def call():
        with tempfile.TemporaryDirectory() as empty:
            variables = os.environ if is_cached else os.environ | {"NUMBA_CACHE_DIR": empty}
            subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, check=True)

    return Work(call)


def counts(noun, small, large):
    return {f"{small:,} {noun.removesuffix('s') if small == 1 else noun}": small, f"{large:,}": large}


COPIES = counts("copies", 8, 1024)
FEW_COPIES = counts("copies", 8, 64)
MARKS = counts("marks", 0, 4)
STEPS = counts("steps", 1000, 50_000)
WITHOUT_RED = Change(rules={"red_feeds": None})

WORKLOADS = {  # By section and row: the two inputs by their labels, and the workload.
    "A step of an env": {
        "`gym.make`": (MAPS, one_env),
        "`gym.make`, grid": (MAPS, partial(one_env, observation="grid")),
        "`gym.make`, pixels": (MAPS, partial(one_env, observation="pixels")),
        "`gym.make`, text": (MAPS, partial(one_env, observation="text")),
        '`gym.make`, `info="arrays"`': (MAPS, partial(one_env, info="arrays")),
        "`gym.make`, drawn rules": ({"Sign": "Sign", "MetaBerry": "MetaBerry"}, one_env),
        "`gym.make`, trials": ({"MetaLamps": "MetaLamps", "MetaBlickets": "MetaBlickets"}, one_env),
        "`gym.make`, `ChooseObject`": (MAPS, partial(one_env, wrappers=["ChooseObject"])),
        "Batch": (COPIES, partial(batch, threads=1)),
        "Batch, pixels": (FEW_COPIES, partial(batch, threads=1, observation="pixels")),
        "Batch, text": (FEW_COPIES, partial(batch, threads=1, observation="text")),
        'Batch, `info="arrays"`': (COPIES, partial(batch, threads=1, info="arrays")),
        "Batch, MetaBerry": (COPIES, partial(batch, threads=1, world="MetaBerry")),
        "Batch, MetaLamps": (COPIES, partial(batch, world="MetaLamps")),
        "SB3's `VecEnv`": (COPIES, partial(sb3_batch, threads=1)),
        "SB3's `VecEnv`, MetaLamps": (COPIES, partial(sb3_batch, world="MetaLamps")),
        "The same, MetaBerry with tally and `ChooseObject`": (
            COPIES,
            partial(sb3_batch, world="MetaBerry", threads=1, wrappers=["BiteTally", "ChooseObject"]),
        ),
        "PettingZoo, parallel": (counts("agents", 2, 100), parallel_env),
        "PettingZoo, AEC": (counts("agents", 2, 100), aec_env),
    },
    "One call": {
        "`gym.make` and `reset`, new constants": (MAPS, make_env),
        "`render`": (MAPS, render),
        "`snapshot` and `restore`": (MAPS, snapshot),
        "`truth.graph`, new constants": (MAPS, graph),
        "`truth.effect`, new constants": (MAPS, effect),
        "`truth.probe`": (MAPS, with_q(lambda agent, env: env.unwrapped.truth.probe(agent))),
        "`truth.counterfactual`": (
            MAPS,
            with_q(lambda agent, env: env.unwrapped.truth.counterfactual(WITHOUT_RED, SEED, policy=agent)),
        ),
        "`collect`, for each step": (MAPS, collect),
        "`evaluate`, 5 episodes": (MAPS, with_q(lambda agent, env: berry_gym.evaluate(agent, env, 5, seed=SEED))),
        "`watch` and `save`": (
            MAPS,
            with_q(lambda agent, env: berry_gym.watch(agent, env).save(f"{new_folder()}.html")),
        ),
        "A GIF": (MAPS, gif),
        "`diagnose` of `q`": (MARKS, diagnose),
        "`diagnose` of an MLP": (MARKS, partial(diagnose, is_network=True)),
        "The same under a wrapper": ({"0 marks": 0}, partial(diagnose, is_network=True, is_wrapped=True)),
    },
    "A step of the Runner": {
        "`q`": q_with(dict),
        "`q`, with a folder": q_with(lambda: {"out": new_folder()}),
        "`q`, with `on_step`": q_with(lambda: {"callbacks": [Listener()]}),
        "`q`, with Neptune offline": q_with(lambda: {"callbacks": [callbacks.NeptuneLogger()]}),
        "`q`, with evaluations and checkpoints": q_with(evaluating),
        "`q` on a batch": (COPIES, lambda n: run("q", 300 * n, gym.make_vec(f"BerryGym/{SMALL}-v0", n, threads=1))),
        "`q` on a population, for each tick": (
            counts("agents", 2, 100),
            lambda agents: run("q", 500, berry_gym.parallel_env(LARGE, agents)),
        ),
        "`causal-q`": on_maps("causal-q", 10_000),
        "`causal-planner`": on_maps("causal-planner", 5000),
        "A fresh `causal-q` in each episode": (
            counts("episodes", 1, 10),
            lambda n: Work(partial(berry_gym.evaluate, berry_gym.fresh("causal-q"), env_of("MetaBerry"), n), 300 * n),
        ),
        "`oracle`": on_maps("oracle", 1000),
        "`nars`": on_maps("nars", 1000),
        "`dqn`": on_maps("dqn", 1500),
        "`ppo`": on_maps("ppo", 2048),
    },
    "Many runs, on one worker": {
        "`compare` of `q` on all abilities": ({"1 seed": 1}, compare),
        "`compare` of `q` on one world": (counts("seeds", 1, 4), partial(compare, worlds=[SMALL])),
        "`compare` on a finished folder": (counts("seeds", 2, 10), compare_again),
        "`compare` on a shift, with diagnoses": (
            counts("seeds", 1, 4),
            partial(compare, shifts=["confounder-reversed"], diagnose=True),
        ),
        "`compare` of a stock DQN": (counts("steps", 500, 5000), compare_stock),
        "`exam` of `q`, three tasks": (counts("seeds", 1, 16), partial(exam, agent="q")),
        "The start of a further `nars` run": ({"mean of 4": 4}, further_nars_start),
        "`exam` of `nars`, three tasks": ({"2 seeds": 2}, partial(exam, agent="nars")),
    },
    "A new process": {
        "To the first step": ({"cached": True, "empty cache": False}, first_step),
        "`berry-gym`": ({"`--help`": "--help", "`list`": "list"}, command),
        "`berry-gym run`": (STEPS, lambda steps: command(f"run {SMALL} --agent q --steps {steps} --out NEW")),
        "`berry-gym explain`": (STEPS, partial(command_on_run, "explain")),
        "`berry-gym diagnose`": (STEPS, partial(command_on_run, "diagnose")),
    },
}

GROWTH = {  # The usual size of a job, and the workload. Each is also run at ten times that size.
    "Steps of `q`, with a folder": (
        20_000,
        lambda steps: run("q", steps, env_of(SMALL), lambda: {"out": new_folder()}),
    ),
    "Steps of `causal-q`": (20_000, lambda steps: run("causal-q", steps, env_of(SMALL))),
    "Steps of `collect`": (10_000, lambda steps: Work(lambda: berry_gym.collect(env_of(SMALL), steps=steps))),
    "Steps of `compare`": (20_000, lambda steps: compare(1, worlds=[SMALL], steps=steps, episodes=2)),
    "Seeds of `compare`": (5, partial(compare, worlds=[SMALL], steps=2000, episodes=2)),
    "Seeds of `exam`": (32, partial(exam, agent="q")),
    "Copies of a batch": (1024, lambda copies: Work(lambda: batch(copies, threads=1).call())),
    "Cells of the map, `q`": (
        2500,
        lambda cells: run("q", 20_000, env_of(LARGE, width=round(cells**0.5), height=round(cells**0.5))),
    ),
}
