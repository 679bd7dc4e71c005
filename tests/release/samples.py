"""The stored samples, and what is read from each: once by the release, and again by the tests."""

import hashlib
import json
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import gymnasium as gym
import pandas as pd

import berry_gym
from tests.baselines.test_sb3 import Cue
from tests.release.reach import AGENTS, PINS, command

TESTS = Path(__file__).parents[1]
ENVS = {
    "BerrySmall": lambda: gym.make("BerryGym/BerrySmall-v0"),
    "OrangeBoostSmall": lambda: gym.make("BerryGym/OrangeBoostSmall-v0"),
    "ToolCrafting": lambda: gym.make("BerryGym/ToolCrafting-v0"),
    "DrunkDwarf": lambda: gym.make("BerryGym/DrunkDwarf-v0"),
    "FrozenLake": lambda: gym.make("FrozenLake-v1", is_slippery=False),
    "SmallLake": lambda: gym.make("FrozenLake-v1", is_slippery=False, desc=["SFF", "FHF", "FFG"]),
    "CliffWalking": lambda: gym.make("CliffWalking-v1", max_episode_steps=200),
    "CartPole": lambda: gym.make("CartPole-v1"),
    "Cue": Cue,
}


class Saved(NamedTuple):
    agent: str
    env: str
    elsewhere: str | None = None
    """Its folder under `tests/`, if other tests use it too."""


SAVED = {
    "nars": Saved("nars", "BerrySmall", "nars_agent/sample_agent"),
    "nars-knowledge": Saved("nars", "DrunkDwarf"),
    "nars-discrete": Saved("nars", "SmallLake"),
    "greedy": Saved("greedy", "BerrySmall"),
    "greedy-fair": Saved("greedy", "BerrySmall"),
    "greedy-explore": Saved("greedy-explore", "BerrySmall"),
    "q": Saved("q", "BerrySmall"),
    "q-moves": Saved("q", "CartPole"),
    "dyna-q": Saved("dyna-q", "ToolCrafting"),
    "dyna-q-moves": Saved("dyna-q", "CliffWalking"),
    "regression": Saved("regression", "BerrySmall"),
    "causal-q": Saved("causal-q", "BerrySmall", "baselines/rivals/sample_agent"),
    "causal-q-timer": Saved("causal-q", "OrangeBoostSmall"),
    "causal-q-items": Saved("causal-q", "ToolCrafting"),
    "dqn": Saved("dqn", "Cue", "baselines/sample_dqn"),
    "causal-dqn": Saved("causal-dqn", "BerrySmall"),
    "ppo": Saved("ppo", "BerrySmall"),
    "recurrent-ppo": Saved("recurrent-ppo", "BerrySmall"),
}
RUNS = {
    "run": PINS / "folders/run",
    "population": PINS / "folders/population",
    "run-without-agent": TESTS / "run/sample_run",
}
REPORTS = {"comparison": PINS / "folders/comparison", "study": PINS / "folders/study"}
RESULTS = REPORTS | {
    "comparison-of-one": TESTS / "study/sample_comparison",
    "study-with-other-marks": TESTS / "study/experiments/sample_study",
}


class Actions(list):
    def on_step(self, record):
        self.append(record.transition.action)


class Watched(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


def digits(actions):
    return "".join(str(int(action)) for action in actions)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def trained(agent, env, steps):
    """The actions of a seeded training run."""
    berry_gym.Runner(env, agent).run(steps=steps, seed=0, callbacks=[actions := Actions()])
    return digits(actions)


def columns(table):
    return json.loads(json.dumps({name: [None if pd.isna(x) else x for x in table[name].tolist()] for name in table}))


def read_agent(name):
    kind, world, elsewhere = SAVED[name]
    env = Watched(ENVS[world]())
    with ExitStack() as stack:
        agent = resolve_name(AGENTS[kind]).load(TESTS / elsewhere if elsewhere else PINS / "agents" / name, env)
        if kind == "nars":
            stack.enter_context(agent)
        found = {"settings": json.loads(json.dumps(agent.settings))}
        if kind == "nars":
            rules = sorted(f"{row.rule} {row.frequency:.3f} {row.confidence:.3f}" for row in agent.rules().itertuples())
            found |= {"rules": len(rules), "digest of the rules": digest("\n".join(rules))}
        elif hasattr(agent, "explain"):
            found["explanation"] = agent.explain().splitlines()
        if hasattr(agent, "causal_graph") and berry_gym.interface(env).legend:
            found["graph"] = sorted(map(" -> ".join, agent.causal_graph().edges))
        found["frozen reward"] = berry_gym.evaluate(agent, env, 1, seed=0, max_steps=60).mean_reward
        found["frozen actions"] = digits(env.actions)
        if kind == "nars":
            found["actions as it learns on"] = trained(agent, env, 30)
        return found


def read_run(name):
    run = berry_gym.load(RUNS[name])
    recordings = [run.recording(episode) for episode in range(len(run.episodes))]
    found = {
        "record": {key: run.record[key] for key in ("agent", "seed", "budget", "versions", "status", "steps")},
        "episodes": columns(run.episodes),
        "seeds": [recording.seed for recording in recordings],
        "digests of the actions": [digest(json.dumps(recording.actions)) for recording in recordings],
        "replay": json.loads(command("replay", RUNS[name], "--episode", 0, "--json")),
    }
    if (RUNS[name] / "agent").exists():
        changed = command("replay", RUNS[name], "--episode", 0, "--without", "toxic", "--json")
        found["replay without toxic"] = json.loads(changed)
        found["explain"] = json.loads(command("explain", RUNS[name], "--json"))
        found["explain"]["explanation"] = found["explain"]["explanation"].splitlines()
    return found


def read_results(name):
    stored = berry_gym.load(RESULTS[name])
    tables = ["results", "curves", "failures", *["scores"] * name.startswith("comparison")]
    return {table: columns(getattr(stored, table)) for table in tables}


def read_report(copy):
    """Makes the report again, in a copy of a folder."""
    printed = json.loads(command("report", copy, "--json"))
    assert Path(printed.pop("page")).stat().st_size
    found = {name: columns(pd.DataFrame(rows)) for name, rows in printed.items()}
    for path in sorted(copy.glob("tables/experiment*.md")):
        found[path.name] = path.read_text(encoding="utf-8").splitlines()
    return found | {"headers": {path.name: list(pd.read_csv(path)) for path in sorted(copy.glob("*.csv"))}}
