"""The NARS results: calls of `compare`, and three measurements that need what `compare` does not store."""

import runpy
import time
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import joblib
import pandas as pd
import psutil

from berry_gym import Runner, Shift, compare, evaluate, make_agent

SEEDS = range(1000, 1010)
STEPS = 3000
EPISODES = 10
AGENTS = ["nars", "counting"]
WORLDS = {
    "BerrySmall": ("BerrySmall", {}, [*AGENTS, "nars:goals=NO_GOAL"]),
    "BerrySmall, marks=4": ("BerrySmall", {"marks": 4}, AGENTS),
    **{
        world: (world, {}, AGENTS)
        for world in ("CrystalSmall", "Mystery", "Confounded", "OrangeBoostSmall", "DrunkDwarf", "ToolCrafting")
    },
}
PRESETS = [("OrangeBoostSmall", "narca"), ("BerrySmall", "manual"), ("DrunkDwarf", "manual"), ("BerrySmall", "compact")]
NEW_FRUITS = Shift("new-fruits", "Sign", "Sign", train_arguments={"split": "train"}, test_arguments={"split": "ood"})
MAZES = {
    "DrunkDwarf, level=2": ("BerryGym/DrunkDwarf-v0", {"level": 2}),
    "DrunkDwarf, level=4": ("BerryGym/DrunkDwarf-v0", {"level": 4}),
    "DrunkDwarf, compass": ("BerryGym/DrunkDwarf-v0", {"movement": "compass"}),
    "LavaGapS5": ("minigrid:MiniGrid-LavaGapS5-v0", {}),
    "DoorKey-5x5": ("minigrid:MiniGrid-DoorKey-5x5-v0", {}),
}
CRYSTAL_RULE = [
    "<(<{blue} --> [reached]> &/ ^use) =/> GOT_REWARD>.",
    "<(<{blue.near_water} --> [reached]> &/ ^use) =/> GOT_REWARD>. {0.0 0.99}",
    "<(<{blue.near_water.near_crystal} --> [reached]> &/ ^use) =/> GOT_REWARD>.",
]
TIMED_AGENTS = ["nars", "nars:veto=False", "nars:cache=False", "counting"]


def run(out):
    """A row for each run and metric."""
    parts = [worlds(out), sentences(out), signs(out), orchard(out), measurements(out)]
    rows = [row for part in parts for row in part]
    return pd.DataFrame(sorted(rows), columns=["part", "task", "agent", "seed", "metric", "value"]).round(4)


def results_of(agents, worlds=(), steps=STEPS, **more):
    card = compare(agents, worlds, seeds=SEEDS, steps=steps, episodes=EPISODES, **more)
    if not card.failures.empty:
        raise RuntimeError(f"Some runs failed.\n{card.failures}")
    return card.results.set_index("seed")


def scaled(results, metric):
    """Each run's metric, from the floor at 0 to the oracle at 1 on that run's held-out episodes."""
    low, high = (results[metric][results.role == role] for role in ("floor", "ceiling"))
    by_agent = results[results.role == "agent"].pivot(columns="agent", values=metric)
    return by_agent.sub(low, axis="index").div(high - low, axis="index").unstack()


def unscaled(results, metric):
    return results[results.role == "agent"].pivot(columns="agent", values=metric).unstack().dropna()


def scores(results):
    """The rate of success where episodes can be won, and else the scaled reward."""
    return unscaled(results, "success_rate") if results.success_rate.count() else scaled(results, "reward")


def rows_of(part, task, metrics):
    for metric, values in metrics.items():
        yield from ((part, task, agent, seed, metric, value) for (agent, seed), value in values.items())


def worlds(out):
    for task, (world, arguments, agents) in WORLDS.items():
        results = results_of(agents, [world], arguments=arguments, out=out / task)
        probe = unscaled(results, "probe_confounded" if world == "Confounded" else "probe")
        yield from rows_of("worlds", task, {"score": scores(results), "probe": probe})


def sentences(out):
    for world, preset in PRESETS:
        agents = [f"{agent}:preset={preset}" for agent in AGENTS]
        results = results_of(agents, [world], out=out / f"{preset} in {world}")
        yield from rows_of("sentences", world, {"score": scores(results)})


def signs(out):
    for task, oddity in {"Sign": False, "Sign, oddity=True": True}.items():
        results = results_of(AGENTS, shifts=[NEW_FRUITS], arguments={"oddity": oddity}, out=out / task)
        metrics = {"trained fruits": scaled(results, "reward"), "new fruits": scaled(results, "test_reward")}
        yield from rows_of("signs", task, metrics)


def orchard(out):
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples/orchard.py"))
    shift = Shift("new-kinds", *(gym.make(example[name]).unwrapped.world for name in ("FAMILIAR", "STRANGE")))
    for task, background in {"Told": example["FACTS"], "Told nothing": []}.items():
        agents = {name: partial(make_agent, name, background=background) for name in AGENTS}
        results = results_of(agents, shifts=[shift], steps=600, out=out / f"orchard, {task}")
        yield from rows_of("knowledge", task, {"score among new kinds": scaled(results, "test_reward")})


def measurements(out):
    """Each run is kept in `out`, so that the call resumes."""
    kept = joblib.Memory(out / "measurements", verbose=0).cache
    for part, measure, tasks, agents, seeds in [
        ("moving", in_maze, MAZES, AGENTS, SEEDS),
        ("knowledge", toxic_bites, ["Told", "Told nothing"], AGENTS, SEEDS),
        ("speed", timed, ["BerrySmall"], TIMED_AGENTS, SEEDS[:3]),
    ]:
        for task, agent, seed in product(tasks, agents, seeds):
            yield from ((part, task, agent, seed, *metric) for metric in kept(measure)(task, agent, seed).items())


def in_maze(task, name, seed):
    env_id, arguments = MAZES[task]
    env = gym.make(env_id, **arguments)
    with make_agent(name, env, seed=seed) as agent:
        Runner(env, agent).run(steps=STEPS, seed=seed, progress=False)
        result = evaluate(agent, env, EPISODES, seed=seed)
    # MiniGrid reports no success, and pays only at the goal.
    success = (result.episodes.reward > 0).mean() if result.success_rate is None else result.success_rate
    return {"score": success, "actions reasoned": 1 - result.stats["random_share"]}


class CountsToxicBites(gym.Wrapper):
    bites = 0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.bites += "toxic" in info["events"]
        return observation, reward, terminated, truncated, info


def toxic_bites(task, name, seed):
    env = CountsToxicBites(gym.make("BerryGym/CrystalSmall-v0"))
    with make_agent(name, env, seed=seed, background=CRYSTAL_RULE if task == "Told" else []) as agent:
        Runner(env, agent).run(steps=1500, seed=seed, progress=False)
    return {"toxic berries eaten": env.bites}


def cpu_seconds():
    """Of Python and ONA together."""
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def timed(world, name, seed):
    env = gym.make(f"BerryGym/{world}-v0")
    with make_agent(name, env, seed=seed) as agent:
        Runner(env, make_agent("random", env)).run(steps=1, progress=False)  # Loads the kernel before the clock starts.
        began = cpu_seconds()
        stats = Runner(env, agent).run(steps=STEPS, seed=seed, progress=False).stats
        return {"steps a second": STEPS / (cpu_seconds() - began), "questions asked": stats["asked_share"]}
